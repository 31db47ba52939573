"""The edits for each pod and for the template, and why some must not be made in place."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from cgwatch.model.action import EDIT_TEMPLATE, Action, Edit
from cgwatch.model.errors import UserError
from cgwatch.model.field import is_limit
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Pod
from cgwatch.model.verification import Landing
from cgwatch.recommend.bounds import violation
from cgwatch.recommend.change import is_sized_by_vpa
from cgwatch.recommend.gate import is_running
from cgwatch.recommend.render import fix_of
from cgwatch.resize import harm, record
from cgwatch.resize.order import Change, Order
from cgwatch.resize.reading import Reading, Sighting, stall_of
from cgwatch.resize.result import Note
from cgwatch.resize.steps import Outlook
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


class UnfitError(Exception):
    """The pod cannot take a change."""

    def __init__(self, note: Note) -> None:
        self.note = note


def _slot(edit: Edit) -> Slot:
    return edit.container, NAMED_FIELDS[edit.field]


def _moving(pod: Pod, edits: Iterable[Edit]) -> tuple[Edit, ...]:
    present = values_of(pod)
    return tuple(edit for edit in edits if amount_of(edit) != present.get(_slot(edit)))


def _require_containers(pod: Pod, names: Iterable[str | None]) -> None:
    for name in names:
        if name is not None and container_named(pod, name) is None:
            raise UnfitError(Note("no-container", pod.name, name))


def to_values(start: Pod, values: Mapping[Slot, int], pod: Pod) -> tuple[Edit, ...]:
    """Return the edits that make `pod` what `start` would be with these values. Those of earlier trials move back."""
    goal = values_of(pod_after(start, valid_edits(start, values)))
    return record.edits_to(pod, dict.fromkeys(values_of(pod), 0) | goal)


def made(pod: Pod, start: Mapping[Slot, int]) -> tuple[Edit, ...]:
    """Return the edits that took the pod from the values of `start` to its present ones."""
    return tuple(
        replace(back, value=back.before, before=None if start.get(_slot(back)) == 0 else back.value)
        for back in record.edits_to(pod, start)
    )


def at_least(values: Mapping[Slot, int]) -> Change:
    """Return the change that gives a cure to a replica. One that has more keeps it."""

    def change(pod: Pod) -> tuple[Edit, ...]:
        _require_containers(pod, (name for name, _ in values))
        present = values_of(pod)
        lacking = {slot: value for slot, value in values.items() if present.get(slot, 0) < value}
        return _moving(pod, valid_edits(pod, lacking)) if lacking else ()

    return change


def as_wished(container: str | None, wishes: dict[str, int]) -> Change:
    """Return the change for `--set`, which reads as `verify --plan` does."""

    def change(pod: Pod) -> tuple[Edit, ...]:
        _require_containers(pod, [container])
        try:
            return propose(pod, container, wishes).edits
        except UserError as error:
            raise UnfitError(Note("unclear-container", pod.name, detail=str(error))) from error

    return change


def as_advised(edits: Sequence[Edit]) -> Change:
    """Return the change for the output of `rightsize`, which holds only for the values that it was made for."""

    def change(pod: Pod) -> tuple[Edit, ...]:
        _require_containers(pod, (each.container for each in edits))
        found = []
        for edit in _moving(pod, edits):
            field = NAMED_FIELDS[edit.field]
            own = edit_of(pod, container_named(pod, edit.container), field, amount_of(edit), edit.follows)
            if own.before != edit.before:
                raise UnfitError(Note("out-of-date", pod.name, edits=(edit, own)))
            found.append(own)
        return tuple(found)

    return change


def forbidden(seen: Sighting, pod: Pod, edits: tuple[Edit, ...], order: Order, replicas: int) -> Note | None:
    """Return why these edits must not be tried on so many running pods, whatever their nodes would say."""
    if why := violation(pod, pod_after(pod, edits), order.bounds, replicas):
        return Note("capped", pod.name, detail=why)
    if not is_running(seen.pod):
        return Note("not-running", pod.name)
    for edit in edits:
        if edit.value is None or (edit.before is None and is_limit(NAMED_FIELDS[edit.field])):
            return Note("removes-value" if edit.value is None else "adds-limit", pod.name, edits=(edit,))
        if edit.container and _vpa_sets(pod, edit.container, edit.name, order):
            return Note("vpa", pod.name, edit.container, edit.name)
    return Note("resize-unfinished", pod.name) if seen.pod.resize else None


def _vpa_sets(pod: Pod, container: str, resource: str, order: Order) -> bool:
    if order.vpa_sets is None:
        return is_sized_by_vpa(pod, container, resource)
    return (container, resource) in order.vpa_sets


def obstacle(pod: Pod, before: Reading, moves: harm.Moves, outlook: Outlook, order: Order) -> Note | None:
    """Return why a resize with this outlook must not be made."""
    for name, field in harm.cuts(before, moves):
        if field != "memory-limit" and stall_of(before, name, field) is None:  # some kernels show none for memory
            return Note("unmeasured", pod.name, name)
    if outlook.outcome == "restart" and not order.may_restart:
        return Note("needs-restart", pod.name, detail=outlook.detail)
    if outlook.outcome == "not-landed":
        return Note("not-running", pod.name)
    return None if outlook.outcome in ("landed", "restart") else Note("would-not-land", pod.name, detail=outlook.detail)


def failed_landing(pod: Pod, landing: Landing) -> Note | None:
    """Return why there is no use in waiting for the pod's resize, if that is so."""
    for each in pod.resize:
        if each.state in ("deferred", "infeasible") and each.observed_generation in (None, pod.generation):
            return Note(each.state, pod.name, detail=each.message)
    return Note("not-landed", pod.name, detail=landing.message) if landing.outcome == "failed" else None


def is_ready(pod: Pod) -> bool:
    return all(each.ready for each in pod.containers if each.role in ("app", "sidecar"))


def lowered_memory(pod: Pod, edits: Sequence[Edit]) -> set[str | None]:
    """Return the levels whose memory limit these edits lower."""
    present = values_of(pod)
    limits = (each for each in edits if each.field == "limits.memory")
    return {each.container for each in limits if (amount_of(each) or 0) < present[each.container, "memory-limit"]}


def undo_values(pod: Pod, may_restart: bool) -> dict[Slot, int] | Note | None:
    """Return the values from before the first fix, or why they cannot be restored. None if it has had no fix."""
    try:
        found = record.read(pod)
    except ValueError as error:
        return Note("damaged-record", pod.name, detail=str(error))
    if found is None:
        return None
    values = record.to_slots(found.before)
    edits = record.edits_to(pod, values)
    if record.live(pod) is None:
        return Note("resized-by-other", pod.name) if edits else None
    restarts = any(
        each.name in own.restart_on_resize for each in edits if (own := container_named(pod, each.container))
    )
    return Note("needs-restart", pod.name) if restarts and not may_restart else values


def can_resume(pod: Pod, claim: record.Hold, change: Change | None) -> bool:
    """Return whether a dead run was trying on this pod what this run is asked for."""
    if claim.phase == "back" or claim.baseline is None or bool(claim.goals) != (change is None):
        return False
    try:
        return change is None or not change(pod)
    except UnfitError:
        return False


def is_unproved(pod: Pod) -> bool:
    """Return whether a fix left its present values without proving them."""
    found = record.live(pod)
    return found is not None and (record.is_unfinished(pod, found.claim) if found.claim else found.proved is False)


def template_fix(pod: Pod, edits: Sequence[Edit]) -> Fix:
    """Return the edits for the template, each request beside its limit, since one may default to the other."""
    present, whole = values_of(pod), {(edit.container, edit.field): edit for edit in edits}
    for edit in edits:
        for field in request_and_limit(edit.name):
            if (value := present.get((edit.container, field))) is not None:
                kept = edit_of(pod, container_named(pod, edit.container), field, value, follows=True)
                whole.setdefault((kept.container, kept.field), kept)
    return fix_of(Action(EDIT_TEMPLATE, target_of(pod), tuple(whole.values())))


def earlier_template_fix(pod: Pod) -> Fix | None:
    """Return the template's change for the values that an earlier fix proved on this pod."""
    edits = made(pod, record.before_proved_fix(pod))
    return template_fix(pod, edits) if edits else None
