"""A container's recent OOM kills, as a diagnosis and as a finding."""

from collections.abc import Iterator

from msgspec.structs import replace

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix
from cgwatch.model.frame import Collect
from cgwatch.model.text import counted, format_bytes, format_duration, format_time
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.recommend.risk import LANDING_S, warning_s
from cgwatch.rules.rescue import RECORD
from cgwatch.topics.base import CheckOutcome, Claim
from cgwatch.topics.memory.culprits import group_remark, heap_process, unread_heap
from cgwatch.topics.memory.history import MemoryHistory, has_grown_unseen
from cgwatch.topics.memory.holders import HOLDERS
from cgwatch.topics.memory.postmortem import peak_of, post_mortem, process_remark
from cgwatch.topics.memory.settings import MemorySettings
from cgwatch.topics.memory.state import OomKill, OomLog, key_of
from cgwatch.topics.shared.findings import finding_of

_CRITICAL_KILLS = 3


def check_kills(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    for container in pod.containers if OomLog.of(pod).latest else ():
        if diagnosis := diagnose_kill(pod, container, node):
            kill = OomLog.of(pod).latest[key_of(container.subject)]
            yield Claim(replace(finding_of(diagnosis), since_wall_s=kill.wall_s if kill.recent_count == 1 else None))
    runs = MemoryHistory.of(pod).runs
    for container in pod.containers:
        track, run = container.track, runs.get(key_of(container.subject))
        if track and run and run.cgroup_id == track.cgroup.id and has_grown_unseen(run, track):
            yield Collect(HOLDERS.name, track.cgroup.id)


def diagnose_kill(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis | None:
    """None without a kill that has yet to expire."""
    kill = OomLog.of(pod).latest.get(key_of(container.subject))
    if kill is None or node.now_s - kill.at_s >= MemorySettings.of(node.settings).oom_expiry_s:
        return None
    evidence: dict[str, object] = {
        "level": kill.level,
        "limit_bytes": kill.limit_bytes,
        "kills": OomLog.of(pod).totals[key_of(container.subject)],
        "kills_in_a_row": kill.recent_count,
        "last_kill": None if kill.wall_s is None else format_time(kill.wall_s),
    }
    if kill.wall_s is None:
        message = (
            f"The kernel killed {counted(kill.recent_count, 'process')} for lack of memory, {_where(kill)}. "
            "That was before cgwatch looked, so the time is unknown. The container kept running."
        )
        text = "Look for lost workers in its logs. If the kills go on, cgwatch explains the next one."
        advice = Advice("logs", "see whether it goes on", Fix(text))
    else:
        found, (process, of_process) = post_mortem(kill, container, pod, node), process_remark(kill)
        repeats = f"That was at {format_time(kill.wall_s)}"
        repeats += f", and makes {counted(kill.recent_count, 'kill')} in a row." if kill.recent_count > 1 else "."
        rescue, of_rescue = _rescue_remark(kill, pod)
        first = f"The kernel killed a process for lack of memory, {_where(kill)}."
        remarks = (
            "" if found.kind == "one-process" else process,
            group_remark(kill, container, node),
            unread_heap(kill),
        )
        message, advice = " ".join(filter(None, (first, repeats, found.message, *remarks, rescue))), found.advice
        evidence |= {"kind": found.kind, **found.evidence, **of_process, **of_rescue}
        if holder := heap_process(kill):
            evidence |= {"runtime": holder.runtime, "sizing": holder.sizing}
        if peak := peak_of(kill):
            evidence |= {name: size for name, size in peak._asdict().items() if name != "at_s"}
    return Diagnosis(
        resource="memory",
        subject=container.subject,
        message=message,
        is_settled=True,
        reason="OOMKilled",
        cause=kill.level and f"{kill.level}-limit",
        label="oom-killed",
        severity="info" if kill.wall_s is None else "critical" if kill.recent_count >= _CRITICAL_KILLS else "warning",
        evidence=evidence,
        advice=advice,
    )


def _rescue_remark(kill: OomKill, pod: PodView) -> tuple[str, dict[str, object]]:
    """Return whether a rescue would have been in time, as a sentence and evidence; empty if too little was seen."""
    points = kill.run.points if kill.run else []
    if not (pod.pod and kill.level == "container" and kill.limit_bytes and points) or RECORD in pod.pod.annotations:
        return "", {}
    held = tuple((each.at_s, each.total_bytes - each.dirty_bytes) for each in points)
    warned_s = warning_s(held, kill.limit_bytes, kill.at_s)
    if warned_s is None or warned_s < LANDING_S:
        return "A rescue would most likely have come too late.", {"rescue_in_time": False}
    return f"A rescue would have been in time, with {format_duration(warned_s)} of warning.", {"rescue_in_time": True}


def _where(kill: OomKill) -> str:
    return {
        "container": f"at its limit of {format_bytes(kill.limit_bytes)}",
        "pod": f"at the pod cgroup's limit of {format_bytes(kill.limit_bytes)}",
        "node": "because the node ran out, not at a limit of its own",
        None: "and the kernel no longer shows whose limit was hit",
    }[kill.level]
