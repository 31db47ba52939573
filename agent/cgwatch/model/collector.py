"""How a topic reads what is not a cgroup file. It gives a parser, and the source does the I/O."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec

from cgwatch.model.view import NodeView, Track

T = TypeVar("T")


class ProcFiles(Protocol):
    """The node's /proc. Paths are relative to it, no file stays open, and a failure raises OSError."""

    now_s: float
    remembered: Any
    """None at first. A collector with a pace may set it, and finds it again at its next run for the same cgroup."""
    hurry_until_s: float
    """A collector with a pace sets this when it sees a sign of trouble, and runs every few seconds until then."""

    def pids(self) -> Iterator[int]:
        """Yield the processes of the pod or container, reading no more lists than needed. None for the node."""

    def read(self, path: str, max_bytes: int = 65536) -> bytes:
        """Return the start of a file. A result of `max_bytes` may have been cut."""

    def names(self, path: str) -> list[str]:
        """Return the entries of a directory; none if it is gone."""

    def size(self, path: str) -> int:
        """Return the size that stat gives. For PID/fd it is the count of descriptors, from Linux 6.2."""

    def inode(self, path: str) -> int:
        """Return a file's inode. Under PID/net it differs between network namespaces."""

    def once(self, read: Callable[["ProcFiles"], T]) -> T:
        """Return the result of a function that reads the same for every cgroup. It is called once for all of them."""


@dataclass(frozen=True, slots=True, eq=False)
class Collector(Generic[T]):
    """A topic's reader of what is no cgroup file.

    Its results are stored, so `shape` may only gain fields that have defaults.
    """

    name: str
    scope: Literal["node", "pod", "container"]
    shape: Any  # the type T, for msgspec
    read: Callable[[ProcFiles], T]
    every_s: float | None = None
    """With a pace it runs in the agent's loop, and must be quick. A `Collect` want runs it once, on a thread."""

    def error(self, where: Track | NodeView | None) -> str | None:
        """Return why its last run gave no result, or None if it gave one or has not run."""
        found = where.collected.get(self.name) if where else None
        return found.error if found else None

    def latest(self, where: Track | NodeView) -> T | None:
        """Return the last result, or None if it is unknown. `where.collected[name]` has its time and any error."""
        found = where.collected.get(self.name)
        return None if found is None or found.error else msgspec.json.decode(found.value, type=self.shape)
