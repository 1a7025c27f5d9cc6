"""Plots of curves and calibration."""
