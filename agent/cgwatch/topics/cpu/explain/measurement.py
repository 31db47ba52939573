"""One container's capture, tied to the quotas that were in force while it was taken."""

import math
from dataclasses import dataclass

from msgspec import structs

from cgwatch.model.frame import Capture, Trace
from cgwatch.model.sample import increase
from cgwatch.model.text import format_duration
from cgwatch.model.view import PodView, Track
from cgwatch.rules.expected import DEFAULT_PERIOD_US
from cgwatch.topics.cpu.explain.bandwidth import QuotaLevel
from cgwatch.topics.cpu.explain.demand import infer_demand
from cgwatch.topics.cpu.explain.replay import STEP_MILLICORES, Binding, Replay
from cgwatch.topics.cpu.explain.timeline import CpuIntervals, period_phase_us, read_timeline

_LEAST_SAMPLES_A_PERIOD = 4
_NEARLY_ALL = 0.8


class UnusableCaptureError(Exception):
    """Its text completes "There is no what-if table: ..."."""


@dataclass(frozen=True)
class Measurement:
    of_pod: bool  # the pod's cgroup was measured, since its limit is the one that binds
    timeline: CpuIntervals
    replay: Replay
    limit_cores: float  # infinite for none
    period_us: int
    phase_us: float
    burst_us: int | None  # None on a kernel without burst

    @property
    def limit_millicores(self) -> int | None:
        return None if math.isinf(self.limit_cores) else round(self.limit_cores * 1000)

    @property
    def burst_percent(self) -> int:
        return round(100 * (self.burst_us or 0) / (self.limit_cores * self.period_us))


def measure(capture: Capture, pod: PodView, track: Track, node_cpu_count: int | None) -> Measurement:
    """`track` is the container's cgroup or the pod's."""
    traces = {trace.cgroup_id: trace for trace in capture.traces if _is_whole(trace, len(capture.offsets_us))}
    of_pod = track is pod.track and track.cgroup.kind == "pod"
    levels = [level for level in track.lineage() if level.cgroup.id in traces]
    own = [level for level in levels if level in (track, track.inner)]
    if track not in levels or any(level.sample.cpu_limit_cores is None for level in own):
        raise UnusableCaptureError("its quota or its counters could not be read")
    tightest = min(own, key=_limit_cores)
    period_us = tightest.sample.cpu_period_us or DEFAULT_PERIOD_US
    offsets_us = capture.offsets_us
    cpu_count = track.sample.cpu_count(node_cpu_count) or math.inf
    if of_pod and (dominant := _dominant_container(pod, track, offsets_us, traces)):
        own = [level for level in (dominant.inner, dominant) if level and level.cgroup.id in traces] + own
        levels = own
    timeline = read_timeline(
        offsets_us, traces[track.cgroup.id], [traces[each.cgroup.id] for each in levels], period_us, cpu_count
    )
    if timeline is None:
        raise UnusableCaptureError("too little was sampled before it stopped")
    if timeline.step_us > period_us / _LEAST_SAMPLES_A_PERIOD:
        apart, period = format_duration(timeline.step_us / 1e6), format_duration(period_us / 1e6)
        raise UnusableCaptureError(f"samples came {apart} apart, too far for a period of {period}")

    limit_cores = _limit_cores(tightest)
    bindings = []
    for level in levels:
        if level is tightest or math.isfinite(_limit_cores(level)):
            shape = _level(level, offsets_us, traces[level.cgroup.id])
            others_cores = max(0.0, _use_cores(offsets_us, traces[level.cgroup.id]) - timeline.use_cores)
            bindings.append(Binding(shape) if level in own else _shared(pod, shape, limit_cores, others_cores))
    return Measurement(
        of_pod=of_pod,
        timeline=timeline,
        replay=Replay(infer_demand(timeline, limit_cores, period_us, cpu_count), bindings),
        limit_cores=limit_cores,
        period_us=period_us,
        phase_us=_level(tightest, offsets_us, traces[tightest.cgroup.id]).phase_us,
        burst_us=tightest.sample.cpu_burst_us,
    )


def _dominant_container(
    pod: PodView, pod_track: Track, offsets_us: list[int], traces: dict[int, Trace]
) -> Track | None:
    """A container that does nearly all of the pod's work under a copy of its limit: either quota may run out first."""
    pod_cores = _use_cores(offsets_us, traces[pod_track.cgroup.id])
    for track in (each.track for each in pod.containers if each.track and each.track.cgroup.id in traces):
        inherits = math.isclose(_limit_cores(track), _limit_cores(pod_track), abs_tol=STEP_MILLICORES / 1000)
        if inherits and _use_cores(offsets_us, traces[track.cgroup.id]) >= _NEARLY_ALL * pod_cores:
            return track
    return None


def _is_whole(trace: Trace, count: int) -> bool:
    return all(len(counter) == count for counter in structs.astuple(trace)[1:])


def _limit_cores(track: Track) -> float:
    return track.sample.cpu_limit_cores or math.inf


def _level(track: Track, offsets_us: list[int], trace: Trace) -> QuotaLevel:
    period_us = track.sample.cpu_period_us or DEFAULT_PERIOD_US
    phase_us = period_phase_us(offsets_us, trace, period_us) or 0.0
    return QuotaLevel(_limit_cores(track) * period_us, period_us, phase_us=phase_us)


def _shared(pod: PodView, level: QuotaLevel, own_cores: float, others_cores: float) -> Binding:
    others_us = others_cores * level.period_us
    declared = pod.pod is not None and pod.pod.spec is not None and pod.pod.spec.cpu_limit_millicores is not None
    if declared or math.isinf(own_cores):
        return Binding(level, floor_us=level.quota_us, others_us=others_us)
    spare_us = max(0.0, level.quota_us - own_cores * level.period_us)
    return Binding(level, spare_us=spare_us, others_us=min(others_us, spare_us))


def _use_cores(offsets_us: list[int], trace: Trace) -> float:
    known = [pair for pair in zip(offsets_us, trace.cpu_usage_us, strict=True) if pair[1] is not None]
    if len(known) < 2 or known[-1][0] <= known[0][0]:
        return 0.0
    return (increase(known[0][1], known[-1][1]) or 0) / (known[-1][0] - known[0][0])
