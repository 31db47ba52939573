"""The kernel's CPU bandwidth control as a model: work runs until any quota is spent, then waits for a refill."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Job(NamedTuple):
    """Work that arrives at one moment. Jobs run in their order."""

    start_us: float
    work_us: float  # of CPU; infinite where it was never seen to finish
    cores: float  # how fast it runs when nothing holds it back
    until_us: float = math.inf  # endless work is dropped then


class Level(NamedTuple):
    """One cgroup with a quota."""

    quota_us: float
    period_us: float
    burst_us: float = 0.0
    phase_us: float = 0.0  # when its periods begin


_CRUMB_US = 1e-6


def stalled_us(jobs: Sequence[Job], levels: Sequence[Level], start_us: float, end_us: float) -> float:
    """How long the jobs wait for quota between these two moments."""
    if not levels:
        return 0.0
    backlogged = bool(jobs) and jobs[0].work_us == math.inf
    banks = _Banks(levels, start_us, full=not backlogged)
    now_us, waited_us = start_us, 0.0
    for job in jobs:
        now_us = max(now_us, job.start_us)
        left_us, deadline_us = job.work_us, min(job.until_us, end_us)
        while left_us > _CRUMB_US and now_us < deadline_us:
            pause_us = min(banks.refill(now_us), deadline_us)
            available_us = min(left_us, *banks.runtime_us)
            if available_us <= _CRUMB_US:
                waited_us += pause_us - now_us
                now_us = pause_us
                continue
            ran_us = min(available_us, (pause_us - now_us) * job.cores)
            now_us = pause_us if ran_us < available_us else now_us + ran_us / job.cores
            left_us -= ran_us
            banks.runtime_us = [runtime_us - ran_us for runtime_us in banks.runtime_us]
    return waited_us


class _Banks:
    """What each level has left to spend."""

    def __init__(self, levels: Sequence[Level], now_us: float, full: bool) -> None:
        self._levels = levels
        self._due_us = [now_us + (level.phase_us - now_us) % level.period_us for level in levels]
        self.runtime_us = [
            level.quota_us + level.burst_us if full else level.quota_us * (due_us - now_us) / level.period_us
            for level, due_us in zip(levels, self._due_us, strict=True)
        ]

    def refill(self, now_us: float) -> float:
        """Apply the refills that are due, and say when the next one is."""
        for index, level in enumerate(self._levels):
            while self._due_us[index] <= now_us:
                self._due_us[index] += level.period_us
                self.runtime_us[index] = min(self.runtime_us[index], level.burst_us) + level.quota_us
        return min(self._due_us)
