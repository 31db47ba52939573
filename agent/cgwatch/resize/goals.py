"""From a pod's diagnoses to the values that should cure it."""

from collections.abc import Iterator

from msgspec import Struct

from cgwatch.model.diagnosis import MINOR_SHARE, STARTING, Diagnosis
from cgwatch.model.field import Field
from cgwatch.model.pod import Pod
from cgwatch.model.verification import name_of, show_amount
from cgwatch.recommend.bounds import Bounds, most_allowed
from cgwatch.recommend.merge import is_resize_of
from cgwatch.resize.reading import Reading
from cgwatch.rules.resize import NAMED_FIELDS, Slot, amount_of, values_of

USUAL_TARGET_SHARE = 0.05
_CURED_OF_PRESENT = 1 / 5
_MOST_OF_FIRST = 2


class Goal(Struct, frozen=True, kw_only=True):
    """One value to raise. Amounts are millicores or bytes."""

    container: str  # whose stall it cures
    slot: Slot
    present: int
    first: int  # the advised value
    most: int
    stall_share: float | None  # None where there is no stall to go by, as for an OOM kill
    target_share: float
    narrows: bool  # lower values are worth trying

    @property
    def field(self) -> Field:
        return self.slot[1]


def goals_of(
    pod: Pod, reading: Reading, bounds: Bounds, replicas: int, target_share: float | None, only: str | None
) -> tuple[list[Goal], list[str]]:
    """The goals, and a sentence for each problem that no resize of this pod would cure."""
    goals: dict[Slot, Goal] = {}
    others = []
    for name, diagnosis in _problems(reading, only, target_share):
        wish = _advised(diagnosis)
        if diagnosis.excuse == STARTING:
            others.append(f"{name} is starting, so its stall does not show what it needs. Try again later.")
        elif wish is None:
            fix = diagnosis.fix
            others.append(
                f"{name}: {diagnosis.message} {fix.text if fix else ''} {(fix and fix.command) or ''}".strip()
            )
        elif isinstance(goal := _goal(pod, reading, name, diagnosis, wish, bounds, replicas, target_share), str):
            others.append(goal)
        elif goal and (goal.slot not in goals or goals[goal.slot].first < goal.first):
            goals[goal.slot] = goal
    return list(goals.values()), others


def _problems(reading: Reading, only: str | None, target_share: float | None) -> Iterator[tuple[str, Diagnosis]]:
    for name, container in reading.containers.items():
        for each in container.diagnoses if only in (None, name) else ():
            misses_target = target_share is not None and (each.stall_share or 0.0) > target_share
            if each.reason and not each.muted and (each.severity or misses_target):
                yield name, each


def _advised(diagnosis: Diagnosis) -> tuple[Slot, int] | None:
    fix = diagnosis.advice.lasting if diagnosis.advice else None
    if fix is None or fix.action is None or not is_resize_of(fix, diagnosis.subject):
        return None
    edit = next(each for each in fix.action.edits if not each.follows)
    return (edit.container, NAMED_FIELDS[edit.field]), amount_of(edit) or 0


def _goal(
    pod: Pod,
    reading: Reading,
    name: str,
    diagnosis: Diagnosis,
    wish: tuple[Slot, int],
    bounds: Bounds,
    replicas: int,
    target_share: float | None,
) -> Goal | str | None:
    """A sentence if it cannot be tried; None if the target is met already."""
    (slot, advised), field = wish, wish[0][1]
    present = values_of(pod).get(slot, 0)
    is_stall = diagnosis.reason in ("CPUThrottled", "CPUContended", "MemoryStalled")
    stall_share = reading.containers[name].stall.get(field) if is_stall else None
    if is_stall and stall_share is None:
        return f"The stall of {name} could not be measured, so a cure could not be proved."
    target = _default_target(field, stall_share or 0.0) if target_share is None else target_share
    if advised <= present or (stall_share is not None and stall_share <= target):
        return None
    limit_millicores = values_of(pod).get((slot[0], "cpu-limit"))
    most = advised if stall_share is None else highest_to_try(field, advised, limit_millicores, reading.cpu_count)
    most, why = most_allowed(pod, slot, most, bounds, replicas)
    if most <= present:
        return f"{name} needs a {name_of(field)} of {show_amount(field, advised)}, but {why}."
    return Goal(
        container=name,
        slot=slot,
        present=present,
        first=min(advised, most),
        most=most,
        stall_share=stall_share,
        target_share=target,
        narrows=diagnosis.cause != "spikes" or target_share is not None,  # a short trial may see no spike
    )


def highest_to_try(field: Field, advised: int, limit_millicores: int | None, cpu_count: int | None) -> int:
    """For when the advised value misses the target. A request stays within one core, which any program can use."""
    most = _MOST_OF_FIRST * advised
    if field == "cpu-limit" and cpu_count:
        most = min(most, 1000 * cpu_count)
    elif field == "cpu-request":
        most = min(most, 1000, limit_millicores or most)
    return max(advised, most)


def _default_target(field: Field, stall_share: float) -> float:
    """A fifth of the stall. For a limit at most 5%; on a busy node everybody waits a little, whatever the request."""
    fifth = max(MINOR_SHARE, stall_share * _CURED_OF_PRESENT)
    return fifth if field == "cpu-request" else min(fifth, USUAL_TARGET_SHARE)
