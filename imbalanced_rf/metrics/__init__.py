"""Scores, curves, intervals and thresholds, all computed from one evaluation record."""
