"""Which ticks read every pod, on a node with too many to read each time. Reads no clock."""

import math
from typing import Literal

Depth = Literal["whole", "deep glance", "glance"]

_CGROUPS_PER_S = 35  # what we are willing to read
_PERIODS_S = (1.0, 2.0, 5.0, 10.0)  # they divide the usual scrape intervals, so that rates come out even
_DEEP_EVERY_S = 4.0
_DEEP_CGROUPS_PER_S = 200  # a larger node gets fewer deep glances: its files cannot all be kept open, and so cost more
_FIRST_LOOK_S = 10.0  # an agent that has just started must soon be able to say how the node is


class Rest:
    """Between two whole sweeps the reader only glances at calm pods, and reads those that cannot wait."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._started_s: float | None = None
        self._whole_s = self._deep_s = -math.inf

    def depth(self, now_s: float, cgroup_count: int, longest_s: float, must_be_whole: bool) -> Depth:
        """How far the tick at this time reads. `longest_s` is the most time from one whole sweep to the next."""
        self._started_s = now_s if self._started_s is None else self._started_s
        period_s = next((each for each in _PERIODS_S if cgroup_count <= each * _CGROUPS_PER_S), math.inf)
        period_s = min(period_s, longest_s)
        next_tick_s = now_s + 0.9 * self._interval_s  # ticks come a hair early or late
        is_due = period_s <= _PERIODS_S[0] or next_tick_s > self._whole_s + period_s
        if must_be_whole or is_due or now_s - self._started_s < _FIRST_LOOK_S:
            self._whole_s = self._deep_s = now_s
            return "whole"
        if next_tick_s > self._deep_s + max(_DEEP_EVERY_S, cgroup_count / _DEEP_CGROUPS_PER_S):
            self._deep_s = now_s
            return "deep glance"
        return "glance"
