"""One container's memory, judged: the worst of its wait, its latest OOM kill and its nearness to a limit."""

import math

from msgspec.structs import replace

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Finding, Remedy, rank_of
from cgwatch.model.text import format_bytes
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.memory.kills import diagnose_kill
from cgwatch.topics.memory.stall import diagnose_stall
from cgwatch.topics.shared.waits.judge import has_waited


def is_active(_pod: PodView, container: ContainerView, node: NodeView) -> bool:
    keys = (("OOMKilled", "memory", container.subject), ("MemoryNearLimit", "memory", container.subject))
    return has_waited(container, node) or any(key in node.open for key in keys)


def diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    track, stall = container.track, diagnose_stall(pod, container, node)
    near = node.open.get(("MemoryNearLimit", "memory", container.subject))
    others = diagnose_kill(pod, container, node), _of_finding(near) if near and not stall.severity else None
    worst = max(filter(None, (others[0], stall, others[1])), key=lambda each: rank_of(each.severity))
    if worst.reason is None and track and (used_bytes := track.sample.working_set_bytes) is not None:
        worst = replace(worst, message=f"{worst.message} It uses {format_bytes(used_bytes)}.")
    limit_bytes, binding_bytes = track.memory_limit_bytes if track else None, worst.evidence.get("limit_bytes")
    shown_bytes = binding_bytes if isinstance(binding_bytes, int) else limit_bytes
    return replace(
        worst,
        limit=limit_bytes,
        limit_text="none"
        if shown_bytes == math.inf
        else format_bytes(None if shown_bytes is None else int(shown_bytes)),
        start_s=stall.start_s,
        stall_share=stall.stall_share,
        lost_to=stall.lost_to,
        latest_stall_share=stall.latest_stall_share,
    )


def _of_finding(finding: Finding) -> Diagnosis:
    fix = finding.fix
    limit = next((edit.value for edit in fix.action.edits if not edit.follows), None) if fix and fix.action else None
    return Diagnosis(
        resource="memory",
        subject=finding.subject,
        message=finding.message,
        is_settled=True,
        reason=finding.reason,
        cause=finding.cause,
        label=f"memory-{finding.cause}",
        severity=finding.severity,
        evidence=finding.evidence,
        advice=Advice("limit", f"memory limit {limit}" if limit else "more memory", Remedy(fix)) if fix else None,
    )
