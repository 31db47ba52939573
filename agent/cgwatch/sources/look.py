"""One command's look at a node: a source run through an engine, of which the command sees only the reports."""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from cgwatch.engine.step import Engine
from cgwatch.history.recording import RecordingSource
from cgwatch.model.doubt import FULL_LOOK_S, SHORT_HISTORY, TOO_SHORT, Doubt
from cgwatch.model.frame import Frame
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.settings import Settings
from cgwatch.model.text import format_duration, format_time
from cgwatch.sources.base import Source
from cgwatch.sources.session import Session
from cgwatch.topics.base import Check

_SPAN_SLACK_S = 2.0


class Look:
    """`since_s` is the span that was asked for, and `start_s` where it starts in the source's time.

    Earlier frames pass through the engine unreported, so that it remembers what was already open or under way.
    """

    def __init__(
        self,
        source: Source,
        settings: Settings,
        checks: Sequence[Check],
        question: Question,
        since_s: float | None = None,
        start_s: float | None = None,
    ) -> None:
        self.endless = source.endless
        self._source = source
        self._question = replace(question, past=not source.endless)
        self._engine = Engine(settings, checks, self._question if start_s is None else Question())
        self._since_s = since_s
        self._start_s = start_s
        self._latest: Report | None = None

    def steps(self, duration_s: float | None = None) -> Iterator[tuple[Frame, Report]]:
        """Each frame with its report; there is at least one. The duration ends only an endless source."""
        steps = Session(self._source, self._engine).steps(duration_s) if self._start_s is None else self._from_start()
        for frame, self._latest in steps:
            yield frame, self._latest

    def reports(self, duration_s: float | None = None) -> Iterator[Report]:
        return (report for _, report in self.steps(duration_s))

    def conclude(self) -> Report:
        """The latest report, with its explanations and with the doubts that only the source can know of."""
        assert self._latest is not None
        report = self._engine.conclude(self._latest)
        return replace(report, doubts=(*report.doubts, *self._doubts(report)))

    def last_report(self, duration_s: float) -> Report:
        for _ in self.steps(duration_s):
            pass
        return self.conclude()

    @property
    def damage(self) -> str | None:
        """Why the recording ended early."""
        return self._source.damage if isinstance(self._source, RecordingSource) else None

    def _from_start(self) -> Iterator[tuple[Frame, Report]]:
        assert self._start_s is not None
        engine, frames = self._engine, iter(lambda: self._source.next_frame(()), None)
        engine.step(next(frames))
        later = []
        for frame in frames:
            if frame.monotonic_s > self._start_s:
                later = [frame]
                break
            engine.step(frame)
        yield engine.snapshot(), engine.ask(self._question)
        yield from ((frame, engine.step(frame)[0]) for frame in chain(later, frames))

    def _doubts(self, report: Report) -> Iterator[Doubt]:
        if self._since_s is not None and report.age_s < self._since_s - _SPAN_SLACK_S:
            asked, had, start = self._since_s, report.age_s, format_time(report.wall_s - report.age_s)
            why = f"the history covers only the last {format_duration(had)} of {format_duration(asked)}, from {start}"
            yield Doubt(SHORT_HISTORY, why)
        if self.damage and report.watched_s < FULL_LOOK_S:
            yield Doubt(TOO_SHORT, f"the recording breaks off after {format_duration(report.watched_s)}")
