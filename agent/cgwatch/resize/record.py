"""The annotation that lets anybody undo a fix, or finish one that was cut short.

It is written before each resize, and holds the values on both sides of that resize. So wherever a run is cut off,
the pod's spec is one of the two, and any other spec is somebody else's. While a run is under way it also holds that
run's claim on the pod.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from cgwatch.model.action import Edit
from cgwatch.model.field import is_limit, resource_of
from cgwatch.model.pod import Pod
from cgwatch.resize.harm import Baseline
from cgwatch.resize.result import Goal
from cgwatch.rules.resize import FIELD_NAMES, NAMED_FIELDS, Slot, container_named, edit_of, pod_after, values_of

ANNOTATION = "cgwatch/undo"
# The API takes no request off a running pod. These have the effect of none.
_NO_REQUEST = {"cpu": 1, "memory": 1 << 20}

HoldPhase = Literal["search", "trial", "back"]
_Values = dict[str, int]
"""Millicores or bytes, by `CONTAINER/limits.cpu`. The pod level has an empty name, and 0 is a value that is not set."""


class Hold(Struct, frozen=True, omit_defaults=True):
    """An unfinished run's hold on one pod."""

    run: str
    phase: HoldPhase
    deadline_wall_s: float  # a run that has renewed none of its claims by then is dead
    start: _Values  # what a rollback of this run restores
    baseline: Baseline | None = None
    goals: tuple[Goal, ...] = ()


class Record(Struct, frozen=True, omit_defaults=True):
    uid: str  # a manifest that is copied takes its annotations along
    before: _Values  # what an undo restores
    ours: list[_Values]
    claim: Hold | None = None
    proved: bool | None = None  # whether the run ended with these values proved; 0.1.0 did not record that


def to_keys(values: Mapping[Slot, int]) -> _Values:
    return {f"{name or ''}/{FIELD_NAMES[field]}": value for (name, field), value in values.items()}


def to_slots(values: _Values) -> dict[Slot, int]:
    pairs = ((key.partition("/"), value) for key, value in values.items())
    return {(name or None, NAMED_FIELDS[field]): value for (name, _, field), value in pairs}


def _on(pod: Pod, keys: Iterable[str]) -> _Values:
    present = to_keys(values_of(pod))
    return {key: present.get(key, 0) for key in keys}


def read(pod: Pod) -> Record | None:
    """Return the pod's record, or None if it has none of its own. Raises ValueError if it is damaged."""
    if ANNOTATION not in pod.annotations:
        return None
    record = msgspec.json.decode(pod.annotations[ANNOTATION], type=Record)
    for key, value in (*record.before.items(), *(record.claim.start.items() if record.claim else ())):
        name, _, field = key.partition("/")
        if field not in NAMED_FIELDS or (name and container_named(pod, name) is None) or not 0 <= value < 2**63:
            raise ValueError(f"{key}={value} is no value of this pod")
    return record if record.uid == pod.uid else None


def _sound(pod: Pod) -> Record | None:
    """Return the pod's record, unless it is damaged."""
    try:
        return read(pod)
    except ValueError:
        return None


def claim_on(pod: Pod) -> Hold | None:
    return record.claim if (record := _sound(pod)) else None


def live(pod: Pod) -> Record | None:
    """Return the pod's record, unless it is damaged or somebody has resized the pod since."""
    record = _sound(pod)
    return record if record and _on(pod, record.before) in record.ours else None


def before_proved_fix(pod: Pod) -> dict[Slot, int]:
    """Return the values that a fix has replaced, if it proved the new ones and they still stand."""
    record = live(pod)
    return to_slots(record.before) if record and record.proved else {}


def claimed(pod: Pod, edits: tuple[Edit, ...], claim: Hold) -> str:
    """Return what to write before these edits. The values from before an earlier fix stay the ones for an undo."""
    earlier = live(pod)
    before = claim.start | (earlier.before if earlier else {})
    ours = [_on(pod, before), _on(pod_after(pod, edits), before)]
    return msgspec.json.encode(Record(pod.uid, before, ours, claim)).decode()


def released(pod: Pod, proved: bool) -> str | None:
    """Return what to write when a run is over: the record without its claim, or None if nothing is left to undo."""
    record = live(pod)
    if record is None or not edits_to(pod, to_slots(record.before)):
        return None
    return msgspec.json.encode(Record(pod.uid, record.before, [_on(pod, record.before)], proved=proved)).decode()


def unattended(pod: Pod, edits: tuple[Edit, ...]) -> str | None:
    """Return what to write before edits that no run holds a claim for, or None if nothing would be left to undo."""
    earlier, after = live(pod), pod_after(pod, edits)
    before = _on(pod, to_keys(values_of(after))) | (earlier.before if earlier else {})
    sides = [_on(pod, before), _on(after, before)]
    before = {key: value for key, value in before.items() if any(side[key] != value for side in sides)}
    proved = False if earlier and (earlier.proved is False or earlier.claim) else None
    record = Record(pod.uid, before, [_on(pod, before), _on(after, before)], proved=proved)
    return msgspec.json.encode(record).decode() if before else None


def edits_to(pod: Pod, values: Mapping[Slot, int]) -> tuple[Edit, ...]:
    """Return the edits that give the pod these values, where 0 is a value that it did not have."""
    present, edits = values_of(pod), []
    for (name, field), wanted in values.items():
        value = wanted or (None if is_limit(field) else _NO_REQUEST[resource_of(field)])
        if value is not None and present.get((name, field), 0) not in (wanted, value):
            edits.append(edit_of(pod, container_named(pod, name), field, value))
    return tuple(edits)


def is_unfinished(pod: Pod, claim: Hold) -> bool:
    """Return whether the claim's run has changed the pod, or had begun to take changes back."""
    return claim.phase == "back" or bool(edits_to(pod, to_slots(claim.start)))
