"""What still caps a container after its limit was resized: its exclusive CPUs, or `memory.high`."""

from typing import NamedTuple

from cgwatch.model.field import Field
from cgwatch.model.pod import Pod
from cgwatch.model.text import counted, format_bytes
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.expected import PAGE_SIZES_BYTES
from cgwatch.topics.shared.landing import policy
from cgwatch.topics.shared.landing.state import ResizeHistory

# MemoryQoS puts memory.high at this share of the way from the request to the limit. The default is 0.9.
_USUAL_THROTTLING_FACTORS = (0.7, 0.75, 0.8, 0.85, 0.9, 0.95)


class Ceiling(NamedTuple):
    cause: str
    track: Track
    file: str
    value: str | int  # as the file has it
    amount: int  # in millicores or bytes
    text: str  # ends "..., but "


def left_behind(
    view: PodView, pod: Pod, container: ContainerView | None, field: Field, limit: int, node: NodeView
) -> Ceiling | None:
    """`limit` is the declared one, in millicores or bytes. Without a container, it is the pod's."""
    track = container.track if container else view.track
    if track is None or not _may_have_changed(view, pod, container, field):
        return None
    if field == "cpu-limit":
        found = _cpuset(pod, container, track, limit, node) if container else None
    else:
        found = _memory_high(container, track, limit, node)
    return None if found and policy.has_resource_plugin(node) else found


def _memory_high(container: ContainerView | None, track: Track, limit_bytes: int, node: NodeView) -> Ceiling | None:
    for level in filter(None, (track.inner, track)):
        high_bytes = level.sample.memory_high_bytes
        if isinstance(high_bytes, int) and not _fits(high_bytes, container, limit_bytes, node):
            text = f"memory.high still throttles it at {format_bytes(high_bytes)}"
            return Ceiling("memory-high", level, "memory.high", high_bytes, high_bytes, text)
    return None


def _may_have_changed(view: PodView, pod: Pod, container: ContainerView | None, field: Field) -> bool:
    history = ResizeHistory.of(view)
    if pod.generation == 1 or field not in ("cpu-limit", "memory-limit"):
        return False
    if history.first_generation != 1:  # we came late, or this kubelet counts no generations
        return True
    specs = (each.spec for each in ([container] if container else view.containers) if each.spec)
    runs = ((history.started_with(spec), spec.spec) for spec in specs)
    if field == "cpu-limit":
        return any(first and first.cpu_limit_millicores != now.cpu_limit_millicores for first, now in runs)
    return any(first and first.memory_limit_bytes != now.memory_limit_bytes for first, now in runs)


def _cpuset(pod: Pod, container: ContainerView, track: Track, millicores: int, node: NodeView) -> Ceiling | None:
    """Only a Guaranteed container with whole CPUs has its own. Others share a pool of any size."""
    level, offered = track.inner or track, track.parent.sample.cpus if track.parent else None
    cpus, manager = level.sample.cpus, policy.kubelet_policy(node).cpu_manager_policy
    if pod.qos_class != "Guaranteed" or pod.spec or millicores % 1000 or not cpus or manager == "none":
        return None
    if len(cpus) >= (len(offered) if offered else node.host.cpu_count or 0) or policy.shares_cpus(pod, container):
        return None
    too_many = len(cpus) * 1000 > millicores and manager == "static" and track.cpu_limit_cores == float("inf")
    if len(cpus) * 1000 >= millicores and not too_many:
        return None
    file = "cpuset.cpus.effective" if node.host.cgroup_version == 2 else "cpuset.cpus"
    text = f"its cpuset is still {level.sample.cpuset}, so it can use {counted(len(cpus), 'CPU')}"
    return Ceiling("cpuset", level, file, level.sample.cpuset or "", len(cpus) * 1000, text)


def _fits(high_bytes: int, container: ContainerView | None, limit_bytes: int, node: NodeView) -> bool:
    """Whether it leaves the limit usable, or is what the kubelet makes of this limit."""
    if high_bytes >= limit_bytes - max(PAGE_SIZES_BYTES):
        return True
    if container is None or container.spec is None:
        return high_bytes >= min(_USUAL_THROTTLING_FACTORS) * limit_bytes
    request_bytes = container.spec.spec.memory_request_bytes or 0

    def gives(factor: float) -> bool:
        due_bytes = request_bytes + factor * (limit_bytes - request_bytes)
        return abs(high_bytes - due_bytes) <= max(PAGE_SIZES_BYTES)

    return any(map(gives, _USUAL_THROTTLING_FACTORS)) or any(map(gives, _factors_in_use(node)))


def _factors_in_use(node: NodeView) -> set[float]:
    """Told from the containers that were never resized."""
    factors = set()
    for view, container in node.running():
        if view.pod and view.pod.generation == 1 and container.spec and container.track:
            high_bytes, spec = container.track.sample.memory_high_bytes, container.spec.spec
            request_bytes, limit_bytes = spec.memory_request_bytes or 0, spec.memory_limit_bytes or 0
            if isinstance(high_bytes, int) and limit_bytes > request_bytes:
                factors.add(round((high_bytes - request_bytes) / (limit_bytes - request_bytes), 2))
    return factors
