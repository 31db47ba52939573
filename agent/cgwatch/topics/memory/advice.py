"""Advice to give a container, or its pod, more memory."""

import math

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix, Remedy
from cgwatch.model.text import format_bytes
from cgwatch.model.view import ContainerView, PodView
from cgwatch.remedy import change

_MIB = 1 << 20


def limit_holder(pod: PodView, container: ContainerView) -> ContainerView | None:
    """The container if its own limit is the one to raise; None for the pod's."""
    declared, spec, track = pod.pod, container.spec, container.track
    if declared and declared.spec and declared.spec.memory_limit_bytes and spec and not spec.spec.memory_limit_bytes:
        return None  # the kubelet copies a pod-level limit into each container that has none
    if track and pod.track and pod.caps_memory and track.memory_limit_bytes == pod.track.sample.memory_limit_bytes:
        return None
    return container


def raise_limit(
    pod: PodView, container: ContainerView | None, limit_bytes: int, wanted_bytes: float, remark: str | None = None
) -> Advice:
    """With no container it is the pod-level limit."""
    if container is None and pod.pod and not (pod.pod.spec and pod.pod.spec.memory_limit_bytes):
        text = "The pod's cgroup allows less than its containers' limits, and no setting asks that. Recreate the pod."
        return Advice("pod-limit", "recreate the pod", Remedy(Fix(text)))
    declared = container.spec.spec if container and container.spec else pod.pod and pod.pod.spec
    if declared and (declared.memory_limit_bytes or 0) >= limit_bytes + _MIB:
        text = f"The limit has been raised to {format_bytes(declared.memory_limit_bytes)}; see that it lands."
        return Advice("limit", "see that the resize lands", Remedy(Fix(text)))
    size_bytes = _whole_mib(wanted_bytes)
    remedy = change.memory_limit(pod, container, size_bytes)
    kind, summary = ("limit", "memory limit") if container else ("pod-limit", "pod memory limit")
    remedy = remedy.remarked(remark) if remark else remedy
    return Advice(kind, f"{summary} {format_bytes(size_bytes)}", remedy, size_bytes=size_bytes)


def raise_request(pod: PodView, container: ContainerView, wanted_bytes: float, remark: str) -> Advice:
    """For a node that is short. There is no stopgap: the request has to move the pod, or its neighbours."""
    present_bytes = container.spec.spec.memory_request_bytes or 0 if container.spec else 0
    limit_bytes = container.spec.spec.memory_limit_bytes or math.inf if container.spec else math.inf
    size_bytes = _whole_mib(min(wanted_bytes, limit_bytes))
    if pod.pod is None or size_bytes <= present_bytes:
        text = "Free memory on the node, or move it to another: something else there uses more than it asked for."
        return Advice("node", "free the node's memory", Remedy(Fix(text)))
    remedy = Remedy(change.resized(pod, container, "memory-request", size_bytes).lasting).remarked(remark)
    return Advice("request", f"memory request {format_bytes(size_bytes)}", remedy, size_bytes=size_bytes)


def _whole_mib(size_bytes: float) -> int:
    return math.ceil(size_bytes / _MIB) * _MIB
