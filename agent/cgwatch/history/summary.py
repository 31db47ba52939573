"""Gives a live look or a replay the history that an agent would have kept of it, through the agent's own store."""

from collections.abc import Callable, Iterable
from contextlib import closing

from msgspec.structs import replace

from cgwatch.history.batch import Batch
from cgwatch.history.keeper import Keeper
from cgwatch.history.past import joined, timeline_of
from cgwatch.history.queries import HistoryReading
from cgwatch.history.schema import connect
from cgwatch.history.store import Store
from cgwatch.history.timeline import Series, Timeline, point_of, thinned
from cgwatch.model.finding import Finding, FindingKey, Subject
from cgwatch.model.frame import Frame
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.report import Report

_MOST_POINTS = 720


class Summary:
    """Give it every frame with its report, and then ask for the past."""

    def __init__(self) -> None:
        self._store = Store(connect(":memory:"))
        self._keeper = Keeper(self._write, snapshot=None)
        self._report: Report | None = None

    def add(self, frame: Frame, report: Report) -> None:
        self._keeper.add(frame, report)
        self._report = report

    def past(self, query: PastQuery) -> Past:
        """Answer the query, and end the summary. There must have been a frame."""
        assert self._report
        self._keeper.flush()
        with closing(self._store.db) as db:
            return joined(HistoryReading(db, query, self._store.run, self._report).pieces())

    def _write(self, batch: Batch) -> bool:
        self._store.write(batch)
        return True


class FineSummary(Summary):
    """A summary for plots, whose usage has a step of one frame. In a long run the step grows, to bound the memory."""

    def __init__(self, keeps: Callable[[Subject], bool] = lambda _: True) -> None:
        super().__init__()
        self.series: dict[Subject, Series] = {}
        self._keeps = keeps
        self._latest: dict[tuple[FindingKey, float | None], dict[str, Finding]] = {}  # each episode's, by severity
        self._step_s = self._flushed_s = 0.0

    def add(self, frame: Frame, report: Report) -> None:
        rows = tuple(row for row in report.containers if self._keeps(row.subject))
        for row in rows:
            if row.subject not in self.series:
                self.series[row.subject] = Series(row.subject, node=report.host.name)
            self.series[row.subject].oom_kills = row.oom_kills  # also those from before the look
        for finding in report.findings:
            self._latest.setdefault((finding.key, finding.since_wall_s), {})[finding.severity] = finding
        super().add(frame, replace(report, containers=rows))
        if abs(report.monotonic_s - self._flushed_s) >= self._step_s:
            self._flushed_s = report.monotonic_s
            self._keeper.flush()

    def timeline(self) -> Timeline:
        """Return all that it was given, and end the summary. Each finding is the latest at its worst severity."""
        if self._report is None:
            self._store.db.close()
            return Timeline()
        timeline = timeline_of(self.past(PastQuery()), self._keeps)
        timeline.series, running = self.series, {row.subject for row in self._report.containers}
        for series in self.series.values():
            series.is_gone = series.subject not in running
        for episode in timeline.episodes:
            worst = episode.finding
            episode.finding = self._latest.get((worst.key, worst.since_wall_s), {}).get(worst.severity, worst)
        order = {key: index for index, key in enumerate(self._latest)}
        timeline.episodes.sort(key=lambda each: order.get((each.finding.key, each.finding.since_wall_s), len(order)))
        return timeline

    def _write(self, batch: Batch) -> bool:
        used, batch.used = batch.used, []
        for subject, cgroup, usage in used:
            if cgroup and (series := self.series.get(subject)) and (usage.observed_s or not series.steps):
                series.steps.append(point_of(usage))
                if len(series.steps) > _MOST_POINTS:
                    series.steps = thinned(series.steps, _MOST_POINTS // 2)
                    self._step_s = max(self._step_s, 0.9 * sum(p.span_s for p in series.steps) / len(series.steps))
        return super()._write(batch)


def summarized(steps: Iterable[tuple[Frame, Report]], query: PastQuery) -> Past:
    """Return what the history of these steps says. There must be at least one."""
    summary = Summary()
    for frame, report in steps:
        summary.add(frame, report)
    return summary.past(query)
