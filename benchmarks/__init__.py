"""Benchmarks and comparisons with other packages. Run each as `python -m benchmarks.NAME`."""
