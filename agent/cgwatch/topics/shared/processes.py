"""What the collectors that read a container's processes have in common."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from cgwatch.model.collector import ProcFiles
from cgwatch.model.finding import Reason, Undecided
from cgwatch.model.text import printable
from cgwatch.model.view import PodView
from cgwatch.rules.platforms import sandbox_of

T = TypeVar("T")
GONE = (FileNotFoundError, ProcessLookupError)
"""What a read raises if its process has ended."""
_MOST_TRIES = 4
_COARSE_SHARE = 0.05
_COARSE_COUNT = 10


def of_any_process(files: ProcFiles, read: Callable[[ProcFiles, int], T]) -> T | None:
    """Return what `read` gives for the first process that outlives it, or None if there is no process at all."""
    error = None
    for pid in islice(files.pids(), _MOST_TRIES):
        try:
            return read(files, pid)
        except GONE as gone:
            error = gone
    if error:
        raise error
    return None


def name_of(files: ProcFiles, pid: int | str) -> str:
    """Return the name of a process, or of a thread given as PID/task/ID."""
    with suppress(*GONE):
        return printable(files.read(f"{pid}/comm").decode(errors="surrogateescape").removesuffix("\n"))
    return "a process that has ended"


def coarse(count: int, told: int) -> int:
    """Return the count that was told before, unless the new one is far from it. Each new result wakes the pod."""
    return told if abs(count - told) <= max(_COARSE_COUNT, _COARSE_SHARE * told) else count


def unless_visible(pod: PodView, reasons: tuple[Reason, ...], what: str) -> Iterator[Undecided]:
    """Yield why nothing can be said of a pod that has a kernel of its own, as under gVisor or Kata."""
    if pod.pod and pod.pod.runtime_class and sandbox_of(pod.pod.runtime_class):
        yield Undecided(reasons, f"the {what} of a sandboxed pod are in its own kernel")
