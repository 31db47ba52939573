"""Follows each resize from the patch to its receipt, and remembers when a right value was overwritten."""

from msgspec.structs import replace

from cgwatch.model.field import FIELDS, Field, is_limit
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.receipt import Receipt, ReceiptOutcome
from cgwatch.model.view import NodeView, PodView
from cgwatch.rules.expected import amount
from cgwatch.topics.mute import is_muted
from cgwatch.topics.resize import vpa
from cgwatch.topics.resize.landing import judge
from cgwatch.topics.shared.landing import policy
from cgwatch.topics.shared.landing.layers import Comparison, compare
from cgwatch.topics.shared.landing.phase import age_s, phase_of
from cgwatch.topics.shared.landing.settings import ResizeSettings
from cgwatch.topics.shared.landing.state import Attempt, Lapse, ResizeHistory, RunResources, ValueLog
from cgwatch.topics.shared.landing.words import describe_change

_LAPSES_KEPT = 5
_CREATION_S = 20.0  # in which the status of a new container reaches us
_SUPERSEDED = "A newer resize took its place."


def advance_resizes(view: PodView, node: NodeView) -> bool:
    """Add the receipts that are now due to the node's, and return whether a resize is still under way."""
    pod, history = view.pod, ResizeHistory.of(view)
    if pod is None:
        return False
    if pod.deleting:
        end_resizes(view, node)
        return False
    _note_pod(view, pod, node)
    attempt = history.attempt
    is_open = attempt is not None and attempt.outcome is None
    if pod.finished:
        history.unfinished = None
        _close(view, node, "failed", "The pod ended first.")
        return False
    if node.pod_feed.state == "stale":
        return is_open
    comparisons = compare(view, node)
    _log_values(view, comparisons, node)
    if not is_open and not pod.resize:
        history.unfinished = None
        return False
    landing = judge(view, node, comparisons)
    history.unfinished = landing.message
    if landing.outcome == "landed" or landing.outcome == "failed":
        _close(view, node, landing.outcome, landing.message)
        if not pod.resize:
            history.unfinished = None
    elif attempt and not pod.resize and age_s(view, node, None) >= ResizeSettings.of(node.settings).stuck_after_s:
        _close(view, node, "failed", f"It could not be verified. {landing.message}")
    return history.unfinished is not None


def _note_pod(view: PodView, pod: Pod, node: NodeView) -> None:
    """Record a new version of the pod, and begin an attempt if its resources differ from the version before."""
    history = ResizeHistory.of(view)
    before = history.pod
    if pod is before:
        return
    history.pod = pod
    history.boosted |= vpa.boosted_containers(pod)
    if before is None:
        history.first_generation = pod.generation
    change = ""
    if before is not None and (change := describe_change(before, pod)):
        _close(view, node, "superseded", _SUPERSEDED)
        _note_overtaken(view, node, before, pod)
        history.attempt = Attempt(pod.generation, node.now_s, change)
        history.unfinished = "The kubelet had not seen the change yet."
        history.phase_since_wall_s = None
    if before is not None and (change or before.generation != pod.generation):
        # What looked like another writer may have been the kubelet, ahead of our watch.
        for log in (log for logs in history.values.values() for log in logs.values()):
            log.lapses, log.is_right = (), False
    phase = phase_of(pod)
    if phase != history.phase or history.phase_since_wall_s is None:
        history.phase, history.phase_since_s, history.phase_since_wall_s = phase, node.now_s, node.wall_s
    history.runs = {
        each.id: _run(history.runs.get(each.id), _in_force(pod, each), node.now_s)
        for each in pod.containers
        if each.id and each.state == "running"
    }


def end_resizes(view: PodView, node: NodeView) -> None:
    """Issue a receipt if the pod is being deleted, or is gone, in mid-resize.

    It comes even after a `failed` one, since a failure is just what makes the VPA evict.
    """
    history = ResizeHistory.of(view)
    why, history.unfinished = history.unfinished, None
    pod, attempt = history.pod, history.attempt
    if why is None or pod is None:
        return
    message = f"Pod {pod.name} was deleted in mid-resize{f' ({attempt.change})' if attempt else ''}. {why}"
    deadline_wall_s = vpa.eviction_wall_s(PodView(view.subject, pod, states=view.states))
    if deadline_wall_s is not None and deadline_wall_s <= node.wall_s:
        message += " If its VPA is in InPlaceOrRecreate mode, that may have evicted it."
    if attempt is not None:
        attempt.outcome = "deleted"
    latency_s = node.now_s - attempt.seen_s if attempt else age_s(view, node, pod.resize[0] if pod.resize else None)
    _issue(view, node, pod.generation, "deleted", latency_s, message)


def _close(view: PodView, node: NodeView, outcome: ReceiptOutcome, why: str) -> None:
    attempt = ResizeHistory.of(view).attempt
    if attempt is None or attempt.outcome is not None:
        return
    attempt.outcome = outcome
    _issue(view, node, attempt.generation, outcome, node.now_s - attempt.seen_s, f"{attempt.change}. {why}")


def _issue(
    view: PodView, node: NodeView, generation: int | None, outcome: ReceiptOutcome, latency_s: float, message: str
) -> None:
    muted = is_muted("ResizeNotLanded", view.pod, node.settings.mute)
    workload_uid = view.pod.workload_uid if view.pod else None
    node.receipts.append(Receipt(view.subject, generation, outcome, latency_s, message, muted, workload_uid))


def _note_overtaken(view: PodView, node: NodeView, before: Pod, pod: Pod) -> None:
    """Issue a receipt for each patch that came and went between two frames, as a gap in the generations shows."""
    if not before.generation or not pod.generation:
        return
    if [each.image for each in before.containers] != [each.image for each in pod.containers]:
        return  # that took a generation too
    for generation in range(before.generation + 1, pod.generation):
        _issue(view, node, generation, "superseded", 0.0, _SUPERSEDED)


def _run(run: RunResources | None, resources: Resources, now_s: float) -> RunResources:
    if run is None:
        return RunResources(resources, resources)
    changed = any(amount(run.latest, field) != amount(resources, field) for field in FIELDS if is_limit(field))
    return RunResources(run.first, resources, now_s) if changed else run


def _in_force(pod: Pod, container: Container) -> Resources:
    own = container.status or container.spec
    if pod.spec is None:
        return own
    return replace(
        own,
        cpu_limit_millicores=own.cpu_limit_millicores or pod.spec.cpu_limit_millicores,
        memory_limit_bytes=own.memory_limit_bytes or pod.spec.memory_limit_bytes,
    )


def _was_created_so(view: PodView, comparison: Comparison, node: NodeView) -> bool:
    """Whether we saw the container start with another value than its spec's, as a runtime plugin may have it."""
    container, runtime = comparison.container, policy.runtime_of(view, node)
    started_s = view.time_s(container.spec.started_wall_s) if container and container.spec else None
    if comparison.state != "differs" or comparison.ceiling or started_s is None or node.is_copy:
        return False
    is_new = node.now_s - started_s < min(_CREATION_S, node.now_s - node.started_s + 1)
    return is_new and (runtime is None or runtime.hides_plugin_changes)


def _log_values(view: PodView, comparisons: list[Comparison], node: NodeView) -> None:
    history = ResizeHistory.of(view)
    logs: dict[int, dict[Field, ValueLog]] = {}
    for each in comparisons:
        if each.reading is None or each.cgroup_id is None:
            continue
        log, value = history.log_of(each.cgroup_id, each.field), each.reading.value
        if log is None and _was_created_so(view, each, node):
            log = ValueLog(value, node.wall_s, is_right=False, created_for=each.spec)
        elif each.state == "matches" or each.ceiling:
            log = log or ValueLog(value, node.wall_s)
            if not log.is_right:
                log.is_right, log.right_since_wall_s = True, node.wall_s
            log.right = value
        elif log is not None:
            if log.is_right and each.is_fault:
                lapse = Lapse(node.now_s, node.wall_s, log.right, log.right_since_wall_s, value)
                log.lapses = (*log.lapses, lapse)[-_LAPSES_KEPT:]
            log.is_right = False
        if log is not None:
            logs.setdefault(each.cgroup_id, {})[each.field] = log
    history.values = logs
