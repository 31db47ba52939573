"""Judges a changed pod against how it was before: whether the change hurt, and whether the load can be compared."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from cgwatch.model.field import Field, resource_of
from cgwatch.model.finding import Finding
from cgwatch.model.pod import Container, Pod
from cgwatch.resize.reading import Reading, Sighting, stall_of, use_of
from cgwatch.resize.result import Note, Stall
from cgwatch.rules.resize import Slot

# The rise in a stall that counts. Waiting for a CPU varies with the neighbours, whatever we do.
_MARGINS: dict[Field, float] = {"cpu-limit": 0.05, "cpu-request": 0.1, "memory-limit": 0.05}
_LIKE_LOAD_SHARE = 0.8  # of the CPU use before
_LIKE_LOAD_SHARE_AFTER_THRASHING = 0.05  # most of the use before may have been the kernel's reclaim
_NOISE_MILLICORES = 10

Moves = Mapping[Slot, tuple[int, int]]
"""The old and the new amount of each value that a run changed. 0 is a value that was not set."""


class Health(Struct, frozen=True):
    oom_kills: int | None
    restarts: int
    is_ready: bool
    last_kill: str | None  # names the latest run of the container that an OOM kill ended


class Baseline(Struct, frozen=True):
    """A pod just before its first change. It is stored in the annotation, so that another run can judge the trial."""

    reading: Reading
    health: dict[str, Health]  # of the containers that ran
    heap_findings: tuple[str, ...] = ()  # the messages of those that were open already
    restarts: bool = False  # the change restarts a container, by its resizePolicy


def baseline_of(reading: Reading, seen: Sighting, restarts: bool) -> Baseline:
    health = {
        each.name: Health(seen.containers[each.name].oom_kills, each.restart_count, each.ready, _last_kill(each))
        for each in seen.pod.containers
        if each.name in seen.containers and each.role in ("app", "sidecar")
    }
    return Baseline(reading, health, tuple(each.message for each in heap_findings(Baseline({}, {}), seen)), restarts)


def _last_kill(container: Container) -> str | None:
    end = container.termination
    return f"{end.container_id} {end.finished_wall_s}" if end and end.reason == "OOMKilled" else None


def heap_findings(before: Baseline, seen: Sighting) -> Iterator[Finding]:
    """Yield the new findings that a program did not follow its resize."""
    for each in seen.findings:
        if each.reason == "RuntimeUnawareOfResize" and each.message not in before.heap_findings:
            yield each


def accident(before: Baseline, pod: Pod, seen: Sighting | None, is_restarting: bool) -> Note | None:
    """Return a kill, a restart, lost readiness, or a heap that no longer fits: harm that takes no measuring."""
    pairs = [(each, before.health[each.name]) for each in pod.containers if each.name in before.health]
    for now, then in pairs:
        kills = seen.containers[now.name].oom_kills if seen and now.name in seen.containers else None
        is_counted = then.oom_kills is not None and (kills or 0) > then.oom_kills
        if is_counted or _last_kill(now) not in (None, then.last_kill):
            return Note("oom-killed", pod.name, now.name)
    for now, then in () if pod.deleting else pairs:  # a pod that is being deleted turns unready by itself
        if now.restart_count > then.restarts + bool(before.restarts and now.restart_on_resize):
            return Note("restarted", pod.name, now.name)
        if then.is_ready and not now.ready and not is_restarting and not pod.finished:
            return Note("unready", pod.name, now.name)
    for each in heap_findings(before, seen) if seen else ():
        if each.severity != "info":
            return Note("heap-too-large", pod.name, detail=each.message)
    return None


def cuts(reading: Reading, moves: Moves) -> Iterator[tuple[str, Field]]:
    """Yield each container with each of its values that was lowered and that bears on a stall."""
    for (level, field), (old, new) in moves.items():
        if field in _MARGINS and new < old:
            yield from ((name, field) for name in reading if level in (None, name))


def worsening(pod: str, before: Reading, after: Reading, moves: Moves) -> Note | None:
    """Return a stall that rose, or can no longer be measured, where a value was lowered."""
    for name, field in cuts(before, moves):
        then, now = stall_of(before, name, field), stall_of(after, name, field)
        if then is not None and now is None:
            return Note("unmeasured", pod, name)
        if then is not None and now is not None and now > then + _MARGINS[field]:
            return Note("stall-rose", pod, name, figures=(then, now))
    return None


def fallen_load(pod: str, before: Reading, after: Reading, moves: Moves) -> Note | None:
    """Return a changed container that uses so much less CPU than before that its stalls cannot be compared."""
    for (level, field), (_, new) in moves.items():
        for name in (name for name in before if level in (None, name)):
            then, now = use_of(before, name, "cpu") or 0, use_of(after, name, "cpu") or 0
            was_thrashing = (stall_of(before, name, "memory-limit") or 0.0) > _MARGINS["memory-limit"]
            share = _LIKE_LOAD_SHARE_AFTER_THRASHING if was_thrashing else _LIKE_LOAD_SHARE
            if now + _NOISE_MILLICORES < share * (min(then, new) if field == "cpu-limit" else then):
                return Note("load-fell", pod, name, figures=(then, now))
    return None


def stalls(before: Reading, after: Reading, moves: Moves) -> tuple[Stall, ...]:
    """Return the stalls of each container and resource with a value that changed."""
    changed = {(level, resource_of(field)) for level, field in moves}
    return tuple(
        Stall(name, field, stall_of(before, name, field), stall_of(after, name, field))
        for name in before
        for field in _MARGINS
        if changed & {(name, resource_of(field)), (None, resource_of(field))}
    )
