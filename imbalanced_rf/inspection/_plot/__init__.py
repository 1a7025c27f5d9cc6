"""Plots of inspection results."""
