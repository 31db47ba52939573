"""The kernel's small files and its directories, any of which may be gone or closed to us."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_CHUNK_BYTES = 64 << 10


def read_chunks(path: Path | str, limit_bytes: int) -> Iterator[bytes]:
    """Yield the start of a file, piece by piece. Raises OSError."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while limit_bytes > 0 and (chunk := os.read(descriptor, min(limit_bytes, _CHUNK_BYTES))):
            limit_bytes -= len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def read_bytes(path: Path | str, limit_bytes: int = 8192) -> bytes | None:
    """Return the start of a file, or None if it is gone or not ours to read."""
    try:
        return b"".join(read_chunks(path, limit_bytes))
    except OSError:
        return None


def read_text(path: Path | str, limit_bytes: int = 4096) -> str | None:
    content = read_bytes(path, limit_bytes)
    return None if content is None else content.decode(errors="replace")


def find_number(pattern: str, path: Path | str, limit_bytes: int = 4096) -> int | None:
    """Return the digits that the pattern's group matches in a file, or None."""
    match = re.search(pattern, read_text(path, limit_bytes) or "", re.MULTILINE)
    return int(match[1]) if match else None


def subdirectories(path: str) -> list[str]:
    try:
        if os.stat(path).st_nlink == 2:  # a leaf, whose dozens of files need not be listed
            return []
        with os.scandir(path) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def walk(top: str) -> Iterator[str]:
    """This directory and all below it."""
    stack = [top]
    while stack:
        yield (current := stack.pop())
        stack += subdirectories(current)
