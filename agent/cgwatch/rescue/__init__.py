"""Raises a limit before the kill. This package decides; `daemon/rescuer.py` reads the kernel and calls the API."""
