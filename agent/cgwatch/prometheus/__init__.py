"""Reads the history of workloads from a Prometheus server."""
