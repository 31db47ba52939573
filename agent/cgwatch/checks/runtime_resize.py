"""Did the program notice its resize?"""

from cgwatch.checks.base import Check

CHECKS: tuple[Check, ...] = ()
