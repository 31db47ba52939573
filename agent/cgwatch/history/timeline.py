"""A span as plots and pages show it: each container's counters over time, and when each finding was open."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from cgwatch.model.finding import Finding, Severity, Subject
from cgwatch.model.past import STALLED, Gap, Mark, Usage
from cgwatch.topics.catalog import COUNTERS

_TOTALS = {each.name for each in COUNTERS if each.kind == "total"}
STALLS = {each.name: each.name.removesuffix(STALLED) for each in COUNTERS if each.name.endswith(STALLED)}


class Point(Struct, frozen=True, gc=False):
    """One container over a span of a plot. What is unknown is left out."""

    start_wall_s: float
    end_wall_s: float
    values: dict[str, float] = {}  # by counter: a total as its mean increase per second, and a level as it is

    @property
    def stalls(self) -> dict[str, float]:
        """The share of the time that it lost to each resource."""
        return {resource: min(1.0, self.values[name]) for name, resource in STALLS.items() if name in self.values}

    @property
    def stall(self) -> float | None:
        """The share of the time that it lost to all resources."""
        return min(1.0, sum(stalls.values())) if (stalls := self.stalls) else None

    def scaled(self, counter: str, divisor: float) -> float | None:
        """Return the counter's value in another unit, or None if it is unknown."""
        return self.values[counter] / divisor if counter in self.values else None

    @property
    def span_s(self) -> float:
        return self.end_wall_s - self.start_wall_s


class Stretch(NamedTuple):
    """One value of a plot, and the time that it stands for."""

    start_wall_s: float
    end_wall_s: float
    value: float
    whose: str = ""  # in a plot of several containers


@dataclass(slots=True)
class Series:
    """One container, across its restarts."""

    subject: Subject
    steps: list[Point] = field(default_factory=list)  # with those of no length, which hold only levels
    oom_kills: int | None = None
    node: str | None = None
    is_gone: bool = False  # at the end

    @property
    def points(self) -> list[Point]:
        """The steps that can be plotted."""
        return [each for each in self.steps if each.span_s > 0]

    @property
    def whole(self) -> Point:
        """All the steps as one."""
        return merged(self.steps)


@dataclass(slots=True)
class Episode:
    """One finding, from its opening on."""

    finding: Finding  # the latest at its worst severity
    opened_wall_s: float
    last_severity: Severity
    closed_wall_s: float | None = None
    is_cut_off: bool = False  # it was still open when the history broke off, at `closed_wall_s`

    @property
    def easing(self) -> str:
        """Words to follow its times, if it is still open but no longer at its worst."""
        has_eased = self.closed_wall_s is None and self.last_severity != self.finding.severity
        return f", down to {self.last_severity} at the end" if has_eased else ""


@dataclass(slots=True)
class Timeline:
    """What plots and pages show of a span."""

    start_wall_s: float = 0.0
    end_wall_s: float = 0.0
    series: dict[Subject, Series] = field(default_factory=dict)
    episodes: list[Episode] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)


def point_of(usage: Usage) -> Point:
    """Return the usage with its totals as rates."""
    values, observed_s = {}, usage.observed_s
    for name, value in zip(usage.positions or (), usage.values, strict=True):
        if isinstance(value, str):
            values[name] = math.inf
        elif value is not None and name not in _TOTALS:
            values[name] = value
        elif value is not None and observed_s:
            values[name] = value / observed_s
    return Point(usage.start_wall_s, usage.end_wall_s if usage.observed_s else usage.start_wall_s, values)


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Return at most that many points, by merging neighbours."""
    size = -(-len(points) // most) or 1
    return [merged(points[first : first + size]) for first in range(0, len(points), size)]


def merged(points: Sequence[Point]) -> Point:
    """Return the points as one. A rate is the mean over the time in which it is known."""
    if len(points) == 1:
        return points[0]
    values, spans_s = {}, [(point.values, point.span_s) for point in points]
    for counter in COUNTERS:
        name = counter.name
        if counter.kind != "total":
            if known := [own[name] for own, _ in spans_s if name in own]:
                values[name] = known[-1] if counter.kind == "last" else (min if counter.kind == "floor" else max)(known)
        elif known_s := sum([span_s for own, span_s in spans_s if name in own]):
            values[name] = sum([own[name] * span_s for own, span_s in spans_s if name in own]) / known_s
    return Point(points[0].start_wall_s, points[-1].end_wall_s, values)
