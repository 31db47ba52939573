"""Why is a container stalled?"""

from cgwatch.topics.base import Check, PodCheck
from cgwatch.topics.cpu.check import EVERY_S, REASONS, check_stalls
from cgwatch.topics.cpu.diagnosis import diagnose
from cgwatch.topics.cpu.verdict import Advice, Diagnosis, format_share

__all__ = ["CHECKS", "Advice", "Diagnosis", "diagnose", "format_share"]

CHECKS: tuple[Check, ...] = (
    PodCheck("cpu-stall", REASONS, check_stalls, wakes_on="activity", every_s=EVERY_S, settled_every_s=10.0),
)
