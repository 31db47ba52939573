"""Keeps the view of the node in step with the frames, and joins pods with their cgroups."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from cgwatch.model.cgroup import Cgroup
from cgwatch.model.finding import Subject
from cgwatch.model.frame import Answer, Capture, Collected, Frame, PodFetched
from cgwatch.model.pod import Container, Pod
from cgwatch.model.process import Inspection
from cgwatch.model.sample import Sample, all_but_cpu_counters
from cgwatch.model.view import ContainerView, NodeView, PodView, Track

_LOAD_WINDOW_S = 60.0
_CLOCK_SKEW_S = 30.0  # a timestamp further ahead than this was written before the clock stepped back


@dataclass(slots=True)
class Touched:
    """The keys of the pods that one frame touched. Each set includes those before it."""

    pod: set[str] = field(default_factory=set)  # the Pod changed, a cgroup came or went, or a want was answered
    limits: set[str] = field(default_factory=set)
    kills: set[str] = field(default_factory=set)
    non_cpu: set[str] = field(default_factory=set)
    activity: set[str] = field(default_factory=set)
    ended: list[tuple[str, PodView]] = field(default_factory=list)


class Mirror:
    def __init__(self, node: NodeView) -> None:
        self._node = node
        self._has_started = False
        self._pods: dict[str, Pod] = {}  # by key, as NodeView.pods is
        self._keys: dict[str, str] = {}  # by the pod's UID
        self._tracks: dict[str, list[Track]] = {}  # by key

    def apply(self, frame: Frame) -> Touched:
        node, touched = self._node, Touched()
        knew_pods = node.knows_pods
        self._take_node_facts(frame)
        for cgroup_id in frame.gone_cgroup_ids:
            self._remove_track(cgroup_id, touched)
        for cgroup in frame.cgroups:
            self._add_track(cgroup, touched)
        self._take_pods(frame, touched)
        if node.knows_pods != knew_pods:
            touched.pod.update(self._tracks, self._pods)
        for cgroup_id, sample in frame.samples.items():
            if (track := node.tracks.get(cgroup_id)) is not None:
                self._take_sample(track, sample, touched)
        # Which cgroups are reported by path depends on their limits.
        for key in sorted(touched.pod | (touched.limits - self._pods.keys())):  # the same order in every run
            self._bind(key, touched)
        self._mark_read(frame)
        for answer in frame.answers:
            self._take_answer(answer, touched)
        for collected in frame.collected:
            self._take_collected(collected, touched)
        touched.limits |= touched.pod
        touched.kills |= touched.limits
        touched.non_cpu |= touched.kills
        touched.activity |= touched.non_cpu
        return touched

    def snapshot(self) -> Frame:
        """A full frame, from which another engine can start."""
        node = self._node
        tracks = node.tracks.values()
        read_now = [key for key, pod in node.pods.items() if pod.read_s == node.now_s]
        return Frame(
            node.now_s,
            node.wall_s,
            host=node.host,
            still=node.is_copy,
            node_info=node.info,
            survey=node.survey,
            load=node.loads[-1][1] if node.loads else None,
            pod_feed=node.pod_feed,
            cgroups=[track.cgroup for track in tracks],
            samples={track.cgroup.id: track.sample for track in tracks if track.sampled_s is not None},
            pods=list(self._pods.values()),
            answers=[container.inspection for _, container in node.running() if container.inspection],
            collected=[*node.collected.values(), *(each for track in tracks for each in track.collected.values())],
            only_pods=None if node.whole_s == node.now_s else read_now,
        )

    def _take_node_facts(self, frame: Frame) -> None:
        node = self._node
        if not self._has_started:
            node.started_s = node.whole_s = frame.monotonic_s
            node.is_copy, self._has_started = frame.still, True
        node.previous_s, node.now_s, node.wall_s = node.whole_s, frame.monotonic_s, frame.wall_s
        node.whole_s = node.now_s if frame.is_whole else node.whole_s
        node.memo.clear()
        node.host = frame.host or node.host
        node.info = frame.node_info or node.info
        node.survey = frame.survey or node.survey
        node.pod_feed = frame.pod_feed or node.pod_feed
        if frame.load:
            node.loads.append((node.now_s, frame.load))
            while len(node.loads) > 2 and node.loads[1][0] <= node.now_s - _LOAD_WINDOW_S:
                del node.loads[0]

    def _mark_read(self, frame: Frame) -> None:
        pods, now_s = self._node.pods, self._node.now_s
        for pod in pods.values() if frame.only_pods is None else filter(None, map(pods.get, frame.only_pods)):
            pod.previous_s, pod.read_s = pod.read_s, now_s

    def _add_track(self, cgroup: Cgroup, touched: Touched) -> None:
        node = self._node
        self._remove_track(cgroup.id, touched)
        parent = None if cgroup.parent_id is None else node.tracks.get(cgroup.parent_id)
        track = node.tracks[cgroup.id] = Track(cgroup, node.now_s, parent=parent)
        if parent and cgroup.kind == "inner":
            parent.inner = track
        if key := _key_of(cgroup):
            self._tracks.setdefault(key, []).append(track)
            touched.pod.add(key)

    def _remove_track(self, cgroup_id: int, touched: Touched) -> None:
        if (track := self._node.tracks.pop(cgroup_id, None)) is None:
            return
        if track.parent and track.parent.inner is track:
            track.parent.inner = None
        if key := _key_of(track.cgroup):
            self._tracks[key].remove(track)
            if not self._tracks[key]:
                del self._tracks[key]
            touched.pod.add(key)

    def _take_pods(self, frame: Frame, touched: Touched) -> None:
        for uid in frame.gone_pod_uids:
            # A static pod's mirror may have been made again, under a new UID and the same key.
            if (key := self._keys.pop(uid, None)) and key in self._pods and self._pods[key].uid == uid:
                del self._pods[key]
                touched.pod.add(key)
        for pod in frame.pods:
            self._pods[pod.cgroup_uid], self._keys[pod.uid] = pod, pod.cgroup_uid
            touched.pod.add(pod.cgroup_uid)

    def _take_sample(self, track: Track, sample: Sample, touched: Touched) -> None:
        before, track.sample, track.sampled_s = track.sample, sample, self._node.now_s
        key = _key_of(track.cgroup)
        if all_but_cpu_counters(before) == all_but_cpu_counters(sample):
            if key:
                touched.activity.add(key)
        # The limits of an empty cgroup are not judged, so its first process is as much news as a new limit.
        elif before.limits != sample.limits or before.populated != sample.populated:
            touched.limits.update([key] if key and track.cgroup.kind != "unit" else self._keys_below(track))
        elif key:
            (touched.non_cpu if before.oom_kills == sample.oom_kills else touched.kills).add(key)

    def _keys_below(self, ancestor: Track) -> list[str]:
        if ancestor.first_seen_s == self._node.now_s:
            return []  # whatever is below it is new too
        return [key for key, tracks in self._tracks.items() if ancestor in tracks[0].lineage()]

    def _take_answer(self, answer: Answer, touched: Touched) -> None:
        node = self._node
        if isinstance(answer, PodFetched):
            if (key := self._keys.get(answer.uid)) in node.pods:
                node.pods[key].fetched_s = answer.asked_s
                touched.pod.add(key)
            return
        ids = [trace.cgroup_id for trace in answer.traces] if isinstance(answer, Capture) else [answer.cgroup_id]
        for track in filter(None, map(node.tracks.get, ids)):
            if (key := _key_of(track.cgroup)) not in node.pods:
                continue
            touched.pod.add(key)
            for container in (each for each in node.pods[key].containers if each.track is track):
                if isinstance(answer, Inspection):
                    container.inspection, container.inspected_s = answer, node.now_s
                else:
                    container.capture = answer

    def _take_collected(self, collected: Collected, touched: Touched) -> None:
        if collected.cgroup_id is None:
            self._node.collected[collected.name] = collected
        elif track := self._node.tracks.get(collected.cgroup_id):
            track.collected[collected.name] = collected
            if key := _key_of(track.cgroup):
                touched.non_cpu.add(key)

    def _monotonic_s(self, wall_s: float) -> float | None:
        age_s = self._node.wall_s - wall_s
        return None if age_s < -_CLOCK_SKEW_S else self._node.now_s - max(0.0, age_s)

    def _bind(self, key: str, touched: Touched) -> None:
        pod, tracks = self._pods.get(key), self._tracks.get(key, [])
        container_tracks = [track for track in tracks if track.cgroup.kind in ("container", "unit")]
        pod_track = _choose_pod_track(tracks, pod)
        if pod is not None:
            subject = Subject(pod.namespace, pod.name, None, pod.uid, pod.workload)
            members = [_member(subject, spec, container_tracks) for spec in pod.containers]
        else:
            limited = [] if self._node.knows_pods else filter(_is_limited, container_tracks)
            members = [ContainerView(Subject(cgroup=track.cgroup.path), None, track) for track in limited]
            subject = Subject(cgroup=(pod_track or members[0].track or tracks[0]).cgroup.path) if members else Subject()

        view = self._node.pods.get(key)
        if view is not None and (view.subject.pod_uid != subject.pod_uid or not (pod or members)):
            touched.ended.append((key, self._node.pods.pop(key)))
            view = None
        if pod or members:
            view = self._node.pods[key] = view or PodView(subject, read_s=self._node.previous_s)
            view.subject, view.pod, view.track, view.container_tracks = subject, pod, pod_track, container_tracks
            view.times_s = {each: view.times_s.get(each, self._monotonic_s(each)) for each in _timestamps(pod)}
            view.containers = [_carried_over(member, view.containers) for member in members]
            touched.pod.add(key)


def _timestamps(pod: Pod | None) -> list[float]:
    if pod is None:
        return []
    times = [pod.created_wall_s, *(condition.since_wall_s for condition in pod.resize)]
    times.append(pod.not_ready.since_wall_s if pod.not_ready else pod.ready_wall_s)
    for each in pod.containers:
        times += (each.started_wall_s, each.termination.finished_wall_s if each.termination else None)
    return [each for each in times if each is not None]


def _key_of(cgroup: Cgroup) -> str | None:
    return cgroup.path if cgroup.kind == "unit" else cgroup.pod_uid


def _choose_pod_track(tracks: list[Track], pod: Pod | None) -> Track | None:
    """A change of driver leaves the old tree behind, so a pod can have two cgroups. The one in use wins."""
    ids = {each.id for each in pod.containers} if pod else set()

    def use(candidate: Track) -> tuple[bool, bool, int]:
        children = [track for track in tracks if track.parent is candidate]
        return any(child.cgroup.container_id in ids for child in children), bool(children), candidate.cgroup.id

    return max((track for track in tracks if track.cgroup.kind == "pod"), key=use, default=None)


def _member(pod_subject: Subject, spec: Container, tracks: list[Track]) -> ContainerView:
    matching = (track for track in tracks if track.cgroup.container_id == spec.id)
    track = next(matching, None) if spec.state == "running" else None
    return ContainerView(replace(pod_subject, container=spec.name), spec, track)


def _carried_over(member: ContainerView, before: list[ContainerView]) -> ContainerView:
    """The same run of a container keeps its view, and so its meters."""
    for view in before:
        if view.track is member.track and view.subject.container == member.subject.container:
            view.subject, view.spec = member.subject, member.spec
            return view
    return member


def _is_limited(track: Track) -> bool:
    """By a limit of its own or, for a container that is plainly no sandbox, by its pod's."""
    sample = track.sample
    limits = [sample.cpu_limit_cores, sample.memory_limit_bytes]
    if track.cgroup.kind == "container" and sample.cpu_weight != 1 and sample.cpu_shares != 2:
        limits += [track.cpu_limit_cores, track.memory_limit_bytes]
    return any(limit is not None and limit < math.inf for limit in limits)
