"""Predicts what a resize would do, gate by gate: the API server, the kubelet's admission, the kernel."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

from msgspec.structs import replace

from cgwatch.model.action import RESIZE_POD
from cgwatch.model.field import Field, resource_of
from cgwatch.model.pod import Pod, ResizeCondition
from cgwatch.model.verification import Plan, PlanOutcome, Prediction, name_of, show_amount
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.recommend.render import fix_of
from cgwatch.rules.expected import amount, qos_class, spec_total
from cgwatch.rules.platforms import NEWEST_KUBERNETES, Version, is_newer_kubernetes, kubelet_has
from cgwatch.rules.resize import Resize
from cgwatch.topics.shared.landing import policy
from cgwatch.topics.shared.landing.blockers import find_blockers, rounding_advice
from cgwatch.topics.shared.landing.layers import Comparison, compare
from cgwatch.topics.shared.landing.room import REQUESTS, allocated_total, room_for
from cgwatch.topics.shared.landing.words import describe_change, say_amount


def predict(proposal: Resize, view: PodView, node: NodeView) -> Plan:
    version = policy.kubelet_version(node)
    comparisons = compare(_as_if_granted(proposal, view), node)
    predictions = [
        *_validation(proposal),
        *_versions(proposal, version),
        *_admission(proposal, view, node),
        *_room(proposal, node),
        *_actuation(proposal, comparisons, node),
    ]
    predictions.sort(key=lambda each: get_args(PlanOutcome).index(each.outcome))
    outcome = predictions[0].outcome if predictions else "landed"
    notes = list(_notes(proposal, node, outcome, version))
    if "cpu-limit" in proposal.values and (advice := rounding_advice(comparisons, node)):
        notes.append(advice)
    changes = [(field, amount(proposal.present, field), value) for field, value in proposal.values.items()]
    fix = fix_of(proposal.action(RESIZE_POD), describe_change(proposal.before, proposal.after)) if changes else None
    return Plan(outcome, predictions, notes, proposal.container.name if proposal.container else None, changes, fix)


def _as_if_granted(proposal: Resize, view: PodView) -> PodView:
    """The pod at the moment when the kubelet starts to apply the proposal."""
    pod = replace(proposal.after, resize=(ResizeCondition("in-progress"),))
    containers = [
        ContainerView(each.subject, spec, each.track)
        for each, spec in zip(view.containers, pod.containers, strict=True)
    ]
    return PodView(view.subject, pod, view.track, containers, view.container_tracks)


def _restarts(proposal: Resize, resource: str) -> bool:
    return proposal.container is not None and resource in proposal.container.restart_on_resize


def _touches(proposal: Resize, resource: str) -> bool:
    return any(resource_of(field) == resource for field in proposal.values)


def _validation(proposal: Resize) -> Iterator[Prediction]:
    pod, container = proposal.after, proposal.container
    was, becomes = proposal.before.qos_class or qos_class(proposal.before), qos_class(pod)
    if becomes != qos_class(proposal.before):
        message = f"The QoS class would change from {was} to {becomes}, which only a new pod can have."
        yield Prediction("rejected", "qos-class", message)
    if pod.config_hash:
        yield Prediction("rejected", "static-pod", "A static pod cannot be resized in place. Change its manifest.")
    if container is not None and container.role == "ephemeral":
        yield Prediction("rejected", "ephemeral-container", "An ephemeral container has no resources.")
    yield from _bounds(pod, "cpu-request", "cpu-limit")
    yield from _bounds(pod, "memory-request", "memory-limit")


def _bounds(pod: Pod, request: Field, limit: Field) -> Iterator[Prediction]:
    """Each value against the one that the API server holds it under."""
    pod_limit = amount(pod.spec, limit)
    requests_total = spec_total(replace(pod, spec=None, overhead=None), request)
    pairs = [
        (f"the pod's {name_of(request)}", amount(pod.spec, request), "its limit", pod_limit),
        (f"the containers' {name_of(request)}s", requests_total, "the pod's request", amount(pod.spec, request)),
    ]
    for each in pod.containers:
        own_limit = amount(each.spec, limit)
        pairs.append((f"the {name_of(request)} of {each.name}", amount(each.spec, request), "its limit", own_limit))
        pairs.append((f"the {name_of(limit)} of {each.name}", own_limit, "the pod's limit", pod_limit))
    for what, value, bound_name, bound in pairs:
        if isinstance(value, int) and bound is not None and value > bound:
            shown, shown_bound = show_amount(limit, value), show_amount(limit, bound)
            yield Prediction("rejected", "above-limit", f"At {shown}, {what} would exceed {bound_name}, {shown_bound}.")


def _versions(proposal: Resize, version: Version | None) -> Iterator[Prediction]:
    if version is None:
        return
    pod, container = proposal.before, proposal.container
    new_limit, old_limit = proposal.values.get("memory-limit"), amount(proposal.present, "memory-limit")
    lowers_memory = new_limit is not None and (old_limit is None or new_limit < old_limit)
    role, has = container.role if container else None, partial(kubelet_has, version)
    gate_is_on = has("resizes-pod-level") or pod.status is not None
    refusals = {
        "has in-place resize off, as it is by default before 1.33": not has("resizes-by-default")
        and not any(each.status or each.allocated for each in pod.containers),
        "lowers a memory limit only with the resizePolicy RestartContainer": has("keeps-memory-limits")
        and lowers_memory
        and not _restarts(proposal, "memory"),
        "cannot resize a sidecar; 1.33 can": role == "sidecar" and not has("resizes-sidecars"),
        "cannot resize an init container; 1.36 can": role == "init" and not has("resizes-init-containers"),
        "cannot resize a pod that has pod-level resources; 1.36 can": pod.spec is not None
        and not has("resizes-pod-level-behind-gate"),
        "resizes a pod that has pod-level resources only with an alpha feature gate": pod.spec is not None
        and has("resizes-pod-level-behind-gate")
        and not gate_is_on,
    }
    release = f"Kubernetes {version[0]}.{version[1]}"
    yield from (Prediction("rejected", "version", f"{release} {why}.") for why, so in refusals.items() if so)


def _admission(proposal: Resize, view: PodView, node: NodeView) -> Iterator[Prediction]:
    pod, kubelet = proposal.before, policy.kubelet_policy(node)
    if pod.qos_class == "Guaranteed":
        pinned = any(policy.is_pinned(pod, each, node) for each in view.containers)
        if _touches(proposal, "cpu") and (pinned or kubelet.cpu_manager_policy == "static"):
            version, message = policy.kubelet_version(node), "The static CPU Manager keeps a Guaranteed pod's CPU fixed"
            if version and kubelet_has(version, "resizes-exclusive-cpus-behind-gate"):
                message += ", unless a feature gate lets it resize exclusive CPUs"
            yield Prediction("unknown" if is_newer_kubernetes(version) else "infeasible", "cpu-manager", f"{message}.")
        if _touches(proposal, "memory") and (kubelet.memory_manager_policy or "").lower() == "static":
            message = "The static Memory Manager keeps a Guaranteed pod's memory fixed."
            yield Prediction("infeasible", "memory-manager", message)
    track = next((each.track for each in view.containers if each.spec == proposal.container), None)
    swap_bytes = (track.inner or track).sample.memory_swap_max_bytes if track else None
    swaps = node.host.cgroup_version == 2 and isinstance(swap_bytes, int) and swap_bytes > 0
    # The kubelet sizes swap by the request: see disallowResizeForSwappableContainers in its allocation/handlers.go.
    present = amount(proposal.present, "memory-request")
    if swaps and proposal.values.get("memory-request", present) != present and not _restarts(proposal, "memory"):
        message = "The container may swap, so its memory request changes only with the resizePolicy RestartContainer."
        yield Prediction("infeasible", "swap", message)


def _growing(proposal: Resize) -> list[Field]:
    totals = ((field, spec_total(proposal.after, field)) for field in REQUESTS)
    return [f for f, total in totals if isinstance(total, int) and total > allocated_total(proposal.before, f)]


def _room(proposal: Resize, node: NodeView) -> Iterator[Prediction]:
    for field in _growing(proposal):
        room = room_for(proposal.after, field, node)
        if room is None:
            yield Prediction("unknown", "room", f"The {name_of(field)} grows, and the size of the node is unknown.")
            continue
        about = "about " if room.estimated else ""
        asked = f"The pod's {name_of(field)} would be {say_amount(field, room.requested)}"
        if room.requested > room.allocatable:
            message = f"{asked}, and the whole node has {about}{say_amount(field, room.allocatable)}."
            yield Prediction("infeasible", "room", message)
        elif room.lacking:
            message = f"{asked}. It would wait until the node has {about}{say_amount(field, room.lacking)} more room."
            yield Prediction("deferred", "room", message)


def _actuation(proposal: Resize, comparisons: list[Comparison], node: NodeView) -> Iterator[Prediction]:
    container = proposal.container
    if container is not None and container.state != "running":
        if not _resizes_stopped_containers(node):
            yield from _while_down(proposal, comparisons)
        return
    yield from (Prediction("blocked", each.cause, each.message) for each in find_blockers(comparisons, node))
    if container is not None and any(_restarts(proposal, resource_of(field)) for field in proposal.values):
        message = f"Container {container.name} restarts, by its resizePolicy. No disruption budget holds that back."
        yield Prediction("restart", "resize-policy", message)
    for each in comparisons:
        if each.container and each.container.spec and container and each.container.spec.name == container.name:
            usage_unknown = each.reading is None or each.reading.track.sample.memory_current_bytes is None
            if each.field == "memory-limit" and each.state in ("pending", "unknown") and usage_unknown:
                yield Prediction("unknown", "memory-usage", f"The memory usage of {container.name} cannot be read.")


def _resizes_stopped_containers(node: NodeView) -> bool:
    version = policy.kubelet_version(node)
    return version is not None and kubelet_has(version, "resizes-stopped-containers")


def _while_down(proposal: Resize, comparisons: list[Comparison]) -> Iterator[Prediction]:
    """The kubelet writes the pod's cgroup only on the way to resizing a running container."""
    for each in comparisons:
        if each.container is None and each.state == "pending" and each.field in proposal.values:
            kept = "its old value" if each.field == "cpu-request" else each.reading
            message = (
                f"The container is down, so the pod cgroup would keep {kept} while the status says"
                f" {show_amount(each.field, each.spec)} ({name_of(each.field)}). This is fixed in Kubernetes 1.35.9,"
                " 1.36.4 and 1.37. Change the workload's template instead."
            )
            yield Prediction("not-landed", "container-down", message)


def _notes(proposal: Resize, node: NodeView, outcome: PlanOutcome, version: Version | None) -> Iterator[str]:
    pod, container = proposal.before, proposal.container
    if not proposal.values:
        yield "The spec has these values already."
    if version is None:
        yield "The Kubernetes version is unknown, so its restrictions were not checked."
    elif is_newer_kubernetes(version):
        yield f"This kubelet is newer than cgwatch knows: the plan follows the rules of 1.{NEWEST_KUBERNETES[1]}."
    if any((room := room_for(proposal.after, field, node)) and room.estimated for field in _growing(proposal)):
        yield "The room on the node is an estimate: it takes the Node object and all its pods to be exact."
    crashing = container and container.state == "running" and container.restart_count and not container.ready
    if crashing and not _resizes_stopped_containers(node):
        yield "The container has been crashing. A resize that finds it down can leave the pod cgroup behind."
    if pod.resize and proposal.values:
        yield "Another resize is unfinished. The kubelet merges the two, and this plan is for both."
    if pod.vpa_managed and outcome in ("rejected", "infeasible", "deferred", "blocked"):
        when = "after 5 minutes" if outcome == "deferred" else "at once"
        yield f"The VPA manages this pod: if it wanted this change, its InPlaceOrRecreate mode would evict it {when}."
