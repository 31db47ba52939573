"""The rows of `top` for a span of history: mean use and stall, the peak of memory, and the worst finding."""

from collections.abc import Iterable

from msgspec import structs

from cgwatch.history.episodes import gravity
from cgwatch.history.past import covered_s, series_of
from cgwatch.history.timeline import STALLS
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
    series, usage = series_of(container), container.usage
    whole, specs = series.whole, pod.pod.containers if pod else ()
    shares = dict.fromkeys(STALLS.values()) | whole.stalls
    resource = max(shares, key=lambda name: -1.0 if shares[name] is None else shares[name] or 0.0)
    latest = next((each for each in reversed(usage) if each.observed_s), usage[-1])
    periods = ((each.get("cpu_throttled_periods_s"), each.get("cpu_periods_s")) for each in usage)
    peak_bytes, request_bytes = whole.values.get("memory_peak_bytes"), latest.get("memory_request_bytes")
    return TopRow(
        subject=structs.replace(container.subject, cgroup=container.cgroup),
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
    bar_s, peaks = max(1.0, covered_s(past) / _BARS), dict[int, float]()
    for each in usage:
        if each.stall_peak_share is not None:
            bar = min(_BARS - 1, max(0, int((past.until_wall_s - (each.start_wall_s + each.end_wall_s) / 2) / bar_s)))
            peaks[bar] = max(each.stall_peak_share, peaks.get(bar, 0.0))
    return tuple(round(peaks[bar], 3) for bar in sorted(peaks, reverse=True))
