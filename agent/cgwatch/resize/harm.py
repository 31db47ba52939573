"""Did a change hurt, and did somebody else change the pod?"""

from collections.abc import Iterator

from cgwatch.model.field import Field
from cgwatch.model.pod import Pod
from cgwatch.model.text import format_share
from cgwatch.resize.reading import ContainerReading, Reading, stall_of
from cgwatch.rules.resize import container_named, values_of

# The rise in a stall that counts. Waiting for a CPU varies with the neighbours, whatever we do.
_MARGINS: dict[Field, float] = {"cpu-limit": 0.05, "cpu-request": 0.1, "memory-limit": 0.05}


def interference(expected: Pod, found: Pod | None) -> str | None:
    """How the pod differs from what we left."""
    if found is None or found.uid != expected.uid or found.deleting:
        return f"{expected.name} was deleted"
    return None if values_of(found) == values_of(expected) else f"somebody else resized {expected.name}"


def was_killed(before: Reading, after: Reading) -> bool:
    """Whether a process was OOM-killed between the two."""
    for name, then in before.containers.items():
        now = after.containers.get(name, ContainerReading())
        if then.oom_kills is not None and (now.oom_kills or 0) > then.oom_kills:
            return True
    earlier = {each.termination for each in before.pod.containers} if before.pod else set()
    ends = (each.termination for each in (after.pod.containers if after.pod else ()))
    return any(each and each.reason == "OOMKilled" and each not in earlier for each in ends)


def accident(before: Reading, after: Reading, restarts_allowed: int) -> str | None:
    """A kill, a restart, lost readiness, or a heap that no longer fits: what needs no time to be measured."""
    if was_killed(before, after):
        return "a process was OOM-killed"
    for then in before.pod.containers if before.pod else ():
        now = container_named(after.pod, then.name) if after.pod else None
        if now is None or then.state != "running" or then.role not in ("app", "sidecar"):
            continue
        if now.restart_count > then.restart_count + (restarts_allowed if then.restart_on_resize else 0):
            return f"container {then.name} restarted"
        if then.name in after.unready - before.unready:
            return f"container {then.name} is no longer ready"
    known = {each.key for each in before.findings}
    for each in after.findings:
        if each.reason == "RuntimeUnawareOfResize" and each.severity != "info" and each.key not in known:
            return f"the program did not follow ({each.message.removesuffix('.')})"
    return None


def worsening(before: Reading, after: Reading) -> str | None:
    """A stall that rose, or can no longer be measured, where a value was lowered."""
    for name, field in _lowered(before, after):
        then, now = stall_of(before, name, field), stall_of(after, name, field)
        if then is not None and now is None:
            return f"the stall of {name} could not be measured"
        if then is not None and now is not None and now > then + _MARGINS[field]:
            return f"the stall of {name} rose from {format_share(then)} to {format_share(now)}"
    return None


def unwatched(before: Reading, pod_after: Pod) -> str | None:
    """A container whose CPU would be lowered with no stall to compare. Some kernels show none for memory."""
    lowered = _lowered(before, Reading(pod_after))
    return next(
        (name for name, field in lowered if field != "memory-limit" and stall_of(before, name, field) is None), None
    )


def _lowered(before: Reading, after: Reading) -> Iterator[tuple[str, Field]]:
    old, new = (values_of(each.pod) if each.pod else {} for each in (before, after))
    for (level, field), value in new.items():
        if field in _MARGINS and value < old.get((level, field), 0):
            yield from ((name, field) for name in before.containers if level in (None, name))
