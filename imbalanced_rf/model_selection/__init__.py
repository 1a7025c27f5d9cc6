"""Hyperparameter search, calibration, thresholds, cross-validation and model comparison."""
