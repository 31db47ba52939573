"""Versions that are written into executables. The file is the container's, so every size in it is a claim."""

import os
import re
import struct
from typing import NamedTuple

_MAX_SECTIONS = 512
_MAX_BUILD_INFO_BYTES = 256 << 10
_MAX_SEARCH_BYTES = 64 << 20
_CHUNK_BYTES = 256 << 10
_OVERLAP_BYTES = 128


class GoBuild(NamedTuple):
    version: str | None  # None before 1.18, which keeps it elsewhere
    default_godebug: str
    has_automaxprocs: bool


def read_go_build(descriptor: int) -> GoBuild | None:
    """None unless this is a Go program."""
    section = _find_section(descriptor, b".go.buildinfo")
    if section is None:
        return None
    content = os.pread(descriptor, min(len(section), _MAX_BUILD_INFO_BYTES), section.start)
    version = re.match(rb".go(\d{1,2}\.\d{1,3}(?:\.\d{1,3})?)", content[32:], re.DOTALL)
    godebug = re.search(rb"\nbuild\tDefaultGODEBUG=([^\n]*)", content)
    return GoBuild(
        version[1].decode() if version else None,
        godebug[1].decode("ascii", "replace") if godebug else "",
        b"\ndep\tgo.uber.org/automaxprocs\t" in content,
    )


def search_constants(descriptor: int, pattern: re.Pattern[bytes], section_name: bytes) -> str | None:
    """The first group of the first match."""
    section = _find_section(descriptor, section_name) or range(0)
    for offset in section[:_MAX_SEARCH_BYTES:_CHUNK_BYTES]:
        chunk = os.pread(descriptor, _CHUNK_BYTES + _OVERLAP_BYTES, offset)
        if match := pattern.search(chunk):
            return match[1].decode()
        if not chunk:
            break
    return None


def _find_section(descriptor: int, name: bytes) -> range | None:
    """Its offsets in a 64-bit ELF file."""
    header = os.pread(descriptor, 64, 0)
    if len(header) < 64 or header[:5] != b"\x7fELF\x02":
        return None
    order = "<" if header[5] == 1 else ">"
    table_offset, entry_bytes, count, names_index = struct.unpack_from(f"{order}Q10xHHH", header, 0x28)
    file_bytes = os.fstat(descriptor).st_size
    if entry_bytes != 64 or not names_index < count <= _MAX_SECTIONS or table_offset > file_bytes:
        return None
    table = os.pread(descriptor, count * 64, table_offset)
    if len(table) < count * 64:
        return None
    sections = [
        (name_offset, range(min(offset, file_bytes), min(offset + size_bytes, file_bytes)))
        for name_offset, offset, size_bytes in struct.iter_unpack(f"{order}I20xQQ24x", table)
    ]
    names = os.pread(descriptor, min(len(sections[names_index][1]), 64 << 10), sections[names_index][1].start)
    return next((span for name_offset, span in sections if names.startswith(name + b"\0", name_offset)), None)
