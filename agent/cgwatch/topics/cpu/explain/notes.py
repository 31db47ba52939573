"""The evidence and the notes that an explanation of the CPU gives in words."""

import math

from cgwatch.model.diagnosis import MINOR_SHARE, Diagnosis
from cgwatch.model.explanation import Bursting, Sampled, WhatIf
from cgwatch.model.text import counted, format_cores, format_duration, format_share, format_time
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.rules import runtimes
from cgwatch.topics.base import Followed
from cgwatch.topics.cpu.explain.measurement import Measurement

_FEW_SPIKES = 5
_TELLING_SHARE = 0.2  # of stall, from which the pace of a loop moves the table much


def facts(evidence: dict[str, object], sampled: Sampled | None, burst: Bursting | None) -> list[tuple[str, str]]:
    rows = _evidence_rows(evidence) + (_sampled_rows(sampled) if sampled else [])
    return rows + ([("burst", burst.message)] if burst and burst.verdict == "on" else [])


def _evidence_rows(evidence: dict[str, object]) -> list[tuple[str, str]]:
    def number(name: str) -> float | None:
        value = evidence.get(name)
        return value if isinstance(value, int | float) else None

    if number("use_cores") is None:
        return []
    limit = number("limit_cores")
    rows = [("use", format_cores(number("use_cores")) + (f" of {format_cores(limit)}" if limit else ", with no limit"))]
    throttled = f"{format_share(number('throttled_share'))} of the time"
    if ratio := number("throttled_periods_ratio"):
        throttled += f", in {format_share(ratio)} of its active periods"
    rows.append(("throttled", throttled))
    if (waiting := number("waiting_share")) is not None:
        rows.append(("waiting", f"{format_share(waiting)} of the time, for a CPU"))
    if processes := number("busy_processes"):
        threads = counted(int(number("busy_threads") or 0), "busy thread")
        runtime = f" of {evidence['runtime']}" if evidence.get("runtime") else ""
        rows.append(("runs", f"{threads} in {counted(int(processes), 'process')}{runtime}"))
    return rows


def _sampled_rows(sampled: Sampled) -> list[tuple[str, str]]:
    rows = []
    if sampled.median_spike_cpu_s and sampled.largest_spike_cpu_s:
        median, largest = format_duration(sampled.median_spike_cpu_s), format_duration(sampled.largest_spike_cpu_s)
        rows.append(
            ("spikes", f"{sampled.spikes} were throttled; a typical one needs {median} of CPU, the largest {largest}")
        )
    if sampled.running_cores and sampled.throttled_share:
        rows.append(("demand", f"it uses {format_cores(sampled.running_cores)} whenever it is not throttled"))
    interval, span = format_duration(sampled.interval_s), format_duration(sampled.duration_s)
    return [*rows, ("sampled", f"every {interval} for {span}")]


def closer_figure(diagnosis: Diagnosis, table: WhatIf | None) -> list[str]:
    """`check` and `advise` size a limit from one-second counters, so they may name another."""
    rough = diagnosis.advice.value if diagnosis.advice and diagnosis.severity else None
    if not rough or table is None or table.advised_limit_millicores in (None, rough):
        return []
    closer, estimate = format_cores((table.advised_limit_millicores or 0) / 1000), format_cores(rough / 1000)
    return [f"{closer} is a closer figure, from the fast samples; check and advise estimate {estimate} without them."]


def containers_millicores(pod: PodView) -> int | None:
    """The sum of the running containers' declared limits, if each has one."""
    limits = [each.spec.spec.cpu_limit_millicores if each.spec else None for each in pod.containers if each.track]
    return sum(filter(None, limits)) if all(limits) else None


def since_then(followed: Followed, then: Diagnosis) -> list[str]:
    now = followed.latest
    if not followed.running:
        return [f"It is no longer running: it was last seen at {format_time(followed.latest.wall_s)}."]
    if then.wall_s == now.wall_s or now.stall_share is None or then.reason is None:
        return []
    if None not in (then.limit, now.limit) and then.limit != now.limit:
        limit = "been removed" if now.limit == math.inf else f"changed to {format_cores(now.limit)}"
        return [f"Its limit has since {limit}, and the stall at the end is {format_share(now.stall_share)}."]
    if now.stall_share < (then.stall_share or 0.0) / 2:
        return [f"That has passed: the stall at the end is {format_share(now.stall_share)}."]
    return []


def caveats(pod: PodView, measured: Measurement | None, table: WhatIf | None, unusable: str | None) -> list[str]:
    if measured is None or table is None:
        return [f"There is no what-if table: {unusable}."] if unusable else []
    demand, notes = measured.replay.demand, []
    spikes = len(demand.runs)
    if demand.hidden:
        notes.append(
            f"It never catches up, so its need is hidden: between {format_cores(measured.timeline.use_cores)} and "
            f"{format_cores(demand.cores)}. The table assumes the most. `kubectl cgwatch fix` tries the limit on one "
            "pod, and then finds the smallest that works."
        )
    elif 0 < spikes < _FEW_SPIKES and measured.timeline.stall >= MINOR_SHARE:
        notes.append(f"The table rests on {counted(spikes, 'spike')}; a longer --duration would see more.")
    if table.lower_limit_millicores:
        span = format_duration(measured.timeline.span_us / 1e6)
        note = f"The lower limit fits {span} of its work: sample it at its busiest."
        is_guaranteed = pod.pod and pod.pod.qos_class == "Guaranteed"
        notes.append(note + (" If it has CPUs of its own, it would lose them." if is_guaranteed else ""))
    if demand.paces_itself and measured.timeline.stall >= _TELLING_SHARE:
        notes.append(
            "This looks like a work/sleep loop, so the forecast assumes it uses more CPU under a higher limit."
        )
    if measured.of_pod and (most := containers_millicores(pod)):
        notes.append(
            f"The table counts only the pod's limit. Above {format_cores(most / 1000)}, the containers' own apply."
        )
    return notes


def about_the_runtime(container: ContainerView, diagnosis: Diagnosis, node: NodeView) -> list[str]:
    inspection = container.inspection
    if inspection is None or diagnosis.advice is None:
        return []
    process = runtimes.main_process(inspection)
    notes = [runtimes.awareness(process, node.host.cgroup_version) if process else None]
    notes += [runtimes.inspection_would_add(inspection)] if diagnosis.advice.kind == "pool" else []
    return [note for note in notes if note and note not in diagnosis.message]
