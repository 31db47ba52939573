"""What a run of reports said over time: each container's use, stall and limits, and when each finding was open."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from cgwatch.history.row_marks import RowMarks
from cgwatch.history.usage import UsageMeter
from cgwatch.model.finding import SEVERITY_RANK, Finding, FindingKey, Severity, Subject
from cgwatch.model.past import STALLED, Gap, Mark, Usage
from cgwatch.model.report import Report
from cgwatch.topics.catalog import COUNTERS

_MOST_POINTS = 720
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


class Timeline:
    """Feed it every report, then call `finish`. A long run is kept at a coarser step, so memory is bounded."""

    def __init__(self, keeps: Callable[[Subject], bool] = lambda _: True) -> None:
        self.series: dict[Subject, Series] = {}
        self.episodes: list[Episode] = []
        self.marks: list[Mark] = []
        self.gaps: list[Gap] = []
        self.start_wall_s = self.end_wall_s = 0.0
        self._row_marks = RowMarks()
        self._meter = UsageMeter()
        self._keeps = keeps
        self._open: dict[FindingKey, Episode] = {}
        self._unsampled: Report | None = None
        self._sampled_s: float | None = None
        self._step_s = 0.0

    def add(self, report: Report) -> None:
        if self._sampled_s is None:
            self.start_wall_s = report.wall_s
        self.end_wall_s = report.wall_s
        self._follow_findings(report)
        self.marks += [mark for mark in self._row_marks.of(report) if self._keeps(mark.subject)]
        self._unsampled = report
        self._meter.add(report, (), True)
        if self._sampled_s is None or report.monotonic_s - self._sampled_s >= self._step_s:
            self._sample(report)

    def finish(self) -> None:
        if self._unsampled:
            self._sample(self._unsampled)

    def _follow_findings(self, report: Report) -> None:
        current = {finding.key: finding for finding in report.findings if self._keeps(finding.subject)}
        for key in self._open.keys() - current.keys():
            self._open.pop(key).closed_wall_s = report.wall_s
        for key, finding in current.items():
            episode = self._open.get(key)
            if episode is None:
                self._open[key] = episode = Episode(finding, finding.since_wall_s or report.wall_s, finding.severity)
                self.episodes.append(episode)
            elif SEVERITY_RANK[finding.severity] >= SEVERITY_RANK[episode.finding.severity]:
                episode.finding = finding
            episode.last_severity = finding.severity

    def _sample(self, report: Report) -> None:
        self._unsampled, self._sampled_s = None, report.monotonic_s
        rows = {row.subject: row for row in report.containers}
        for subject, _, usage in self._meter.take(report):
            if not self._keeps(subject):
                continue
            series = self.series.setdefault(subject, Series(subject, node=report.host.name))
            series.steps.append(point_of(usage))
            series.is_gone = subject not in rows
            series.oom_kills = rows[subject].oom_kills if subject in rows else series.oom_kills
            if len(series.steps) > _MOST_POINTS:
                series.steps = thinned(series.steps, _MOST_POINTS // 2)
                self._step_s = max(self._step_s, 0.9 * sum(p.span_s for p in series.steps) / len(series.steps))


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
    values = {}
    for counter in COUNTERS:
        known = [point for point in points if counter.name in point.values]
        each = [point.values[counter.name] for point in known]
        if counter.kind == "total":
            if known_s := sum(point.span_s for point in known):
                values[counter.name] = sum(point.values[counter.name] * point.span_s for point in known) / known_s
        elif each:
            values[counter.name] = (
                each[-1] if counter.kind == "last" else min(each) if counter.kind == "floor" else max(each)
            )
    return Point(points[0].start_wall_s, points[-1].end_wall_s, values)
