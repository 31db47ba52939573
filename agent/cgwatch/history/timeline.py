"""What a run of reports said over time: each container's use, stall and limits, and when each finding was open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from cgwatch.history.row_marks import RowMarks
from cgwatch.model.finding import SEVERITY_RANK, Finding, FindingKey, Severity, Subject
from cgwatch.model.past import Gap, Mark
from cgwatch.model.report import Report, Row
from cgwatch.model.sample import increase

_MOST_POINTS = 720


class Point(Struct, frozen=True, gc=False):
    """Rates are means over the span; limits and memory are as of its end."""

    start_wall_s: float
    end_wall_s: float
    use_cores: float | None
    stall: float | None  # by all resources
    cpu_limit_cores: float | None
    working_set_bytes: int | None
    memory_limit_bytes: float | None
    stalls: dict[str, float] = {}  # the same as `stall`, for each resource of which it is known

    @property
    def span_s(self) -> float:
        return self.end_wall_s - self.start_wall_s


@dataclass(slots=True)
class Series:
    """One container, across its restarts."""

    row: Row  # the latest
    seen_s: float
    seen_wall_s: float
    points: list[Point] = field(default_factory=list)
    node: str | None = None
    is_gone: bool = False  # at the end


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
        if self._sampled_s is None or report.monotonic_s - self._sampled_s >= self._step_s:
            self._sample(report)

    def finish(self) -> None:
        if self._unsampled:
            self._sample(self._unsampled)
        for series in self.series.values():
            series.is_gone = series.seen_s != self._sampled_s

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
        for row in report.containers:
            if not self._keeps(row.subject):
                continue
            series = self.series.setdefault(row.subject, Series(row, report.monotonic_s, report.wall_s))
            series.node = report.host.name
            span_s = report.monotonic_s - series.seen_s
            if span_s > 0 and row.cgroup == series.row.cgroup:
                series.points.append(_point(series.row, row, span_s, report.wall_s))
            series.row, series.seen_s, series.seen_wall_s = row, report.monotonic_s, report.wall_s
            if len(series.points) > _MOST_POINTS:
                series.points = thinned(series.points, _MOST_POINTS // 2)
                self._step_s = max(self._step_s, 0.9 * sum(p.span_s for p in series.points) / len(series.points))


def _point(before: Row, after: Row, span_s: float, wall_s: float) -> Point:
    used_us = increase(before.sample.cpu_usage_us, after.sample.cpu_usage_us)
    stalled_before_s = before.stalled_s
    stalls_s = {name: total_s - stalled_before_s.get(name, 0.0) for name, total_s in after.stalled_s.items()}
    return Point(
        start_wall_s=wall_s - span_s,
        end_wall_s=wall_s,
        use_cores=None if used_us is None else used_us / 1e6 / span_s,
        stall=None if min(stalls_s.values(), default=-1) < 0 else min(1.0, sum(stalls_s.values()) / span_s),
        cpu_limit_cores=after.cpu_limit_cores,
        working_set_bytes=after.sample.working_set_bytes,
        memory_limit_bytes=after.memory_limit_bytes,
        stalls={name: min(1.0, each_s / span_s) for name, each_s in stalls_s.items() if each_s >= 0},
    )


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """At most that many points, each the merger of a few neighbours."""
    size = -(-len(points) // most) or 1
    return [merged(points[first : first + size]) for first in range(0, len(points), size)]


def merged(points: Sequence[Point]) -> Point:
    """Means over the time that is known, and the peak of memory."""
    return Point(
        start_wall_s=points[0].start_wall_s,
        end_wall_s=points[-1].end_wall_s,
        use_cores=_mean([(point.use_cores, point.span_s) for point in points]),
        stall=_mean([(point.stall, point.span_s) for point in points]),
        cpu_limit_cores=points[-1].cpu_limit_cores,
        working_set_bytes=max((p.working_set_bytes for p in points if p.working_set_bytes is not None), default=None),
        memory_limit_bytes=points[-1].memory_limit_bytes,
        stalls={
            name: _mean([(point.stalls.get(name), point.span_s) for point in points]) or 0.0
            for name in {name for point in points for name in point.stalls}
        },
    )


def _mean(weighted: list[tuple[float | None, float]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None and weight > 0]
    return sum(value * weight for value, weight in known) / sum(weight for _, weight in known) if known else None
