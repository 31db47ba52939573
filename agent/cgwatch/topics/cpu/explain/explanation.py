"""All that `cgwatch explain` says of one container. The field names are those of its JSON."""

import math
import statistics

from msgspec import Struct, structs

from cgwatch.model import runtimes
from cgwatch.model.finding import Severity
from cgwatch.model.pod import Workload
from cgwatch.model.text import counted, format_cores, format_duration, format_time
from cgwatch.model.view import NodeView, PodView
from cgwatch.topics.cpu.explain.advice import Change, Choice, choose, other_cures
from cgwatch.topics.cpu.explain.bursting import Bursting, judge_burst, obstacle
from cgwatch.topics.cpu.explain.inquiry import Followed, Moment
from cgwatch.topics.cpu.explain.measurement import Measurement
from cgwatch.topics.cpu.explain.what_if import HARMLESS_SHARE, WhatIf, what_if
from cgwatch.topics.cpu.verdict import format_share

_FEW_SPIKES = 5
_TELLING_SHARE = 0.2  # of stall, from which the pace of a loop moves the table much


class Sampled(Struct, frozen=True):
    """What the fast capture saw."""

    level: str
    duration_s: float
    interval_s: float
    use_cores: float
    throttled_share: float
    running_cores: float | None  # how many it used while it could run
    spikes: int  # spells of work that were stalled, and ended
    median_spike_cpu_s: float | None
    largest_spike_cpu_s: float | None


class Explanation(Struct, frozen=True, kw_only=True):
    namespace: str | None
    pod: str | None
    container: str | None
    pod_uid: str | None
    workload: Workload | None
    cgroup: str | None
    running: bool
    at: str  # the end of the time that was judged
    reason: str | None
    cause: str | None
    severity: Severity | None
    stall_share: float | None
    message: str
    evidence: dict[str, object]
    sampled: Sampled | None
    what_if: WhatIf | None
    burst: Bursting | None
    change: Change | None
    alternative: Change | None
    notes: list[str]


def explain(followed: Followed, node: NodeView, target_share: float | None, past: bool, alone: bool) -> Explanation:
    """Of the past, it is the worst moment that is explained. It is `alone` if no other container was asked about."""
    moment = followed.worst if past else followed.latest
    pod, container, diagnosis, measured = followed.pod, followed.container, moment.diagnosis, followed.measured
    table = burst = None
    if measured and any(measured.timeline.used_us) and diagnosis.reason != "CPUContended":
        may_lower = alone and target_share is not None  # a target for a stalled container is none for its quiet sidecar
        table = what_if(measured, target_share, _containers_millicores(pod) if measured.of_pod else None, may_lower)
        burst = judge_burst(measured, followed.first_sample, followed.last_sample)
    choice = choose(pod, container, diagnosis, table, burst)
    notes = [
        *_since_then(followed, moment),
        *_caveats(followed, table),
        *filter(None, [obstacle(pod, container, node.settings.burst) if followed.running else None]),
        *(other_cures(pod, container, diagnosis, table, node.host.cpu_count) if choice.change else ()),
        *_about_the_runtime(followed, moment, node),
    ]
    if not followed.running or diagnosis.limit_cores != followed.latest.diagnosis.limit_cores:
        choice = Choice(*(change and structs.replace(change, stopgap=None) for change in choice))
    subject = container.subject
    return Explanation(
        namespace=subject.namespace,
        pod=subject.pod,
        container=subject.container,
        pod_uid=subject.pod_uid,
        workload=subject.workload,
        cgroup=container.track.cgroup.path if container.track else subject.cgroup,
        running=followed.running,
        at=format_time(moment.wall_s),
        reason=diagnosis.reason,
        cause=diagnosis.cause,
        severity=diagnosis.severity,
        stall_share=None if diagnosis.stall_share is None else round(diagnosis.stall_share, 4),
        message=diagnosis.message,
        evidence=diagnosis.evidence,
        sampled=_sampled(measured) if measured else None,
        what_if=table,
        burst=burst,
        change=choice.change,
        alternative=choice.alternative,
        notes=notes,
    )


def _containers_millicores(pod: PodView) -> int | None:
    """The sum of the running containers' declared limits, if each has one."""
    limits = [each.spec.spec.cpu_limit_millicores if each.spec else None for each in pod.containers if each.track]
    return sum(filter(None, limits)) if all(limits) else None


def _sampled(measured: Measurement) -> Sampled:
    timeline, demand = measured.timeline, measured.replay.demand
    spikes_s = [spell.work_us / 1e6 for spell in demand.spells if spell not in demand.endless]
    return Sampled(
        level="pod" if measured.of_pod else "container",
        duration_s=round(timeline.span_us / 1e6, 2),
        interval_s=round(timeline.step_us / 1e6, 4),
        use_cores=round(timeline.use_cores, 4),
        throttled_share=round(timeline.stall, 4),
        running_cores=round(demand.cores, 2) if demand.spells else None,
        spikes=len(spikes_s),
        median_spike_cpu_s=round(statistics.median(spikes_s), 4) if spikes_s else None,
        largest_spike_cpu_s=round(max(spikes_s), 4) if spikes_s else None,
    )


def _since_then(followed: Followed, moment: Moment) -> list[str]:
    then, now = moment.diagnosis, followed.latest.diagnosis
    if not followed.running:
        return [f"It is no longer running: it was last seen at {format_time(followed.latest.wall_s)}."]
    if moment is followed.latest or now.stall_share is None or then.reason is None:
        return []
    if None not in (then.limit_cores, now.limit_cores) and then.limit_cores != now.limit_cores:
        limit = "been removed" if now.limit_cores == math.inf else f"changed to {format_cores(now.limit_cores)}"
        return [f"Its limit has since {limit}, and the stall at the end is {format_share(now.stall_share)}."]
    if now.stall_share < (then.stall_share or 0.0) / 2:
        return [f"That has passed: the stall at the end is {format_share(now.stall_share)}."]
    return []


def _caveats(followed: Followed, table: WhatIf | None) -> list[str]:
    measured = followed.measured
    if measured is None or table is None:
        return [f"There is no what-if table: {followed.unusable}."] if followed.unusable else []
    demand, notes = measured.replay.demand, []
    spikes = len(demand.spells)
    if demand.hidden:
        notes.append(
            f"Throttling hides its demand, which lies between the {measured.timeline.use_cores:.2f} cores that it got "
            f"and the {demand.cores:.2f} that it uses between stalls. The table takes the most, so its limits are "
            "upper bounds. Once it has caught up, explain with -c and --target 1% prints the limit that it needs."
        )
    elif 0 < spikes < _FEW_SPIKES and measured.timeline.stall >= HARMLESS_SHARE:
        notes.append(f"The table rests on {counted(spikes, 'spike')}; a longer --duration would see more.")
    if table.lower_limit_millicores:
        span = format_duration(measured.timeline.span_us / 1e6)
        note = f"The lower limit fits {span} of its work: sample it at its busiest."
        is_guaranteed = followed.pod.pod and followed.pod.pod.qos_class == "Guaranteed"
        notes.append(note + (" If it has CPUs of its own, it would lose them." if is_guaranteed else ""))
    if demand.paces_itself and measured.timeline.stall >= _TELLING_SHARE:
        notes.append("It rests as a loop of work and sleep does, so the table lets it do more as it stalls less.")
    if measured.of_pod and (most := _containers_millicores(followed.pod)):
        notes.append(
            f"The table counts only the pod's limit. The others, {format_cores(most / 1000)} in all, bind next."
        )
    return notes


def _about_the_runtime(followed: Followed, moment: Moment, node: NodeView) -> list[str]:
    inspection, diagnosis = followed.container.inspection, moment.diagnosis
    if inspection is None or diagnosis.advice is None:
        return []
    process = runtimes.main_process(inspection)
    notes = [runtimes.awareness(process, node.host.cgroup_version) if process else None]
    notes += [runtimes.inspection_would_add(inspection)] if diagnosis.advice.kind == "pool" else []
    return [note for note in notes if note and note not in diagnosis.message]
