"""Ways in which the long-running commands keep their memory small."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


@contextmanager
def without(*names: str) -> Iterator[None]:
    """Hide these modules from libraries that import them whenever they are installed, needed or not."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@cache
def _glibc() -> ctypes.CDLL | None:
    library = ctypes.CDLL(None)
    return library if hasattr(library, "malloc_trim") else None


def prefer_small_heap() -> None:
    """glibc would give each thread a heap, and keep room for the largest buffer that it ever saw."""
    if glibc := _glibc():
        glibc.mallopt(_M_ARENA_MAX, 1)
        glibc.mallopt(_M_MMAP_THRESHOLD, 128 << 10)


def give_back_free_heap() -> None:
    if glibc := _glibc():
        glibc.malloc_trim(0)
