"""Did the program notice its resize?"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from cgwatch.checks import change
from cgwatch.checks.base import CONFIRM_AFTER_S, Check, Claim, Outcome, PodCheck
from cgwatch.model import runtimes
from cgwatch.model.finding import SEVERITY_RANK, Finding, Fix, Reason, Severity, Undecided
from cgwatch.model.frame import Inspect
from cgwatch.model.pod import Container, Pod, Resources
from cgwatch.model.process import Inspection, Process
from cgwatch.model.runtimes import MIB, HeapCap, Knob
from cgwatch.model.text import counted, format_bytes, format_cores
from cgwatch.model.view import ContainerView, NodeView, PodView, Track

_REASONS: tuple[Reason, ...] = ("RuntimeUnawareOfResize",)
_REINSPECT_S = 300.0  # a supervisor may have restarted the program
_CLOSE_AFTER_S = 10.0  # in the next resize, the status and the kernel disagree for a moment
_STARTUP_S = 60.0
_LEAST_CHANGE = 0.1  # a heap this close to the right size is not worth a restart
_JVM_BESIDE_HEAP_BYTES = 32 * MIB  # even an idle one needs this for its classes, code and stacks
_HEAP_ALIGNMENT_BYTES = 32 * MIB
_ROUNDING = {"memory": 65536, "cpu": 0.011}  # the largest page, and systemd's step


@dataclass(frozen=True, slots=True)
class _Resize:
    """A limit that the kernel enforces now, and what is known of the one before. In bytes or cores."""

    view: PodView
    container: ContainerView
    resource: Literal["cpu", "memory"]
    limit: float
    seen_limit: float  # when we first saw this run; the same as `limit` if any resize came before that
    saw_start: bool
    changed_wall_s: float  # when the latest resize was asked for or, if we missed that, when we began to watch

    def start_limit(self, process: Process) -> float | None:
        """The limit under which this process started, if that is certain."""
        spec, pod = self.container.spec, self.view.pod
        if spec is None or pod is None or self.seen_limit == self.limit or process.started_wall_s > self.changed_wall_s:
            return None
        # After several resizes, one that started late may have started between two of them.
        started_early = process.started_wall_s <= (spec.started_wall_s or 0.0) + _STARTUP_S
        return self.seen_limit if pod.generation == 2 or (self.saw_start and started_early) else None

    def found(self, cause: str, severity: Severity, message: str, fix: Fix, **evidence: object) -> Finding:
        return Finding(
            reason="RuntimeUnawareOfResize",
            subject=self.container.subject,
            resource=self.resource,
            cause=cause,
            severity=severity,
            message=message,
            evidence=evidence,
            fix=fix,
        )


def check_runtimes(view: PodView, node: NodeView) -> Iterator[Outcome]:
    pod = view.pod
    if pod is None or pod.generation == 1 or pod.deleting:
        return
    for container in view.containers:
        resizes = list(_landed_resizes(view, pod, container, node))
        if not resizes or container.track is None:
            continue
        inspection = container.inspection
        findings = [_worst(_stayed_behind(resize, inspection, node)) for resize in resizes] if inspection else []
        inspected_s, attempt = container.inspected_s, view.resizes.attempt
        outdated = inspected_s is None or (attempt is not None and inspected_s < attempt.seen_s)
        # A resize that is under way may be about to restart the container.
        open_after_s = CONFIRM_AFTER_S if outdated or pod.resize else 0.0
        yield from (Claim(finding, open_after_s, _CLOSE_AFTER_S) for finding in findings if finding)
        if outdated or (any(findings) and node.now_s - (inspected_s or 0.0) > _REINSPECT_S):
            yield Inspect(container.track.cgroup.id)
        if inspection is None:
            yield Undecided(_REASONS, "the processes of a changed pod have not been inspected yet")
        elif attempt is None and any(
            each.runtime == "jvm" and not each.heap_cap_bytes for each in inspection.processes
        ):
            why = "its heap cap could not be read" if inspection.privileged else "reading its heap takes inspection"
            yield Undecided(_REASONS, f"a JVM's pod changed before cgwatch looked, and {why}")


def _landed_resizes(view: PodView, pod: Pod, container: ContainerView, node: NodeView) -> Iterator[_Resize]:
    spec, track, history = container.spec, container.track, view.resizes
    first = history.started_with(spec) if spec else None
    if spec is None or track is None or first is None or spec.role not in ("app", "sidecar"):
        return
    wall_offset_s = node.wall_s - node.now_s
    saw_start = history.first_generation == 1 or (spec.started_wall_s or 0.0) > node.started_s + wall_offset_s
    changed_wall_s = (history.attempt.seen_s if history.attempt else node.started_s) + wall_offset_s
    resource: Literal["cpu", "memory"]
    for resource in ("cpu", "memory"):
        limit = _enforced(pod, spec, track, resource)
        if limit is None or resource in spec.restart_on_resize:
            continue
        seen_limit = _limit(first, resource) or math.inf
        # A JVM's heap cap can prove a resize that came before we were watching. Nothing else can.
        if seen_limit != limit or (resource == "memory" and not saw_start and pod.generation is not None):
            yield _Resize(view, container, resource, limit, seen_limit, saw_start, changed_wall_s)


def _limit(resources: Resources | None, resource: str) -> float | None:
    if resources is None:
        return None
    if resource == "memory":
        return resources.memory_limit_bytes
    return resources.cpu_limit_millicores and resources.cpu_limit_millicores / 1000


def _enforced(pod: Pod, spec: Container, track: Track, resource: str) -> float | None:
    """The limit in the status, if the kernel agrees. If it does not, the resize is another check's business."""
    limit = _limit(spec.status, resource) or _limit(pod.status or pod.spec, resource)
    actual = track.memory_limit_bytes if resource == "memory" else track.cpu_limit_cores
    return limit if limit and actual is not None and abs(actual - limit) < _ROUNDING[resource] else None


def _worst(findings: Iterable[Finding | None]) -> Finding | None:
    return max(filter(None, findings), key=lambda finding: SEVERITY_RANK[finding.severity], default=None)


def _stayed_behind(resize: _Resize, inspection: Inspection, node: NodeView) -> Iterator[Finding | None]:
    # The oldest first, so that the finding does not change with whichever was busiest.
    processes = sorted(inspection.processes, key=lambda process: (process.started_wall_s, process.pid))
    if resize.resource == "memory":
        yield from (_heap(resize, process, inspection, node) for process in processes)
        return
    most_cores = node.host.cpu_count or math.inf
    cores = min(resize.limit, most_cores)
    before = min(resize.seen_limit, most_cores)
    if math.isinf(before) or runtimes.pool_size(before) == runtimes.pool_size(cores):
        return
    if knob := runtimes.worker_setting(inspection, cores):
        yield _fixed_count(resize, runtimes.workers(inspection)[0], knob, before, "workers")
    for process in processes:
        if (knob := runtimes.thread_setting(process, cores)) and knob.current is not None:
            # Several workers share the limit, so a pool in each of them is rightly smaller than it.
            if process.role is None:
                yield _fixed_count(resize, process, knob, before, "threads")
        else:
            yield _counted_at_start(resize, process)


def _heap(resize: _Resize, process: Process, inspection: Inspection, node: NodeView) -> Finding | None:
    start_bytes, limit_bytes = resize.start_limit(process), resize.limit
    cap = runtimes.heap_cap(process, start_bytes)
    if cap is None:
        return _unknown_heap(resize, process, inspection, start_bytes)
    before_bytes = resize.seen_limit if cap.setting else start_bytes
    if before_bytes is None and not _proves_resize(process, cap, limit_bytes, node):
        return None
    name, size = runtimes.describe(process), format_bytes(cap.size_bytes)
    due_bytes = None if cap.setting else runtimes.heap_for_limit(process, limit_bytes)
    if cap.setting:
        stays = f"{name} keeps the heap cap of {size} that {cap.setting} sets"
    else:
        about = "about " if cap.basis == "derived" else ""
        stays = f"{name} keeps the heap cap of {about}{size} that it chose at its start"
    message = f"{_changed(resize, before_bytes)}, but {stays}"
    severity: Severity = "info"
    if _no_longer_fits(process, cap, before_bytes, limit_bytes):
        severity, message = "warning", f"{message}. That no longer fits: it can be killed before it collects garbage."
    elif not _is_left_behind(cap, before_bytes, limit_bytes, due_bytes):
        return None
    else:
        message += f"; started now, it would choose {format_bytes(due_bytes)}." if due_bytes else "."
    return resize.found(
        "heap",
        severity,
        message,
        _unpin_heap(process, cap, before_bytes, limit_bytes) if cap.setting else _restart(resize),
        **_process_evidence(process),
        start_limit_bytes=_finite_bytes(before_bytes),
        limit_bytes=int(limit_bytes),
        heap_cap_bytes=cap.size_bytes,
        heap_cap_basis=cap.basis,
    )


def _proves_resize(process: Process, cap: HeapCap, limit_bytes: float, node: NodeView) -> bool:
    """Whether a JVM chose a cap that neither this limit nor the node's memory would have given it."""
    due_bytes = runtimes.heap_for_limit(process, limit_bytes)
    if cap.basis != "measured" or due_bytes is None or not process.privileged or node.host.memory_bytes is None:
        return False
    # On some kernels some versions fail to find their cgroup, and size themselves to the node.
    blind_bytes = runtimes.heap_for_limit(process, node.host.memory_bytes)
    if blind_bytes is None:
        blind_bytes = runtimes.JVM_COMPRESSED_HEAP_BYTES
    return _differs(cap.size_bytes, due_bytes) and _differs(cap.size_bytes, blind_bytes)


def _differs(cap_bytes: float, due_bytes: float) -> bool:
    return not due_bytes * (1 - _LEAST_CHANGE) <= cap_bytes <= due_bytes * (1 + _LEAST_CHANGE) + _HEAP_ALIGNMENT_BYTES


def _no_longer_fits(process: Process, cap: HeapCap, before_bytes: float | None, limit_bytes: float) -> bool:
    needs_bytes = cap.size_bytes + (_JVM_BESIDE_HEAP_BYTES if process.runtime == "jvm" else 0)
    if before_bytes is None:
        return cap.size_bytes > limit_bytes
    return limit_bytes < needs_bytes and limit_bytes < before_bytes and cap.size_bytes <= before_bytes


def _is_left_behind(cap: HeapCap, before_bytes: float | None, limit_bytes: float, due_bytes: int | None) -> bool:
    if due_bytes is not None:
        return _differs(cap.size_bytes, due_bytes)
    if before_bytes is None or limit_bytes < before_bytes * (1 + _LEAST_CHANGE):
        return False
    # A heap that was a small part of the old limit is not what the memory was added for.
    return before_bytes / 5 <= cap.size_bytes <= before_bytes


def _unknown_heap(resize: _Resize, process: Process, inspection: Inspection, start: float | None) -> Finding | None:
    """These runtimes fix their cap as they start, whatever it is."""
    if process.runtime not in ("jvm", "node", "dotnet") or start is None or runtimes.sees_v2_limits(process) is False:
        return None
    if 1 - _LEAST_CHANGE < resize.limit / start < 1 + _LEAST_CHANGE:
        return None
    message = f"{_changed(resize, start)}, but {runtimes.describe(process)} keeps the heap cap that it started with."
    if not inspection.privileged:
        message += " Reading that cap takes inspection.enabled."
    return resize.found(
        "heap",
        "info",
        message,
        _restart(resize),
        **_process_evidence(process),
        start_limit_bytes=_finite_bytes(start),
        limit_bytes=int(resize.limit),
        heap_cap_bytes=None,
        heap_cap_basis=None,
    )


def _unpin_heap(process: Process, cap: HeapCap, before_bytes: float | None, limit_bytes: float) -> Fix:
    """Keeps the share of the limit that the heap had, within what leaves room for the rest."""
    share = cap.size_bytes / before_bytes if before_bytes and math.isfinite(before_bytes) else 1.0
    share = min(max(share, 0.25), 0.9 if process.runtime == "go" else 0.75)
    mebibytes = int(limit_bytes * share) // MIB
    setting = {
        "jvm": f"-XX:MaxRAMPercentage={share * 100:.0f}.0",
        "node": f"--max-old-space-size={mebibytes}",
        "go": f"GOMEMLIMIT={mebibytes}MiB",
        "dotnet": f"DOTNET_GCHeapHardLimitPercent={round(share * 100):#x}",
    }[process.runtime or ""]
    return Fix(
        f"Replace {cap.setting} with {setting}, and give memory the resizePolicy RestartContainer: "
        "the cap is read only at the start."
    )


def _fixed_count(resize: _Resize, process: Process, knob: Knob, before: float, cause: str) -> Finding | None:
    """A count that suited the old limit, and does not suit the new one."""
    current = knob.current or 0
    too_few = before < resize.limit and math.floor(before) <= current < min(knob.count, math.floor(resize.limit))
    too_many = knob.count < current <= runtimes.pool_size(before)
    # libuv's pool serves file I/O, and is not sized by CPUs.
    if not (too_few or too_many) or knob.name == "UV_THREADPOOL_SIZE":
        return None
    has = f"runs {counted(current, 'worker')}" if cause == "workers" else f"has {knob.name}={current}"
    fix = Fix(f"Set {knob.text} and restart it.")
    if knob.env and not knob.append:
        fix = change.environment(resize.view, resize.container, knob.env).fix
    if process.runtime == "go" and runtimes.sees_v2_limits(process):
        fix = Fix(f"{fix.text} Or unset it: this version of Go follows the limit by itself.", fix.command)
    message = f"{_changed(resize, resize.seen_limit)}, but {runtimes.describe(process)} still {has}."
    evidence = _process_evidence(process) | _cpu_evidence(resize)
    return resize.found(cause, "info", message, fix, **evidence, setting=knob.name, count=current)


def _counted_at_start(resize: _Resize, process: Process) -> Finding | None:
    if process.runtime == "go" and "automaxprocs" in process.sizing:
        keeps = "the GOMAXPROCS that automaxprocs set"
    elif process.runtime in ("jvm", "dotnet") and runtimes.sees_v2_limits(process) is not False:
        keeps = "the collector and thread pools that it sized"
    else:
        return None
    if resize.start_limit(process) is None:
        return None
    message = f"{_changed(resize, resize.seen_limit)}, but {runtimes.describe(process)} keeps {keeps} at its start."
    return resize.found(
        "threads", "info", message, _restart(resize), **_process_evidence(process), **_cpu_evidence(resize)
    )


def _restart(resize: _Resize) -> Fix:
    if resize.view.pod and resize.view.pod.restart_policy == "Never":
        return Fix("Start it with the limit that it needs: a pod that never restarts cannot restart on a resize.")
    fix = change.restart_on_resize(resize.view, resize.container, resize.resource).fix
    return Fix(f"{fix.text} This run needs a restart.", fix.command)


def _changed(resize: _Resize, before: float | None) -> str:
    def shown(limit: float) -> str:
        if resize.resource == "cpu" or math.isinf(limit):
            return format_cores(limit)
        return format_bytes(int(limit))

    noun = "CPU" if resize.resource == "cpu" else "memory"
    if before is None:
        return f"The {noun} limit is now {shown(resize.limit)}"
    return f"The {noun} limit went from {shown(before)} to {shown(resize.limit)} in place"


def _process_evidence(process: Process) -> dict[str, object]:
    return {"runtime": process.runtime, "version": process.version, "pid": process.pid}


def _cpu_evidence(resize: _Resize) -> dict[str, object]:
    return {
        "start_limit_cores": None if math.isinf(resize.seen_limit) else resize.seen_limit,
        "limit_cores": resize.limit,
    }


def _finite_bytes(limit_bytes: float | None) -> int | None:
    return None if limit_bytes is None or math.isinf(limit_bytes) else int(limit_bytes)


CHECKS: tuple[Check, ...] = (PodCheck("runtime-resize", _REASONS, check_runtimes, wakes_on="limits", every_s=2.0),)
