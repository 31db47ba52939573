"""Did the program notice its resize?"""

from cgwatch.topics.base import Check
from cgwatch.topics.resize.runtime import check

CHECKS: tuple[Check, ...] = (check.CHECK,)
