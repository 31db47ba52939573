"""The question before a run acts, and its ending, both worked out from the state of its pods."""

import math
from collections.abc import Iterator, Sequence

from cgwatch.model.action import Edit
from cgwatch.model.field import resource_of
from cgwatch.model.pod import Pod
from cgwatch.recommend.gate import is_running
from cgwatch.resize import changes, harm, record
from cgwatch.resize.goals import Cure
from cgwatch.resize.member import Member
from cgwatch.resize.order import Order
from cgwatch.resize.reading import stall_of, use_of
from cgwatch.resize.result import Ending, Goal, Note, Outcome, Proposal
from cgwatch.resize.search import MOST_TRIALS

_LANDING_S = 4.0  # to predict, write and land one resize, for the estimate
_REPLICA_MARGIN = 0.05  # a replica's load differs a little from that of the pod which the value was fitted to


def _names(members: Sequence[Member]) -> tuple[str, ...]:
    return tuple(each.pod.name for each in members)


def _troubles(members: Sequence[Member]) -> list[Note]:
    """Return why pods lack the change or their old values. A pod that is gone lacks nothing."""
    notes = (note for each in members for note in (each.trouble, each.leftover) if note)
    return [each for each in notes if each.code != "deleted"]


def proposal(
    first: Member, others: Sequence[Member], goals: tuple[Goal, ...], notes: Sequence[Note], order: Order, batch: int
) -> Proposal:
    """Return what to ask before the first change."""
    adjusts = not first.restarts and any(each.is_searched for each in goals)
    trial_s, trials = order.duration_s + _LANDING_S, 1 + math.ceil(len(others) / batch)
    return Proposal(
        pods=_names([first, *others]),
        edits=first.edits,
        goals=goals,
        restarts=first.restarts,
        notes=(*notes, *_growth(first, goals), *_consequences(first, order)),
        duration_s=(trials * trial_s, (trials + MOST_TRIALS * adjusts) * trial_s),
        template=changes.template_fix(first.pod, first.edits),
    )


def _consequences(first: Member, order: Order) -> Iterator[Note]:
    requests = {each.name for each in first.edits if each.section == "requests"}
    if order.hpa_resources is None and requests:
        yield Note("hpa-unknown")
    for resource in sorted({each.name for each in first.edits} & (order.hpa_resources or set())):
        yield Note("hpa-request" if resource in requests else "hpa-limit", detail=resource)
    for (level, field), (old, new) in first.moves.items():
        if field == "memory-limit" and new > old and not first.restarts:
            keeps = first.seen is not None and first.seen.keeps_memory_limits
            yield Note("memory-cannot-return" if keeps else "memory-may-not-return", container=level or "")
        for name, reading in first.before.items():
            if level in (None, name) and resource_of(field) not in map(resource_of, reading.stall):
                yield Note("stall-unknown", container=name, detail=resource_of(field))


def _growth(first: Member, goals: Sequence[Goal]) -> Iterator[Note]:
    for goal in (each for each in goals if each.buys_s):
        yield Note("leak" if goal.is_leak else "growing", first.pod.name, goal.container, figures=(goal.buys_s or 0.0,))


def takeover(members: Sequence[Member], resumes: bool, order: Order) -> Proposal:
    """Return what to ask before the unfinished change of a dead run is tried again, or else taken back."""
    notes = [Note("resumed" if resumes else "abandoned")]
    for each in members:
        edits = changes.made(each.pod, each.start) if resumes else record.edits_to(each.pod, each.start)
        notes.append(Note("change", each.pod.name, edits=edits))
    return Proposal(
        pods=_names(members), notes=tuple(notes), duration_s=(order.duration_s * resumes + _LANDING_S, None)
    )


def undo_proposal(pods: Sequence[Pod], order: Order) -> Ending | Proposal:
    due, troubles = [], []
    for pod in pods:
        values = changes.undo_values(pod, order.may_restart)
        if isinstance(values, Note):
            troubles.append(values)
        elif values:
            due.append(Note("change", pod.name, edits=record.edits_to(pod, values)))
    if not due:
        return Ending("not-restored", notes=tuple(troubles)) if troubles else Ending("nothing-to-do", Note("no-record"))
    return Proposal(pods=tuple(each.pod for each in due), notes=(*due, *troubles))


def no_pod(members: Sequence[Member]) -> Ending:
    """Return the ending for when no pod is left to try first."""
    if (troubles := _troubles(members)) and all(each.code == "unproved" for each in troubles):
        return Ending("not-proved", Note("has-values"), tuple(troubles))
    if troubles:
        is_blind = all(each.code == "agent-lost" for each in troubles)
        return Ending("cut-short" if is_blind else "refused", troubles[0], tuple(troubles[1:]))
    if waiting := [each.note("not-running") for each in members if each.phase == "queued"]:
        return Ending("refused", waiting[0], tuple(waiting[1:]))
    if not (pods := [each.pod for each in members if not each.is_lost]):
        return Ending("refused", Note("no-pod"))
    return Ending("nothing-to-do", Note("has-values"), template=changes.earlier_template_fix(pods[0]))


def no_cure(first: Member, cure: Cure, members: Sequence[Member]) -> Ending:
    """Return the ending for a first pod that has no goal."""
    pod, notes = first.pod, (*cure.notes, *_troubles(members))
    is_down = not is_running(first.seen.pod if first.seen else pod)
    if cure.for_template:
        template = changes.template_fix(pod, changes.to_values(pod, cure.for_template, pod))
        return Ending("needs-template", first.note("not-running" if is_down else "starting"), notes, template=template)
    if is_down or cure.notes:
        return Ending("refused", first.note("not-running" if is_down else "no-resize"), notes)
    if not first.before or not all(each.stall for each in first.before.values()):
        return Ending("cut-short", first.note("unmeasured"))
    return Ending("nothing-to-do", first.note("no-stall"), notes, template=changes.earlier_template_fix(pod))


def refusal(pod: Pod, why: Note, edits: tuple[Edit, ...]) -> Ending:
    if why.code in ("agent-lost", "api-lost"):
        return Ending("cut-short", why)
    template = None if why.code in ("capped", "resized-by-other") else changes.template_fix(pod, edits)
    return Ending("needs-template" if why.code == "not-running" else "refused", why, edits=edits, template=template)


def cut_short(why: Note, members: Sequence[Member], cause: Note | None) -> Ending:
    causes = dict.fromkeys(filter(None, (cause, *(each.harm for each in members))))
    return Ending("cut-short", why, tuple(causes), _names([each for each in members if each.is_touched]))


def taken_back(members: Sequence[Member], cause: Note | None) -> Ending:
    """Return the ending of a rollback, or without a cause that of an undo."""
    leftovers = [each.leftover for each in members if each.leftover]
    leftovers += _troubles([each for each in members if each.is_lost and (each.is_touched or each.inherited)])
    harms = [each.harm for each in members if each.harm and each.harm != cause]
    back = [each for each in members if each.is_going_back and not each.leftover and not each.is_lost]
    outcome: Outcome = "not-restored" if leftovers else "rolled-back" if cause else "done"
    if cause and not any(each.is_touched for each in members):
        outcome = "cut-short" if cause.code in ("api-lost", "agent-lost") else "refused"
    elif cause and cause.code in ("other-run", "resized-by-other") and not any(each.leftover for each in members):
        outcome = "stopped"
    notes = tuple(each for each in dict.fromkeys((*harms, *leftovers)) if each != cause)
    return Ending(outcome, cause, notes, tuple(each.pod for each in leftovers) if cause else _names(back), _names(back))


def finished(
    first: Member,
    members: Sequence[Member],
    goals: Sequence[Goal],
    doubt: Note | None,
    remarks: Sequence[Note],
    now_s: float,
) -> Ending:
    """Return the ending of a run whose change stays. With a `doubt`, no trial showed that the cure works."""
    changed, troubles = [each for each in members if each.has_change], _troubles(members)
    shortfalls = [*troubles, *_growth(first, goals), *(note for each in changed for note in _heaps_left_behind(each))]
    shortfalls += [] if doubt else missed_targets(first, [first, *changed], goals)
    outcome: Outcome = "not-proved" if doubt else "partial" if shortfalls else "done"
    if any(each.leftover for each in members):
        outcome = "not-restored"
    elif not changed or any(each.code == "resized-by-other" for each in troubles):
        outcome = "stopped"
    edits = changes.made(first.pod, first.start)
    notes = [*shortfalls, *remarks, *_headroom(first, goals, now_s), *([] if changed else [first.note("deleted")])]
    return Ending(
        outcome,
        notes=tuple(dict.fromkeys((*filter(None, [doubt or first.doubt]), *notes))),
        pods=_names(changed),
        edits=edits,
        stalls=() if doubt or first.doubt else harm.stalls(first.before, first.reading, first.moves),
        template=changes.template_fix(first.pod, edits) if edits and outcome in ("done", "partial") else None,
        goals=tuple(goals),
    )


def missed_targets(first: Member, members: Sequence[Member], goals: Sequence[Goal]) -> Iterator[Note]:
    for goal in (each for each in goals if each.stall_share is not None):
        for member in members:
            share = stall_of(member.reading, goal.container, goal.field)
            most = goal.target_share if member is first else goal.target_share + _REPLICA_MARGIN
            if share is None or share > most:
                yield Note("target-missed", member.pod.name, goal.container, goal.cap, (goal.target_share,))


def _heaps_left_behind(member: Member) -> Iterator[Note]:
    for each in harm.heap_findings(member.baseline, member.seen) if member.baseline and member.seen else ():
        if each.resource == "memory":
            yield member.note("heap-stays", f"{each.message} {each.fix.text if each.fix else ''}".strip())


def _headroom(first: Member, goals: Sequence[Goal], now_s: float) -> Iterator[Note]:
    """Yield what is proved of a memory limit that was raised with no stall to go by."""
    for goal in (each for each in goals if each.stall_share is None and each.field == "memory-limit"):
        if (used_bytes := use_of(first.reading, goal.container, "memory")) is not None:
            figures = used_bytes, goal.first, min(now_s, first.seen_s) - first.landed_s
            yield Note("headroom", first.pod.name, goal.container, figures=figures)
