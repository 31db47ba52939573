"""How near a container's processes are to their own limits on threads, address space and CPU time."""

import re
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.topics.shared.processes import GONE, name_of

_MOST_PROCESSES = 256
_TICKS_PER_S = 100  # USER_HZ
_LIMIT = re.compile(rb"^Max (processes|address space|cpu time) +(\d+)", re.MULTILINE)
_RESOURCES = {b"processes": "tasks", b"address space": "address-space", b"cpu time": "cpu-time"}


class Gauge(Struct, frozen=True, array_like=True):
    """The use of one resource by the process that is nearest its limit."""

    resource: str  # a key of rules.shortages.SHORTAGES
    name: str
    used: int
    limit: int

    @property
    def share(self) -> float:
        return self.used / max(1, self.limit)


def read_rlimits(files: ProcFiles) -> tuple[Gauge, ...]:
    """Return a gauge for each resource that has a limit. RLIMIT_NPROC counts a user's tasks, and spares root."""
    found, tasks = [], 0
    for pid in islice(files.pids(), _MOST_PROCESSES):
        with suppress(*GONE, IndexError):
            fields = files.read(f"{pid}/stat").rpartition(b") ")[2].split()
            tasks += int(fields[17])
            cpu_s = (int(fields[11]) + int(fields[12])) // _TICKS_PER_S
            used = {b"processes": tasks, b"address space": int(fields[20]), b"cpu time": cpu_s}
            for kind, limit in _LIMIT.findall(files.read(f"{pid}/limits")):
                if kind != b"processes" or b"\nUid:\t0\t" not in files.read(f"{pid}/status"):
                    found.append((Gauge(_RESOURCES[kind], "", used[kind], int(limit)), pid))
    nearest = {gauge.resource: (gauge, pid) for gauge, pid in sorted(found, key=lambda each: each[0].share)}
    return tuple(Gauge(each.resource, name_of(files, pid), each.used, each.limit) for each, pid in nearest.values())


RLIMITS: Collector[tuple[Gauge, ...]] = Collector("rlimits", "container", tuple[Gauge, ...], read_rlimits)
