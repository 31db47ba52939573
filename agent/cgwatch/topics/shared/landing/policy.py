"""Why a cgroup may rightly differ from its pod: the kubelet's policy, a sandboxed runtime, another agent."""

import math
import re

from cgwatch.model.pod import Pod
from cgwatch.model.sample import UNLIMITED
from cgwatch.model.selector import matches, parse_selector
from cgwatch.model.survey import KubeletPolicy
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.expected import spec_total
from cgwatch.rules.platforms import (
    CRIO_NO_QUOTA_ANNOTATION,
    CRIO_PINNED_ANNOTATIONS,
    CRIO_SHARED_CPUS_ANNOTATION,
    RUNTIMES,
    RuntimeTraits,
    Version,
    parse_version,
    reported_runtime,
    runtime_traits,
    sandbox_of,
)
from cgwatch.topics.shared.landing.settings import ALL_NODES, ResizeSettings

_NRI_PLUGIN = re.compile(r"(^|[/-])nri([/:-]|$)")  # as in ghcr.io/containers/nri-plugins/nri-resource-policy-balloons


def kubelet_policy(node: NodeView) -> KubeletPolicy:
    return node.survey.kubelet_policy if node.survey else KubeletPolicy()


def kubelet_version(node: NodeView) -> Version | None:
    return parse_version(node.info.kubelet_version if node.info else None)


def runtime_of(view: PodView, node: NodeView) -> RuntimeTraits | None:
    """By the names of the pod's cgroups, else the Node's word, else the survey's."""
    named = (traits for track in view.container_tracks if (traits := runtime_traits(track.cgroup.runtime)))
    surveyed = node.survey.runtime.name if node.survey and node.survey.runtime else None
    name = reported_runtime(node.info.runtime_version if node.info else None) or surveyed
    return next(named, RUNTIMES[name] if name else None)


def has_resource_plugin(node: NodeView) -> bool:
    """Whether koordlet or a pod with the image of an NRI plugin runs here."""
    images = (each.image for view in node.pods.values() if view.pod for each in view.pod.containers)
    return runs_koordlet(node) or any(_NRI_PLUGIN.search(image) and "newrelic" not in image for image in images)


def shares_cpus(pod: Pod, container: ContainerView | None) -> bool:
    """Whether CRI-O adds the node's shared CPUs to this container, or to any of the pod's."""
    return pod.qos_class == "Guaranteed" and _asks_crio(pod, container, CRIO_SHARED_CPUS_ANNOTATION)


def _asks_crio(pod: Pod, container: ContainerView | None, annotation: str) -> bool:
    names = [container.subject.container] if container else [each.name for each in pod.containers]
    values = {pod.annotations.get(key) for key in (annotation, *(f"{annotation}/{name}" for name in names))}
    return not values.isdisjoint(("enable",) if annotation == CRIO_SHARED_CPUS_ANNOTATION else ("disable", "true"))


def runs_koordlet(node: NodeView) -> bool:
    return bool(node.survey and node.survey.koordlet_running)


def has_quota_tuner(node: NodeView) -> bool:
    selector = ResizeSettings.of(node.settings).quota_tuner_nodes
    if runs_koordlet(node) or selector == ALL_NODES:
        return True
    return bool(selector and node.info and matches(parse_selector(selector), node.info.labels))


def is_sandboxed(view: PodView, pod: Pod) -> bool:
    """Its containers live in a guest. A class may have any name, so the empty cgroups on the host count too."""
    if sandbox_of(pod.runtime_class) or any(sandbox_of(None, track.cgroup.runtime) for track in view.container_tracks):
        return True
    if pod.runtime_class is None:
        return False
    running = [each for each in view.containers if each.spec and each.spec.state == "running"]
    busy = view.track is not None and bool(view.track.sample.cpu_usage_us)
    return busy and bool(running) and all(not each.track or each.track.sample.cpu_usage_us == 0 for each in running)


def why_no_quota(view: PodView, pod: Pod, container: ContainerView | None, node: NodeView) -> str | None:
    """Why this container's cgroup, or the pod's, may have no quota despite a limit. None if it should have one."""
    if any(key.startswith(CRIO_NO_QUOTA_ANNOTATION) and value != "enable" for key, value in pod.annotations.items()):
        return "CRI-O was told to set no quota"
    if _may_be_pinned(pod, [container] if container else view.containers, node):
        return "exclusive CPUs need no quota"
    enforced = kubelet_policy(node).cfs_quota
    if enforced is None:
        started_wall_s = container.spec.started_wall_s if container and container.spec else pod.created_wall_s
        enforced = _seems_enforced(started_wall_s or 0.0, node)
    return None if enforced else "CFS quota is off on this node"


def is_pinned(pod: Pod, container: ContainerView, node: NodeView) -> bool | None:
    """None where neither the kubelet's configuration nor a cpuset tells."""
    spec, track = container.spec, container.track
    if spec is None:
        return False
    millicores = (spec.allocated or spec.spec).cpu_request_millicores
    if pod.qos_class != "Guaranteed" or not millicores or millicores % 1000:
        return False
    if any(_asks_crio(pod, container, annotation) for annotation in CRIO_PINNED_ANNOTATIONS):
        return True
    if (policy := kubelet_policy(node).cpu_manager_policy) is not None:
        return policy == "static"
    if track is None or (cpus := (track.inner or track).sample.cpus) is None:
        return None
    # Neighbours would be a poor witness: the kubelet narrows their cpusets only later.
    offered = track.parent.sample.cpus if track.parent else None
    offered_count = len(offered) if offered else node.host.cpu_count
    is_subset = offered_count is None or len(cpus) < offered_count
    return is_subset and len(cpus) * 1000 == millicores


def _may_be_pinned(pod: Pod, containers: list[ContainerView], node: NodeView) -> bool:
    return any(is_pinned(pod, each, node) is not False for each in containers)


def _seems_enforced(started_wall_s: float, node: NodeView) -> bool:
    """Was quota on when a container started? A kubelet with quota off writes none, so any quota says yes.

    Except that older pods keep theirs when it is switched off. That shows as a newer pod with none at either level.
    """
    latest_on_s = latest_off_s = -math.inf
    for view in node.pods.values():
        if view.pod is None:
            continue
        created_s = view.pod.created_wall_s or 0.0
        for each in view.containers:
            if each.spec and each.spec.spec.cpu_limit_millicores and _has_quota(each.track):
                latest_on_s = max(latest_on_s, each.spec.started_wall_s or created_s)
        if view.track is None or spec_total(view.pod, "cpu-limit") == UNLIMITED:
            continue
        if _has_quota(view.track):
            latest_on_s = max(latest_on_s, created_s)
        elif view.track.sample.cpu_quota_us == UNLIMITED and not _may_be_pinned(view.pod, view.containers, node):
            latest_off_s = max(latest_off_s, created_s)
    if latest_on_s == -math.inf:
        return False
    return not (latest_off_s > latest_on_s and started_wall_s > latest_on_s)


def _has_quota(track: Track | None) -> bool:
    return track is not None and track.sample.cpu_quota_us not in (None, UNLIMITED)
