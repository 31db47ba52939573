"""Measured demand, replayed under other limits and bursts."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from cgwatch.model.explanation import Forecast
from cgwatch.topics.cpu.explain.bandwidth import QuotaLevel, WorkItem, stalled_us
from cgwatch.topics.cpu.explain.demand import Demand

_MOST_TRIALS, _FEWEST_TRIALS = 20, 4
_JOBS_FOR_A_STEADY_MEAN = 4000
_LEAST_QUOTA_US = 1000  # the kernel's own floor
STEP_MILLICORES = 10  # systemd rounds a quota up to this


class Binding(NamedTuple):
    """How one cgroup's quota follows the limit under study."""

    level: QuotaLevel  # as it is now
    spare_us: float = 0.0  # what it has on top of that limit: a pod's quota is the sum of its containers'
    floor_us: float = 0.0  # a pod-level limit moves only once a container's passes it
    others_us: float = 0.0  # what other containers take from it in a period

    def under(self, limit_cores: float, burst_share: float, shift: float) -> QuotaLevel:
        period_us = self.level.period_us
        own_us = limit_cores * period_us
        quota_us = max(max(own_us + self.spare_us, self.floor_us) - self.others_us, _LEAST_QUOTA_US)
        return QuotaLevel(quota_us, period_us, own_us * burst_share, self.level.phase_us + shift * period_us)


class Replay:
    """Where work falls within a period is chance, so each forecast is the mean over evenly shifted periods."""

    def __init__(self, demand: Demand, bindings: Sequence[Binding]) -> None:
        self.demand = demand
        self._bindings = bindings
        chance = random.Random(0)  # the same capture always gives the same answer
        first = demand.likely_jobs(chance)
        count = min(_MOST_TRIALS, max(_FEWEST_TRIALS, _JOBS_FOR_A_STEADY_MEAN // (len(first) or 1)))
        self._likely = [first, *(demand.likely_jobs(chance) for _ in range(count - 1))]
        self._worst = [demand.worst_jobs()] * count

    @property
    def ample_millicores(self) -> int:
        """A limit that this demand cannot reach."""
        cores = max((job.cores for job in self._worst[0]), default=1.0)
        return math.ceil(round(1000 * cores / STEP_MILLICORES, 6)) * STEP_MILLICORES

    def forecast(self, limit_millicores: int, burst_percent: int = 0) -> Forecast:
        stall = self._stall(self._likely, limit_millicores, burst_percent)
        worst = self._stall(self._worst, limit_millicores, burst_percent)
        return Forecast(limit_millicores, burst_percent, round(stall, 4), round(max(stall, worst), 4))

    def smallest_limit_millicores(self, target: float, burst_percent: int = 0) -> int | None:
        """None if no limit will do, because other containers use up a shared one."""
        too_few, enough = 0, self.ample_millicores // STEP_MILLICORES
        if self._stall(self._likely, enough * STEP_MILLICORES, burst_percent) > target:
            return None
        while enough - too_few > 1:
            steps = (too_few + enough) // 2
            if self._stall(self._likely, steps * STEP_MILLICORES, burst_percent) > target:
                too_few = steps
            else:
                enough = steps
        return enough * STEP_MILLICORES

    def _stall(self, trials: list[list[WorkItem]], limit_millicores: int, burst_percent: int) -> float:
        timeline, is_loop = self.demand.timeline, self.demand.paces_itself
        span_us = timeline.span_us * (1 - timeline.stall if is_loop else 1)
        waited_us = statistics.fmean(
            stalled_us(
                jobs,
                [
                    each.under(limit_millicores / 1000, burst_percent / 100, trial / len(trials))
                    for each in self._bindings
                ],
                timeline.edges_us[0],
                timeline.edges_us[0] + span_us,
                stops_the_clock=is_loop,
            )
            for trial, jobs in enumerate(trials)
        )
        return waited_us / (span_us + waited_us if is_loop else span_us)
