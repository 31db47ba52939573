"""One step of the engine: a frame in, a report and wants out. It does no I/O and reads no clock."""

from collections.abc import Iterable, Sequence

from cgwatch.engine.attention import Attention
from cgwatch.engine.ledger import Ledger
from cgwatch.engine.mirror import Mirror, Touched
from cgwatch.engine.rows import Rows
from cgwatch.engine.runner import Runner, failure
from cgwatch.model.cgroup import Driver
from cgwatch.model.frame import Focus, Frame, Want
from cgwatch.model.receipt import Receipt
from cgwatch.model.report import Report, Skipped
from cgwatch.model.settings import Settings
from cgwatch.model.view import NodeView
from cgwatch.topics.base import Check
from cgwatch.topics.cpu.meter import advance_cpu
from cgwatch.topics.memory.meter import advance_memory
from cgwatch.topics.node.drivers import drivers
from cgwatch.topics.node.trend import advance_trend
from cgwatch.topics.resize.meter import advance_resizes, end_resizes

_GAP_S = 30.0


class Engine:
    """Holds the state between frames. For one thread; only its reports may be shared."""

    def __init__(self, settings: Settings, checks: Sequence[Check], focus: Iterable[Focus] = ()) -> None:
        self.node = NodeView(settings)
        self._attention = [Attention(each) for each in focus]
        self._mirror = Mirror(self.node)
        self._ledger = Ledger(self.node)
        self._runner = Runner(checks, self.node, self._ledger)
        self._rows = Rows()
        self._resizing: set[str] = set()
        self._failures: dict[str, Skipped] = {}  # of the meters, by the pod's key
        self._drivers: tuple[Driver | None, Driver | None] = (None, None)
        self._spacing_s = 0.0
        self._wake_all = True

    def reconfigure(self, settings: Settings) -> None:
        self.node.settings, self._wake_all = settings, True

    def attend(self, followers: Sequence[Focus | None]) -> None:
        """Other engines are being sent our frames: one for each entry, which is its focus if it has one."""
        before = {id(attention.focus): attention for attention in self._attention}
        self._attention = [before.get(id(focus)) or Attention(focus) for focus in followers if focus]
        self._ledger.is_followed = bool(followers)

    def snapshot(self) -> Frame:
        """A full frame of the present state."""
        return self._mirror.snapshot()

    def step(self, frame: Frame) -> tuple[Report, list[Want]]:
        node = self.node
        self._wake_all |= self._changes_every_verdict(frame)
        touched = self._mirror.apply(frame)
        self._mind_gap()
        if frame.survey:
            advance_trend(node)
        if frame.survey or frame.cgroups or frame.gone_cgroup_ids or self._wake_all:
            self._drivers = drivers(node)
        receipts = self._advance_pods(touched)

        if self._wake_all:
            everything = set(node.pods)
            touched = Touched(everything, everything, everything, everything)
        self._runner.wake(touched, node_too=self._wake_all or frame.survey is not None)
        self._wake_all = False
        wants = [want for attention in self._attention for want in attention.wants(node)]
        self._runner.run_due(wants)
        return self._report(receipts), wants

    def _changes_every_verdict(self, frame: Frame) -> bool:
        node, survey = self.node, frame.survey
        if frame.node_info not in (None, node.info) or (frame.pod_feed or node.pod_feed).state != node.pod_feed.state:
            return True
        if survey is None or node.survey is None:
            return survey is not None
        before = node.survey
        return (survey.kubelet_policy, survey.koordlet_running) != (before.kubelet_policy, before.koordlet_running)

    def _mind_gap(self) -> None:
        """A long silence where frames used to come quickly means that we were frozen."""
        spacing_s = self.node.now_s - self.node.previous_s
        if self._spacing_s and spacing_s > max(_GAP_S, 3 * self._spacing_s):
            self._ledger.restart_pending()
        self._spacing_s = spacing_s

    def _advance_pods(self, touched: Touched) -> list[Receipt]:
        receipts = []
        for key, ended in touched.ended:
            receipts += end_resizes(ended, self.node)
            self._runner.forget(key)
            self._rows.remove(key)
            self._resizing.discard(key)
            self._failures.pop(key, None)
        for key in sorted((touched.activity | self._resizing) & self.node.pods.keys()):
            try:
                receipts += self._advance_pod(key, touched)
                self._failures.pop(key, None)
            except Exception as error:  # one odd pod must not blind us to the rest
                self._failures[key] = failure("meters", (), error)
            self._rows.update(key, self.node.pods[key], rebuild=key in touched.kills)
        return receipts

    def _advance_pod(self, key: str, touched: Touched) -> list[Receipt]:
        pod = self.node.pods[key]
        if key in touched.activity:
            advance_cpu(pod, self.node)
            advance_memory(pod, self.node)
        if key not in touched.limits and key not in self._resizing:
            return []
        receipts, is_resizing = advance_resizes(pod, self.node)
        (self._resizing.add if is_resizing else self._resizing.discard)(key)
        return receipts

    def _report(self, receipts: list[Receipt]) -> Report:
        node, ledger = self.node, self._ledger
        return Report(
            monotonic_s=node.now_s,
            wall_s=node.wall_s,
            age_s=node.now_s - node.started_s,
            host=node.host,
            node_info=node.info,
            kubelet_driver=self._drivers[0],
            runtime_driver=self._drivers[1],
            pod_feed=node.pod_feed,
            containers=self._rows.containers(),
            pods=self._rows.pods(),
            findings=ledger.findings(),
            pending=ledger.pending(),
            closed=ledger.closed(),
            checks=self._runner.names,
            skipped=(*self._runner.skipped(), *dict.fromkeys(self._failures.values())),
            changes=ledger.take_changes(),
            receipts=tuple(receipts),
        )
