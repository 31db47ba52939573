"""The machine's own facts and clocks, from its /proc."""

import os
import re
from pathlib import Path

from cgwatch.kernel.files import find_number, read_bytes, read_text
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.proc_formats import USER_HZ
from cgwatch.model.host import Host, HostLoad
from cgwatch.model.text import printable

_STAT_BYTES = 4 << 20  # /proc/stat has a line for each CPU, and a number for each interrupt


def read_host(layout: Layout, name: str | None) -> Host:
    stat = read_text(layout.proc / "stat", _STAT_BYTES) or ""
    memory_kib = find_number(r"^MemTotal:\s*(\d+)", layout.proc / "meminfo")
    return Host(
        cgroup_version=layout.version,
        name=name or _word(layout.proc / "sys/kernel/hostname"),
        kernel=_word(layout.proc / "sys/kernel/osrelease"),
        cpu_count=len(re.findall(r"^cpu\d", stat, re.MULTILINE)) or None,
        memory_bytes=memory_kib and memory_kib * 1024,
        page_size_bytes=os.sysconf("SC_PAGE_SIZE") if layout.live else None,
    )


def read_load(stat_path: str) -> HostLoad | None:
    """Return the time of all CPUs together, from the first line of /proc/stat."""
    words = (read_bytes(stat_path, 256) or b"").split(None, 9)[1:9]
    try:
        user, nice, system, idle, iowait, irq, softirq, steal = map(int, words)
    except ValueError:
        return None
    return HostLoad((user + nice + system + irq + softirq) / USER_HZ, (idle + iowait) / USER_HZ, steal / USER_HZ)


def boot_wall_s(proc: Path) -> float | None:
    """Return when the machine booted, by the wall clock as it is set now."""
    return find_number(r"^btime (\d+)", proc / "stat", _STAT_BYTES)


def read_copy_clocks(layout: Layout) -> tuple[float, float] | None:
    """Return the monotonic and the wall time at which a plain copy was made."""
    booted_wall_s, uptime_s = boot_wall_s(layout.proc), read_uptime_s(layout.proc)
    return None if booted_wall_s is None or uptime_s is None else (uptime_s, booted_wall_s + uptime_s)


def read_uptime_s(proc: Path | str) -> float | None:
    found = re.match(r"\d+(\.\d+)?", read_text(f"{proc}/uptime") or "")
    return float(found[0]) if found else None


def _word(path: Path) -> str | None:
    return printable((read_text(path) or "").strip()) or None
