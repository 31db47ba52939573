"""Why does a quota stall this container?"""

import math

from msgspec.structs import replace

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.need import Need
from cgwatch.model.text import counted, format_cores, format_share
from cgwatch.model.view import PodView, Track
from cgwatch.recommend import change
from cgwatch.recommend.needs import (
    ROUNDING_CORES,
    SATURATED_SHARE,
    after_throttling,
    fitting_threads,
    is_pool_too_large,
)
from cgwatch.recommend.policy import LEAST_RAISE
from cgwatch.topics.cpu.case import Attribution, CpuCase
from cgwatch.topics.cpu.pools import (
    ONE_CORE,
    always_runnable_cpus,
    busy_process_count,
    oversized_pool,
    python_remark,
    takes_turns_at_gil,
)
from cgwatch.topics.shared.advice import advise
from cgwatch.topics.shared.cpu_window import CpuMeter, CpuWindow
from cgwatch.topics.shared.queueing import busy_thread_count, is_node_full

_CAUSE_HYSTERESIS = 0.1
_CROWDED_SHARE = 0.04
_ALWAYS_THROTTLED_RATIO = 0.8
_SHORTEST_SATURATION_S = 6.5  # anything briefer is one spike
_CALM_PERIODS_A_SPIKE = 2  # the one in which it ends, and the one that the period timer runs on before it stops


def judge_throttling(case: CpuCase) -> Attribution:
    window = case.window
    if _pod_binds(case):
        return _pod_limit(case)
    by_own_or_pod = max(window.own_throttled_periods, window.pod_throttled_periods)
    if not window.throttled_periods or by_own_or_pod < window.throttled_periods / 2:
        return _held_from_above(case)
    if math.isinf(case.limit_cores):
        return Attribution(reason="CPUThrottled", message="A quota throttles it, but its size cannot be read.")
    if _has_redundant_quota(case.track):
        return _redundant_quota(case)

    stretch = CpuMeter.of(case.container).throttled_stretch(window) or window
    if stretch.span_s < min(_SHORTEST_SATURATION_S, window.span_s * 0.99):
        stretch = window
    limit_cores = case.limit_cores
    saturated = stretch.use_cores >= _saturated_share(case) * limit_cores
    # Threads that only wake up during a stall are throttled too, on CPUs of their own, but they are no demand.
    cpus = min(stretch.parallelism or 1.0, busy_thread_count(case.container) or math.inf)
    if stretch.use_cores <= ONE_CORE[1] and takes_turns_at_gil(case.container):
        cpus = 1.0
    elif saturated and _is_crowded(case):
        cpus = max(cpus, always_runnable_cpus(case))
    fitting = fitting_threads(limit_cores)
    # Threads that take turns at a lock overlap a little; processes have no such excuse.
    margin = 0.25 if busy_process_count(case.container) > fitting else 0.5
    if is_pool_too_large(cpus, limit_cores, saturated, margin):
        return oversized_pool(case, cpus, fitting)
    if saturated:
        return _limit_too_low(case, stretch, cpus)
    return _spikes(case, cpus)


def _saturated_share(case: CpuCase) -> float:
    """The use, as a share of the limit, from which the limit is too low and spikes are not to blame.

    A steady load near the threshold must keep one cause. A report leans further towards the open finding's, since
    the check that made it may have last run some seconds ago.
    """
    if case.open_cause == "limit-too-low":
        return SATURATED_SHARE - _CAUSE_HYSTERESIS * (2 if case.for_report else 1)
    return SATURATED_SHARE + (_CAUSE_HYSTERESIS if case.for_report and case.open_cause == "spikes" else 0.0)


def _is_crowded(case: CpuCase) -> bool:
    """Whether others keep it from running on as many CPUs as it would."""
    return (case.window.waiting_share or 0.0) >= _CROWDED_SHARE or is_node_full(case.node, case.window.start_s)


def _has_redundant_quota(track: Track) -> bool:
    """Its cpuset alone would hold it to its limit, so the quota adds nothing but accounting error."""
    cpus, own_cores = track.sample.cpus, _own_limit_cores(track)
    return cpus is not None and math.isclose(len(cpus), own_cores)


def _own_limit_cores(track: Track) -> float:
    levels = (track, track.inner) if track.inner else (track,)
    return min(level.sample.cpu_limit_cores or math.inf for level in levels)


def _containers_may_use_cores(pod: PodView) -> float:
    return sum(_own_limit_cores(each.track) - ROUNDING_CORES for each in pod.containers if each.track)


def _pod_binds(case: CpuCase) -> bool:
    """An ordinary pod's quota is the sum of its containers', and its throttling is theirs."""
    pod_cores = case.pod.track.sample.cpu_limit_cores if case.pod.track else None
    if pod_cores is None or math.isinf(pod_cores):
        return False
    window, spec, pod = case.window, case.container.spec, case.pod.pod
    if spec and spec.spec.cpu_limit_millicores is None and pod and pod.spec and pod.spec.cpu_limit_millicores:
        # The kubelet copies a pod-level limit into each container that has none.
        return max(window.own_throttled_periods, window.pod_throttled_periods) > 0
    held_by_pod = window.own_throttled_periods < window.pod_throttled_periods / 2
    return held_by_pod and pod_cores < _containers_may_use_cores(case.pod)


def _pod_limit(case: CpuCase) -> Attribution:
    pod_cores = (case.pod.track.sample.cpu_limit_cores if case.pod.track else None) or case.limit_cores
    window, wanted_cores, use_cores, may_use_cores = case.window, 0.0, 0.0, 0.0
    for each in case.pod.containers:
        if each.track and (theirs := CpuMeter.of(each).window(window.start_s, window.end_s)):
            own_cores = _own_limit_cores(each.track) if each.spec and each.spec.spec.cpu_limit_millicores else math.inf
            # While it was stalled it would have run, on as many CPUs as it used before the stall.
            wanted_cores += min(own_cores, theirs.use_cores + theirs.throttled_share * (theirs.parallelism or 1.0))
            use_cores += theirs.use_cores
            may_use_cores += own_cores
    if use_cores < SATURATED_SHARE * pod_cores:
        wanted_cores = max(wanted_cores, _spike_cores(window, pod_cores))
    at_least = 1000 * max(min(wanted_cores, may_use_cores), LEAST_RAISE * pod_cores)
    pod = case.pod.pod
    if pod and not (pod.spec and pod.spec.cpu_limit_millicores):
        # Nobody asked for this quota: the kubelet derives it from the containers' limits.
        text = "The pod's spec has no such limit, so its cgroup is out of date. Recreate the pod."
        advice = Advice("pod-limit", "recreate the pod", Fix(text))
    else:
        need = Need(field="cpu-limit", at_least=at_least, cause="pod-limit", span_s=window.span_s, is_harmed=True)
        advice = advise(case.pod, None, case.node, need)
    return Attribution(
        reason="CPUThrottled",
        cause="pod-limit",
        message=f"The pod's limit of {format_cores(pod_cores)} holds it back: "
        f"its containers use {format_cores(use_cores)} together. A higher limit on the container would not help.",
        evidence={"level": "pod", "pod_limit_cores": pod_cores, "pod_use_cores": round(use_cores, 3)},
        advise=lambda: advice,
    )


def _held_from_above(case: CpuCase) -> Attribution:
    above = (level for level in case.track.lineage() if level not in (case.track, case.track.inner, case.pod.track))
    limited = [(cores, level) for level in above if (cores := level.sample.cpu_limit_cores) and math.isfinite(cores)]
    if not limited or not case.window.throttled_periods:
        message = "A quota above the cgroups that cgwatch can see holds it, as when the node is itself a container."
        return Attribution(reason="CPUThrottled", message=message, evidence={"level": "unseen"})
    cores, level = min(limited, key=lambda pair: pair[0])
    text = f"Raise the quota of {level.cgroup.path}; a higher limit of its own would change nothing."
    return Attribution(
        reason="CPUThrottled",
        cause="limit-too-low",
        message=f"It shares the limit of {format_cores(cores)} on {level.cgroup.path} with everything below that.",
        evidence={"level": "ancestor", "ancestor": level.cgroup.path, "ancestor_limit_cores": cores},
        advise=lambda: Advice("limit", "raise the parent's quota", Fix(text)),
    )


def _redundant_quota(case: CpuCase) -> Attribution:
    cpus = case.track.sample.cpus or frozenset()
    exclusive = len(cpus) < (case.node.host.cpu_count or 0) and case.pod.pod and case.pod.pod.qos_class == "Guaranteed"
    if exclusive:  # without its limit the pod would stop being Guaranteed, and lose those CPUs
        text = "More CPU will not help. From Kubernetes 1.33 the kubelet sets no quota on exclusive CPUs: upgrade."
        advice = Advice("no-limit", "kubelet 1.33 drops the quota", Fix(text))
    else:
        advice = change.no_cpu_limit(case.pod, case.container).remarked("A higher one would not help.")
    return Attribution(
        reason="CPUThrottled",
        cause="redundant-quota",
        message=f"Its limit equals the {counted(len(cpus), 'CPU')} that it may run on, so the quota only adds pauses.",
        evidence={"level": "container", "cpuset": case.track.sample.cpuset},
        advise=lambda: advice,
    )


def _limit_too_low(case: CpuCase, stretch: CpuWindow, cpus: float) -> Attribution:
    limit_cores = case.limit_cores
    # Demand is hidden behind the quota. What is certain is that it cannot use more CPUs than it runs on.
    most_cores, remark = (
        math.inf,
        "It cannot use much more than that; `kubectl cgwatch fix` finds the least that works.",
    )
    if (stretch.throttled_ratio or 1) < _ALWAYS_THROTTLED_RATIO:  # the calm periods show where demand ends
        most_cores = _spike_cores(stretch, limit_cores)
        remark = "`cgwatch explain` measures its demand more closely."
    return Attribution(
        reason="CPUThrottled",
        cause="limit-too-low",
        message=f"It uses {format_cores(stretch.use_cores)} of its limit of {format_cores(limit_cores)} "
        f"and wants more.{python_remark(case)}",
        evidence={"level": "container"},
        advise=lambda: _new_limit(case, "limit-too-low", stretch, cpus, most_cores).remarked(remark),
    )


def _spikes(case: CpuCase, cpus: float) -> Attribution:
    window, limit_cores = case.window, case.limit_cores
    period_ms = case.period_s * 1000
    cpus, most_cores = max(cpus, math.ceil(limit_cores + ROUNDING_CORES)), _spike_cores(window, limit_cores)
    return Attribution(
        reason="CPUThrottled",
        cause="spikes",
        message=f"It averages only {format_share(window.use_cores / limit_cores)} of its limit of "
        f"{format_cores(limit_cores)}, but its spikes need more than the {limit_cores * period_ms:.3g} ms "
        f"that it gets each {period_ms:g} ms.",
        evidence={"level": "container"},
        advise=lambda: _new_limit(case, "spikes", window, cpus, most_cores).remarked(
            "`cgwatch explain` sizes the spikes, and tells whether burst would do."
        ),
    )


def _spike_cores(window: CpuWindow, limit_cores: float) -> float:
    """The limit that would fit a typical spike into one period."""
    spike_count = max(1.0, (window.periods - window.throttled_periods) / _CALM_PERIODS_A_SPIKE)
    return limit_cores * (1 + max(1.0, window.throttled_periods / spike_count))


def _new_limit(case: CpuCase, cause: str, window: CpuWindow, cpus: float, most_cores: float) -> Advice:
    periods_share = min(1.0, window.throttled_periods * case.period_s / window.span_s)
    need = after_throttling(cause, case.limit_cores, cpus, periods_share, window.span_s)
    return advise(case.pod, case.container, case.node, replace(need, at_least=min(need.at_least, 1000 * most_cores)))
