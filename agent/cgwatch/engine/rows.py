"""The report's row for each running container and each pod's cgroup."""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from cgwatch.engine.mirror import Touched
from cgwatch.model.report import Row
from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.topics.base import Topic

_OWN_QUOTA_COUNTERS = ("nr_periods", "nr_throttled", "throttled_us", "nr_bursts", "burst_used_us")


class Rows:
    def __init__(self, topics: Sequence[Topic]) -> None:
        self._totals = [topic.totals for topic in topics if topic.totals]
        self._cpu_totals = [topic.totals for topic in topics if topic.totals and topic.advances_on == "activity"]
        self._pod_totals = [topic.pod_totals for topic in topics if topic.pod_totals]
        self._node_totals = [topic.node_totals for topic in topics if topic.node_totals]
        self._containers: dict[str, list[Row]] = {}  # these two are by the pod's key
        self._pods: dict[str, Row] = {}
        self._stopped_totals = [topic.stopped_totals for topic in topics if topic.stopped_totals]
        self._stopped: dict[str, list[Row]] = {}
        self.stopped: tuple[Row, ...] = ()
        self.containers: tuple[Row, ...] = ()  # the same object for as long as no pod is touched
        self.pods: tuple[Row, ...] = ()

    def update(self, node: NodeView, touched: Touched) -> None:
        if not (touched.ended or touched.activity):
            return
        for key, _ in touched.ended:
            self._containers.pop(key, None)
            self._pods.pop(key, None)
            self._stopped.pop(key, None)
        for key in sorted(touched.kills & node.pods.keys()):
            self._update_stopped(key, node.pods[key])
        self.stopped = tuple(chain.from_iterable(self._stopped.values()))
        for key in sorted(touched.activity & node.pods.keys()):
            self._update_pod(key, node.pods[key], rebuild=key in touched.limits, is_cpu_only=key not in touched.non_cpu)
        self.containers, self.pods = tuple(chain.from_iterable(self._containers.values())), tuple(self._pods.values())

    def node_totals(self, node: NodeView) -> dict[str, float]:
        return {name: total for totals_of in self._node_totals for name, total in totals_of(node).items()}

    def _update_stopped(self, key: str, pod: PodView) -> None:
        self._stopped.pop(key, None)
        for container in (each for each in pod.containers if each.track is None):
            if totals := {
                name: n for totals_of in self._stopped_totals for name, n in totals_of(pod, container).items()
            }:
                self._stopped.setdefault(key, []).append(Row(container.subject, "", Sample(), None, None, totals))

    def _update_pod(self, key: str, pod: PodView, rebuild: bool, is_cpu_only: bool) -> None:
        """Without `rebuild`, the members and the limits are taken to be as they were."""
        running = [(each, each.track) for each in pod.containers if each.track]
        before = None if rebuild else self._containers.get(key)
        self._containers[key] = [
            self._container_row(container, track, pod, before[index] if before else None, is_cpu_only)
            for index, (container, track) in enumerate(running)
        ]
        if (own := pod.track) is None:
            self._pods.pop(key, None)
        elif rebuild or key not in self._pods or (self._pod_totals and not is_cpu_only):
            totals = {name: total for totals_of in self._pod_totals for name, total in totals_of(pod).items()}
            limits = own.cpu_limit_cores, own.memory_limit_bytes
            self._pods[key] = Row(pod.subject, own.cgroup.path, own.sample, *limits, totals)
        else:
            self._pods[key] = replace(self._pods[key], sample=own.sample)

    def _container_row(
        self, container: ContainerView, track: Track, pod: PodView, before: Row | None, is_cpu_only: bool
    ) -> Row:
        sample = _with_inner(track.sample, track.inner.sample) if track.inner else track.sample
        totals, sources = (before.totals.copy(), self._cpu_totals) if before and is_cpu_only else ({}, self._totals)
        for totals_of in sources:
            totals |= totals_of(pod, container)
        if before is None:
            limits = track.cpu_limit_cores, track.memory_limit_bytes
            return Row(container.subject, track.cgroup.path, sample, *limits, totals, container.spec)
        if before.sample is sample and before.totals == totals:
            return before
        return replace(before, sample=sample, totals=totals)


def _with_inner(outer: Sample, inner: Sample) -> Sample:
    """Under crun either level may do the throttling. The larger count stands for both, and never goes down."""
    larger = {
        name: count
        for name in _OWN_QUOTA_COUNTERS
        if (count := getattr(inner, name)) is not None and count > (getattr(outer, name) or 0)
    }
    return replace(outer, **larger) if larger else outer
