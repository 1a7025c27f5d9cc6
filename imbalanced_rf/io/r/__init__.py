"""Forests saved by R."""
