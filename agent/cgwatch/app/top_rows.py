"""The rows of `top`, from a node's reports or from a span of its history."""

from collections import deque
from collections.abc import Iterable, Sequence

from cgwatch.api.common import entry_of
from cgwatch.api.top import TopRow
from cgwatch.history.episodes import gravity
from cgwatch.history.past import covered_s, series_of
from cgwatch.history.timeline import STALLS
from cgwatch.model.diagnosis import Diagnosis
from cgwatch.model.finding import Finding
from cgwatch.model.past import Past, PastContainer, PastPod, Usage
from cgwatch.model.pod import Resources
from cgwatch.model.report import Report, Row

BARS = 12


class Board:
    """One node's rows. Add every report, so that each row has its history."""

    def __init__(self) -> None:
        self._histories: dict[str, deque[float]] = {}  # by cgroup

    def add(self, report: Report) -> None:
        histories = {}
        for row in report.containers:
            histories[row.cgroup] = history = self._histories.get(row.cgroup) or deque(maxlen=BARS)
            shares = [each.latest_stall_share for each in report.diagnoses.get(row.subject, ())]
            if known := [share for share in shares if share is not None]:
                history.append(round(min(1.0, sum(known)), 3))
        self._histories = histories

    def rows(self, report: Report) -> list[TopRow]:
        rows = ((row, report.diagnoses.get(row.subject)) for row in report.containers)
        running = {row.subject for row in report.containers}
        return [self._row(row, diagnoses, report.host.name) for row, diagnoses in rows if diagnoses] + [
            _killed_row(diagnoses[0], report.host.name)
            for subject, diagnoses in report.diagnoses.items()
            if subject not in running and _is_stopped(diagnoses[0])
        ]

    def _row(self, row: Row, diagnoses: Sequence[Diagnosis], node: str | None) -> TopRow:
        worst, declared = diagnoses[0], (row.spec.status or row.spec.spec) if row.spec else Resources()
        figures = {key: value for each in diagnoses for key, value in each.evidence.items() if isinstance(value, float)}
        return entry_of(
            TopRow,
            row.subject,
            cgroup=row.cgroup,
            node=node,
            stall_share=worst.stall_share,
            throttled_periods_ratio=figures.get("throttled_periods_ratio"),
            use_cores=figures.get("use_cores"),
            limit_cores=row.cpu_limit_cores,
            working_set_bytes=row.sample.working_set_bytes,
            memory_limit_bytes=row.memory_limit_bytes,
            cause=worst.label,
            severity=worst.finding.severity if worst.finding else None,
            muted=worst.muted,
            stall_history=tuple(self._histories.get(row.cgroup, ())),
            resource=worst.resource,
            stall_shares={each.resource: each.stall_share and round(each.stall_share, 4) for each in diagnoses},
            oom_kills=row.oom_kills,
            restarts=row.spec.restart_count if row.spec else None,
            request_cores=declared.cpu_request_millicores and declared.cpu_request_millicores / 1000,
            memory_request_bytes=declared.memory_request_bytes,
            is_stopped=_is_stopped(worst),
        )


def _is_stopped(diagnosis: Diagnosis) -> bool:
    return diagnosis.stops_work and diagnosis.severity != "info" and not diagnosis.muted


def _killed_row(diagnosis: Diagnosis, node: str | None) -> TopRow:
    """Return the row of a container that has not run again since its OOM kill."""
    kills, limit_bytes = diagnosis.evidence.get("kills"), diagnosis.evidence.get("limit_bytes")
    return entry_of(
        TopRow,
        diagnosis.subject,
        node=node,
        memory_limit_bytes=limit_bytes if isinstance(limit_bytes, int) else None,
        cause=diagnosis.label,
        severity=diagnosis.severity,
        muted=False,
        resource=diagnosis.resource,
        oom_kills=kills if isinstance(kills, int) else None,
        is_stopped=True,
    )


def past_rows(past: Past) -> list[TopRow]:
    """Return each container's mean use and stall, its peak of memory, and its worst finding."""
    pods = {each.pod.uid: each for each in past.pods}
    findings = sorted((each.finding for each in past.findings), key=lambda each: (not each.muted, gravity(each)))
    worst = {each.subject: each for each in findings}
    return [_row(each, pods.get(each.subject.pod_uid or ""), worst.get(each.subject), past) for each in past.containers]


def _row(container: PastContainer, pod: PastPod | None, finding: Finding | None, past: Past) -> TopRow:
    series, usage = series_of(container), container.usage
    whole, specs = series.whole, pod.pod.containers if pod else ()
    shares = dict.fromkeys(STALLS.values()) | whole.stalls
    resource = max(shares, key=lambda name: -1.0 if shares[name] is None else shares[name] or 0.0)
    latest = next((each for each in reversed(usage) if each.observed_s), usage[-1])
    periods = ((each.get("cpu_throttled_periods_s"), each.get("cpu_periods_s")) for each in usage)
    peak_bytes, request_bytes = whole.values.get("memory_peak_bytes"), latest.get("memory_request_bytes")
    return entry_of(
        TopRow,
        container.subject,
        cgroup=container.cgroup,
        node=past.node,
        stall_share=shares[resource],
        throttled_periods_ratio=_ratio(periods),
        use_cores=whole.values.get("cpu_used_s"),
        limit_cores=whole.scaled("cpu_limit_millicores", 1000),
        working_set_bytes=None if peak_bytes is None else int(peak_bytes),
        memory_limit_bytes=whole.values.get("memory_limit_bytes"),
        cause=(finding.cause or finding.reason) if finding else None,
        severity=finding.severity if finding else None,
        muted=bool(finding and finding.muted),
        stall_history=_peaks(usage, past),
        resource=resource,
        stall_shares={name: share and round(share, 4) for name, share in shares.items()},
        oom_kills=series.oom_kills,
        restarts=next((each.restart_count for each in specs if each.name == container.subject.container), None),
        request_cores=(millicores := latest.get("cpu_request_millicores")) and millicores / 1000,
        memory_request_bytes=None if request_bytes is None else int(request_bytes),
    )


def _ratio(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    known = [(part, whole) for part, whole in pairs if part is not None and whole]
    return sum(part for part, _ in known) / sum(whole for _, whole in known) if known else None


def _peaks(usage: list[Usage], past: Past) -> tuple[float, ...]:
    """The worst stall in each twelfth of the span in which it was measured, since a mean would hide a short one."""
    bar_s, peaks = max(1.0, covered_s(past) / BARS), dict[int, float]()
    for each in usage:
        if each.stall_peak_share is not None:
            bar = min(BARS - 1, max(0, int((past.until_wall_s - (each.start_wall_s + each.end_wall_s) / 2) / bar_s)))
            peaks[bar] = max(each.stall_peak_share, peaks.get(bar, 0.0))
    return tuple(round(peaks[bar], 3) for bar in sorted(peaks, reverse=True))
