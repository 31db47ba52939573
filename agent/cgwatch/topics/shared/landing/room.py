"""How much of the node is promised to pods, as the kubelet counts it when it admits a resize."""

import re
from typing import NamedTuple

from cgwatch.model.field import Field
from cgwatch.model.pod import Pod
from cgwatch.model.sample import Limit
from cgwatch.model.view import NodeView, once_a_frame
from cgwatch.rules.expected import amount, declared, pod_total, shares_of_linear_weight, spec_total

REQUESTS: tuple[Field, ...] = ("cpu-request", "memory-request")
_KUBELET_SUM = re.compile(r"(cpu|memory), requested: (\d{1,19})(?:, used: (\d{1,19}))?, capacity: (\d{1,19})")


class Room(NamedTuple):
    """In millicores or bytes."""

    field: Field
    requested: int
    used: int  # by other pods
    allocatable: int
    estimated: bool = False

    @property
    def lacking(self) -> int:
        return max(0, self.requested + self.used - self.allocatable)


def room_in_message(message: str) -> Room | None:
    """The kubelet's own sum, from a condition."""
    if (found := _KUBELET_SUM.search(message)) is None:
        return None
    field: Field = "cpu-request" if found[1] == "cpu" else "memory-request"
    return Room(field, int(found[2]), int(found[3] or 0), int(found[4]))


def room_for(pod: Pod, field: Field, node: NodeView) -> Room | None:
    """For this pod's spec. None if the node's size is unknown."""
    allocatable, estimated = _allocatable(field, node)
    if allocatable is None:
        return None
    views = node.pods.values()
    requests = _requests_by_uid(node, field)
    used = sum(requests.values()) - requests.get(pod.uid, 0)
    unlisted = node.pod_feed.state == "file" and any(view.pod is None and view.container_tracks for view in views)
    return Room(field, _number(spec_total(pod, field)), used, allocatable, estimated or unlisted)


@once_a_frame
def _requests_by_uid(node: NodeView, field: Field) -> dict[str, int]:
    pods = (view.pod for view in node.pods.values() if view.pod and not view.pod.finished)
    return {each.uid: allocated_total(each, field) for each in pods}


def allocated_total(pod: Pod, field: Field) -> int:
    pod_level = declared(pod.allocated or pod.spec, field) if amount(pod.spec, field) else declared(None, field)
    return _number(
        pod_total(pod, field, lambda each: declared(each.allocated or each.status or each.spec, field), pod_level)
    )


def _number(total: Limit) -> int:
    return total if isinstance(total, int) else 0


def _allocatable(field: Field, node: NodeView) -> tuple[int | None, bool]:
    """The Node's figure, or an estimate from the top cgroup, which the kubelet sizes after it."""
    if node.info is not None:
        known = node.info.allocatable_millicores if field == "cpu-request" else node.info.allocatable_bytes
        if known is not None:
            return known, False
    top = next((track.sample for track in node.tracks.values() if track.cgroup.kind == "kubepods"), None)
    if field == "memory-request":
        capped = top.memory_max_bytes if top else None
        return capped if isinstance(capped, int) else node.host.memory_bytes, True
    bounds = [node.host.cpu_count * 1000] if node.host.cpu_count else []
    if top is not None and (
        shares := top.cpu_shares or (top.cpu_weight and shares_of_linear_weight(top.cpu_weight + 1))
    ):
        bounds.append(-(-shares * 1000 // 1024))
    return min(bounds, default=None), True
