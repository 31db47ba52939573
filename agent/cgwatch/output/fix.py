"""What `kubectl cgwatch fix` says before it asks, as it goes, and at its end."""

from collections.abc import Iterable, Iterator, Sequence

from cgwatch.api.fix import FixCure, FixedWorkload, FixNote
from cgwatch.model.action import Edit
from cgwatch.model.field import Field
from cgwatch.model.finding import Fix
from cgwatch.model.pod import Workload
from cgwatch.model.text import counted, format_bytes, format_cores, format_duration, format_share
from cgwatch.model.verification import name_of, show_amount
from cgwatch.output.patches import patch_text
from cgwatch.output.terminal import open_console, text
from cgwatch.resize.result import Code, Ending, Goal, Note, Proposal, Stall
from cgwatch.rules.resize import NAMED_FIELDS

_HEADLINES = {
    "done": ("Done.", "green"),
    "nothing-to-do": ("Nothing to do.", "green"),
    "dry-run": ("Dry run.", ""),
    "declined": ("Not confirmed.", ""),
    "refused": ("Not changed.", "yellow"),
    "needs-template": ("It takes new pods.", "yellow"),
    "partial": ("Partly done.", "yellow"),
    "not-proved": ("Not proved.", "yellow"),
    "rolled-back": ("Failed.", "bold red"),
    "stopped": ("Not finished.", "bold red"),
    "not-restored": ("Not all is restored.", "bold red"),
}
_STALLS: dict[Field, str] = {
    "cpu-limit": "throttled",
    "cpu-request": "waiting for a CPU",
    "memory-limit": "waiting for memory",
}
# `{0}` and so on are the note's figures, each spelled by its entry in _FIGURES.
_SENTENCES: dict[Code, str] = {
    "no-container": "{pod} has no container {container}.",
    "unclear-container": "{pod} is not changed: {detail}.",
    "out-of-date": "The advice is out of date: it was made for {was}, and {pod} has {has}.",
    "capped": "The change is not allowed, because {detail}.",
    "resize-unfinished": "The last resize of {pod} is unfinished: see `verify`, or take it back with `fix --undo`.",
    "removes-value": "The API server takes no {noun} off a running pod such as {pod}.",
    "adds-limit": "{pod} has no {noun}, and one that is added to a running pod cannot be taken off again.",
    "vpa": "A VPA sets the {resource} of {container} in {pod}, and would undo this. Change its containerPolicies.",
    "needs-restart": "This restarts a container of {pod}, by its resizePolicy. Add --allow-restart to consent.",
    "would-not-land": "{pod} cannot be resized in place. {detail}",
    "not-running": "{pod} is not changed, because it is not running, or one of its containers is down.",
    "starting": "{pod} is still starting, so a trial would not show what it needs.",
    "unmeasured": "The stall of {pod} could not be measured, so harm would go unseen.",
    "no-resize": "No resize of {pod} would cure it.",
    "no-cure": "{container}: {detail}",
    "no-stall": "{pod} has no stall that needs a resize.",
    "has-values": "Every pod has these values already.",
    "no-pod": "No pod is running.",
    "no-record": "No pod has a fix to undo.",
    "damaged-record": "{pod} is left alone, because its annotation cgwatch/undo is damaged: {detail}.",
    "not-tried": "{pod} was not tried, and still has its old values.",
    "deleted": "{pod} was deleted.",
    "resized-by-other": "{pod} is left alone, because somebody else resized it.",
    "other-run": "Another run of fix is at work on {pod}.",
    "api-refused": "The API server refuses the change of {pod}: {detail}.",
    "api-lost": "The API server keeps failing{for_pod}: {detail}.",
    "agent-lost": "{pod} cannot be watched, because its agent does not answer{because}.",
    "deferred": "The resize of {pod} did not land: the kubelet calls it deferred. {detail}",
    "infeasible": "The resize of {pod} did not land: the kubelet calls it infeasible. {detail}",
    "not-landed": "The resize of {pod} did not land. {detail}",
    "oom-killed": "A process of {container} in {pod} was OOM-killed.",
    "restarted": "Container {container} of {pod} restarted.",
    "unready": "Container {container} of {pod} is no longer ready.",
    "heap-too-large": "The program in {pod} did not follow. {detail}",
    "stall-rose": "The stall of {container} in {pod} rose from {0} to {1}.",
    "no-gain": "The stall of {container} in {pod} did not fall. {detail}",
    "load-fell": "The load of {pod} fell, from {0} to {1} of CPU, so that trial proves nothing.",
    "abandoned": "An earlier fix was cut short, and its change is not proved. Run this again once it is taken back.",
    "target-missed": "{container} in {pod} still misses the target of {0}. {detail}",
    "leak": "{container} leaks memory. The higher limit is no cure, and buys only about {0}: find the leak.",
    "growing": "The memory of {container} is still growing. If that goes on, the higher limit buys only about {0}.",
    "heap-stays": "The heap in {pod} needs a restart to grow. {detail}",
    "unproved": "An earlier fix left {pod} with values that it did not prove. `fix --undo` takes them back.",
    "memory-kept": "{pod} keeps its higher memory limit, because a lower one might fail or kill it. {detail}",
    "memory-kept-after-kill": "{pod} keeps its higher memory limit, because it was OOM-killed even so.",
    "not-verified": "{pod} has its old spec, but its agent does not answer, so the kernel was not checked.",
    "finding": "{container}: {detail}",
    "change": "{pod}: {edits}.",
    "hpa-request": "An HPA scales on {resource} use as a share of the request. A higher request can make it remove"
    " replicas, and a lower one add them.",
    "hpa-limit": "An HPA scales on {resource} use. If the new limit changes the use, it can add or remove replicas.",
    "hpa-unknown": "You may not list HPAs. If one scales on this request, it will change the number of replicas.",
    "memory-cannot-return": "The memory limit cannot be put back: Kubernetes 1.33 lowers none without a restart.",
    "memory-may-not-return": "The memory limit cannot be put back while the container uses more than the old one.",
    "stall-unknown": "The {resource} stall of {container} cannot be measured here.",
    "resumed": "An earlier fix was cut short. Its trial is finished first, and taken back if it does harm.",
    "waiting": "Another fix has begun on these pods. Waiting up to {0} to see whether it is still at work ...",
    "measuring": "Measuring {pod} ...",
    "landed": "{pod}: the kernel has {edits}.",
    "tried": "{pod}: {stalls}.",
    "taking-back": "Taking it back.",
    "put-back": "{pod}: put back, and the kernel agrees.",
    "headroom": "{container} holds {0} of its new limit of {1}, and was not OOM-killed in {2}.",
}
_FIGURES = {
    "stall-rose": (format_share, format_share),
    "load-fell": (lambda millicores: format_cores(millicores / 1000),) * 2,
    "target-missed": (format_share,),
    "headroom": (lambda size: format_bytes(int(size)),) * 2 + (format_duration,),
}


def sentence(note: Note) -> str:
    spellers = _FIGURES.get(note.code, (format_duration,) * len(note.figures))
    values = [f"a {name_of(NAMED_FIELDS[each.field])} of {each.before or 'none'}" for each in note.edits] or [""]
    return _SENTENCES[note.code].format(
        *(spell(figure) for spell, figure in zip(spellers, note.figures, strict=True)),
        pod=note.pod,
        for_pod=note.pod and f" for {note.pod}",
        container=note.container,
        detail=note.detail if _SENTENCES[note.code].endswith("}") else note.detail.rstrip(".?"),
        because=note.detail and f" ({note.detail})",
        resource=note.detail.replace("cpu", "CPU"),
        noun=name_of(NAMED_FIELDS[note.edits[0].field]) if note.edits else "",
        was=values[0],
        has=values[-1],
        edits=describe(note.edits) or "its old values",
        stalls=_stalls(note.stalls) or "no harm seen",
    ).strip()  # fmt: skip


def describe(edits: Iterable[Edit]) -> str:
    """Return words such as `app: CPU limit 200m to 1, CPU request 200m to 1`."""
    by_level: dict[str, list[str]] = {}
    for edit in sorted(edits, key=lambda edit: (edit.name, edit.field)):
        noun = name_of(NAMED_FIELDS[edit.field])
        by_level.setdefault(edit.container or "pod", []).append(
            f"{noun} {edit.before or 'none'} to {edit.value or 'none'}"
        )
    return "; ".join(f"{name}: {', '.join(parts)}" for name, parts in by_level.items())


def _stalls(stalls: Sequence[Stall]) -> str:
    """Return words such as `throttled 80% to 1.2%`. A stall that stayed at zero shows nothing, and is left out."""
    has_several = len({each.container for each in stalls}) > 1
    return ", ".join(
        f"{f'{each.container} ' * has_several}{_STALLS[each.value]}"
        f" {format_share(each.before_share)} to {format_share(each.after_share)}"
        for each in stalls
        if each.before_share or each.after_share
    )


def news(note: Note, progress: tuple[int, int] | None) -> str:
    return f"[{progress[0]}/{progress[1]}] {sentence(note)}" if progress else sentence(note)


def proposal_lines(proposal: Proposal, workload: str, syncer: str | None) -> Iterator[str]:
    if proposal.edits:
        yield f"Change: {describe(proposal.edits)}. It would land, with {'a' if proposal.restarts else 'no'} restart."
    yield from (f"  {_aim(each, proposal.restarts)}" for each in proposal.goals)
    yield from (f"{'  ' * bool(proposal.edits)}{sentence(each)}" for each in proposal.notes)
    if syncer:
        yield f"  {syncer} syncs {workload}, and would revert a patch of its template. You get a patch for Git instead."
    if proposal.edits:
        others = f", then {counted(len(proposal.pods) - 1, 'other pod')}" if len(proposal.pods) > 1 else ""
        yield f"  {proposal.pods[0]} goes first{others}. If it does harm, the old values are put back."
    if proposal.duration_s:
        least, most = (each and format_duration(each) for each in proposal.duration_s)
        span = f"about {least}" if least == most else f"{least} to {most}" if most else f"{least} or more"
        yield f"  This takes {span}."


def _aim(goal: Goal, restarts: bool) -> str:
    words = [f"{goal.reason} ({goal.cause}):"]
    if goal.stall_share is None:
        words.append(f"{goal.container} is short of memory. There is no stall to measure, so only harm is watched for.")
    else:
        words.append(f"{goal.container} is {_STALLS[goal.field]} {format_share(goal.stall_share)} of the time.")
        words.append(f"The target is {format_share(goal.target_share)} or less.")
    if not restarts and (goal.narrows or goal.most > goal.first):
        most = show_amount(goal.field, goal.most)
        words.append(f"The {name_of(goal.field)} is then adjusted to the smallest that does it, at most {most}.")
    return " ".join([*words, goal.cap] if goal.cap and goal.most == goal.first else words)


def template_question(ending: Ending, workload: str) -> str:
    untried = " No running pod has tried these values." * (ending.outcome == "needs-template")
    return f"{ending.template.text if ending.template else ''}{untried} Patch {workload}, which replaces its pods?"


def message(ending: Ending) -> str:
    """Return what was done, why it ended so, and what else there is to know."""
    said = [sentence(each) for each in filter(None, (ending.cause, *ending.notes))]
    if ending.outcome in ("dry-run", "declined"):
        said.insert(0, "Nothing was changed.")
    elif ending.edits and ending.pods:
        proof = f"; {stalls}" if (stalls := _stalls(ending.stalls)) else ""
        said.insert(0, f"Resized {counted(len(ending.pods), 'pod')}: {describe(ending.edits)}{proof}.")
    elif ending.restored:
        said.insert(0, f"{'Rolled back' if ending.cause else 'Restored'} {counted(len(ending.restored), 'pod')}.")
    return " ".join(dict.fromkeys(said))


def result_of(
    namespace: str, workload: Workload, ending: Ending, syncer: str | None, is_patched: bool, is_undo: bool
) -> FixedWorkload:
    said, template, git_patch = message(ending), ending.template, None
    if is_undo and workload.kind in ("Deployment", "StatefulSet", "DaemonSet"):
        command = f"kubectl -n {namespace} rollout undo {workload.kind.lower()}/{workload.name}"
        said += f" If the template was patched, `{command}` takes that back."
    if syncer and template and template.action:
        git_patch = patch_text(namespace, workload, template.action.edits)
        template = Fix(f"{template.text} {syncer} syncs it, so make the change in Git.", None, template.action)
    notes = filter(None, (ending.cause, *ending.notes))
    return FixedWorkload(
        namespace=namespace,
        workload=workload,
        outcome=ending.outcome,
        message=said,
        notes=[FixNote(each.code, each.pod or None, each.container or None, sentence(each)) for each in notes],
        cures=[FixCure(each.container, each.reason, each.cause, each.field) for each in ending.goals],
        pods=ending.pods,
        stalls=ending.stalls,
        template=template,
        template_patched=is_patched,
        git_patch=git_patch,
    )


def print_result(result: FixedWorkload) -> None:
    console = open_console()
    console.print(text(*_HEADLINES[result.outcome]) + text(f" {result.message}"))
    if (fix := result.template) is None:
        return
    if result.template_patched:
        console.print(text("The template is patched, so new pods get these values too."))
        return
    console.print(text(f"New pods get their values from the template. {fix.text}"))
    if fix.command:
        console.print(text("This replaces the pods, as --template would:"))
    for line in (result.git_patch or fix.command or "").splitlines():
        console.print(text(f"  {line}"), soft_wrap=True)
