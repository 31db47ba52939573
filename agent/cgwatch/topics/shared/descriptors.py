"""Reads how near a container's processes are to their limits on open files."""

import re
from itertools import islice

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.topics.shared.processes import GONE, coarse, name_of

WATCHED_SHARE = 0.5  # of the limit, from which the count is exact and is read more often
_MOST_PROCESSES = 256
_HURRY_S = 10.0
_LIMITS = re.compile(rb"^Max open files +(\d+) +(\d+)", re.MULTILINE)
_TABLE_SIZE = re.compile(rb"^FDSize:\s+(\d+)", re.MULTILINE)


class Descriptors(Struct, frozen=True, array_like=True):
    """The process of a container that uses the largest share of its own limit."""

    pid: int
    name: str
    count: int
    limit: int
    hard_limit: int

    @property
    def share(self) -> float:
        return self.count / max(1, self.limit)

    @property
    def is_full(self) -> bool:
        """A server at its limit closes a descriptor now and then, so the last few count as the limit."""
        return self.limit - self.count <= max(1, self.limit // 200)


def _count(files: ProcFiles, pid: int, limit: int) -> int | None:
    """Return None where the kernel shows only that the count is far from the limit."""
    try:
        return files.size(f"{pid}/fd") or len(files.names(f"{pid}/fd"))
    except PermissionError:  # before Linux 6.2 the size is 0, and only root may list them
        table_size = _TABLE_SIZE.search(files.read(f"{pid}/status"))
        if table_size and int(table_size[1]) < limit:
            return None
        raise PermissionError("that takes Linux 6.2, or the chart's `inspection.enabled`") from None


def _limits(files: ProcFiles, pid: int) -> tuple[int, int]:
    if found := _LIMITS.search(files.read(f"{pid}/limits")):
        return int(found[1]), int(found[2])
    raise ProcessLookupError  # the file of a process that is ending is empty


def _read(files: ProcFiles) -> Descriptors | None:
    """Return None for a container without a process whose count is known."""
    told: Descriptors | None = files.remembered[0] if files.remembered else None
    known = files.remembered[1] if files.remembered else {}
    seen: dict[int, tuple[int, int, int]] = {}  # the count and both limits of each process
    for pid in islice(files.pids(), _MOST_PROCESSES):
        try:
            count, limit, hard_limit = known.get(pid, (None, 0, 0))
            if count != files.size(f"{pid}/fd") or count >= WATCHED_SHARE * limit:
                limit, hard_limit = _limits(files, pid)
                count = _count(files, pid, limit)
            if count is not None:
                seen[pid] = count, limit, hard_limit
        except GONE:
            continue
    if not seen:
        return None
    pid = max(seen, key=lambda pid: seen[pid][0] / max(1, seen[pid][1]))
    count, limit, hard_limit = seen[pid]
    if is_near := count >= WATCHED_SHARE * limit:
        files.hurry_until_s = files.now_s + _HURRY_S
    if is_near or not told or told.pid not in seen or told.limit != limit or coarse(count, told.count) != told.count:
        told = Descriptors(pid, name_of(files, pid), count, limit, hard_limit)
    elif told.share >= WATCHED_SHARE:  # it has only just fallen below
        told = Descriptors(pid, told.name, count, limit, hard_limit)
    files.remembered = told, seen
    return told


DESCRIPTORS: Collector[Descriptors | None] = Collector("descriptors", "container", Descriptors | None, _read, 20.0)


def more_descriptors(found: Descriptors) -> str:
    """Return a sentence on how to raise the limit of this process. A pod has no field for it."""
    if found.hard_limit > found.limit:
        return (
            f"Raise the limit of {found.name} above {found.limit}, in the program's own settings or with `ulimit -n` "
            f"before it starts; its hard limit allows {found.hard_limit}."
        )
    return (
        f"Raise the limit of {found.name} above {found.limit}, which is also its hard limit. Look for `ulimit -n` or "
        "such a setting in its start-up; if there is none, raise LimitNOFILE of the node's container runtime."
    )
