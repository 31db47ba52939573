"""What a fix says before it asks, as it goes, and at its end."""

from collections.abc import Iterator, Sequence

from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.field import Field, resource_of
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Pod
from cgwatch.model.text import counted, format_share
from cgwatch.model.verification import name_of, show_amount
from cgwatch.resize.changes import describe, earlier_template_fix
from cgwatch.resize.goals import Goal
from cgwatch.resize.reading import Reading, stall_of
from cgwatch.resize.result import Outcome, Result, Stall
from cgwatch.rules.resize import values_of

_STALLS: dict[Field, str] = {
    "cpu-limit": "throttled",
    "cpu-request": "waiting for a CPU",
    "memory-limit": "waiting for memory",
}


def no_cure(pod: Pod, reading: Reading, problems: Sequence[str]) -> Result:
    """For a pod with no goal. What is wrong and cannot be resized away is `refused`. Raises UserError."""
    down = [each.name for each in pod.containers if each.role in ("app", "sidecar") and each.state != "running"]
    if down:
        fixes = [each.fix for each in reading.findings if each.fix and each.subject.container in down]
        template = next((each for each in fixes if each.action and each.action.kind == "edit-template"), None)
        message = f"{pod.name} cannot be resized in place while {', '.join(down)} is not running. `explain` says why."
        return Result("refused", message, template=template)
    if problems:
        return Result("refused", " ".join([f"No resize of {pod.name} would cure it.", *problems]))
    if not reading.containers or not all(each.stall for each in reading.containers.values()):
        raise UserError(f"the stall of {pod.name} could not be measured")
    return Result("nothing-to-do", f"{pod.name} has no stall that needs a resize.", template=earlier_template_fix(pod))


def proposal(before: Reading, edits: Sequence[Edit], goals: Sequence[Goal], pods: int, restarts: bool) -> Iterator[str]:
    yield f"Change: {describe(edits)}. It would land, with {'a' if restarts else 'no'} restart."
    for goal in goals:
        if goal.stall_share is None:
            yield f"  {goal.container} is short of memory. There is no stall to measure, so only harm is watched for."
            continue
        line = (
            f"  {goal.container} is {_STALLS[goal.field]} {format_share(goal.stall_share)} of the time."
            f" That should fall to {format_share(goal.target_share)} or less."
        )
        if not restarts and (goal.narrows or goal.most > goal.first):
            most = show_amount(goal.field, goal.most)
            line += f" The {name_of(goal.field)} is then adjusted to the smallest that does it, at most {most}."
        yield line
    for edit in edits if not goals else ():
        unmeasured = (
            name
            for name, each in before.containers.items()
            if edit.container in (None, name) and not any(resource_of(field) == edit.name for field in each.stall)
        )
        yield from (
            f"  The {edit.name} stall of {name} cannot be measured here." for name in unmeasured if not edit.follows
        )
    others = f", then {counted(pods - 1, 'other pod')}" if pods > 1 else ""
    yield f"  {before.pod.name if before.pod else ''} goes first{others}. If it does harm, the old values are put back."


def _changed_stalls(before: Reading, after: Reading) -> Iterator[Stall]:
    """Those of each container and resource with a value that changed."""
    old, new = (values_of(each.pod) if each.pod else {} for each in (before, after))
    changed = {(level, resource_of(field)) for (level, field), value in new.items() if value != old.get((level, field))}
    for name in before.containers:
        for field in _STALLS:
            if changed & {(name, resource_of(field)), (None, resource_of(field))}:
                then, now = (stall_of(each, name, field) for each in (before, after))
                yield Stall(name, field, then and round(then, 4), now and round(now, 4))


def stalls(before: Reading, after: Reading) -> str:
    """`throttled 80% to 1.2%, waiting for a CPU 0% to 3.0%`. A stall that stayed at zero is left out."""
    changed = list(_changed_stalls(before, after))
    parts = [
        f"{f'{each.container} ' * (len(before.containers) > 1)}{_STALLS[each.value]}"
        f" {format_share(each.before_share)} to {format_share(each.after_share)}"
        for each in [each for each in changed if each.before_share != 0 or each.after_share != 0] or changed[:1]
    ]
    return ", ".join(parts) or "no harm seen"


def stopped(why: str, changed: Sequence[str]) -> Result:
    left = f"`fix --undo` restores what is still ours of {', '.join(changed)}." if changed else "Nothing was changed."
    return Result("stopped", f"Stopped, because {why}. {left}", tuple(changed))


def finished(
    before: Reading,
    after: Reading,
    edits: Sequence[Edit],
    changed: Sequence[str],
    missed: Sequence[Goal],
    left_out: Sequence[str],
    template: Fix,
) -> Result:
    sentences = [f"Resized {counted(len(changed), 'pod')}: {describe(edits)}; {stalls(before, after)}."]
    sentences += [f"{each.container} still misses the target of {format_share(each.target_share)}." for each in missed]
    outcome: Outcome = "partial" if missed or left_out else "done"
    message = " ".join([*sentences, *left_out])
    return Result(outcome, message, tuple(changed), tuple(_changed_stalls(before, after)), template)
