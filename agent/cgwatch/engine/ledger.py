"""Turns claims into findings that open, change and close."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from cgwatch.engine.checkpoint import decoded, encoded
from cgwatch.model.finding import UNCONFIRMED, Finding, FindingKey, Reason, Undecided, by_name
from cgwatch.model.frame import FetchPod, Want
from cgwatch.model.pod import Pod
from cgwatch.model.report import FindingChange
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.base import CONFIRM_AFTER_S, Check, Claim
from cgwatch.topics.catalog import Harm, by_harm
from cgwatch.topics.mute import is_muted

CheckJob = tuple[Check, str | None]
"""A check and the key of the pod that it runs on; None for the node."""

TICK_SLACK_S = 0.05  # ticks come a hair early or late
# An open finding is confirmed again and again, so that a client which reads no checkpoint can confirm it too.
_RECONFIRM_S = 60.0
_RECONFIRM_FOR_CLIENTS_S = 3.0
_SETTLED_AFTER_S = 30.0
_URGENT_FOR_S = 120.0  # so that the history has every second around a warning
_KEEP_CLOSED_S = 3600.0
_MAX_CLOSED = 500


@dataclass(slots=True)
class _Entry:
    claim: Claim
    first_s: float
    since_wall_s: float
    declared: str | None  # what the pod declared when a claim that needs confirming began
    is_open: bool = False
    absent_s: float | None = None
    alarmed_s: float | None = None  # when it last rose above `info`


class Ledger:
    def __init__(self, node: NodeView) -> None:
        self._node = node
        self._entries: dict[CheckJob, dict[FindingKey, _Entry]] = {}
        self._closed: deque[tuple[float, FindingChange]] = deque(maxlen=_MAX_CLOSED)
        self._changes: list[FindingChange] = []
        self._sorted: tuple[Finding, ...] | None = None  # the open findings; None once they may have changed
        self.has_clients = False  # they are being sent our frames

    def settle(
        self, job: CheckJob, pod: PodView | None, claims: list[Claim], undecided: list[Undecided], wants: list[Want]
    ) -> bool:
        """Take the outcome of one run. Returns whether the job still has anything open or pending."""
        if not claims and job not in self._entries:
            return False
        now_s, self._sorted = self._node.now_s, None
        entries = self._entries.setdefault(job, {})
        claimed = {claim.finding.key: claim for claim in claims}
        for key in [key for key in entries if key not in claimed]:
            entry = entries[key]
            if entry.is_open and (why := next((each.why for each in undecided if each.holds(key)), None)):
                entry.absent_s = None
                self._mark_unconfirmed(key, why, pod)
                continue
            entry.absent_s = now_s if entry.absent_s is None else entry.absent_s
            has_lingered = now_s - entry.absent_s + TICK_SLACK_S >= entry.claim.close_after_s
            if not entry.is_open or has_lingered or (entry.claim.ends_with_run and _has_died(key, pod)):
                self._drop(key, entries.pop(key))
        for key, claim in claimed.items():
            entry = entries[key] = self._entry_for(claim, entries.get(key), pod)
            if self._should_open(entry, pod, wants):
                self._publish(key, entry, pod)
        if not entries:
            del self._entries[job]
        return bool(entries)

    def has_entries(self, job: CheckJob) -> bool:
        """Whether it has anything open or pending."""
        return job in self._entries

    def is_settled(self, job: CheckJob) -> bool:
        """Whether it has findings, and none of them is new or on its way in or out."""
        entries, since_s = self._entries.get(job, {}).values(), self._node.now_s - _SETTLED_AFTER_S
        return bool(entries) and all(
            each.is_open and each.absent_s is None and each.first_s < since_s for each in entries
        )

    def urgent_pods(self) -> list[str]:
        """The keys of the pods with a finding on its way in, then of those with a new warning."""
        since_s, pending, alarmed = self._node.now_s - _URGENT_FOR_S, [], []
        for (_, key), entries in self._entries.items():
            if not key:
                continue
            for each in entries.values():
                if not each.is_open:
                    pending.append(key)
                elif each.alarmed_s is not None and each.alarmed_s > since_s:
                    alarmed.append(key)
        return pending + alarmed

    def forget(self, job: CheckJob) -> None:
        """The pod is gone, and its findings close with it."""
        for key, entry in self._entries.pop(job, {}).items():
            self._drop(key, entry)

    def restart_pending(self) -> None:
        """Nobody was looking for a while, so nothing can be said to have held through it."""
        for entries in self._entries.values():
            for entry in entries.values():
                entry.first_s = entry.first_s if entry.is_open else self._node.now_s

    def take_changes(self) -> tuple[FindingChange, ...]:
        changes, self._changes = tuple(self._changes), []
        return changes

    def findings(self) -> tuple[Finding, ...]:
        if self._sorted is None:
            self._sorted = tuple(sorted(self._node.open.values(), key=_worst_first))
        return self._sorted

    def pending(self) -> frozenset[Reason]:
        return frozenset(
            key[0] for entries in self._entries.values() for key, each in entries.items() if not each.is_open
        )

    def pending_alarms(self) -> frozenset[Reason]:
        """The reasons of the pending findings that would be above `info` and not muted."""
        node = self._node
        return frozenset(
            key[0]
            for (_, pod_key), entries in self._entries.items()
            for key, each in entries.items()
            if not each.is_open and each.claim.finding.severity != "info"
            if not self._is_muted(key, node.pods.get(pod_key or ""))
        )

    def save(self) -> dict[CheckJob, list[Raw]]:
        """Each entry, with its finding as it is shown if it is open."""
        shown = self._node.open
        return {
            job: [encoded((entry, shown.get(key))) for key, entry in entries.items()]
            for job, entries in self._entries.items()
        }

    def restore(self, job: CheckJob, saved: list[Raw]) -> None:
        """Raises msgspec.DecodeError."""
        node, self._sorted = self._node, None
        for entry, shown in (decoded(each, tuple[_Entry, Finding | None]) for each in saved):
            key = entry.claim.finding.key
            self._entries.setdefault(job, {})[key] = entry
            if shown:
                node.open[key] = replace(shown, muted=self._is_muted(key, node.pods.get(job[1] or "")))

    def save_closed(self) -> list[tuple[float, Raw]]:
        return [(at_s, encoded(change)) for at_s, change in self._closed]

    def restore_closed(self, saved: list[tuple[float, Raw]]) -> None:
        for at_s, raw in saved:
            with suppress(msgspec.ValidationError):  # its reason is one of a newer agent
                self._closed.append((at_s, decoded(raw, FindingChange)))

    def closed(self) -> tuple[FindingChange, ...]:
        while self._closed and self._closed[0][0] < self._node.now_s - _KEEP_CLOSED_S:
            self._closed.popleft()
        return tuple([change for _, change in self._closed])

    def _entry_for(self, claim: Claim, entry: _Entry | None, pod: PodView | None) -> _Entry:
        declared = _declared(pod.pod) if claim.confirm and pod and pod.pod else None
        if entry is None or (not entry.is_open and entry.declared != declared):
            return _Entry(claim, self._node.now_s, claim.finding.since_wall_s or self._node.wall_s, declared)
        entry.claim, entry.absent_s = claim, None
        return entry

    def _should_open(self, entry: _Entry, pod: PodView | None, wants: list[Want]) -> bool:
        node, claim = self._node, entry.claim
        if node.is_copy:
            return True
        wait_s = max(claim.open_after_s, CONFIRM_AFTER_S if claim.confirm else 0.0)
        held_s = entry.first_s + wait_s - TICK_SLACK_S
        if not entry.is_open and node.now_s < held_s:
            return False
        if not (claim.confirm and pod and pod.pod):
            return True
        # The answer to a GET comes with a read made after it, and this claim was made on both.
        is_confirmed = pod.fetched_s is not None and pod.fetched_s >= held_s
        again_s = _RECONFIRM_FOR_CLIENTS_S if self.has_clients else _RECONFIRM_S
        if not is_confirmed or node.now_s - (pod.fetched_s or 0.0) >= again_s:
            wants.append(FetchPod(pod.pod.uid))
        return entry.is_open or is_confirmed

    def _publish(self, key: FindingKey, entry: _Entry, pod: PodView | None) -> None:
        node, claimed = self._node, entry.claim.finding
        muted, before = self._is_muted(key, pod), node.open.get(key)
        if claimed.is_unconfirmed:  # the check has claimed the open finding again
            evidence = {name: value for name, value in claimed.evidence.items() if name != UNCONFIRMED}
            claimed = replace(claimed, unconfirmed=None, evidence=evidence)
        finding = node.open[key] = replace(claimed, since_wall_s=entry.since_wall_s, muted=muted)
        entry.is_open = True
        if before and (before.severity, before.cause, before.muted) == (finding.severity, finding.cause, muted):
            return
        self._changes.append(FindingChange("changed" if before else "opened", finding, node.wall_s))
        if finding.severity != "info" and not muted and (before is None or before.severity == "info"):
            entry.alarmed_s = node.now_s

    def _mark_unconfirmed(self, key: FindingKey, why: str, pod: PodView | None) -> None:
        if finding := self._node.open.get(key):
            evidence = finding.evidence | {UNCONFIRMED: True}
            self._node.open[key] = replace(finding, unconfirmed=why, evidence=evidence, muted=self._is_muted(key, pod))

    def _is_muted(self, key: FindingKey, pod: PodView | None) -> bool:
        return is_muted(key[0], pod.pod if pod else None, self._node.settings.mute)

    def _drop(self, key: FindingKey, entry: _Entry) -> None:
        if entry.is_open and (finding := self._node.open.pop(key, None)):
            change = FindingChange("closed", finding, self._node.wall_s)
            self._sorted = None
            self._changes.append(change)
            self._closed.append((self._node.now_s, change))


def _has_died(key: FindingKey, pod: PodView | None) -> bool:
    """Whether the finding's container has stopped, by its status or because its cgroup is gone."""
    return any(
        each.subject == key[2] and each.spec and (each.spec.state != "running" or each.track is None)
        for each in (pod.containers if pod else ())
    )


def _declared(pod: Pod) -> str:
    """Everything in a pod that a resize moves. Restarts are left out: a crash loop must not hide a difference."""
    resources = [(each.spec, each.allocated) for each in pod.containers]
    states = [each.state for each in pod.resize]
    return msgspec.json.encode((pod.generation, pod.observed_generation, states, pod.spec, resources)).decode()


def _worst_first(finding: Finding) -> tuple[Harm, str, str, str, str, str]:
    return by_harm(finding), *by_name(finding.subject), finding.reason, finding.resource or ""
