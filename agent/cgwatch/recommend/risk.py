"""The one rule that says when a container is about to reach its memory limit, for a rescue and for a post-mortem."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

from cgwatch.model.need import Need
from cgwatch.model.settings.rescue import DEFAULT_LEAD_S
from cgwatch.recommend.growth import Growth, amount_at, steady_growth

LANDING_S = 2.0  # a resize can take this long to reach the kernel
_FLOOR_SHARE = 0.5  # of the limit. Below it, a fast start says nothing about where the growth ends
_FULL_SHARE = 0.95  # of the limit. The rest is for the program's code, which is cache, and for the pod's sandbox
_SPANS_S = (0.9, 3.0, 9.0, 30.0, 120.0, 600.0, 3600.0, 86400.0)
_LEAST_GROWTH_SHARE = 0.01  # of the limit, in a span
_POINT_SHARE = 0.002  # of the limit: a smaller change makes no point
_MOST_POINTS = 120
_RECENT_POINTS = 8  # older ones may have been thinned, which makes a creep look like steps
_TOOTH_SHARE = 0.05  # of the limit: a fall this deep shows that the program gives memory back
_TOOTH_LASTS_S = 3600.0
_RECENT_S = 1.5
_LEAST_RAISE, _MOST_RAISE = 1.5, 2.0  # times the limit
_RAISE_LASTS_S = 30.0


@dataclass(slots=True)
class HeldTrend:
    """What one run of a container has held, without cache. Each point stands until the next."""

    started_s: float | None = None
    points: list[tuple[float, float]] = field(default_factory=list)
    held_bytes: float = 0.0
    heap_top_bytes: float = 0.0  # its heap is capped, and the whole program fits in this much
    _top_bytes: float = 0.0  # since the last deep fall
    _tooth: tuple[float, float] = (0.0, 0.0)  # when it last fell from its highest top, and that top

    def add(self, at_s: float, held_bytes: float, limit_bytes: float) -> None:
        if self.points and at_s < self.points[-1][0]:
            return
        self.held_bytes, self._top_bytes = held_bytes, max(self._top_bytes, held_bytes)
        if self._top_bytes - held_bytes >= _TOOTH_SHARE * limit_bytes:
            if self._top_bytes >= self._tooth_bytes(at_s):
                self._tooth = at_s, self._top_bytes
            self._top_bytes = held_bytes
        if not self.points or abs(held_bytes - self.points[-1][1]) >= _POINT_SHARE * limit_bytes:
            self.points.append((at_s, held_bytes))
        if len(self.points) > _MOST_POINTS:
            self._thin(at_s)

    def _thin(self, now_s: float) -> None:
        """Keep old times more coarsely: each point that stays is a tenth older than the next, or very recent."""
        kept = [self.points[-1]]
        for point in reversed(self.points[1:-1]):
            if now_s - point[0] >= 1.1 * (now_s - kept[-1][0]) and len(kept) < _MOST_POINTS * 3 // 4:
                kept.append(point)
        self.points = [self.points[0], *reversed(kept)]

    def _tooth_bytes(self, now_s: float) -> float:
        return self._tooth[1] if now_s - self._tooth[0] < _TOOTH_LASTS_S else 0.0

    def harmless_bytes(self, now_s: float, limit_bytes: float) -> float:
        """Return the amount up to which no growth is a danger.

        A program that has given memory back is expected to do so again, until it is halfway from there to the limit.
        """
        return max(_FLOOR_SHARE * limit_bytes, (self._tooth_bytes(now_s) + limit_bytes) / 2, self.heap_top_bytes)

    def rise_bytes_per_s(self, now_s: float, span_s: float = _RECENT_S) -> float:
        return max(0.0, self.points[-1][1] - amount_at(self.points, now_s - span_s)) / span_s

    def may_be_in_danger(self, now_s: float, limit_bytes: float, lead_s: float, within_s: float) -> bool:
        """Return whether its latest pace, steady or not, would put it in danger within this time."""
        per_s = self.rise_bytes_per_s(now_s)
        then_bytes = self.held_bytes + per_s * within_s
        is_high = then_bytes >= self.harmless_bytes(now_s, limit_bytes)
        return per_s > 0 and is_high and then_bytes + per_s * lead_s >= _FULL_SHARE * limit_bytes

    def danger(self, now_s: float, limit_bytes: float, lead_s: float) -> Growth | None:
        """Return the steady growth that fills the limit within `lead_s`, or with one more of its steps, if any."""
        if not self.points or self.held_bytes < self.harmless_bytes(now_s, limit_bytes):
            return None
        room_bytes, found = _FULL_SHARE * limit_bytes - self.held_bytes, None
        for growth in self._growths(now_s, limit_bytes):
            per_s = min(growth.per_s, self.rise_bytes_per_s(now_s, growth.span_s / 3))  # a warm-up slows down
            step_bytes = min(self._repeated_step_bytes(now_s - growth.span_s), _TOOTH_SHARE * limit_bytes)
            if growth.per_s > found.per_s / 2 if found else max(per_s * lead_s, step_bytes) >= room_bytes:
                found = growth  # the longest span of like growth tells its pace, and a leak, best
        return found

    def _repeated_step_bytes(self, since_s: float) -> float:
        """Return the size of the last step, if an earlier one was as large. One jump does not foretell another."""
        recent = pairwise(self.points[-_RECENT_POINTS:])
        steps_bytes = [after - before for (_, before), (at_s, after) in recent if at_s > since_s]
        return min(steps_bytes[-1], max([0.0, *steps_bytes[:-1]])) if steps_bytes else 0.0

    def _growths(self, now_s: float, limit_bytes: float) -> Iterator[Growth]:
        """Yield the steady growth in each span that has some, the shortest first."""
        for span_s in _SPANS_S:
            start = max(0, bisect.bisect_right(self.points, now_s - span_s, key=lambda point: point[0]) - 1)
            growth = steady_growth(self.points[start:], now_s, span_s, self.started_s, least_span_s=_SPANS_S[0])
            if growth and growth.per_s * growth.span_s >= _LEAST_GROWTH_SHARE * limit_bytes:
                # The point before the span may be much older than its start, so the pace is that of the others.
                (first_s, first), (last_s, last) = self.points[start + 1], self.points[-1]
                if last > first:
                    yield growth._replace(per_s=min(growth.per_s, (last - first) / (last_s - first_s)))
            if self.points[0][0] > now_s - span_s:
                return


def before_kill(limit_bytes: int, held_bytes: float, growth: Growth, ceiling_bytes: int) -> Need:
    """Return the limit for a container in danger. It goes all the way to a ceiling that is only a little higher."""
    lasting_bytes = held_bytes + growth.per_s * _RAISE_LASTS_S
    at_least = min(max(_LEAST_RAISE * limit_bytes, lasting_bytes), _MOST_RAISE * limit_bytes)
    return Need(
        field="memory-limit",
        at_least=max(at_least, ceiling_bytes) if ceiling_bytes < 1.2 * at_least else at_least,
        cause="leak" if growth.is_leak else "growth",
        span_s=growth.span_s,
        is_harmed=True,
        growth_bytes_per_s=growth.per_s,
    )


@lru_cache(maxsize=32)  # a kill is diagnosed each second
def warning_s(points: tuple[tuple[float, float], ...], limit_bytes: float, killed_s: float) -> float | None:
    """Return how long before a kill these amounts showed the danger, or None if they never did."""
    trend, since_s = HeldTrend(), None
    for at_s, held_bytes in (point for point in points if point[0] <= killed_s):
        trend.add(at_s, held_bytes, limit_bytes)
        if since_s is None and trend.danger(at_s, limit_bytes, DEFAULT_LEAD_S):
            since_s = at_s
    return None if since_s is None else killed_s - since_s
