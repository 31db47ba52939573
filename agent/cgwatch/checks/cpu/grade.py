"""How much harm is a stall? Only one that lasts, in a container that should be serving, is more than `info`."""

from cgwatch.checks.cpu.verdict import Case, CpuReason
from cgwatch.model.cpu import CpuWindow
from cgwatch.model.finding import SEVERITY_RANK, Severity

PARTS = 5
STARTING = "it is starting"
SHORTEST_LOOK_S = 7.0
_UNREADY_STARTUPS = 5  # a container that never turns ready has this many start-up times before it counts
_CLOSING_FACTOR = 0.6


def grade(case: Case, reason: CpuReason, share: float) -> tuple[Severity, str | None]:
    """The severity, and why it is no higher where the stall alone would make it so."""
    settings = case.node.settings.cpu
    warning = (settings.warning_percent if reason == "CPUThrottled" else settings.contended_percent) / 100
    critical = settings.critical_percent / 100
    present = case.node.open.get((reason, "cpu", case.container.subject))
    rank = SEVERITY_RANK[present.severity] if present else 0
    warned = rank >= SEVERITY_RANK["warning"]
    if share < warning * (_CLOSING_FACTOR if warned else 1):
        return "info", None
    if excuse := _excuse(case):
        return "info", excuse
    if not warned and not _has_lasted(case, reason, warning):
        return "info", "it has not lasted"
    if reason == "CPUThrottled" and share >= critical * (0.8 if rank == SEVERITY_RANK["critical"] else 1):
        return "critical", None
    return "warning", None


def _excuse(case: Case) -> str | None:
    pod, spec = case.pod.pod, case.container.spec
    if pod and pod.deleting:
        return "the pod is terminating"
    if spec and spec.role == "init":
        return "it is an init container"
    if spec and spec.role == "ephemeral":
        return "it is a debugging container"
    if pod and (pod.restart_policy != "Always" or (pod.workload and pod.workload.kind in ("Job", "CronJob"))):
        return "it runs to completion"
    if _is_starting(case):
        return STARTING
    return None


def _is_starting(case: Case) -> bool:
    node, spec, startup_s = case.node, case.container.spec, float(case.node.settings.cpu.startup_s)
    if spec and not spec.started:
        return True
    if spec and spec.started_wall_s is not None:
        age_s = node.wall_s - spec.started_wall_s
    elif case.track.first_seen_s > node.started_s:
        age_s = node.now_s - case.track.first_seen_s
    else:
        return False
    if spec and not spec.ready:
        startup_s *= _UNREADY_STARTUPS
    # The window must be clear of the start-up too.
    return startup_s > 0 and age_s - case.window.span_s < startup_s


def _has_lasted(case: Case, reason: CpuReason, warning: float) -> bool:
    """Every part of the window must show it. A short look at the node has no more to go on than what it saw."""
    node, window = case.node, case.window
    if window.span_s < max(SHORTEST_LOOK_S, 0.8 * min(node.settings.cpu.window_s, node.now_s - node.started_s)):
        return False

    def share(part: CpuWindow) -> float:
        if reason == "CPUThrottled":
            return part.throttled_share
        return 1.0 if part.waiting_share is None else part.waiting_share  # then the node was full all through

    return all(share(part) >= warning / 3 for part in case.container.cpu.parts(window, PARTS))
