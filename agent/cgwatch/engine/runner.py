"""Runs each check when there is a reason to, so that an idle pod costs nothing."""

from collections.abc import Iterable, Sequence

from cgwatch.engine.ledger import TICK_SLACK_S, Job, Ledger
from cgwatch.engine.mirror import Touched
from cgwatch.model.finding import Reason, Undecided
from cgwatch.model.frame import Want
from cgwatch.model.report import Skipped
from cgwatch.model.view import NodeView
from cgwatch.topics.base import Check, Claim, NodeCheck, PodCheck, Revisit

_RETRY_FAILED_S = 10.0


class Runner:
    def __init__(self, checks: Sequence[Check], node: NodeView, ledger: Ledger) -> None:
        self._node = node
        self._ledger = ledger
        self._pod_checks = [check for check in checks if isinstance(check, PodCheck)]
        self._node_checks = [check for check in checks if isinstance(check, NodeCheck)]
        self._due_s: dict[Job, float] = {}
        self._rested_s: dict[Job, float] = {}  # the soonest that a sample may wake it again
        self._skips: dict[Job, tuple[Skipped, ...]] = {}
        self._skipped: tuple[Skipped, ...] | None = ()
        self.names = tuple(check.name for check in checks)

    def wake(self, touched: Touched, node_too: bool) -> None:
        now_s, pods, due_s = self._node.now_s, self._node.pods, self._due_s
        for check in self._pod_checks:
            for key in getattr(touched, check.wakes_on):
                job = (check, key)
                if key in touched.pod:
                    due_s[job] = now_s
                elif key in pods:
                    soonest_s = self._rested_s.get(job, now_s)
                    due_s[job] = min(soonest_s, due_s.get(job, soonest_s))
        if node_too:
            due_s.update({(check, None): now_s for check in self._node_checks})

    def forget(self, key: str) -> None:
        for job in ((check, key) for check in self._pod_checks):
            self._due_s.pop(job, None)
            self._rested_s.pop(job, None)
            self._note_skips(job, ())
            self._ledger.forget(job)

    def run_due(self, wants: list[Want]) -> None:
        until_s = self._node.now_s + TICK_SLACK_S
        due = [job for job, due_s in self._due_s.items() if due_s <= until_s]
        # A fixed order, so that a replay reports changes in the order of the live run.
        for job in sorted(due, key=lambda job: job[1] or ""):
            del self._due_s[job]
            if job[1] is None or job[1] in self._node.pods:
                self._run(job, wants)

    def skipped(self) -> tuple[Skipped, ...]:
        if self._skipped is None:
            self._skipped = tuple(dict.fromkeys(each for skips in self._skips.values() for each in skips))
        return self._skipped

    def _run(self, job: Job, wants: list[Want]) -> None:
        node, (check, key) = self._node, job
        pod = None if key is None else node.pods[key]
        claims, skips, waits_s = [], [], []
        try:
            outcomes = check.run(node) if isinstance(check, NodeCheck) else check.run(node.pods[key or ""], node)
            for outcome in outcomes:
                if isinstance(outcome, Claim):
                    claims.append(outcome)
                elif isinstance(outcome, Undecided):
                    skips.append(Skipped(check.name, outcome.reasons, outcome.why))
                elif isinstance(outcome, Revisit):
                    waits_s.append(outcome.after_s)
                else:
                    wants.append(outcome)
        except Exception as error:  # one broken check must not stop the others
            claims, waits_s = [], [_RETRY_FAILED_S]
            skips = [failure(check.name, check.reasons, error)]
        if self._ledger.settle(job, pod, claims, wants) or pod is None:
            waits_s.append(0.0)
        rest_s = check.every_s
        if isinstance(check, PodCheck) and check.settled_every_s and self._ledger.is_settled(job):
            rest_s = check.settled_every_s
        self._rested_s[job] = node.now_s + rest_s
        if waits_s:
            self._due_s[job] = node.now_s + max(min(waits_s), rest_s)
        self._note_skips(job, skips)

    def _note_skips(self, job: Job, skips: Iterable[Skipped]) -> None:
        after = tuple(skips)
        if after != self._skips.get(job, ()):
            self._skipped = None
            self._skips.pop(job, None)
            if after:
                self._skips[job] = after


def failure(name: str, reasons: tuple[Reason, ...], error: Exception) -> Skipped:
    return Skipped(name, reasons, f"internal error: {type(error).__name__}: {error}", failed=True)
