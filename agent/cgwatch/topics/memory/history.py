"""What a cgroup's memory was made of over its life, kept so that a kill can be explained after the cgroup is gone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cgwatch.model.process import Process
from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, NodeView, PodView, State, Track
from cgwatch.rules.heaps import heap_holder
from cgwatch.topics.memory.holders import HOLDERS, Holder, Holders

POD = ""  # the key of the pod cgroup's run
_MOST_POINTS = 48
_STEP_SHARE = 0.015  # of the limit, or without one of the use: a smaller change makes no point
_LEAST_STEP_BYTES = 256 << 10
_WATCHED_SHARE = 0.3  # of the limit, as is the next
_UNSEEN_SHARE = 0.08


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
    heap_process: Process | None = None
    process_count: int = 0
    sized_s: float | None = None  # when its holders were last read,
    sized_bytes: int = 0  # and what it held then
    stalled_s: float = 0.0  # for a CPU, in all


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
        holder = run.heap_process if run else None  # a short run may end before it is inspected
        run = runs[key] = MemoryRun(track.cgroup.id, track.cgroup.container_id, started_s, heap_process=holder)
    run.stalled_s = (track.sample.cpu_pressure_full_us or 0) / 1e6
    run.was_ready = run.was_ready or spec is None or spec.ready
    if track.sampled_s == node.now_s or not run.points:
        _add_point(run.points, track, node.now_s)
    if container and container.inspection and container.inspected_s != run.inspected_s:
        run.inspected_s = container.inspected_s
        run.heap_process = heap_holder(container.inspection) or run.heap_process
        sized = (each for each in container.inspection.processes if each.resident_bytes)
        largest = sorted(sized, key=lambda each: -(each.resident_bytes or 0))[:5]
        holders = tuple(Holder(each.pid, each.name, each.resident_bytes or 0) for each in largest)
        _note_holders(run, Holders(holders, max(container.inspection.process_count, len(holders))))
    if (read := track.collected.get(HOLDERS.name)) and read.at_s != run.sized_s:
        run.sized_s, run.sized_bytes = read.at_s, run.points[-1].total_bytes if run.points else 0
        _note_holders(run, HOLDERS.latest(track))


def _note_holders(run: MemoryRun, holders: Holders | None) -> None:
    """A reading from after the kill has nobody left in it."""
    if holders and holders.largest:
        first_bytes = {pid: each.first_bytes for pid, each in run.processes.items()}
        run.process_count = holders.process_count
        run.processes = {
            each.pid: ProcessSize(each.name, first_bytes.get(each.pid, each.resident_bytes), each.resident_bytes)
            for each in holders.largest
        }


def has_grown_unseen(run: MemoryRun, track: Track) -> bool:
    """Return whether a container of several tasks has come much closer to its limit since its holders were read."""
    limit_bytes, held_bytes = track.sample.memory_max_bytes, run.points[-1].total_bytes if run.points else 0
    if not isinstance(limit_bytes, int) or len(run.points) < 2 or (track.sample.pids_current or 0) < 2:
        return False
    return held_bytes >= max(_WATCHED_SHARE * limit_bytes, run.sized_bytes + _UNSEEN_SHARE * limit_bytes)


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
