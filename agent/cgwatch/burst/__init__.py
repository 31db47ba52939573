"""Grants CPU burst: a pure plan and an apply."""
