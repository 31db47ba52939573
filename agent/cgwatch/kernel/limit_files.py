"""Reads one limit of one container, and its use, many times a second. A sweep would read two dozen files."""

import re

from msgspec.structs import replace

from cgwatch.kernel.files import read_bytes, read_text
from cgwatch.kernel.layout import Layout
from cgwatch.kernel.native import parse
from cgwatch.model.sample import Sample

_FREE_LINES = re.compile(r"^(MemAvailable|MemFree|Inactive\(file\)):\s*(\d+)", re.MULTILINE)


def _read(layout: Layout, path: str, name: str) -> Sample:
    top = layout.hierarchy(name.partition(".")[0])
    text = read_bytes(f"{top}/{path}/{name}") if top else None
    return parse(layout.version, name, text) if text else Sample()


def _read_quota(layout: Layout, path: str) -> Sample:
    if layout.version == 2:
        return _read(layout, path, "cpu.max")
    period_us = _read(layout, path, "cpu.cfs_period_us").cpu_period_us
    return replace(_read(layout, path, "cpu.cfs_quota_us"), cpu_period_us=period_us)


def read_limit(layout: Layout, path: str, resource: str) -> float | None:
    """Return a cgroup's own limit in millicores or bytes: infinite for none, and None if it cannot be read."""
    if resource == "memory":
        return _read(layout, path, "memory.max" if layout.version == 2 else "memory.limit_in_bytes").memory_limit_bytes
    cores = _read_quota(layout, path).cpu_limit_cores
    return cores and 1000 * cores


def read_use(layout: Layout, path: str, resource: str) -> Sample:
    """Return a sample with what a cgroup's memory is made of, or with its throttling and its period."""
    if resource == "memory":
        return _read(layout, path, "memory.stat")
    return replace(_read(layout, path, "cpu.stat"), cpu_period_us=_read_quota(layout, path).cpu_period_us)


def read_free_bytes(layout: Layout) -> int | None:
    """Return the node's available memory, by the lower of the kernel's estimate and the kubelet's.

    The kubelet evicts by a figure that counts active page cache as used.
    """
    kib = {name: int(value) for name, value in _FREE_LINES.findall(read_text(layout.proc / "meminfo") or "")}
    return 1024 * min(kib["MemAvailable"], kib["MemFree"] + kib["Inactive(file)"]) if len(kib) == 3 else None
