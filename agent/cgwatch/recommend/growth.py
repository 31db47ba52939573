"""The one rule that tells a leak from a warm-up, a cache that fills once, or a heap that is collected."""

import bisect
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

Points = Sequence[tuple[float, float]]
"""Times and amounts, oldest first."""

LEAST_SPAN_S = 30.0
HORIZON_S = 600.0  # a limit that growth reaches within this time is worth a warning
WARM_UP_S = 300.0  # a younger container may still be loading its data
_LEAST_SHARE_OF_EACH_THIRD = 0.15
_LEAST_SHARE_OF_FIRST_PACE = 0.6  # a cache that warms up grows ever more slowly
_MOST_FALL_SHARE = 0.2  # of the growth


class Growth(NamedTuple):
    per_s: float
    span_s: float
    is_leak: bool  # else it may be a warm-up: the container is young, or the growth is slowing down


def amount_at(points: Points, at_s: float) -> float:
    """Return the amount at a time, where each point stands until the next."""
    return points[max(0, bisect.bisect_right(points, at_s, key=lambda point: point[0]) - 1)][1]


def _between(points: Points, at_s: float) -> float:
    index = bisect.bisect_right(points, at_s, key=lambda point: point[0])
    if not 0 < index < len(points):
        return amount_at(points, at_s)
    (start_s, start), (end_s, end) = points[index - 1], points[index]
    return start + (end - start) * (at_s - start_s) / (end_s - start_s)


def steady_growth(
    points: Points,
    end_s: float,
    span_s: float,
    started_s: float | None = None,
    is_sampled: bool = False,
    least_span_s: float = LEAST_SPAN_S,
) -> Growth | None:
    """Return the growth in up to `span_s` before `end_s`. None unless it grew in each third and never fell back far.

    `started_s` is when the container started, if known. Each point stands until the next, unless `is_sampled`: then
    the amount moved evenly between them.
    """
    span_s = min(span_s, end_s - points[0][0]) if points else 0.0
    if span_s < least_span_s:
        return None
    marks = [(_between if is_sampled else amount_at)(points, end_s - span_s * left / 3) for left in (3, 2, 1, 0)]
    total, thirds = marks[-1] - marks[0], [after - before for before, after in pairwise(marks)]
    if total <= 0 or min(thirds) < _LEAST_SHARE_OF_EACH_THIRD * total:
        return None
    falls = (before[1] - after[1] for before, after in pairwise(points) if end_s - span_s < after[0] <= end_s)
    if any(fall > _MOST_FALL_SHARE * total for fall in falls):
        return None
    is_young = started_s is not None and end_s - started_s < WARM_UP_S
    is_lasting = not is_young and span_s >= LEAST_SPAN_S
    return Growth(total / span_s, span_s, is_lasting and thirds[-1] >= _LEAST_SHARE_OF_FIRST_PACE * thirds[0])
