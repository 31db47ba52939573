"""One command's look at a node: a source run through an engine, of which the command sees only the reports."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise

from msgspec.structs import replace

from cgwatch.engine.step import Engine
from cgwatch.history.recording import RecordingSource
from cgwatch.history.timeline import Timeline
from cgwatch.model.doubt import FULL_LOOK_S, SHORT_HISTORY, TOO_SHORT, Doubt
from cgwatch.model.errors import UserError
from cgwatch.model.explanation import ContainerExplanation
from cgwatch.model.finding import Subject, rank_of
from cgwatch.model.frame import Frame
from cgwatch.model.past import Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.settings import Settings
from cgwatch.model.text import format_duration, format_time
from cgwatch.sources.base import Source
from cgwatch.sources.session import Session
from cgwatch.topics.base import Check
from cgwatch.topics.catalog import by_harm

_SPAN_SLACK_S = 2.0
_ROUNDING_S = 0.05


class Look:
    """With a `span`, earlier frames pass through the engine unreported, so that it remembers what was under way.

    A replay may come in parts, each of which begins with a checkpoint and gets an engine of its own.
    """

    past: Past | None = None
    """The whole span, where the reports are only some minutes of it."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        checks: Sequence[Check],
        question: Question,
        span: PastQuery | None = None,
    ) -> None:
        self.endless = source.endless
        self.span = span
        self.show_progress: Callable[[float, float], None] = lambda done, total: None
        self._source = source
        self._question = replace(question, past=not source.endless)
        self._new_engine = partial(Engine, settings, checks, Question() if span else self._question)
        self._engine = self._new_engine()
        self._latest: Report | None = None
        self._is_asked = False  # whether the present engine has reported
        self._explained: dict[Subject, ContainerExplanation] = {}  # by the engines before it
        self._pod_uids: set[str] = set()
        self._parts: list[tuple[float, float]] = []  # the wall times that those engines covered

    def steps(self, duration_s: float | None = None) -> Iterator[tuple[Frame, Report]]:
        """Each frame with its report. The duration ends only an endless source."""
        is_replay = self.span is not None or isinstance(self._source, RecordingSource)
        for frame, report in self._replay() if is_replay else Session(self._source, self._engine).steps(duration_s):
            self._latest, self._is_asked = report, True
            if progress := (report.age_s, duration_s) if self.endless and duration_s else self._replayed():
                self.show_progress(*progress)
            yield frame, report
        if self._latest is None and self.past is None:
            raise UserError("nothing was recorded in that span")

    def reports(self, duration_s: float | None = None) -> Iterator[Report]:
        return (report for _, report in self.steps(duration_s))

    def summary(self) -> Past:
        """The span as the history tells it. In the place of `steps`."""
        from cgwatch.history.summary import summarized

        assert self.span is not None
        return summarized(self.steps(), self.span)

    def conclude(self) -> Report:
        """The latest report, with its explanations and with the doubts that only the source can know of."""
        assert self._latest is not None
        report = replace(self._latest, explanations=self._explanations())
        report = replace(report, age_s=report.wall_s - self._parts[0][0]) if len(self._parts) > 1 else report
        return replace(report, doubts=(*report.doubts, *self._doubts(report)))

    def last_report(self, duration_s: float) -> Report:
        for _ in self.steps(duration_s):
            pass
        return self.conclude()

    def is_about(self, subject: Subject) -> bool:
        """False for a pod that is in the reports only as a neighbour of those that the span is about."""
        return self.span is None or subject.pod_uid is None or subject.pod_uid in self._pod_uids

    def whole_timeline(self, replayed: Timeline) -> Timeline:
        """That of the whole span, given the finished one of this look's reports."""
        return replayed

    def close(self) -> None:
        self._source.close()

    @property
    def has_parts(self) -> bool:
        return isinstance(self._source, RecordingSource) and self._source.is_file and self._source.survey()[1]

    @property
    def damage(self) -> str | None:
        """Why the recording ended early."""
        return self._source.damage if isinstance(self._source, RecordingSource) else None

    def _replayed(self) -> tuple[float, float] | None:
        """Return how much of a replay is done, and its total; or None if that is not known."""
        return self._source.progress if isinstance(self._source, RecordingSource) else None

    def _replay(self) -> Iterator[tuple[Frame, Report]]:
        frames, span = iter(lambda: self._source.next_frame(()), None), self.span
        is_over, last_frames = False, self._question.last_frames
        for index, (frame, ahead) in enumerate(_with_next(frames, last_frames or 1)):
            if frame.checkpoint and index:
                self._end_part()
                self._engine, is_over = self._new_engine(), False
            is_over |= bool(span and span.until_wall_s is not None and frame.wall_s > span.until_wall_s + _ROUNDING_S)
            if is_over:
                continue
            if span and self.past is None:
                self._pod_uids.update(pod.uid for pod in frame.pods if span.holds(pod))
            report = self._engine.step(frame, not last_frames or len(ahead) < last_frames)[0]
            if self._is_asked or span is None:
                yield frame, report
            elif _begins(span, frame, ahead[0] if ahead else None):
                yield self._engine.snapshot(), self._engine.ask(self._question)

    def _end_part(self) -> None:
        if not self._is_asked or self._latest is None:
            return
        self._is_asked = False
        self._parts.append((self._latest.wall_s - self._latest.age_s, self._latest.wall_s))
        for latest in self._engine.conclude(self._latest).explanations:
            worst = self._explained.get(latest.subject, latest)
            self._explained[latest.subject] = latest if _harm(latest) >= _harm(worst) else worst

    def _explanations(self) -> tuple[ContainerExplanation, ...]:
        self._end_part()
        return tuple(sorted(self._explained.values(), key=lambda each: by_harm(each.resources[0])))

    def _doubts(self, report: Report) -> Iterator[Doubt]:
        if self.span:
            asked_s = (self.span.until_wall_s or report.wall_s) - self.span.since_wall_s
            if (start_wall_s := self._parts[0][0]) > self.span.since_wall_s + _SPAN_SLACK_S:
                had, asked, start = format_duration(report.age_s), format_duration(asked_s), format_time(start_wall_s)
                yield Doubt(SHORT_HISTORY, f"the history covers only the last {had} of {asked}, from {start}")
        gaps_s = [after[0] - before[1] for before, after in pairwise(self._parts)]
        if (missing_s := sum(each for each in gaps_s if each > _SPAN_SLACK_S)) > 0:
            yield Doubt(
                SHORT_HISTORY, f"the recording is in parts, and lacks {format_duration(missing_s)} between them"
            )
        if self.damage and report.watched_s < FULL_LOOK_S:
            yield Doubt(TOO_SHORT, f"the recording breaks off after {format_duration(report.watched_s)}")


def _with_next(frames: Iterator[Frame], count: int) -> Iterator[tuple[Frame, Sequence[Frame]]]:
    """Yield each frame with the `count` that follow it, or fewer near the end."""
    ahead = deque(islice(frames, count))
    while ahead:
        ahead.extend(islice(frames, 1))
        yield ahead.popleft(), ahead


def _begins(span: PastQuery, frame: Frame, following: Frame | None) -> bool:
    """Whether this is the last frame before the span, or is in it."""
    if following is None or following.checkpoint:
        return frame.wall_s >= span.since_wall_s
    return following.wall_s > span.since_wall_s + _ROUNDING_S


def _harm(container: ContainerExplanation) -> tuple[int, bool, float]:
    """The stall counts in steps of five points, so that the later of two like moments wins."""
    worst = container.resources[0]
    return rank_of(worst.severity), worst.reason is not None, round((worst.stall_share or 0.0) * 20)
