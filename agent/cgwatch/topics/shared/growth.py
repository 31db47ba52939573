"""Tells a leak from a cache that fills once, or a heap that is collected."""

import bisect
from collections.abc import Sequence
from itertools import pairwise

Points = Sequence[tuple[float, float]]
"""Times and amounts, oldest first. An amount stands until the next."""

LEAST_SPAN_S = 30.0
HORIZON_S = 600.0  # a limit that growth reaches within this time is worth a warning


def amount_at(points: Points, at_s: float) -> float:
    return points[max(0, bisect.bisect_right(points, at_s, key=lambda point: point[0]) - 1)][1]


def steady_growth_per_s(points: Points, end_s: float, span_s: float) -> float | None:
    """The growth over up to `span_s`. None unless it grew in each third of that time and never fell back far."""
    span_s = min(span_s, end_s - points[0][0]) if points else 0.0
    if span_s < LEAST_SPAN_S:
        return None
    marks = [amount_at(points, end_s - span_s * thirds / 3) for thirds in (3, 2, 1, 0)]
    total = marks[-1] - marks[0]
    if total <= 0 or any(after - before < total / 5 for before, after in pairwise(marks)):
        return None
    falls = (before[1] - after[1] for before, after in pairwise(points) if after[0] > end_s - span_s)
    return None if any(fall > total / 5 for fall in falls) else total / span_s
