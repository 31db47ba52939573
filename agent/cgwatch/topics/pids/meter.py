"""Follows the task counts that near a limit, and the forks that were refused."""

from dataclasses import dataclass, field

from cgwatch.model.view import NodeView, PodView, State, Track

GROWTH_WINDOW_S = 120.0
REFUSAL_WINDOW_S = 60.0
_FOLLOWED_SHARE = 0.2  # of a limit: below it, no history is kept


@dataclass(slots=True)
class Tasks(State):
    """A pod's task counts and refused forks, by cgroup id. It is empty while the pod is far from its limits."""

    counts: dict[int, list[tuple[float, int]]] = field(default_factory=dict)
    refusals: dict[int, int] = field(default_factory=dict)  # the kernel's counter, where it is not zero
    recent_refusals: dict[int, list[tuple[float, int]]] = field(default_factory=dict)  # times, and how many
    known_ids: list[int] = field(default_factory=list)  # those that have been read


def levels_in(pod: PodView) -> list[Track]:
    """Return the cgroups of the pod and its containers, with crun's inner ones."""
    tracks = [track for each in pod.containers if each.track for track in (each.track.inner, each.track) if track]
    return [*tracks, pod.track] if pod.track else tracks


def advance_tasks(pod: PodView, node: NodeView) -> None:
    tasks, tracks = Tasks.of(pod), levels_in(pod)
    for track in tracks:
        sample, key = track.sample, track.cgroup.id
        if sample.pids_refusals is not None and (sample.pids_refusals or key not in tasks.known_ids):
            _note_refusals(tasks, track, sample.pids_refusals, node)
        count, limit = sample.pids_current, sample.pids_max
        if count is not None and isinstance(limit, int) and count >= _FOLLOWED_SHARE * limit:
            _note_count(tasks.counts.setdefault(key, []), count, node.now_s)
        elif tasks.counts:
            tasks.counts.pop(key, None)
    if len(tasks.known_ids) > len(tracks):
        _forget_all_but({track.cgroup.id for track in tracks}, tasks)


def follows_tasks(pod: PodView, _node: NodeView) -> bool:
    tasks = Tasks.of(pod)
    return bool(tasks.counts or tasks.recent_refusals)


def _note_refusals(tasks: Tasks, track: Track, total: int, node: NodeView) -> None:
    key = track.cgroup.id
    count = total - tasks.refusals.get(key, 0)
    if key not in tasks.known_ids:
        tasks.known_ids.append(key)
        count *= track.first_seen_s > node.started_s  # those from before we looked may be of any age
    if total:
        tasks.refusals[key] = total
    if count > 0:
        recent = [each for each in tasks.recent_refusals.get(key, ()) if each[0] > node.now_s - REFUSAL_WINDOW_S]
        tasks.recent_refusals[key] = [*recent, (node.now_s, count)]


def _note_count(points: list[tuple[float, int]], count: int, now_s: float) -> None:
    if not points or points[-1][1] != count:
        points.append((now_s, count))
    while len(points) > 1 and points[1][0] <= now_s - GROWTH_WINDOW_S:
        del points[0]


def _forget_all_but(ids: set[int], tasks: Tasks) -> None:
    for key in set(tasks.known_ids) - ids:
        tasks.known_ids.remove(key)
        for table in (tasks.counts, tasks.refusals, tasks.recent_refusals):
            table.pop(key, None)
