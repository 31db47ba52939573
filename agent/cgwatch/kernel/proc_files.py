"""/proc as a topic's collector sees it."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from cgwatch.kernel.layout import Layout

T = TypeVar("T")
_MOST_LIST_BYTES = 256 << 10
_CHUNK_BYTES = 32 << 10


class ProcPass:
    """What the collectors that run at one moment share, so that no list of processes is read twice."""

    def __init__(self, layout: Layout, now_s: float) -> None:
        self.proc, self.cgroups, self.now_s = str(layout.proc), str(layout.main), now_s
        self.pids: dict[str, list[int]] = {}  # by the cgroup's path
        self.results: dict[object, Any] = {}  # by the function that made each


class NodeProcFiles:
    """Each read closes its file, since a descriptor under /proc/PID/net keeps a dead pod's namespace alive."""

    __slots__ = ("_cgroup_paths", "_pass", "hurry_until_s", "now_s", "remembered")

    def __init__(self, shared: ProcPass, cgroup_paths: list[str], remembered: Any = None) -> None:
        self._pass = shared
        self._cgroup_paths = cgroup_paths
        self.now_s = shared.now_s
        self.remembered = remembered
        self.hurry_until_s = 0.0

    def pids(self) -> Iterator[int]:
        known = self._pass.pids
        for path in self._cgroup_paths:
            if path not in known:
                known[path] = _pids_in(f"{self._pass.cgroups}{path}/cgroup.procs")
            yield from known[path]

    def read(self, path: str, max_bytes: int = 65536) -> bytes:
        return _read(f"{self._pass.proc}/{path}", max_bytes)

    def names(self, path: str) -> list[str]:
        with suppress(FileNotFoundError, ProcessLookupError):
            return os.listdir(f"{self._pass.proc}/{path}")
        return []

    def size(self, path: str) -> int:
        return os.stat(f"{self._pass.proc}/{path}").st_size

    def inode(self, path: str) -> int:
        return os.stat(f"{self._pass.proc}/{path}").st_ino

    def once(self, read: Callable[["NodeProcFiles"], T]) -> T:
        if read not in self._pass.results:
            self._pass.results[read] = read(self)
        result: T = self._pass.results[read]
        return result


def _pids_in(path: str) -> list[int]:
    try:
        lines = _read(path, _MOST_LIST_BYTES).split(b"\n")[:-1]
    except OSError:
        return []
    pids = [int(line) for line in lines if line != b"0"]
    if lines and not pids:  # a process outside our pid namespace is listed as 0
        raise PermissionError("its processes are outside cgwatch's PID namespace")
    return pids


def _read(path: str, max_bytes: int) -> bytes:
    descriptor, chunks = os.open(path, os.O_RDONLY | os.O_NONBLOCK), []
    try:
        while max_bytes > 0 and (chunk := os.read(descriptor, min(max_bytes, _CHUNK_BYTES))):
            max_bytes -= len(chunk)
            chunks.append(chunk)
    finally:
        os.close(descriptor)
    return b"".join(chunks)
