"""One container's memory, judged: the worst of its wait, its latest OOM kill and its nearness to a limit."""

import math

from msgspec.structs import replace

from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import rank_of
from cgwatch.model.text import format_bytes
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.memory.kills import diagnose_kill
from cgwatch.topics.memory.near_limit import diagnose_nearness
from cgwatch.topics.memory.stall import diagnose_stall
from cgwatch.topics.shared.waits.judge import has_waited


def is_active(_pod: PodView, container: ContainerView, node: NodeView) -> bool:
    keys = (("OOMKilled", "memory", container.subject), ("MemoryNearLimit", "memory", container.subject))
    return has_waited(container, node) or any(key in node.open for key in keys)


def diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    track, stall = container.track, diagnose_stall(pod, container, node)
    near = None if stall.severity else diagnose_nearness(pod, container, node)
    found = filter(None, (diagnose_kill(pod, container, node), stall, near))
    worst = max(found, key=lambda each: (rank_of(each.severity), each.reason is not None))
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
