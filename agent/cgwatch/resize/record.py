"""The old values, kept in an annotation on the pod so that anybody can undo a fix.

It is written before each resize, and holds the values on both sides of that resize. So wherever a run is cut off,
the pod's spec is one of the two, and any other spec is somebody else's.
"""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.field import is_limit, resource_of
from cgwatch.model.pod import Pod
from cgwatch.rules.resize import FIELD_NAMES, NAMED_FIELDS, Slot, container_named, edit_of, pod_after, values_of

ANNOTATION = "cgwatch/undo"
# The API takes no request off a running pod. These have the effect of none.
_NO_REQUEST = {"cpu": 1, "memory": 1 << 20}

_Values = dict[str, int]
"""Millicores or bytes, by `CONTAINER/limits.cpu`. The pod level has an empty name."""


class _Record(Struct):
    uid: str  # a manifest that is copied takes its annotations along
    before: _Values
    ours: list[_Values]


def _key(slot: Slot) -> str:
    return f"{slot[0] or ''}/{FIELD_NAMES[slot[1]]}"


def _on(pod: Pod, keys: Iterable[str]) -> _Values:
    present = {_key(slot): value for slot, value in values_of(pod).items()}
    return {key: present.get(key, 0) for key in keys}


def _decode(pod: Pod) -> _Record | None:
    """Raises ValueError."""
    if ANNOTATION not in pod.annotations:
        return None
    record = msgspec.json.decode(pod.annotations[ANNOTATION], type=_Record)
    for key, value in record.before.items():
        name, _, field = key.partition("/")
        if field not in NAMED_FIELDS or (name and container_named(pod, name) is None) or not 0 <= value < 2**63:
            raise ValueError(f"{key}={value} is no value of this pod")
    return record if record.uid == pod.uid else None


def _live_record(pod: Pod) -> _Record | None:
    """None also if it is damaged, or if somebody has resized the pod since."""
    try:
        record = _decode(pod)
    except (ValueError, msgspec.DecodeError):
        return None
    return record if record and _on(pod, record.before) in record.ours else None


def is_ours(pod: Pod) -> bool:
    """Whether its values are the ones that a fix left."""
    return _live_record(pod) is not None


def annotation_for(pod: Pod, edits: Iterable[Edit]) -> str:
    """What to write before these edits are made. The values from before an earlier fix stay the ones to go back to."""
    edits, earlier = tuple(edits), _live_record(pod)
    keys = [_key((edit.container, NAMED_FIELDS[edit.field])) for edit in edits]
    before = _on(pod, keys) | (earlier.before if earlier else {})
    return msgspec.json.encode(
        _Record(pod.uid, before, [_on(pod, before), _on(pod_after(pod, edits), before)])
    ).decode()


def old_values(pod: Pod) -> dict[Slot, int] | None:
    """None if no fix has touched it. Raises UserError if the record is damaged or no longer holds."""
    try:
        record = _decode(pod)
    except (ValueError, msgspec.DecodeError) as error:
        raise UserError(f"its annotation {ANNOTATION} is damaged: {error}") from error
    if record and not is_ours(pod):
        raise UserError("somebody else has resized it since")
    if record is None:
        return None
    pairs = ((key.partition("/"), value) for key, value in record.before.items())
    return {(name or None, NAMED_FIELDS[field]): value for (name, _, field), value in pairs}


def edits_back(pod: Pod, values: Mapping[Slot, int]) -> tuple[Edit, ...]:
    """Those that give the pod these values again, where 0 is a value that it did not have."""
    present, edits = values_of(pod), []
    for (name, field), old in values.items():
        value = old or (None if is_limit(field) else _NO_REQUEST[resource_of(field)])
        if value is not None and present.get((name, field), 0) not in (old, value):
            edits.append(edit_of(pod, container_named(pod, name), field, value))
    return tuple(edits)


def is_spent(pod: Pod) -> bool:
    """Whether the pod has a record, and all its old values."""
    return is_ours(pod) and not edits_back(pod, old_values(pod) or {})
