"""Follows memory use near a limit, and notes OOM kills while their evidence is still there."""

import math
from copy import deepcopy
from dataclasses import replace

from cgwatch.model.pod import Termination
from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.memory.history import POD, MemoryHistory, follow_run
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.memory.state import (
    MEMORY_WINDOW_S,
    MemoryPoint,
    MemoryTrend,
    OomKill,
    OomLevel,
    OomLog,
    key_of,
)
from cgwatch.topics.shared.waits.judge import has_waited
from cgwatch.topics.shared.waits.meter import advance_waits
from cgwatch.topics.shared.waits.trail import Trail

_STATUS_LAG_S = 15.0  # a runtime stamps an exit when it notices it
_READ_LAG_S = 30.0
_FULL_SHARE = 0.8
_GROUP_KILL_S = 1.5  # two samples can fall into the killing of one container's processes


def advance_memory(pod: PodView, node: NodeView) -> None:
    advance_waits(pod, node)
    trend = MemoryTrend.of(pod)
    tracks = (pod.track, *(container.track for container in pod.containers))
    trend.points = {
        track.cgroup.id: _with_point(trend.points.get(track.cgroup.id, []), point, node.now_s)
        for track in tracks
        if track and (point := _point_near_limit(track.sample, node.now_s))
    }
    if pod.track and pod.track.sampled_s == node.now_s and (pod.caps_memory or _stands_in(pod)):
        follow_run(POD, pod.track, None, pod, node)
    _follow_pod_kills(pod, node)
    killed = []
    for container in pod.containers:
        if container.track:
            follow_run(key_of(container.subject), container.track, container, pod, node)
        killed += [(container, *kill) for kill in _new_kills(container, pod, node)]
    for container, at_s, container_id, count in killed:
        _log_kill(container, pod, node, at_s, container_id, count)
    if killed and pod.track is not None:
        OomLog.of(pod).unclaimed_s = None
        OomLog.of(pod).pod_events = (pod.track.sample.oom_local_events or 0, pod.track.sample.oom_events or 0)


def _stands_in(pod: PodView) -> bool:
    """A container is read only once the kubelet reports it, which may be after its death. Its pod is always read."""
    return len(pod.containers) == 1 and pod.containers[0].track is None


def follows_memory(pod: PodView, node: NodeView) -> bool:
    """Whether it holds half of a limit, or has lately waited for memory or a disk."""
    return bool(MemoryTrend.of(pod).points) or any(has_waited(container, node) for container in pod.containers)


def memory_totals(pod: PodView, container: ContainerView) -> dict[str, float]:
    stalled_s, kills = Trail.of(container).memory_stalled_s, kill_totals(pod, container)
    return kills if stalled_s is None else {"memory_stalled_s": stalled_s, **kills}


def kill_totals(pod: PodView, container: ContainerView) -> dict[str, float]:
    kills = OomLog.of(pod).totals
    return {"oom_kills": count} if kills and (count := kills.get(key_of(container.subject))) else {}


def _point_near_limit(sample: Sample, now_s: float) -> MemoryPoint | None:
    limit = sample.memory_max_bytes
    if not isinstance(limit, int) or (held := sample.held_bytes) is None or held < limit / 2:
        return None
    return MemoryPoint(now_s, held, sample.memory_pressure_full_us)


def _with_point(points: list[MemoryPoint], point: MemoryPoint, now_s: float) -> list[MemoryPoint]:
    if not points or points[-1][1:] != point[1:]:
        points.append(point)
    while len(points) > 1 and points[1].at_s <= now_s - MEMORY_WINDOW_S:
        del points[0]
    return points


def _follow_pod_kills(pod: PodView, node: NodeView) -> None:
    log, count = OomLog.of(pod), pod.track.sample.oom_kills if pod.track else None
    if count is not None and count != log.pod_kills:
        if log.pod_kills is not None:
            log.unclaimed_s = node.now_s
        log.pod_kills = count


def _was_oom_kill(ended: Termination, container: ContainerView, pod: PodView) -> bool:
    """containerd often reports an OOM kill as a plain error, so the pod cgroup's count has a say too.

    See https://github.com/containerd/containerd/issues/8893. On cgroup v1 that count stays zero.
    """
    log = OomLog.of(pod)
    if ended.reason == "OOMKilled":
        return True
    if not (log.pod_kills and pod.track and container.spec) or not (
        ended.exit_code == 137 or ended.reason == "StartError"
    ):
        return False
    ended_s = pod.time_s(ended.finished_wall_s)
    if log.unclaimed_s is not None and ended_s is not None:
        return -_STATUS_LAG_S <= log.unclaimed_s - ended_s <= _READ_LAG_S
    if log.totals:
        return False
    # The kills are from before we looked. They are this run's if there was no other, or if a volume leaves no room.
    if ended.reason == "StartError":
        return _tmpfs_bytes(container, pod) >= _FULL_SHARE * (pod.track.sample.memory_limit_bytes or math.inf)
    ended_runs = container.spec.restart_count + (container.spec.state != "running")
    return len(pod.containers) == ended_runs == 1 and not (container.track and container.track.sample.oom_kills)


def _new_kills(container: ContainerView, pod: PodView, node: NodeView) -> list[tuple[float | None, str | None, int]]:
    """Each as its monotonic time, if known, the run that it hit, and how many deaths it stands for.

    The kernel's counter shows a kill that the container survived; the status, one whose cgroup went before we looked.
    With memory.oom.group that counter rises by each process of the container, so one rise is one death.
    """
    spec, track, log = container.spec, container.track, OomLog.of(pod)
    kills: list[tuple[float | None, str | None, int]] = []
    ended = spec.termination if spec else None
    if ended and ended.finished_wall_s is not None and _was_oom_kill(ended, container, pod):
        latest, ended_s = log.latest.get(key_of(container.subject)), pod.time_s(ended.finished_wall_s)
        ended_s = node.now_s if ended_s is None else ended_s  # it ended before the clock stepped back
        if latest is None or (latest.container_id != ended.container_id and latest.at_s < ended_s):
            kills.append((ended_s, ended.container_id, 1 if latest else _deaths_so_far(container, pod)))
    if track is None:
        return kills
    count = (track.inner or track).sample.oom_kills if node.host.cgroup_version == 1 else track.sample.oom_kills
    known = log.kernel_counts.get(track.cgroup.id)
    if count is None or (known is not None and count <= known):
        return kills
    log.kernel_counts = {key: value for key, value in log.kernel_counts.items() if key in node.tracks}
    log.kernel_counts[track.cgroup.id] = count
    if count:
        is_recent = known is not None or node.started_s < track.first_seen_s == node.now_s
        latest = log.latest.get(key_of(container.subject))
        if not (known and latest and latest.wall_s and node.now_s - latest.at_s < _GROUP_KILL_S):
            kills.append((node.now_s if is_recent else None, track.cgroup.container_id, 1 if is_recent else count))
    return kills


def _deaths_so_far(container: ContainerView, pod: PodView) -> int:
    """Count the OOM deaths of a container whose first we learn of from its status. There may be earlier ones.

    The pod's cgroup outlives them. Its counters can be used if no other container has been killed.
    """
    others = [each for each in pod.containers if each is not container]
    if not (pod.track and container.spec) or any(map(_may_have_been_killed, others)):
        return 1
    ended_runs = container.spec.restart_count + (container.spec.state != "running")
    return max(1, min(ended_runs, pod.track.sample.oom_kills or 0, pod.track.sample.oom_events or 0))


def _may_have_been_killed(container: ContainerView) -> bool:
    spec, track = container.spec, container.track
    has_failed = spec and (spec.restart_count or (spec.termination and spec.termination.exit_code))
    return bool(has_failed or (track and track.sample.oom_kills))


def _log_kill(
    container: ContainerView, pod: PodView, node: NodeView, at_s: float | None, container_id: str | None, count: int
) -> None:
    log, subject = OomLog.of(pod), key_of(container.subject)
    log.totals[subject] = log.totals.get(subject, 0) + count
    previous, expiry_s = log.latest.get(subject), MemorySettings.of(node.settings).oom_expiry_s
    if previous and (previous.wall_s is None or (at_s or node.now_s) - previous.at_s >= expiry_s):
        previous = None
    if previous and at_s is None:
        return  # a kill with a time says more
    own_bytes = _own_limit_bytes(container)
    level = _level(container, pod, own_bytes)
    pod_bytes = pod.track.sample.memory_limit_bytes if pod.track else None
    limit = pod_bytes if level == "pod" else own_bytes if level == "container" else None
    runs = MemoryHistory.of(pod).runs
    run = runs.get(subject) if subject in runs and runs[subject].container_id == container_id else None
    started_s = run.started_s if run else _started_s(container, container_id, pod)
    if POD in runs and (level == "pod" or len(pod.containers) == 1):
        start_s = started_s if len(pod.containers) == 1 else None
        own = run.points if run and level != "pod" else []
        end_s = own[0].at_s - 1 if own else at_s or node.now_s
        # The pod's cgroup outlives each run, and was read before the kubelet reported this one.
        if before := [each for each in runs[POD].points if (start_s or -math.inf) <= each.at_s <= end_s]:
            holder = runs[subject].heap_process if subject in runs else None
            run = run or replace(runs[POD], started_s=start_s, stalled_s=0.0, heap_process=holder)
            run = replace(run, points=before + own)
    log.latest[subject] = OomKill(
        at_s=node.now_s if at_s is None else at_s,
        wall_s=None if at_s is None else round(node.wall_s - (node.now_s - at_s), 3),
        container_id=container_id,
        level=level,
        limit_bytes=None if limit is None or limit == math.inf else int(limit),
        recent_count=count if at_s is None else 1 + (previous.recent_count if previous else 0),
        started_s=started_s,
        run=deepcopy(run),
        left_tmpfs_bytes=_tmpfs_bytes(container, pod),
        earlier=None if run or previous is None else previous if previous.run else previous.earlier,
    )


def _started_s(container: ContainerView, container_id: str | None, pod: PodView) -> float | None:
    """For a run whose cgroup we never read."""
    ended = container.spec.termination if container.spec else None
    if ended is None or ended.container_id != container_id:
        return None
    ended_s = pod.time_s(ended.finished_wall_s)
    if not (ended.started_wall_s and ended.finished_wall_s):
        return ended_s if ended.reason == "StartError" else None
    return None if ended_s is None else ended_s - (ended.finished_wall_s - ended.started_wall_s)


def _tmpfs_bytes(container: ContainerView, pod: PodView) -> int:
    others = (
        each.track.sample.memory_shmem_bytes or 0 for each in pod.containers if each.track and each is not container
    )
    return max(0, (pod.track.sample.memory_shmem_bytes or 0) - sum(others)) if pod.track else 0


def _own_limit_bytes(container: ContainerView) -> float | None:
    if container.track is not None:
        return container.track.sample.memory_limit_bytes
    if container.spec is None:
        return None
    return (container.spec.status or container.spec.spec).memory_limit_bytes or math.inf


def _level(container: ContainerView, pod: PodView, own_bytes: float | None) -> OomLevel | None:
    if pod.track is None or (container.track and container.track.cgroup.stray):
        events = container.track.sample.oom_events if container.track else None
        return "node" if events == 0 else "container" if own_bytes not in (None, math.inf) else None
    sample = pod.track.sample
    # An ordinary pod's limit is its containers' sum. The sandbox's few pages make the kernel hit it first.
    pod_level: OomLevel = "pod" if pod.caps_memory else "container"
    if sample.oom_local_events is not None and sample.oom_events is not None:
        at_pod = sample.oom_local_events - OomLog.of(pod).pod_events[0]
        below_pod = sample.oom_events - OomLog.of(pod).pod_events[1] - at_pod
        if at_pod > 0:
            return pod_level if below_pod <= 0 or pod_level == "container" else None
        if below_pod > 0:
            return "container"
        return "node" if sample.oom_kills and sample.oom_events == 0 else None
    # cgroup v1 does not count whose limit was hit, so go by which could have been.
    pod_bytes = sample.memory_limit_bytes
    if pod_bytes is None or own_bytes is None:
        return None
    if pod_bytes == own_bytes == math.inf:
        return "node"
    return "pod" if pod_bytes < own_bytes else "container" if pod_level == "container" else None
