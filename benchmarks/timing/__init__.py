"""The components of the speed benchmark."""
