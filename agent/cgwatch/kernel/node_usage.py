"""Reads what the node uses outside the pods' cgroups: its disks, memory and tasks, and its own units."""

import os
import re
from pathlib import Path

from cgwatch.kernel.files import find_number, read_text
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.native import Reader
from cgwatch.model.host import Disk, HostLoad, NodeUsage, is_daemon_unit
from cgwatch.model.sample import Sample
from cgwatch.model.text import printable

INTERVAL_S = 3.9
_RELIST_S = 60.0
_BUSY_SHARE = 0.5  # of the CPUs or of one disk: from here on, every unit is read
_SHORT_SHARE = 0.1  # likewise with less than this much of the memory available
_MAX_UNITS = 256
_DISKSTATS_BYTES = 4 << 20
_SECTOR_BYTES = 512
_PSEUDO_DISKS = re.compile(r"(ram|zram|sr|fd)\d+")


class NodeUsageReader:
    """The kubelet, the runtime and their slices are always read; other units only while the node is busy."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._reader = Reader(layout, INTERVAL_S)
        self._units: dict[int, str] = {}  # paths, by inode
        self._daemons: dict[int, str] = {}
        self._followed: dict[int, str] = {}
        self._samples: dict[int, Sample] = {}
        self._relist_s = 0.0
        self._task_limit: int | None = None
        self._short_kib = _SHORT_SHARE * (find_number(r"MemTotal:\s*(\d+)", layout.proc / "meminfo") or 0)
        self._latest: NodeUsage | None = None
        self._load: HostLoad | None = None

    def read(self, now_s: float, load: HostLoad) -> NodeUsage:
        """The latest reading, which is renewed every INTERVAL_S. `load` says whether the CPUs are busy."""
        before = self._latest
        if before and now_s - before.at_s < INTERVAL_S:
            return before
        proc = self._layout.proc
        disks = parse_diskstats(read_text(proc / "diskstats", _DISKSTATS_BYTES) or "")
        if now_s >= self._relist_s:
            self._relist_s = now_s + _RELIST_S
            self._relist()
        is_busy = before is None or self._is_busy(before, disks, now_s, load)
        available_kib = find_number(r"MemAvailable:\s*(\d+)", proc / "meminfo")
        is_busy = is_busy or (available_kib is not None and available_kib < self._short_kib)
        self._load = load
        self._latest = NodeUsage(
            at_s=now_s,
            disks=disks,
            available_bytes=None if available_kib is None else available_kib * 1024,
            task_count=find_number(r"/(\d+)", proc / "loadavg"),
            task_limit=self._task_limit,
            units=self._read_units(self._units if is_busy else self._daemons),
        )
        return self._latest

    def close(self) -> None:
        self._reader.close()

    def _is_busy(self, before: NodeUsage, disks: dict[str, Disk], now_s: float, load: HostLoad) -> bool:
        shares = load.shares_since(self._load) if self._load else None
        busy_s = (disk.busy_s - before.disks[key].busy_s for key, disk in disks.items() if key in before.disks)
        return max(shares[0] if shares else 0.0, max(busy_s, default=0.0) / (now_s - before.at_s)) >= _BUSY_SHARE

    def _relist(self) -> None:
        limits = (find_number(r"(\d+)", self._layout.proc / "sys/kernel" / name) for name in ("pid_max", "threads-max"))
        self._task_limit = min(filter(None, limits), default=None)
        self._units = list_units(self._layout.main)
        daemons = [path for path in self._units.values() if is_daemon_unit(path)]
        wanted = {*daemons, *map(os.path.dirname, daemons)}
        self._daemons = {inode: path for inode, path in self._units.items() if path in wanted}

    def _read_units(self, paths: dict[int, str]) -> dict[str, Sample]:
        if paths != self._followed:
            self._reader.follow(paths)
            self._followed = paths
            self._samples = {inode: sample for inode, sample in self._samples.items() if inode in paths}
        changed = self._reader.sweep()
        for inode, sample in changed.items():
            is_whole = inode in self._daemons
            kept = Sample(cpu_usage_us=sample.cpu_usage_us, memory_anon_bytes=sample.memory_anon_bytes, io=sample.io)
            self._samples[inode] = sample if is_whole else kept
        if not all(self._still_exists(inode) for inode in self._daemons.keys() - changed):
            self._relist_s = 0.0
        return {printable(paths[inode]): sample for inode, sample in self._samples.items()}

    def _still_exists(self, inode: int) -> bool:
        """A daemon that restarts gets a new cgroup at the same path."""
        try:
            return self._layout.directory(self._daemons[inode]).stat().st_ino == inode
        except OSError:
            return False


def list_units(top: Path) -> dict[int, str]:
    """The paths of the first two levels of cgroups outside Kubernetes, by inode."""
    found: dict[int, str] = {}
    for inode, name in _directories(top):
        if "kubepods" not in name:
            children = [] if name == "user.slice" else _directories(top / name)
            if not any("kubepods" in child for _, child in children):
                found[inode] = f"/{name}"
            found |= {each: f"/{name}/{child}" for each, child in children if not _is_pointless(child)}
    return dict(sorted(found.items(), key=lambda unit: not is_daemon_unit(unit[1]))[:_MAX_UNITS])


def _is_pointless(name: str) -> bool:
    return "kubepods" in name or name.endswith((".mount", ".socket", ".swap"))


def _directories(directory: Path) -> list[tuple[int, str]]:
    try:
        with os.scandir(directory) as entries:
            return [(entry.inode(), entry.name) for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def parse_diskstats(text: str) -> dict[str, Disk]:
    """The devices that have had traffic, by MAJOR:MINOR. See the kernel's admin-guide/iostats.rst."""
    disks = {}
    for line in text.splitlines():
        try:
            major, minor, name, reads, _, read, read_ms, writes, _, written, write_ms, _, busy_ms, *_ = line.split()
            if (operations := int(reads) + int(writes)) and not _PSEUDO_DISKS.fullmatch(name):
                moved_bytes = (int(read) + int(written)) * _SECTOR_BYTES
                waited_s = (int(read_ms) + int(write_ms)) / 1000
                disks[f"{major}:{minor}"] = Disk(
                    printable(name), moved_bytes, operations, waited_s, int(busy_ms) / 1000
                )
        except ValueError:
            continue
    return disks
