"""Runs each check when there is a reason to, so that an idle pod costs nothing."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from cgwatch.engine.checkpoint import decoded, encoded
from cgwatch.engine.failure import failure
from cgwatch.engine.ledger import TICK_SLACK_S, CheckJob, Ledger
from cgwatch.engine.mirror import Touched
from cgwatch.model.checkpoint import SavedJob
from cgwatch.model.doubt import NOT_JUDGED, UNEXPLAINED, Doubt, Skipped
from cgwatch.model.finding import Undecided
from cgwatch.model.frame import Want
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.base import Check, CheckOutcome, Claim, NodeCheck, PodCheck, Revisit, Topic

_RETRY_FAILED_S = 10.0
_SOON_S = 3.0


class Runner:
    def __init__(self, checks: Sequence[Check], topics: Sequence[Topic], node: NodeView, ledger: Ledger) -> None:
        self._node = node
        self._ledger = ledger
        self._pod_checks = [check for check in checks if isinstance(check, PodCheck)]
        self._node_checks = [check for check in checks if isinstance(check, NodeCheck)]
        self._due_s: dict[CheckJob, float] = {}
        self._rested_s: dict[CheckJob, float] = {}  # the soonest that a sample may wake it again
        self.revisited_soon: set[CheckJob] = set()  # so that their pods must not rest
        self._skips: dict[CheckJob, tuple[Skipped, ...]] = {}
        self._skipped: tuple[Skipped, ...] | None = ()
        self._topic_names = {check: topic.name for topic in topics for check in (*topic.checks, *topic.gate_checks)}
        self._ranks = {check: rank for rank, check in enumerate(checks)}
        self.names = tuple(check.name for check in checks)
        self.reasons = frozenset(reason for check in checks for reason in check.reasons)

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
            self.revisited_soon.discard(job)
            self._note_skips(job, ())
            self._ledger.forget(job)

    def run_due(self, wants: list[Want], failed_meters: Mapping[tuple[str, str | None], Skipped]) -> None:
        """A check waits for a frame that read its pod or, if it is on the node, all pods.

        It is not run on a pod whose meter failed, since its state may be half advanced.
        """
        node = self._node
        until_s = node.now_s + TICK_SLACK_S
        due = [job for job, due_s in self._due_s.items() if due_s <= until_s]
        if node.whole_s != node.now_s:
            due = [job for job in due if (pod := node.pods.get(job[1] or "")) and pod.read_s == node.now_s]
        # A fixed order, so that a replay reports changes in the order of the live run.
        for job in sorted(due, key=lambda job: (job[1] or "", self._ranks[job[0]])):
            del self._due_s[job]
            if failed_meters and (failed := failed_meters.get((self._topic_names.get(job[0], ""), job[1]))):
                pod = self._node.pods.get(job[1] or "")
                self._ledger.settle(job, pod, [], [Undecided(job[0].reasons, failed.why)], wants)
                self._due_s[job] = self._node.now_s
            elif job[1] is None or job[1] in self._node.pods:
                self._run(job, wants)

    def save(self) -> list[SavedJob]:
        entries, now_s = self._ledger.save(), self._node.now_s
        resting = {job: until_s for job, until_s in self._rested_s.items() if until_s > now_s}
        return [
            SavedJob(
                job[0].name,
                job[1],
                self._due_s.get(job),
                resting.get(job),
                [encoded(each) for each in self._skips.get(job, ())],
                entries.get(job, []),
            )
            for job in dict.fromkeys((*self._skips, *entries, *self._due_s, *resting))
        ]

    def restore(self, saved: Iterable[SavedJob], rejudged: Collection[str]) -> set[str]:
        """Returns the checks that have findings and belong to no topic of ours. Raises msgspec.DecodeError.

        The checks of the topics in `rejudged`, and those that the other engine did not run, start afresh.
        """
        node, unknown = self._node, set()
        checks: list[Check] = [*self._pod_checks, *self._node_checks]
        kept = {check.name: check for check in checks if self._topic_names.get(check) not in rejudged}
        known = {check.name for check in self._topic_names}
        self._due_s = {(check, None): node.now_s for check in self._node_checks}
        self._due_s |= {
            (each, key): node.now_s for each in self._pod_checks if each.name not in kept for key in node.pods
        }
        for each in saved:
            if each.check in kept and (each.pod is None or each.pod in node.pods):
                self._restore_job((kept[each.check], each.pod), each)
            elif each.entries and each.check not in known:
                unknown.add(each.check)
        return unknown

    def _restore_job(self, job: CheckJob, saved: SavedJob) -> None:
        if saved.due_s is not None:
            self._due_s[job] = saved.due_s
        if saved.rested_s is not None:
            self._rested_s[job] = saved.rested_s
        self._note_skips(job, (decoded(each, Skipped) for each in saved.skips))
        self._ledger.restore(job, saved.entries)

    def skipped(self) -> tuple[Skipped, ...]:
        if self._skipped is None:
            self._skipped = tuple(dict.fromkeys(each for skips in self._skips.values() for each in skips))
        return self._skipped

    def _run(self, job: CheckJob, wants: list[Want]) -> None:
        node, (check, key) = self._node, job
        pod = None if key is None else node.pods[key]
        claims, undecided, waits_s = [], [], []
        try:
            outcomes = _outcomes(check, pod, node)
            if pod and not (outcomes or job in self._skips or self._ledger.has_entries(job)):  # as on any healthy pod
                self.revisited_soon.discard(job)
                self._rested_s[job] = node.now_s + check.every_s
                return
            for outcome in outcomes:
                if isinstance(outcome, Claim):
                    claims.append(outcome)
                elif isinstance(outcome, Undecided):
                    undecided.append(outcome)
                elif isinstance(outcome, Revisit):
                    waits_s.append(outcome.after_s)
                else:
                    wants.append(outcome)
            skips = [Skipped(check.name, each.reasons, each.why, False, doubt=_doubt(each, pod)) for each in undecided]
        except Exception as error:  # one broken check must not stop the others
            skips = [failure(check.name, check.reasons, error)]
            claims, undecided, waits_s = [], [Undecided(check.reasons, skips[0].why)], [_RETRY_FAILED_S]
        if waits_s and min(waits_s) <= _SOON_S:
            self.revisited_soon.add(job)
        else:
            self.revisited_soon.discard(job)
        if self._ledger.settle(job, pod, claims, undecided, wants) or pod is None:
            waits_s.append(0.0)
        rest_s = check.every_s
        if isinstance(check, PodCheck) and check.settled_every_s and self._ledger.is_settled(job):
            rest_s = check.settled_every_s
        self._rested_s[job] = node.now_s + rest_s
        if waits_s:
            self._due_s[job] = node.now_s + max(min(waits_s), rest_s)
        self._note_skips(job, skips)

    def _note_skips(self, job: CheckJob, skips: Iterable[Skipped]) -> None:
        after = tuple(skips)
        if after != self._skips.get(job, ()):
            self._skipped = None
            self._skips.pop(job, None)
            if after:
                self._skips[job] = after


def _doubt(undecided: Undecided, pod: PodView | None) -> Doubt | None:
    if undecided.doubt == "pod" and pod:
        return Doubt(UNEXPLAINED, undecided.why, undecided.reasons, pod.subject.namespace, pod.subject.pod)
    return Doubt(NOT_JUDGED, undecided.why, undecided.reasons) if undecided.doubt else None


def _outcomes(check: Check, pod: PodView | None, node: NodeView) -> Iterable[CheckOutcome]:
    if isinstance(check, NodeCheck):
        return check.run(node)
    assert pod is not None
    return node.at(pod, lambda pod, node: list(check.run(pod, node)))
