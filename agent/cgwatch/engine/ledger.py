"""Turns claims into findings that open, change and close."""

from collections import deque
from dataclasses import dataclass

from msgspec.structs import replace

from cgwatch.model.finding import SEVERITY_RANK, Finding, FindingKey, Reason
from cgwatch.model.frame import FetchPod, Want
from cgwatch.model.pod import Pod
from cgwatch.model.report import Change
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.base import CONFIRM_AFTER_S, Check, Claim
from cgwatch.topics.mute import is_muted

Job = tuple[Check, str | None]
"""A check and the key of the pod that it runs on; None for the node."""

TICK_SLACK_S = 0.05  # ticks come a hair early or late
# An open finding is confirmed again and again, so that an engine which joins our frames later can confirm it too.
_RECONFIRM_S = 60.0
_RECONFIRM_FOLLOWED_S = 3.0
_SETTLED_AFTER_S = 30.0
_KEEP_CLOSED_S = 3600.0
_MAX_CLOSED = 500


@dataclass(slots=True)
class _Entry:
    claim: Claim
    first_s: float
    since_wall_s: float
    declared: object  # what the pod declared when a claim that needs confirming began
    is_open: bool = False
    absent_s: float | None = None


class Ledger:
    def __init__(self, node: NodeView) -> None:
        self._node = node
        self._entries: dict[Job, dict[FindingKey, _Entry]] = {}
        self._closed: deque[tuple[float, Change]] = deque(maxlen=_MAX_CLOSED)
        self._changes: list[Change] = []
        self.is_followed = False  # another engine is being sent our frames

    def settle(self, job: Job, pod: PodView | None, claims: list[Claim], wants: list[Want]) -> bool:
        """Take one run's claims. Returns whether the job still has anything open or pending."""
        if not claims and job not in self._entries:
            return False
        now_s = self._node.now_s
        entries = self._entries.setdefault(job, {})
        claimed = {claim.finding.key: claim for claim in claims}
        for key in [key for key in entries if key not in claimed]:
            entry = entries[key]
            entry.absent_s = now_s if entry.absent_s is None else entry.absent_s
            if not entry.is_open or now_s - entry.absent_s + TICK_SLACK_S >= entry.claim.close_after_s:
                self._drop(key, entries.pop(key))
        for key, claim in claimed.items():
            entry = entries[key] = self._entry_for(claim, entries.get(key), pod)
            if self._is_ripe(entry, pod, wants):
                self._publish(key, entry, pod)
        if not entries:
            del self._entries[job]
        return bool(entries)

    def is_settled(self, job: Job) -> bool:
        """Whether it has findings, and none of them is new or on its way in or out."""
        entries, since_s = self._entries.get(job, {}).values(), self._node.now_s - _SETTLED_AFTER_S
        return bool(entries) and all(
            each.is_open and each.absent_s is None and each.first_s < since_s for each in entries
        )

    def forget(self, job: Job) -> None:
        """The pod is gone, and its findings close with it."""
        for key, entry in self._entries.pop(job, {}).items():
            self._drop(key, entry)

    def restart_pending(self) -> None:
        """Nobody was looking for a while, so nothing can be said to have held through it."""
        for entries in self._entries.values():
            for entry in entries.values():
                entry.first_s = entry.first_s if entry.is_open else self._node.now_s

    def take_changes(self) -> tuple[Change, ...]:
        changes, self._changes = tuple(self._changes), []
        return changes

    def findings(self) -> tuple[Finding, ...]:
        return tuple(sorted(self._node.open.values(), key=_worst_first))

    def pending(self) -> frozenset[Reason]:
        return frozenset(
            key[0] for entries in self._entries.values() for key, each in entries.items() if not each.is_open
        )

    def closed(self) -> tuple[Change, ...]:
        while self._closed and self._closed[0][0] < self._node.now_s - _KEEP_CLOSED_S:
            self._closed.popleft()
        return tuple([change for _, change in self._closed])

    def _entry_for(self, claim: Claim, entry: _Entry | None, pod: PodView | None) -> _Entry:
        declared = _declared(pod.pod) if claim.confirm and pod and pod.pod else None
        if entry is None or (not entry.is_open and entry.declared != declared):
            return _Entry(claim, self._node.now_s, claim.finding.since_wall_s or self._node.wall_s, declared)
        entry.claim, entry.absent_s = claim, None
        return entry

    def _is_ripe(self, entry: _Entry, pod: PodView | None, wants: list[Want]) -> bool:
        node, claim = self._node, entry.claim
        if node.still:
            return True
        wait_s = max(claim.open_after_s, CONFIRM_AFTER_S if claim.confirm else 0.0)
        ripe_s = entry.first_s + wait_s - TICK_SLACK_S
        if not entry.is_open and node.now_s < ripe_s:
            return False
        if not (claim.confirm and pod and pod.pod):
            return True
        # The answer to a GET comes with a read made after it, and this claim was made on both.
        is_confirmed = pod.fetched_s is not None and pod.fetched_s >= ripe_s
        again_s = _RECONFIRM_FOLLOWED_S if self.is_followed else _RECONFIRM_S
        if not is_confirmed or node.now_s - (pod.fetched_s or 0.0) >= again_s:
            wants.append(FetchPod(pod.pod.uid))
        return entry.is_open or is_confirmed

    def _publish(self, key: FindingKey, entry: _Entry, pod: PodView | None) -> None:
        node, claimed = self._node, entry.claim.finding
        muted = is_muted(claimed.reason, pod.pod if pod else None, node.settings.mute)
        before = node.open.get(key)
        finding = node.open[key] = replace(claimed, since_wall_s=entry.since_wall_s, muted=muted)
        entry.is_open = True
        if before is None:
            self._changes.append(Change("opened", finding, node.wall_s))
        elif (before.severity, before.cause, before.muted) != (finding.severity, finding.cause, muted):
            self._changes.append(Change("changed", finding, node.wall_s))

    def _drop(self, key: FindingKey, entry: _Entry) -> None:
        if entry.is_open and (finding := self._node.open.pop(key, None)):
            change = Change("closed", finding, self._node.wall_s)
            self._changes.append(change)
            self._closed.append((self._node.now_s, change))


def _declared(pod: Pod) -> object:
    """Everything in a pod that a resize moves. Restarts are left out: a crash loop must not hide a difference."""
    resources = [(each.spec, each.allocated) for each in pod.containers]
    return pod.generation, pod.observed_generation, [each.state for each in pod.resize], pod.spec, resources


def _worst_first(finding: Finding) -> tuple[bool, int, str, str, str, str]:
    subject = finding.subject
    where = subject.namespace or "", subject.pod or subject.cgroup or "", subject.container or ""
    return finding.muted, -SEVERITY_RANK[finding.severity], *where, finding.reason
