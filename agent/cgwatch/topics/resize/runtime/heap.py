"""A heap cap that stayed behind a new memory limit."""

import math
from typing import get_args

from msgspec.structs import replace

from cgwatch.model.finding import Finding, Fix, Severity
from cgwatch.model.process import Inspection, Process
from cgwatch.model.text import format_bytes
from cgwatch.model.verification import Plan, PlanOutcome, Prediction
from cgwatch.model.view import NodeView, PodView
from cgwatch.rules import heaps, runtimes
from cgwatch.rules.heaps import MIB, HeapCap
from cgwatch.topics.resize.runtime.landed import LandedResize

_LEAST_CHANGE = 0.1  # a heap this close to the right size is not worth a restart
_HEAP_ALIGNMENT_BYTES = 32 * MIB


def heap_finding(resize: LandedResize, process: Process, inspection: Inspection, node: NodeView) -> Finding | None:
    start_bytes, limit_bytes = resize.start_limit(process), resize.limit
    cap = heaps.heap_cap(process, start_bytes)
    if cap and not cap.setting and _sees_no_limit(process, cap, start_bytes, node):
        return _sized_to_node(resize, process, cap)
    if cap is None:
        return _unknown_heap(resize, process, inspection, start_bytes)
    before_bytes = resize.seen_limit if cap.setting else start_bytes
    if before_bytes is None and not _proves_resize(process, cap, limit_bytes, node):
        return None
    name, size = runtimes.describe(process), format_bytes(cap.size_bytes)
    due_bytes = None if cap.setting else heaps.heap_for_limit(process, limit_bytes)
    if cap.setting:
        stays = f"{name} keeps the heap cap of {size} that {cap.setting} sets"
    else:
        about = "about " if cap.basis == "derived" else ""
        stays = f"{name} keeps the heap cap of {about}{size} that it chose at its start"
    message = f"{resize.describe(before_bytes)}, but {stays}"
    severity: Severity = "info"
    if _no_longer_fits(process, cap, before_bytes, limit_bytes):
        severity, message = "warning", f"{message}. That no longer fits: it can be killed before it collects garbage."
    elif not _is_left_behind(cap, before_bytes, limit_bytes, due_bytes):
        return None
    else:
        message += f"; started now, it would choose {format_bytes(due_bytes)}." if due_bytes else "."
    fix = _unpin_heap(process, cap, before_bytes, limit_bytes) if cap.setting else resize.restart_fix(process)
    return resize.found(process, "heap", severity, message, fix, **_evidence(resize, before_bytes, cap))


def with_heap_guard(plan: Plan, view: PodView) -> Plan:
    """Return the plan, with an obstacle if it lowers a memory limit below a heap cap that a process would keep."""
    container = next((each for each in view.containers if each.subject.container == plan.container), None)
    change = next((each for each in plan.changes if each[0] == "memory-limit"), None)
    if container is None or container.spec is None or container.inspection is None or change is None:
        return plan
    before_bytes, limit_bytes = change[1] or math.inf, change[2]
    for process in container.inspection.processes if limit_bytes < before_bytes else ():
        cap = heaps.heap_cap(process, before_bytes)
        is_kept = cap and (cap.setting or "memory" not in container.spec.restart_on_resize)
        if cap and is_kept and limit_bytes < heaps.needs_bytes(process, cap):
            message = (
                f"{runtimes.describe(process)} keeps a heap cap of {format_bytes(cap.size_bytes)}, so under"
                f" {format_bytes(limit_bytes)} it can be killed before it collects garbage. Lower the cap first."
            )
            predictions = [*plan.predictions, Prediction("blocked", "heap-cap", message)]
            predictions.sort(key=lambda each: get_args(PlanOutcome).index(each.outcome))
            return replace(plan, outcome=predictions[0].outcome, predictions=predictions)
    return plan


def _sees_no_limit(process: Process, cap: HeapCap, start_bytes: float | None, node: NodeView) -> bool:
    """Return whether a process ignores its limit: by its version, or since its cap fits the node's memory."""
    if runtimes.ignores_limits(process, node.host.cgroup_version):
        return True
    if cap.basis != "measured" or start_bytes is None or node.host.memory_bytes is None:
        return False
    due_bytes, of_node = (heaps.heap_for_limit(process, each) for each in (start_bytes, node.host.memory_bytes))
    return bool(due_bytes and of_node and _differs(cap.size_bytes, due_bytes) and not _differs(cap.size_bytes, of_node))


def _sized_to_node(resize: LandedResize, process: Process, cap: HeapCap) -> Finding | None:
    if resize.seen_limit == resize.limit or cap.size_bytes <= resize.limit:
        return None
    message = (
        f"{resize.describe(resize.seen_limit)}, but {runtimes.describe(process)} sees no cgroup on this node and has"
        f" a heap cap of {format_bytes(cap.size_bytes)}. It can be killed before it collects garbage."
    )
    flag = f"-Xmx{int(resize.limit * 0.75) // MIB}m"
    is_off = process.sizing.get("-XX:UseContainerSupport") == "0"
    cure = "Remove -XX:-UseContainerSupport" if is_off else "Upgrade the JDK (25 finds its cgroup on every kernel)"
    fix = Fix(f"A restart alone changes nothing. {cure}, or set {flag}.")
    return resize.found(process, "heap", "info", message, fix, **_evidence(resize, resize.seen_limit, cap))


def _proves_resize(process: Process, cap: HeapCap, limit_bytes: float, node: NodeView) -> bool:
    """Whether a JVM chose a cap that neither this limit nor the node's memory would have given it."""
    due_bytes = heaps.heap_for_limit(process, limit_bytes)
    if cap.basis != "measured" or due_bytes is None or not process.privileged or node.host.memory_bytes is None:
        return False
    # On some kernels some versions fail to find their cgroup, and size themselves to the node.
    blind_bytes = heaps.heap_for_limit(process, node.host.memory_bytes)
    if blind_bytes is None:
        blind_bytes = heaps.JVM_COMPRESSED_HEAP_BYTES
    return _differs(cap.size_bytes, due_bytes) and _differs(cap.size_bytes, blind_bytes)


def _differs(cap_bytes: float, due_bytes: float) -> bool:
    return not due_bytes * (1 - _LEAST_CHANGE) <= cap_bytes <= due_bytes * (1 + _LEAST_CHANGE) + _HEAP_ALIGNMENT_BYTES


def _no_longer_fits(process: Process, cap: HeapCap, before_bytes: float | None, limit_bytes: float) -> bool:
    if before_bytes is None:
        return cap.size_bytes > limit_bytes
    return (
        limit_bytes < heaps.needs_bytes(process, cap) and limit_bytes < before_bytes and cap.size_bytes <= before_bytes
    )


def _is_left_behind(cap: HeapCap, before_bytes: float | None, limit_bytes: float, due_bytes: int | None) -> bool:
    if due_bytes is not None:
        return _differs(cap.size_bytes, due_bytes)
    if before_bytes is None or limit_bytes < before_bytes * (1 + _LEAST_CHANGE):
        return False
    # A heap that was a small part of the old limit is not what the memory was added for.
    return before_bytes / 5 <= cap.size_bytes <= before_bytes


def _unknown_heap(
    resize: LandedResize, process: Process, inspection: Inspection, start: float | None
) -> Finding | None:
    """Return a finding for a runtime that fixes its heap cap at its start, where that cap could not be read."""
    if process.runtime not in ("jvm", "node", "dotnet") or start is None or runtimes.sees_v2_limits(process) is False:
        return None
    if 1 - _LEAST_CHANGE < resize.limit / start < 1 + _LEAST_CHANGE:
        return None
    message = f"{resize.describe(start)}, but {runtimes.describe(process)} keeps the heap cap that it started with."
    if not inspection.privileged:
        message += " Reading that cap takes inspection.enabled."
    return resize.found(process, "heap", "info", message, resize.restart_fix(process), **_evidence(resize, start, None))


def _unpin_heap(process: Process, cap: HeapCap, before_bytes: float | None, limit_bytes: float) -> Fix:
    """Return a fix that gives the heap the same share of the new limit, as far as that leaves room for the rest."""
    share = cap.size_bytes / before_bytes if before_bytes and math.isfinite(before_bytes) else 1.0
    setting = heaps.heap_setting(process, min(max(share, 0.25), heaps.fitting_share(process)), limit_bytes)
    return Fix(
        f"Replace {cap.setting} with {setting}, and give memory the resizePolicy RestartContainer: "
        "the cap is read only at the start."
    )


def _evidence(resize: LandedResize, start_bytes: float | None, cap: HeapCap | None) -> dict[str, object]:
    return {
        "start_limit_bytes": None if start_bytes is None or math.isinf(start_bytes) else int(start_bytes),
        "limit_bytes": int(resize.limit),
        "heap_cap_bytes": cap.size_bytes if cap else None,
        "heap_cap_basis": cap.basis if cap else None,
    }
