"""One limit of one running container that has opted in, and how soon it must be read again."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from cgwatch.model.finding import Subject
from cgwatch.model.process import Inspection
from cgwatch.model.sample import Sample
from cgwatch.recommend.policy import MIB
from cgwatch.recommend.risk import HeldTrend
from cgwatch.rules import heaps
from cgwatch.rules.rescue import RescuedField
from cgwatch.topics.memory.history import usage_of

FAST_S, BRISK_S, SLOW_S = 0.05, 0.25, 1.0
_SLOWEST_S = 3.0
_NEAR_SHARE = 0.8  # of the limit
_FULL_SHARE, _CACHE_SHARE = 0.8, 0.05
_FASTEST_SHARE_PER_S = 0.1  # the growth that must not be missed behind a full cache
_LATELY_S = 10.0
_BESIDE_HEAP_BYTES = 64 * MIB
_MAIN_PROCESS_SHARE = 0.8
_THROTTLING_SPAN_S = 2.0
_INSPECT_SHARE, _INSPECT_EVERY_S = 0.15, 60.0


class LimitReading(NamedTuple):
    """What the kernel shows of one limit and its use."""

    at_s: float
    sample: Sample  # the container's memory.stat or cpu.stat
    # Reads the limit of its own cgroups and that of its pod's, in millicores or bytes. Most readings need neither.
    limits: Callable[[], tuple[float | None, float | None]]


@dataclasses.dataclass(slots=True, eq=False)
class WatchedLimit:
    key: str  # of its pod in the node's view
    subject: Subject
    field: RescuedField
    cgroup_id: int
    pod_cgroup_id: int
    inner_cgroup_id: int | None = None
    limit: int = 0  # in the spec
    due_s: float = math.inf
    read_s: float = 0.0
    trend: HeldTrend = dataclasses.field(default_factory=HeldTrend)
    hides_growth: bool = False
    periods: deque[tuple[float, int, int]] = dataclasses.field(default_factory=lambda: deque(maxlen=4))
    told: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    _inspect_s: float = 0.0
    _swept: tuple[int | None, int | None] = (None, None)

    def add_sweep(self, at_s: float, sample: Sample) -> bool:
        """Add one of the agent's usual samples if its memory values are new. Most repeat those of an earlier one."""
        swept = sample.memory_current_bytes, sample.memory_anon_bytes
        is_new, self._swept = swept != self._swept and at_s >= self.read_s, swept
        if is_new:
            self.add_memory(at_s, sample)
        return is_new

    def asks_inspection(self, now_s: float) -> bool:
        """Return True, at most once a minute, while it grows and is large enough for a heap cap to matter soon."""
        is_due = now_s >= self._inspect_s and self.trend.held_bytes >= _INSPECT_SHARE * self.limit
        if not (is_due and self.trend.points and self.trend.rise_bytes_per_s(now_s, _INSPECT_EVERY_S)):
            return False
        self._inspect_s = now_s + _INSPECT_EVERY_S
        return True

    def add_memory(self, at_s: float, sample: Sample) -> None:
        if (usage := usage_of(sample, at_s)) is None:
            return
        held_bytes = usage.total_bytes - usage.dirty_bytes  # dirty cache is given back once it is written
        self.trend.add(at_s, held_bytes, self.limit)
        if (current_bytes := sample.memory_current_bytes) is not None:
            # The agent's own sampler wakes when the total moves. It does not while the program displaces its cache.
            is_full = current_bytes >= _FULL_SHARE * self.limit
            self.hides_growth = is_full and current_bytes - held_bytes >= _CACHE_SHARE * self.limit

    def memory_pause_s(self, now_s: float, lead_s: float) -> float:
        """Return the time until the next reading; infinite while the agent's usual samples are enough."""
        trend, limit = self.trend, self.limit
        if not trend.points:
            return math.inf
        if trend.may_be_in_danger(now_s, limit, lead_s, within_s=lead_s):
            return FAST_S if trend.may_be_in_danger(now_s, limit, lead_s, within_s=2 * BRISK_S) else BRISK_S
        if trend.held_bytes >= _NEAR_SHARE * limit and trend.rise_bytes_per_s(now_s, _LATELY_S):
            return SLOW_S
        if self.hides_growth:
            left_s = (1 - trend.held_bytes / limit) / _FASTEST_SHARE_PER_S - lead_s - SLOW_S
            return SLOW_S if trend.rise_bytes_per_s(now_s, _SLOWEST_S) else min(max(SLOW_S, left_s), _SLOWEST_S)
        return math.inf

    def take_inspection(self, inspection: Inspection, start_limit_bytes: int) -> None:
        """Note how much the program holds with a full heap, if its heap is capped below the limit."""
        self.trend.heap_top_bytes = 0.0
        main = max(inspection.processes, key=lambda each: each.resident_bytes or 0, default=None)
        resident_bytes = sum(each.resident_bytes or 0 for each in inspection.processes)
        if main is None or (main.resident_bytes or 0) < _MAIN_PROCESS_SHARE * resident_bytes:
            return
        cap, share = heaps.heap_cap(main, start_limit_bytes), heaps.fitting_share(main)
        if cap and cap.size_bytes <= share * self.limit:
            beside_bytes = 0 if main.runtime == "go" else _BESIDE_HEAP_BYTES  # Go's cap covers its whole runtime
            self.trend.heap_top_bytes = max(cap.size_bytes / share, cap.size_bytes + beside_bytes)

    def throttled_share(self, at_s: float, sample: Sample) -> float | None:
        """Add a reading, and return the share of the last seconds in which its quota ran out."""
        if sample.nr_throttled is None or not sample.cpu_period_us:
            return None
        self.periods.append((at_s, sample.nr_throttled, sample.cpu_period_us))
        first_s, first_count, period_us = self.periods[0]
        if at_s - first_s < _THROTTLING_SPAN_S:
            return None
        return min(1.0, (sample.nr_throttled - first_count) * period_us / 1e6 / (at_s - first_s))
