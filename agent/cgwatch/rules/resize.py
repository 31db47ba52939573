"""A change of requests and limits, and the pod afterwards. Advice and `verify --plan` both go by this one model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from cgwatch.model.action import Action, Edit, Target
from cgwatch.model.field import FIELDS, Field, is_limit, resource_of
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.quantity import to_bytes, to_millicores, to_quantity
from cgwatch.rules.expected import ATTRIBUTES, amount, qos_class

Resource = Literal["cpu", "memory"]
FieldValues = Mapping[Field, int]
"""Millicores or bytes."""
Slot = tuple[str | None, Field]
"""One value of a pod: a container's name, or None for the pod level, and the field."""

FIELD_NAMES: dict[Field, str] = {
    field: f"{'limits' if is_limit(field) else 'requests'}.{resource_of(field)}" for field in FIELDS
}
NAMED_FIELDS = {name: field for field, name in FIELD_NAMES.items()}
_LEAST_STEP = {"cpu": 1, "memory": 1 << 20}
NEAT_STEP = {"cpu": 10, "memory": 1 << 20}


def request_and_limit(resource: str) -> tuple[Field, Field]:
    return NAMED_FIELDS[f"requests.{resource}"], NAMED_FIELDS[f"limits.{resource}"]


def target_of(pod: Pod) -> Target:
    return Target(pod.namespace, pod.name, pod.workload, static=pod.config_hash is not None)


def edit_of(pod: Pod, container: Container | None, field: Field, value: int | None, follows: bool = False) -> Edit:
    """The edit that gives a container, or with None the pod, these millicores or bytes. None removes the value."""
    new, old = (
        None if each is None else to_quantity(resource_of(field), each)
        for each in (value, amount(container.spec if container else pod.spec, field))
    )
    if container is None:
        return Edit(None, FIELD_NAMES[field], new, old, follows=follows)
    return Edit(container.name, FIELD_NAMES[field], new, old, container.role != "app", follows)


def amount_of(edit: Edit) -> int | None:
    """The millicores or bytes that an edit of a request or limit sets. Raises ValueError."""
    return None if edit.value is None else (to_millicores if edit.name == "cpu" else to_bytes)(edit.value)


def container_named(pod: Pod, name: str | None) -> Container | None:
    return next((each for each in pod.containers if each.name == name), None)


def values_of(pod: Pod) -> dict[Slot, int]:
    """Every request and limit in its spec."""
    levels = [(None, pod.spec), *((each.name, each.spec) for each in pod.containers)]
    found = (((name, field), amount(spec, field)) for name, spec in levels for field in FIELDS)
    return {slot: value for slot, value in found if value is not None}


def pod_after(pod: Pod, edits: Iterable[Edit]) -> Pod:
    """The pod with the requests and limits of these edits in its spec. Other edits are ignored."""
    for edit in edits:
        if (field := NAMED_FIELDS.get(edit.field)) is None:
            continue
        change = {ATTRIBUTES[field]: amount_of(edit)}
        if edit.container is None:
            pod = replace(pod, spec=replace(pod.spec or Resources(), **change))
        else:
            containers = (
                replace(each, spec=replace(each.spec, **change)) if each.name == edit.container else each
                for each in pod.containers
            )
            pod = replace(pod, containers=tuple(containers))
    return pod


@dataclass(frozen=True, slots=True)
class Resize:
    """New requests and limits for one container, or for the pod as a whole."""

    before: Pod
    container: Container | None  # as it is now; None for the pod-level resources
    edits: tuple[Edit, ...]

    @property
    def after(self) -> Pod:
        return pod_after(self.before, self.edits)

    @property
    def present(self) -> Resources | None:
        return self.container.spec if self.container else self.before.spec

    @property
    def values(self) -> dict[Field, int]:
        """Those of the container, or of the pod if there is no container, that change."""
        name, after = self.container.name if self.container else None, self.after
        resources = next((each.spec for each in after.containers if each.name == name), after.spec)
        fields = (NAMED_FIELDS[edit.field] for edit in self.edits if edit.container == name)
        return {
            field: new for field in fields if (new := amount(resources, field)) and new != amount(self.present, field)
        }

    def action(self, kind: str) -> Action:
        return Action(kind, target_of(self.before), self.edits)


def exact_resize(pod: Pod, container: Container | None, values: FieldValues) -> Resize:
    """Just these values, valid or not. As in the API server, a first limit brings an equal request with it."""
    present, edits = container.spec if container else pod.spec, []
    for field, value in values.items():
        edits += [edit_of(pod, container, field, value)] if value != amount(present, field) else []
    for request, limit in map(request_and_limit, ("cpu", "memory")):
        if limit in values and request not in values and amount(present, request) is None:
            edits.append(edit_of(pod, container, request, values[limit], follows=True))
    return Resize(pod, container, tuple(edits))


def valid_resize(pod: Pod, container: Container | None, field: Field, value: int) -> Resize:
    """This value, and whatever must move with it so that the pod stays valid and keeps its QoS class.

    Both the request and the limit are given even if one stays, since a template may leave its request to default.
    """
    request_field, limit_field = request_and_limit(resource_of(field))
    request, limit = _own_pair(pod, container, field, value)

    def edits_for(limit: int | None) -> tuple[Edit, ...]:
        pair = ((request_field, request), (limit_field, limit))
        own = tuple(edit_of(pod, container, each, new, follows=each != field) for each, new in pair if new is not None)
        return own + (_pod_level_edits(pod, own, request_field, limit_field, limit) if container else ())

    edits = edits_for(limit)
    if limit is not None and (qos_class(pod), qos_class(pod_after(pod, edits))) == ("Burstable", "Guaranteed"):
        edits = edits_for(limit + _LEAST_STEP[resource_of(field)])
    return Resize(pod, container, edits)


def valid_edits(pod: Pod, values: Mapping[Slot, int]) -> tuple[Edit, ...]:
    """Like `valid_resize`, for several values of several containers at once."""
    after = pod
    touched: dict[Slot, None] = {}
    # Limits go first, so that a request does not push a limit which is about to rise anyway.
    for (name, field), value in sorted(values.items(), key=lambda pair: not is_limit(pair[0][1])):
        is_tied = (name, field) in touched and qos_class(pod) == "Guaranteed"  # the request moved with its limit
        least = values_of(after)[name, field] if is_tied else 0
        resize = valid_resize(after, container_named(after, name), field, max(value, least))
        touched |= dict.fromkeys((edit.container, NAMED_FIELDS[edit.field]) for edit in resize.edits)
        after = resize.after
    final = values_of(after)
    return tuple(
        edit_of(pod, container_named(pod, name), field, final[name, field], follows=(name, field) not in values)
        for name, field in touched
    )


def _own_pair(pod: Pod, container: Container | None, field: Field, value: int) -> tuple[int, int | None]:
    """The request and the limit of the level that is being resized."""
    request_field, limit_field = request_and_limit(resource_of(field))
    present = container.spec if container else pod.spec
    request, limit = amount(present, request_field), amount(present, limit_field)
    if container is None:  # pod-level values may not be below the containers'
        limits = (amount(each.spec, limit_field) or 0 for each in pod.containers if is_limit(field))
        value = max(value, _containers_request(pod, request_field), *limits)
    if qos_class(pod) == "Guaranteed" and (container is None or pod.spec is None):
        return value, value
    if is_limit(field):
        return value if request is None else min(request, value), value
    return value, None if limit is None else max(limit, value)


def _pod_level_edits(
    pod: Pod, own: tuple[Edit, ...], request_field: Field, limit_field: Field, own_limit: int | None
) -> tuple[Edit, ...]:
    """Those that make the pod-level values cover a container's new ones."""
    old = old_request, old_limit = amount(pod.spec, request_field), amount(pod.spec, limit_field)
    request = None if old_request is None else max(old_request, _containers_request(pod_after(pod, own), request_field))
    limit = None if old_limit is None else max(old_limit, own_limit or 0, request or 0)
    if qos_class(pod) == "Guaranteed":
        request = limit
    elif limit is not None and request == limit and old_request != old_limit:
        limit += _LEAST_STEP[resource_of(limit_field)]
    pair = ((request_field, request), (limit_field, limit)) if (request, limit) != old else ()
    return tuple(edit_of(pod, None, field, value, follows=True) for field, value in pair if value is not None)


def _containers_request(pod: Pod, field: Field) -> int:
    """The most that its containers request at one time."""
    running = peak = 0
    for each in pod.containers:
        request = amount(each.spec, field) or 0
        peak = max(peak, running + request)
        running += 0 if each.role == "init" else request
    return peak
