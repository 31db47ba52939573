"""What several readers of /proc need to know of its formats."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

USER_HZ = 100  # the ticks in a second, in which `stat` files count time


class Mount(NamedTuple):
    point: Path
    filesystem: str
    options: list[str]


class ProcessStat(NamedTuple):
    is_zombie: bool
    parent_pid: int
    cpu_s: float
    thread_count: int
    started_s: float  # since the boot
    children_cpu_s: float  # of those that have ended and were waited for


def parse_stat(stat: bytes | None) -> ProcessStat | None:
    """Return what the `stat` file of a process or thread says, or None if it is gone or cut short."""
    fields = (stat or b"").rpartition(b")")[2].split()  # the name before it may hold any character
    try:
        cpu_s = (int(fields[11]) + int(fields[12])) / USER_HZ
        children_s = (int(fields[13]) + int(fields[14])) / USER_HZ
        return ProcessStat(
            fields[0] == b"Z", int(fields[1]), cpu_s, int(fields[17]), int(fields[19]) / USER_HZ, children_s
        )
    except (IndexError, ValueError):
        return None


def parse_mounts(mountinfo: bytes) -> Iterator[Mount]:
    for line in os.fsdecode(mountinfo).split("\n"):
        before, _, after = (part.split(" ") for part in line.partition(" - "))
        if len(before) > 4:
            point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), before[4])
            yield Mount(Path(point), after[0], after[-1].split(","))
