"""LimitsNotEnforced: limits fail on the whole node. One pod's limit that fails is that pod's finding."""

import math
from collections.abc import Iterator

from cgwatch.model.field import Field
from cgwatch.model.finding import NODE, SEVERITY_RANK, Finding, Fix, Severity, Undecided, gravest
from cgwatch.model.survey import Survey
from cgwatch.model.text import counted, format_cores
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.rules.expected import amount
from cgwatch.topics.base import CheckOutcome, Claim, NodeCheck
from cgwatch.topics.node.tree import Tree, find_tree, has_own_handler, is_empty, is_populated, lasting
from cgwatch.topics.shared.cpu_window import CpuMeter

_REASONS = ("LimitsNotEnforced",)
_MIN_PODS = 2
_STATUS_LAG_S = 60.0  # how long a pod's status may go on calling a dead container running
_OVERRUN_WINDOW_S = 30.0
_MIN_OVERRUN_SPAN_S = 3.0
_OVERRUN_RATIO = 1.25
_NEED_PODS = ("outside-kubepods", "memory-unlimited", "cpu-unlimited")


def run(node: NodeView) -> Iterator[CheckOutcome]:
    survey = node.survey
    if survey is None:
        yield Undecided(_REASONS, "the node has not been surveyed yet")
        return
    tree = find_tree(node)
    if tree.top is None:
        yield from _without_kubepods(node, survey)
        return
    if (survey.kubelet is None or survey.kubelet.pid is None) and is_empty(node, tree.top) and _running_pods(node):
        yield Undecided(_REASONS, "pods run, but neither their processes nor the kubelet's are in sight")
    if finding := _outside_kubepods(node, survey, tree):
        yield Claim(finding, _STATUS_LAG_S, lasting(node, finding).close_after_s)
        return
    worst = gravest((_memory_unlimited(node), _cpu_unlimited(node, survey), _overrun(node, survey)))
    if node.pod_feed.state == "stale":
        before = node.open.get(("LimitsNotEnforced", None, NODE))
        held = [before] if before and before.cause in _NEED_PODS else []
        yield Undecided(_REASONS, "the pod data is stale", frozenset(each.key for each in held))
        if worst and held and SEVERITY_RANK[held[0].severity] > SEVERITY_RANK[worst.severity]:
            return
    if worst:
        yield lasting(node, worst)


def _without_kubepods(node: NodeView, survey: Survey) -> Iterator[CheckOutcome]:
    kubelet = survey.kubelet
    if kubelet is None or kubelet.pid is None:
        if _running_pods(node):
            yield Undecided(_REASONS, "pods run, but neither kubepods nor the kubelet's process is in sight")
        return
    if not kubelet.settled:
        yield Undecided(_REASONS, "the kubelet has just started, and has not made kubepods yet")
    elif not survey.sees_kubelet_cgroup:
        yield Undecided(_REASONS, "neither kubepods nor the kubelet's own cgroup is in sight")
    elif kubelet.cgroups_per_qos is None:
        yield Undecided(
            _REASONS, "there is no kubepods, and the kubelet's configuration, which may say so, is unreadable"
        )
    elif kubelet.cgroups_per_qos:
        # A kubelet that still waits for its certificate has none either, but then it has no pods.
        severity: Severity = "critical" if _running_pods(node) else "warning"
        message = "The kubelet runs, but there is no kubepods cgroup: no pod or node limit can be enforced."
        fix = Fix("Read the kubelet's log for why it made none, then restart it.", "journalctl -u kubelet")
        yield lasting(node, _finding(severity, "no-kubepods", message, {"kubelet_pid": kubelet.pid}, fix))


def _running_pods(node: NodeView) -> list[PodView]:
    if not node.knows_pods:
        return []
    return [
        view
        for view in node.pods.values()
        if view.pod and _is_ordinary(view) and any(each.state == "running" for each in view.pod.containers)
    ]


def _is_ordinary(view: PodView) -> bool:
    """Return whether the host's cgroups should hold this pod's limits: it is no sandbox, and is not being deleted."""
    return view.pod is not None and not has_own_handler(view.pod) and not view.pod.deleting


def _outside_kubepods(node: NodeView, survey: Survey, tree: Tree) -> Finding | None:
    if tree.top is None or not is_empty(node, tree.top) or node.pod_feed.state != "live":
        return None
    if not (survey.kubelet and survey.kubelet.settled) or any(is_populated(node, stray) for stray in tree.strays):
        return None
    running = [view for view in _running_pods(node) if view.track and not view.container_tracks]
    if len(running) < _MIN_PODS:
        return None
    path = tree.top.cgroup.path
    message = f"The kubelet reports {counted(len(running), 'running pod')}, but {path} holds no process."
    fix = Fix("Look for an option of the runtime that turns cgroups off or moves them, such as disable_cgroup.")
    return _finding("critical", "outside-kubepods", message, {"cgroup": path, "pod_count": len(running)}, fix)


def _pods_without_their_limit(node: NodeView, field: Field) -> int:
    """Return how many pods declare this limit, if the kernel holds it for none of them, and else 0."""
    declaring = set()
    for view, container in node.running() if node.knows_pods else ():
        spec, track = container.spec, container.track
        # By the status where there is one, since a runtime plugin may take a limit away on purpose.
        if spec and track and _is_ordinary(view) and amount(spec.status or spec.spec, field):
            if (track.cpu_limit_cores if field == "cpu-limit" else track.memory_limit_bytes) != math.inf:
                return 0
            declaring.add(view)
    return len(declaring)


def _memory_unlimited(node: NodeView) -> Finding | None:
    if (count := _pods_without_their_limit(node, "memory-limit")) < _MIN_PODS:
        return None
    message = f"{count} pods declare a memory limit, and the kernel holds none of them."
    fix = Fix("Look for a runtime option, a runtime plugin or a node agent that removes limits.")
    return _finding("critical", "memory-unlimited", message, {"pod_count": count}, fix)


def _cpu_unlimited(node: NodeView, survey: Survey) -> Finding | None:
    """Return a finding if no pod has a CPU quota, though the kubelet's configuration says that they should."""
    policy = survey.kubelet_policy
    if not policy.cfs_quota or policy.cpu_manager_policy != "none" or survey.koordlet_running:
        return None
    if (count := _pods_without_their_limit(node, "cpu-limit")) < _MIN_PODS:
        return None
    message = f"{count} pods declare a CPU limit and cpuCFSQuota is on, but the kernel holds no quota for any."
    fix = Fix("If cpuCFSQuota was off when they started, recreate them. Otherwise look for what removes quotas.")
    return _finding("warning", "cpu-unlimited", message, {"pod_count": count}, fix)


def _overrun(node: NodeView, survey: Survey) -> Finding | None:
    over = [(view, each, cores) for view, each in node.running() if (cores := _use_above_quota(node, each))]
    if not over:
        return None
    _, worst, cores = max(over, key=lambda entry: entry[2])
    limit_cores = worst.track.cpu_limit_cores if worst.track else None
    count = len({view for view, _, _ in over})
    message = f"{worst.subject} uses {format_cores(cores)} under a quota of {format_cores(limit_cores)}, unthrottled."
    evidence: dict[str, object] = {"pod_count": count, "use_cores": round(cores, 3), "limit_cores": limit_cores}
    # Real-time threads are exempt from quotas, and a privileged workload may choose to have them.
    if not survey.features.sched_ext or count < _MIN_PODS:
        fix = Fix("Quotas do not bind real-time threads: look for SCHED_FIFO or SCHED_RR in this container.")
        return _finding("info", "quota-ignored", message, evidence, fix)
    message += f" A sched_ext scheduler is loaded, and {count} pods exceed their quotas."
    fix = Fix("Stop the sched_ext scheduler, or use one that enforces cpu.max.")
    return _finding("critical", "quota-ignored", message, evidence, fix)


def _use_above_quota(node: NodeView, container: ContainerView) -> float | None:
    track = container.track
    if track is None or (track.sampled_s or 0.0) < node.previous_s:  # idle
        return None
    sample = (track.inner or track).sample
    limit_cores = sample.cpu_limit_cores
    if limit_cores is None or limit_cores == math.inf or sample.nr_throttled is None:
        return None
    meter, start_s = CpuMeter.of(container), node.now_s - _OVERRUN_WINDOW_S
    if meter.kept_use_s <= limit_cores * _OVERRUN_RATIO * _MIN_OVERRUN_SPAN_S:
        return None
    if (meter.use_cores(start_s, node.now_s) or 0.0) <= limit_cores * _OVERRUN_RATIO:
        return None
    window = meter.window(start_s, node.now_s)
    if window is None or window.span_s < _MIN_OVERRUN_SPAN_S or window.throttled_periods:
        return None
    # A window's edges may each cut a period, and what burst has saved up comes on top.
    slack_s = 2 * limit_cores * (sample.cpu_period_us or 0) / 1e6 + (sample.cpu_burst_us or 0) / 1e6 + 0.1
    return window.use_cores if window.use_cores > limit_cores * _OVERRUN_RATIO + slack_s / window.span_s else None


def _finding(severity: Severity, cause: str, message: str, evidence: dict[str, object], fix: Fix) -> Finding:
    return Finding(
        reason="LimitsNotEnforced", cause=cause, severity=severity, message=message, evidence=evidence, fix=fix
    )


CHECK = NodeCheck("limits-enforced", _REASONS, run)
