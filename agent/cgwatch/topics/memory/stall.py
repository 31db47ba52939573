"""Why does this container wait for memory?"""

import math
from collections.abc import Callable
from functools import partial

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix
from cgwatch.model.need import Need
from cgwatch.model.text import format_bytes
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.recommend.needs import after_memory_harm
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.shared.levels import level_of, owner_of
from cgwatch.topics.shared.memory_advice import limit_holder, more_of_the_node, raise_limit, who_holds
from cgwatch.topics.shared.usage import latest_usage
from cgwatch.topics.shared.waits.judge import WaitCase, WaitCause, WaitResource, judged, unmeasured, untold
from cgwatch.topics.shared.waits.split import reclaiming_level, waits_of
from cgwatch.topics.shared.waits.trail import Trail

_LEAST_SHARE = 0.02  # below this, a wait needs no cause
_HEADROOM = 1.25
_MOST_REQUESTED_CACHE_BYTES = 1 << 30  # all that a file server has ever read is no need
_STREAMED_READ_BYTES = 64 << 10  # readahead makes requests at least this large
_SECOND_PASS = 1.1  # times the data that it read for the first time
_FULL_SHARE = 0.9  # of a limit
_KUBELET_HIGH_FACTORS = (0.9, 0.8)  # memoryThrottlingFactor: its default, and the one before Kubernetes 1.27
_SCHEDULER_REMARK = "The scheduler then leaves room for it. The node's other pods may need the same."


def diagnose_stall(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    waits = waits_of(container, node)
    if waits is None or waits.memory_share is None:
        return unmeasured(MEMORY, container, node)
    case = WaitCase(pod, container, waits.window.track, node, waits)
    cause = _find_cause(case) if waits.memory_share >= _LEAST_SHARE else None
    return judged(MEMORY, case, waits.memory_share, Trail.of(container).latest.memory_share, cause)


MEMORY = WaitResource(
    "memory", "MemoryStalled", "memory", lambda track: track.sample.memory_pressure_full_us, diagnose_stall
)


def _find_cause(case: WaitCase) -> WaitCause:
    waits, window = case.waits, case.waits.window
    if window.file_refaults_per_s is None:
        return untold("without refault counts (cgroup v2), thrashing cannot be told from streaming a file")
    is_paging = waits.cache_share + waits.swap_share > 0
    if (level := reclaiming_level(window, at_high=True)) and (is_paging or not _is_mostly_cache(level)):
        return _memory_high(case, level)
    forced = level or reclaiming_level(window, at_high=False)
    level = forced or _full_level(case.track)
    swapped_in_bytes_per_s = (window.anon_refaults_per_s or 0.0) * _page_bytes(case)
    if (
        level is None
        and waits.swap_share > waits.cache_share
        and window.anon_growth_bytes_per_s >= swapped_in_bytes_per_s / 2
    ):
        return WaitCause(
            message="It is reading its memory back from swap and has room to keep it, so the wait will pass."
        )
    if level is None and window.has_kept_rereads(_page_bytes(case)):
        return WaitCause(message="It read back what had been evicted and has room to keep it, so the wait will pass.")
    if level is None or level.cgroup.kind in ("qos", "kubepods"):
        return _node_short(case, level)
    if waits.swap_share > waits.cache_share:
        return _swapping(case, level)
    if is_paging and _is_second_pass(case, level):
        return WaitCause(
            message="It is reading its files a second time. That is no thrashing, unless it reads them again."
        )
    if is_paging:
        return _cache_thrash(case, level)
    return WaitCause(message="That is the cost of dropping old cache to make room for new, which is no fault.")


def _fault(case: WaitCase) -> Callable[..., WaitCause]:
    settings = MemorySettings.of(case.node.settings)
    return partial(
        WaitCause, warning_share=settings.warning_percent / 100, critical_share=settings.critical_percent / 100
    )


def _is_mostly_cache(level: Track) -> bool:
    """Reclaim at its memory.high succeeds, so nothing is put to sleep."""
    high, held = level.sample.memory_high_bytes, level.sample.held_bytes
    return isinstance(high, int) and held is not None and held < 0.75 * high


def _full_level(track: Track) -> Track | None:
    """For a window in which no level's events were read twice."""
    for level in track.lineage():
        if (level.sample.memory_current_bytes or 0) >= _FULL_SHARE * (level.sample.memory_limit_bytes or math.inf):
            return level
    return None


def _limit_of(case: WaitCase, level: Track) -> tuple[str, int, dict[str, object], Callable[[float, str], Advice]]:
    """Whose limit binds, in words; its value; evidence; and a function that advises a new size."""
    limit_bytes = level.sample.memory_max_bytes if isinstance(level.sample.memory_max_bytes, int) else 0
    name, whose = level_of(level, case.track), owner_of(level, case.track)
    holder = limit_holder(case.pod, case.container)
    if name == "ancestor":
        remedy = Fix(f"Raise the memory limit of {level.cgroup.path}; a higher one of its own would not help.")
        evidence: dict[str, object] = {"level": name, "limit_bytes": limit_bytes}
        return whose, limit_bytes, evidence, lambda *_: Advice("limit", "raise the parent's limit", remedy)
    # An ordinary pod's limit is its containers' sum. The sandbox's few pages make the kernel hit it first.
    if holder:
        own_bytes = case.track.memory_limit_bytes or math.inf
        name, whose, limit_bytes = "container", "its", limit_bytes if math.isinf(own_bytes) else int(own_bytes)
    else:
        name, whose = "pod", "the pod's"
    advise = partial(_raise_limit, case, holder, limit_bytes)
    return whose, limit_bytes, {"level": name, "limit_bytes": limit_bytes}, advise


def _raise_limit(
    case: WaitCase, holder: ContainerView | None, limit_bytes: int, wanted_bytes: float, remark: str
) -> Advice:
    need = after_memory_harm("stall", limit_bytes, case.waits.window.span_s, wanted_bytes)
    return raise_limit(case.pod, holder, case.node, limit_bytes, need, remark)


def _paging_evidence(case: WaitCase) -> dict[str, object]:
    window, sample = case.waits.window, case.track.sample
    return {
        "held_bytes": sample.held_bytes,
        "swap_bytes": sample.memory_swap_bytes,
        "file_refaults_per_s": round(window.file_refaults_per_s or 0.0, 1),
        "anon_refaults_per_s": round(window.anon_refaults_per_s or 0.0, 1),
        "memory_pressure_share": round(window.memory_pressure or 0.0, 4),
        "io_pressure_share": None if window.io_pressure is None else round(window.io_pressure, 4),
    }


def _page_bytes(case: WaitCase) -> int:
    return case.node.host.page_size_bytes or 4096


def _reread_text(case: WaitCase, pages_per_s: float | None) -> str:
    return f"{format_bytes(round((pages_per_s or 0.0) * _page_bytes(case)))}/s"


def _read_bytes(case: WaitCase) -> tuple[int, int]:
    """Return the file data that it has read for the first time, and that which it has read again, since its start."""
    sample = case.track.sample
    again_bytes = (sample.file_refaults or 0) * _page_bytes(case)
    return max(0, max((row.read_bytes for row in sample.io or ()), default=0) - again_bytes), again_bytes


def _is_second_pass(case: WaitCase, level: Track) -> bool:
    """Return whether it streams more data than could ever fit, and has read that only once more.

    Thrashing reads the same pages many times, or scattered pages, or has little room for cache beside its own memory.
    """
    (first_bytes, again_bytes), limit_bytes = _read_bytes(case), level.sample.memory_limit_bytes or math.inf
    has_room = (level.sample.held_bytes or 0) < limit_bytes / 2
    disks = (case.waits.window.traffic or {}).values()
    is_in_order = sum(each.read_bytes_per_s - _STREAMED_READ_BYTES * each.reads_per_s for each in disks) > 0
    return has_room and is_in_order and limit_bytes < first_bytes and again_bytes <= _SECOND_PASS * first_bytes


def _needed_bytes(case: WaitCase, most_cache_bytes: float) -> float:
    """Return its own memory, and the file data that it has read for the first time: no working set is larger."""
    sample, cache_bytes = case.track.sample, min(_read_bytes(case)[0], most_cache_bytes)
    return _HEADROOM * ((sample.held_bytes or 0) + (sample.memory_swap_bytes or 0) + cache_bytes)


def _cache_thrash(case: WaitCase, level: Track) -> WaitCause:
    whose, limit_bytes, evidence, advise = _limit_of(case, level)
    wanted_bytes = min(max(_needed_bytes(case, math.inf), 2 * limit_bytes), 4 * limit_bytes)
    return _fault(case)(
        name="cache-thrash",
        message=f"The files that it uses do not fit under {whose} limit of {format_bytes(limit_bytes)}, beside "
        f"{format_bytes(level.sample.held_bytes)} that cannot be dropped. It reads "
        f"{_reread_text(case, case.waits.window.file_refaults_per_s)} from disk that it had in cache before.",
        evidence=evidence | _paging_evidence(case),
        advice=advise(wanted_bytes, "The kernel does not show how much is missing, so check again afterwards."),
    )


def _swapping(case: WaitCase, level: Track) -> WaitCause:
    whose, limit_bytes, evidence, advise = _limit_of(case, level)
    total_bytes = (level.sample.held_bytes or 0) + (level.sample.memory_swap_bytes or 0)
    return _fault(case)(
        name="swapping",
        message=f"It needs more than {whose} limit of {format_bytes(limit_bytes)}: "
        f"{format_bytes(case.track.sample.memory_swap_bytes)} is in swap, and it reads "
        f"{_reread_text(case, case.waits.window.anon_refaults_per_s)} back.",
        evidence=evidence | _paging_evidence(case),
        advice=advise(_HEADROOM * max(total_bytes, limit_bytes), "That holds what is now in swap too."),
    )


def _memory_high(case: WaitCase, level: Track) -> WaitCause:
    high_bytes = level.sample.memory_high_bytes if isinstance(level.sample.memory_high_bytes, int) else 0
    spec = case.container.spec.spec if case.container.spec else None
    request_bytes, limit_bytes = (spec.memory_request_bytes or 0, spec.memory_limit_bytes or 0) if spec else (0, 0)
    by_kubelet = level_of(level, case.track) == "container" and any(
        math.isclose(high_bytes, request_bytes + factor * (limit_bytes - request_bytes), rel_tol=0.002)
        for factor in _KUBELET_HIGH_FACTORS
    )
    if by_kubelet:
        setter = "The kubelet's MemoryQoS feature sets that, between the request and the limit."
        advice = _raise_limit(case, case.container, limit_bytes, 0, "memory.high rises with it.")
    else:
        setter = "That is not what the kubelet's MemoryQoS feature would set by default."
        text = (
            f"Raise or remove memory.high of {level.cgroup.path} where it is set: systemd's MemoryHigh, an NRI "
            "plugin, or the kubelet's memoryThrottlingFactor."
        )
        advice = Advice("memory-high", "raise memory.high", Fix(text))
    return _fault(case)(
        name="memory-high",
        message=f"It is held by {owner_of(level, case.track)} memory.high of {format_bytes(high_bytes)}, with "
        f"{format_bytes(level.sample.memory_current_bytes)} in use: the kernel slows it down instead of killing it. "
        f"{setter}",
        evidence={
            "level": level_of(level, case.track),
            "cgroup": level.cgroup.path,
            "limit_bytes": high_bytes,
            "set_by": "kubelet" if by_kubelet else None,
            **_paging_evidence(case),
        },
        advice=advice,
    )


def _node_short(case: WaitCase, level: Track | None) -> WaitCause:
    window, usage, node_bytes = case.waits.window, latest_usage(case.node), case.node.host.memory_bytes
    available_bytes = usage.available_bytes if usage else None
    if level and isinstance(level.sample.memory_max_bytes, int):
        limit_bytes: int | None = level.sample.memory_max_bytes
        how = "at" if reclaiming_level(window, at_high=False) else "close to"
        where = f"The pods together are {how} {owner_of(level, case.track)} limit of {format_bytes(limit_bytes)}."
    else:
        limit_bytes = node_bytes
        where = f"The node is short: {format_bytes(available_bytes)} of its {format_bytes(node_bytes)} is available."
    pages_per_s = (window.file_refaults_per_s or 0.0) + (window.anon_refaults_per_s or 0.0)
    is_paging = case.waits.cache_share + case.waits.swap_share > 0
    effect = f"it reads back {_reread_text(case, pages_per_s)} that was evicted" if is_paging else "it has to reclaim"
    at_least = _needed_bytes(case, _MOST_REQUESTED_CACHE_BYTES if is_paging else 0)
    need = Need(field="memory-request", at_least=at_least, cause="node-short", span_s=window.span_s, is_harmed=True)
    return _fault(case)(
        name="node-short",
        message=f"{where} No limit of its own or its pod's is reached, yet {effect}."
        + who_holds(case.node, case.container.subject),
        evidence={
            "level": level_of(level, case.track) if level else "node",
            "limit_bytes": limit_bytes,
            "node_available_bytes": available_bytes,
            **_paging_evidence(case),
        },
        advice=more_of_the_node(case.pod, case.container, case.node, need, _SCHEDULER_REMARK),
    )
