"""Did the program notice its resize?"""

from cgwatch.checks.base import Check
from cgwatch.checks.runtime_resize import check

CHECKS: tuple[Check, ...] = (check.CHECK,)
