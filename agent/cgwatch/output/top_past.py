"""The rows of `top` for a span of history: mean use and stall, the peak of memory, and the worst finding."""

from collections.abc import Iterable

from msgspec import structs

from cgwatch.history.episodes import gravity
from cgwatch.history.past import covered_s, row_of
from cgwatch.model.finding import Finding
from cgwatch.model.past import Past, PastContainer, PastPod, Usage
from cgwatch.output.top import TopRow

_BARS = 12


def past_rows(past: Past) -> list[TopRow]:
    pods = {each.pod.uid: each for each in past.pods}
    findings = sorted((each.finding for each in past.findings), key=lambda each: (not each.muted, gravity(each)))
    worst = {each.subject: each for each in findings}
    return [_row(each, pods.get(each.subject.pod_uid or ""), worst.get(each.subject), past) for each in past.containers]


def _row(container: PastContainer, pod: PastPod | None, finding: Finding | None, past: Past) -> TopRow:
    row, usage = row_of(container, pod), container.usage
    shares = {
        name: _ratio((each.stalled_s.get(name), each.observed_s) for each in usage) for name in ("cpu", "memory", "io")
    }
    resource = max(shares, key=lambda name: -1.0 if shares[name] is None else shares[name] or 0.0)
    latest = next((each for each in reversed(usage) if each.observed_s), usage[-1])
    return TopRow(
        subject=structs.replace(row.subject, cgroup=row.cgroup),
        node=past.node,
        stall_share=shares[resource],
        throttled_periods_ratio=_ratio((each.cpu_throttled_periods_s, each.cpu_periods_s) for each in usage),
        use_cores=_ratio((each.cpu_used_s, each.observed_s) for each in usage),
        limit_cores=row.cpu_limit_cores,
        working_set_bytes=row.sample.working_set_bytes,
        memory_limit_bytes=row.memory_limit_bytes,
        cause=(finding.cause or finding.reason) if finding else None,
        severity=finding.severity if finding else None,
        muted=bool(finding and finding.muted),
        stall_history=_peaks(usage, past),
        resource=resource,
        stall_shares={name: share and round(share, 4) for name, share in shares.items()},
        oom_kills=row.oom_kills,
        restarts=row.spec.restart_count if row.spec else None,
        request_cores=latest.cpu_request_millicores and latest.cpu_request_millicores / 1000,
        memory_request_bytes=latest.memory_request_bytes,
    )


def _ratio(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    known = [(part, whole) for part, whole in pairs if part is not None and whole]
    return sum(part for part, _ in known) / sum(whole for _, whole in known) if known else None


def _peaks(usage: list[Usage], past: Past) -> tuple[float, ...]:
    """The worst stall in each twelfth of the span in which it was measured, since a mean would hide a short one."""
    bar_s, peaks = max(1.0, covered_s(past) / _BARS), dict[int, float]()
    for each in usage:
        if each.stall_peak_share is not None:
            bar = min(_BARS - 1, max(0, int((past.until_wall_s - (each.start_wall_s + each.end_wall_s) / 2) / bar_s)))
            peaks[bar] = max(each.stall_peak_share, peaks.get(bar, 0.0))
    return tuple(round(peaks[bar], 3) for bar in sorted(peaks, reverse=True))
