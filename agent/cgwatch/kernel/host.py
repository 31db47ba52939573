"""The machine's own facts and clocks, from its /proc."""

import os
import re
from pathlib import Path

from cgwatch.kernel.layout import Layout
from cgwatch.kernel.proc_formats import USER_HZ
from cgwatch.model.host import Host, HostLoad
from cgwatch.model.text import printable


def read_host(layout: Layout, name: str | None) -> Host:
    memory_kib = _find(r"^MemTotal:\s*(\d+)", layout.proc / "meminfo")
    return Host(
        cgroup_version=layout.version,
        name=name or _find(r"(\S+)", layout.proc / "sys/kernel/hostname"),
        kernel=_find(r"(\S+)", layout.proc / "sys/kernel/osrelease"),
        cpu_count=len(re.findall(r"^cpu\d", _read(layout.proc / "stat"), re.MULTILINE)) or None,
        memory_bytes=int(memory_kib) * 1024 if memory_kib else None,
        page_size_bytes=os.sysconf("SC_PAGE_SIZE") if layout.live else None,
    )


def read_load(stat_path: str) -> HostLoad | None:
    """From the first line of /proc/stat."""
    try:
        descriptor = os.open(stat_path, os.O_RDONLY)
        try:
            words = os.read(descriptor, 256).split(None, 9)[1:9]
        finally:
            os.close(descriptor)
        user, nice, system, idle, iowait, irq, softirq, steal = map(int, words)
    except (OSError, ValueError):
        return None
    return HostLoad((user + nice + system + irq + softirq) / USER_HZ, (idle + iowait) / USER_HZ, steal / USER_HZ)


def boot_wall_s(proc: Path) -> float | None:
    """Return when the machine booted, by the wall clock as it is set now."""
    seconds = _find(r"^btime (\d+)", proc / "stat")
    return float(seconds) if seconds else None


def read_copy_clocks(layout: Layout) -> tuple[float, float] | None:
    """Return the monotonic and the wall time at which a plain copy was made."""
    booted_wall_s = boot_wall_s(layout.proc)
    uptime_s = _find(r"^(\d+(?:\.\d+)?)", layout.proc / "uptime")
    return (float(uptime_s), booted_wall_s + float(uptime_s)) if booted_wall_s is not None and uptime_s else None


def _find(pattern: str, path: Path) -> str | None:
    match = re.search(pattern, _read(path), re.MULTILINE)
    return printable(match[1]) if match else None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
