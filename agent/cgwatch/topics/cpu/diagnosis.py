"""One container's CPU, judged: the figures, the cause and the change, whether or not it makes a finding."""

import math

from msgspec.structs import replace

from cgwatch.model.diagnosis import MINOR_SHARE, STARTING
from cgwatch.model.finding import SEVERITY_RANK, Severity
from cgwatch.model.text import format_cores, format_duration, format_share
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.cpu import contention, pools
from cgwatch.topics.cpu.case import Attribution, CpuCase, CpuDiagnosis
from cgwatch.topics.cpu.grade import PARTS, SHORTEST_LOOK_S, grade, is_rising, judged_window, reaches_warning
from cgwatch.topics.cpu.settings import CpuSettings
from cgwatch.topics.cpu.throttling import judge_throttling
from cgwatch.topics.shared import queueing
from cgwatch.topics.shared.cpu_window import CpuMeter
from cgwatch.topics.shared.excuses import OWN_WAIT, is_agent

_FEWEST_THROTTLED_PERIODS = 2.5
_HARMLESS_SHARE = 0.05
_NEARLY_ALL = 0.9
_DILUTED_SHARE = 0.4  # pressure halves for a thread that moves between two busy CPUs
_LABELS = {"CPUThrottled": "undecided", "CPUContended": "contended", "GILBound": "gil-bound"}  # without a cause

_Judgement = tuple[Attribution | None, Severity | None, str | None]  # the last is the excuse for a low severity


def is_active(_pod: PodView, container: ContainerView, node: NodeView) -> bool:
    """Whether it was busy within the window. Without pressure files, any container on a full node may be waiting."""
    meter, since_s = CpuMeter.of(container), node.now_s - CpuSettings.of(node.settings).window_s
    if container.track is None or meter.sample is None:
        return False
    return meter.last_busy_s >= since_s or (
        meter.sample.cpu_pressure_full_us is None and queueing.is_node_full(node, since_s)
    )


def diagnose_for_report(pod: PodView, container: ContainerView, node: NodeView) -> CpuDiagnosis:
    diagnosis, meter = diagnose(pod, container, node, for_report=True), CpuMeter.of(container)
    latest = None if meter.stalled_s is None else meter.window(node.previous_s, node.now_s)
    limit_text = "none" if diagnosis.limit == math.inf else format_cores(diagnosis.limit)
    stall_share = limit_share = None
    if latest:
        limit_share = latest.throttled_share
        stall_share = meter.stall_s(1.0, latest.use_cores, limit_share, latest.stall_share - limit_share)
    return replace(diagnosis, limit_text=limit_text, latest_stall_share=stall_share, latest_limit_share=limit_share)


def diagnose(pod: PodView, container: ContainerView, node: NodeView, for_report: bool = False) -> CpuDiagnosis:
    """As of the node's latest frame. It takes any container, and changes nothing."""
    track = container.track
    if track is None:
        return CpuDiagnosis(subject=container.subject, message="It is not running, or its cgroup was not found.")
    window = judged_window(container, node)
    if window is None or CpuMeter.of(container).stalled_s is None:
        return CpuDiagnosis(
            subject=container.subject, message=_why_unknown(container, node), limit=track.cpu_limit_cores
        )

    case = CpuCase(pod, container, track, node, window, track.cpu_limit_cores or math.inf, for_report)
    waiting_share = queueing.waiting_share(container, window, node)
    stall_share = _stall_share(case, waiting_share)
    if waiting_share is not None:  # so that the parts add up
        waiting_share = max(waiting_share, stall_share - window.throttled_share)
    throttled_share = min(stall_share, window.throttled_share)
    attribution, severity, excuse = _judge(case, throttled_share, waiting_share or 0.0)
    if attribution and attribution.reason == "CPUContended" and is_agent(pod):
        attribution = replace(attribution, advise=None)
        severity, excuse = (severity, excuse) if severity in (None, "info") else ("info", OWN_WAIT)
    evidence = _evidence(case, stall_share, throttled_share, waiting_share)
    message = _headline(case, attribution, stall_share)
    if attribution:
        evidence |= attribution.evidence
        message = f"{message} {attribution.message}".lstrip()
        message += pools.who_used(container) if attribution.reason == "CPUThrottled" else ""
    if excuse:
        message += f" Only info, since {excuse}."
    return CpuDiagnosis(
        subject=container.subject,
        message=message,
        window=window,
        limit=track.cpu_limit_cores,
        start_s=window.start_s,
        is_settled=window.span_s >= SHORTEST_LOOK_S and excuse != STARTING,
        stall_share=stall_share,
        lost_to={"its CPU quota": throttled_share, "waiting for a CPU": stall_share - throttled_share},
        reason=attribution.reason if attribution else None,
        cause=attribution.cause if attribution else None,
        label=(attribution.cause or _LABELS[attribution.reason]) if attribution else None,
        severity=severity,
        excuse=excuse,
        rising=attribution is not None and severity == "info" and is_rising(case, attribution.reason),
        evidence=evidence,
        advice=attribution.advise() if attribution and attribution.advise and (severity or for_report) else None,
        needs_inspection=attribution.needs_inspection if attribution else False,
    )


def is_suspect(case: CpuCase) -> bool:
    """Whether a look at its processes could make or explain a finding."""
    if case.window.throttled_share >= MINOR_SHARE or queueing.may_be_waiting(case.window, case.node):
        return True
    return _has_room_beyond_one_core(case) and pools.is_flat_at_one_core(case, PARTS)


def _stall_share(case: CpuCase, waiting_share: float | None) -> float:
    """The counters' figure, corrected by what its threads show."""
    window = case.window
    share = min(1.0, window.stall_share + (waiting_share or 0.0) - (window.waiting_share or 0.0))
    if not pools.is_serial(case):
        return share
    not_running_share = 1 - window.use_cores
    return not_running_share if _never_rests(case) else min(share, not_running_share)


def _never_rests(case: CpuCase) -> bool:
    """Its thread was runnable all through the inspection, and the counters show the same for the rest of the window."""
    window = case.window
    # Time that the hypervisor takes counts neither as run time nor as delay.
    if pools.runnable_share(case.container) < _NEARLY_ALL * (1 - contention.steal_share(case)):
        return False
    if window.throttled_periods * case.period_s >= _NEARLY_ALL * window.span_s:
        return True
    if (window.waiting_share or 0.0) < _DILUTED_SHARE:
        return False
    parts = CpuMeter.of(case.container).parts(window, PARTS)
    return all(part.use_cores + (part.waiting_share or 0.0) >= _DILUTED_SHARE for part in parts)


def _why_unknown(container: ContainerView, node: NodeView) -> str:
    if node.is_copy:
        return "Throttling needs two samples; a copied directory has one."
    if CpuMeter.of(container).sample is not None and CpuMeter.of(container).stalled_s is None:
        return "Its CPU counters cannot be read."
    return "It has not been watched for long enough."


def _has_room_beyond_one_core(case: CpuCase) -> bool:
    return case.cpu_count != 1 and pools.ONE_CORE[1] < case.limit_cores < math.inf


def _judge(case: CpuCase, throttled_share: float, waiting_share: float) -> _Judgement:
    """The worse of throttling and contention."""
    window = case.window
    throttled = grade(case, "CPUThrottled", throttled_share)
    # One that gets all that its limit allows would get no more for waiting less.
    is_capped = window.throttled_share >= _HARMLESS_SHARE and (
        window.use_cores >= _NEARLY_ALL * case.limit_cores
        or window.throttled_periods * case.period_s >= window.span_s / 2  # a limit that it shares
    )
    if is_capped or waiting_share < _least_waiting_share(case):
        return _judge_limit(case, throttled)
    if reaches_warning(case, "CPUContended", waiting_share):
        contended = grade(case, "CPUContended", waiting_share)
        if (SEVERITY_RANK[contended[0]], waiting_share) > (SEVERITY_RANK[throttled[0]], window.throttled_share):
            return contention.judge_contention(case, waiting_share), *contended
    # On a busy node everybody waits a little. That is told to whoever asks, but is no finding and hides none.
    by_limit = _judge_limit(case, throttled)
    return by_limit if by_limit[1] else (contention.judge_contention(case, waiting_share), None, None)


def _least_waiting_share(case: CpuCase) -> float:
    return min(queueing.LEAST_WAITING_SHARE, CpuSettings.of(case.node.settings).contended_percent / 100)


def _judge_limit(case: CpuCase, throttled: tuple[Severity, str | None]) -> _Judgement:
    window = case.window
    interpreter = pools.lone_interpreter(case.container)
    if interpreter and window.throttled_share < _HARMLESS_SHARE and pools.is_flat_at_one_core(case, PARTS):
        if _has_room_beyond_one_core(case):
            return pools.gil_bound(case, interpreter), "info" if window.span_s >= SHORTEST_LOOK_S else None, None
        if case.track.sample.cpus is None or len(case.track.sample.cpus) > 1:
            return None, None, None  # it brushes its limit in every period, and loses nothing

    if window.throttled_share <= 0:
        return None, None, None
    attribution = judge_throttling(case)
    repeated = window.throttled_periods >= _FEWEST_THROTTLED_PERIODS or not window.throttled_periods
    if repeated and (window.throttled_share >= MINOR_SHARE or attribution.cause == "redundant-quota"):
        return attribution, *throttled
    # Too little for a finding. Spikes keep their cause, since each delays somebody; a brush with the limit has none.
    return (attribution if attribution.cause in ("spikes", "redundant-quota") else None), None, None


def _headline(case: CpuCase, attribution: Attribution | None, stall_share: float) -> str:
    window = case.window
    if attribution and attribution.reason == "GILBound":
        return ""
    span = format_duration(window.span_s)
    if attribution:
        return f"Stalled {format_share(stall_share)} of the last {span}."
    limit = "no limit" if math.isinf(case.limit_cores) else f"a limit of {format_cores(case.limit_cores)}"
    text = (
        f"Stalled {format_share(stall_share)} of the last {span}, using {format_cores(window.use_cores)} with {limit}."
    )
    if window.throttled_ratio:
        text += f" It was throttled in {format_share(window.throttled_ratio)} of its periods, too briefly to matter."
    return text


def _evidence(
    case: CpuCase, stall_share: float, throttled_share: float, waiting_share: float | None
) -> dict[str, object]:
    window = case.window

    def rounded(value: float | None) -> float | None:
        return None if value is None or math.isinf(value) else round(value, 4)

    return {
        "window_s": round(window.span_s, 1),
        "stall_share": rounded(stall_share),
        "throttled_share": rounded(throttled_share),
        "waiting_share": rounded(waiting_share),
        "throttled_periods_ratio": rounded(window.throttled_ratio),
        "use_cores": rounded(window.use_cores),
        "limit_cores": rounded(case.limit_cores),
        "parallelism_cpus": window.parallelism and round(window.parallelism, 2),
        **pools.describe_processes(case.container),
    }
