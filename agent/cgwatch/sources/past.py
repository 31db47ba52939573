"""An agent's history as a source: what it says of a span, and the frames of the minutes that matter in it."""

import gzip
import zlib
from collections.abc import Callable, Generator, Sequence

import msgspec
from msgspec.structs import replace

from cgwatch.history.past import joined, report_of, timeline_of, within_lives
from cgwatch.history.plan import ReplayPlan, plan_everything, plan_worst
from cgwatch.history.recording import DamageError, NoFramesError, read_frames
from cgwatch.history.timeline import Timeline
from cgwatch.model.doubt import CHECK_FAILED, NOT_JUDGED, Doubt
from cgwatch.model.errors import AgentError
from cgwatch.model.explanation import ContainerExplanation
from cgwatch.model.frame import Frame, Want
from cgwatch.model.past import STEPS_S, ChaptersQuery, HistoryStatus, Past, PastQuery
from cgwatch.model.question import Question
from cgwatch.model.report import Report
from cgwatch.model.settings import Settings
from cgwatch.model.text import counted, format_time
from cgwatch.sources.agent import get_from_agent, request
from cgwatch.sources.look import Look
from cgwatch.topics.base import Check

_COARSE_STEP_S = 10.0
_CHAPTERS_TO_EXPLAIN = 6
_CHAPTERS_TO_DIAGNOSE = 60


def look_back(
    address: str,
    query_at: Callable[[float], PastQuery],
    settings: Settings,
    checks: Sequence[Check],
    question: Question,
) -> Look:
    """Return a look at the agent's history. `query_at` makes the query from the time on the agent's clock."""
    query = query_at(get_from_agent(address, "history/status", HistoryStatus).now_wall_s)
    return PastLook(address, query, get_past(address, query), settings, checks, question)


def get_past(address: str, query: PastQuery) -> Past:
    with request(address, "history/past", query) as body:
        try:
            past = joined(map(msgspec.json.Decoder(Past).decode, gzip.GzipFile(fileobj=body)))
        except (AgentError, EOFError, zlib.error, gzip.BadGzipFile, msgspec.DecodeError) as error:
            raise AgentError(address, "could not send all of its history; its log may say why") from error
    return within_lives(past) if query.kind == "Pod" else past


class ChapterSource:
    endless = False

    def __init__(self, address: str, stretches: Sequence[ChaptersQuery]) -> None:
        self.lost_count = 0  # of the stretches that expired meanwhile, or are damaged
        self.done_count = 0
        self._frames = self._read(address, stretches)

    def next_frame(self, wants: Sequence[Want]) -> Frame | None:
        return next(self._frames, None)

    def close(self) -> None:
        self._frames.close()

    def _read(self, address: str, stretches: Sequence[ChaptersQuery]) -> Generator[Frame, None, None]:
        for stretch in stretches:
            with request(address, "history/chapters", stretch) as body:
                try:
                    yield from read_frames(body, "the agent's history")
                except NoFramesError:
                    self.lost_count += 1
                except DamageError as error:
                    raise AgentError(address, f"stopped sending: {error}") from error
            self.done_count += 1


class PastLook(Look):
    """Its reports are those of the worst moments and of the end, and there may be none. `past` has the whole span."""

    past: Past

    def __init__(
        self,
        address: str,
        query: PastQuery,
        past: Past,
        settings: Settings,
        checks: Sequence[Check],
        question: Question,
    ) -> None:
        self.past = past
        self._plan = _plan(past, query, question)
        self._chapters = ChapterSource(address, self._plan.stretches)
        super().__init__(self._chapters, settings, checks, question, query)
        self._pod_uids = {each.pod.uid for each in past.pods}

    def whole_timeline(self, replayed: Timeline) -> Timeline:
        """Where all of a short span was replayed, its plots have the replay's finer step."""
        focus = self._question.focus
        timeline = timeline_of(self.past, focus.holds if focus else self.is_about)
        for subject, series in timeline.series.items() if self._plan.is_whole else ():
            finer = replayed.series[subject].points if subject in replayed.series else []
            if sum(each.span_s for each in finer) >= sum(each.span_s for each in series.points) - 2 * STEPS_S[0]:
                series.steps = finer or series.steps
        return timeline

    @property
    def has_parts(self) -> bool:
        return len(self._plan.stretches) > 1

    def summary(self) -> Past:
        return self.past

    def conclude(self) -> Report:
        report = report_of(self.past)
        doubts = [each for each in self._latest.doubts if each.kind == CHECK_FAILED] if self._latest else []
        if self._plan.unplayed and self._question.diagnose != "none":
            warnings = counted(len(self._plan.unplayed), "warning")
            doubts.append(Doubt(NOT_JUDGED, f"{warnings} could not be looked at closely; `check --since` lists all"))
        if self._chapters.lost_count:
            doubts.append(Doubt(NOT_JUDGED, "some of the history's frames are damaged, or have just expired"))
        explanations = tuple(map(self._as_of_now, self._explanations()))
        return replace(report, explanations=explanations, doubts=(*report.doubts, *doubts))

    def _replayed(self) -> tuple[float, float]:
        return self._chapters.done_count, len(self._plan.stretches)

    def _as_of_now(self, container: ContainerExplanation) -> ContainerExplanation:
        """A replay that ended earlier cannot know that the pod has gone, and that no command on it would work."""
        pod = next((each for each in self.past.pods if each.pod.uid == container.subject.pod_uid), None)
        if pod is None or not pod.is_gone:
            return container
        note = f"The pod is gone: it was last seen at {format_time(pod.last_wall_s)}."
        resources = (
            replace(
                each,
                running=False,
                notes=[note, *each.notes] if each.running and each is container.resources[0] else each.notes,
                change=each.change and replace(each.change, stopgap=None),
                alternative=each.alternative and replace(each.alternative, stopgap=None),
            )
            for each in container.resources
        )
        return replace(container, resources=tuple(resources))


def _plan(past: Past, query: PastQuery, question: Question) -> ReplayPlan:
    if question.explain and question.focus:
        return plan_worst(past, 0.0, _CHAPTERS_TO_EXPLAIN, whole_node=False)
    if question.diagnose == "none":
        return plan_everything(past, _COARSE_STEP_S)
    whole_node = not (query.namespace or query.kind or query.selector)
    return plan_worst(past, _COARSE_STEP_S, _CHAPTERS_TO_DIAGNOSE, whole_node)
