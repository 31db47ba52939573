"""Opens files inside a container, which may have put anything at any path.

No symlink is followed, since an absolute one would lead into our own root. Nothing but a regular file is opened: a FIFO
blocks, and opening a device acts on it. Filesystems whose server can keep us waiting are not touched.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from cgwatch.kernel.files import read_bytes
from cgwatch.kernel.proc_formats import parse_mounts

_UNSAFE_FILESYSTEM = re.compile(r"fuse|nfs|cifs|smb|ceph|lustre|autofs|proc|sysfs|debugfs|tracefs")
_MAX_MOUNTINFO_BYTES = 1 << 20
_MAX_DEPTH = 32


class Inside:
    """The files of one process."""

    def __init__(self, process: Path) -> None:
        self._process = process

    @contextmanager
    def open(self, path: str) -> Iterator[int | None]:
        """A descriptor to read from, or None."""
        with ExitStack() as stack:
            try:
                descriptor = self._open(path, stack)
            except OSError:
                descriptor = None
            yield descriptor

    def read(self, path: str, limit_bytes: int) -> bytes | None:
        with self.open(path) as descriptor:
            try:
                return None if descriptor is None else os.pread(descriptor, limit_bytes, 0)
            except OSError:
                return None

    def read_maps(self, limit_bytes: int) -> bytes:
        return read_bytes(self._process / "maps", limit_bytes) or b""

    def _open(self, path: str, stack: ExitStack) -> int | None:
        names = [name for name in path.split("/") if name]
        if not 0 < len(names) <= _MAX_DEPTH or ".." in names or not self._is_local(names):
            return None

        def held(descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        # O_PATH pins a file without opening it, so what is checked is what is read.
        handle = held(os.open(self._process / "root", os.O_PATH | os.O_DIRECTORY))
        for name in names:
            handle = held(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=handle))
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            return None
        return held(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK))  # or a lease would hold us up

    def _is_local(self, names: list[str]) -> bool:
        unsafe = self._unsafe_mounts
        return unsafe is not None and not any(names[: len(point)] == point for point in unsafe)

    @cached_property
    def _unsafe_mounts(self) -> list[list[str]] | None:
        content = read_bytes(self._process / "mountinfo", _MAX_MOUNTINFO_BYTES)
        if content is None or len(content) == _MAX_MOUNTINFO_BYTES:
            return None
        return [
            list(each.point.parts[1:]) for each in parse_mounts(content) if _UNSAFE_FILESYSTEM.match(each.filesystem)
        ]
