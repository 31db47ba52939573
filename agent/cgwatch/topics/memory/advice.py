"""Advice to give a container, or its pod, more memory."""

import math

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix, Remedy
from cgwatch.model.text import format_bytes
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.resize.advice import resize_advice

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
    pod: PodView,
    container: ContainerView | None,
    node: NodeView,
    limit_bytes: int,
    wanted_bytes: float,
    remark: str | None = None,
) -> Advice:
    """With no container it is the pod-level limit."""
    if container is None and pod.pod and not (pod.pod.spec and pod.pod.spec.memory_limit_bytes):
        text = "The pod's cgroup allows less than its containers' limits, and no setting asks that. Recreate the pod."
        return Advice("pod-limit", "recreate the pod", Remedy(Fix(text)))
    declared = container.spec.spec if container and container.spec else pod.pod and pod.pod.spec
    raised_bytes = (declared.memory_limit_bytes if declared else None) or 0
    if pod.pod and pod.pod.finished:  # no resize will reach it any more
        wanted_bytes = max(wanted_bytes, raised_bytes)
    elif raised_bytes >= limit_bytes + _MIB:
        text = f"The limit has been raised to {format_bytes(raised_bytes)}; see that it lands."
        return Advice("limit", "see that the resize lands", Remedy(Fix(text)))
    return resize_advice(pod, container, node, "memory-limit", _whole_mib(wanted_bytes), remark)


def raise_request(pod: PodView, container: ContainerView, node: NodeView, wanted_bytes: float, remark: str) -> Advice:
    """For a node that is short. There is no stopgap: the request has to move the pod, or its neighbours."""
    present_bytes = container.spec.spec.memory_request_bytes or 0 if container.spec else 0
    limit_bytes = container.spec.spec.memory_limit_bytes or math.inf if container.spec else math.inf
    size_bytes = _whole_mib(min(wanted_bytes, limit_bytes))
    if pod.pod is None or size_bytes <= present_bytes:
        text = "Free memory on the node, or move it to another: something else there uses more than it asked for."
        return Advice("node", "free the node's memory", Remedy(Fix(text)))
    return resize_advice(pod, container, node, "memory-request", size_bytes, remark, in_place=False)


def _whole_mib(size_bytes: float) -> int:
    return math.ceil(size_bytes / _MIB) * _MIB
