"""What a cgroup's memory was made of over its life, kept so that a kill can be explained after the cgroup is gone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, NodeView, PodView, State, Track

POD = ""  # the key of the pod cgroup's run
_MOST_POINTS = 48
_STEP_SHARE = 0.015  # of the limit, or without one of the use: a smaller change makes no point
_LEAST_STEP_BYTES = 256 << 10


class HeldMemory(NamedTuple):
    """What reclaim cannot drop at once. It stands until the next point."""

    at_s: float
    program_bytes: int
    tmpfs_bytes: int
    dirty_bytes: int
    kernel_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.program_bytes + self.tmpfs_bytes + self.dirty_bytes + self.kernel_bytes


class ProcessSize(NamedTuple):
    name: str
    first_bytes: int  # resident, at the first inspection that saw it
    last_bytes: int


@dataclass(slots=True)
class MemoryRun:
    """One run of a container, or the life of a pod's cgroup."""

    cgroup_id: int
    container_id: str | None
    started_s: float | None  # None if it began before we looked, at an unknown time
    was_ready: bool = False
    points: list[HeldMemory] = field(default_factory=list)
    processes: dict[int, ProcessSize] = field(default_factory=dict)  # the largest, by pid
    inspected_s: float | None = None


@dataclass(slots=True)
class MemoryHistory(State):
    """The latest run of each container, by name."""

    runs: dict[str, MemoryRun] = field(default_factory=dict)


def usage_of(sample: Sample, at_s: float) -> HeldMemory | None:
    if sample.memory_anon_bytes is None:
        return None
    if sample.memory_kernel_bytes is None:
        kernel_bytes = sample.memory_slab_unreclaimable_bytes or 0
    else:
        kernel_bytes = sample.memory_kernel_bytes - (sample.memory_slab_reclaimable_bytes or 0)
    return HeldMemory(
        at_s,
        sample.memory_anon_bytes,
        sample.memory_shmem_bytes or 0,
        (sample.memory_dirty_bytes or 0) + (sample.memory_writeback_bytes or 0),
        kernel_bytes + (sample.memory_socket_bytes or 0),
    )


def follow_run(key: str, track: Track, container: ContainerView | None, pod: PodView, node: NodeView) -> None:
    runs, spec = MemoryHistory.of(pod).runs, container.spec if container else None
    run = runs.get(key)
    if run is None or run.cgroup_id != track.cgroup.id:
        started_s = pod.time_s(spec.started_wall_s) if spec else None
        if started_s is None and track.first_seen_s > node.started_s:
            started_s = track.first_seen_s
        run = runs[key] = MemoryRun(track.cgroup.id, track.cgroup.container_id, started_s)
    run.was_ready = run.was_ready or spec is None or spec.ready
    if track.sampled_s == node.now_s or not run.points:
        _add_point(run.points, track, node.now_s)
    if container and container.inspection and container.inspected_s != run.inspected_s:
        run.inspected_s = container.inspected_s
        largest = sorted(container.inspection.processes, key=lambda each: -(each.resident_bytes or 0))[:5]
        run.processes = {
            each.pid: ProcessSize(
                each.name, known.first_bytes if (known := run.processes.get(each.pid)) else size, size
            )
            for each in largest
            if (size := each.resident_bytes)
        }


def _add_point(points: list[HeldMemory], track: Track, now_s: float) -> None:
    if (usage := usage_of(track.sample, now_s)) is None:
        return
    if points:
        last, limit = points[-1], track.sample.memory_max_bytes
        step_bytes = max(_LEAST_STEP_BYTES, _STEP_SHARE * (limit if isinstance(limit, int) else last.total_bytes))
        if abs(usage.total_bytes - last.total_bytes) < step_bytes:
            return
    points.append(usage)
    if len(points) > _MOST_POINTS:
        # Drop the point whose neighbours are closest for their age, so that old times are kept more coarsely.
        def gap(index: int) -> float:
            return (points[index + 1].at_s - points[index - 1].at_s) / (now_s - points[index].at_s + 10)

        del points[min(range(1, len(points) - 1), key=gap)]
