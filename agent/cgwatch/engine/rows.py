"""The report's row for each running container and each pod's cgroup."""

from itertools import chain

from msgspec.structs import replace

from cgwatch.model.report import Row
from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, PodView, Track
from cgwatch.topics.cpu.window import CpuMeter
from cgwatch.topics.memory.state import OomLog

_OWN_QUOTA_COUNTERS = ("nr_periods", "nr_throttled", "throttled_us", "nr_bursts", "burst_used_us")


class Rows:
    def __init__(self) -> None:
        self._containers: dict[str, list[Row]] = {}  # these two are by the pod's key
        self._pods: dict[str, Row] = {}

    def update(self, key: str, pod: PodView, rebuild: bool) -> None:
        """Without `rebuild`, the members, the limits and the pod's OOM kills are taken to be as they were."""
        running = [(each, each.track) for each in pod.containers if each.track]
        before = None if rebuild else self._containers.get(key)
        self._containers[key] = [
            _container_row(container, track, pod, before[index] if before else None)
            for index, (container, track) in enumerate(running)
        ]
        if pod.track is None:
            self._pods.pop(key, None)
        elif rebuild or key not in self._pods:
            track = pod.track
            limits = track.cpu_limit_cores, track.memory_limit_bytes
            self._pods[key] = Row(pod.subject, track.cgroup.path, track.sample, *limits, None, track.sample.oom_kills)
        else:
            self._pods[key] = replace(self._pods[key], sample=pod.track.sample)

    def remove(self, key: str) -> None:
        self._containers.pop(key, None)
        self._pods.pop(key, None)

    def containers(self) -> tuple[Row, ...]:
        return tuple(chain.from_iterable(self._containers.values()))

    def pods(self) -> tuple[Row, ...]:
        return tuple(self._pods.values())


def _container_row(container: ContainerView, track: Track, pod: PodView, before: Row | None) -> Row:
    sample = _with_inner(track.sample, track.inner.sample) if track.inner else track.sample
    stalled_s = CpuMeter.of(container).stalled_s
    oom_kills = OomLog.of(pod).totals.get(container.subject, None if sample.oom_kills is None else 0)
    if before is None:
        limits = track.cpu_limit_cores, track.memory_limit_bytes
        return Row(container.subject, track.cgroup.path, sample, *limits, stalled_s, oom_kills)
    if before.sample is sample and before.stalled_s == stalled_s and before.oom_kills == oom_kills:
        return before
    return replace(before, sample=sample, stalled_s=stalled_s, oom_kills=oom_kills)


def _with_inner(outer: Sample, inner: Sample) -> Sample:
    """Under crun either level may do the throttling. The larger count stands for both, and never goes down."""
    larger = {
        name: count
        for name in _OWN_QUOTA_COUNTERS
        if (count := getattr(inner, name)) is not None and count > (getattr(outer, name) or 0)
    }
    return replace(outer, **larger) if larger else outer
