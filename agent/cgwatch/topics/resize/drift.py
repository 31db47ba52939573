"""ResizeNotLanded and LimitDrift: the kernel holds a value that the pod does not account for."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from cgwatch.model.field import is_limit, resource_of
from cgwatch.model.finding import Finding, FindingKey, Fix, Reason, Severity, Undecided
from cgwatch.model.pod import Pod
from cgwatch.model.sample import UNLIMITED, Limit
from cgwatch.model.text import format_duration, format_time
from cgwatch.model.verification import name_of, show_amount
from cgwatch.model.view import NodeView, PodView
from cgwatch.recommend.change import recreate
from cgwatch.rules.platforms import is_newer_kubernetes
from cgwatch.topics.base import CheckOutcome, Claim
from cgwatch.topics.resize.stale import unless_stale
from cgwatch.topics.shared.landing import policy
from cgwatch.topics.shared.landing.ceilings import Ceiling
from cgwatch.topics.shared.landing.layers import Comparison, compare
from cgwatch.topics.shared.landing.phase import is_refused
from cgwatch.topics.shared.landing.reading import CgroupValue
from cgwatch.topics.shared.landing.state import Lapse, ResizeHistory
from cgwatch.topics.shared.landing.words import subject_of

REASONS: tuple[Reason, ...] = ("ResizeNotLanded", "LimitDrift")

_FLAP_GAP_S = 300.0  # overwrites further apart than this are separate events
_FLAP_MARGIN_S = 10.0
_CPUSET_SYNC_S = 12.0  # the CPU Manager writes cpusets every 10 s


def check_drift(view: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    if view.pod is not None and not view.pod.deleting:
        comparisons = compare(view, node)
        yield from unless_stale(_differences(view, view.pod, comparisons, node), REASONS, view, node)
        yield from _unreadable(view, comparisons, node)


def _unreadable(view: PodView, comparisons: list[Comparison], node: NodeView) -> Iterator[Undecided]:
    """Yield each value that cannot be compared. A missing cgroup counts only if an open finding rests on it."""
    for each in (each for each in comparisons if each.state == "unknown"):
        subject = subject_of(view, each.container)
        keys = frozenset((reason, resource_of(each.field), subject) for reason in REASONS)
        if (each.container or view).track is not None or not keys.isdisjoint(node.open):
            yield Undecided(REASONS, f"the {name_of(each.field)} of a {each.level} is unknown: {each.note}", keys)


def _differences(view: PodView, pod: Pod, comparisons: list[Comparison], node: NodeView) -> list[Claim]:
    claims: dict[FindingKey, Claim] = {}
    for comparison in sorted(comparisons, key=_importance):
        reading = comparison.reading
        if reading is None or comparison.cgroup_id is None or comparison.state == "not-verifiable":
            continue
        if comparison.ceiling:
            finding = _capped(view, pod, comparison, comparison.ceiling)
            claims.setdefault(finding.key, Claim(finding, open_after_s=_CPUSET_SYNC_S, confirm=True))
            continue
        log = ResizeHistory.of(view).log_of(comparison.cgroup_id, comparison.field)
        lapses = log.lapses if log else ()
        interval_s = _flap_interval_s(lapses, node.now_s)
        if comparison.is_fault or interval_s is not None:
            finding = _finding(view, pod, comparison, reading, lapses, interval_s)
            if log is None:
                finding = _never_seen_right(finding, view, comparison, node)
            claims.setdefault(finding.key, Claim(finding, confirm=True))
    return list(claims.values())


def _capped(view: PodView, pod: Pod, comparison: Comparison, ceiling: Ceiling) -> Finding:
    field = comparison.field
    return Finding(
        reason="ResizeNotLanded",
        subject=subject_of(view, comparison.container),
        resource=resource_of(field),
        cause=ceiling.cause,
        severity="warning",
        message=f"The {name_of(field)} is {show_amount(field, comparison.spec)}, but {ceiling.text}.",
        evidence={
            "file": ceiling.file,
            "level": comparison.level,
            "cgroup": ceiling.track.cgroup.path,
            "actual": ceiling.value,
        },
        fix=recreate(pod),
    )


def _never_seen_right(finding: Finding, view: PodView, comparison: Comparison, node: NodeView) -> Finding:
    """Return a milder finding, if a runtime plugin or a Kubernetes that we do not know may have meant the value."""
    runtime, message = policy.runtime_of(view, node), finding.message
    severity: Severity = finding.severity
    if comparison.container and finding.reason == "LimitDrift" and (runtime is None or runtime.hides_plugin_changes):
        severity = "info" if comparison.field == "cpu-request" or policy.has_resource_plugin(node) else "warning"
        message += " It was so when cgwatch first looked: a runtime plugin may have set it."
    if is_newer_kubernetes(policy.kubelet_version(node)):
        severity = "info" if severity == "info" or not is_limit(comparison.field) else "warning"
        message += " This kubelet is newer than cgwatch knows, and may have other rules."
    return replace(finding, severity=severity, message=message)


def _importance(comparison: Comparison) -> tuple[bool, bool, bool]:
    """Return the key that picks one finding for a resource: a limit before a weight, too low before too high."""
    caps = comparison.reading is not None and comparison.reading.is_below(comparison.spec)
    return (not comparison.is_fault, not is_limit(comparison.field), not caps)


def _flap_interval_s(lapses: tuple[Lapse, ...], now_s: float) -> float | None:
    """Return the mean time between overwrites while another is to be expected, and else None."""
    gaps_s: list[float] = []
    for earlier, later in pairwise(lapses):
        gap_s = later.at_s - earlier.at_s
        gaps_s = [*gaps_s, gap_s] if gap_s <= _FLAP_GAP_S else []
    # Twice may be a person trying things out, unless it was the same value.
    if not gaps_s or (len(gaps_s) == 1 and lapses[-1].wrong != lapses[-2].wrong):
        return None
    return sum(gaps_s) / len(gaps_s) if now_s - lapses[-1].at_s <= 2 * max(gaps_s) + _FLAP_MARGIN_S else None


def _finding(
    view: PodView,
    pod: Pod,
    comparison: Comparison,
    reading: CgroupValue,
    lapses: tuple[Lapse, ...],
    interval_s: float | None,
) -> Finding:
    due = comparison.granted if is_refused(pod) else comparison.spec
    resized = (pod.generation or 1) > 1 or ResizeHistory.of(view).attempt is not None or comparison.state == "refused"
    if not comparison.is_fault:
        reading = CgroupValue(reading.field, reading.track, lapses[-1].wrong, reading.node)
    evidence: dict[str, object] = {
        "file": reading.file,
        "level": comparison.level,
        "cgroup": reading.track.cgroup.path,
        "expected": reading.wanted(due),
        "actual": reading.value,
    }
    if comparison.field == "cpu-limit":
        evidence["period_us"] = reading.period_us

    cause, message, fix = None, _difference(comparison, reading, due, resized), recreate(pod)
    if comparison.state == "refused":
        cause = "refused"
        message = (
            f"The kubelet did not grant a {name_of(comparison.field)} of"
            f" {show_amount(comparison.field, comparison.spec)}, but the {comparison.level} cgroup holds it."
            f" The node counts on {show_amount(comparison.field, due)}."
        )
    elif interval_s is not None:
        cause = "flapping"
        message = (
            f"Two writers take turns at the {comparison.level} cgroup's {reading.file}: about every"
            f" {format_duration(interval_s)} it goes from {reading.show(lapses[-1].right)}"
            f" to {reading.show(lapses[-1].wrong)}."
        )
        evidence["interval_s"] = round(interval_s, 1)
        exemption = " If it is a quota tuner, exempt the node with resize.quota-tuner-nodes."
        fix = Fix("Find the other writer and stop it." + (exemption if comparison.field == "cpu-limit" else ""))
    elif lapses:
        cause, lapse = "overwritten", lapses[-1]
        times = {"right_since": format_time(lapse.right_since_wall_s), "overwritten_at": format_time(lapse.wall_s)}
        message += f" It was right from {times['right_since']} until it was overwritten at {times['overwritten_at']}."
        evidence |= times
        fix = replace(fix, text=f"Find what wrote the file, or it may happen again: nothing repairs it. {fix.text}")

    return Finding(
        reason="ResizeNotLanded" if resized else "LimitDrift",
        subject=subject_of(view, comparison.container),
        resource=resource_of(comparison.field),
        cause=cause,
        severity=_severity(reading, due),
        message=message,
        evidence=evidence,
        fix=fix,
    )


def _severity(reading: CgroupValue, due: Limit) -> Severity:
    """Return critical for too little memory, which kills. Any other wrong value is a warning."""
    return "critical" if reading.field == "memory-limit" and reading.is_below(due) else "warning"


def _difference(comparison: Comparison, reading: CgroupValue, due: Limit, resized: bool) -> str:
    field, cgroup = comparison.field, f"the {comparison.level} cgroup"
    if due == UNLIMITED:
        return f"The pod declares no {name_of(field)} for it, but {cgroup} caps it at {reading}."
    source = "status" if resized and comparison.granted == due else "spec"
    declared = f"The {name_of(field)} is {show_amount(field, due)} in the pod's {source}"
    if not is_limit(field):
        return f"{declared}, but {cgroup} has {reading.beside(due)}."
    if reading.value == UNLIMITED:
        return f"{declared}, but {cgroup} has no limit."
    verb = "caps it at" if reading.is_below(due) else "allows"
    shown = str(reading)
    if shown == show_amount(field, due):  # they differ by less than the last digit
        shown = f"{reading.value} ({reading.file} should be {reading.wanted(due)})"
    return f"{declared}, but {cgroup} {'still ' if resized else ''}{verb} {shown}."
