"""How much harm is a stall? Only one that lasts, in a container that should be serving, is more than `info`."""

from cgwatch.model.finding import SEVERITY_RANK, Severity
from cgwatch.model.view import ContainerView, NodeView
from cgwatch.topics.cpu.case import CpuCase, CpuReason
from cgwatch.topics.cpu.settings import CpuSettings
from cgwatch.topics.shared.cpu_window import CpuMeter, CpuWindow
from cgwatch.topics.shared.excuses import excuse_of
from cgwatch.topics.shared.queueing import cpu_window_of

PARTS = 5
SHORTEST_LOOK_S = 6.5
_GRAVE_AFTER_S = 7.9  # ticks come a hair early
_CLOSING_FACTOR = 0.6
_CLOSING_CRITICAL_FACTOR = 0.8
_PART_FACTOR = 1 / 3  # of the threshold, in each part of the window


def judged_window(container: ContainerView, node: NodeView) -> CpuWindow | None:
    """Return the usual window or, for a grave stall that began within it and goes on, the time since it began.

    The calm before the onset would dilute the stall, and hide its size and cause for most of a window.
    """
    window, meter = cpu_window_of(container, node), CpuMeter.of(container)
    if window is None or window.throttled_share * window.span_s < _critical_share(node) * _GRAVE_AFTER_S:
        return window
    stretch = meter.throttled_stretch(window)
    is_new = stretch is not None and stretch.end_s == window.end_s and stretch.start_s > window.start_s
    return stretch if stretch and is_new and is_grave(stretch, meter, node) else window


def is_grave(window: CpuWindow, meter: CpuMeter, node: NodeView) -> bool:
    """Return whether a quota's stall is critical over the window, and has not paused since its first seconds."""
    critical = _critical_share(node)
    if window.span_s < _GRAVE_AFTER_S or window.throttled_share < critical:
        return False
    return all(part.throttled_share >= critical / 2 for part in meter.parts(window, PARTS - 1)[1:])


def _critical_share(node: NodeView) -> float:
    return CpuSettings.of(node.settings).critical_percent / 100


def grade(case: CpuCase, reason: CpuReason, share: float) -> tuple[Severity, str | None]:
    """The severity, and why it is no higher where the stall alone would make it so."""
    critical, rank = _critical_share(case.node), _open_rank(case, reason)
    warned = rank >= SEVERITY_RANK["warning"]
    if not reaches_warning(case, reason, share):
        return "info", None
    if excuse := _excuse(case):
        return "info", excuse
    # A warning from the first seconds of a look rests on little, so it must go on being true.
    is_new_look = case.node.now_s - case.node.started_s < CpuSettings.of(case.node.settings).window_s
    if (not warned or is_new_look) and not _has_lasted(case, reason):
        return "info", "it has not lasted"
    if reason == "CPUThrottled" and share >= critical * (
        _CLOSING_CRITICAL_FACTOR if rank == SEVERITY_RANK["critical"] else 1
    ):
        return "critical", None
    return "warning", None


def reaches_warning(case: CpuCase, reason: CpuReason, share: float) -> bool:
    warned = _open_rank(case, reason) >= SEVERITY_RANK["warning"]
    return share >= _warning_share(case, reason) * (_CLOSING_FACTOR if warned else 1)


def _open_rank(case: CpuCase, reason: CpuReason) -> int:
    present = case.node.open.get((reason, "cpu", case.container.subject))
    return SEVERITY_RANK[present.severity] if present else 0


def _excuse(case: CpuCase) -> str | None:
    return excuse_of(case.pod, case.container, case.node, case.window.span_s)


def is_rising(case: CpuCase, reason: CpuReason) -> bool:
    """Whether a stall is under way that has not lasted yet. Opening it as `info` would only announce the warning."""
    if reason == "GILBound" or _excuse(case):
        return False
    warning, shares = _warning_share(case, reason), _part_shares(case, reason)
    least = warning * _PART_FACTOR
    return shares[-1] >= least and (shares[0] < least or sum(shares) / len(shares) >= warning)


def _has_lasted(case: CpuCase, reason: CpuReason) -> bool:
    """Every part of the window must show it. A short look at the node has no more to go on than what it saw."""
    node = case.node
    most_s = min(CpuSettings.of(node.settings).window_s, node.now_s - node.started_s)
    if case.window.span_s < max(SHORTEST_LOOK_S, 0.8 * most_s):
        return False
    return min(_part_shares(case, reason)) >= _warning_share(case, reason) * _PART_FACTOR


def _warning_share(case: CpuCase, reason: CpuReason) -> float:
    settings = CpuSettings.of(case.node.settings)
    return (settings.warning_percent if reason == "CPUThrottled" else settings.contended_percent) / 100


def _part_shares(case: CpuCase, reason: CpuReason) -> list[float]:
    parts = CpuMeter.of(case.container).parts(case.window, PARTS) or [case.window]
    if reason == "CPUThrottled":
        return [part.throttled_share for part in parts]
    if case.window.waiting_share is None:
        # One look at its run delay is all there is. That stands for the parts in which it was as busy.
        return [float(part.use_cores >= case.window.use_cores / 2) for part in parts]
    return [part.waiting_share or 0.0 for part in parts]
