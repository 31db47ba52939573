"""Advances each container's trail and its totals of stalled time."""

from cgwatch.model.sample import increase
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.topics.shared.waits.split import NOTICEABLE_SHARE, waits_of
from cgwatch.topics.shared.waits.trail import MARK_SPACING_S, LatestStall, Trail, WaitCounters, counters_of, mark_of
from cgwatch.topics.shared.waits.window import window_span_s


def advance_waits(pod: PodView, node: NodeView) -> None:
    """Each topic that reads the trail calls this. A second call in one frame finds nothing new."""
    for container in () if node.is_copy else pod.containers:
        if (track := container.track) is not None and track.sampled_s is not None:
            _advance(container, track, node)


def _advance(container: ContainerView, track: Track, node: NodeView) -> None:
    trail, after = Trail.of(container), counters_of(track.sample)
    before, trail.counters = trail.counters, after
    if before is None or trail.limit_bytes != track.sample.memory_max_bytes:
        _restart(trail, track, after, node)
    elif after != before:
        memory_s = (increase(before.memory_pressure_us, after.memory_pressure_us) or 0) / 1e6
        io_s = (increase(before.io_pressure_us, after.io_pressure_us) or 0) / 1e6
        step_s, from_s = node.now_s - node.previous_s, node.previous_s
        if trail.waited_s < node.previous_s:  # a wait that began in a long step is taken to be as young as can be
            from_s = max(from_s, node.now_s - max(memory_s, io_s, MARK_SPACING_S))
        has_waited = max(memory_s, io_s) >= NOTICEABLE_SHARE / 2 * step_s
        is_marked = (has_waited or before.io != after.io) and _mark(trail, track, before, from_s, node)
        if has_waited:
            trail.waited_s = node.now_s
        if has_waited and step_s > MARK_SPACING_S:  # or this step's wait would be spread over the calm after it
            is_marked = _mark(trail, track, after, node.now_s, node)
        if has_waited and (is_marked or trail.weights is None):
            trail.weights = _weights(container, node)
        _add_stall(trail, memory_s, io_s, node)


def _restart(trail: Trail, track: Track, counters: WaitCounters, node: NodeView) -> None:
    trail.valid_from_s, trail.limit_bytes, trail.marks = node.now_s, track.sample.memory_max_bytes, []
    if trail.memory_stalled_s is None and counters.memory_pressure_us is not None:
        trail.memory_stalled_s = 0.0
    if trail.io_stalled_s is None and counters.io_pressure_us is not None:
        trail.io_stalled_s = 0.0


def _mark(trail: Trail, track: Track, counters: WaitCounters, at_s: float, node: NodeView) -> bool:
    """Returns whether it was time for a new mark."""
    marks = trail.marks
    if marks and at_s - marks[-1].at_s < MARK_SPACING_S:
        return False
    marks.append(mark_of(track, at_s, counters, trail.waited_s))
    while len(marks) > 1 and marks[0].at_s < at_s - window_span_s(node) - MARK_SPACING_S:
        del marks[0]
    return True


def _weights(container: ContainerView, node: NodeView) -> tuple[float, float] | None:
    waits = waits_of(container, node)
    pressure = (waits.window.memory_pressure or 0.0) + (waits.window.io_pressure or 0.0) if waits else 0.0
    if waits is None or not pressure:
        return None
    return (waits.memory_share or 0.0) / pressure, (waits.io_share or 0.0) / pressure


def _add_stall(trail: Trail, memory_s: float, io_s: float, node: NodeView) -> None:
    if trail.weights is None:
        io_s = max(0.0, io_s - memory_s)
    else:
        memory_s, io_s = (weight * (memory_s + io_s) for weight in trail.weights)
    if trail.memory_stalled_s is not None:
        trail.memory_stalled_s += memory_s
    if trail.io_stalled_s is not None:
        trail.io_stalled_s += io_s
    if (step_s := node.now_s - node.previous_s) > 0:
        trail.latest = LatestStall(node.now_s, min(1.0, memory_s / step_s), min(1.0, io_s / step_s))
