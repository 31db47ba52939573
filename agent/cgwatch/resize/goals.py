"""From a pod's diagnoses to the recommended values that should cure it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cgwatch.model.diagnosis import STARTING, Diagnosis
from cgwatch.model.field import Field
from cgwatch.model.need import Recommendation, Refusal
from cgwatch.recommend import words
from cgwatch.recommend.constraints import Constraints
from cgwatch.recommend.decide import recommend
from cgwatch.recommend.gate import is_running
from cgwatch.recommend.merge import is_resize_of
from cgwatch.recommend.policy import target_share
from cgwatch.resize import record
from cgwatch.resize.order import Order
from cgwatch.resize.reading import Reading, Sighting, stall_of
from cgwatch.resize.result import Goal, Note
from cgwatch.rules.resize import Slot, values_of

_MOST_OF_FIRST = 2
_STALL_REASONS = ("CPUThrottled", "CPUContended", "MemoryStalled")


class Cure(NamedTuple):
    goals: tuple[Goal, ...]
    notes: tuple[Note, ...]  # one for each problem that no goal is for
    for_template: dict[Slot, int]  # the values for containers that are down or starting, which cannot be tried


def cure_of(
    seen: Sighting, reading: Reading, constraints: Constraints, order: Order, agreed: Sequence[Goal] | None = None
) -> Cure:
    """Return the cure for the pod of `constraints`. It stays within the goals that were `agreed` for another pod."""
    goals: dict[Slot, Goal] = {}
    for_template: dict[Slot, int] = {}
    notes, pod = [], seen.pod.name
    settled = record.before_proved_fix(seen.pod) if order.is_for_template else {}
    for name, diagnosis in _problems(seen, order):
        level, result = _recommended(diagnosis, constraints)
        if result is None:
            fix = diagnosis.fix
            said = f"{diagnosis.message} {fix.text if fix else ''} {(fix and fix.command) or ''}".strip()
            notes.append(Note("starting" if diagnosis.excuse == STARTING else "no-cure", pod, name, said))
            continue
        field, is_stall = result.need.field, diagnosis.reason in _STALL_REASONS
        stall_share = stall_of(reading, name, field) if is_stall else None
        if isinstance(result, Refusal):
            notes += [Note("no-cure", pod, name, f"{diagnosis.message} {words.remarks(result)}")]
        elif diagnosis.excuse == STARTING or not is_running(seen.pod):
            for_template[level, field] = max(result.value, for_template.get((level, field), 0))
            notes.append(Note("finding", pod, name, f"{diagnosis.message} {words.remarks(result)}".strip()))
        elif is_stall and stall_share is None:
            notes.append(Note("unmeasured", pod, name))
        elif stall_share is None or _is_too_much(stall_share, field, (level, field) in settled, order):
            goal = _goal(seen, name, diagnosis, result, replace(constraints, container=level), stall_share, order)
            goals[goal.slot] = max(goal, goals.get(goal.slot, goal), key=lambda each: each.first)
    if agreed is not None:
        pairs = ((goals[each.slot], each.most) for each in agreed if each.slot in goals)
        goals = {own.slot: replace(own, first=min(own.first, most), most=min(own.most, most)) for own, most in pairs}
    return Cure(tuple(each for each in goals.values() if each.first > each.present), tuple(notes), for_template)


def _is_too_much(stall_share: float, field: Field, is_settled: bool, order: Order) -> bool:
    """Return whether a stall calls for a raise. A value that a fix has settled is held only to the loosest target.

    The default target is a part of the present stall, so otherwise each run would undercut the one before.
    """
    return stall_share > target_share(field, 1.0 if is_settled else stall_share, order.target_share)


def _problems(seen: Sighting, order: Order) -> Iterator[tuple[str, Diagnosis]]:
    for name, diagnoses in seen.diagnoses.items():
        for each in diagnoses if order.container in (None, name) else ():
            misses_target = order.target_share is not None and (each.stall_share or 0.0) > order.target_share
            if each.reason and not each.muted and (each.severity or misses_target):
                yield name, each


def _recommended(diagnosis: Diagnosis, constraints: Constraints) -> tuple[str | None, Recommendation | Refusal | None]:
    """Return the level whose value the advice raises, and that advice held to the namespace's bounds as well."""
    advice = diagnosis.advice
    if advice is None or not isinstance(advised := advice.result, Recommendation):
        return None, None
    if advice.lasting.action is None or not is_resize_of(advice.lasting, diagnosis.subject):
        return None, None
    level = next(each for each in advice.lasting.action.edits if not each.follows).container
    constraints = replace(constraints, container=level)
    if constraints.cap_on(advised.need.field, advised.value):
        return level, recommend(advised.need, constraints)
    return level, advised


def _goal(
    seen: Sighting,
    name: str,
    diagnosis: Diagnosis,
    first: Recommendation,
    constraints: Constraints,
    stall_share: float | None,
    order: Order,
) -> Goal:
    need, most, cap = first.need, first.value, words.remarks(first) if first.cap else ""
    if stall_share is not None and not first.cap and not need.growth_bytes_per_s:
        limit_millicores = values_of(seen.pod).get((constraints.container, "cpu-limit"))
        highest = highest_to_try(need.field, first.value, limit_millicores, seen.cpu_count)
        if isinstance(result := recommend(replace(need, at_least=highest, at_most=None), constraints), Recommendation):
            most = max(most, min(highest, result.value))
            cap = f"It may need more, but {result.cap.text}." if result.cap else ""
    return Goal(
        container=name,
        slot=(constraints.container, need.field),
        reason=str(diagnosis.reason),
        cause=diagnosis.label or need.cause,
        present=first.present or 0,
        first=first.value,
        most=most,
        stall_share=stall_share,
        target_share=target_share(need.field, stall_share or 0.0, order.target_share),
        # A short trial may see no spike, and says nothing of a memory use that grows.
        narrows=stall_share is not None
        and not need.growth_bytes_per_s
        and (diagnosis.cause != "spikes" or order.target_share is not None),
        cap=cap,
        buys_s=first.buys_s,
        is_leak=need.cause == "leak",
    )


def highest_to_try(field: Field, advised: int, limit_millicores: int | None, cpu_count: int | None) -> int:
    """Return how far to go if the advised value misses the target. A request stays within one core and the limit."""
    most = _MOST_OF_FIRST * advised
    if field == "cpu-limit" and cpu_count:
        most = min(most, 1000 * cpu_count)
    elif field == "cpu-request":
        most = min(most, 1000, limit_millicores or most)
    return max(advised, most)
