"""The public results, `Forest` and `Prediction`, and the fitting functions."""
