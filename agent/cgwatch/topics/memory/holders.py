"""Which processes hold a container's memory. Reading that takes no time, so it can follow a spike."""

import heapq
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from cgwatch.model.collector import Collector, ProcFiles
from cgwatch.model.text import printable

_MOST_PROCESSES = 256
_LARGEST = 5


class Holder(Struct, frozen=True):
    pid: int
    name: str
    resident_bytes: int


class Holders(Struct, frozen=True):
    largest: tuple[Holder, ...]
    process_count: int


def read_holders(files: ProcFiles) -> Holders:
    found = []
    for pid in islice(files.pids(), _MOST_PROCESSES):
        with suppress(OSError, KeyError):  # it has ended
            fields = dict(line.partition(b":\t")[::2] for line in files.read(f"{pid}/status", 4096).split(b"\n"))
            name = printable(fields[b"Name"].decode(errors="surrogateescape"))
            found.append(Holder(pid, name, int(fields[b"VmRSS"].split()[0]) << 10))
    return Holders(tuple(heapq.nlargest(_LARGEST, found, key=lambda each: each.resident_bytes)), len(found))


HOLDERS: Collector[Holders] = Collector("memory-holders", "container", Holders, read_holders)
