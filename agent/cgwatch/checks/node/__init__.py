"""Is the node broken?"""

from cgwatch.checks.base import Check

CHECKS: tuple[Check, ...] = ()
