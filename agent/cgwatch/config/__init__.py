"""Reads the files that people write: configuration and pod lists."""
