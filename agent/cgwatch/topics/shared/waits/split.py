"""Divides a container's memory and I/O pressure between the two, so that no wait counts twice.

Neither file means what its name says. Reading back evicted cache may count as I/O pressure alone, a writer paused in
reclaim counts as memory pressure, and an idle io_uring server counts as waiting for I/O all the time.
"""

import math
from collections.abc import Container
from dataclasses import dataclass

from cgwatch.model.sample import UNLIMITED, increase
from cgwatch.model.view import ContainerView, NodeView, Track, once_a_frame
from cgwatch.topics.shared.cpu_window import CpuMeter
from cgwatch.topics.shared.usage import DiskLoad, disk_loads, latest_usage
from cgwatch.topics.shared.waits.window import Traffic, WaitWindow, counted_once, traffic_between, window_of

NOTICEABLE_SHARE = 0.01
_LEAST_REFAULTS_PER_S = 5.0
_DIRTY_SHARE_OF_LIMIT = 0.08  # the kernel starts to pause writers at about 15% of the memory that cache may use
_CAP_EXPLAINS = 0.7  # of the wait, for io.max to be its cause
_LONGEST_QUEUE = 20  # a request may wait for this many others before /proc/diskstats starts to time it
_BUSY_SLACK = 1.5  # a device's busy time is sampled, and read at other moments than the pressure


@dataclass(frozen=True, slots=True)
class IoCap:
    """One value of io.max, and how much of it is used."""

    level: Track
    device: str
    key: str  # as io.max spells it
    limit: int
    rate: float


@dataclass(frozen=True, slots=True)
class Waits:
    """Shares are of wall time, and None without the pressure file."""

    window: WaitWindow
    memory_share: float | None
    io_share: float | None
    unexplained_share: float = 0.0  # I/O pressure that its traffic cannot account for
    cache_share: float = 0.0  # the part of the memory share that went to reading evicted cache again
    swap_share: float = 0.0
    is_dirty: bool = False  # it mostly writes, and its dirty cache is large beside its limit
    is_warming: bool = False  # most of its reads fill its cache again, as after a higher limit
    cap: IoCap | None = None  # the io.max that accounts for its wait
    device: str | None = None  # the one that it most likely waits for
    disk: DiskLoad | None = None


def waits_of(container: ContainerView, node: NodeView) -> Waits | None:
    """None until the container has been watched for some time."""
    return _waits(node, container)


@once_a_frame
def _waits(node: NodeView, container: ContainerView) -> Waits | None:
    """The meter and the checks of memory and of the disk all ask for this in one frame."""
    window = window_of(container, node)
    if window is None:
        return None
    memory, io = window.memory_pressure, window.io_pressure
    if max(memory or 0.0, io or 0.0) < NOTICEABLE_SHARE:
        return Waits(window, memory, io and max(0.0, io - (memory or 0.0)))
    return _split(window, _less_cpu_stall(memory or 0.0, window, container), io or 0.0, node)


def _split(window: WaitWindow, memory: float, io: float, node: NodeView) -> Waits:
    disks, usage, by_device = disk_loads(node, window.start_s), latest_usage(node), window.traffic or {}
    traffic = None if window.traffic is None else counted_once(by_device, usage.disks if usage else {})
    device = _slowest_device(by_device, traffic or {}, disks)
    own = by_device.get(device or "")
    page_bytes = node.host.page_size_bytes or 4096
    cache_part = _refault_part(window, page_bytes, traffic)
    is_warming = False
    if window.cache_growth_bytes_per_s >= (window.file_refaults_per_s or 0.0) * page_bytes / 2:
        is_warming, cache_part = cache_part >= 0.5, 0.0  # nothing is evicted for what it reads back
    swap_part = _swap_part(window.anon_refaults_per_s, page_bytes, traffic)
    is_dirty, cap = _is_dirty(window, own), _binding_cap(window, io)

    explained = io
    if traffic is not None and not (cap or is_dirty or swap_part):
        longest = {name: _longest_wait(each, disks.get(name)) for name, each in by_device.items()}
        explained = min(io, max([sum(longest[name] for name in traffic), *longest.values()]))
    if cache_part or swap_part:
        memory = max(memory, explained * min(1.0, cache_part + swap_part))
        explained = max(0.0, explained - memory)
        waited = memory
    elif is_dirty:
        memory, explained, waited = 0.0, max(memory, explained), 0.0
    else:
        waited = 0.0
    paging = (
        (window.file_refaults_per_s or 0.0) * bool(cache_part),
        (window.anon_refaults_per_s or 0.0) * bool(swap_part),
    )
    return Waits(
        window=window,
        memory_share=None if window.memory_pressure is None else memory,
        io_share=None if window.io_pressure is None else min(explained, 1 - memory),
        unexplained_share=max(0.0, io - explained - waited),
        cache_share=waited * paging[0] / sum(paging) if waited else 0.0,
        swap_share=waited * paging[1] / sum(paging) if waited else 0.0,
        is_dirty=is_dirty,
        is_warming=is_warming,
        cap=cap,
        device=cap.device if cap else device,
        disk=disks.get(cap.device if cap else device or ""),
    )


def _less_cpu_stall(memory: float, window: WaitWindow, container: ContainerView) -> float:
    """Reclaim runs on the task's own CPU time, so memory pressure goes on while the task is throttled or queued."""
    cpu = CpuMeter.of(container).window(window.start_s, window.start_s + window.span_s)
    if cpu is None or not cpu.stall_share:
        return memory
    held_part = cpu.stall_share / (cpu.stall_share + min(1.0, cpu.use_cores))
    return min(memory - min(memory * held_part, cpu.stall_share), 1 - cpu.stall_share)


def _refault_part(window: WaitWindow, page_bytes: int, traffic: dict[str, Traffic] | None) -> float:
    """The part of its disk operations that read back evicted pages; all of them where its traffic is unknown."""
    if (window.file_refaults_per_s or 0.0) < _LEAST_REFAULTS_PER_S:
        return 0.0
    total = Traffic(*map(sum, zip(*traffic.values(), strict=True))) if traffic else None
    if total is None or not total.reads_per_s or (share := window.reread_share(page_bytes, traffic or ())) is None:
        return 1.0  # also a network filesystem, which io.stat does not count
    return share * total.reads_per_s / total.operations_per_s


def _swap_part(refaults_per_s: float | None, page_bytes: int, traffic: dict[str, Traffic] | None) -> float:
    """The part of its traffic that is swapping. For each page that is read back, another is written out."""
    if not refaults_per_s or refaults_per_s < _LEAST_REFAULTS_PER_S:
        return 0.0
    swapped_bytes_per_s = 2 * refaults_per_s * page_bytes
    return swapped_bytes_per_s / max(swapped_bytes_per_s, sum(each.bytes_per_s for each in (traffic or {}).values()))


def _is_dirty(window: WaitWindow, own: Traffic | None) -> bool:
    limit_bytes = window.track.memory_limit_bytes or math.inf
    mostly_writes = own is not None and own.written_bytes_per_s > own.read_bytes_per_s
    return mostly_writes and window.peak_dirty_bytes >= _DIRTY_SHARE_OF_LIMIT * limit_bytes


def _slowest_device(by_device: dict[str, Traffic], lowest: Container[str], disks: dict[str, DiskLoad]) -> str | None:
    """Neighbours meet on the disk itself, so a device on top of it is named only if it adds most of the wait."""
    times = {name: _time_on(own, disks.get(name)) * (1 if name in lowest else 0.5) for name, own in by_device.items()}
    return max(times, key=times.__getitem__, default=None)


def _time_on(own: Traffic, disk: DiskLoad | None) -> float:
    return own.operations_per_s * (disk.latency_s if disk else 0.001)


def _longest_wait(own: Traffic, disk: DiskLoad | None) -> float:
    """The most of its time that it can have waited for this device."""
    if disk is None:
        return own.operations_per_s * 0.1
    return min(_BUSY_SLACK * disk.busy_share, _LONGEST_QUEUE * _time_on(own, disk))


def _binding_cap(window: WaitWindow, io_pressure: float) -> IoCap | None:
    """The most used io.max on a device that the container uses, if it was at that rate for most of its wait."""
    caps = []
    for level, first, last in window.levels():
        traffic = traffic_between(first.io, last.io, window.span_s) or {}
        for row in level.sample.io_max or ():
            if row.device in traffic and row.device in (window.traffic or ()):
                limits = row.read_bytes_per_s, row.written_bytes_per_s, row.reads_per_s, row.writes_per_s
                values = zip(("rbps", "wbps", "riops", "wiops"), limits, traffic[row.device], strict=True)
                caps += [
                    IoCap(level, row.device, key, cap, rate) for key, cap, rate in values if cap and cap != UNLIMITED
                ]
    cap = max(caps, key=lambda each: each.rate / each.limit, default=None)
    return cap if cap and cap.rate / cap.limit >= _CAP_EXPLAINS * max(io_pressure, 0.1) else None


def reclaiming_level(window: WaitWindow, at_high: bool) -> Track | None:
    """The level whose memory.high, or else memory.max, forced the most reclaim. None if none did."""
    counts = [
        (
            increase(first.high_events, last.high_events) if at_high else increase(first.max_events, last.max_events),
            level,
        )
        for level, first, last in window.levels()
    ]
    # A limit far above may be hit because of others; one of the pod's own says more.
    forced = [(level.cgroup.kind not in ("qos", "kubepods"), count, level) for count, level in counts if count]
    return max(forced, key=lambda each: each[:2])[2] if forced else None
