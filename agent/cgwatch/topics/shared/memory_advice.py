"""Advice to give a container, or its pod, more memory."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix, Subject
from cgwatch.model.need import Need, Recommendation
from cgwatch.model.pod import Resources
from cgwatch.model.text import format_bytes, format_size
from cgwatch.model.view import ContainerView, NodeView, PodView, once_a_frame
from cgwatch.recommend import change
from cgwatch.recommend.policy import MIB
from cgwatch.recommend.words import remarks
from cgwatch.topics.shared.advice import advise
from cgwatch.topics.shared.usage import latest_usage

_HOG_SHARE = 0.4  # of the node's memory, as is the next
_NAMED_SHARE = 0.15
_SPARED_SHARE = 0.8  # the rest is for page cache and the node's daemons
_STEP_BYTES = 64 * MIB


def limit_holder(pod: PodView, container: ContainerView) -> ContainerView | None:
    """The container if its own limit is the one to raise; None for the pod's."""
    declared, spec, track = pod.pod, container.spec, container.track
    if declared and declared.spec and declared.spec.memory_limit_bytes and spec and not spec.spec.memory_limit_bytes:
        return None  # the kubelet copies a pod-level limit into each container that has none
    if track and pod.track and pod.caps_memory and track.memory_limit_bytes == pod.track.sample.memory_limit_bytes:
        return None
    return container


def raise_limit(
    pod: PodView, container: ContainerView | None, node: NodeView, limit_bytes: int, need: Need, remark: str = ""
) -> Advice:
    """Return the advice for a need that arose under `limit_bytes`. With no container it is the pod-level limit."""
    if container is None and pod.pod and not (pod.pod.spec and pod.pod.spec.memory_limit_bytes):
        text = "The pod's cgroup allows less than its containers' limits, and no setting asks that. Recreate the pod."
        return Advice("pod-limit", "recreate the pod", Fix(text))
    declared = container.spec.spec if container and container.spec else pod.pod and pod.pod.spec
    raised_bytes = (declared.memory_limit_bytes if declared else None) or 0
    if raised_bytes < limit_bytes + MIB:
        return advise(pod, container, node, need).remarked(remark)
    raised, track = format_bytes(raised_bytes), (container or pod).track
    if pod.pod and pod.pod.finished:  # no resize will reach it any more
        return change.resized(pod, container, "memory-limit", raised_bytes)
    if track is None or (track.memory_limit_bytes or 0) + MIB <= raised_bytes:
        return Advice(
            "limit", "see that the resize lands", Fix(f"The limit has been raised to {raised}; see that it lands.")
        )
    landed = Recommendation(need=need, present=limit_bytes, wanted=raised_bytes, value=raised_bytes)
    fix = Fix(f"The limit has since been raised to {raised}, and the kernel enforces that. Keep it in the template.")
    return Advice("raised", f"keep the new limit of {raised}", fix).remarked(
        remarks(landed) if need.cause == "leak" else ""
    )


def more_of_the_node(pod: PodView, container: ContainerView, node: NodeView, need: Need, remark: str) -> Advice:
    """Return the advice for a container on a node that is short of memory: a limit on the hog, else a higher request.

    There is no stopgap: the request has to move the pod, or its neighbours.
    """
    if hog := hog_of(node):
        return limit_hog(hog, node)
    spec = container.spec.spec if container.spec else Resources()
    need = replace(need, at_most=min(spec.memory_limit_bytes or math.inf, (node.host.memory_bytes or math.inf) / 2))
    if pod.pod is None or min(need.at_least, need.at_most or math.inf) <= (spec.memory_request_bytes or 0):
        text = "Free memory on the node, or move it to another: something else there uses more than it asked for."
        return Advice("node", "free the node's memory", Fix(text))
    return advise(pod, container, node, need, in_place=False).remarked(remark)


class Hog(NamedTuple):
    beyond_request_bytes: int
    held_bytes: int
    pod: PodView
    container: ContainerView

    @property
    def subject(self) -> Subject:
        return self.container.subject


@once_a_frame
def _holders(node: NodeView) -> list[Hog]:
    """Return the running containers, those that hold most beyond their request first."""
    holders = (
        Hog(held - (each.spec.spec.memory_request_bytes or 0), held, pod, each)
        for pod, each in node.running()
        if each.spec and each.track and (held := each.track.sample.held_bytes)
    )
    return sorted(holders, key=lambda each: -each.beyond_request_bytes)


def hog_of(node: NodeView) -> Hog | None:
    """Return the container that holds a large part of the node's memory without having requested it, if any."""
    hog = next(iter(_holders(node)), None)
    return hog if hog and hog.beyond_request_bytes >= _HOG_SHARE * (node.host.memory_bytes or math.inf) else None


def who_holds(node: NodeView, asker: Subject | None = None) -> str:
    """Return a sentence, after a space, on who holds much of the node's memory; empty if nobody stands out."""
    total_bytes, usage = node.host.memory_bytes or math.inf, latest_usage(node)
    sizes = [
        (each.held_bytes, "this container" if each.subject == asker else str(each.subject)) for each in _holders(node)
    ]
    in_pods_bytes = sum(size for size, _ in sizes)
    units = {path: each.held_bytes or 0 for path, each in usage.units.items()} if usage else {}
    slices = {path.rpartition("/")[0] for path in units}
    of_units = [(size, path.rpartition("/")[2]) for path, size in units.items() if path not in slices]
    sizes += of_units
    if usage and usage.available_bytes is not None and node.knows_pods and math.isfinite(total_bytes):
        rest_bytes = int(total_bytes) - usage.available_bytes - in_pods_bytes - sum(size for size, _ in of_units)
        sizes += [(rest_bytes, "the kernel or other processes outside pods")] * (rest_bytes >= _HOG_SHARE * total_bytes)
    large = [each for each in sorted(sizes, reverse=True)[:3] if each[0] >= _NAMED_SHARE * total_bytes]
    named = ", ".join(f"{name} ({format_size(size)})" for size, name in large)
    return f" Of the node's {format_size(total_bytes)}, most is held by {named}." if large else ""


def limit_hog(hog: Hog, node: NodeView) -> Advice:
    """Return the advice to limit a hog to what the node can spare. It has no action, since it is about another pod."""
    room_bytes = (node.info and node.info.allocatable_bytes) or node.host.memory_bytes or 0
    others = (each for each in _holders(node) if each is not hog)
    room_bytes -= sum(each.held_bytes - min(0, each.beyond_request_bytes) for each in others)
    limit_bytes = int(min(room_bytes, hog.held_bytes) * _SPARED_SHARE) // _STEP_BYTES * _STEP_BYTES
    text = (
        f"One container holds {format_bytes(hog.held_bytes)} of the node's {format_bytes(node.host.memory_bytes)}, far"
        f" more than it requests. Give {hog.subject} a memory limit that the node can spare"
    )
    spec, command = hog.container.spec, None
    if spec and limit_bytes > (spec.spec.memory_request_bytes or 0):
        text += f", such as {format_bytes(limit_bytes)}"
        command = change.resized(hog.pod, hog.container, "memory-limit", limit_bytes).lasting.command
    text += (
        ". If it needs more, it will be OOM-killed, and belongs on a larger node. To free the node now, evict its pod."
    )
    return Advice("hog", f"limit the memory of {hog.subject.pod}", Fix(text, command))
