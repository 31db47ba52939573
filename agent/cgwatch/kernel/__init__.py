"""Reads the node: cgroups, /proc and configuration files."""
