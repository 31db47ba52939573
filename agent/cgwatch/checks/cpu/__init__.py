"""Why is a container stalled?"""

from cgwatch.checks.base import Check

CHECKS: tuple[Check, ...] = ()
