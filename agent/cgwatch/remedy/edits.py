"""What else must move with one request or limit, so that the pod stays valid and keeps its QoS class."""

from typing import Literal, NamedTuple

from msgspec import Struct, structs

from cgwatch.model.expected import qos_class
from cgwatch.model.pod import Container, Pod, Resources

Resource = Literal["cpu", "memory"]
_FIELDS = {
    "cpu": ("cpu_request_millicores", "cpu_limit_millicores"),
    "memory": ("memory_request_bytes", "memory_limit_bytes"),
}
_LEAST_STEP = {"cpu": 1, "memory": 1 << 20}


class Amounts(NamedTuple):
    """Millicores or bytes."""

    request: int | None = None
    limit: int | None = None


class Edit(Struct, frozen=True):
    """The new values of one resource. Both halves are given, since a template may leave its request to default."""

    resource: Resource
    container: Amounts | None
    pod: Amounts | None  # the pod-level values, if they change
    moves_other: bool  # the half that was not asked for changes too
    in_place: bool  # a running pod may take it: it is not BestEffort, and gains no first pod-level value


def plan_edit(pod: Pod, container: Container | None, resource: Resource, wanted: Amounts) -> Edit:
    """`wanted` holds a request or a limit. With no container it is the pod-level one."""
    before = qos_class(pod)
    old = _amounts(container.spec if container else pod.spec, resource)
    tied = before == "Guaranteed" and (container is None or pod.spec is None)
    if container is None:
        wanted = _covering(pod, resource, wanted)
    new = _with(old, wanted, tied)
    after, pod_amounts = _applied(pod, container, resource, new)
    if before == "Burstable" and qos_class(after) == "Guaranteed" and new.limit is not None:
        new = Amounts(new.request, new.limit + _LEAST_STEP[resource])
        after, pod_amounts = _applied(pod, container, resource, new)
    moves_other = new.request != old.request if wanted.limit is not None else new.limit != old.limit
    in_place = qos_class(after) == before and (container is not None or pod.spec is not None)
    return Edit(resource, new if container else None, pod_amounts, moves_other, in_place)


def _covering(pod: Pod, resource: Resource, wanted: Amounts) -> Amounts:
    """Pod-level values may not be below the containers'."""
    request = _containers_request(pod, resource)
    if wanted.limit is None:
        return Amounts(request=max(wanted.request or 0, request))
    return Amounts(limit=max(wanted.limit, request, *(_amounts(c.spec, resource).limit or 0 for c in pod.containers)))


def _with(old: Amounts, wanted: Amounts, tied: bool) -> Amounts:
    if wanted.limit is not None:
        # The API server gives a limit without a request an equal one.
        return Amounts(wanted.limit if tied or old.request is None else min(old.request, wanted.limit), wanted.limit)
    limit = None if old.limit is None else max(old.limit, wanted.request or 0)
    return Amounts(wanted.request, wanted.request if tied else limit)


def _applied(pod: Pod, container: Container | None, resource: Resource, new: Amounts) -> tuple[Pod, Amounts | None]:
    """The pod with the new amounts, and its pod-level ones if they change."""
    if container is None:
        return structs.replace(pod, spec=_replaced(pod.spec, resource, new)), new
    edited = structs.replace(container, spec=_replaced(container.spec, resource, new))
    after = structs.replace(pod, containers=tuple(edited if c.name == edited.name else c for c in pod.containers))
    old = _amounts(pod.spec, resource)
    request = None if old.request is None else max(old.request, _containers_request(after, resource))
    limit = None if old.limit is None else max(old.limit, new.limit or 0, request or 0)
    if qos_class(pod) == "Guaranteed":
        request = limit
    elif limit is not None and request == limit and old.request != old.limit:
        limit += _LEAST_STEP[resource]
    if (request, limit) == old:
        return after, None
    return structs.replace(after, spec=_replaced(pod.spec, resource, Amounts(request, limit))), Amounts(request, limit)


def _containers_request(pod: Pod, resource: Resource) -> int:
    """The most that its containers request at one time."""
    running = peak = 0
    for each in pod.containers:
        request = _amounts(each.spec, resource).request or 0
        peak = max(peak, running + request)
        running += 0 if each.role == "init" else request
    return peak


def _amounts(resources: Resources | None, resource: Resource) -> Amounts:
    return Amounts(*(getattr(resources, name, None) for name in _FIELDS[resource]))


def _replaced(resources: Resources | None, resource: Resource, amounts: Amounts) -> Resources:
    return structs.replace(resources or Resources(), **dict(zip(_FIELDS[resource], amounts, strict=True)))
