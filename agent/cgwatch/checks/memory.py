"""Memory."""

from cgwatch.checks.base import Check

CHECKS: tuple[Check, ...] = ()
