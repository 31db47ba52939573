"""Remembers what each run of a container went through, since its cgroup is gone by the time its death is known."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from cgwatch.model.finding import Finding, Subject
from cgwatch.model.pod import Container
from cgwatch.model.process import Process
from cgwatch.model.view import ContainerView, NodeView, PodView, State, Track, once_a_frame
from cgwatch.rules.heaps import heap_holder
from cgwatch.rules.probes import start_budget
from cgwatch.topics.exits.listeners import LISTENERS, Listeners
from cgwatch.topics.exits.rlimits import RLIMITS, Gauge
from cgwatch.topics.shared.cpu_window import CpuMeter
from cgwatch.topics.shared.descriptors import DESCRIPTORS, Descriptors
from cgwatch.topics.shared.queueing import busy_thread_count
from cgwatch.topics.shared.waits.split import waits_of
from cgwatch.topics.shared.waits.trail import Trail

QUOTA, QUEUE = "its CPU quota", "waiting for a CPU"
YOUNG_S = 600.0
_MEASURE_EVERY_S = 5.0
_STALL_WINDOW_S = 15.0
_FADING = 0.9  # at each measurement
_LEAST_SHARED_BYTES = 1 << 20
_QUOTA_WEIGHT = 3  # a limit that takes a good part of the time must go, however long the queue
RUNS_OUT = {"DescriptorsExhausted": "descriptors", "PidsExhausted": "tasks", "PortsExhausted": "ports"}


def least_stall_share(lost_to: str) -> float:
    """Return the share of the time from which a stall can fail a probe. On a busy node everything queues a little."""
    return 0.5 if lost_to == QUEUE else 0.25


class RecentStall(NamedTuple):
    at_s: float
    share: float
    lost_to: str  # the largest part
    cpus: float  # those that it ran on at once


@dataclass(slots=True)
class SeenRun:
    """What was seen of one run of a container."""

    container_id: str | None
    started_s: float
    first_seen_s: float = 0.0
    seen_s: float = 0.0
    gone_s: float | None = None  # when its cgroup was first missed
    was_started: bool = False  # its startup probe passed, or it has none
    was_ready: bool = False
    stall: RecentStall | None = None  # the last one
    lost_to: dict[str, float] = field(default_factory=dict)  # the parts of its stalls, summed; older ones fade
    stalled_share: float = 0.0  # of all the time that it was watched
    limit_cores: float | None = None
    listeners: Listeners | None = None  # the last reading; that of a server which is shutting down does not count
    closed_age_s: float | None = None  # its last age at which the probed port had not opened yet,
    opened_age_s: float | None = None  # and its first at which it had
    process: Process | None = None  # the one with a heap, in this run or an earlier one
    peak_program_bytes: int = 0  # of the short runs before it too: the last seconds of one may go unread
    peak_shared_bytes: int = 0  # the pod's
    descriptors: Descriptors | None = None  # the last reading
    shortage: Finding | None = None  # that it was refused something, such as tasks,
    shortage_s: float = 0.0  # and when that was last open
    gauges: dict[str, Gauge] = field(default_factory=dict)  # the last reading of each resource,
    rose_s: dict[str, float] = field(default_factory=dict)  # and when it was last higher than the one before

    @property
    def is_still_closed(self) -> bool:
        return self.closed_age_s is not None and self.opened_age_s is None


class Streak(NamedTuple):
    """The runs that we saw end with one exit code."""

    container_id: str | None  # of the last
    exit_code: int | None
    length: int


@dataclass(slots=True)
class Exits(State):
    """All by the container's name."""

    runs: dict[str, SeenRun] = field(default_factory=dict)
    earlier_runs: dict[str, SeenRun] = field(default_factory=dict)  # the one before
    streaks: dict[str, Streak] = field(default_factory=dict)
    written_bytes: int | None = None  # by the whole pod, if it has an emptyDir on disk


def advance_exits(pod: PodView, node: NodeView) -> None:
    for container in pod.containers:
        if (spec := container.spec) is None:
            continue
        if ended := spec.termination:
            last = Exits.of(pod).streaks.get(spec.name)
            if last is None or last.container_id != ended.container_id:
                length = 1 + (last.length if last and last.exit_code == ended.exit_code else 0)
                Exits.of(pod).streaks[spec.name] = Streak(ended.container_id, ended.exit_code, length)
        if (track := container.track) and (
            spec.liveness_probe
            or spec.restart_count
            or not (spec.ready and spec.started)
            or (spec.readiness_probe and (seen := Exits.of(pod).runs.get(spec.name)) and not seen.was_ready)
            or container.inspection
            or (node.open and container.subject in _shortages(node))
            or (track.sample.memory_shmem_bytes or 0) >= _LEAST_SHARED_BYTES
        ):
            _follow(pod, container, spec, track, node)
        elif track is None and spec.state == "running" and (run := Exits.of(pod).runs.get(spec.name)):
            run.gone_s = run.gone_s or node.now_s
    if pod.pod and pod.pod.has_disk_volume and pod.track and pod.track.sample.io is not None:
        Exits.of(pod).written_bytes = written_bytes(pod.track)


def written_bytes(track: Track) -> int:
    """Return what a cgroup has written since it was made. Stacked devices each count the same write."""
    return max((each.written_bytes for each in track.sample.io or ()), default=0)


def _follow(pod: PodView, container: ContainerView, spec: Container, track: Track, node: NodeView) -> None:
    exits = Exits.of(pod)
    run = exits.runs.get(spec.name)
    if run is None or run.container_id != spec.id:
        before, started_s = run, pod.time_s(spec.started_wall_s) or track.first_seen_s
        run = exits.runs[spec.name] = SeenRun(spec.id, started_s, node.now_s)
        if before:
            exits.earlier_runs[spec.name], run.process = before, before.process
            run.peak_program_bytes = before.peak_program_bytes if before.seen_s - before.started_s < YOUNG_S else 0
    elif spec.ready and node.now_s - run.started_s > YOUNG_S and node.now_s - run.seen_s < _MEASURE_EVERY_S:
        return
    run.seen_s = node.now_s
    run.was_started, run.was_ready = run.was_started or spec.started, run.was_ready or spec.ready
    run.peak_program_bytes = max(run.peak_program_bytes, track.sample.memory_anon_bytes or 0)
    shared = (each.sample.memory_shmem_bytes or 0 for each in (track, pod.track) if each)
    run.peak_shared_bytes = max(run.peak_shared_bytes, *shared)
    if container.inspection:
        run.process = heap_holder(container.inspection) or run.process
    if spec.restart_count or not spec.ready:
        _note_gauges(run, track, node)
    if node.open and (shortage := _shortages(node).get(container.subject)):
        run.shortage, run.shortage_s = shortage, node.now_s
    if LISTENERS.name in track.collected and (listeners := LISTENERS.latest(track)):
        _note_listeners(run, spec, listeners, track.collected[LISTENERS.name].at_s - run.started_s)
    if spec.liveness_probe or spec.restart_count or not (spec.ready and spec.started):
        _note_stall(run, container, track, node)


@once_a_frame
def _shortages(node: NodeView) -> dict[Subject, Finding]:
    found = (each for each in node.open.values() if each.reason in RUNS_OUT and each.cause != "near-limit")
    return {each.subject: each for each in found}


def _note_gauges(run: SeenRun, track: Track, node: NodeView) -> None:
    gauges = list(RLIMITS.latest(track) or ())
    if files := DESCRIPTORS.latest(track):
        run.descriptors = files
        gauges.append(Gauge("descriptors", files.name, files.count, files.limit))
    for each in gauges:
        if each.resource not in run.gauges or each.used > run.gauges[each.resource].used:
            run.rose_s[each.resource] = node.now_s
        run.gauges[each.resource] = each


def _note_listeners(run: SeenRun, spec: Container, listeners: Listeners, age_s: float) -> None:
    if run.listeners is None or listeners.ports or listeners.loopback_ports or spec.readiness_probe:
        run.listeners = listeners
    if (budget := start_budget(spec)) and budget.probe.port and run.opened_age_s is None:
        if budget.probe.port in listeners.ports:
            run.opened_age_s = age_s
        elif listeners.is_whole:
            run.closed_age_s = age_s


def _largest(parts: dict[str, float]) -> str:
    return max(parts, key=lambda part: parts[part] * (_QUOTA_WEIGHT if part == QUOTA else 1))


def _note_stall(run: SeenRun, container: ContainerView, track: Track, node: NodeView) -> None:
    meter, trail = CpuMeter.of(container), Trail.of(container)
    stalled_s = (meter.stalled_s or 0.0) + (trail.memory_stalled_s or 0.0) + (trail.io_stalled_s or 0.0)
    run.stalled_share = min(1.0, stalled_s / max(1.0, node.now_s - run.first_seen_s))
    if node.now_s not in (meter.last_busy_s, trail.waited_s):
        return
    if run.stall and node.now_s - run.stall.at_s < _MEASURE_EVERY_S:
        return
    parts, cpus = {}, 1.0
    if cpu := meter.window(node.now_s - _STALL_WINDOW_S, node.now_s):
        parts = {QUOTA: cpu.throttled_share, QUEUE: cpu.stall_share - cpu.throttled_share}
        cpus = min(cpu.parallelism or 1.0, busy_thread_count(container) or math.inf)
    if waits := waits_of(container, node):
        parts |= {"memory": waits.memory_share or 0.0, "disk": waits.io_share or 0.0}
    if parts and (share := min(1.0, sum(parts.values()))) >= least_stall_share(_largest(parts)):
        run.lost_to = {part: _FADING * run.lost_to.get(part, 0.0) + value for part, value in parts.items()}
        run.stall = RecentStall(node.now_s, share, _largest(run.lost_to), cpus)
        run.limit_cores = None if track.cpu_limit_cores == math.inf else track.cpu_limit_cores
