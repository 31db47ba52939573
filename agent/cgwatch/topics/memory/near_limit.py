"""Is a container close to its memory limit, and growing or waiting?"""

import bisect
from collections.abc import Iterator

from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import FindingKey, Subject, Undecided
from cgwatch.model.frame import Inspect, Reread
from cgwatch.model.text import format_bytes, format_duration
from cgwatch.model.view import ContainerView, NodeView, PodView, Track, once_a_frame
from cgwatch.recommend.growth import HORIZON_S, LEAST_SPAN_S, Growth, steady_growth
from cgwatch.recommend.needs import after_growth, after_memory_harm
from cgwatch.topics.base import CheckOutcome, Claim
from cgwatch.topics.memory.history import POD, MemoryHistory, MemoryRun
from cgwatch.topics.memory.postmortem import growth_of, pace
from cgwatch.topics.memory.state import MEMORY_WINDOW_S, MemoryPoint, MemoryTrend, key_of
from cgwatch.topics.shared.findings import finding_of
from cgwatch.topics.shared.memory_advice import raise_limit

_NEAR_SHARE = 0.8
_PRESSURE_SHARE = 0.1
_PRESSURE_SPANS_S = (4.0, 20.0)  # the least that a short look may judge by, and what a long one waits for
_GROWING = 1.01  # over the window
_FAR_HORIZON_S = 3600.0  # slower growth cannot be told from noise in two minutes
_INSPECT_EVERY_S = 20.0


def near_limit(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    if node.is_copy:
        yield Undecided(("MemoryNearLimit",), "growth and pressure need two samples; a copied directory has one")
        return
    if not MemoryTrend.of(pod).points and not _is_any_open(node):
        return
    for container in pod.containers:
        if container.track is not None:
            yield from _judge(container.track, container.subject, pod, container, node)
            if _is_inspection_due(container, MemoryTrend.of(pod).points.get(container.track.cgroup.id), node):
                yield Inspect(container.track.cgroup.id)
    if pod.track is not None and pod.caps_memory:
        yield from _judge(pod.track, pod.subject, pod, None, node)


@once_a_frame
def _is_any_open(node: NodeView) -> bool:
    return any(reason == "MemoryNearLimit" for reason, _, _ in node.open)


def _is_inspection_due(container: ContainerView, points: list[MemoryPoint] | None, node: NodeView) -> bool:
    """Whether it has grown, past half its limit, since its processes were last seen. A post-mortem names them."""
    if not points:
        return False
    since_s = points[0].at_s if container.inspected_s is None else container.inspected_s
    if container.inspected_s is not None and node.now_s - since_s < _INSPECT_EVERY_S:
        return False
    return points[-1].held_bytes > 1.05 * _at(points, since_s).held_bytes


def _judge(
    track: Track, subject: Subject, pod: PodView, container: ContainerView | None, node: NodeView
) -> Iterator[CheckOutcome]:
    """Being nearly full is no fault: page cache is given back, and many heaps are sized to their limit."""
    key: FindingKey = ("MemoryNearLimit", "memory", subject)
    if key in node.open and None in (track.sample.held_bytes, track.sample.memory_max_bytes):
        yield Undecided(("MemoryNearLimit",), "memory files cannot be read", only=frozenset([key]))
    points, limit_bytes = MemoryTrend.of(pod).points.get(track.cgroup.id), track.sample.memory_max_bytes
    if not points or not isinstance(limit_bytes, int) or points[-1].held_bytes < limit_bytes * _NEAR_SHARE:
        return
    if points[-1].held_bytes > _GROWING * points[0].held_bytes or points[-1].pressure_us != points[0].pressure_us:
        yield Reread(track.cgroup.id)  # this near, the usual pace for memory files is too slow
    if (diagnosis := diagnose_nearness(pod, container, node)) and diagnosis.severity:
        yield Claim(finding_of(diagnosis), close_after_s=30)


def diagnose_nearness(pod: PodView, container: ContainerView | None, node: NodeView) -> Diagnosis | None:
    """Judge a container, or with None the pod, that waits near its limit or grows toward it.

    Growth has no severity while the limit is far off.
    """
    level = container or pod
    track, name = level.track, "container" if container else "pod"
    limit_bytes, held_bytes = (track.sample.memory_max_bytes, track.sample.held_bytes) if track else (None, None)
    if track is None or not isinstance(limit_bytes, int) or held_bytes is None:
        return None
    points = MemoryTrend.of(pod).points.get(track.cgroup.id, [])
    is_followed = bool(points) and node.now_s - points[0].at_s >= LEAST_SPAN_S
    is_near = held_bytes >= limit_bytes * _NEAR_SHARE
    use = f"It holds {format_bytes(held_bytes)} of the {name}'s {format_bytes(limit_bytes)}, not counting page cache,"
    evidence: dict[str, object] = {"level": name, "limit_bytes": limit_bytes, "held_bytes": held_bytes}
    pressure = _pressure_share(points, node) if points and is_near else None
    run = MemoryHistory.of(pod).runs.get(key_of(level.subject) if container else POD)
    if pressure is not None and pressure >= _PRESSURE_SHARE:
        cause, message = "pressure", f"{use} and waits for memory {pressure:.0%} of the time."
        evidence["pressure_share"] = round(pressure, 3)
        need = after_memory_harm(cause, limit_bytes, _PRESSURE_SPANS_S[1])
    elif growth := _growth(points if is_followed else [], run, limit_bytes, node):
        left_s = max(0, limit_bytes - held_bytes) / growth.per_s
        cause = "growth"
        message = f"{use} and grows by {pace(growth.per_s)}, which reaches the limit in {format_duration(left_s)}."
        evidence["growth_bytes_per_s"] = round(growth.per_s)
        need, is_near = after_growth(limit_bytes, growth), is_near and is_followed and left_s <= HORIZON_S
    else:
        return None
    return Diagnosis(
        resource="memory",
        subject=level.subject,
        message=message,
        is_settled=True,
        reason="MemoryNearLimit",
        cause=cause,
        label=f"memory-{cause}",
        severity="warning" if is_near else None,
        evidence=evidence,
        advice=raise_limit(pod, container, node, limit_bytes, need),
    )


def _growth(points: list[MemoryPoint], run: MemoryRun | None, limit_bytes: int, node: NodeView) -> Growth | None:
    """Return its growth, if that goes on. `points` are exact, but only of the last minutes and above half the limit."""
    if not points:
        return growth_of(run, node.now_s, node.now_s, limit_bytes) if run else None
    growth = steady_growth([point[:2] for point in points], node.now_s, MEMORY_WINDOW_S, run.started_s if run else None)
    return growth if growth and growth.per_s * _FAR_HORIZON_S >= limit_bytes - points[-1].held_bytes else None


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
