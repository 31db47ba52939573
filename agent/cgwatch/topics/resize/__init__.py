"""Does the kernel hold what the pod declares?"""

from cgwatch.topics.base import Check, PodCheck
from cgwatch.topics.resize import drift, waiting

CHECKS: tuple[Check, ...] = (
    PodCheck("limits", drift.REASONS, drift.check_drift, wakes_on="limits"),
    PodCheck("resize", waiting.REASONS, waiting.check_waiting, wakes_on="limits"),
)
