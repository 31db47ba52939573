"""Decides what is worth an Event. No I/O and no clock."""

from collections.abc import Iterator

from cgwatch.daemon.conditions import is_in_doubt, is_node_fault, with_fix
from cgwatch.kube.events import EventNote, EventTarget, node_target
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


class EventNarrator:
    """Tells each finding once, from when it is both grave enough and not muted."""

    def __init__(self, node_name: str) -> None:
        self._node = node_target(node_name)
        self._told: dict[FindingKey, Finding] = {}

    def notes(self, report: Report, maybe_told: bool, resize_success: bool) -> list[EventNote]:
        """Return this report's new Events. Call it with every report, since a receipt is in only one."""
        receipts = (each for each in report.receipts if resize_success or each.outcome != "landed")
        notes = [note for receipt in receipts if (note := self._of_receipt(receipt, report))]
        if report.findings or self._told:
            notes += self._of_findings(report, maybe_told)
        return notes

    def _of_findings(self, report: Report, maybe_told: bool) -> Iterator[EventNote]:
        before = self._told
        worthy = {each.key: each for each in report.findings if _is_worth_telling(each)}
        # One that is muted after it was told has not recovered.
        self._told = {key: each for key, each in worthy.items() if not each.muted or key in before}
        for key, finding in self._told.items():
            told = before.get(key)
            if not finding.muted and (told is None or (told.cause, told.severity) != (finding.cause, finding.severity)):
                target = self._node if is_node_fault(finding) else pod_target(finding.subject)
                identity = f"{finding.resource}/{finding.cause}/{finding.severity}"
                yield EventNote(target, "Warning", finding.reason, with_fix(finding), identity, maybe_told)
        for key, finding in before.items():
            if key in worthy or finding.muted or not is_node_fault(finding):
                continue
            if is_in_doubt(report, finding.reason):
                self._told[key] = finding
            else:
                message = f"No longer seen: {finding.message}"
                yield EventNote(self._node, "Normal", HEALTHY_REASONS[finding.reason], message, finding.resource or "")

    def _of_receipt(self, receipt: Receipt, report: Report) -> EventNote | None:
        subject = receipt.subject
        if receipt.muted or not (subject.pod and subject.namespace):
            return None
        if receipt.outcome == "landed":
            return EventNote(pod_target(subject), "Normal", "ResizeLanded", receipt.message)
        if receipt.outcome == "deleted":
            return EventNote(
                _workload_target(subject, receipt.workload_uid), "Warning", "PodDeletedInResize", receipt.message
            )
        explained = any(
            each.reason in _RESIZE_FAILURES and each.subject.pod_uid == subject.pod_uid and _is_worth_telling(each)
            for each in report.findings
        )
        if receipt.outcome == "failed" and not explained:
            return EventNote(pod_target(subject), "Warning", "ResizeFailed", receipt.message)
        return None


def _is_worth_telling(finding: Finding) -> bool:
    on_a_pod = finding.subject.pod is not None and finding.subject.namespace is not None
    return is_node_fault(finding) or (on_a_pod and finding.reason in _POD_REASONS and finding.severity != "info")


def pod_target(subject: Subject) -> EventTarget:
    field_path = f"spec.containers{{{subject.container}}}" if subject.container else None
    return EventTarget("Pod", subject.pod or "", subject.namespace, subject.pod_uid, field_path=field_path)


def _workload_target(subject: Subject, uid: str | None) -> EventTarget:
    """Refer to the workload of a pod that is gone. `kubectl describe` shows the Event only if it has the UID."""
    workload = subject.workload
    if workload is None or workload.kind == "Pod":
        return pod_target(subject)
    return EventTarget(workload.kind, workload.name, subject.namespace, uid, _API_VERSIONS.get(workload.kind))
