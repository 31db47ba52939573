"""Kubernetes reports what it declared; cgwatch reports what the kernel enforces."""

__version__ = "0.2.0"
