"""/proc as a topic's collector sees it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cgwatch.kernel.layout import Layout


class NodeProcFiles:
    """Each read closes its file, since a descriptor under /proc/PID/net keeps a dead pod's namespace alive."""

    def __init__(self, layout: Layout, cgroup_paths: Iterable[str]) -> None:
        self._layout = layout
        self._cgroup_paths = cgroup_paths

    def pids(self) -> Iterator[int]:
        for path in self._cgroup_paths:
            with suppress(OSError), open(f"{self._layout.main}{path}/cgroup.procs", "rb") as lines:
                yield from filter(None, map(int, lines))  # a process outside our pid namespace is listed as 0

    def read(self, path: str, max_bytes: int = 65536) -> bytes:
        with open(f"{self._layout.proc}/{path}", "rb") as file:
            return file.read(max_bytes)

    def names(self, path: str) -> list[str]:
        with suppress(FileNotFoundError, ProcessLookupError):
            return os.listdir(f"{self._layout.proc}/{path}")
        return []

    def size(self, path: str) -> int:
        return os.stat(f"{self._layout.proc}/{path}").st_size
