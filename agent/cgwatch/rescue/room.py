"""How much the node can spare for a rescue, without harm to a neighbour."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cgwatch.model.field import resource_of
from cgwatch.model.need import Cap
from cgwatch.model.pod import Pod
from cgwatch.model.settings.rescue import RescueSettings
from cgwatch.model.verification import show_amount
from cgwatch.model.view import NodeView, PodView
from cgwatch.recommend.constraints import Most
from cgwatch.rules.expected import qos_class, spec_total
from cgwatch.rules.rescue import RescuedField, raises_of
from cgwatch.rules.resize import request_and_limit, values_of
from cgwatch.topics.shared.landing.room import allocated_total

_LEAST_RESERVE_BYTES = 256 << 20  # the kubelet evicts at 100Mi by default
_IDLE_SPAN_S = 6.0


class Asker(NamedTuple):
    """The container whose limit is to rise."""

    pod: Pod
    container: str
    field: RescuedField


def most_for(
    asker: Asker, pods: Mapping[str, Pod], node: NodeView, free_bytes: int | None, settings: RescueSettings
) -> Iterator[Most]:
    """Yield each bound that the node sets on the new limit. What is unknown leaves no room.

    `pods` has the node's pods by their key, as they will be once every rescue under way is made.
    """
    field, info = asker.field, node.info
    present = values_of(asker.pod)[asker.container, field]
    is_memory = field == "memory-limit"
    allocatable = info and (info.allocatable_bytes if is_memory else info.allocatable_millicores)
    spare = _spare_bytes(asker, pods, node, free_bytes, settings) if is_memory else _idle_millicores(node)
    if not allocatable or spare is None:
        yield Most(present, Cap("node-room", "it is not known how much the node can spare"))
        return
    raises = (each for pod in pods.values() for each in raises_of(pod) if each.field == field and not each.is_back)
    budget = allocatable * (settings.memory_budget_percent if is_memory else settings.cpu_budget_percent) // 100
    left = max(0, budget - sum(each.value - each.first for each in raises))
    shown = f"{show_amount(field, left)} of {show_amount(field, budget)}"
    yield Most(present + left, Cap("node-budget", f"the node's budget for rescues has only {shown} left"))
    spare = max(0, spare)
    yield Most(present + spare, Cap("node-room", f"the node can spare only {show_amount(field, spare)}"))
    if qos_class(asker.pod) == "Guaranteed":  # its request follows, and the kubelet would defer what does not fit
        request = request_and_limit(resource_of(field))[0]
        totals = ((spec_total(pod, request), allocated_total(pod, request)) for pod in pods.values())
        requested = sum(max(asked if isinstance(asked, int) else 0, given) for asked, given in totals)
        yield Most(present + allocatable - requested, Cap("node-room", "the node has no room for a higher request"))


def _spare_bytes(
    asker: Asker, pods: Mapping[str, Pod], node: NodeView, free_bytes: int | None, settings: RescueSettings
) -> int | None:
    """Return what is left if every pod uses its whole request, and every rescued container its whole limit.

    The kubelet evicts when the node runs short, and the kernel kills when the pods together pass their allocatable
    memory, so both must hold.
    """
    if free_bytes is None or not (node.host.memory_bytes and node.info and node.info.allocatable_bytes):
        return None
    used_bytes = promised_bytes = 0
    for key, view in node.pods.items():
        pod, own_bytes = pods.get(key), view.track.sample.working_set_bytes if view.track else 0
        if own_bytes is None and pod and not pod.finished and not any(each.track for each in view.containers):
            own_bytes = 0  # it has only just been made
        if own_bytes is None and pod:
            return None
        used_bytes += own_bytes or 0
        if pod:
            request = spec_total(pod, "memory-request")
            unused_bytes = (request if isinstance(request, int) else 0) - (own_bytes or 0)
            promised_bytes += max(unused_bytes, _unfilled_bytes(asker, pod, view))
    reserve_bytes = max(_LEAST_RESERVE_BYTES, node.host.memory_bytes * settings.reserve_percent // 100)
    return min(free_bytes - reserve_bytes, node.info.allocatable_bytes - used_bytes) - promised_bytes


def _unfilled_bytes(asker: Asker, pod: Pod, view: PodView) -> int:
    """Return how much more the pod's rescued containers, and the one that asks, may take under their limits."""
    names = {each.container for each in raises_of(pod) if each.field == "memory-limit"}
    names |= {asker.container} if pod.uid == asker.pod.uid else set()
    held = {each.subject.container: each.track.sample.held_bytes for each in view.containers if each.track}
    return sum(max(0, values_of(pod)[name, "memory-limit"] - (held.get(name) or 0)) for name in names)


def _idle_millicores(node: NodeView) -> int | None:
    loads = [load for at_s, load in node.loads if at_s >= node.now_s - _IDLE_SPAN_S]
    shares = loads[-1].shares_since(loads[0]) if loads else None
    return round(1000 * node.host.cpu_count * (1 - sum(shares))) if shares and node.host.cpu_count else None
