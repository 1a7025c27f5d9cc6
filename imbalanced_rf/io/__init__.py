"""Readers for SPSS data files and for forests saved by R."""
