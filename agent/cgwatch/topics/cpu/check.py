"""Turns diagnoses into findings, and asks for the inspections that they need."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from cgwatch.model.finding import Finding, Reason, Undecided
from cgwatch.model.frame import Inspect
from cgwatch.model.sample import Sample
from cgwatch.model.view import ContainerView, NodeView, PodView
from cgwatch.topics.base import CheckOutcome, Claim, Revisit
from cgwatch.topics.cpu.case import CpuCase, CpuDiagnosis
from cgwatch.topics.cpu.diagnosis import diagnose, is_active, is_suspect
from cgwatch.topics.cpu.grade import is_grave, judged_window
from cgwatch.topics.cpu.settings import CpuSettings
from cgwatch.topics.shared.cpu_window import CpuMeter, CpuWindow
from cgwatch.topics.shared.excuses import OWN_WAIT, is_dying_of_memory
from cgwatch.topics.shared.findings import finding_of
from cgwatch.topics.shared.queueing import busy_thread_count

REASONS: tuple[Reason, ...] = ("CPUThrottled", "CPUContended", "GILBound")
EVERY_S = 2.0
_INSPECTION_S = 3.5  # time for one to be answered, so that a finding opens with its cause
# Minor findings linger, or a container that is scraped once a minute would open and close one each time.
_CLOSE_AFTER_S = {"info": 45.0, "warning": 15.0, "critical": 15.0}
_REINSPECT_UNDECIDED_S = 20.0
_REINSPECT_S = 60.0
_REINSPECT_SETTLED_S = 300.0
_REINSPECTIONS_PER_S = 1.0
_STEADY_FOR_S = 60.0  # the longest that a resting pod's warning stands without a new diagnosis
_STEADY_SHARE = 0.02
_NEARLY_ALL = 0.95


def check_stalls(pod: PodView, node: NodeView) -> Iterator[CheckOutcome]:
    if node.is_copy:
        if any(each.track for each in pod.containers):
            yield Undecided(REASONS, "throttling needs two samples; a copied directory has one")
        return
    for container in pod.containers:
        meter = CpuMeter.of(container)
        if container.track is None or meter.sample is None:
            continue
        if meter.stalled_s is None or not _has_counters(meter.sample):
            its = frozenset((reason, "cpu", container.subject) for reason in REASONS)
            yield Undecided(REASONS, "CPU counters cannot be read", only=its)
        elif is_active(pod, container, node):
            yield from _check_container(pod, container, node)


def _has_counters(sample: Sample) -> bool:
    return sample.cpu_usage_us is not None and (sample.nr_throttled, sample.cpu_pressure_full_us) != (None, None)


def _check_container(pod: PodView, container: ContainerView, node: NodeView) -> Iterator[CheckOutcome]:
    track, window = container.track, judged_window(container, node)
    if track is None or window is None:
        return
    case = CpuCase(pod, container, track, node, window, track.cpu_limit_cores or math.inf)
    if steady := _steady_finding(case):
        yield Claim(steady, 0.0, _CLOSE_AFTER_S[steady.severity], ends_with_run=True)
        return
    meter, suspect = CpuMeter.of(container), is_suspect(case)
    meter.waiting_factor = 1.0
    if not suspect and window.throttled_periods < 1:
        return
    diagnosis = diagnose(pod, container, node)
    if diagnosis.reason == "CPUContended":
        meter.waiting_factor = _waiting_factor(window, diagnosis.stall_share or 0.0)
    inspected_s = -math.inf if container.inspected_s is None else container.inspected_s
    reinspect_s = inspected_s + _inspection_lasts_s(case, diagnosis)
    at_work = window.waiting_share is None or meter.last_busy_s >= node.now_s - EVERY_S
    if suspect and at_work and node.now_s >= reinspect_s:
        yield Inspect(track.cgroup.id)
    if diagnosis.excuse == OWN_WAIT:
        why = "cgwatch itself waits for a CPU on this node, so its samples come late and may miss short stalls"
        yield Undecided(REASONS, why, frozenset(), doubt="node")
    if diagnosis.reason is None or diagnosis.severity is None or _is_fading(case, diagnosis):
        return
    if diagnosis.severity == "info" and is_dying_of_memory(container, node):
        return
    if window.span_s < _INSPECTION_S:
        yield Revisit(EVERY_S)
        return
    open_after_s = 2 * CpuSettings.of(node.settings).window_s if diagnosis.rising else 0.0
    if diagnosis.rising and is_grave(window, meter, node):
        open_after_s = 0.0
        yield Revisit(EVERY_S)  # its pod must not rest until the stall has lasted or ended
    if diagnosis.severity == "info" and container.inspected_s is None:  # its processes may yet acquit it
        open_after_s = max(open_after_s, _INSPECTION_S)
    finding = _with_memo(finding_of(diagnosis), case, min(reinspect_s, node.now_s + _STEADY_FOR_S))
    yield Claim(finding, open_after_s, _CLOSE_AFTER_S[diagnosis.severity], ends_with_run=True)


def _waiting_factor(window: CpuWindow, stall_share: float) -> float:
    """Return what to multiply pressure by, so that the counter of stalled time grows at the diagnosed share.

    No step counts more than the time in which it did not run. Near that cap, steps with much pressure cannot make up
    for those with little, so the correction is doubled.
    """
    if (counted_share := window.stall_share - window.throttled_share) <= 0:
        return 1.0
    factor = max(0.0, stall_share - window.throttled_share) / counted_share
    return max(factor, 2 * factor - 1) if _is_all_the_rest(stall_share, window) else factor


def _is_all_the_rest(stall_share: float, window: CpuWindow) -> bool:
    """Return whether the stall takes nearly all the time in which the container did not run."""
    return window.use_cores < 1 and stall_share >= _NEARLY_ALL * (1 - window.use_cores)


def _with_memo(finding: Finding, case: CpuCase, until_s: float) -> Finding:
    """Return the finding with what `_steady_finding` needs, if it is a warning that may stand until that time."""
    if finding.severity == "info" or until_s <= case.node.now_s:
        return finding
    figures = [case.window.stall_share, case.window.throttled_share, case.window.use_cores]
    return replace(finding, memo={"until_s": until_s, "basis": _basis(case), "figures": figures})


def _basis(case: CpuCase) -> list[object]:
    """Return what a diagnosis rests on beside its figures: the pod, the inspection, the quota and the thresholds."""
    container, settings = case.container, CpuSettings.of(case.node.settings)
    seen = case.pod.pod and case.pod.pod.resource_version, container.inspected_s, CpuMeter.of(container).valid_from_s
    return [*seen, settings.warning_percent, settings.critical_percent, settings.contended_percent]


def _steady_finding(case: CpuCase) -> Finding | None:
    """Return a resting pod's open warning if nothing that it rests on has moved, since a diagnosis is costly."""
    node, window = case.node, case.window
    finding = next(filter(None, (node.open.get((each, "cpu", case.container.subject)) for each in REASONS)), None)
    if finding is None or not finding.memo or node.now_s - node.previous_s < 1.5 * node.settings.interval_s:
        return None
    stall_share, throttled_share, use_cores = finding.memo["figures"]
    moved_share = max(abs(window.stall_share - stall_share), abs(window.throttled_share - throttled_share))
    is_steady = moved_share <= _STEADY_SHARE and math.isclose(window.use_cores, use_cores, rel_tol=0.05, abs_tol=0.002)
    is_current = node.now_s < finding.memo["until_s"] and finding.memo["basis"] == _basis(case)
    return finding if is_steady and is_current else None


def _is_fading(case: CpuCase, diagnosis: CpuDiagnosis) -> bool:
    """The last seconds of a long stall are leaving the window. They would pass for a spike: let the finding close."""
    if diagnosis.cause != "spikes" or ("CPUThrottled", "cpu", case.container.subject) not in case.node.open:
        return False
    stretch = CpuMeter.of(case.container).throttled_stretch(case.window)
    return stretch is not None and stretch.end_s < case.window.start_s + case.window.span_s / 3


def _inspection_lasts_s(case: CpuCase, diagnosis: CpuDiagnosis) -> float:
    container, node, window = case.container, case.node, case.window
    # Trouble all over a node must not multiply our cost, so there each container waits for its turn.
    turn_s = min(_REINSPECT_SETTLED_S, len(node.open) / _REINSPECTIONS_PER_S)
    if diagnosis.needs_inspection and container.inspection and container.inspection.processes:
        return max(_REINSPECT_UNDECIDED_S, turn_s)
    if diagnosis.reason == "CPUContended":  # it is judged by its run delay, unless pressure leaves nothing to correct
        return max(_REINSPECT_S, turn_s) if _is_all_the_rest(window.stall_share, window) else _REINSPECT_S
    # More CPUs in use than threads were seen at work: a pool may have started since.
    cpus = (diagnosis.window and diagnosis.window.parallelism) or 1.0
    is_outgrown = diagnosis.severity != "info" and cpus >= (busy_thread_count(container) or 1) + 0.5
    return max(_REINSPECT_S, turn_s) if is_outgrown else _REINSPECT_SETTLED_S
