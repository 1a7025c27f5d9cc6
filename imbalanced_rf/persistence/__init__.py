"""Saves an ensemble to a file and loads it, without executing any code from the file."""
