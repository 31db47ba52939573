"""A HotSpot JVM's heap cap from its address space, for when it keeps no counters.

It keeps none under a read-only /tmp, or as a user without a name. But it reserves the whole heap at its start and, to
compress pointers, puts the end of it at 4 GiB or else at 32 GiB, where nothing else lies.
"""

import re

MAPS_BYTES = 256 << 10  # the lowest addresses come first
_GIB = 1 << 30
_LOWEST_HEAP = 2 * _GIB


def reserved_heap_bytes(maps: bytes, shares_classes: bool) -> int | None:
    ranges = re.findall(rb"^([0-9a-f]{8,9})-([0-9a-f]{8,9}) ", maps, re.MULTILINE)
    start_by_end = {int(end, 16): int(start, 16) for start, end in ranges if int(start, 16) < int(end, 16)}
    for end in (32 * _GIB, 4 * _GIB):
        start = end
        while start in start_by_end:
            start = start_by_end[start]
        if start < end:
            # Without a class archive, the classes' own space lies just below 32 GiB and would pass for heap.
            return end - start if start >= _LOWEST_HEAP and (shares_classes or end == 4 * _GIB) else None
    return None
