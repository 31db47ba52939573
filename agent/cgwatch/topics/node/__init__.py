"""Is the node broken?"""

from cgwatch.topics.base import Check
from cgwatch.topics.node import controllers, enforcement, leaks, links, mismatch, version

CHECKS: tuple[Check, ...] = (
    mismatch.CHECK,
    controllers.CHECK,
    enforcement.CHECK,
    *leaks.CHECKS,
    links.CHECK,
    version.CHECK,
)
GATE_CHECKS: tuple[Check, ...] = (version.GATE_CHECK,)
"""Added for `check --scope node` alone."""
