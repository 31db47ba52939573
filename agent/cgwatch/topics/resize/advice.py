"""Advice to resize that can be applied: it fits the node, waits for the last change, and passes `verify --plan`."""

import dataclasses
from collections import Counter, defaultdict

from msgspec.structs import replace

from cgwatch.model.diagnosis import Advice
from cgwatch.model.field import Field, is_limit, resource_of
from cgwatch.model.finding import Finding, Fix, Remedy, Subject
from cgwatch.model.pod import Container, Pod
from cgwatch.model.report import Report
from cgwatch.model.verification import name_of, show_amount
from cgwatch.model.view import ContainerView, NodeView, PodView, State, once_a_frame
from cgwatch.recommend import change
from cgwatch.recommend.merge import is_resize_of, joined
from cgwatch.rules.expected import amount, spec_total
from cgwatch.rules.resize import largest_that_fits, request_and_limit, valid_resize
from cgwatch.topics.resize.phase import phase_of
from cgwatch.topics.resize.plan import predict
from cgwatch.topics.resize.room import allocated_total, room_for
from cgwatch.topics.resize.words import say_amount

_LEAST_GAIN = 1.1  # a smaller rise is not worth a change
_STEADY_AFTER_S = 60.0  # a container that was restarted less long ago may be down again when the resize reaches it
_TAKEN_BACK = ("ResizeDeferred", "ResizeInfeasible")


@dataclasses.dataclass(slots=True)
class _Memo(State):
    """The latest advice for each field, and what it rests on. Every _Memo is equal, so no checkpoint carries one."""

    latest: dict[Field, tuple[tuple[object, ...], Advice]] = dataclasses.field(default_factory=dict, compare=False)


def resize_advice(
    view: PodView,
    container: ContainerView | None,
    node: NodeView,
    field: Field,
    value: int,
    remark: str | None = None,
    in_place: bool = True,
) -> Advice:
    """Advice to set a field to `value` millicores or bytes, or to as much of it as the node has room for.

    With no container it is the pod-level value. The advice has no value while another resize of that resource is
    unfinished, or if there is no room at all. It has a stopgap only if `in_place` and if that would land. A memory
    request that is not `in_place` is never cut to the node's room.
    """
    level = container or view
    if (pod := view.pod) is None or value < (
        amount(container.spec.spec if container and container.spec else pod.spec, field) or 0
    ):
        return _advice(view, container, node, field, value, remark, in_place)  # a lower limit depends on the usage
    # A stalled container is diagnosed every few seconds, and a plan takes a millisecond.
    tracks = (each.track.sample.limits for each in (level, view) if each.track)
    crashing = [_is_crashing(view, each, node) for each in pod.containers]
    grounds = (value, remark, in_place, pod, node.info, _pods_version(node), crashing, *tracks)
    memo = _Memo.of(level).latest
    if field not in memo or memo[field][0] != grounds:
        memo[field] = grounds, _advice(view, container, node, field, value, remark, in_place)
    return memo[field][1]


@once_a_frame
def _pods_version(node: NodeView) -> int:
    """A figure that changes whenever the room on the node may have."""
    pods = (each.pod for each in node.pods.values() if each.pod)
    return hash(tuple((each.uid, each.resource_version, each.generation, each.phase) for each in pods))


def _advice(
    view: PodView,
    container: ContainerView | None,
    node: NodeView,
    field: Field,
    value: int,
    remark: str | None,
    in_place: bool,
) -> Advice:
    pod, spec = view.pod, container.spec if container else None
    kind = "request" if not is_limit(field) else "limit" if container else "pod-limit"
    remarks = [remark] if remark else []
    is_resizable = pod is not None and (container is None or (spec is not None and spec.role != "ephemeral"))
    if pod is not None and is_resizable:
        if _is_pending(pod, spec, field):
            text = "Its last resize is unfinished. Change nothing more until that has landed or is taken back."
            return Advice(kind, "see that the resize lands", Remedy(Fix(text)))
        fitting, shortage = _within_room(pod, spec, node, field, value)
        if field == "memory-request" and not in_place and fitting != value:
            # It helps only by where the scheduler puts the pod, so the part that fits here would change nothing.
            fitting, shortage = value, "This node has no room for that, so the new pod needs another node that has."
        if fitting is None:
            return Advice("move", "move it to a node with room", Remedy(Fix(str(shortage))))
        value, remarks = fitting, [*filter(None, [shortage]), *remarks]
    remedy = change.resized(view, container, field, value)
    if remedy.stopgap and not (in_place and _would_land(view, spec, node, field, value)):
        remedy = Remedy(remedy.lasting)
    remedy = remedy.remarked(" ".join(remarks)) if remarks else remedy
    summary = f"{'' if container else 'pod '}{name_of(field).removeprefix('CPU ')} {show_amount(field, value)}"
    if resource_of(field) == "cpu":
        return Advice(kind, summary, remedy, millicores=value)
    return Advice(kind, summary, remedy, size_bytes=value)


def _is_pending(pod: Pod, container: Container | None, field: Field) -> bool:
    """Whether the spec holds a value of this resource that is not in force yet."""
    if phase_of(pod) == "settled" or pod.finished:
        return False
    level = container or pod
    fields = request_and_limit(resource_of(field))
    return level.status is None or any(amount(level.spec, each) != amount(level.status, each) for each in fields)


def _within_room(
    pod: Pod, container: Container | None, node: NodeView, field: Field, wanted: int
) -> tuple[int | None, str | None]:
    """The value that all the workload's pods on this node can have, if any; and a sentence if room is short."""
    request = request_and_limit(resource_of(field))[0]
    present, held = amount(container.spec if container else pod.spec, field) or 0, allocated_total(pod, request)

    def growth(value: int) -> int:
        total = spec_total(valid_resize(pod, container, field, value).after, request)
        return max(0, total - held) if isinstance(total, int) else 0

    if wanted <= present or not growth(wanted) or (room := room_for(pod, request, node)) is None:
        return wanted, None
    pods = (each.pod for each in node.pods.values() if each.pod and not each.pod.finished)
    replicas = max(1, sum((each.namespace, each.workload) == (pod.namespace, pod.workload) for each in pods))
    free = max(0, room.allocatable - room.used - held)

    def most(spare: int) -> int | None:
        found = largest_that_fits(field, present, wanted, lambda value: replicas * growth(value) <= spare)
        return found if found == wanted or (found > present and found >= _LEAST_GAIN * present) else None

    # A Deployment starts its new pod before it stops the old one.
    surge = held if pod.workload and pod.workload.kind == "Deployment" else 0
    value = (most(free - surge) if not is_limit(field) else None) or most(free)
    needs = f"a {name_of(field)} of {say_amount(field, wanted)}"
    if value is None:
        lacking = say_amount(request, replicas * growth(wanted) - free)
        return None, f"It needs {needs}, and this node lacks {lacking} for that. Move it to a node with room."
    sentences = [f"It could use {needs}, but this node has no room for that."] * (value < wanted)
    if replicas * growth(value) > free - surge:
        sentences.append("The rollout's extra pod will not fit on this node.")
    return value, " ".join(sentences) or None


def _would_land(view: PodView, container: Container | None, node: NodeView, field: Field, value: int) -> bool:
    pod = view.pod
    if pod is None or pod.finished or pod.deleting:
        return False
    if any(_is_crashing(view, each, node) for each in ([container] if container else pod.containers)):
        return False
    return predict(valid_resize(pod, container, field, value), view, node).outcome in ("landed", "restart")


def _is_crashing(view: PodView, container: Container, node: NodeView) -> bool:
    if container.role not in ("app", "sidecar"):
        return False
    started_s = view.time_s(container.started_wall_s)
    is_fresh = started_s is not None and node.now_s - started_s < _STEADY_AFTER_S
    return container.state != "running" or (container.restart_count > 0 and is_fresh)


def with_one_change_each(report: Report, node: NodeView) -> Report:
    """The report, in which all the findings that would resize one container give the same command."""
    counts = Counter(each.subject for each in report.findings)
    if len(counts) == len(report.findings):  # as in nearly every frame
        return report
    groups: dict[Subject, list[Finding]] = defaultdict(list)
    for each in report.findings:
        if counts[each.subject] > 1 and each.fix and is_resize_of(each.fix, each.subject):
            groups[each.subject].append(each)
    shared = {subject: group for subject, group in groups.items() if len(group) > 1}
    if not shared:
        return report
    pods = {view.pod.uid: view.pod for view in node.pods.values() if view.pod}
    fixes = {
        each.key: fix
        for subject, group in shared.items()
        for each, fix in zip(group, _agreed(group, pods.get(subject.pod_uid or "")), strict=True)
    }
    findings = tuple(replace(each, fix=fixes[each.key]) if each.key in fixes else each for each in report.findings)
    return replace(report, findings=findings)


def _agreed(group: list[Finding], pod: Pod | None) -> list[Fix | None]:
    """A resize that the kubelet refused holds up any other, so taking it back comes first."""
    if refused := next((each for each in group if each.reason in _TAKEN_BACK), None):
        first = Fix(f"First settle the resize that is pending: see {refused.reason}.")
        return [each.fix if each is refused else first for each in group]
    return list(joined([each.fix for each in group if each.fix], pod))
