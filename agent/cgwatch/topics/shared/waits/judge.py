"""From a wait and its cause to a diagnosis and a finding, by the same rules for memory and for I/O."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cgwatch.model.diagnosis import STARTING, Advice, Diagnosis
from cgwatch.model.finding import Reason, Severity, Undecided, rank_of
from cgwatch.model.frame import Reread
from cgwatch.model.text import format_duration, format_share
from cgwatch.model.view import ContainerView, NodeView, PodView, Track
from cgwatch.topics.base import CheckOutcome, Claim, Revisit
from cgwatch.topics.shared.excuses import excuse_of
from cgwatch.topics.shared.findings import finding_of
from cgwatch.topics.shared.queueing import cpu_window_of, waiting_share
from cgwatch.topics.shared.waits.split import Waits
from cgwatch.topics.shared.waits.trail import NEVER_S, Trail
from cgwatch.topics.shared.waits.window import window_span_s

EVERY_S = 2.0
_SHORTEST_LOOK_S = 6.5
_CLOSING_FACTOR = 0.6
_CLOSING_CRITICAL_FACTOR = 0.8
_PART_FACTOR = 1 / 3  # of the threshold, in each part of the window
_LEAST_THRESHOLD_FACTOR = 0.5  # however long it queues for a CPU
_CLOSE_AFTER_S = 15.0
_UNTOLD = "cause_unknown"
_LEAST_OF_NOTE = 0.05
_NOT_LASTED = "it has not lasted"


@dataclass(frozen=True, slots=True)
class WaitCase:
    """A running container and its waits."""

    pod: PodView
    container: ContainerView
    track: Track
    node: NodeView
    waits: Waits


@dataclass(frozen=True, slots=True, kw_only=True)
class WaitCause:
    """Without a `warning_share` the wait is explained, but is no fault."""

    name: str | None = None
    message: str
    evidence: dict[str, object] = field(default_factory=dict)
    advice: Advice | None = None
    warning_share: float | None = None
    critical_share: float | None = None
    excuse: str | None = None  # why it is `info` at most
    limit_text: str = "none"  # the limit that binds, for a table
    is_doubt: bool = False  # a fault cannot be ruled out


@dataclass(frozen=True, slots=True)
class WaitResource:
    """What differs between memory and I/O."""

    name: str
    reason: Reason
    noun: str  # follows "waited for"
    pressure_us: Callable[[Track], int | None]
    diagnose: Callable[[PodView, ContainerView, NodeView], Diagnosis]


def untold(why: str) -> WaitCause:
    """For a wait whose cause this kernel does not show. It makes no finding, and no all-clear either."""
    return WaitCause(message=f"The cause is unknown: {why}.", evidence={_UNTOLD: why}, is_doubt=True)


def has_waited(container: ContainerView, node: NodeView) -> bool:
    waited_s = Trail.of(container).waited_s
    return waited_s != NEVER_S and container.track is not None and waited_s >= node.now_s - window_span_s(node)


def unmeasured(resource: WaitResource, container: ContainerView, node: NodeView) -> Diagnosis:
    caveat = None
    if container.track is None:
        message = "It is not running, or its cgroup was not found."
    elif node.is_copy or resource.pressure_us(container.track) is None:
        message = caveat = f"Its wait for {resource.noun} is unknown: {_why_unknown(resource, node)}."
    else:
        message = "It has not been watched for long enough."
    return Diagnosis(resource=resource.name, subject=container.subject, message=message, caveat=caveat)


def _why_unknown(resource: WaitResource, node: NodeView) -> str:
    if node.is_copy:
        return "a stall needs two samples; a copied directory has one"
    return f"no {resource.name}.pressure was read (it needs cgroup v2, and psi=1 on some kernels)"


def judged(
    resource: WaitResource, case: WaitCase, share: float, latest_share: float, cause: WaitCause | None
) -> Diagnosis:
    window = case.waits.window
    excuse = excuse_of(case.pod, case.container, case.node, window.span_s)
    severity, excuse_given = _grade(resource, case, share, cause, excuse) if cause else (None, None)
    sentences = [f"Waited for {resource.noun} {format_share(share)} of the last {format_duration(window.span_s)}."]
    sentences += [cause.message] if cause else []
    if severity and cause and share < (cause.warning_share or 0.0) and (queued := _queued_share(case)) >= 0.1:
        sentences += [f"That understates it, since it also queued for a CPU {format_share(queued)} of the time."]
    sentences += [f"Only info, since {excuse_given}."] if excuse_given else []
    fault = cause if cause and cause.warning_share is not None else None
    return Diagnosis(
        resource=resource.name,
        subject=case.container.subject,
        message=" ".join(sentences),
        limit_text=cause.limit_text if cause else "none",
        start_s=window.start_s,
        is_settled=window.span_s >= _SHORTEST_LOOK_S and excuse != STARTING,
        stall_share=share,
        lost_to={resource.noun: share},
        latest_stall_share=latest_share if Trail.of(case.container).latest.at_s == case.node.now_s else 0.0,
        reason=resource.reason if fault else None,
        cause=fault.name if fault else None,
        label=(fault.name or "undecided") if fault else None,
        severity=severity,
        excuse=excuse_given,
        caveat=" ".join(sentences) if cause and cause.is_doubt else None,
        rising=excuse_given == _NOT_LASTED and window.pressure_by_part(3)[-1] >= share,
        evidence={
            "window_s": round(window.span_s, 1),
            "stall_share": round(share, 4),
            **(cause.evidence if cause else {}),
        },
        advice=fault.advice if fault else None,
    )


def _grade(
    resource: WaitResource, case: WaitCase, share: float, cause: WaitCause, excuse: str | None
) -> tuple[Severity | None, str | None]:
    """The severity, and why it is no higher. An open finding stays down to a lower share than opens it."""
    present = case.node.open.get((resource.reason, resource.name, case.container.subject))
    rank = rank_of(present.severity if present else None)
    if (warning_share := cause.warning_share) is None:
        return None, None
    if share < warning_share:  # while it queues for a CPU it asks for nothing else, so the rest of its time counts
        warning_share *= max(_LEAST_THRESHOLD_FACTOR, 1 - _queued_share(case))
    if share < warning_share * (_CLOSING_FACTOR if present else 1):
        return None, None
    if excuse := excuse or cause.excuse:
        return "info", excuse
    if rank < rank_of("warning") and not _has_lasted(case, warning_share):
        return "info", _NOT_LASTED
    factor = _CLOSING_CRITICAL_FACTOR if rank == rank_of("critical") else 1
    return "critical" if cause.critical_share and share >= cause.critical_share * factor else "warning", None


def _queued_share(case: WaitCase) -> float:
    window = cpu_window_of(case.container, case.node)
    return (window and waiting_share(case.container, window, case.node)) or 0.0


def _has_lasted(case: WaitCase, warning_share: float) -> bool:
    """Every part of the window must show it. A short look at the node has no more to go on than what it saw."""
    node, window = case.node, case.waits.window
    if window.span_s < max(_SHORTEST_LOOK_S, 0.8 * min(window_span_s(node), node.now_s - node.started_s)):
        return False
    return min(window.pressure_by_part(3 if window.span_s >= 15 else 2)) >= warning_share * _PART_FACTOR


def check_waits(resource: WaitResource, pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    for container in pod.containers:
        if (track := container.track) is None or track.sampled_s is None:
            continue
        if node.is_copy or resource.pressure_us(track) is None:
            key = resource.reason, resource.name, container.subject
            only = frozenset([key] if key in node.open else ())
            yield Undecided((resource.reason,), _why_unknown(resource, node), only)
        elif has_waited(container, node):
            diagnosis = resource.diagnose(pod, container, node)
            if _UNTOLD in diagnosis.evidence and (diagnosis.stall_share or 0.0) >= _LEAST_OF_NOTE:
                yield Undecided((resource.reason,), str(diagnosis.evidence[_UNTOLD]), frozenset())
            yield from _check_container(diagnosis, track, node)


def _check_container(diagnosis: Diagnosis, track: Track, node: NodeView) -> Iterator[CheckOutcome]:
    if (diagnosis.stall_share or 0.0) >= _LEAST_OF_NOTE and node.now_s - node.started_s < window_span_s(node):
        # In a short look, the usual pace would give the levels above it only one reading.
        yield from (Reread(level.cgroup.id) for level in track.lineage())
    if diagnosis.reason is None or diagnosis.severity is None:
        return
    if diagnosis.excuse == _NOT_LASTED:
        yield Revisit(EVERY_S)
    else:
        yield Claim(finding_of(diagnosis), _SHORTEST_LOOK_S if diagnosis.severity == "info" else 0.0, _CLOSE_AFTER_S)
