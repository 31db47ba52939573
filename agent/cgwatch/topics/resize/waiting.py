"""ResizeDeferred, ResizeInfeasible, ResizeBlocked and ResizeStuck: the kubelet has not finished, and why."""

from collections.abc import Iterator

from msgspec.structs import replace

from cgwatch.model.action import RESIZE_POD, Action
from cgwatch.model.field import resource_of
from cgwatch.model.finding import Finding, Fix, Reason, Subject
from cgwatch.model.pod import Pod, ResizeCondition
from cgwatch.model.text import format_duration, format_time
from cgwatch.model.verification import name_of, show_amount
from cgwatch.model.view import NodeView, PodView
from cgwatch.recommend.render import fix_of
from cgwatch.rules.resize import edit_of, target_of
from cgwatch.topics.base import CheckOutcome, Claim, Revisit
from cgwatch.topics.resize import vpa
from cgwatch.topics.resize.stale import unless_stale
from cgwatch.topics.shared.landing.blockers import find_blockers, rounding_advice
from cgwatch.topics.shared.landing.layers import Comparison, compare
from cgwatch.topics.shared.landing.phase import age_s, condition_of, is_refused, phase_of, since_wall_s
from cgwatch.topics.shared.landing.room import REQUESTS, Room, room_for, room_in_message
from cgwatch.topics.shared.landing.settings import ResizeSettings
from cgwatch.topics.shared.landing.words import quoted, say_amount, subject_of

REASONS: tuple[Reason, ...] = ("ResizeDeferred", "ResizeInfeasible", "ResizeBlocked", "ResizeStuck")

_KUBELET_WORDS = {"memory-usage": "usage", "cpu-burst": "invalid argument"}
_REVISIT_S = 2.0
_SILENT_BLOCK_AFTER_S = 30.0  # up to 1.32 a failure looks like a resize in progress


def check_waiting(view: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    pod = view.pod
    if pod is None or pod.deleting or pod.finished or (phase := phase_of(pod)) == "settled":
        return
    yield Revisit(_REVISIT_S)  # time alone turns waiting into being stuck
    comparisons = compare(view, node)
    if phase == "unseen":
        claims = list(_unacknowledged(view, node, comparisons))
    else:
        claims = list(_refusal(view, pod, node, comparisons))
        if phase in ("error", "in-progress"):
            claims += _under_way(view, pod, node, comparisons)
    yield from unless_stale((_with_eviction(claim, view, node) for claim in claims), REASONS, view, node)


def _with_eviction(claim: Claim, view: PodView, node: NodeView) -> Claim:
    if (deadline_wall_s := vpa.eviction_wall_s(view)) is None:
        return claim
    finding = replace(
        claim.finding,
        message=f"{claim.finding.message} {vpa.eviction_notice(deadline_wall_s, node.wall_s)}",
        evidence=claim.finding.evidence | {"vpa_evicts_from": format_time(deadline_wall_s)},
    )
    return Claim(finding, claim.open_after_s, claim.close_after_s, claim.confirm)


def _changes(comparisons: list[Comparison]) -> list[Comparison]:
    """Return the values in which the spec differs from what is in force: the containers', or else the pod's own."""
    changed = [each for each in comparisons if each.granted not in (None, each.spec)]
    return [each for each in changed if each.container] or changed


def _whose(view: PodView, changes: list[Comparison]) -> Subject:
    containers = {each.container for each in changes}
    return subject_of(view, containers.pop() if len(containers) == 1 else None)


def _resource(changes: list[Comparison]) -> str | None:
    resources = {resource_of(each.field) for each in changes}
    return resources.pop() if len(resources) == 1 else None


def _refusal(view: PodView, pod: Pod, node: NodeView, comparisons: list[Comparison]) -> Iterator[Claim]:
    if (condition := condition_of(pod, "infeasible", "deferred")) is None:
        return
    changes, room = _changes(comparisons), _lacking_room(pod, condition, node)
    evidence: dict[str, object] = {"kubelet_message": quoted(condition.message) or None}
    if room is not None:
        unit = "millicores" if room.field == "cpu-request" else "bytes"
        figures = {"requested": room.requested, "allocatable": room.allocatable}
        if condition.state == "deferred":
            figures |= {"used": room.used, "lacking": room.lacking}
        evidence |= {f"{name}_{unit}": figure for name, figure in figures.items()}
    deferred, waited_s = condition.state == "deferred", age_s(view, node, condition)
    why = _shortfall(room, deferred) if room else _kubelet_says(condition)
    if deferred:
        message = f"The resize has waited {format_duration(waited_s)} for room{why}"
        freed = f"Free {say_amount(room.field, room.lacking)} of requests" if room else "Make room"
        advice = f"{freed} on this node, and the kubelet goes on by itself. Or take the resize back."
    else:
        message = f"The kubelet refuses the resize and will not retry{why}"
        advice = "Take the resize back, or put the values in the workload's template so that the pod is rescheduled."
    yield Claim(
        Finding(
            reason="ResizeDeferred" if deferred else "ResizeInfeasible",
            subject=_whose(view, changes),
            resource=resource_of(room.field) if room else _resource(changes),
            severity="info" if deferred and waited_s < ResizeSettings.of(node.settings).stuck_after_s else "warning",
            message=message,
            evidence=evidence,
            fix=_take_back(pod, changes, advice),
            since_wall_s=condition.since_wall_s,
        )
    )


def _lacking_room(pod: Pod, condition: ResizeCondition, node: NodeView) -> Room | None:
    """Return the room that the resize lacks: from the kubelet's message, or by our own sum if it gave none."""
    if condition.message:
        return room_in_message(condition.message)
    rooms = (room for field in REQUESTS if (room := room_for(pod, field, node)) and not room.estimated)
    if condition.state == "infeasible":
        return next((room for room in rooms if room.requested > room.allocatable), None)
    return next((room for room in rooms if room.lacking), None)


def _shortfall(room: Room, is_deferred: bool) -> str:
    """Return the end of a sentence that says why the node has no room for a deferred or an infeasible resize."""
    name = name_of(room.field)
    requested, used, allocatable, lacking = (
        say_amount(room.field, figure) for figure in (room.requested, room.used, room.allocatable, room.lacking)
    )
    if is_deferred:
        held = f"other pods hold {used} of its {allocatable}"
        return f": the node lacks {lacking} for a {name} of {requested}, since {held}."
    return f": the pod's {name} would be {requested}, and the whole node has {allocatable}."


def _kubelet_says(condition: ResizeCondition | None) -> str:
    return f'. The kubelet says: "{quoted(condition.message)}".' if condition and condition.message else "."


def _take_back(pod: Pod, changes: list[Comparison], text: str) -> Fix:
    """Return a fix with this text, and with the patch that restores the values in force if all are known."""
    edits = tuple(
        edit_of(pod, each.container.spec, each.field, each.granted)
        for each in changes
        if each.container and isinstance(each.granted, int)
    )
    if not edits or len(edits) < len(changes) or pod.spec is not None:
        return Fix(text)
    return fix_of(Action(RESIZE_POD, target_of(pod), edits), text)


def _under_way(view: PodView, pod: Pod, node: NodeView, comparisons: list[Comparison]) -> Iterator[Claim]:
    condition = condition_of(pod, "error", "in-progress")
    failing = condition is not None and condition.state == "error"
    # With a newer resize refused, the spec no longer shows what the kubelet is trying to apply.
    blockers = [] if is_refused(pod) else list(find_blockers(comparisons, node))
    for blocker in blockers:
        finding = Finding(
            reason="ResizeBlocked",
            subject=subject_of(view, blocker.container),
            resource=blocker.resource,
            cause=blocker.cause,
            severity="warning",
            message=blocker.message,
            evidence=blocker.evidence,
            fix=blocker.fix,
            since_wall_s=since_wall_s(view, condition),
        )
        yield Claim(finding, open_after_s=0.0 if failing else _SILENT_BLOCK_AFTER_S, confirm=True)
    if blockers:
        return
    # Usage that hovers at the limit is one finding: the kubelet retries only about once a minute.
    if blocked := _open_blocks(view, node, condition):
        note = "The obstacle has gone for now, and the kubelet has yet to retry."
        yield from (Claim(replace(each, message=note, fix=None, severity="info")) for each in blocked)
    elif age_s(view, node, condition) >= ResizeSettings.of(node.settings).stuck_after_s:
        yield Claim(_stuck(view, pod, node, condition, comparisons), confirm=True)


def _open_blocks(view: PodView, node: NodeView, condition: ResizeCondition | None) -> list[Finding]:
    """Return the pod's open ResizeBlocked findings whose cause the kubelet's latest error still names."""
    error = condition.message.lower() if condition else ""
    causes = [cause for cause, words in _KUBELET_WORDS.items() if words in error]
    return [
        each for each in node.open.values() if each.cause in causes and each.subject.pod_uid == view.subject.pod_uid
    ]


def _stuck(
    view: PodView, pod: Pod, node: NodeView, condition: ResizeCondition | None, comparisons: list[Comparison]
) -> Finding:
    failing = condition is not None and condition.state == "error"
    changes, waited_s = _changes(comparisons), age_s(view, node, condition)
    behind = [each for each in comparisons if each.state == "pending"]
    message = f"The resize has been {'failing' if failing else 'in progress'} for {format_duration(waited_s)}"
    cosmetic = not behind and not failing and not any(each.state == "unknown" for each in comparisons)
    if behind:
        first = behind[0]
        message += (
            f": the {name_of(first.field)} should be {show_amount(first.field, first.spec)},"
            f" and the {first.level} cgroup has {first.reading.beside(first.spec) if first.reading else 'another'}"
        )
    elif cosmetic:
        message += ", though the kernel holds every value"
        if any(each.field == "memory-request" for each in changes):
            message += " but the memory request, which is not verifiable"
    advice = rounding_advice(comparisons, node) if failing else None
    fix = Fix(advice or "Look for the cause in the kubelet's log. Failing that, recreate the pod.")
    return Finding(
        reason="ResizeStuck",
        subject=_whose(view, changes),
        resource=_resource(changes),
        cause="error" if failing else "in-progress",
        severity="info" if cosmetic else "warning",
        message=message + _kubelet_says(condition),
        evidence={
            "age_s": round(waited_s),
            "kubelet_message": quoted(condition.message) or None if condition else None,
        },
        fix=None if cosmetic else fix,
        since_wall_s=since_wall_s(view, condition),
    )


def _unacknowledged(view: PodView, node: NodeView, comparisons: list[Comparison]) -> Iterator[Claim]:
    changes, waited_s = _changes(comparisons), age_s(view, node, None)
    if changes and waited_s >= ResizeSettings.of(node.settings).stuck_after_s:
        finding = Finding(
            reason="ResizeStuck",
            subject=_whose(view, changes),
            resource=_resource(changes),
            cause="unacknowledged",
            severity="warning",
            message=f"The kubelet has not acknowledged the resize for {format_duration(waited_s)}.",
            evidence={"age_s": round(waited_s)},
            fix=Fix("Check that the kubelet runs and reaches the API server."),
            since_wall_s=since_wall_s(view, None),
        )
        yield Claim(finding, confirm=True)
