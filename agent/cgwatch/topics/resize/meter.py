"""Follows each resize from the patch to its receipt, and remembers when a right value was overwritten."""

from msgspec.structs import replace

from cgwatch.model.expected import FIELDS, Field, amount, is_limit
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.receipt import Outcome, Receipt
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.mute import is_muted
from cgwatch.topics.resize import vpa
from cgwatch.topics.resize.layers import Comparison, compare
from cgwatch.topics.resize.phase import age_s, phase_of
from cgwatch.topics.resize.settings import ResizeSettings
from cgwatch.topics.resize.state import Attempt, Lapse, ResizeHistory, Run, ValueLog
from cgwatch.topics.resize.verdict import judge
from cgwatch.topics.resize.words import describe_change

_LAPSES_KEPT = 5
_SUPERSEDED = "A newer resize took its place."


def advance_resizes(view: PodView, node: NodeView) -> tuple[list[Receipt], bool]:
    """The receipts now due, and whether to be called again on the next tick.

    Also called, before the checks, in each frame that changed the Pod or its cgroups' limits, or answered a GET.
    """
    pod, history = view.pod, ResizeHistory.of(view)
    if pod is None:
        return [], False
    if pod.deleting:
        return end_resizes(view, node), False
    receipts = _note_pod(view, pod, node)
    attempt = history.attempt
    if pod.finished:
        history.unfinished = None
        return receipts + _close(view, node, "failed", "The pod ended first."), False
    if node.pod_feed.state == "stale":
        return receipts, attempt is not None and attempt.outcome is None

    comparisons = compare(view, node)
    _log_values(history, comparisons, node)
    is_open = attempt is not None and attempt.outcome is None
    if not is_open and not pod.resize:
        history.unfinished = None
        return receipts, False
    verdict = judge(view, node, comparisons)
    history.unfinished = verdict.message
    if verdict.outcome == "landed" or verdict.outcome == "failed":
        receipts += _close(view, node, verdict.outcome, verdict.message)
        if not pod.resize:
            history.unfinished = None
    elif attempt and not pod.resize and age_s(view, node, None) >= ResizeSettings.of(node.settings).stuck_after_s:
        receipts += _close(view, node, "failed", f"It could not be verified. {verdict.message}")
    return receipts, history.unfinished is not None


def _note_pod(view: PodView, pod: Pod, node: NodeView) -> list[Receipt]:
    """A resize is a change of resources between two versions of the pod, so the first version never is one."""
    history = ResizeHistory.of(view)
    before = history.pod
    if pod is before:
        return []
    history.pod = pod
    if before is None:
        history.first_generation = pod.generation
    receipts, change = [], ""
    if before is not None and (change := describe_change(before, pod)):
        receipts = _close(view, node, "superseded", _SUPERSEDED) + _overtaken(view, node, before, pod)
        history.attempt = Attempt(pod.generation, node.now_s, change)
        history.unfinished = "The kubelet had not seen the change yet."
        history.phase_since_wall_s = None
    if before is not None and (change or before.generation != pod.generation):
        # What looked like another writer may have been the kubelet, ahead of our watch.
        for log in (log for logs in history.values.values() for log in logs.values()):
            log.lapses, log.is_right = (), False
    phase = phase_of(pod)
    if phase != history.phase or history.phase_since_wall_s is None:
        history.phase, history.phase_since_wall_s = phase, node.wall_s
    history.runs = {
        each.id: _run(history.runs.get(each.id), _in_force(pod, each), node.now_s)
        for each in pod.containers
        if each.id and each.state == "running"
    }
    return receipts


def end_resizes(view: PodView, node: NodeView) -> list[Receipt]:
    """The pod is being deleted, or is gone.

    This receipt comes even after a `failed` one, since a failure is just what makes the VPA evict.
    """
    history = ResizeHistory.of(view)
    why, history.unfinished = history.unfinished, None
    pod, attempt = history.pod, history.attempt
    if why is None or pod is None:
        return []
    message = f"Pod {pod.name} was deleted in mid-resize{f' ({attempt.change})' if attempt else ''}. {why}"
    deadline_wall_s = vpa.eviction_wall_s(PodView(view.subject, pod, states=view.states))
    if deadline_wall_s is not None and deadline_wall_s <= node.wall_s:
        message += " The VPA probably evicted it."
    if attempt is not None:
        attempt.outcome = "deleted"
    latency_s = node.now_s - attempt.seen_s if attempt else age_s(view, node, pod.resize[0] if pod.resize else None)
    return [_receipt(view, node, pod.generation, "deleted", latency_s, message)]


def _close(view: PodView, node: NodeView, outcome: Outcome, why: str) -> list[Receipt]:
    attempt = ResizeHistory.of(view).attempt
    if attempt is None or attempt.outcome is not None:
        return []
    attempt.outcome = outcome
    return [_receipt(view, node, attempt.generation, outcome, node.now_s - attempt.seen_s, f"{attempt.change}. {why}")]


def _receipt(
    view: PodView, node: NodeView, generation: int | None, outcome: Outcome, latency_s: float, message: str
) -> Receipt:
    muted = is_muted("ResizeNotLanded", view.pod, node.settings.mute)
    return Receipt(
        view.subject, generation, outcome, latency_s, message, muted, view.pod.workload_uid if view.pod else None
    )


def _overtaken(view: PodView, node: NodeView, before: Pod, pod: Pod) -> list[Receipt]:
    """Patches that came and went between two frames show only as a gap in the generations."""
    if not before.generation or not pod.generation:
        return []
    if [each.image for each in before.containers] != [each.image for each in pod.containers]:
        return []  # that took a generation too
    skipped = range(before.generation + 1, pod.generation)
    return [_receipt(view, node, generation, "superseded", 0.0, _SUPERSEDED) for generation in skipped]


def _run(run: Run | None, resources: Resources, now_s: float) -> Run:
    if run is None:
        return Run(resources, resources)
    changed = any(amount(run.latest, field) != amount(resources, field) for field in FIELDS if is_limit(field))
    return Run(run.first, resources, now_s) if changed else run


def _in_force(pod: Pod, container: Container) -> Resources:
    own = container.status or container.spec
    if pod.spec is None:
        return own
    return replace(
        own,
        cpu_limit_millicores=own.cpu_limit_millicores or pod.spec.cpu_limit_millicores,
        memory_limit_bytes=own.memory_limit_bytes or pod.spec.memory_limit_bytes,
    )


def _log_values(history: ResizeHistory, comparisons: list[Comparison], node: NodeView) -> None:
    logs: dict[int, dict[Field, ValueLog]] = {}
    for each in comparisons:
        if each.reading is None or each.cgroup_id is None:
            continue
        log, value = history.log_of(each.cgroup_id, each.field), each.reading.value
        if each.state == "matches":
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
