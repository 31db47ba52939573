"""Cuts a timeline into busy runs: what queueing theory calls busy periods, not to be confused with CFS periods."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from cgwatch.topics.cpu.explain.timeline import CpuIntervals

_BUSY_CORES = 0.5
_BUSY_SHARE_OF_LIMIT = 0.75  # a queue that the limit holds back is worked off faster than the limit
_SATURATED_SHARE = 0.95  # of all periods, throttled
_LONG_TICK_US = 8_000  # at HZ=100 a running task's use shows in every other sample


class BusyRun(NamedTuple):
    """A stretch in which the container was running or stalled without a break."""

    first: int  # intervals of the timeline, `end` not included
    end: int
    start_us: int
    length_us: int
    work_us: int
    stalled_us: float
    throttled_us: int


def find_busy_runs(timeline: CpuIntervals, limit_cores: float, period_us: int) -> list[BusyRun]:
    count = len(timeline.used_us)
    if timeline.throttled_periods >= _SATURATED_SHARE * (timeline.span_us // period_us):
        groups = [list(range(count))]
    else:
        busy_cores = _BUSY_CORES if math.isinf(limit_cores) else max(_BUSY_CORES, _BUSY_SHARE_OF_LIMIT * limit_cores)
        busy = _bridged(timeline, _busy_intervals(timeline, busy_cores), period_us)
        stretches = (list(indexes) for is_busy, indexes in groupby(range(count), busy.__getitem__) if is_busy)
        groups = [part for indexes in stretches for part in _cut_where_calm(timeline, indexes, period_us)]
    return [run for indexes in groups if (run := _busy_run(timeline, indexes[0], indexes[-1] + 1)).work_us]


def gaps_between(runs: list[BusyRun]) -> list[int]:
    return [after.start_us - before.start_us - before.length_us for before, after in pairwise(runs)]


def _cut_where_calm(timeline: CpuIntervals, indexes: list[int], period_us: int) -> Iterator[list[int]]:
    """A queue is throttled in every period, so there was none a whole period away from any stall."""
    stalls_us = [timeline.edges_us[index] for index in indexes if timeline.stalled_us[index]]

    def is_near_a_stall(index: int) -> bool:
        after = bisect_left(stalls_us, timeline.edges_us[index] - period_us)
        return after < len(stalls_us) and stalls_us[after] <= timeline.edges_us[index] + period_us

    return (list(part) for _, part in groupby(indexes, is_near_a_stall))


def _busy_intervals(timeline: CpuIntervals, busy_cores: float) -> list[bool]:
    used_us = [0, *timeline.used_us, 0]
    busy = []
    for index, (before_us, own_us, after_us) in enumerate(zip(used_us, used_us[1:], used_us[2:], strict=False)):
        neighbours_us = max(before_us, after_us)
        if own_us:  # a run's ragged edge belongs to it
            working = max(own_us, neighbours_us) >= busy_cores * timeline.length_us(index)
        else:  # a running task has no use to show until the next scheduler tick
            let_go = index > 0 and timeline.throttled_us[index - 1] > 0
            working = after_us > 0 and (let_go or (before_us > 0 and neighbours_us >= _LONG_TICK_US))
        busy.append(working or timeline.stalled_us[index] > 0 or timeline.wanting[index])
    return busy


def _bridged(timeline: CpuIntervals, busy: list[bool], period_us: int) -> list[bool]:
    """One quiet sample between the stalls of two periods in a row is a late tick or a late sampler, and no rest."""
    stalls_us = [
        edge_us for edge_us, stalled_us in zip(timeline.edges_us, timeline.stalled_us, strict=False) if stalled_us
    ]

    def is_a_glitch(index: int) -> bool:
        after = bisect_left(stalls_us, timeline.edges_us[index])
        between_stalls = 0 < after < len(stalls_us) and stalls_us[after] - stalls_us[after - 1] < period_us
        return between_stalls and busy[index - 1] and busy[index + 1]

    return [is_busy or is_a_glitch(index) for index, is_busy in enumerate(busy)]


def _busy_run(timeline: CpuIntervals, first: int, end: int) -> BusyRun:
    start_us = timeline.edges_us[first]
    return BusyRun(
        first=first,
        end=end,
        start_us=start_us,
        length_us=timeline.edges_us[end] - start_us,
        work_us=sum(timeline.used_us[first:end]),
        stalled_us=sum(timeline.stalled_us[first:end]),
        throttled_us=sum(timeline.throttled_us[first:end]),
    )
