"""Finds the kubelet and the container runtimes among the node's processes."""

import os
import re
from dataclasses import dataclass

from cgwatch.kernel.files import read_bytes, read_text
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.proc_formats import parse_stat
from cgwatch.rules.platforms import DISTRIBUTIONS, RUNTIMES, distribution_of

KUBELET_NAMES = ("kubelet", *(name for each in DISTRIBUTIONS for name in each.processes))
_NAMES = frozenset((*KUBELET_NAMES, *(traits.process for traits in RUNTIMES.values()), "koordlet"))
_SURVEYS_PER_SCAN = 6
_IN_A_POD = re.compile(r"pod[0-9a-f_-]{32,36}(?:\.slice)?[/:]")


@dataclass(frozen=True)
class Daemon:
    pid: int
    name: str
    parent_pid: int
    started_s: float  # since boot
    arguments: tuple[str, ...] = ()

    def flags(self, *names: str) -> list[str]:
        """Every value of a flag, given as `--name value` or as `--name=value`. A bare switch is `true`."""
        values = []
        for argument, following in zip(self.arguments, (*self.arguments[1:], "-"), strict=False):
            name, equals, value = argument.partition("=")
            if name.startswith("-") and name.lstrip("-").replace("_", "-") in names:
                values.append(value if equals else "true" if following.startswith("-") else following)
        return values

    def flag(self, *names: str) -> str | None:
        return next(reversed(self.flags(*names)), None)


class Daemons:
    """Lists /proc once a minute, or more often after a daemon has gone, and looks only at processes that are new."""

    def __init__(self, layout: Layout) -> None:
        self._proc = str(layout.proc)
        self._found: dict[str, Daemon] = {}
        self._listed: set[str] = set()
        self._settled: set[str] = set()
        self._surveys = 0
        self._eager_until = 0

    def refresh(self) -> list[Daemon]:
        """Those that run now, oldest first."""
        for pid, daemon in list(self._found.items()):
            if self.started_s(pid) != daemon.started_s:
                del self._found[pid]
                # Its pid is looked at afresh: the read may have failed only for a moment, as for want of descriptors.
                self._settled.discard(pid)
                self._listed.discard(pid)
                self._eager_until = self._surveys + _SURVEYS_PER_SCAN
        if self._surveys % _SURVEYS_PER_SCAN == 0 or self._surveys < self._eager_until:
            self._scan()
        self._surveys += 1
        return sorted(self._found.values(), key=lambda daemon: daemon.started_s)

    def sees_kernel_threads(self) -> bool:
        """Only the host's own pid namespace has them."""
        return read_text(f"{self._proc}/2/comm") == "kthreadd\n"

    def started_s(self, pid: str) -> float | None:
        stat = self._stat(pid)
        return stat[1] if stat else None

    def _scan(self) -> None:
        try:
            listed = set(filter(str.isdecimal, os.listdir(self._proc)))
        except OSError:
            return
        for pid in listed - self._settled - self._found.keys():
            name = (read_text(f"{self._proc}/{pid}/comm") or "").rstrip("\n")
            if name in _NAMES and (daemon := self._describe(pid, name)):
                self._found[pid] = daemon
        # A process is looked at in two scans, since it may have been a start-up script in the first.
        self._settled = listed & self._listed
        self._listed = listed

    def _describe(self, pid: str, name: str) -> Daemon | None:
        stat = self._stat(pid)
        if stat is None:
            return None
        if name == "koordlet":  # it runs in a pod
            return Daemon(int(pid), name, *stat)
        if not self._belongs_to_node(pid):
            return None
        command = read_text(f"{self._proc}/{pid}/cmdline", 1 << 16)
        if not command:
            return None  # it would pass for a daemon without flags, whose driver is the default one
        arguments = command.rstrip("\0").split("\0")
        subcommands = distribution.subcommands if (distribution := distribution_of(name)) else ()
        if subcommands and set(subcommands).isdisjoint(" ".join(arguments).split()[:2]):
            return None
        return Daemon(int(pid), name, *stat, tuple(arguments))

    def _belongs_to_node(self, pid: str) -> bool:
        """Anyone can name a process kubelet, and a pod may run a whole cluster of its own."""
        status = read_text(f"{self._proc}/{pid}/status") or ""
        nested = re.search(r"^NSpid:\s+\d+[ \t]+\d", status, re.MULTILINE)
        as_root = re.search(r"^Uid:\s+0\s", status, re.MULTILINE)
        return bool(as_root) and not nested and not _IN_A_POD.search(read_text(f"{self._proc}/{pid}/cgroup") or "")

    def _stat(self, pid: str) -> tuple[int, float] | None:
        """Return the parent's pid and the start time of a process that is alive."""
        stat = parse_stat(read_bytes(f"{self._proc}/{pid}/stat"))
        return (stat.parent_pid, stat.started_s) if stat and not stat.is_zombie else None
