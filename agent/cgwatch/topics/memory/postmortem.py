"""What filled the memory before an OOM kill, and the cure that follows from it."""

from dataclasses import dataclass, field
from functools import partial

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.need import Need
from cgwatch.model.text import format_bytes, format_duration
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.recommend import change
from cgwatch.recommend.growth import Growth, amount_at, steady_growth
from cgwatch.recommend.needs import after_growth, after_memory_harm, after_start_up_kill, room_for_spike
from cgwatch.topics.memory.culprits import greedy_worker, oversized_heap
from cgwatch.topics.memory.history import HeldMemory, MemoryRun
from cgwatch.topics.memory.state import OomKill
from cgwatch.topics.shared.memory_advice import more_of_the_node, raise_limit, who_holds

_START_UP_S = 30.0
_UNREADY_START_UP_S = 300.0
_SPIKE_S = 15.0
_NEAR_SHARE = 0.8  # of the limit
_CLIMB_GAP_S = 21.0  # two readings
_LEAK_SHARE = 0.1  # of the limit, that steady growth must have added
_LEAK_SPANS_S = (86400.0, 14400.0, 3600.0, 900.0, 240.0, 90.0, 45.0)
_FILLING_SHARE = 0.4  # of the limit, from which tmpfs or the kernel can be what filled it
_WORKER_REMARK = (
    "Better, bound what one worker may take. With the kubelet's singleProcessOOMKill, only that process would die."
)


@dataclass(frozen=True, slots=True)
class PostMortem:
    kind: str | None  # None where too little was seen
    message: str
    advice: Advice
    evidence: dict[str, object] = field(default_factory=dict)


def peak_of(kill: OomKill) -> HeldMemory | None:
    """The fullest of the last points: the very last may have been read after the victim's memory was freed."""
    points = kill.run.points if kill.run else []
    recent = [point for point in points[-4:] if point.at_s >= kill.at_s - _SPIKE_S]
    standing = [point for point in points if point.at_s < kill.at_s][-1:]
    return max(recent + standing, key=lambda point: point.total_bytes, default=None)


def post_mortem(kill: OomKill, container: ContainerView, pod: PodView, node: NodeView) -> PostMortem:
    peak = peak_of(kill)
    if kill.level == "node":
        return _node(kill, peak, container, pod, node)
    if (limit_bytes := kill.limit_bytes) is None:
        text = "Raise the memory limit, or find what uses the memory."
        return PostMortem(None, "", Advice("limit", "more memory", Fix(text)))
    holder = container if kill.level == "container" else None
    if found := _outside_the_program(kill, peak, limit_bytes, container, pod, node):
        return found
    if heap := oversized_heap(kill, limit_bytes, node):
        return PostMortem("heap-cap", *heap)
    kind, message, need, remark, evidence = _program(kill, peak, limit_bytes)
    if kind not in ("leak", "growth") and (worker := greedy_worker(kill.run, limit_bytes)):
        kind, message, remark = "one-process", worker, _WORKER_REMARK
    advice = raise_limit(pod, holder, node, limit_bytes, need, remark)
    return PostMortem(kind, message, advice, evidence)


def _seen_s(kill: OomKill) -> float:
    return max(0.0, kill.at_s - kill.run.points[0].at_s) if kill.run and kill.run.points else 0.0


def _node(kill: OomKill, peak: HeldMemory | None, container: ContainerView, pod: PodView, node: NodeView) -> PostMortem:
    if peak is None or pod.pod is None:
        text = "Raise the memory request to what it uses, so that the scheduler leaves room for it."
        return PostMortem("node", "", Advice("request", "a higher memory request", Fix(text)))
    remark = "The scheduler then leaves room for it, and the kernel picks it later."
    need = Need(
        field="memory-request", at_least=1.25 * peak.total_bytes, cause="node", span_s=_seen_s(kill), is_harmed=True
    )
    advice = more_of_the_node(pod, container, node, need, remark)
    return PostMortem("node", f"It held {format_bytes(peak.total_bytes)}.{who_holds(node, container.subject)}", advice)


def _outside_the_program(
    kill: OomKill, peak: HeldMemory | None, limit_bytes: int, container: ContainerView, pod: PodView, node: NodeView
) -> PostMortem | None:
    program_bytes = peak.program_bytes if peak else 0
    # Files that an earlier run wrote stay charged to the pod, and no longer show in any container.
    tmpfs_bytes = max(peak.tmpfs_bytes if peak else 0, kill.left_tmpfs_bytes)
    if tmpfs_bytes >= max(_FILLING_SHARE * limit_bytes, program_bytes):
        return _tmpfs(tmpfs_bytes, limit_bytes, kill, container, pod, node)
    if peak and peak.kernel_bytes >= max(_FILLING_SHARE * limit_bytes, program_bytes):
        text = (
            "Find what it leaves open: sockets, pipes, files or threads. The container's memory.stat shows which. "
            "A higher limit helps only if their number is bounded."
        )
        message = f"The kernel held {format_bytes(peak.kernel_bytes)} on its behalf, which no heap profile shows."
        return PostMortem("kernel-memory", message, Advice("leak", "close sockets, pipes or files", Fix(text)))
    return None


def _tmpfs(
    size_bytes: int, limit_bytes: int, kill: OomKill, container: ContainerView, pod: PodView, node: NodeView
) -> PostMortem:
    volumes = pod.pod.memory_volumes if pod.pod else ()
    left_bytes = min(kill.left_tmpfs_bytes, (pod.track and pod.track.sample.memory_shmem_bytes) or 0)
    has_outlived = container.track is None and left_bytes >= size_bytes / 2
    if not volumes and not has_outlived:
        message = f"Shared memory or files in a tmpfs such as /dev/shm held {format_bytes(size_bytes)}."
        holder = container if kill.level == "container" else None
        need = after_memory_harm("shared-memory", limit_bytes, _seen_s(kill), limit_bytes + size_bytes)
        advice = raise_limit(pod, holder, node, limit_bytes, need, "Or configure less shared memory.")
        return PostMortem("shared-memory", message, advice)
    names = " or ".join(volume.name for volume in volumes)
    what = f"The memory-backed volume {names}" if names else "A memory-backed volume or /dev/shm"
    text = (
        f"Keep the volume well below the limit of {format_bytes(limit_bytes)} with its sizeLimit, or put it on disk. "
        "To empty it now, recreate the pod."
    )
    recreate = change.recreate(pod.pod) if pod.pod else Fix("")
    return PostMortem(
        "memory-volume",
        f"{what} held {format_bytes(size_bytes)}. Its files count as memory and outlive restarts.",
        Advice("volume", "empty and cap the volume", Fix(text, recreate.command, recreate.action)),
        {"volumes": [{"name": each.name, "size_limit_bytes": each.size_limit_bytes} for each in volumes]},
    )


def _program(
    kill: OomKill, peak: HeldMemory | None, limit_bytes: int
) -> tuple[str | None, str, Need, str, dict[str, object]]:
    """Return the kind of death, a sentence, the limit that it needs, a remark on that, and evidence."""
    run, need = kill.run, partial(after_memory_harm, limit_bytes=limit_bytes, span_s=_seen_s(kill))
    age_s = None if kill.started_s is None else kill.at_s - kill.started_s
    never_served = run is not None and not run.was_ready
    growth = _growth_until(kill, run, peak, limit_bytes) if run and peak else None
    # A start takes longer by the time that it waits for a CPU.
    start_up_s = _UNREADY_START_UP_S if never_served else _START_UP_S + (run.stalled_s if run and not growth else 0.0)
    if age_s is not None and age_s < min(start_up_s, _UNREADY_START_UP_S):
        message = f"It had run for only {format_duration(max(1, age_s))}: the limit is below what it needs to start."
        remark = "A kill hides the real need, so read its use once it runs."
        return "start-up", message, after_start_up_kill(limit_bytes, _seen_s(kill)), remark, {"age_s": round(age_s)}
    if run is None or peak is None or kill.at_s - run.points[0].at_s < _SPIKE_S:
        return None, "", need("kill"), "", {}
    if growth:
        message = f"It grew steadily by {pace(growth.per_s)} for {format_duration(growth.span_s)}"
        message += ", as a leak does." if growth.is_leak else ". That may be a warm-up for which the limit is too low."
        kind, evidence = "leak" if growth.is_leak else "growth", {"growth_bytes_per_s": round(growth.per_s)}
        return kind, message, after_growth(limit_bytes, growth), "", dict(evidence)
    before_bytes = round(amount_at(_totals(run), kill.at_s - _SPIKE_S))
    earlier_bytes = amount_at(_totals(run), kill.at_s - 2 * _SPIKE_S)
    if before_bytes < _NEAR_SHARE * limit_bytes and 2 * before_bytes - earlier_bytes >= _NEAR_SHARE * limit_bytes:
        return None, "", need("kill"), "", {}  # it may as well have gone on growing, unseen
    if before_bytes < _NEAR_SHARE * limit_bytes:
        message = f"It held only {format_bytes(before_bytes)} {format_duration(_SPIKE_S)} before, so this was a spike."
        remark = "That leaves room for a spike twice as large as what fitted; its true size is unknown."
        spike = need("spike", at_least_bytes=room_for_spike(limit_bytes, before_bytes))
        return "spike", message, spike, remark, {"before_bytes": before_bytes}
    message = f"It had been running close to the limit, at {format_bytes(before_bytes)}, without growing steadily."
    return "no-headroom", message, need("no-headroom"), "", {"before_bytes": before_bytes}


def _totals(run: MemoryRun) -> list[tuple[float, float]]:
    return [(point.at_s, point.total_bytes) for point in run.points]


def _growth_until(kill: OomKill, run: MemoryRun, peak: HeldMemory, limit_bytes: int) -> Growth | None:
    """Return the steady growth that led to the kill. A quick one has few readings, the last well below the limit."""
    end_s = max(peak.at_s, kill.at_s - _SPIKE_S)
    growth = growth_of(run, peak.at_s, end_s, limit_bytes)
    climb = [point for point in _totals(run) if point[0] <= peak.at_s]
    breaks = [at for at in range(1, len(climb)) if climb[at][0] - climb[at - 1][0] > _CLIMB_GAP_S]
    climb = climb[max(breaks, default=0) :]
    if growth is None and len(climb) >= 3 and kill.at_s - peak.at_s <= _CLIMB_GAP_S:
        growth = steady_growth(climb, peak.at_s, _LEAK_SPANS_S[-1], run.started_s, True, _SPIKE_S)
    if growth is None or growth.per_s * growth.span_s < _LEAK_SHARE * limit_bytes:
        return None
    unseen_bytes = growth.per_s * min(_CLIMB_GAP_S, kill.at_s - peak.at_s)
    return growth if peak.total_bytes + unseen_bytes >= _NEAR_SHARE * limit_bytes else None


def growth_of(run: MemoryRun, last_point_s: float, end_s: float, limit_bytes: float) -> Growth | None:
    """Return the longest steady growth that went on until `end_s`. Points after `last_point_s` are left out."""
    points = [point for point in _totals(run) if point[0] <= last_point_s]
    growths = (steady_growth(points, end_s, span_s, run.started_s) for span_s in _LEAK_SPANS_S)
    return next((each for each in growths if each and each.per_s * each.span_s >= _LEAK_SHARE * limit_bytes), None)


def pace(bytes_per_s: float) -> str:
    span_s, unit = (60, "a minute") if bytes_per_s * 60 >= 1 << 20 else (3600, "an hour")
    return f"{format_bytes(round(bytes_per_s * span_s))} {unit}"


def process_remark(kill: OomKill) -> tuple[str, dict[str, object]]:
    """A sentence and evidence on the process that grew most, or else the largest; empty if none was seen."""
    run, peak = kill.run, peak_of(kill)
    if run is None or peak is None or not run.processes:
        return "", {}
    pid, (name, first_bytes, last_bytes) = max(
        run.processes.items(), key=lambda pair: (pair[1].last_bytes - pair[1].first_bytes, pair[1].last_bytes)
    )
    evidence: dict[str, object] = {"process": {"pid": pid, "name": name, "resident_bytes": last_bytes}}
    if last_bytes > first_bytes * 1.05:
        return f"Process {name} ({pid}) grew from {format_bytes(first_bytes)} to {format_bytes(last_bytes)}.", evidence
    if last_bytes < _FILLING_SHARE * peak.total_bytes:
        return "", {}  # it was seen too early, or the memory is no process's
    return f"Its largest process was {name} ({pid}), last seen at {format_bytes(last_bytes)}.", evidence
