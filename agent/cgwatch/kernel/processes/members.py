"""Which processes are in a cgroup or below it."""

import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from cgwatch.kernel.files import read_bytes
from cgwatch.kernel.processes import procfs

MAX_CGROUPS = 256
MAX_PROCESSES = 1024
_MAX_LIST_BYTES = 256 << 10


class Members(NamedTuple):
    pids: list[int]  # at most MAX_PROCESSES
    total: int
    truncated: bool


def find_members(directory: Path, proc: Path) -> Members:
    directories, truncated = _subtree(directory)
    pids: dict[int, None] = {}
    for each in directories:
        listed = _read_ids(each / "cgroup.procs")
        # A threaded cgroup refuses cgroup.procs. Below the top that loses nothing: its domain lists the processes.
        if listed is None and each == directory:
            return _threaded_members(directories, proc, truncated)
        pids.update(dict.fromkeys(listed or ()))
        if len(pids) > MAX_PROCESSES:
            break
    return Members(list(pids)[:MAX_PROCESSES], len(pids), truncated or len(pids) > MAX_PROCESSES)


def _threaded_members(directories: list[Path], proc: Path, truncated: bool) -> Members:
    thread_ids: list[int] = []
    for each in directories:
        if len(thread_ids) <= MAX_PROCESSES:
            thread_ids += _read_ids(each / "cgroup.threads") or ()
    leaders = (procfs.read_status(proc / str(thread_id)).get("Tgid", "") for thread_id in thread_ids[:MAX_PROCESSES])
    pids = list(dict.fromkeys(int(leader) for leader in leaders if leader.isdecimal()))
    return Members(pids, len(pids), truncated or len(thread_ids) > MAX_PROCESSES)


def _subtree(top: Path) -> tuple[list[Path], bool]:
    """Level by level, so that a flood of cgroups deep down cannot hide those near the top."""
    found, waiting = [top], deque([top])
    while waiting:
        try:
            with os.scandir(waiting.popleft()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if len(found) == MAX_CGROUPS:
                            return found, True
                        found.append(Path(entry.path))
                        waiting.append(found[-1])
        except OSError:
            continue
    return found, False


def _read_ids(path: Path) -> list[int] | None:
    content = read_bytes(path, _MAX_LIST_BYTES)
    if content is None:
        return None
    lines = content.split()[: -1 if len(content) == _MAX_LIST_BYTES else None]
    # A process outside our pid namespace is listed as 0.
    return [int(line) for line in lines if line.isdigit() and len(line) < 10 and int(line) > 0]
