"""Tells a leak from a need. A need levels off; a leak grows for as long as the process lives."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from cgwatch.sizing.amounts import MIB
from cgwatch.sizing.history import ContainerHistory, Grid, Replica

Run = Sequence[tuple[float, float]]
"""Wall time and bytes, between two restarts."""

_RESTART_SHARE = 0.6  # a fall to this share of the point before ends a run
_LEAST_POINTS = 6
_LEAST_GROWING_POINTS = 4
_LEAST_GROWTH_SHARE = 0.25
_LEAST_UNFINISHED_SHARE = 0.05
_LEAST_GROWTH_BYTES = 16 * MIB
_LEAST_SHARE_OF_EACH_THIRD = 0.15
_LEAST_SHARE_OF_FIRST_PACE = 0.6  # a cache that warms up grows ever more slowly
_LEAST_RISING_SHARE = 0.7
_LEAST_FATAL_RUN_S = 1800  # anything quicker may be an application that loads its data
_FATAL_SHARE_OF_LIMIT = 0.7
_IDLE_CORES = 0.01


def leak_bytes_per_s(history: ContainerHistory, grid: Grid, limit_bytes: int | None) -> float | None:
    """How fast it leaks; None if it does not, or no longer does."""
    slow: list[tuple[Run, Replica]] = []
    rates = []
    for replica in history.replicas.values():
        runs = _runs(_floors(replica, grid), _LEAST_GROWING_POINTS)  # a gap may have taken some
        slow += [(run, replica) for run in runs if run[-1][0] - run[0][0] >= (_LEAST_POINTS - 1) * grid.window_s]
        for run in _runs(replica.trail):
            is_long = run[-1][0] - run[0][0] >= min(_LEAST_FATAL_RUN_S, grid.window_s)
            if limit_bytes and is_long and run[-1][1] >= _FATAL_SHARE_OF_LIMIT * limit_bytes:
                rates.append(_steady_growth(run))
    # Only the latest runs count: a leak that a release has mended is past.
    latest_s = max((run[-1][0] for run, _ in slow), default=0.0)
    for run, replica in slow:
        if run[-1][0] >= latest_s - grid.window_s and not _follows_load(run, replica, grid):
            rates.append(_steady_growth(run))
    return max(filter(None, rates), default=None)


def unfinished_growth_bytes(history: ContainerHistory, grid: Grid) -> float:
    """How much a present replica grew in the last third of its run, if it has yet to level off; else 0."""
    growths = [0.0]
    for replica in history.replicas.values():
        for run in _runs(_floors(replica, grid), _LEAST_GROWING_POINTS):
            thirds = _thirds(run[1:])
            is_large = sum(thirds) >= max(_LEAST_GROWTH_BYTES / 2, _LEAST_UNFINISHED_SHARE * run[1][1])
            is_going_on = min(thirds) > 0 and thirds[-1] >= _LEAST_SHARE_OF_EACH_THIRD * sum(thirds)
            if is_large and is_going_on and run[-1][0] >= grid.end_wall_s(1):
                growths.append(thirds[-1])
    return max(growths)


def _floors(replica: Replica, grid: Grid) -> Run:
    return [
        (grid.end_wall_s(age), window.memory_floor_bytes)
        for age, window in sorted(replica.windows.items(), reverse=True)
        if window.memory_floor_bytes is not None
    ]


def _thirds(run: Run) -> list[float]:
    """The growth in each third of its time. A third may end between two points, or in a gap."""
    marks = [run[0][1]]
    for third in (1, 2):
        wall_s = run[0][0] + (run[-1][0] - run[0][0]) * third / 3
        (start_s, start), (end_s, end) = next(pair for pair in pairwise(run) if pair[1][0] > wall_s)
        marks.append(start + (end - start) * (wall_s - start_s) / (end_s - start_s))
    return [later - earlier for earlier, later in pairwise([*marks, run[-1][1]])]


def _runs(points: Run, least_points: int = _LEAST_POINTS) -> Iterator[Run]:
    """Those that have enough points to judge."""
    falls = [index + 1 for index, (one, next_) in enumerate(pairwise(points)) if next_[1] < _RESTART_SHARE * one[1]]
    for start, end in pairwise([0, *falls, len(points)]):
        if end - start >= least_points:
            yield points[start:end]


def _steady_growth(run: Run) -> float | None:
    """Bytes a second, if it grew by much, and from start to end."""
    run = run[1:]  # the first point is from its start-up
    sizes = [size for _, size in run]
    growth = sizes[-1] - sizes[0]
    if growth < max(_LEAST_GROWTH_BYTES, _LEAST_GROWTH_SHARE * sizes[0]):
        return None
    thirds = _thirds(run)
    if min(thirds) < _LEAST_SHARE_OF_EACH_THIRD * growth or thirds[-1] < _LEAST_SHARE_OF_FIRST_PACE * thirds[0]:
        return None
    stride = max(1, len(sizes) // 12)  # over longer steps, the trend outweighs the noise
    if fmean(later > earlier for earlier, later in pairwise(sizes[::stride])) < _LEAST_RISING_SHARE:
        return None
    return growth / (run[-1][0] - run[0][0])


def _follows_load(run: Run, replica: Replica, grid: Grid) -> bool:
    """Whether its CPU use grew about as much as its memory, in which case more work explains both."""
    half = len(run) // 2
    cores, sizes = [], []
    for part in (run[:half], run[half:]):
        ages = (round((grid.until_wall_s - wall_s) / grid.window_s) for wall_s, _ in part)
        known = [each for age in ages if (each := replica.windows[age].cpu_busy_cores) is not None]
        cores.append(fmean(known or [0.0]))
        sizes.append(max(1.0, fmean(size for _, size in part)))
    return min(cores[0], cores[1] - cores[0]) > _IDLE_CORES and cores[1] / cores[0] - 1 >= (sizes[1] / sizes[0] - 1) / 2
