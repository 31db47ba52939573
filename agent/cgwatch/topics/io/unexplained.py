"""I/O pressure that no disk traffic explains: is it a hung disk or NFS mount, or an idle io_uring server?

The kernel counts both as waiting for I/O. But the first leaves a thread in state D, and the second only sleeps.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.model.finding import Undecided
from cgwatch.model.frame import Collect, Reread
from cgwatch.model.view import ContainerView, NodeView, PodView, State
from cgwatch.topics.base import CheckOutcome, Revisit
from cgwatch.topics.mute import is_muted
from cgwatch.topics.shared.waits.judge import has_waited
from cgwatch.topics.shared.waits.split import Waits, waits_of

LEAST_SHARE = 0.1
_LEAST_SPAN_S = 4.0  # the disks' load is known by then
_MOST_THREADS = 1024
_KEPT_LOOKS = 30
_LEAST_EXPECTED_LOOKS = 2.5  # that would have met a blocked thread, if the wait were real
_IDLE_LOOK_EVERY_S = 30.0


def _has_blocked_thread(files: ProcFiles) -> bool | None:
    """Return whether a thread is in state D, or None if none was and not every thread could be read."""
    paths = (f"{pid}/task/{thread}/stat" for pid in files.pids() for thread in files.names(f"{pid}/task"))
    states = []
    for path in islice(paths, _MOST_THREADS):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            states.append(files.read(path).rpartition(b")")[2][1:2])
    return True if b"D" in states else False if 0 < len(states) < _MOST_THREADS else None


BLOCKED_THREAD: Collector[bool | None] = Collector("blocked-thread", "container", bool | None, _has_blocked_thread)


@dataclass(slots=True)
class ThreadLooks(State):
    """Whether each of the last looks at a container found a thread in state D."""

    at_s: float | None = None
    blocked: list[bool] = field(default_factory=list)


def note_looks(pod: PodView) -> None:
    for container in pod.containers:
        if (track := container.track) and (found := track.collected.get(BLOCKED_THREAD.name)):
            looks = ThreadLooks.of(container)
            if found.at_s != looks.at_s:
                is_blocked = BLOCKED_THREAD.latest(track)
                looks.at_s = found.at_s
                looks.blocked = [] if is_blocked is None else [*looks.blocked, is_blocked][-_KEPT_LOOKS:]


def is_idle(container: ContainerView, share: float) -> bool:
    """Return whether its threads were blocked far less often than a real wait of this share would have them."""
    blocked = ThreadLooks.of(container).blocked
    return len(blocked) * share >= _LEAST_EXPECTED_LOOKS and sum(blocked) < len(blocked) * share / 2


def unexplained_share(waits: Waits) -> float:
    """Return the share of the time in I/O waits that no traffic explains. Without io.stat, that is all of them."""
    return (waits.io_share or 0.0) if waits.window.traffic is None else waits.unexplained_share


def check_unexplained(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    for container in pod.containers:
        if (track := container.track) is None or not track.sample.io_pressure_full_us or node.is_copy:
            continue
        if node.now_s == node.started_s:  # one that only waits uses no CPU, and would next be read in a minute
            yield Reread(track.cgroup.id)
        waits = waits_of(container, node) if has_waited(container, node) else None
        if waits is None or (share := unexplained_share(waits)) < LEAST_SHARE:
            continue
        looks, has_slept = ThreadLooks.of(container), is_idle(container, share)
        if not has_slept or looks.blocked[-1] or node.now_s - (looks.at_s or 0.0) >= _IDLE_LOOK_EVERY_S:
            yield Collect(BLOCKED_THREAD.name, track.cgroup.id)
        if has_slept or is_muted("IOStalled", pod.pod, node.settings.mute):
            continue
        yield Revisit()
        if waits.window.span_s >= _LEAST_SPAN_S:
            why = f"{container.subject} waits for I/O that no disk traffic explains, as for a hung disk or NFS mount"
            yield Undecided(("IOStalled",), why, frozenset(), doubt="pod")
