"""The one change to make, once the diagnosis is joined by a replay, and the cures that lie beyond it."""

import math
from typing import NamedTuple

from cgwatch.model.burst import ANNOTATION
from cgwatch.model.diagnosis import Advice
from cgwatch.model.explanation import Bursting, WhatIf
from cgwatch.model.need import Need
from cgwatch.model.text import counted, format_cores, format_share
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.recommend import change
from cgwatch.rules import runtimes
from cgwatch.topics.cpu.case import CpuDiagnosis
from cgwatch.topics.cpu.explain.what_if import FULL_BURST_PERCENT
from cgwatch.topics.shared.advice import advise

_WASTEFUL_FACTOR = 3  # a limit this far above the mean use no longer says anything about the container
_LEAST_EXCLUSIVE_MILLICORES = 800


class CpuChanges(NamedTuple):
    change: Advice | None = None
    alternative: Advice | None = None


def choose(
    pod: PodView,
    container: ContainerView,
    node: NodeView,
    diagnosis: CpuDiagnosis,
    need: Need | None,
    burst: Bursting | None,
    has_target: bool,
) -> CpuChanges:
    """Return the diagnosis's advice, sized by the replay's `need` where there is one.

    A stall that is too small for a finding gets no change, unless the user named a target that it misses.
    """
    advice = diagnosis.advice
    if advice is None:
        return CpuChanges(advise(pod, container, node, need) if need and not need.is_harmed else None)
    if diagnosis.severity is None and not has_target:
        return CpuChanges()
    if advice.kind not in ("limit", "pod-limit") or advice.value is None:
        return CpuChanges(advice)
    if need:
        advice = advise(pod, None if advice.kind == "pod-limit" else container, node, need)
    elif has_target and (burst or not diagnosis.severity):  # it meets the target as it is
        return CpuChanges()
    if diagnosis.cause != "spikes" or burst is None or burst.verdict not in ("cures", "helps"):
        return CpuChanges(advice)
    return CpuChanges(advice, _burst(pod, container) if _may_ask_for_burst(pod) else None)


def _may_ask_for_burst(pod: PodView) -> bool:
    return pod.pod is not None and ANNOTATION not in pod.pod.annotations


def _burst(pod: PodView, container: ContainerView) -> Advice:
    alone = sum(each.track is not None for each in pod.containers) == 1
    value = f"{'' if alone else f'{container.subject.container}='}{FULL_BURST_PERCENT}%"
    needs = "It needs the chart's burst.enabled, with this namespace in burst.namespaces"
    if pod.pod and pod.pod.vpa_managed:
        needs += ", and the setting burst.allow-vpa, since a VPA resizes this pod"
    return change.annotation(pod, ANNOTATION, value).remarked(f"{needs}.")


def other_cures(
    pod: PodView, container: ContainerView, diagnosis: CpuDiagnosis, table: WhatIf | None, cpu_count: int | None
) -> list[str]:
    """Where no limit at all, or CPUs of its own, would serve better than the change."""
    advice, window = diagnosis.advice, diagnosis.window
    if advice is None or window is None or diagnosis.severity is None:
        return []
    if advice.kind == "no-limit":
        return _pools_without_limit(container, cpu_count)
    millicores = advice.value
    if table and advice.kind in ("limit", "pod-limit"):
        millicores = table.advised_limit_millicores
    if millicores is None:
        return []
    notes = []
    if advice.kind != "request":
        hidden = table.demand_hidden if table else diagnosis.cause != "spikes"
        notes += _no_limit(pod, container, millicores, window.use_cores, cpu_count, hidden)
    steady = advice.kind == "request" or diagnosis.cause == "limit-too-low"
    cpus = math.ceil(millicores / 1000)
    if pod.pod and steady and millicores >= _LEAST_EXCLUSIVE_MILLICORES * cpus and cpus < (cpu_count or math.inf):
        notes.append(
            f"If latency matters more than packing, the static CPU Manager is the better cure: in a Guaranteed "
            f"pod, a limit of {cpus} gives it {counted(cpus, 'CPU')} of its own and, from Kubernetes 1.33, no quota."
        )
    return notes


def _no_limit(
    pod: PodView, container: ContainerView, millicores: int, use_cores: float, cpu_count: int | None, hidden: bool
) -> list[str]:
    limit = format_cores(millicores / 1000)
    if cpu_count and millicores >= 1000 * cpu_count:
        why = f"a limit of {limit} holds nothing back on {counted(cpu_count, 'CPU')}"
    elif not hidden and millicores >= _WASTEFUL_FACTOR * 1000 * use_cores:
        why = f"it would use {format_share(1000 * use_cores / millicores)} of a limit of {limit} on average"
    else:
        return []
    if pod.pod is None:
        note = f"If no policy demands a limit, having none is the better cure: {why}."
    else:
        note = f"If no policy demands a limit, a request alone is the better cure: {why}."
        note += " The pod would turn Burstable." if pod.pod.qos_class == "Guaranteed" else ""
    return [note, *_pools_without_limit(container, cpu_count)]


def _pools_without_limit(container: ContainerView, cpu_count: int | None) -> list[str]:
    pools = runtimes.node_sized_pools(container.inspection) if container.inspection else []
    node = f"all {counted(cpu_count, 'CPU')} of the node" if cpu_count else "the whole node"
    return [f"With no limit these size themselves to {node}, so set them first: {'; '.join(pools)}."] if pools else []
