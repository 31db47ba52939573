"""A small tree of real cgroups that we make, fill and remove again."""

import contextlib
import errno
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cgwatch.kernel.layout import Layout
from cgwatch.model.errors import UserError
from cgwatch.rules import expected

_REMOVAL_S = 10.0
# The process is moved before it becomes the program, so that nothing it does or starts is counted elsewhere.
_STOP_THEN_RUN = 'kill -STOP $$; exec "$@"'


class OwnCgroups:
    """Paths are relative to a new directory in each hierarchy, which `layout` presents as the whole machine.

    On cgroup v1 only the CPU controllers are used, so processes stay under the memory limit that they had.
    """

    def __init__(self, machine: Layout, purpose: str) -> None:
        if not machine.live or machine.hierarchy("cpu") is None:
            raise UserError("this machine has no cpu controller mounted")
        name = f"cgwatch-{purpose}-{secrets.token_hex(4)}"
        own = _own_cgroups()
        v1 = {key: _below(top, own.get(key), name) for key, top in machine.v1.items() if key in ("cpu", "cpuacct")}
        # v2 lets no cgroup hold both processes and children with controllers, so there ours goes beside the others.
        unified = machine.unified and _below(machine.unified, own.get("") if v1 else None, name)
        self.layout = replace(machine, unified=unified, v1=v1)
        self.tops = list(dict.fromkeys(filter(None, (*v1.values(), unified))))
        self._processes: list[subprocess.Popen[Any]] = []

    def make(self, path: str) -> None:
        for top in self.tops:
            for level in (top, *(top / parent for parent in reversed(Path(path).parents[:-1])), top / path):
                if not level.exists():
                    if self.layout.version == 2:
                        (level.parent / "cgroup.subtree_control").write_text("+cpu")
                    level.mkdir()

    def set_quota(self, path: str, millicores: int | None) -> None:
        quota_us = None if millicores is None else expected.quota_us(millicores)
        if self.layout.version == 2:
            self.write(path, "cpu.max", f"{quota_us or 'max'} {expected.DEFAULT_PERIOD_US}")
        else:
            self.write(path, "cpu.cfs_quota_us", quota_us or -1)

    def set_request(self, path: str, millicores: int | None) -> None:
        shares = expected.shares(millicores or 0)
        if self.layout.version == 2:
            self.write(path, "cpu.weight", expected.linear_weight(shares))
        else:
            self.write(path, "cpu.shares", shares)

    def write(self, path: str, cpu_file: str, value: object) -> None:
        (self.layout.directory(path) / cpu_file).write_text(str(value))

    def start(self, path: str, command: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
        """Start a command in the cgroup at `path`, and return its process once it is in there."""
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        process = subprocess.Popen(["/bin/sh", "-c", _STOP_THEN_RUN, "sh", *command], **options)
        self._processes.append(process)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        for top in self.tops:
            (top / path / "cgroup.procs").write_text(str(process.pid))
        process.send_signal(signal.SIGCONT)
        return process

    def remove(self, path: str = "") -> None:
        """End the processes in this cgroup and below it, and remove them all. By default, everything."""
        for process in self._processes if not path else ():
            process.kill()  # one that could not be moved is in no cgroup of ours
        deadline_s = time.monotonic() + _REMOVAL_S
        for top in self.tops:
            for directory, _, _ in os.walk(top / path, topdown=False):
                while not _try_to_remove(Path(directory), give_up=time.monotonic() > deadline_s):
                    time.sleep(0.02)
        self._processes = [process for process in self._processes if process.poll() is None]


def _own_cgroups() -> dict[str, str]:
    """Return this process's cgroup for each controller. That of the v2 hierarchy is under the empty name."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controller: path for _, controllers, path in rows for controller in controllers.split(",")}


def _below(top: Path, own_path: str | None, name: str) -> Path:
    own = top / (own_path or "").lstrip("/")
    return (own if own.is_dir() else top) / name  # in a container, our own cgroup may be what is mounted


def _try_to_remove(directory: Path, give_up: bool) -> bool:
    for pid in (directory / "cgroup.procs").read_text().split():
        if int(pid) > 0:  # 0 stands for a process in another pid namespace, but to kill() it means our own group
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
    try:
        directory.rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY or give_up:
            raise
        return False
    return True
