"""One step of the engine: a frame in, a report and wants out. It does no I/O and reads no clock."""

from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace

from cgwatch.engine.attention import Attention
from cgwatch.engine.checkpoint import changed_settings, restore_view, save_view
from cgwatch.engine.diagnoses import Diagnoses
from cgwatch.engine.failure import failure
from cgwatch.engine.ledger import Ledger
from cgwatch.engine.meters import Meters
from cgwatch.engine.mirror import Mirror, Touched
from cgwatch.engine.rows import Rows
from cgwatch.engine.runner import Runner
from cgwatch.model.checkpoint import Checkpoint
from cgwatch.model.doubt import FULL_LOOK_S, NOT_JUDGED, SLOW_LOOK_S, TOO_SHORT, Doubt, Skipped, doubts_from
from cgwatch.model.errors import UserError
from cgwatch.model.finding import Subject
from cgwatch.model.frame import Focus, Frame, ReadClosely, Want
from cgwatch.model.question import Question
from cgwatch.model.report import AskedPod, Report
from cgwatch.model.settings import Settings
from cgwatch.model.text import format_duration
from cgwatch.model.view import NodeView
from cgwatch.topics.base import Check, Topic
from cgwatch.topics.catalog import TOPICS

_GAP_S = 30.0
_NOTHING_MORE = Question()


class Engine:
    """Holds the state between frames. For one thread; only its reports may be shared.

    Every topic's meter runs, whichever checks are chosen, since a check may read another topic's state.
    """

    def __init__(
        self,
        settings: Settings,
        checks: Sequence[Check],
        question: Question = _NOTHING_MORE,
        topics: Sequence[Topic] = TOPICS,
    ) -> None:
        self.node = NodeView(settings)
        self._topics = topics
        self._mirror = Mirror(self.node)
        self._meters = Meters(topics, self.node)
        self._ledger = Ledger(self.node)
        self._runner = Runner(checks, topics, self.node, self._ledger)
        self._rows = Rows(topics)
        rare = {reason for topic in topics if topic.is_rare for reason in topic.reasons}
        self._reasons_without_collectors = self._runner.reasons - rare  # as in a recording of 0.1.0
        self._asked_s: float | None = None  # the time of the first report on the present question
        self._checkpoint_doubts: tuple[Doubt, ...] = ()
        self._spacing_s = 0.0
        self._wake_all = True
        self._attention: list[Attention]
        self._take(question)

    def reconfigure(self, settings: Settings) -> None:
        self.node.settings, self._wake_all = settings, True

    def ask(self, question: Question) -> Report:
        """Take up another question from the latest frame on, and return the report on that frame."""
        self._take(question)
        self._asked_s = self.node.now_s
        return self._report(set())

    def set_stream_clients(self, clients: Sequence[Focus | None]) -> None:
        """One entry for each client that is being sent our frames: the pod that it asked about, or None."""
        before = {id(attention.focus): attention for attention in self._attention}
        self._attention = [before.get(id(focus)) or Attention(focus) for focus in clients if focus]
        self._ledger.has_clients = bool(clients)

    def snapshot(self) -> Frame:
        """A full frame with a checkpoint. An engine that starts from it goes on exactly as this one does."""
        frame = self._mirror.snapshot()
        frame.checkpoint = checkpoint = save_view(self.node)
        checkpoint.settings = changed_settings(self._topics, self.node.settings)
        checkpoint.unsettled = {name: sorted(keys) for name, keys in self._meters.unsettled.items() if keys}
        checkpoint.followed = {name: sorted(keys) for name, keys in self._meters.followed.items() if keys}
        checkpoint.jobs, checkpoint.closed = self._runner.save(), self._ledger.save_closed()
        checkpoint.spacing_s = self._spacing_s
        return frame

    def step(self, frame: Frame, with_diagnoses: bool = True) -> tuple[Report, list[Want]]:
        node, is_first = self.node, self._asked_s is None
        self._wake_all |= self._changes_every_verdict(frame)
        spacing_s = 0.0 if is_first else frame.monotonic_s - node.now_s
        touched = self._mirror.apply(frame)
        if is_first:
            self._asked_s = node.now_s
        if is_first and frame.checkpoint and self._restore(frame.checkpoint, frame.is_whole):
            self._wake_all = False
        else:
            self._mind_gap(spacing_s)
            self._meters.advance(frame, touched)
            self._wake(touched, frame)
        self._rows.update(node, touched)
        wants = [want for attention in self._attention for want in attention.wants(node)]
        self._runner.run_due(wants, self._meters.failures)
        if urgent := self._urgent_pods():
            wants.append(ReadClosely(urgent))
        return self._report(touched.limits, with_diagnoses), wants

    def conclude(self, report: Report) -> Report:
        """The last report, with the explanations that were asked for."""
        return replace(report, explanations=self._diagnoses.explanations())

    def _take(self, question: Question) -> None:
        self._question = question
        self._attention = [Attention(question.focus)] if question.focus else []
        self._diagnoses = Diagnoses(self._topics, self.node, question)

    def _restore(self, checkpoint: Checkpoint, is_whole: bool) -> bool:
        """Findings that were judged by other thresholds than ours are left out, and judged again at once."""
        ours = changed_settings(self._topics, self.node.settings)
        rejudged = {each.name for each in self._topics if ours.get(each.name) != checkpoint.settings.get(each.name)}
        try:
            restore_view(self.node, checkpoint, is_whole, self._topics)
            self._ledger.restore_closed(checkpoint.closed)
            unknown = self._runner.restore(checkpoint.jobs, rejudged)
        except msgspec.DecodeError as error:
            why = f"what the agent remembers cannot be read, so use a cgwatch of its version ({error})"
            self._checkpoint_doubts = (Doubt(NOT_JUDGED, why),)
            return False
        if unknown:
            why = f"the agent has findings of checks that this cgwatch lacks ({', '.join(sorted(unknown))}): upgrade it"
            self._checkpoint_doubts = (Doubt(NOT_JUDGED, why),)
        self._meters.unsettled |= {name: set(keys) for name, keys in checkpoint.unsettled.items()}
        self._meters.followed |= {name: set(keys) for name, keys in checkpoint.followed.items()}
        self._spacing_s = checkpoint.spacing_s
        return True

    def _urgent_pods(self) -> tuple[str, ...]:
        """A finding on its way in comes first, since a resize can wait for room for days."""
        revisited = sorted(key for _, key in self._runner.revisited_soon if key)
        unsettled = sorted(chain(*self._meters.unsettled.values()))
        return tuple(dict.fromkeys((*self._ledger.urgent_pods(), *revisited, *unsettled)))

    def _changes_every_verdict(self, frame: Frame) -> bool:
        node, survey = self.node, frame.survey
        if frame.node_info not in (None, node.info) or (frame.pod_feed or node.pod_feed).state != node.pod_feed.state:
            return True
        if survey is None or node.survey is None:
            return survey is not None
        before = node.survey
        return (survey.kubelet_policy, survey.koordlet_running) != (before.kubelet_policy, before.koordlet_running)

    def _mind_gap(self, spacing_s: float) -> None:
        """A long silence where frames used to come quickly means that we were frozen."""
        if self._spacing_s and spacing_s > max(_GAP_S, 3 * self._spacing_s):
            self._ledger.restart_pending()
        self._spacing_s = spacing_s or self._spacing_s

    def _wake(self, touched: Touched, frame: Frame) -> None:
        for key, _ in touched.ended:
            self._runner.forget(key)
        if self._wake_all:
            everything = set(self.node.pods)
            touched = Touched(everything, everything, everything, everything, everything)
        self._runner.wake(touched, node_too=self._wake_all or frame.survey is not None)
        self._wake_all = False

    def _report(self, changed_pods: set[str], with_diagnoses: bool = True) -> Report:
        node, ledger, focus = self.node, self._ledger, self._question.focus
        self._diagnoses.follow()
        asked = [pod for pod in node.pods.values() if pod.is_in(focus)] if focus else []
        receipts, node.receipts = tuple(node.receipts), []
        report = Report(
            monotonic_s=node.now_s,
            wall_s=node.wall_s,
            age_s=node.now_s - (node.now_s if self._asked_s is None else self._asked_s),
            watched_s=node.now_s - node.started_s,
            is_copy=node.is_copy,
            host=node.host,
            node_info=node.info,
            pod_feed=node.pod_feed,
            containers=self._rows.containers,
            pods=self._rows.pods,
            stopped=self._rows.stopped,
            node_totals=self._rows.node_totals(node),
            findings=ledger.findings(),
            pending=ledger.pending(),
            closed=ledger.closed(),
            checks=self._runner.names,
            reasons=self._runner.reasons if node.collected else self._reasons_without_collectors,
            changes=ledger.take_changes(),
            receipts=receipts,
            diagnoses=self._diagnoses.of_containers(changed_pods) if with_diagnoses else {},
            asked_pods=tuple(AskedPod(pod.subject, pod.pod) for pod in asked),
            is_waiting=self._diagnoses.is_waiting,
        )
        report, failed = self._completed(report)
        early = tuple(self._early_doubts(report))
        failed += (*self._meters.failures.values(), *self._diagnoses.failures.values())
        skipped = tuple(dict.fromkeys((*self._runner.skipped(), *failed)))
        doubts = doubts_from(node.pod_feed.why_stale, skipped, bool(report.containers))
        if focus:
            doubts = (each for each in doubts if not each.pod or focus.holds(Subject(each.namespace, each.pod)))
        return replace(report, skipped=skipped, doubts=(*dict.fromkeys(doubts), *early, *self._checkpoint_doubts))

    def _completed(self, report: Report) -> tuple[Report, list[Skipped]]:
        failed = []
        for topic in self._topics:
            try:
                report = topic.complete(report, self.node, self._question) if topic.complete else report
            except UserError:  # the question does not fit the pod
                raise
            except Exception as error:
                failed.append(failure(topic.name, sorted(topic.reasons), error))
        return report, failed

    def _early_doubts(self, report: Report) -> Iterator[Doubt]:
        """In its first seconds the engine has not had the time to open a finding for what it sees."""
        if report.is_copy or report.watched_s >= SLOW_LOOK_S:
            return
        if not report.watched_s and report.containers:
            rates = {reason for topic in self._topics if topic.diagnose for reason in topic.reasons} & report.reasons
            if rates:
                yield Doubt(TOO_SHORT, "there is only one sample, and a stall takes two", tuple(sorted(rates)))
        is_full = report.watched_s >= FULL_LOOK_S
        rising = {each.reason for each in self._diagnoses.unannounced(only_rare=is_full) if each.reason}
        if suspected := sorted((rising if is_full else rising | self._ledger.pending_alarms()) & report.reasons):
            why = f"{format_duration(report.watched_s)} of samples cannot confirm or rule out {', '.join(suspected)}"
            yield Doubt(TOO_SHORT, why, tuple(suspected))
