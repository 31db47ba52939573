"""The burst that each cgroup should have. Pure."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from cgwatch.model.burst import Amount, BurstRequest, read_request
from cgwatch.model.cgroup import Cgroup
from cgwatch.model.finding import Subject
from cgwatch.model.pod import Pod
from cgwatch.model.settings.burst import BurstSettings
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.expected import quota_us

BurstFileState = Literal["free", "taken", "missing"]
"""A burst file reads 0 or our own value, holds someone else's, or is not there."""

_NO_ACCESS: dict[BurstFileState, str] = {
    "taken": "someone else has set its burst",
    "missing": "the kernel has no CPU burst, which needs Linux 5.14",
}


class Grant(Struct, frozen=True):
    subject: Subject
    cgroup: Cgroup
    burst_us: int


class Denial(Struct, frozen=True):
    """A pod or container that asked for burst and gets none, with the reason."""

    subject: Subject
    why: str


def plan(
    node: NodeView, settings: BurstSettings, access: Callable[[Cgroup], BurstFileState]
) -> Iterator[Grant | Denial]:
    """Answer each pod that asks for burst. A pod's grant comes before its containers'. No grant means no burst."""
    for view in node.pods.values():
        if view.pod is None or not view.pod.annotations or view.pod.finished:
            continue
        try:
            request = read_request(view.pod, settings)
        except ValueError as error:
            yield Denial(view.subject, str(error))
            continue
        if request is None:
            continue
        if why := _why_not(view.pod, settings):
            yield Denial(view.subject, why)
        else:
            yield from _plan_pod(view, view.pod, request, settings, access)


def _why_not(pod: Pod, settings: BurstSettings) -> str | None:
    if not {"*", pod.namespace} & set(settings.allow_namespace):
        return "its namespace may not ask (see --allow-namespace)"
    if pod.vpa_managed and not settings.allow_vpa:
        return "the VPA manages it, and evicts a pod whose resize is delayed by burst (see --allow-vpa)"
    # In both cases the kubelet may be about to write a quota that is not the one in the spec.
    states = {condition.state for condition in pod.resize}
    if "error" in states:
        return "its resize has failed, and burst must not block the retry"
    if "in-progress" in states and len(states) > 1:
        return "an earlier resize is still under way"
    return None


def _plan_pod(
    view: PodView, pod: Pod, request: BurstRequest, settings: BurstSettings, access: Callable[[Cgroup], BurstFileState]
) -> Iterator[Grant | Denial]:
    grants: list[Grant] = []
    total_us = total_millicores = 0
    for container in view.containers:
        if container.spec is None or container.track is None or container.spec.role == "ephemeral":
            continue
        amount = request.of(container.spec.name)
        if amount is None or not amount.value:
            continue
        limit_millicores = container.spec.spec.cpu_limit_millicores or _pod_limit_millicores(pod)
        levels = [track for track in (container.track, container.track.inner) if track and _kernel_quota_us(track)]
        if why := _why_not_container(container, limit_millicores, levels, access):
            yield Denial(container.subject, why)
        elif burst_us := _burst_us(amount, min(_room_us(track, limit_millicores) for track in levels), settings):
            grants += [Grant(container.subject, track.cgroup, burst_us) for track in levels]
            total_us += burst_us
            total_millicores += limit_millicores

    # Without the pod's share a container's counter falls silent, while the pod's quota goes on stalling it.
    if grants and view.track is not None and _kernel_quota_us(view.track):
        if (state := access(view.track.cgroup)) == "free":
            # Other containers and the overhead only add to the pod's limit, so its quota cannot fall below this.
            least_millicores = min(total_millicores, _pod_limit_millicores(pod) or total_millicores)
            yield Grant(view.subject, view.track.cgroup, min(total_us, _room_us(view.track, least_millicores)))
        else:
            yield Denial(view.subject, _NO_ACCESS[state])
    yield from grants


def _why_not_container(
    container: ContainerView, limit_millicores: int, levels: list[Track], access: Callable[[Cgroup], BurstFileState]
) -> str | None:
    if not limit_millicores:
        return "it has no CPU limit"
    if container.track is None or not any(level.cgroup.kind == "kubepods" for level in container.track.lineage()):
        return "its cgroup is outside kubepods"
    if not levels:
        return "its cgroup has no CPU quota"
    return next((_NO_ACCESS[state] for track in levels if (state := access(track.cgroup)) != "free"), None)


def _burst_us(amount: Amount, room_us: int, settings: BurstSettings) -> int:
    return min(amount.burst_us(room_us), room_us * settings.max_percent // 100)


def _pod_limit_millicores(pod: Pod) -> int:
    return (pod.spec and pod.spec.cpu_limit_millicores) or 0


def _kernel_quota_us(track: Track) -> int:
    """Return the cgroup's quota, or 0 if it has none, or the quota or the period is unknown."""
    found_us = track.sample.cpu_quota_us
    return found_us if isinstance(found_us, int) and track.sample.cpu_period_us else 0


def _room_us(track: Track, limit_millicores: int) -> int:
    """Return the lower of the kernel's quota and the spec's.

    The kernel refuses a quota below the burst. So the spec lowers a burst before the kubelet comes to write, and only
    the kernel's own quota raises it. This also stays under both of the roundings that systemd alternates between.
    """
    return min(_kernel_quota_us(track), quota_us(limit_millicores, track.sample.cpu_period_us or 0))
