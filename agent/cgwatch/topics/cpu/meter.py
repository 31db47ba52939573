"""Advances the CPU meters: turns the kernel's counters, which are summed over CPUs and levels, into wall time."""

from collections.abc import Sequence
from typing import NamedTuple

from cgwatch.model.sample import Sample, increase
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.rules.expected import DEFAULT_PERIOD_US
from cgwatch.topics.cpu.settings import CpuSettings
from cgwatch.topics.shared.cpu_window import CpuMeter, CpuStep

_SHORTEST_GAP_S = 15.0
_BUSY_WAITING_SHARE = 0.05
_BUSY_USE_CORES = 0.85  # near the one core that an interpreter tops out at
_SLICE_S = 0.005  # the kernel hands quota to each CPU in these
_PRESSURE_LAG_S = 0.2  # pressure rises all through a stall, throttled time in a lump at its end


class _Throttling(NamedTuple):
    """What one level's quota did in one step."""

    periods: int
    cpu_s: float  # throttled time, summed over CPUs
    period_s: float
    limit_cores: float
    used_s: float
    shared: bool  # with other containers
    is_pod: bool


def advance_cpu(pod: PodView, node: NodeView) -> None:
    """Called in each frame that changed the pod or one of its samples, before the checks run."""
    if node.is_copy:
        return
    for container in pod.containers:
        if container.track is not None:
            _advance(CpuMeter.of(container), container.track, node)


def cpu_totals(_pod: PodView, container: ContainerView) -> dict[str, float]:
    stalled_s = CpuMeter.of(container).stalled_s
    return {} if stalled_s is None else {"cpu_stalled_s": stalled_s}


def _advance(meter: CpuMeter, track: Track, node: NodeView) -> None:
    sample, before, levels_before = track.sample, meter.sample, meter.levels
    tracks = _levels(track)
    meter.sample = sample
    meter.levels = levels = [level.sample for level in tracks]
    if sample.cpu_usage_us is None:
        meter.valid_from_s = None
        return
    if before is None or before.cpu_usage_us is None or sample.cpu_usage_us < before.cpu_usage_us:
        if meter.stalled_s is None and (sample.nr_throttled is not None or sample.cpu_pressure_full_us is not None):
            meter.stalled_s = 0.0
        meter.restart(node.now_s)
        return
    if len(levels) != len(levels_before):  # a quota came or went
        meter.restart(node.now_s)
        return

    periods, throttled, requota = _compare(levels_before, levels)
    step_s = node.now_s - node.previous_s
    if step_s > 0 and (sample != before or levels[0] != levels_before[0]):
        _add_step(meter, node, _measure(meter, track, before, levels_before, periods, throttled, node))
        # After a freeze the total is right, but nobody knows when in the gap the stall fell.
        requota = requota or (meter.step_s > 0 and step_s > max(_SHORTEST_GAP_S, 3 * meter.step_s))
    if step_s > 0:  # a history has two frames of one time where a cgroup died
        meter.step_s = max(step_s, node.settings.interval_s)  # a change to a pod brings a frame early
    if requota:
        meter.restart(node.now_s)


def _levels(track: Track) -> list[Track]:
    """The cgroup that holds the processes, then every level above it that has a quota."""
    levels = [track.inner or track]
    level = track if track.inner else track.parent
    while level is not None:
        if type(level.sample.cpu_quota_us) is int:
            levels.append(level)
        level = level.parent
    return levels


def _compare(before: Sequence[Sample], after: Sequence[Sample]) -> tuple[int, bool, bool]:
    """The periods that passed, whether any level throttled, and whether any quota changed."""
    periods, throttled, requota = 0, False, False
    for old, new in zip(before, after, strict=True):
        if old is not new:
            periods = max(periods, increase(old.nr_periods, new.nr_periods) or 0)
            throttled = throttled or old.nr_throttled != new.nr_throttled or old.throttled_us != new.throttled_us
            requota = requota or (
                old.cpu_quota_us != new.cpu_quota_us
                or old.cpu_period_us != new.cpu_period_us
                or old.cpu_burst_us != new.cpu_burst_us
            )
    return periods, throttled, requota


def _measure(
    meter: CpuMeter,
    track: Track,
    before: Sample,
    levels_before: Sequence[Sample],
    periods: int,
    throttled: bool,
    node: NodeView,
) -> Sequence[float]:
    sample = track.sample
    used_s = _seconds(before.cpu_usage_us, sample.cpu_usage_us) or 0.0
    pressure_s = _seconds(before.cpu_pressure_full_us, sample.cpu_pressure_full_us)
    held_cpu_s = _seconds(levels_before[0].throttled_local_us, meter.levels[0].throttled_local_us)
    if held_cpu_s is None and track.inner:
        held_cpu_s = _seconds(before.throttled_local_us, sample.throttled_local_us)
    step_s = node.now_s - node.previous_s
    if not throttled and not held_cpu_s:
        return used_s, *_waiting_s(meter, pressure_s, 0.0, used_s, step_s), periods

    levels = [_throttling(old, level, track) for old, level in zip(levels_before, _levels(track), strict=True)]
    binding = max(levels, key=lambda level: (level.periods, not level.shared))
    cpu_count = sample.cpu_count(node.host.cpu_count) or 1 << 16
    if held_cpu_s is not None and not binding.periods:
        # A level that we cannot see, such as the container that a kind node runs in; or the counter wrapped.
        throttled_s = min(held_cpu_s, step_s, pressure_s or held_cpu_s)
        cpus = 1.0
    elif held_cpu_s is not None:
        throttled_s, cpus = _wall_time(binding, held_cpu_s, used_s, periods, pressure_s, cpu_count)
    else:
        # Levels throttle together and split the time between them at random, so take the largest, never the sum.
        throttled_s, cpus = max(_without_local(level, used_s, periods, pressure_s, cpu_count) for level in levels)
        throttled_s, cpus = _with_equal_quotas(levels, binding, throttled_s, cpus, pressure_s, cpu_count)
    return CpuStep(
        used_s,
        *_waiting_s(meter, pressure_s, throttled_s, used_s, step_s),
        periods=periods,
        throttled_s=_on_all_cpus_s(throttled_s, cpus, binding.periods),
        throttled_periods=binding.periods,
        own_throttled_periods=max(level.periods for level in levels if not level.shared),
        pod_throttled_periods=max((level.periods for level in levels if level.is_pod), default=0),
        cpu_periods=cpus * binding.periods,
    )


def _on_all_cpus_s(throttled_s: float, cpus: float, throttled_periods: int) -> float:
    """Each CPU stops when its own slice is spent, so the last one runs on for about half a slice more than the mean."""
    lag_s = min(1.0, cpus - 1) * throttled_periods * _SLICE_S / 2
    return max(throttled_s / 2, throttled_s - lag_s)


def _throttling(before: Sample, level: Track, container: Track) -> _Throttling:
    after = level.sample
    return _Throttling(
        periods=increase(before.nr_throttled, after.nr_throttled) or 0,
        cpu_s=_seconds(before.throttled_us, after.throttled_us) or 0.0,
        period_s=(after.cpu_period_us or DEFAULT_PERIOD_US) / 1e6,
        limit_cores=after.cpu_limit_cores or 0.0,
        used_s=_seconds(before.cpu_usage_us, after.cpu_usage_us) or 0.0,
        shared=level is not container and level is not container.inner,
        is_pod=level.cgroup.kind == "pod" and level is not container,
    )


def _wall_time(
    level: _Throttling, held_cpu_s: float, used_s: float, periods: int, pressure_s: float | None, cpu_count: int
) -> tuple[float, float]:
    """Wall time throttled, and the CPUs that were in use.

    In a throttled period k CPUs share the quota and are then held until it ends, so k periods are the quota plus the
    throttled time. That is exact under steady load. A spike starts in mid-period and is held for half as long on
    average, so its k may be up to twice that. Pressure is exact for spikes but falls when threads move between CPUs:
    it picks the value between those two bounds.
    """
    throttled_wall_s = level.periods * level.period_s
    ran_cores = min(level.limit_cores, used_s / throttled_wall_s) if level.shared else level.limit_cores
    held_cores = held_cpu_s / throttled_wall_s
    cpus = max(1.0, min(cpu_count, ran_cores + held_cores))
    most_s = held_cpu_s / cpus
    if pressure_s is None:
        return most_s, cpus
    first_periods_share = min(1.0, max(0, periods - level.periods) / level.periods)  # each spike ends in a calm one
    most_cpus = max(1.0, min(cpu_count, ran_cores + held_cores / (1 - first_periods_share / 2)))
    wall_s = min(most_s, max(pressure_s, held_cpu_s / most_cpus))
    return wall_s, held_cpu_s / wall_s if wall_s else cpus


def _without_local(
    level: _Throttling, used_s: float, periods: int, pressure_s: float | None, cpu_count: int
) -> tuple[float, float]:
    """A container's part in a level's throttling, on kernels that count it only where the quota is."""
    if not level.periods:
        return 0.0, 1.0
    wall_s, cpus = _wall_time(level._replace(shared=False), level.cpu_s, used_s, periods, pressure_s, cpu_count)
    if not level.shared or not level.used_s:
        return wall_s, cpus
    use_share = min(1.0, used_s / level.used_s)
    # Whoever used half of the level's time, or one of its CPUs, wanted to run all through the stall.
    by_use_s = wall_s * min(1.0, use_share * max(2.0, cpus))
    return max(by_use_s, min(wall_s, pressure_s or 0.0)), max(1.0, cpus * use_share)


def _with_equal_quotas(
    levels: Sequence[_Throttling],
    own: _Throttling,
    wall_s: float,
    cpus: float,
    pressure_s: float | None,
    cpu_count: int,
) -> tuple[float, float]:
    """With equal quotas even the larger level holds only part of the time. Pressure tells how much is missing."""
    if pressure_s is None or own.shared or sum(level.periods > own.periods / 2 for level in levels) < 2:
        return wall_s, cpus
    throttled_wall_s = own.periods * own.period_s
    most_cpus = max(1.0, min(cpu_count, own.limit_cores + sum(level.cpu_s for level in levels) / throttled_wall_s))
    wall_s = max(wall_s, min(pressure_s, throttled_wall_s * (1 - own.limit_cores / most_cpus)))
    running_share = 1 - wall_s / throttled_wall_s
    return wall_s, max(cpus, min(most_cpus, own.limit_cores / running_share)) if running_share > 0 else cpus


def _waiting_s(
    meter: CpuMeter, pressure_s: float | None, throttled_s: float, used_s: float, step_s: float
) -> tuple[float, float]:
    """The pressure that throttling does not account for, and the part of it in which nothing of the container ran."""
    if pressure_s is None:
        return 0.0, 0.0
    waiting_s = pressure_s - throttled_s - meter.unseen_pressure_s
    if waiting_s <= 0:
        meter.unseen_pressure_s = min(_PRESSURE_LAG_S, -waiting_s)
        return 0.0, 0.0
    meter.unseen_pressure_s = 0.0
    free_s = step_s - throttled_s
    running_s = free_s - waiting_s
    if not 0 < running_s < used_s:
        return waiting_s, waiting_s
    # Pressure is an average over CPUs. It ran on several, and is stalled only while it waits for all of them.
    return waiting_s, free_s * (waiting_s / free_s) ** (used_s / running_s)


def _add_step(meter: CpuMeter, node: NodeView, step: Sequence[float]) -> None:
    step_s = node.now_s - node.previous_s
    keep_s = max(CpuSettings.of(node.settings).window_s, 3 * step_s, 3 * meter.step_s)
    meter.add(node.previous_s, node.now_s, step, keep_s)
    used_s, waiting_s, all_waiting_s = step[:3]
    throttled_s = step.throttled_s if isinstance(step, CpuStep) else 0.0
    if meter.last_busy_s < node.now_s - keep_s:  # the stall that it was judged by is over
        meter.waiting_factor = 1.0
    if meter.stalled_s is not None:
        meter.stalled_s += meter.stall_s(step_s, used_s, throttled_s, all_waiting_s)
    if throttled_s or waiting_s > _BUSY_WAITING_SHARE * step_s or used_s + waiting_s > _BUSY_USE_CORES * step_s:
        meter.last_busy_s = node.now_s


def _seconds(before_us: int | None, after_us: int | None) -> float | None:
    increase_us = increase(before_us, after_us)
    return None if increase_us is None else increase_us / 1e6
