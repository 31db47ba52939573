"""The record of which burst values are ours. It is under /run, so it outlives the writer but not the cgroups."""

import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cgwatch.model.errors import UserError


class Entry(Struct, frozen=True):
    cgroup_id: int
    path: str
    owner: str  # namespace/pod or namespace/pod/container, for people
    values_us: tuple[int, ...]  # two around a write, since a crash may leave either
    period_us: int

    def accounts_for(self, burst_us: int, period_us: int) -> bool:
        """Say whether this burst is ours, also after the kernel has doubled it and the period under load."""
        return any(burst_us == ours or burst_us * self.period_us == ours * period_us for ours in self.values_us)


class _Document(Struct):
    version: Literal[1]
    entries: list[Entry]


class BurstJournal:
    def __init__(self, root: str) -> None:
        self.path = Path(root, "run/cgwatch/burst.json")
        self._lock_fd: int | None = None

    def try_lock(self) -> bool:
        """Become the node's one writer, until `unlock` or the end of the process."""
        self.path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        descriptor = os.open(self.path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._lock_fd = descriptor
        return True

    def unlock(self) -> None:
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None

    def load(self) -> dict[int, Entry]:
        try:
            document = msgspec.json.decode(self.path.read_bytes(), type=_Document)
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError as error:
            raise UserError(
                f"{self.path} is damaged or from a newer cgwatch ({error}): "
                "remove it, and recreate the pods that have a burst"
            ) from error
        return {entry.cgroup_id: entry for entry in document.entries}

    def save(self, entries: Iterable[Entry]) -> None:
        """Replace the journal in one step. It needs no fsync: a crash of the node also takes the cgroups."""
        document = _Document(1, list(entries))
        if not document.entries:
            self.path.unlink(missing_ok=True)
            return
        draft = self.path.with_suffix(".new")
        draft.write_bytes(msgspec.json.encode(document))
        draft.replace(self.path)
