"""The only module that touches the C extension. It is imported only when a node's files are to be read."""

import math
import os
import resource
import struct
from collections.abc import Callable, Container, Mapping, Set
from typing import Any, NamedTuple

from cgwatch.kernel.layout import V1_CONTROLLERS, Layout
from cgwatch.model.errors import UserError
from cgwatch.model.frame import Capture, Trace
from cgwatch.model.sample import UNLIMITED, DeviceIo, DeviceLimits, Sample

try:
    from cgwatch._native import ffi, lib
except ImportError as error:
    raise UserError(
        "this cgwatch was built without its C reader, so it cannot read a node; --from and kubectl cgwatch work"
    ) from error

ACTIVE_FULL_READ_S = 10.0
IDLE_FULL_READ_S = 60.0
CAPTURE_INTERVAL_US = 5000
MAX_KEPT_DESCRIPTORS = 8192  # the kernel charges us about 5 KiB for each
_SPARE_DESCRIPTORS = 512  # for sockets, /proc and the files that are not kept open
_SPECIAL = {lib.CGW_UNKNOWN: None, lib.CGW_UNLIMITED: UNLIMITED}
_VALUE_COUNT = lib.CGW_VALUE_COUNT


class ReadTotals(NamedTuple):
    reads: int
    errors: int
    kept_descriptors: int


class Reader:
    """Reads a set of cgroups, known by their ids. For one thread at a time."""

    def __init__(
        self, layout: Layout, interval_s: float = 1.0, max_kept_descriptors: int | None = None, watches: bool = False
    ) -> None:
        """With `watches`, limits and other settings are read when inotify reports a write, if the kernel lets us."""
        directories = [layout.unified, *(layout.v1.get(controller) for controller in V1_CONTROLLERS)]
        self._roots = [ffi.new("char[]", os.fsencode(path)) if path else ffi.NULL for path in directories]
        options = {
            "version": layout.version,
            "roots": self._roots,
            "main": directories.index(layout.main),
            "max_kept_descriptors": _descriptor_budget() if max_kept_descriptors is None else max_kept_descriptors,
            "uses_inotify": watches,
            "idle_limit_sweeps": 2 if interval_s <= 1 else 1,
            "active_full_sweeps": math.ceil(ACTIVE_FULL_READ_S / interval_s),
            "idle_full_sweeps": math.ceil(IDLE_FULL_READ_S / interval_s),
        }
        handle = lib.cgw_open(ffi.new("struct cgw_options *", options))
        if handle == ffi.NULL:
            raise _os_error(str(layout.main))
        self._handle = ffi.gc(handle, lib.cgw_close)
        self._slots: dict[int, int] = {}
        self._ids: dict[int, int] = {}
        self._changed = ffi.new("int[]", 0)

    def follow(
        self, paths: Mapping[int, str], summary_ids: Container[int] = (), parent_ids: Container[int] = ()
    ) -> None:
        """From now on read exactly these cgroups. Summaries get only full reads, and parents only deep glances."""
        for cgroup_id in self._slots.keys() - paths.keys():
            slot = self._slots.pop(cgroup_id)
            del self._ids[slot]
            lib.cgw_remove(self._handle, slot)
        for cgroup_id, path in paths.items():
            if cgroup_id not in self._slots:
                role = lib.CGW_PARENT if cgroup_id in parent_ids else lib.CGW_LEAF
                role = lib.CGW_SUMMARY if cgroup_id in summary_ids else role
                slot = lib.cgw_add(self._handle, os.fsencode(path.lstrip("/") or "."), cgroup_id, role)
                if slot < 0:
                    raise _os_error(path)
                self._slots[cgroup_id], self._ids[slot] = slot, cgroup_id
        self._changed = ffi.new("int[]", len(self._slots))

    def read_fully(self, cgroup_id: int) -> None:
        """Read every file of this cgroup in the next sweep."""
        if cgroup_id in self._slots:
            lib.cgw_read_fully(self._handle, self._slots[cgroup_id])

    def glance(self, deep: bool) -> list[int]:
        """The cgroups that cannot wait for a later sweep: see cgw_glance."""
        count = lib.cgw_glance(self._handle, deep, self._changed)
        return [self._ids[slot] for slot in ffi.unpack(self._changed, count)]

    def sweep(self, only_ids: Set[int] | None = None) -> dict[int, Sample]:
        """The samples that changed, of these cgroups or of all. A cgroup that was removed just stops changing."""
        handle, ids = self._handle, self._ids
        slots = sorted(self._slots[each] for each in only_ids or ())
        chosen = ffi.NULL if only_ids is None else ffi.new("int[]", slots)
        count = lib.cgw_sweep(handle, chosen, len(slots), self._changed)
        return {ids[slot]: _sample(lib.cgw_sample(handle, slot)) for slot in ffi.unpack(self._changed, count)}

    @property
    def totals(self) -> ReadTotals:
        totals = lib.cgw_totals(self._handle)
        return ReadTotals(totals.reads, totals.errors, totals.kept_descriptors)

    def capture(self, duration_s: float) -> Capture:
        """Sample the CPU counters every few milliseconds. For a new reader, whose slots have no gaps."""
        steps = round(duration_s * 1e6 / CAPTURE_INTERVAL_US) + 1
        width = 1 + len(self._slots) * lib.CGW_TRACE_VALUES
        rows = ffi.new("int64_t[]", steps * width)
        count = lib.cgw_capture(self._handle, steps, CAPTURE_INTERVAL_US, rows)
        cells = memoryview(ffi.buffer(rows)).cast("q")[: count * width]

        def trace(cgroup_id: int, slot: int) -> Trace:
            first = 1 + slot * lib.CGW_TRACE_VALUES
            columns = (cells[column::width] for column in range(first, first + lib.CGW_TRACE_VALUES))
            return Trace(cgroup_id, *([value if value >= 0 else None for value in column] for column in columns))

        return Capture(list(cells[::width]), tuple(trace(*each) for each in self._slots.items()))

    def close(self) -> None:
        self._slots.clear()
        ffi.release(self._handle)


def _sample(raw: "ffi.CData") -> Sample:
    numbers = ffi.unpack(raw.values, _VALUE_COUNT)
    values: list[Any] = list(map(_SPECIAL.get, numbers, numbers))
    values += ffi.string(raw.cpuset).decode() or None, _devices(raw.io, DeviceIo), _devices(raw.io_max, DeviceLimits)
    return Sample(*values)


def _devices(raw: "ffi.CData", row_type: Callable[..., object]) -> tuple[object, ...] | None:
    count = raw.count
    if count <= 0:
        return None if count else ()
    return tuple(
        row_type(f"{row.major}:{row.minor}", *(_SPECIAL.get(value, value) for value in row.values))
        for row in raw.rows[0:count]
    )


def parse(version: int, file_name: str, text: bytes) -> Sample:
    """What the reader makes of one file. Raises KeyError for a file that it does not read."""
    raw = ffi.new("struct cgw_sample *")
    if lib.cgw_parse(version, file_name.encode(), text, len(text), raw) < 0:
        raise KeyError(file_name)
    return _sample(raw)


def _descriptor_budget() -> int:
    """How many files may stay open, after raising the limit as far as we may. The rest are opened for each read."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_KEPT_DESCRIPTORS + _SPARE_DESCRIPTORS
    wanted = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    if soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            wanted = soft
    return max(0, wanted - _SPARE_DESCRIPTORS)


def _os_error(path: str) -> OSError:
    return OSError(ffi.errno, os.strerror(ffi.errno), path)


class Inotify:
    """Says which directories gained or lost a child. Where the kernel has no watch to spare, `watch` gives None."""

    _EVENT = struct.Struct("iIII")
    OVERFLOW = -1

    def __init__(self) -> None:
        self._descriptor: int = lib.inotify_init1(lib.IN_CLOEXEC | lib.IN_NONBLOCK)

    def watch(self, path: str) -> int | None:
        mask = lib.IN_CREATE | lib.IN_DELETE | lib.IN_MOVE | lib.IN_ONLYDIR
        watch: int = lib.inotify_add_watch(self._descriptor, os.fsencode(path), mask)
        return watch if watch >= 0 else None

    def unwatch(self, watch: int) -> None:
        lib.inotify_rm_watch(self._descriptor, watch)

    def fired(self) -> set[int]:
        """The watches with news since the last call. OVERFLOW among them means that some was lost."""
        watches: set[int] = set()
        while self._descriptor >= 0:
            try:
                events = os.read(self._descriptor, 16384)
            except BlockingIOError:
                break
            offset = 0
            while offset < len(events):
                watch, _, _, name_length = self._EVENT.unpack_from(events, offset)
                watches.add(watch)
                offset += self._EVENT.size + name_length
        return watches

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
