"""Was a container killed for memory, or is it about to be?"""

import bisect
import math
from collections.abc import Iterator
from itertools import pairwise

from cgwatch.model.finding import Finding, FindingKey, Fix, Subject, Undecided
from cgwatch.model.frame import Reread
from cgwatch.model.text import counted, format_bytes, format_duration, format_time
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.remedy import change
from cgwatch.topics.base import Check, Claim, Outcome, PodCheck
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.memory.state import MEMORY_WINDOW_S, MemoryPoint, MemoryTrend, OomKill, OomLog, key_of
from cgwatch.topics.memory.state import held_bytes as held_bytes_of

_CRITICAL_KILLS = 3
_NEAR_SHARE = 0.8
_PRESSURE_SHARE = 0.1
_PRESSURE_SPANS_S = (4.0, 20.0)  # the least that a short look may judge by, and what a long one waits for
_GROWTH_SPAN_S = 30.0
_GROWTH_HORIZON_S = 600.0
_HEADROOM = 1.5
_MIB = 1 << 20


def oom_killed(pod: PodView, node: NodeView) -> Iterator[Outcome]:
    for container in pod.containers if OomLog.of(pod).latest else ():
        kill = OomLog.of(pod).latest.get(key_of(container.subject))
        if kill and node.now_s - kill.at_s < MemorySettings.of(node.settings).oom_expiry_s:
            yield Claim(_kill_finding(kill, container, pod))


def _kill_finding(kill: OomKill, container: ContainerView, pod: PodView) -> Finding:
    where = {
        "container": f"at its limit of {format_bytes(kill.limit_bytes)}",
        "pod": f"at the pod cgroup's limit of {format_bytes(kill.limit_bytes)}",
        "node": "because the node ran out, not at a limit of its own",
        None: "and the kernel no longer shows whose limit was hit",
    }[kill.level]
    repeats = f" That makes {counted(kill.recent_count, 'kill')} in a row." if kill.recent_count > 1 else ""
    return Finding(
        reason="OOMKilled",
        subject=container.subject,
        resource="memory",
        cause=kill.level and f"{kill.level}-limit",
        severity="critical" if kill.recent_count >= _CRITICAL_KILLS else "warning",
        message=f"The kernel killed a process for lack of memory, {where}.{repeats}",
        evidence={
            "level": kill.level,
            "limit_bytes": kill.limit_bytes,
            "kills": kill.recent_count,
            "last_kill": format_time(kill.wall_s),
        },
        fix=_kill_fix(kill, container, pod),
        since_wall_s=kill.wall_s if kill.recent_count == 1 else None,
    )


def _kill_fix(kill: OomKill, container: ContainerView, pod: PodView) -> Fix:
    if kill.level == "node":
        return Fix("Raise the memory request to what it uses, so that the scheduler leaves room for it.")
    if kill.limit_bytes is None:
        return Fix("Raise the memory limit, or find what uses the memory.")
    return _raise_limit(pod, container if kill.level == "container" else None, kill.limit_bytes)


def _raise_limit(pod: PodView, container: ContainerView | None, limit_bytes: int) -> Fix:
    if container is None and pod.pod and not (pod.pod.spec and pod.pod.spec.memory_limit_bytes):
        return Fix(
            "The pod's cgroup allows less than its containers' limits, and no setting asks that. Recreate the pod."
        )
    declared = container.spec.spec if container and container.spec else pod.pod and pod.pod.spec
    raised_bytes = math.ceil(limit_bytes * _HEADROOM / _MIB) * _MIB
    if declared and (declared.memory_limit_bytes or 0) >= limit_bytes + _MIB:
        return Fix(f"The limit has been raised to {format_bytes(declared.memory_limit_bytes)}; see that it lands.")
    return change.memory_limit(pod, container, raised_bytes).fix


def near_limit(pod: PodView, node: NodeView) -> Iterator[Outcome]:
    if node.is_copy:
        yield Undecided(("MemoryNearLimit",), "growth and pressure need two samples; a copied directory has one")
        return
    for container in pod.containers:
        if container.track is not None:
            yield from _judge(container.track, container.subject, pod, container, node)
    if pod.track is not None and pod.caps_memory:
        yield from _judge(pod.track, pod.subject, pod, None, node)


def _judge(
    track: Track, subject: Subject, pod: PodView, container: ContainerView | None, node: NodeView
) -> Iterator[Outcome]:
    """Being nearly full is no fault: page cache is given back, and many heaps are sized to their limit."""
    key: FindingKey = ("MemoryNearLimit", "memory", subject)
    if key in node.open and None in (held_bytes_of(track.sample), track.sample.memory_max_bytes):
        yield Undecided(("MemoryNearLimit",), "memory files cannot be read", only=frozenset([key]))
    points, limit_bytes = MemoryTrend.of(pod).points.get(track.cgroup.id), track.sample.memory_max_bytes
    if not points or not isinstance(limit_bytes, int) or points[-1].held_bytes < limit_bytes * _NEAR_SHARE:
        return
    yield Reread(track.cgroup.id)  # this near, the usual pace for memory files is too slow
    held_bytes = points[-1].held_bytes
    level = "container" if container else "pod"
    use = f"It holds {format_bytes(held_bytes)} of the {level}'s {format_bytes(limit_bytes)}, not counting page cache,"
    evidence: dict[str, object] = {"level": level, "limit_bytes": limit_bytes, "held_bytes": held_bytes}
    pressure, growth = _pressure_share(points, node), _steady_growth_bytes_per_s(points, node.now_s)
    if pressure is not None and pressure >= _PRESSURE_SHARE:
        cause, message = "pressure", f"{use} and waits for memory {pressure:.0%} of the time."
        evidence["pressure_share"] = round(pressure, 3)
    elif growth and (left_s := max(0, limit_bytes - held_bytes) / growth) <= _GROWTH_HORIZON_S:
        pace = f"{format_bytes(round(growth * 60))} a minute"
        cause, message = "growth", f"{use} and grows by {pace}, which reaches the limit in {format_duration(left_s)}."
        evidence["growth_bytes_per_s"] = round(growth)
    else:
        return
    finding = Finding(
        reason="MemoryNearLimit",
        subject=subject,
        resource="memory",
        cause=cause,
        severity="warning",
        message=message,
        evidence=evidence,
        fix=_raise_limit(pod, container, limit_bytes),
    )
    yield Claim(finding, close_after_s=30)


def _at(points: list[MemoryPoint], at_s: float) -> MemoryPoint:
    """A point stands until the next one."""
    return points[max(0, bisect.bisect_right(points, at_s, key=lambda point: point.at_s) - 1)]


def _pressure_share(points: list[MemoryPoint], node: NodeView) -> float | None:
    least_s, full_s = _PRESSURE_SPANS_S
    first = _at(points, node.now_s - full_s)
    span_s = node.now_s - first.at_s
    if span_s < max(least_s, min(full_s, (node.now_s - node.started_s) / 2)):
        return None
    if first.pressure_us is None or points[-1].pressure_us is None:
        return None
    return min(1.0, (points[-1].pressure_us - first.pressure_us) / 1e6 / span_s)


def _steady_growth_bytes_per_s(points: list[MemoryPoint], now_s: float) -> float | None:
    """None unless it grew in each third of the window and never fell back, as a garbage-collected heap would."""
    span_s = min(MEMORY_WINDOW_S, now_s - points[0].at_s)
    if span_s < _GROWTH_SPAN_S:
        return None
    marks = [_at(points, now_s - span_s * thirds / 3).held_bytes for thirds in (3, 2, 1, 0)]
    total = marks[-1] - marks[0]
    if total <= 0 or any(after - before < total / 5 for before, after in pairwise(marks)):
        return None
    if any(before.held_bytes - after.held_bytes > total / 5 for before, after in pairwise(points)):
        return None
    return total / span_s


CHECKS: tuple[Check, ...] = (
    PodCheck("oom", ("OOMKilled",), oom_killed, wakes_on="kills", every_s=1),
    PodCheck("memory", ("MemoryNearLimit",), near_limit, wakes_on="activity", every_s=4),
)
