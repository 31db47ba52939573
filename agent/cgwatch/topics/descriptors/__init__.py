"""Is a process at its limit on open files, or on its way there?"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cgwatch.model.counter import Counter
from cgwatch.model.curve import Curve
from cgwatch.model.diagnosis import Advice, Diagnosis
from cgwatch.model.finding import Fix, Severity, Undecided
from cgwatch.model.report import Row
from cgwatch.model.series import Family
from cgwatch.model.text import format_duration
from cgwatch.model.view import ContainerView, NodeView, PodView, State
from cgwatch.recommend.growth import HORIZON_S, Growth, steady_growth
from cgwatch.topics.base import CheckOutcome, Claim, PodCheck, Topic
from cgwatch.topics.shared.descriptors import DESCRIPTORS, WATCHED_SHARE, Descriptors, more_descriptors
from cgwatch.topics.shared.findings import finding_of
from cgwatch.topics.shared.processes import unless_visible

_REASON = "DescriptorsExhausted"
_FOLLOWED_SHARE = 0.2  # of the limit: below it, no counts are kept
_HIGH_SHARE = 0.8
_NEAR_SHARE = 0.9
_SPANS_S = (3600.0, 600.0, 120.0, 60.0)  # over which growth is looked for: a slow leak shows only in a long one
_MOST_POINTS = 90
_FULL_FOR_S = 15.0
_LONG_HORIZON_S = 86400.0  # for a leak that has passed _HIGH_SHARE


@dataclass(slots=True)
class DescriptorTrail(State):
    read_s: float | None = None
    latest: Descriptors | None = None
    counts: list[tuple[float, int]] = field(default_factory=list)
    left_limit_s: float | None = None  # when it was first seen below its limit again


def _advance(pod: PodView, _node: NodeView) -> None:
    for container in pod.containers:
        found = container.track.collected.get(DESCRIPTORS.name) if container.track else None
        trail = DescriptorTrail.of(container)
        if found is None or container.track is None or found.at_s == trail.read_s:
            continue
        before, latest = trail.latest, DESCRIPTORS.latest(container.track)
        trail.read_s, trail.latest = found.at_s, latest
        if not (before and latest and before.limit == latest.limit and latest.share >= _FOLLOWED_SHARE):
            trail.counts, trail.left_limit_s = [], None
        elif before.is_full and not latest.is_full:
            trail.left_limit_s = found.at_s
        if latest and latest.share >= _FOLLOWED_SHARE:
            trail.counts.append((found.at_s, latest.count))
        if len(trail.counts) > _MOST_POINTS:  # the older half gets coarser
            trail.counts[: _MOST_POINTS // 2] = trail.counts[: _MOST_POINTS // 2 : 2]


def _growth(pod: PodView, container: ContainerView, node: NodeView) -> Growth | None:
    """Return the growth over the longest span in which it was steady, unless the count has been this high before."""
    counts = DescriptorTrail.of(container).counts
    started_s = pod.time_s(container.spec.started_wall_s) if container.spec else None
    growth = next(filter(None, (steady_growth(counts, node.now_s, each, started_s) for each in _SPANS_S)), None)
    if growth is None or growth.span_s < _SPANS_S[-1]:
        return None
    earlier = (count for at_s, count in counts if at_s < node.now_s - growth.span_s)
    return growth if counts[-1][1] > max(earlier, default=0) else None


def _diagnose(pod: PodView, container: ContainerView, node: NodeView) -> Diagnosis:
    trail, subject = DescriptorTrail.of(container), container.subject
    if (found := trail.latest) is None:
        why = DESCRIPTORS.error(container.track)
        message = f"Its open files cannot be counted: {why or 'it has no process'}."
        return Diagnosis(resource="descriptors", subject=subject, message=message, caveat=message if why else None)
    message = f"Process {found.name} has {found.count} of the {found.limit} open files that its limit allows."
    evidence: dict[str, object] = {"process": found.name, "descriptors": found.count, "limit_descriptors": found.limit}
    severity: Severity | None = "info" if found.share >= _NEAR_SHARE else None
    cause, advice = "near-limit", Advice("descriptors", "raise the limit on open files", Fix(more_descriptors(found)))
    if found.is_full or (trail.left_limit_s or -_FULL_FOR_S) > node.now_s - _FULL_FOR_S:
        cause, severity = "at-limit", "critical"
        message += f" It {'is' if found.is_full else 'was just'} at that limit, where open() and accept() fail."
        advice = advice.remarked("If it leaks them, that only buys time.")
    elif growth := _growth(pod, container, node):
        left_s = (found.limit - found.count) / growth.per_s
        message += (
            f" They grow by {growth.per_s * 60:.3g} a minute, which reaches the limit in {format_duration(left_s)}."
        )
        evidence |= {"growth_descriptors_per_s": round(growth.per_s, 3), "left_s": round(left_s)}
        is_high, is_soon = found.share >= _HIGH_SHARE, left_s <= HORIZON_S
        if (is_soon and is_high) or (growth.is_leak and (is_soon or (is_high and left_s <= _LONG_HORIZON_S))):
            cause, severity = "growing", "warning"
            text = f"Find the files or sockets that it does not close. If it needs them all: {advice.lasting.text}"
            advice = Advice("descriptors", "find the leak, or raise the limit on open files", Fix(text))
    if severity is None:
        return Diagnosis(resource="descriptors", subject=subject, message=message, is_settled=True, evidence=evidence)
    return Diagnosis(
        resource="descriptors",
        subject=subject,
        message=message,
        is_settled=True,
        limit_text=f"{found.limit} files",
        reason=_REASON,
        cause=cause,
        label=f"descriptors-{cause}",
        severity=severity,
        evidence=evidence,
        advice=advice,
    )


def _is_near(container: ContainerView) -> bool:
    latest = DescriptorTrail.of(container).latest
    return latest is not None and latest.share >= WATCHED_SHARE


def _is_active(_pod: PodView, container: ContainerView, node: NodeView) -> bool:
    return _is_near(container) or (not node.is_copy and DESCRIPTORS.error(container.track) is not None)


def _check(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    yield from unless_visible(pod, (_REASON,), "descriptors")
    for container in pod.containers:
        if why := DESCRIPTORS.error(container.track):
            key = _REASON, "descriptors", container.subject
            yield Undecided((_REASON,), f"open files cannot be counted: {why}", frozenset([key]))
        elif _is_near(container) and (found := _diagnose(pod, container, node)).severity:
            yield Claim(finding_of(found), open_after_s=4.0, close_after_s=10.0)


def _totals(_pod: PodView, container: ContainerView) -> dict[str, float]:
    latest = DescriptorTrail.of(container).latest
    return {"descriptors": latest.count, "descriptor_limit": latest.limit} if latest else {}


def _is_worth_a_series(row: Row) -> bool:
    return row.totals.get("descriptors", 0) >= _FOLLOWED_SHARE * row.totals.get("descriptor_limit", 1)


TOPIC = Topic(
    name="descriptors",
    states=(DescriptorTrail,),
    collectors=(DESCRIPTORS,),
    advance_pod=_advance,
    advances_on="non_cpu",
    totals=_totals,
    counters=(Counter("descriptors", "peak"), Counter("descriptor_limit", "last")),
    checks=(PodCheck("descriptors", (_REASON,), _check, "non_cpu", every_s=2.0, settled_every_s=10.0),),
    diagnose=_diagnose,
    is_active=_is_active,
    is_rare=True,
    stopping_reasons=(_REASON,),
    causes={
        _REASON: {
            "at-limit": "a process is at its limit on open files",
            "growing": "a process opens ever more files, and will reach its limit",
            "near-limit": "a process is near its limit on open files, but does not grow",
        }
    },
    plots=(Curve("descriptors", "Open files", "count", limit_counter="descriptor_limit", is_rare=True),),
    series=(
        Family(
            "descriptors",
            "Open files of the process that is nearest its limit; below half of that, to within 5% or 10.",
            lambda row: row.totals.get("descriptors"),
            standard_if=_is_worth_a_series,
            for_pods=False,
        ),
        Family(
            "descriptors_max",
            "The limit of that process.",
            lambda row: row.totals.get("descriptor_limit"),
            standard_if=_is_worth_a_series,
            for_pods=False,
        ),
    ),
)
