"""Takes a topic's need to the recommender, with the constraints that the node shows, and words the answer."""

import dataclasses
import math

from msgspec.structs import replace

from cgwatch.model.diagnosis import Advice
from cgwatch.model.field import Field, is_limit, resource_of
from cgwatch.model.finding import Fix
from cgwatch.model.need import Need, Recommendation, Refusal
from cgwatch.model.pod import Container, Pod
from cgwatch.model.view import ContainerView, NodeView, PodView, State, once_a_frame
from cgwatch.recommend import change
from cgwatch.recommend.constraints import Constraints, NodeRoom
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.policy import round_up
from cgwatch.recommend.words import refused, remarks
from cgwatch.rules.expected import amount
from cgwatch.rules.resize import request_and_limit, valid_resize
from cgwatch.topics.shared.landing.phase import phase_of
from cgwatch.topics.shared.landing.plan import predict
from cgwatch.topics.shared.landing.room import allocated_total, room_for
from cgwatch.topics.shared.origins import who_set

_MOST_REMEMBERED = 8
_STEADY_AFTER_S = 60.0  # a container that was restarted less long ago may be down again when the resize reaches it


@dataclasses.dataclass(slots=True)
class _Memo(State):
    """Advice by its rounded need, and what all of it rests on. Every _Memo is equal, so no checkpoint carries one."""

    grounds: tuple[object, ...] = dataclasses.field(default=(), compare=False)
    advice: dict[tuple[object, ...], Advice] = dataclasses.field(default_factory=dict, compare=False)


def advise(view: PodView, container: ContainerView | None, node: NodeView, need: Need, in_place: bool = True) -> Advice:
    """Return the advice that meets a need of a container, or with None of the pod as a whole.

    It has no value while another resize of that resource is unfinished, or if the recommender refuses. It has a
    stopgap only if `in_place` and if that would land.
    """
    level = container or view
    if (pod := view.pod) is None or not need.is_harmed:
        return _advice(view, container, node, need, in_place)  # whether a lower limit lands depends on the usage
    # A stalled container is diagnosed every few seconds, and a plan takes a millisecond.
    tracks = (each.track.sample.limits for each in (level, view) if each.track)
    crashing = [_is_crashing(view, each, node) for each in pod.containers]
    memo, grounds = _Memo.of(level), (pod, node.info, _pods_version(node), crashing, *tracks)
    if memo.grounds != grounds or len(memo.advice) > _MOST_REMEMBERED:
        memo.grounds, memo.advice = grounds, {}
    amount_key = round_up(need.field, min(need.at_least, need.at_most or math.inf))
    key = (need.field, need.cause, amount_key, f"{need.growth_bytes_per_s or 0:.1e}", in_place)
    if (advice := memo.advice.get(key)) is None:
        advice = memo.advice[key] = _advice(view, container, node, need, in_place)
    return replace(advice, result=replace(advice.result, need=need)) if advice.result else advice


@once_a_frame
def _pods_version(node: NodeView) -> int:
    """Return a figure that changes whenever the room on the node may have."""
    pods = (each.pod for each in node.pods.values() if each.pod)
    return hash(tuple((each.uid, each.resource_version, each.generation, each.phase) for each in pods))


def _advice(view: PodView, container: ContainerView | None, node: NodeView, need: Need, in_place: bool) -> Advice:
    pod, spec, field = view.pod, container.spec if container else None, need.field
    if pod is None or (container and (spec is None or spec.role == "ephemeral")):
        result, remark = recommend(need, Constraints(enforced=_enforced(container or view, field))), ""
    elif _is_pending(pod, spec, field):
        text = "Its last resize is unfinished. Change nothing more until that has landed or is taken back."
        return Advice(change.kind_of(field, container), "see that the resize lands", Fix(text))
    else:
        result, remark = _on_this_node(need, pod, spec, node, in_place)
    if isinstance(result, Refusal):
        return refused(result)
    advice = change.resized(view, container, field, result.value)
    keeps_stopgap = advice.stopgap and in_place and _would_land(view, spec, node, field, result.value)
    advice = replace(advice, result=result, stopgap=advice.stopgap if keeps_stopgap else None)
    if pod and pod.workload and pod.workload.kind == "DaemonSet" and need.is_harmed and not is_limit(field):
        text = "This is the wait of one node, so leave the DaemonSet's template as it is."
        advice = replace(advice, lasting=Fix(text if advice.stopgap else f"{text} Make room on this node."))
    if need.cause == "leak":
        advice = replace(advice, summary=f"find the leak; until then, {advice.summary}")
    origin = who_set(pod, spec, resource_of(field)) if pod and is_limit(field) and need.is_harmed else ""
    return advice.remarked(remarks(result)).remarked(remark).remarked(origin)


def _enforced(level: ContainerView | PodView, field: Field) -> int | None:
    if level.track is None or not is_limit(field):
        return None
    limit = 1000 * (level.track.cpu_limit_cores or 0) if field == "cpu-limit" else level.track.memory_limit_bytes
    return round(limit) if limit and math.isfinite(limit) else None


def _is_pending(pod: Pod, container: Container | None, field: Field) -> bool:
    """Return whether the spec holds a value of this resource that is not in force yet."""
    if phase_of(pod) == "settled" or pod.finished:
        return False
    level = container or pod
    fields = request_and_limit(resource_of(field))
    return level.status is None or any(amount(level.spec, each) != amount(level.status, each) for each in fields)


def _on_this_node(
    need: Need, pod: Pod, container: Container | None, node: NodeView, in_place: bool
) -> tuple[Recommendation | Refusal, str]:
    """Return the result that all the workload's pods on this node can have, and a sentence if a new pod cannot."""
    resource = resource_of(need.field)
    request = request_and_limit(resource)[0]
    is_under_vpa = container and change.is_sized_by_vpa(pod, container.name, resource)
    anywhere = Constraints(
        pod=pod, container=container.name if container else None, scalers={resource: "VPA"} if is_under_vpa else {}
    )
    if (room := room_for(pod, request, node)) is None:
        return recommend(need, anywhere), ""
    pods = (each.pod for each in node.pods.values() if each.pod and not each.pod.finished)
    replicas = max(1, sum((each.namespace, each.workload) == (pod.namespace, pod.workload) for each in pods))
    held = allocated_total(pod, request)
    free = max(0, room.allocatable - room.used - held)
    surge = held if pod.workload and pod.workload.kind == "Deployment" else 0  # it starts a new pod first
    here, during_rollout = (
        replace(anywhere, room={resource: NodeRoom(room.allocatable, held + spare // replicas)})
        for spare in (free, max(0, free - surge))
    )
    result = recommend(need, here)
    if need.field == "memory-request" and not in_place and result.cap:
        # It helps only by where the scheduler puts the pod, so the part that fits here would change nothing.
        return recommend(need, anywhere), "This node has no room for that, so the new pod needs another node that has."
    if isinstance(result, Refusal) or not during_rollout.cap_on(need.field, result.value):
        return result, ""
    if not is_limit(need.field) and isinstance(smaller := recommend(need, during_rollout), Recommendation):
        return smaller, ""
    return result, "The rollout's extra pod will not fit on this node."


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
