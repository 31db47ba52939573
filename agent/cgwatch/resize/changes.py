"""The edits for each pod and for the template, and why some cannot be made in place."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from cgwatch.model.action import EDIT_TEMPLATE, Action, Edit
from cgwatch.model.errors import UserError
from cgwatch.model.field import is_limit
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Pod
from cgwatch.model.verification import name_of, show_amount
from cgwatch.recommend.change import is_sized_by_vpa
from cgwatch.recommend.render import fix_of
from cgwatch.resize import record
from cgwatch.rules.resize import (
    NAMED_FIELDS,
    Slot,
    amount_of,
    container_named,
    edit_of,
    pod_after,
    request_and_limit,
    target_of,
    valid_edits,
    values_of,
)
from cgwatch.rules.wishes import propose

Change = Callable[[Pod], tuple[Edit, ...]]
"""The edits that a pod still needs. Raises UserError if it cannot take them."""


def _moving(pod: Pod, edits: Iterable[Edit]) -> tuple[Edit, ...]:
    present = values_of(pod)
    return tuple(edit for edit in edits if amount_of(edit) != present.get((edit.container, NAMED_FIELDS[edit.field])))


def _require_containers(pod: Pod, names: Iterable[str | None]) -> None:
    for name in names:
        if name is not None and container_named(pod, name) is None:
            raise UserError(f"{pod.name} has no container {name}")


def to_values(start: Pod, values: Mapping[Slot, int], pod: Pod) -> tuple[Edit, ...]:
    """From `pod` to what `start` would be with these values, so that what moved with an earlier trial moves back."""
    goal = values_of(pod_after(start, valid_edits(start, values)))
    gained = {slot: 0 for slot in values_of(pod) if slot not in goal}
    edits = (
        edit_of(pod, container_named(pod, name), field, value, follows=(name, field) not in values)
        for (name, field), value in goal.items()
    )
    return _moving(pod, edits) + record.edits_back(pod, gained)


def at_least(values: Mapping[Slot, int]) -> Change:
    """A replica that has more than the cure keeps it."""

    def change(pod: Pod) -> tuple[Edit, ...]:
        _require_containers(pod, (name for name, _ in values))
        present = values_of(pod)
        lacking = {slot: value for slot, value in values.items() if present.get(slot, 0) < value}
        return _moving(pod, valid_edits(pod, lacking))

    return change


def as_wished(container: str | None, wishes: dict[str, int]) -> Change:
    """For `--set`, which reads as `verify --plan` does."""

    def change(pod: Pod) -> tuple[Edit, ...]:
        _require_containers(pod, [container])
        return propose(pod, container, wishes).edits

    return change


def as_advised(edits: Sequence[Edit]) -> Change:
    """For the output of `rightsize`, which holds only while a pod has the values that it was made for."""

    def change(pod: Pod) -> tuple[Edit, ...]:
        _require_containers(pod, (each.container for each in edits))
        found = []
        for edit in _moving(pod, edits):
            field = NAMED_FIELDS[edit.field]
            own = edit_of(pod, container_named(pod, edit.container), field, amount_of(edit), edit.follows)
            if own.before != edit.before:
                raise UserError(
                    f"the advice is out of date: it is for a {name_of(field)} of {edit.before or 'none'},"
                    f" and {pod.name} has {own.before or 'none'}"
                )
            found.append(own)
        return tuple(found)

    return change


def obstacle(pod: Pod, edits: Iterable[Edit]) -> str | None:
    """Why these edits must not be tried on the running pod, whatever its node would say."""
    if pod.resize:
        return "Its last resize is unfinished: see `verify`, or take it back with `fix --undo`."
    for edit in edits:
        noun = name_of(field := NAMED_FIELDS[edit.field])
        if edit.value is None:
            return f"The API server takes no {noun} off a running pod."
        if edit.before is None and is_limit(field):
            return f"It has no {noun}, and one that is added to a running pod cannot be taken off again."
        if edit.container and is_sized_by_vpa(pod, edit.container):
            return f"A VPA sizes {edit.container}, and would undo this. Change its containerPolicies."
    return None


def template_fix(pod: Pod, edits: Sequence[Edit]) -> Fix:
    """With each request beside its limit, since a template may leave the one to default to the other."""
    present, whole = values_of(pod), {(edit.container, edit.field): edit for edit in edits}
    for edit in edits:
        for field in request_and_limit(edit.name):
            if (value := present.get((edit.container, field))) is not None:
                kept = edit_of(pod, container_named(pod, edit.container), field, value, follows=True)
                whole.setdefault((kept.container, kept.field), kept)
    return fix_of(Action(EDIT_TEMPLATE, target_of(pod), tuple(whole.values())))


def earlier_template_fix(pod: Pod) -> Fix | None:
    """For the values that an earlier fix left on this pod."""
    present, old = values_of(pod), record.old_values(pod) if record.is_ours(pod) else None
    slots = [slot for slot, value in (old or {}).items() if present.get(slot, value) != value]
    edits = [edit_of(pod, container_named(pod, name), field, present[name, field]) for name, field in slots]
    return template_fix(pod, edits) if edits else None


def describe(edits: Iterable[Edit]) -> str:
    """`app: CPU limit 200m to 1, CPU request 200m to 1`."""
    by_level: dict[str, list[str]] = {}
    for edit in sorted(edits, key=lambda edit: (edit.name, edit.follows, edit.field)):
        field, value = NAMED_FIELDS[edit.field], amount_of(edit)
        new = "none" if value is None else show_amount(field, value)
        by_level.setdefault(edit.container or "pod", []).append(f"{name_of(field)} {edit.before or 'none'} to {new}")
    return "; ".join(f"{name}: {', '.join(parts)}" for name, parts in by_level.items())
