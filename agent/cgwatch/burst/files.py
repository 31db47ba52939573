"""The burst file of a cgroup: the only kernel file that cgwatch writes."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cgwatch.kernel.layout import Layout
from cgwatch.model.errors import UserError

_NAMES = {1: ("cpu.cfs_burst_us", "cpu.cfs_period_us"), 2: ("cpu.max.burst", "cpu.max")}
_IN_A_POD = re.compile(r"/(?:[^/]+-)?kubepods(?:\.slice)?/(?:[^/]+/)?(?:[^/]+-)?pod[^/]+")
_ABSENT = (errno.ENOENT, errno.ENODEV, errno.ENOTDIR)


class BurstReading(NamedTuple):
    burst_us: int
    period_us: int


class BurstFiles:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._burst_name, self._period_name = _NAMES[layout.version]

    def insist_on_writable(self) -> None:
        top = self._layout.main
        if not self._layout.live:
            raise UserError(f"{top} is a copy, not a cgroup filesystem: only --dry-run can read it")
        if os.statvfs(top).f_flag & os.ST_RDONLY:
            raise UserError(f"{top} is mounted read-only: mount it writable, or use --dry-run")

    def read(self, cgroup_id: int, path: str) -> BurstReading | None:
        """Read a cgroup's burst and period. None if it is gone, is no pod's, or has no burst file."""
        try:
            with self._opened(cgroup_id, path) as directory:
                return BurstReading(
                    _last_number(directory, self._burst_name), _last_number(directory, self._period_name)
                )
        except (ValueError, IndexError):
            return None
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def write(self, cgroup_id: int, path: str, burst_us: int) -> bool:
        """Set a cgroup's burst. False if the cgroup has gone, or its quota has just fallen below the value."""
        try:
            with self._opened(cgroup_id, path) as directory:
                descriptor = os.open(self._burst_name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=directory)
                try:
                    os.write(descriptor, b"%d\n" % burst_us)
                finally:
                    os.close(descriptor)
        except OSError as error:
            if error.errno in _ABSENT or (error.errno == errno.EINVAL and burst_us):
                return False
            raise
        return True

    @contextmanager
    def _opened(self, cgroup_id: int, path: str) -> Iterator[int]:
        """Open a cgroup's directory. Only a pod's cgroup opens, since a path may come from a damaged journal."""
        if ".." in path.split("/") or not _IN_A_POD.search(path):
            raise FileNotFoundError(errno.ENOENT, "not in a pod's cgroup", path)
        directory = os.open(self._layout.directory(path), os.O_RDONLY | os.O_DIRECTORY)
        try:
            if os.fstat(directory).st_ino != cgroup_id and self._layout.live:
                raise FileNotFoundError(errno.ENOENT, "a new cgroup has taken this path", path)
            yield directory
        finally:
            os.close(directory)


def _last_number(directory: int, name: str) -> int:
    descriptor = os.open(name, os.O_RDONLY, dir_fd=directory)
    try:
        return int(os.read(descriptor, 64).split()[-1])
    finally:
        os.close(descriptor)
