"""Why a program ended by itself: a full heap, a full volume, something that it was refused, or a reason of its own."""

import math

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.process import Process
from cgwatch.model.text import format_bytes, format_size, printable
from cgwatch.recommend.needs import after_memory_harm
from cgwatch.rules import heaps, runtimes
from cgwatch.rules.heaps import MIB, HeapCap
from cgwatch.rules.shortages import SHORTAGES
from cgwatch.topics.exits.case import SIGKILL, Case, Death, DownCause
from cgwatch.topics.exits.meter import RUNS_OUT, Exits, SeenRun
from cgwatch.topics.exits.probes import stall_remark
from cgwatch.topics.exits.rlimits import Gauge
from cgwatch.topics.shared.advice import advise
from cgwatch.topics.shared.descriptors import more_descriptors

_SHM_BYTES = 64 * MIB  # what container runtimes give /dev/shm
_FULL_VOLUME_SHARES = (0.97, 1.05)
_FULL_HEAP_SHARE = 0.95
_LEAST_FULL_BYTES = 48 * MIB  # a runtime with an empty heap can be this large
_FULL_SHARE, _FILLING_SHARE = 0.98, 0.8  # of a limit at the last reading, some seconds before the exit
_FILLING_S = 15.0
_UNSEEN_CPU_S = 4
_SHORT_OF = {152: "cpu-time", 153: "file-size"}  # by the exit code
_JVM_EXIT_ON_OOM = 3
# A process that aborts as PID 1 ignores its own SIGABRT, and ends with SIGSEGV or SIGTRAP.
HEAP_EXIT_CODES = {"jvm": (1, _JVM_EXIT_ON_OOM), "node": (133, 134, 139), "dotnet": (134, 139)}


def crash(case: Case, death: Death) -> DownCause:
    """Return the answer for an exit that no probe, OOM kill or eviction explains."""
    pod, spec, code, text = case.pod, case.spec, death.ended.exit_code, case.exit_text(death)
    is_final = spec.state == "terminated" and (pod.finished or pod.restart_policy == "Never" or pod.deleting)
    is_meant_to_end = spec.role != "sidecar" and (pod.restart_policy != "Always" or spec.role != "app")
    if code == 0 and (is_final or (spec.state == "terminated" and is_meant_to_end)):
        return DownCause("completed", text)
    if code is None and spec.termination is None:
        message = f"{text} The kubelet has not said how."
        return DownCause("ended", message, case.read_events())
    if found := _full_heap(case, death) or ran_out(case, death.run, code):
        return found._replace(message=f"{text} {found.message}")
    if code == SIGKILL:
        probe = "a failed liveness probe, " if spec.liveness_probe else ""
        senders = f"{probe}a shutdown that outlasted its grace period, or another process"
        return DownCause(
            "killed", f"{text} No OOM kill was recorded, so the signal came from {senders}.", case.read_events()
        )
    fix = Fix("Read its last output.", case.logs_command(of_last_run=True))
    cause = "failed" if is_final else "crash-loop" if spec.restart_count > 1 or spec.waiting_reason else "crashed"
    message = f"{text} There was no OOM kill.{stall_remark(case, death.run)}"
    return DownCause(cause, message, Advice("logs", "read its logs", fix))


def _seen_runs(case: Case) -> list[SeenRun]:
    exits = Exits.of(case.view)
    return [run for each in (exits.runs, exits.earlier_runs) if (run := each.get(case.spec.name))]


def _heap_holder(case: Case) -> Process | None:
    return next((run.process for run in _seen_runs(case) if run.process), None)


def process_evidence(case: Case) -> dict[str, object]:
    """Return the runtime that has its heap, and the settings that size it; empty if none was seen."""
    return {"runtime": process.runtime, "sizing": process.sizing} if (process := _heap_holder(case)) else {}


def _full_heap(case: Case, death: Death) -> DownCause | None:
    process, code = _heap_holder(case), death.ended.exit_code
    if process is None or code not in HEAP_EXIT_CODES.get(process.runtime or "", ()):
        return None
    limit_bytes = case.memory_limit_bytes
    cap = heaps.assumed_heap_cap(process, limit_bytes or math.inf)
    peak_bytes = max(run.peak_program_bytes for run in _seen_runs(case))
    if cap is None:
        return None
    if peak_bytes < max(_FULL_HEAP_SHARE * cap.size_bytes, _LEAST_FULL_BYTES) and code != _JVM_EXIT_ON_OOM:
        return None
    source = f"that {cap.setting} sets" if cap.setting else "that it chooses by default"
    under = f", under a limit of {format_bytes(limit_bytes)}" if limit_bytes else ""
    sign = "exits so on an OutOfMemoryError" if code == _JVM_EXIT_ON_OOM else f"had grown to {format_size(peak_bytes)}"
    message = (
        f"Most likely its heap was full: {runtimes.describe(process)} {sign}, with the "
        f"heap cap of {format_size(cap.size_bytes)} {source}{under}. There was no OOM kill."
    )
    if cap.basis == "assumed":
        message += " A variable may set another cap: inspection.enabled would settle that."
    evidence = {"of": "heap", "heap_cap_bytes": cap.size_bytes, "heap_cap_basis": cap.basis}
    advice = _larger_heap(case, process, cap, limit_bytes)
    return DownCause("heap-full", message, advice, evidence | {"limit_bytes": limit_bytes, "program_bytes": peak_bytes})


def _larger_heap(case: Case, process: Process, cap: HeapCap, limit_bytes: int | None) -> Advice:
    if not (limit_bytes and heaps.fills_limit(cap, limit_bytes)):
        setting, text = heaps.larger_heap(process, cap, limit_bytes)
        return Advice("heap", setting, Fix(f"{text} Its last output confirms the cause.", case.logs_command(True)))
    advice = advise(case.view, case.container, case.node, after_memory_harm("heap", limit_bytes, 0.0), False)
    if cap.setting and advice.value and not heaps.fills_limit(cap, advice.value):
        return advice.remarked(heaps.larger_heap(process, cap, advice.value)[1])
    return advice.remarked("Its heap cap must grow with the limit. If it fills that too, look for a leak.")


def ran_out(case: Case, run: SeenRun | None, exit_code: int | None = None) -> DownCause | None:
    """Return the answer if a run was last seen at some limit, or ended by the signal that one sends."""
    if key := _SHORT_OF.get(exit_code or 0):
        return _exhausted(key, f"That signal means that it ran out of {SHORTAGES[key].what}.")
    gauges = [each for each in run.gauges.values() if _is_spent(each, run, case.end_s(run))] if run else []
    # Only the limit on CPU time ends in SIGKILL, and it ends in nothing else.
    gauge = next((each for each in gauges if (each.resource == "cpu-time") == (exit_code == SIGKILL)), None)
    if exit_code != SIGKILL and (full := _full_volume(case, run)):
        return full
    if run and gauge:
        used, limit = (
            format_size(each) if gauge.resource == "address-space" else f"{each}{'s' * (gauge.resource == 'cpu-time')}"
            for each in (gauge.used, gauge.limit)
        )
        what, files = SHORTAGES[gauge.resource].what, run.descriptors if gauge.resource == "descriptors" else None
        message = (
            f"Most likely it ran out of {what}: {gauge.name} last had {used} of the {limit} that its limit allows."
        )
        cure = (
            f"Find the files or sockets that it does not close. If it needs them all: {more_descriptors(files)}"
            if files
            else ""
        )
        return _exhausted(gauge.resource, message, cure)
    if run and (finding := run.shortage) and run.seen_s - run.shortage_s < _FILLING_S and exit_code != SIGKILL:
        key = RUNS_OUT[finding.reason]
        message = f"Most likely it ran out of {SHORTAGES[key].what}: {finding.message}"
        return _exhausted(key, message, finding.fix.text if finding.fix else "")
    return None


def _is_spent(gauge: Gauge, run: SeenRun, end_s: float) -> bool:
    """A program that has long been near a limit lives with that, so it must be at the limit or on its way."""
    is_near = gauge.share >= _FILLING_SHARE or (
        gauge.resource == "cpu-time" and gauge.limit - gauge.used <= _UNSEEN_CPU_S
    )
    return gauge.share >= _FULL_SHARE or (is_near and end_s - run.rose_s[gauge.resource] < _FILLING_S)


def _exhausted(key: str, message: str, cure: str = "") -> DownCause:
    advice = Advice("shortage", f"cure its lack of {key}", Fix(cure or SHORTAGES[key].cure))
    return DownCause("exhausted", message, advice, {"of": key})


def _full_volume(case: Case, run: SeenRun | None) -> DownCause | None:
    """Return the answer if the pod's shared memory is just the size of /dev/shm or of a memory-backed volume."""
    present = case.view.track.sample.memory_shmem_bytes if case.view.track else None
    sizes = [(each.name, each.size_limit_bytes) for each in case.pod.memory_volumes if each.size_limit_bytes]
    least, most = _FULL_VOLUME_SHARES
    for name, size_bytes in (*sizes, (None, _SHM_BYTES)):
        if not any(least <= each / size_bytes <= most for each in (present or 0, run.peak_shared_bytes if run else 0)):
            continue
        size, larger = format_bytes(size_bytes), format_bytes(4 * size_bytes)
        what = f"the memory-backed volume {printable(name)}" if name else "/dev/shm"
        how = (
            "Raise its sizeLimit" if name else "Mount an emptyDir with medium Memory at /dev/shm, and set its sizeLimit"
        )
        fix = Fix(f"{how}, say to {larger}. Its files count as memory, so the memory limit must have room for them.")
        message = f"Most likely {what} is full: it allows {size}, and the pod's shared memory reached that."
        evidence = {"of": "space", "volume": name or "/dev/shm", "limit_bytes": size_bytes}
        return DownCause(
            "volume-full", message, Advice("volume", f"enlarge {printable(name or '/dev/shm')}", fix), evidence
        )
    return None
