"""Bounded reads of /proc. A process chooses the size of its command line, environment and map list."""

import os
import re
from pathlib import Path

from cgwatch.kernel.files import read_bytes, read_chunks

MAX_LIST_BYTES = 256 << 10
MAX_MAPS_BYTES = 4 << 20
_MAX_MAPPED_FILES = 2048


def read_name(path: Path | str) -> str | None:
    """A `comm` file."""
    content = read_bytes(path, 64)
    return None if content is None else os.fsdecode(content.removesuffix(b"\n"))


def read_list(path: Path) -> tuple[list[str], bool] | None:
    """The words of `cmdline` or `environ`, and whether that is all of them."""
    content = read_bytes(path, MAX_LIST_BYTES)
    if content is None:
        return None
    whole = len(content) < MAX_LIST_BYTES
    if not whole:
        content = content.rpartition(b"\0")[0]  # a value that was cut would read as another value
    return os.fsdecode(content).removesuffix("\0").split("\0") if content else [], whole


def read_status(process: Path) -> dict[str, str]:
    lines = os.fsdecode(read_bytes(process / "status", 16384) or b"").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def read_executable(process: Path) -> str | None:
    try:
        return os.readlink(process / "exe").removesuffix(" (deleted)")
    except OSError:
        return None


def read_mapped_files(process: Path) -> list[str] | None:
    """Return the paths in `maps`. Reading `smaps` instead would walk the page tables under the process's lock."""
    paths: dict[bytes, None] = {}
    rest = b""
    try:
        for chunk in read_chunks(process / "maps", MAX_MAPS_BYTES):
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            paths.update(dict.fromkeys(re.findall(rb" (/[^\n]{1,512})", lines)))
            if len(paths) > _MAX_MAPPED_FILES:
                break
    except OSError:
        return None
    return [os.fsdecode(path).removesuffix(" (deleted)") for path in paths]


def list_numbered(directory: Path, limit: int) -> list[int]:
    """The first pids or thread ids in a directory."""
    numbers: list[int] = []
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if len(numbers) >= limit:
                    break
                if entry.name.isascii() and entry.name.isdigit():
                    numbers.append(int(entry.name))
    except OSError:
        pass  # it ended meanwhile
    return numbers
