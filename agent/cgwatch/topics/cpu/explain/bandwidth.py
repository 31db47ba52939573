"""The kernel's CPU bandwidth control as a model: work runs until any quota is spent, then waits for a refill."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class WorkItem(NamedTuple):
    """Work that arrives at one moment. Jobs run in their order."""

    start_us: float
    work_us: float  # of CPU; infinite where it was never seen to finish
    cores: float  # how fast it runs when nothing holds it back
    until_us: float = math.inf  # endless work is dropped then


class QuotaLevel(NamedTuple):
    """One cgroup with a quota."""

    quota_us: float
    period_us: float
    burst_us: float = 0.0
    phase_us: float = 0.0  # when its periods begin


_CRUMB_US = 1e-6
_SLICE_US = 5000  # a CPU draws this much of the quota at a time, and what it holds outlasts the period
_KEPT_US = 1000  # of which it keeps this when its work ends


def stalled_us(
    jobs: Sequence[WorkItem],
    levels: Sequence[QuotaLevel],
    start_us: float,
    end_us: float,
    stops_the_clock: bool = False,
) -> float:
    """How long the jobs wait for quota between these two moments.

    If a stall `stops_the_clock`, it puts off every later job and the end, as in a loop of work and sleep.
    """
    if not levels:
        return 0.0
    backlogged = bool(jobs) and jobs[0].work_us == math.inf
    banks = [_Bank(level, start_us, full=not backlogged) for level in levels]
    now_us, waited_us, late_us = start_us, 0.0, 0.0
    for job in jobs:
        if job.start_us + late_us > now_us:
            for bank in banks:
                bank.rest()
            now_us = job.start_us + late_us
        left_us, cpus = job.work_us, max(1, round(job.cores))
        while left_us > _CRUMB_US and now_us < (deadline_us := min(job.until_us, end_us) + late_us):
            pause_us = min(deadline_us, *(bank.refill(now_us) for bank in banks))
            available_us = min(left_us, *(bank.pool_us + bank.held_us for bank in banks))
            if available_us <= _CRUMB_US:
                waited_us += pause_us - now_us
                now_us, late_us = pause_us, waited_us if stops_the_clock else 0.0
                continue
            ran_us = min(available_us, (pause_us - now_us) * job.cores)
            now_us = pause_us if ran_us < available_us else now_us + ran_us / job.cores
            left_us -= ran_us
            for bank in banks:
                bank.spend(ran_us, cpus)
    return waited_us


class _Bank:
    """What one level has left to spend: in its pool, and already handed to its CPUs."""

    def __init__(self, level: QuotaLevel, now_us: float, full: bool) -> None:
        self._level = level
        self._due_us = now_us + (level.phase_us - now_us) % level.period_us
        self._cpus = 1
        share_left = (self._due_us - now_us) / level.period_us
        self.pool_us = level.quota_us + level.burst_us if full else level.quota_us * share_left
        self.held_us = 0.0

    def refill(self, now_us: float) -> float:
        """Apply the refills that are due, and say when the next one is."""
        while self._due_us <= now_us:
            self._due_us += self._level.period_us
            self.pool_us = min(self.pool_us, self._level.burst_us) + self._level.quota_us
        return self._due_us

    def spend(self, work_us: float, cpus: int) -> None:
        slices = math.ceil(max(0.0, work_us - self.held_us) / (cpus * _SLICE_US))
        drawn_us = min(self.pool_us, slices * cpus * _SLICE_US)
        self.pool_us, self.held_us, self._cpus = self.pool_us - drawn_us, self.held_us + drawn_us - work_us, cpus

    def rest(self) -> None:
        returned_us = max(0.0, self.held_us - self._cpus * _KEPT_US)
        self.pool_us, self.held_us = self.pool_us + returned_us, self.held_us - returned_us
