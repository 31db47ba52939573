"""Remembers how a pod's containers ended, and how stalled those with a liveness probe were before."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cgwatch.model.view import ContainerView, NodeView, PodView, State
from cgwatch.topics.shared.cpu_window import CpuMeter
from cgwatch.topics.shared.waits.split import waits_of
from cgwatch.topics.shared.waits.trail import Trail
from cgwatch.topics.shared.waits.window import window_span_s

_MEASURE_EVERY_S = 5.0
_LEAST_STALL_SHARE = 0.25


class RecentStall(NamedTuple):
    at_s: float
    share: float
    lost_to: str  # the largest part


class Exit(NamedTuple):
    container_id: str | None
    exit_code: int | None
    in_a_row: int  # the runs that we saw end with this code
    stall: RecentStall | None  # the last that was seen of that run


@dataclass(slots=True)
class Exits(State):
    """Both by the container's name."""

    latest: dict[str, Exit] = field(default_factory=dict)
    stalls: dict[str, tuple[str | None, RecentStall]] = field(default_factory=dict)  # with the id of the run


def advance_exits(pod: PodView, node: NodeView) -> None:
    for container in pod.containers:
        if (spec := container.spec) is None or not (spec.termination or spec.liveness_probe):
            continue
        exits, ended = Exits.of(pod), spec.termination
        latest = exits.latest.get(spec.name)
        if ended and (latest is None or latest.container_id != ended.container_id):
            run_id, stall = exits.stalls.pop(spec.name, (None, None))
            in_a_row = 1 + (latest.in_a_row if latest and latest.exit_code == ended.exit_code else 0)
            stall = stall if run_id == ended.container_id else None
            exits.latest[spec.name] = Exit(ended.container_id, ended.exit_code, in_a_row, stall)
        if spec.liveness_probe and container.track:
            earlier = exits.stalls.get(spec.name)
            is_due = earlier is None or node.now_s - earlier[1].at_s >= _MEASURE_EVERY_S
            if is_due and (stall := _stall_of(container, node)):
                exits.stalls[spec.name] = spec.id, stall


def _stall_of(container: ContainerView, node: NodeView) -> RecentStall | None:
    meter = CpuMeter.of(container)
    if node.now_s not in (meter.last_busy_s, Trail.of(container).waited_s):
        return None
    parts = {}
    if cpu := meter.window(node.now_s - window_span_s(node), node.now_s):
        parts = {"its CPU quota": cpu.throttled_share, "waiting for a CPU": cpu.stall_share - cpu.throttled_share}
    if waits := waits_of(container, node):
        parts |= {"memory": waits.memory_share or 0.0, "disk": waits.io_share or 0.0}
    share = min(1.0, sum(parts.values()))
    return RecentStall(node.now_s, share, max(parts, key=parts.__getitem__)) if share >= _LEAST_STALL_SHARE else None
