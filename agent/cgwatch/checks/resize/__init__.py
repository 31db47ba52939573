"""Does the kernel hold what the pod declares?"""

from cgwatch.checks.base import Check, PodCheck
from cgwatch.checks.resize import drift, waiting

CHECKS: tuple[Check, ...] = (
    PodCheck("limits", drift.REASONS, drift.check_drift, wakes_on="limits"),
    PodCheck("resize", waiting.REASONS, waiting.check_waiting, wakes_on="limits"),
)
