"""One container's memory, judged: how long it waits for it, and what its open findings say."""

import math

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Finding, Reason, Remedy, rank_of
from cgwatch.model.text import format_bytes, format_duration, format_share
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.memory.state import PRESSURE_WINDOW_S, MemoryPressure

_REASONS: tuple[Reason, ...] = ("OOMKilled", "MemoryNearLimit")
_SETTLED_S = 6.5


def is_active(_pod: PodView, container: ContainerView, node: NodeView) -> bool:
    marks = MemoryPressure.of(container).marks
    return (len(marks) > 1 and marks[-1][0] > node.now_s - PRESSURE_WINDOW_S) or bool(_worst_finding(container, node))


def diagnose(_pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    span_s, share = MemoryPressure.of(container).share_until(node.now_s)
    limit_bytes = container.track.memory_limit_bytes if container.track else None
    finding = _worst_finding(container, node)
    if finding:
        message = finding.message
    elif share is None:
        message = "Its memory pressure is not known."
    else:
        message = f"Waited for memory {format_share(share)} of the last {format_duration(span_s)}."
        if container.track and (used_bytes := container.track.sample.working_set_bytes) is not None:
            message += f" It uses {format_bytes(used_bytes)}."
    return Diagnosis(
        resource="memory",
        subject=container.subject,
        message=message,
        limit=limit_bytes,
        limit_text="none" if limit_bytes == math.inf else format_bytes((limit_bytes and int(limit_bytes)) or None),
        start_s=None if share is None else node.now_s - span_s,
        is_settled=finding is not None or span_s >= _SETTLED_S,
        stall_share=share,
        lost_to={} if share is None else {"memory": share},
        reason=finding.reason if finding else None,
        cause=finding.cause if finding else None,
        label=("oom-killed" if finding.reason == "OOMKilled" else f"memory-{finding.cause}") if finding else None,
        severity=finding.severity if finding else None,
        evidence=finding.evidence if finding else {},
        advice=_advice(finding) if finding else None,
    )


def _worst_finding(container: ContainerView, node: NodeView) -> Finding | None:
    findings = (node.open.get((reason, "memory", container.subject)) for reason in _REASONS)
    return max(filter(None, findings), key=lambda each: rank_of(each.severity), default=None)


def _advice(finding: Finding) -> Advice | None:
    if (fix := finding.fix) is None:
        return None
    limit = next((edit.value for edit in fix.action.edits if not edit.follows), None) if fix.action else None
    return Advice("limit", f"memory limit {limit}" if limit else "more memory", Remedy(fix))
