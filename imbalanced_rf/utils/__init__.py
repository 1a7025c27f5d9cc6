"""Shared utilities: validation, messages, seeds, resource limits, summaries and plot style."""
