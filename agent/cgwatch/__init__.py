"""Kubernetes reports what it declared; cgwatch reports what the kernel enforces."""

__version__ = "0.2.0"
VERSION_HEADER = "Cgwatch-Version"  # in each of our HTTP responses, so that a client can refuse another release
