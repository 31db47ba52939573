"""Puts old values back, and proves that too."""

from collections.abc import Mapping, Sequence

from cgwatch.model.action import Edit
from cgwatch.model.errors import UserError
from cgwatch.model.pod import Pod
from cgwatch.model.text import counted
from cgwatch.resize import record
from cgwatch.resize.changes import describe
from cgwatch.resize.cluster import Cluster, InterferenceError, Outlook
from cgwatch.resize.result import Result
from cgwatch.rules.resize import Slot, amount_of, container_named, values_of

_LOOKS_FOR_A_RUN = 20  # at a container that is down, until it runs and so can take a resize


def put_back(cluster: Cluster, pod: Pod, values: Mapping[Slot, int], keeps_memory: bool = False) -> str | None:
    """Give the pod these values again. Returns what is still amiss, if anything.

    A memory limit stays up if `keeps_memory`, or unless the node shows that the lower one would hold its usage.
    """
    found = cluster.fetch(pod)
    if found is None or found.deleting:
        return None
    edits, kept = record.edits_back(found, values), None
    if edits and not record.is_ours(found):
        return f"{pod.name} was left alone, since somebody else resized it."
    outlook = _outlook(cluster, found, edits) if edits else Outlook("landed")
    lowered = _lower_memory(found, edits)
    if lowered and (keeps_memory or outlook.outcome in ("blocked", "unknown")):
        why = "It was OOM-killed even so." if keeps_memory else outlook.why
        edits = tuple(each for each in edits if each.name != "memory" or each.container not in lowered)
        kept = f"{pod.name} keeps its higher memory limit, since a lower one could kill it. {why}"
    if edits:
        found = cluster.resize(found, edits)
    try:
        landing = cluster.prove(found, taking_back=True)
    except UserError as error:
        return kept or f"{pod.name} has its old spec, but the kernel could not be checked: {error}."
    if landing.outcome != "landed":
        return kept or f"{pod.name} has its old spec, but that has not landed. {landing.message}"
    if edits:
        cluster.say(f"{pod.name}: put back, and the kernel agrees ({describe(edits)}).")
    if record.is_spent(found):
        cluster.forget(found)
    return kept


def _outlook(cluster: Cluster, pod: Pod, edits: Sequence[Edit]) -> Outlook:
    """A kubelet that finds the container down leaves the pod's cgroup behind, so this waits for it to run."""
    try:
        for _ in range(_LOOKS_FOR_A_RUN):
            if (outlook := cluster.plan(pod, edits)).outcome != "not-landed":
                break
    except UserError as error:
        return Outlook("unknown", f"Its usage is unknown: {error}.")
    return outlook


def _lower_memory(pod: Pod, edits: Sequence[Edit]) -> set[str | None]:
    """The levels whose memory limit in force these edits lower."""
    lowered = set()
    for edit in (each for each in edits if each.field == "limits.memory"):
        status = (container_named(pod, edit.container) or pod).status
        in_force = (status and status.memory_limit_bytes) or values_of(pod)[edit.container, "memory-limit"]
        lowered |= {edit.container} if (amount_of(edit) or 0) < in_force else set()
    return lowered


def undo(cluster: Cluster, pods: Sequence[Pod], dry_run: bool, may_restart: bool) -> Result:
    """Restore every pod that has a record."""
    due, troubles = [], []
    for pod in pods:
        try:
            values = record.old_values(pod)
        except UserError as error:
            troubles.append(f"{pod.name} is left alone: {error}.")
            continue
        if values is None:
            continue
        edits = record.edits_back(pod, values)
        restarts = any(
            each.name in own.restart_on_resize for each in edits if (own := container_named(pod, each.container))
        )
        if restarts and not may_restart:
            troubles.append(f"{pod.name} is left alone: going back restarts a container. Add --allow-restart.")
            continue
        cluster.say(f"{pod.name}: {describe(edits) or 'has its old spec'}{', with a restart' * restarts}")
        due.append((pod, values))
    if not due:
        return (
            Result("not-restored", " ".join(troubles))
            if troubles
            else Result("nothing-to-do", "No pod has a fix to undo.")
        )
    if dry_run:
        return Result("dry-run", " ".join(["Nothing was changed.", *troubles]))
    if not cluster.confirm(f"Put the old values back on {counted(len(due), 'pod')}?"):
        return Result("declined", "Nothing was changed.")
    restored = []
    for pod, values in due:
        try:
            trouble = put_back(cluster, pod, values)
        except InterferenceError as error:
            trouble = f"{pod.name} is left alone: {error}."
        troubles += [trouble] if trouble else []
        restored += [] if trouble else [pod.name]
    message = " ".join([f"Restored {counted(len(restored), 'pod')}.", *troubles])
    return Result("not-restored" if troubles else "done", message, tuple(restored))
