"""The annotations of a rescue: the ceilings that a pod's owner sets, and the agent's record of what it raised."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from cgwatch.model.action import Edit
from cgwatch.model.field import resource_of
from cgwatch.model.pod import Pod
from cgwatch.model.quantity import parse_quantity
from cgwatch.rules.expected import qos_class
from cgwatch.rules.resize import container_named, exact_resize, pod_after, request_and_limit, values_of

RescuedField = Literal["memory-limit", "cpu-limit"]
CEILINGS: dict[RescuedField, str] = {"memory-limit": "cgwatch/rescue-memory", "cpu-limit": "cgwatch/rescue-cpu"}
RECORD = "cgwatch/rescued"

_Amount = Annotated[int, Meta(gt=0, lt=2**62)]


class Raise(Struct, frozen=True, omit_defaults=True):
    """The rescues of one limit of one container. Amounts are millicores or bytes."""

    container: str
    field: RescuedField
    first: _Amount  # before any rescue
    previous: _Amount  # before the latest
    value: _Amount
    wall_s: Annotated[float, Meta(ge=0, le=1e11)]
    count: Annotated[int, Meta(ge=0, lt=2**31)] = 1
    container_id: str | None = None  # the run that the latest was for
    growth_bytes_per_s: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    is_leak: bool = False
    is_back: bool = False  # a CPU limit that was put back after the start


class _Record(Struct, frozen=True):
    uid: str  # a manifest that is copied takes its annotations along
    raises: list[Raise]


def ceiling_of(pod: Pod, field: RescuedField) -> int | None:
    """Return the most that a rescue may give each container, or None if the pod has not opted in.

    Raises ValueError for a ceiling that cannot be read. The admission policy reads the same text, so this rounds
    down and allows no spaces.
    """
    if (text := pod.annotations.get(CEILINGS[field])) is None:
        return None
    scale, least, example = (1000, 1, "2 or 1500m") if field == "cpu-limit" else (1, 1 << 20, "2Gi or 512Mi")
    try:
        ceiling = math.floor(parse_quantity(text) * scale) if text == text.strip() else 0
    except ValueError:
        ceiling = 0
    if not least <= ceiling < 2**62:
        raise ValueError(f"{CEILINGS[field]} is {text[:40]!r}, which is no ceiling such as {example}")
    return ceiling


def raises_of(pod: Pod) -> list[Raise]:
    """Return the rescues that the pod's spec bears out. A damaged record has none.

    The record is written before the resize, so the spec says whether that was made. Once somebody else has set the
    limit, it is theirs.
    """
    if RECORD not in pod.annotations:
        return []
    try:
        record = msgspec.json.decode(pod.annotations[RECORD], type=_Record)
    except ValueError:
        return []
    present, found = values_of(pod), {}
    for each in record.raises if record.uid == pod.uid else ():
        limit = present.get(slot := (each.container, each.field))
        if limit == each.value > each.first:
            found[slot] = replace(each, is_back=False)
        elif limit == each.previous > each.first:
            found[slot] = replace(each, value=each.previous, count=max(1, each.count - 1))
        elif limit == each.first < each.value and each.is_back:
            found[slot] = each
    return list(found.values())


def raise_of(pod: Pod, container: str, field: RescuedField) -> Raise | None:
    return next((each for each in raises_of(pod) if (each.container, each.field) == (container, field)), None)


def record_text(pod: Pod, raises: Iterable[Raise]) -> str:
    """Return the pod's record with these entries in place of those for the same limits."""
    latest = {(each.container, each.field): each for each in (*raises_of(pod), *raises)}
    return msgspec.json.encode(_Record(pod.uid, list(latest.values()))).decode()


def edits_for(pod: Pod, container: str, field: RescuedField, value: int) -> tuple[Edit, ...]:
    """Return the edits that set this limit and nothing else, but for the request of a Guaranteed pod."""
    fields = request_and_limit(resource_of(field)) if qos_class(pod) == "Guaranteed" else (field,)
    return exact_resize(pod, container_named(pod, container), dict.fromkeys(fields, value)).edits


def before_rescues(pod: Pod) -> Pod:
    """Return the pod with the values that it would have without its rescues, which are those of its template."""
    for each in raises_of(pod):
        pod = pod_after(pod, edits_for(pod, each.container, each.field, each.first))
    return pod
