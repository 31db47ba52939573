"""Does the kernel hold what the pod declares?"""

from cgwatch.checks.base import Check

CHECKS: tuple[Check, ...] = ()
