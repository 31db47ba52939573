"""Asks for more about the containers that a person is looking at."""

from dataclasses import dataclass, field

from cgwatch.model.frame import CaptureFast, FetchPod, Focus, Inspect, Reread, Want
from cgwatch.model.view import NodeView, PodView, Track

_FETCH_EVERY_S = 3.0
_INSPECT_EVERY_S = 30.0


@dataclass(slots=True, eq=False)
class Attention:
    focus: Focus
    _inspected_s: dict[int, float] = field(default_factory=dict)  # when we asked, by cgroup id
    _has_captured: bool = False

    def wants(self, node: NodeView) -> list[Want]:
        return [want for pod in node.pods.values() if pod.is_in(self.focus) for want in self._wants_of(pod, node.now_s)]

    def _wants_of(self, pod: PodView, now_s: float) -> list[Want]:
        focus = self.focus
        chosen = (each for each in pod.containers if focus.container in (None, each.subject.container))
        tracks = [each.track for each in chosen if each.track]
        wants: list[Want] = []
        for cgroup_id in (track.cgroup.id for track in tracks):
            if now_s - self._inspected_s.get(cgroup_id, now_s - _INSPECT_EVERY_S - 1) > _INSPECT_EVERY_S:
                self._inspected_s[cgroup_id] = now_s
                wants.append(Inspect(cgroup_id))
        if focus.pod is None and focus.workload is None:
            return wants  # the rest is too dear for a whole node
        level_ids = _level_ids(tracks, pod)
        wants += map(Reread, level_ids)
        if pod.pod and (pod.fetched_s is None or now_s - pod.fetched_s >= _FETCH_EVERY_S):
            wants.append(FetchPod(pod.pod.uid))
        if focus.capture_s and tracks and not self._has_captured:
            self._has_captured = True
            wants.append(CaptureFast(level_ids, focus.capture_s))
        return wants


def _level_ids(tracks: list[Track], pod: PodView) -> tuple[int, ...]:
    levels = (*tracks, *(track.inner for track in tracks), pod.track)
    return tuple(level.cgroup.id for level in levels if level)
