"""All that can hold a value back from what is needed."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from cgwatch.model.field import Field, is_limit, resource_of
from cgwatch.model.need import Cap, Scaler
from cgwatch.model.pod import Pod
from cgwatch.model.text import format_bytes
from cgwatch.model.verification import show_amount
from cgwatch.recommend.bounds import Bounds, violation
from cgwatch.recommend.policy import MIB
from cgwatch.rules.expected import spec_total
from cgwatch.rules.resize import container_named, request_and_limit, valid_resize, values_of

_HEAP_FACTOR = 1.25
_BESIDE_HEAP_BYTES = 64 * MIB


class NodeRoom(NamedTuple):
    """One resource of the pod's node, in millicores or bytes."""

    allocatable: int
    for_each_replica: int  # the most that each of the workload's pods on this node could request in all
    name: str = "this node"


class Most(NamedTuple):
    """The highest value that something allows, in millicores or bytes."""

    value: int
    cap: Cap


class Constraints(Struct, frozen=True, kw_only=True):
    """What is known about the container to be changed. Whatever is left out does not constrain."""

    pod: Pod | None = None  # None outside Kubernetes
    container: str | None = None  # None for the pod-level values
    enforced: int | None = None  # the present limit, where there is no pod to tell it
    replicas: int = 1
    bounds: Bounds = Bounds()
    room: dict[str, NodeRoom] = {}  # by resource
    scalers: dict[str, Scaler] = {}  # by resource
    heap_cap_bytes: float | None = None
    most: tuple[Most, ...] = ()

    def present(self, field: Field) -> int | None:
        """Return the value in the spec, or None if it is not set."""
        if self.pod is None:
            return self.enforced if is_limit(field) else None
        return values_of(self.pod).get((self.container, field))

    def cap_on(self, field: Field, value: int) -> Cap | None:
        """Return the first thing that rules this value out, or None if it is allowed."""
        return next(self._caps(field, value), None)

    def _caps(self, field: Field, value: int) -> Iterator[Cap]:
        present, room = self.present(field), self.room.get(resource_of(field))
        is_cut = value < present if present else is_limit(field)
        heap_bytes = self.heap_cap_bytes if field == "memory-limit" and is_cut else None
        if heap_bytes and value < heap_bytes * _HEAP_FACTOR + _BESIDE_HEAP_BYTES:
            yield Cap("heap", f"its heap may grow to {format_bytes(int(heap_bytes))}")
        yield from (each.cap for each in sorted(self.most, key=lambda each: each.value) if value > each.value)
        if self.pod is None:
            return
        after = valid_resize(self.pod, container_named(self.pod, self.container), field, value).after
        if why := violation(self.pod, after, self.bounds, self.replicas):
            yield Cap("quota" if why.startswith("ResourceQuota") else "limit-range", why)
        if room is None or is_cut:
            return
        request = request_and_limit(resource_of(field))[0]
        old, new = (total if isinstance(total := spec_total(each, request), int) else 0 for each in (self.pod, after))
        if new > max(old, room.for_each_replica):
            yield Cap("node-room", f"{room.name} has no room for that")
        if value > room.allocatable and field == "memory-limit":  # the kubelet accepts any limit
            yield Cap("node-size", f"{room.name} has only {show_amount(field, room.allocatable)}")
