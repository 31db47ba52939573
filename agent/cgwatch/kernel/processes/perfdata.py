"""The counters that a HotSpot JVM keeps in /tmp/hsperfdata_USER/PID. Reading them needs no attach."""

import struct
from typing import NamedTuple

MAX_BYTES = 256 << 10
_MAGIC = b"\xca\xfe\xc0\xc0"
_HEADER_BYTES = 32
_ENTRY_BYTES = 20


class PerfData(NamedTuple):
    version: str | None
    heap_cap_bytes: int | None
    arguments: list[str] | None  # from every source, in the order in which they apply; None if they were cut


def parse_perfdata(content: bytes) -> PerfData | None:
    if len(content) < _HEADER_BYTES or not content.startswith(_MAGIC):
        return None
    numbers, texts = _read_entries(content)
    capacities = [numbers.get(f"sun.gc.generation.{index}.maxCapacity", 0) for index in (0, 1)]
    # Collectors named young:old split the heap. The others, G1 among them, offer all of it to each generation.
    cap_bytes = sum(capacities) if ":" in texts.get("sun.gc.policy.name", "") else max(capacities)
    cap_bytes -= cap_bytes % 4096  # G1 pads its figures by a few bytes
    flags = [f"-XX:{flag}" for flag in texts.get("java.rt.vmFlags", "").split()]
    arguments = texts.get("java.rt.vmArgs", "")
    return PerfData(
        texts.get("java.property.java.version"),
        cap_bytes if 0 < cap_bytes < 1 << 50 else None,
        flags + arguments.split() if len(arguments) < 1024 else None,  # PerfMaxStringConstLength
    )


def _read_entries(content: bytes) -> tuple[dict[str, int], dict[str, str]]:
    order = "<" if content[4] else ">"
    numbers: dict[str, int] = {}
    texts: dict[str, str] = {}
    (offset,) = struct.unpack_from(f"{order}I", content, 24)
    while offset + _ENTRY_BYTES <= len(content):
        length, name_offset, vector_length, kind, data_offset = struct.unpack_from(f"{order}IIIc3xI", content, offset)
        if length < _ENTRY_BYTES:
            break
        entry = content[offset : offset + length]
        name, data = _text(entry[name_offset:]), entry[data_offset:]
        if kind == b"J" and not vector_length and len(data) >= 8:
            (numbers[name],) = struct.unpack_from(f"{order}q", data)
        elif kind == b"B":
            texts[name] = _text(data)
        offset += length
    return numbers, texts


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode("ascii", "replace")
