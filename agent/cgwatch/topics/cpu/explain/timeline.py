"""A fast capture as use and stall in each sampling interval.

The kernel adds throttled time in one jump as a stall ends, summed over CPUs. The silence in CPU use before the jump
says how long the stall lasted to within two intervals, and the jump says where in that range.
"""

import cmath
import statistics
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from cgwatch.model.frame import Trace
from cgwatch.model.sample import increase

_SILENT_CORES = 0.1  # a throttled cgroup still runs a little, on what its CPUs had left over
_LEAST_PERIODS = 5


class CpuIntervals(Struct, frozen=True):
    """Interval i runs from edges_us[i] to edges_us[i + 1]."""

    edges_us: list[int]
    used_us: list[int]
    stalled_us: list[float]
    throttled_us: list[int]  # the kernel's jumps
    wanting: list[bool]  # it was mostly runnable and not running, for any reason; never, without pressure files
    throttled_periods: int
    step_us: float  # the usual length of an interval

    @property
    def span_us(self) -> int:
        return self.edges_us[-1] - self.edges_us[0]

    @property
    def use_cores(self) -> float:
        return sum(self.used_us) / self.span_us

    @property
    def stall(self) -> float:
        return sum(self.stalled_us) / self.span_us

    def length_us(self, index: int) -> int:
        return self.edges_us[index + 1] - self.edges_us[index]


def read_timeline(
    offsets_us: Sequence[int], own: Trace, levels: Sequence[Trace], period_us: int, cpu_count: float
) -> CpuIntervals | None:
    """`levels` are all the cgroups whose quota can hold `own` back. None if too little of it could be read."""
    readable = _readable(offsets_us, own)
    edges_us = [offsets_us[index] for index in readable]
    if not edges_us or edges_us[-1] - edges_us[0] < _LEAST_PERIODS * period_us:
        return None
    used_us = _steps(own.cpu_usage_us, readable)
    counters = [level.throttled_us for level in levels]
    if own.throttled_local_us[readable[0]] is not None:
        counters = [level.throttled_local_us for level in levels]
        counters = counters[: levels.index(own) + 1]  # above it, they count what other containers waited
    jumps_us = [max(steps) for steps in zip(*(_steps(counter, readable) for counter in counters), strict=True)]
    stalled_us = [0.0] * len(used_us)
    for index, jump_us in enumerate(jumps_us):
        if jump_us:
            _place_stall(edges_us, used_us, stalled_us, index, jump_us, cpu_count)
    # A stall that has not ended yet has left no jump, and would pass for rest.
    count = sum(edge <= edges_us[-1] - period_us for edge in edges_us[1:])
    if not count:
        return None
    throttled = {(edges_us[index] - edges_us[0]) // period_us for index in range(count) if jumps_us[index]}
    throttled_periods = max(len(throttled), *(sum(_steps(each.nr_throttled, readable)[:count]) for each in levels))
    step_us = statistics.median(after - before for before, after in pairwise(edges_us))
    pressures_us = _steps(own.cpu_pressure_full_us, readable)
    wanting = [pressures_us[index] > (edges_us[index + 1] - edges_us[index]) / 2 for index in range(count)]
    kept = used_us[:count], stalled_us[:count], jumps_us[:count], wanting
    return CpuIntervals(edges_us[: count + 1], *kept, throttled_periods, step_us)


def period_phase_us(offsets_us: Sequence[int], trace: Trace, period_us: int) -> float | None:
    """Where in the capture's time this cgroup's periods begin. Each cgroup has a timer of its own."""
    turns = [
        cmath.exp(2j * cmath.pi * (start + end) / 2 / period_us)
        for (start, end), counts in zip(pairwise(offsets_us), pairwise(trace.nr_periods), strict=True)
        if increase(*counts)
    ]
    return cmath.phase(sum(turns)) / (2 * cmath.pi) % 1 * period_us if turns else None


def _readable(offsets_us: Sequence[int], trace: Trace) -> list[int]:
    indexes: list[int] = []
    for index, (offset_us, usage_us) in enumerate(zip(offsets_us, trace.cpu_usage_us, strict=True)):
        if usage_us is not None and (not indexes or offset_us > offsets_us[indexes[-1]]):
            indexes.append(index)
    return indexes


def _steps(counter: Sequence[int | None], indexes: Sequence[int]) -> list[int]:
    return [increase(counter[before], counter[after]) or 0 for before, after in pairwise(indexes)]


def _place_stall(
    edges_us: list[int], used_us: list[int], stalled_us: list[float], last: int, jump_us: int, cpu_count: float
) -> None:
    """Mark the stall that ended in interval `last`."""

    def length_us(index: int) -> int:
        return edges_us[index + 1] - edges_us[index] if index >= 0 else 0

    first = last  # the first of the silent intervals
    while (
        first > 0
        and used_us[first - 1] < _SILENT_CORES * length_us(first - 1)
        and edges_us[last] - edges_us[first - 1] <= jump_us
    ):
        first -= 1
    silent_us = edges_us[last] - edges_us[first]
    # A sampler that competes for the CPUs is late just while the cgroup runs, so a long margin may be all work.
    room_us = {
        index: max(0.0, length_us(index) - used_us[index] / cpu_count) for index in (first - 1, last) if index >= 0
    }
    margins_us = sum(room_us.values())
    cpus = min(cpu_count, max(1, round(jump_us / max(silent_us + margins_us / 2, 1))))
    margin_share = min(1.0, max(0.0, jump_us / cpus - silent_us) / max(margins_us, 1))
    for index in range(first, last):
        stalled_us[index] = length_us(index)
    for index, most_us in room_us.items():
        stalled_us[index] = max(stalled_us[index], min(most_us, stalled_us[index] + margin_share * most_us))
