"""Is a container, a pod or the node out of tasks, or about to be? Threads count as tasks."""

from collections.abc import Iterator
from typing import NamedTuple

from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import NODE, Finding, FindingKey, Fix, Severity, Undecided
from cgwatch.model.frame import Reread
from cgwatch.model.text import counted, format_duration
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.recommend.growth import HORIZON_S, steady_growth
from cgwatch.topics.base import CheckOutcome, Claim
from cgwatch.topics.pids.meter import GROWTH_WINDOW_S, REFUSAL_WINDOW_S, Tasks, follows_tasks, levels_in
from cgwatch.topics.shared.findings import finding_of
from cgwatch.topics.shared.levels import level_of, owner_of
from cgwatch.topics.shared.usage import latest_usage

_NODE_KEY: FindingKey = ("PidsExhausted", "pids", NODE)
_LEAKING_SHARE = 0.6  # of a limit, from which steady growth is a finding
_NEAR_SHARE = 0.9
_FULL_SHARE = 0.99
_CLOSE_AFTER_S = 30.0
_SETTERS = {
    "container": "If not, raise the runtime's limit (CRI-O's pids_limit) or systemd's DefaultTasksMax on the node, "
    "and restart the container. The kubelet does not set this one.",
    "pod": "If not, raise podPidsLimit in the kubelet's configuration, then recreate the pod.",
}
_NODE_SETTER = "If not, raise kernel.pid_max and kernel.threads-max, or lower the kubelet's reserved pid."


class _Limit(NamedTuple):
    level: Track
    tasks: int
    most: int


def is_active(pod: PodView, _container: ContainerView, node: NodeView) -> bool:
    return follows_tasks(pod, node) or _NODE_KEY in node.open


def diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    track, subject = container.track, container.subject
    if track is None or track.sample.pids_current is None:
        return Diagnosis(resource="pids", subject=subject, message="Its number of tasks is not known.")
    limits = _limits(track)
    if limits and (found := _exhausted(pod, container, track, limits, node)):
        return found
    if (finding := node.open.get(_NODE_KEY)) and finding.severity == "critical":
        advice = Advice("pids", "end the task leak on the node", finding.fix) if finding.fix else None
        return _diagnosis(container, "node-limit", "warning", finding.message, finding.evidence, advice)
    message = f"It has {counted(track.sample.pids_current, 'task')}"
    message += f"; {owner_of(limits[0].level, track)} limit is {limits[0].most}." if limits else "."
    return Diagnosis(resource="pids", subject=subject, message=message, is_settled=True)


def _limits(track: Track) -> list[_Limit]:
    """Return the limits on tasks at each level above this cgroup, the one with the least room first."""
    levels = ((level, level.sample.pids_current, level.sample.pids_max) for level in track.lineage())
    limits = [
        _Limit(level, tasks, most) for level, tasks, most in levels if tasks is not None and isinstance(most, int)
    ]
    return sorted(limits, key=lambda each: each.most - each.tasks)


def _exhausted(
    pod: PodView, container: ContainerView, track: Track, limits: list[_Limit], node: NodeView
) -> Diagnosis | None:
    tasks, (level, count, most) = Tasks.of(pod), limits[0]
    name = level_of(level, track)
    # Up to Linux 6.10 a refusal counts where the fork was. Later it counts at the limit, and who forked is unknown.
    counters = [each for each in (track.inner, track) if each]
    is_largest = container is max(pod.containers, key=lambda each: (each.track and each.track.sample.pids_current) or 0)
    counters += [level] if name == "pod" and is_largest else []
    recent = (tasks.recent_refusals.get(each.cgroup.id, ()) for each in counters)
    refused = max(sum(n for at_s, n in each if at_s > node.now_s - REFUSAL_WINDOW_S) for each in recent)
    is_full = count >= _FULL_SHARE * most
    use = f"{count} of the {most} tasks that {owner_of(level, track)} pids.max allows are in use; threads count."
    evidence: dict[str, object] = {"level": name, "limit_tasks": most, "tasks": count, "refused_forks": refused}
    severity: Severity = "critical" if refused and is_full else "warning"
    if refused:
        span = format_duration(min(REFUSAL_WINDOW_S, max(1, node.now_s - node.started_s)))
        message = f"It was refused a new process or thread {counted(refused, 'time')} in the last {span}. {use}"
    elif is_full and any(each.sample.pids_refusals for each in counters):
        message = f"It cannot start a process or a thread, and has been refused before. {use}"
    elif level in counters and (growth := _leak_per_s(tasks, limits[0], node)):
        left = format_duration((most - count) / growth)
        message = f"Its tasks grow by {growth * 60:.0f} a minute, which reaches the limit in {left}. {use}"
        evidence["growth_tasks_per_s"] = round(growth, 3)
    else:
        return None
    is_node = name in ("qos", "kubepods")
    setter = _NODE_SETTER if is_node else _SETTERS.get(name) if pod.pod else None
    text = "If it leaks threads or leaves children unreaped, fix that: a higher limit only buys time. "
    text += setter or f"If not, raise pids.max (systemd's TasksMax) of {level.cgroup.path}."
    cause = "node-limit" if is_node else "container-limit" if name == "container" else "pod-limit"
    return _diagnosis(
        container,
        cause,
        severity,
        message,
        evidence,
        Advice("pids", "fewer tasks, or a higher pids.max", Fix(text)),
    )


def _leak_per_s(tasks: Tasks, limit: _Limit, node: NodeView) -> float | None:
    if limit.tasks < _LEAKING_SHARE * limit.most:
        return None
    growth = steady_growth(tasks.counts.get(limit.level.cgroup.id, []), node.now_s, GROWTH_WINDOW_S)
    return growth.per_s if growth and (limit.most - limit.tasks) / growth.per_s <= HORIZON_S else None


def _diagnosis(
    container: ContainerView,
    cause: str,
    severity: Severity,
    message: str,
    evidence: dict[str, object],
    advice: Advice | None,
) -> Diagnosis:
    return Diagnosis(
        resource="pids",
        subject=container.subject,
        message=message,
        is_settled=True,
        limit_text=f"{evidence['limit_tasks']} tasks",
        reason="PidsExhausted",
        cause=cause,
        label=f"pids-{cause}",
        severity=severity,
        evidence=evidence,
        advice=advice,
    )


def check_pod(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    is_followed = follows_tasks(pod, node)
    for container in pod.containers:
        key: FindingKey = ("PidsExhausted", "pids", container.subject)
        if (track := container.track) is None or not (is_followed or key in node.open):
            continue
        if key in node.open and None in (track.sample.pids_current, track.sample.pids_max):
            yield Undecided(("PidsExhausted",), "task counts cannot be read", frozenset([key]))
        elif (limits := _limits(track)) and (found := _exhausted(pod, container, track, limits, node)):
            yield Claim(finding_of(found), close_after_s=_CLOSE_AFTER_S)
    for level in levels_in(pod) if Tasks.of(pod).counts else ():
        most = level.sample.pids_max
        if isinstance(most, int) and (level.sample.pids_current or 0) >= _NEAR_SHARE * most:
            yield Reread(level.cgroup.id)  # this near, the usual pace is too slow


def check_node(node: NodeView) -> Iterator[CheckOutcome]:
    """Claim that the node is short of tasks, by their number: the kernel counts no refusals at its own limits."""
    usage = latest_usage(node)
    limits = [(usage.task_count, usage.task_limit, "node", "kernel.pid_max or threads-max")] if usage else []
    for track in node.tracks.values():
        if track.cgroup.kind == "kubepods" and isinstance(track.sample.pids_max, int):
            limits.append((track.sample.pids_current, track.sample.pids_max, "kubepods", "the kubepods cgroup"))
    known = [(count / most, count, most, level, by) for count, most, level, by in limits if count is not None and most]
    if not known and _NODE_KEY in node.open:
        yield Undecided(("PidsExhausted",), "task counts cannot be read")
    if not known or max(known)[0] < _NEAR_SHARE:
        return
    share, count, most, level, setter = max(known)
    holders = ((each.track.sample.pids_current or 0, str(each.subject)) for _, each in node.running() if each.track)
    held, holder = max(holders, default=(0, None))
    state = "out of" if share >= _FULL_SHARE else "nearly out of"
    message = f"The node is {state} tasks: {count} of the {most} that {setter} allows are in use."
    finding = Finding(
        reason="PidsExhausted",
        resource="pids",
        cause="node-limit",
        severity="critical" if share >= _FULL_SHARE else "warning",
        message=message + (f" The container with the most is {holder}, with {held}." if holder else ""),
        evidence={"level": level, "limit_tasks": most, "tasks": count, "largest": holder, "largest_tasks": held},
        fix=Fix(f"If something leaks tasks, restart it and set the kubelet's podPidsLimit. {_NODE_SETTER}"),
    )
    yield Claim(finding, close_after_s=_CLOSE_AFTER_S)
