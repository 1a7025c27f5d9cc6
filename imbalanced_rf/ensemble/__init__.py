"""The inner model of a fit: its parameters, fitting, predicting and resampling."""
