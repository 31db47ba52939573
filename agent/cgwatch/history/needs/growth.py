"""Cuts days of memory use into runs between restarts, and asks the one growth rule about each."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean

from cgwatch.model.long_history import ContainerHistory, Grid, Replica
from cgwatch.recommend.growth import Growth, Points, steady_growth
from cgwatch.recommend.policy import MIB

_RESTART_SHARE = 0.6  # a fall to this share of the point before ends a run
_LEAST_POINTS = 4
_LEAST_LEAKING_WINDOWS = 4
_LEAST_LEAKED_SHARE = 0.25
_LEAST_GROWN_SHARE = 0.05
_LEAST_GROWN_BYTES = 8 * MIB
_LEAST_FATAL_RUN_S = 1800  # anything quicker may be an application that loads its data
_FATAL_SHARE_OF_LIMIT = 0.7
_IDLE_CORES = 0.01


def memory_growth(history: ContainerHistory, grid: Grid, limit_bytes: int | None) -> Growth | None:
    """Return the fastest leak that no release has mended; else the fastest growth that has not levelled off."""
    found, runs = [], []
    for replica in history.replicas.values():
        windows = sorted(replica.windows.items(), reverse=True)
        floors = [(grid.end_wall_s(age), size) for age, each in windows if (size := each.memory_floor_bytes)]
        runs += [(run, replica) for run in _runs(floors)]
        for run in _runs(replica.trail):
            is_long = run[-1][0] - run[0][0] >= min(_LEAST_FATAL_RUN_S, grid.window_s)
            if limit_bytes and is_long and run[-1][1] >= _FATAL_SHARE_OF_LIMIT * limit_bytes:
                found += [growth for growth in [_growth(run)] if growth and growth.is_leak]
    long_s = _LEAST_LEAKING_WINDOWS * grid.window_s
    latest_s = max((run[-1][0] for run, _ in runs if run[-1][0] - run[0][0] >= long_s), default=0.0)
    for run, replica in runs:
        if run[-1][0] >= latest_s - grid.window_s and (growth := _growth(run)):
            is_leak = growth.is_leak and growth.span_s >= long_s and not _follows_load(run, replica, grid)
            if is_leak or run[-1][0] >= grid.end_wall_s(1):
                found.append(growth._replace(is_leak=is_leak))
    return max(found, key=lambda each: (each.is_leak, each.per_s), default=None)


def _runs(points: Points) -> Iterator[Points]:
    """Yield the stretches between restarts that are long enough to judge, each without its start-up."""
    falls = [index + 1 for index, (one, next_) in enumerate(pairwise(points)) if next_[1] < _RESTART_SHARE * one[1]]
    for start, end in pairwise([0, *falls, len(points)]):
        if end - start >= _LEAST_POINTS:
            yield points[start + 1 : end]


def _growth(run: Points) -> Growth | None:
    (start_s, start), (end_s, end) = run[0], run[-1]
    growth = steady_growth(run, end_s, end_s - start_s, is_sampled=True)
    if growth is None or end - start < max(_LEAST_GROWN_BYTES, _LEAST_GROWN_SHARE * start):
        return None
    is_large = end - start >= max(2 * _LEAST_GROWN_BYTES, _LEAST_LEAKED_SHARE * start)
    return growth._replace(is_leak=growth.is_leak and is_large)


def _follows_load(run: Points, replica: Replica, grid: Grid) -> bool:
    """Return whether its CPU use grew about as much as its memory, in which case more work explains both."""
    half = len(run) // 2
    cores, sizes = [], []
    for part in (run[:half], run[half:]):
        ages = (round((grid.until_wall_s - wall_s) / grid.window_s) for wall_s, _ in part)
        known = [each for age in ages if (each := replica.windows[age].cpu_busy_cores) is not None]
        cores.append(fmean(known or [0.0]))
        sizes.append(fmean(size for _, size in part))
    return min(cores[0], cores[1] - cores[0]) > _IDLE_CORES and cores[1] / cores[0] - 1 >= (sizes[1] / sizes[0] - 1) / 2
