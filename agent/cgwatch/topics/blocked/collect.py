"""Finds a container's threads that are stuck in the kernel, and its processes that wait for a file lock."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.model.text import printable
from cgwatch.topics.shared.processes import GONE, name_of

_THREADS_A_RUN = 24  # the next run goes on where this one stopped
_MOST_THREADS = 4096
_MOST_FOLLOWED = 32
_MOST_MOUNTS = 4
_MOST_WAKES_PER_S = 2.0  # a client of a dead NFS server wakes now and then, to try again
_LEAST_S = 1.5
_HURRY_S = 5.0
_SWITCHES = re.compile(rb"^voluntary_ctxt_switches:\s+(\d+)", re.MULTILINE)
_REMOTE = re.compile(rb"^(?:\S+ ){4}(\S+) .* - (nfs4?|cifs|smb3|ceph|9p|lustre|virtiofs|fuse(?:\.\S+)?) ", re.MULTILINE)
_LOCK = re.compile(rb"^(\d+): +(-> )?(?:POSIX|FLOCK|OFDLCK) +\S+ +\S+ +(-?\d+) (\S+)", re.MULTILINE)


class Stuck(Struct, frozen=True):
    """The threads that were in state D at every look, and hardly woke in between."""

    count: int
    since_s: float  # this and the name are of the one that was seen first
    name: str
    mounts: tuple[str, ...]  # the container's that another machine or a daemon serves, as "nfs4 at /data"


class LockWait(Struct, frozen=True):
    """The lock for which a process of the container has waited longest, while one process held it."""

    count: int  # of waits for any lock
    since_s: float
    name: str
    file: str  # MAJOR:MINOR:INODE, since the kernel shows no path
    holder_pid: int | None  # None if it has ended, or if the lock is an open file's and not a process's
    holder_name: str | None
    holder_cgroup: str | None
    is_holder_halted: bool  # it is stopped, or stuck itself


class Blocked(Struct, frozen=True, omit_defaults=True):
    stuck: Stuck | None = None
    lock: LockWait | None = None


class _Wait(NamedTuple):
    pid: int
    holder_pid: int
    file: str


@dataclass(slots=True)
class _Memory:
    cursor: int = 0
    threads: dict[str, tuple[float, int]] = field(default_factory=dict)  # by path: since when, and its wakes then
    waits: dict[_Wait, float] = field(default_factory=dict)  # since when


_NOTHING = Blocked()


def _state(files: ProcFiles, path: str) -> bytes:
    try:
        return files.read(f"{path}/stat", 80).rpartition(b")")[2][1:2]
    except GONE:
        return b""


def _stuck(files: ProcFiles, pids: list[int], memory: _Memory) -> Stuck | None:
    every = (f"{pid}/task/{thread}" for pid in pids for thread in files.names(f"{pid}/task"))
    paths = list(islice(every, _MOST_THREADS))
    start = memory.cursor if memory.cursor < len(paths) else 0
    memory.cursor, before, memory.threads = start + _THREADS_A_RUN, memory.threads, {}
    for path in (*before, *paths[start : memory.cursor]):
        if _state(files, path) == b"D" and len(memory.threads) < _MOST_FOLLOWED:
            with suppress(*GONE):
                found = _SWITCHES.search(files.read(f"{path}/status"))
                wakes = int(found[1]) if found else 0
                since_s, first = before.get(path, (files.now_s, wakes))
                is_same_sleep = wakes - first <= _MOST_WAKES_PER_S * (files.now_s - since_s)
                memory.threads[path] = (since_s, first) if is_same_sleep else (files.now_s, wakes)
    lasting = sorted((at_s, path) for path, (at_s, _) in memory.threads.items() if files.now_s - at_s >= _LEAST_S)
    if not lasting:
        return None
    (since_s, path), mounts = lasting[0], []
    with suppress(OSError):
        mounts = _REMOTE.findall(files.read(f"{path}/mountinfo", 1 << 18))[:_MOST_MOUNTS]
    described = (printable(b" at ".join(each[::-1]).decode(errors="surrogateescape"))[:200] for each in mounts)
    return Stuck(len(lasting), since_s, name_of(files, path), tuple(described))


def _lock_waits(files: ProcFiles) -> list[_Wait]:
    """Each lock's line is followed by those of its waiters, under the same number."""
    text, holders, waits = files.read("locks", 1 << 20), {}, []
    for number, is_waiter, pid, file in _LOCK.findall(text) if b"->" in text else ():
        if not is_waiter:
            holders[number] = int(pid)
        elif number in holders:
            waits.append(_Wait(int(pid), holders[number], file.decode()))
    return waits


def _lock(files: ProcFiles, pids: list[int], memory: _Memory) -> LockWait | None:
    waits = [each for each in files.once(_lock_waits) if each.pid in pids]
    memory.waits = {each: memory.waits.get(each, files.now_s) for each in waits[:_MOST_FOLLOWED]}
    wait = min(memory.waits, key=memory.waits.__getitem__, default=None)
    if wait is None or files.now_s - memory.waits[wait] < _LEAST_S:
        return None
    holder_pid, holder_name, cgroup, state = None, None, None, _state(files, str(wait.holder_pid))
    with suppress(*GONE):
        lines = files.read(f"{wait.holder_pid}/cgroup").decode(errors="surrogateescape").splitlines()
        line = next((each for each in lines if re.match(r"\d+:(\w+,)*cpu[,:]", each)), lines[-1])
        holder_pid, holder_name = wait.holder_pid, name_of(files, wait.holder_pid)
        cgroup = printable(line.split(":", 2)[2])
    is_halted = state in (b"T", b"t") or any(path.startswith(f"{wait.holder_pid}/") for path in memory.threads)
    name = name_of(files, wait.pid)
    return LockWait(len(waits), memory.waits[wait], name, wait.file, holder_pid, holder_name, cgroup, is_halted)


def _read(files: ProcFiles) -> Blocked:
    memory, pids = files.remembered or _Memory(), list(islice(files.pids(), _MOST_THREADS))
    stuck, lock = _stuck(files, pids, memory), _lock(files, pids, memory)
    if is_suspect := bool(memory.threads or memory.waits):
        files.hurry_until_s = files.now_s + _HURRY_S
    files.remembered = memory if is_suspect or memory.cursor else None
    return Blocked(stuck, lock) if stuck or lock else _NOTHING


BLOCKED: Collector[Blocked] = Collector("blocked", "container", Blocked, _read, every_s=40.0)
