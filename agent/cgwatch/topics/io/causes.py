"""Why does this container wait for a disk?"""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.text import format_bytes, format_share
from cgwatch.recommend.needs import after_memory_harm
from cgwatch.topics.io import unexplained
from cgwatch.topics.io.settings import IoSettings
from cgwatch.topics.shared.excuses import BATCH, excuse_of
from cgwatch.topics.shared.levels import level_of, owner_of
from cgwatch.topics.shared.memory_advice import limit_holder, raise_limit
from cgwatch.topics.shared.usage import DiskLoad, innermost_unit_changes
from cgwatch.topics.shared.waits.judge import WaitCase, WaitCause, untold
from cgwatch.topics.shared.waits.split import IoCap
from cgwatch.topics.shared.waits.trail import Trail
from cgwatch.topics.shared.waits.window import Traffic, traffic_between, window_of

_LEAST_SHARE = 0.03  # below this, a wait needs no cause
_STREAMING_REQUEST_BYTES = 64 << 10
_FULL_DISK_SHARE = 0.6  # from here on, no cache would catch up between bursts
_OTHERS_SHARE = 0.6  # of a disk's load, for the neighbours to be the cause
_NAMED_SHARE = 0.1
_NEIGHBOURS_NAMED = 3
_BURST_S = 5.0  # the advised limit lets it write for this long without a pause
_DIRTY_ALLOWANCE = 0.125  # of a memory limit; the kernel's default pauses writers from about 15%


class _User(NamedTuple):
    share: float  # of the disk's load
    name: str
    traffic: Traffic


def find_cause(case: WaitCase) -> WaitCause | None:
    waits = case.waits
    if (waits.io_share or 0.0) < max(_LEAST_SHARE, waits.unexplained_share / 4):
        return _unexplained(case) if waits.unexplained_share >= unexplained.LEAST_SHARE else None
    if waits.cap:
        return _io_limit(case, waits.cap)
    traffic = waits.window.traffic
    if not traffic or waits.device is None:
        return untold("without io.stat (cgroup v2), a wait for a disk cannot be told from an idle io_uring server")
    own, disk = traffic[waits.device], waits.disk
    if disk is None:
        return WaitCause(
            message=f"It moves {_traffic_text(own)} on device {waits.device}, whose load is not known yet."
        )
    # More room for dirty pages helps only a writer that pauses, so that the disk can catch up.
    if waits.is_dirty and disk.busy_share < _FULL_DISK_SHARE and waits.window.has_paused((waits.io_share or 0.0) / 4):
        return _dirty_pages(case, own, disk)
    return _busy_disk(case, waits.device, own, disk)


def _unexplained(case: WaitCase) -> WaitCause:
    share = case.waits.unexplained_share
    is_idle = unexplained.is_idle(case.container, share)
    return WaitCause(
        message=f"The kernel shows {format_share(share)} more I/O pressure than its disk traffic accounts for. "
        + (
            "Its threads only sleep, as those of an idle io_uring server do."
            if is_idle
            else "Look for a hung disk or a slow network filesystem. An idle io_uring server could not be confirmed."
        ),
        evidence={"unexplained_pressure_share": round(share, 4)},
        is_doubt=not is_idle,
    )


def _io_limit(case: WaitCase, cap: IoCap) -> WaitCause:
    settings, disk = IoSettings.of(case.node.settings), case.waits.disk
    name = disk.name if disk else cap.device

    def amount(value: float) -> str:
        noun = "read" if cap.key[0] == "r" else "write"
        return f"{value:.0f} {noun}s a second" if cap.key.endswith("iops") else f"{_rate_text(value)} of {noun}s"

    # The cap hides its demand. This much would make the same work take a tenth of the time.
    wanted = 10 * cap.limit
    text = (
        f"Raise {cap.key} for {name} to {wanted}, or remove it, where it is set: a blockio class of the runtime, "
        "an NRI plugin or a systemd unit. Kubernetes has no field for it."
    )
    return WaitCause(
        name="io-limit",
        limit_text=f"{cap.key}={cap.limit}",
        message=f"It is held by {owner_of(cap.level, case.track)} io.max, which allows {amount(cap.limit)} on {name}; "
        f"the average is {amount(cap.rate)}.",
        evidence={
            "level": level_of(cap.level, case.track),
            "cgroup": cap.level.cgroup.path,
            "device": cap.device,
            "device_name": disk.name if disk else None,
            "limit_key": cap.key,
            "limit_per_s": cap.limit,
            "use_per_s": round(cap.rate, 1),
            "advised_per_s": wanted,
        },
        advice=Advice("io-limit", f"io.max {cap.key}={wanted}", Fix(text)),
        warning_share=settings.warning_percent / 100,
        critical_share=settings.critical_percent / 100,
    )


def _dirty_pages(case: WaitCase, own: Traffic, disk: DiskLoad) -> WaitCause:
    holder, limit_bytes = limit_holder(case.pod, case.container), round(case.track.memory_limit_bytes or 0)
    whose = "its" if holder else "the pod's"
    dirty_bytes = case.waits.window.peak_dirty_bytes
    wanted_bytes = (case.track.sample.held_bytes or 0) + own.written_bytes_per_s * _BURST_S / _DIRTY_ALLOWANCE
    wanted_bytes = min(max(wanted_bytes, 2 * limit_bytes), 8 * limit_bytes)
    return WaitCause(
        name="dirty-pages",
        limit_text=format_bytes(limit_bytes),
        message=f"The kernel pauses its writes, since {whose} memory limit of "
        f"{format_bytes(limit_bytes)} leaves little room for unwritten data (up to {format_bytes(dirty_bytes)}). "
        f"It writes {_rate_text(own.written_bytes_per_s)} to {disk.name}, which is busy only "
        f"{format_share(disk.busy_share)} of the time.",
        evidence={
            "level": "container" if holder else "pod",
            "limit_bytes": limit_bytes,
            "dirty_bytes": dirty_bytes,
            **_disk_evidence(case, own, disk),
        },
        advice=raise_limit(
            case.pod,
            holder,
            case.node,
            limit_bytes,
            after_memory_harm("dirty-pages", limit_bytes, case.waits.window.span_s, wanted_bytes),
            "If it waits for each write with fsync, only a faster disk helps.",
        ),
        warning_share=IoSettings.of(case.node.settings).warning_percent / 100,
    )


def _busy_disk(case: WaitCase, device: str, own: Traffic, disk: DiskLoad) -> WaitCause:
    users = [_User(_load_share(traffic, disk), name, traffic) for name, traffic in _other_users(case, device)]
    named = [user for user in heapq.nlargest(_NEIGHBOURS_NAMED, users) if user.share >= _NAMED_SHARE]
    # The filesystem's journal is charged to nobody, so only load that has a name counts as that of others.
    others_share = sum(user.share for user in users)
    is_crowded = bool(named) and others_share >= _OTHERS_SHARE * (others_share + _load_share(own, disk))
    message = (
        f"{disk.name} is busy {format_share(disk.busy_share)} of the time and takes {disk.latency_s * 1000:.1f} ms "
        f"a request. This container moves {_traffic_text(own)}."
    )
    if named:
        message += (
            " It shares the disk with " + ", ".join(f"{u.name} ({_traffic_text(u.traffic)})" for u in named) + "."
        )
    evidence = {
        "level": "node",
        **_disk_evidence(case, own, disk),
        "neighbours": [
            {
                "name": u.name,
                "bytes_per_s": round(u.traffic.bytes_per_s),
                "operations_per_s": round(u.traffic.operations_per_s),
            }
            for u in named
        ],
    }
    is_streaming = own.bytes_per_s >= _STREAMING_REQUEST_BYTES * own.operations_per_s
    if is_crowded:
        text = f"Move {named[0].name} or this pod to another disk or node, or cap that neighbour with io.max."
        advice = Advice("disk", "move or cap the neighbour", Fix(text))
    elif is_streaming:
        return WaitCause(
            message=f"{message} It streams data as fast as the disk allows, which is no fault.", evidence=evidence
        )
    elif case.waits.is_warming:
        return WaitCause(message=f"{message} Its cache is filling again, so the wait will pass.", evidence=evidence)
    elif excuse_of(case.pod, case.container, case.node, 0.0) == BATCH:
        return WaitCause(message=f"{message} A job that is bound by its disk is no fault.", evidence=evidence)
    else:
        message += " Most of the load is its own."
        text = "Give it a disk with lower latency or more IOPS, or make fewer synchronous requests."
        advice = Advice("disk", "a faster disk", Fix(f"{text} More CPU will not help."))
    return WaitCause(
        name="busy-disk",
        message=message,
        evidence=evidence,
        advice=advice,
        warning_share=IoSettings.of(case.node.settings).busy_percent / 100,
        excuse="it streams data in bulk" if is_streaming else None,
    )


def _other_users(case: WaitCase, device: str) -> Iterator[tuple[str, Traffic]]:
    node, start_s = case.node, case.waits.window.start_s
    ours, seen = case.track.cgroup.path + "/", set()
    for _, other in node.running():
        path = other.track.cgroup.path + "/" if other.track else ours
        seen.add(path.rstrip("/").rpartition("/")[2])
        if ours.startswith(path) or path.startswith(ours) or not Trail.of(other).marks:
            continue
        if (window := window_of(other, node)) and (traffic := (window.traffic or {}).get(device)):
            yield str(other.subject), traffic
    for name, before, after, span_s in innermost_unit_changes(node, start_s):
        traffic = (traffic_between(before.io, after.io, span_s) or {}).get(device)
        if traffic and name not in seen and f"/{name}/" not in ours:
            yield name, traffic


def _load_share(traffic: Traffic, disk: DiskLoad) -> float:
    """Return the traffic's share of a disk's load: the mean of bytes and requests, since either may be the limit."""
    pairs = (traffic.bytes_per_s, disk.bytes_per_s), (traffic.operations_per_s, disk.operations_per_s)
    return sum(min(1.0, part / (whole or math.inf)) for part, whole in pairs) / 2


def _disk_evidence(case: WaitCase, own: Traffic, disk: DiskLoad) -> dict[str, object]:
    return {
        "device": case.waits.device,
        "device_name": disk.name,
        "device_busy_share": round(disk.busy_share, 3),
        "device_latency_s": round(disk.latency_s, 5),
        "read_bytes_per_s": round(own.read_bytes_per_s),
        "written_bytes_per_s": round(own.written_bytes_per_s),
        "operations_per_s": round(own.operations_per_s, 1),
    }


def _rate_text(bytes_per_s: float) -> str:
    return f"{format_bytes(round(bytes_per_s))}/s"


def _traffic_text(traffic: Traffic) -> str:
    return f"{_rate_text(traffic.bytes_per_s)} in {traffic.operations_per_s:.0f} requests a second"
