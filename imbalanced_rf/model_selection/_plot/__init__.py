"""Plots of search and validation results."""
