"""The kernel's small files and its directories, any of which may be gone or closed to us."""

import os
from collections.abc import Iterator


def read_text(path: str, limit_bytes: int = 4096) -> str | None:
    """The start of a file."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, limit_bytes).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return None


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
