"""Decides what is worth an Event. No I/O and no clock."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from cgwatch.kube.node_conditions import is_in_doubt, is_node_fault, with_fix
from cgwatch.model.conditions import HEALTHY_REASONS
from cgwatch.model.finding import Finding, FindingKey, Reason, Subject
from cgwatch.model.receipt import Receipt
from cgwatch.model.report import Report

_RESIZE_FAILURES: frozenset[Reason] = frozenset(("ResizeNotLanded", "ResizeInfeasible", "ResizeBlocked", "ResizeStuck"))
# What happened at one moment. Throttling and nearness to a limit come and go, and are for alerts to judge.
_POD_REASONS = _RESIZE_FAILURES | {"LimitDrift", "RuntimeUnawareOfResize", "OOMKilled"}
_API_VERSIONS = dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1") | {
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "ReplicationController": "v1",
}


class Target(NamedTuple):
    kind: str
    name: str
    namespace: str | None = None
    uid: str | None = None
    api_version: str | None = "v1"
    field_path: str | None = None


class Note(NamedTuple):
    """Notes with the same target, reason and identity are counted in one Event."""

    target: Target
    kind: Literal["Normal", "Warning"]
    reason: str
    message: str
    identity: str = ""
    maybe_told: bool = False  # an earlier agent may have written it, and then it is not counted again


def node_target(name: str) -> Target:
    """With its name for a UID, as the kubelet has it: that is what `kubectl describe node` looks for."""
    return Target("Node", name, uid=name)


class Narrator:
    """Tells each finding once, from when it is both grave enough and not muted."""

    def __init__(self, node_name: str) -> None:
        self._node = node_target(node_name)
        self._told: dict[FindingKey, Finding] = {}

    def notes(self, report: Report, maybe_told: bool, resize_success: bool) -> list[Note]:
        """Needs every report, since receipts are in one only."""
        receipts = (each for each in report.receipts if resize_success or each.outcome != "landed")
        notes = [note for receipt in receipts if (note := self._of_receipt(receipt, report))]
        if report.findings or self._told:
            notes += self._of_findings(report, maybe_told)
        return notes

    def _of_findings(self, report: Report, maybe_told: bool) -> Iterator[Note]:
        before = self._told
        worthy = {each.key: each for each in report.findings if _is_worth_telling(each)}
        # One that is muted after it was told has not recovered.
        self._told = {key: each for key, each in worthy.items() if not each.muted or key in before}
        for key, finding in self._told.items():
            told = before.get(key)
            if not finding.muted and (told is None or (told.cause, told.severity) != (finding.cause, finding.severity)):
                target = self._node if is_node_fault(finding) else _pod_target(finding.subject)
                identity = f"{finding.resource}/{finding.cause}/{finding.severity}"
                yield Note(target, "Warning", finding.reason, with_fix(finding), identity, maybe_told)
        for key, finding in before.items():
            if key in worthy or finding.muted or not is_node_fault(finding):
                continue
            if is_in_doubt(report, finding.reason):
                self._told[key] = finding
            else:
                message = f"No longer seen: {finding.message}"
                yield Note(self._node, "Normal", HEALTHY_REASONS[finding.reason], message, finding.resource or "")

    def _of_receipt(self, receipt: Receipt, report: Report) -> Note | None:
        subject = receipt.subject
        if receipt.muted or not (subject.pod and subject.namespace):
            return None
        if receipt.outcome == "landed":
            return Note(_pod_target(subject), "Normal", "ResizeLanded", receipt.message)
        if receipt.outcome == "deleted":
            return Note(
                _workload_target(subject, receipt.workload_uid), "Warning", "PodDeletedInResize", receipt.message
            )
        explained = any(
            each.reason in _RESIZE_FAILURES and each.subject.pod_uid == subject.pod_uid and _is_worth_telling(each)
            for each in report.findings
        )
        if receipt.outcome == "failed" and not explained:
            return Note(_pod_target(subject), "Warning", "ResizeFailed", receipt.message)
        return None


def _is_worth_telling(finding: Finding) -> bool:
    on_a_pod = finding.subject.pod is not None and finding.subject.namespace is not None
    return is_node_fault(finding) or (on_a_pod and finding.reason in _POD_REASONS and finding.severity != "info")


def _pod_target(subject: Subject) -> Target:
    field_path = f"spec.containers{{{subject.container}}}" if subject.container else None
    return Target("Pod", subject.pod or "", subject.namespace, subject.pod_uid, field_path=field_path)


def _workload_target(subject: Subject, uid: str | None) -> Target:
    """Nobody looks at a pod that is gone. Without the UID, `kubectl describe` does not show the Event."""
    workload = subject.workload
    if workload is None or workload.kind == "Pod":
        return _pod_target(subject)
    return Target(workload.kind, workload.name, subject.namespace, uid, _API_VERSIONS.get(workload.kind))
