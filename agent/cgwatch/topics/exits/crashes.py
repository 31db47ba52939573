"""Why a program ended by itself: a full heap, a full volume, something that it was refused, or a reason of its own."""

import math

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.process import Process
from cgwatch.model.text import format_bytes, format_size, printable
from cgwatch.recommend.needs import after_memory_harm
from cgwatch.rules import heaps, runtimes
from cgwatch.rules.heaps import MIB, HeapCap
from cgwatch.topics.exits.case import SIGKILL, Case, Death, DownCause
from cgwatch.topics.exits.meter import Exits, SeenRun
from cgwatch.topics.shared.advice import advise
from cgwatch.topics.shared.descriptors import more_descriptors

_SHM_BYTES = 64 * MIB  # what container runtimes give /dev/shm
_FULL_VOLUME_SHARES = (0.97, 1.05)
_FULL_HEAP_SHARE = 0.95
_FULL_DESCRIPTORS_SHARE = 0.8  # at the last reading, some seconds before the exit
_SMALL_HEAP_SHARE = 0.6  # of the limit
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
    if code == SIGKILL:
        probe = "a failed liveness probe, " if spec.liveness_probe else ""
        senders = f"{probe}a shutdown that outlasted its grace period, or another process"
        return DownCause(
            "killed", f"{text} No OOM kill was recorded, so the signal came from {senders}.", case.read_events()
        )
    if code and (found := _full_heap(case, death) or full_volume(case, death.run) or _shortage(death.run)):
        return found._replace(message=f"{text} {found.message}")
    fix = Fix("Read its last output.", case.logs_command(of_last_run=True))
    cause = "failed" if is_final else "crash-loop" if spec.restart_count > 1 or spec.waiting_reason else "crashed"
    return DownCause(cause, f"{text} There was no OOM kill.", Advice("logs", "read its logs", fix))


def _full_heap(case: Case, death: Death) -> DownCause | None:
    exits, code = Exits.of(case.view), death.ended.exit_code
    runs = [run for each in (exits.runs, exits.earlier_runs) if (run := each.get(case.spec.name))]
    process = next((run.process for run in runs if run.process), None)
    if process is None or code not in HEAP_EXIT_CODES.get(process.runtime or "", ()):
        return None
    limit_bytes = (case.spec.status or case.spec.spec).memory_limit_bytes
    cap = heaps.assumed_heap_cap(process, limit_bytes or math.inf)
    peak_bytes = max(run.peak_program_bytes for run in runs)
    if cap is None or (peak_bytes < _FULL_HEAP_SHARE * cap.size_bytes and code != _JVM_EXIT_ON_OOM):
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
    evidence = {"runtime": process.runtime, "heap_cap_bytes": cap.size_bytes, "heap_cap_basis": cap.basis}
    advice = _larger_heap(case, process, cap, limit_bytes)
    return DownCause("heap-full", message, advice, evidence | {"limit_bytes": limit_bytes, "program_bytes": peak_bytes})


def _larger_heap(case: Case, process: Process, cap: HeapCap, limit_bytes: int | None) -> Advice:
    share, leak = heaps.fitting_share(process), "If it fills that too, look for a leak."
    if limit_bytes and cap.size_bytes > _SMALL_HEAP_SHARE * limit_bytes:
        advice = advise(case.view, case.container, case.node, after_memory_harm("heap", limit_bytes, 0.0), False)
        setting = heaps.heap_setting(process, share, advice.value or limit_bytes)
        return advice.remarked(f"{heaps.change_text(process, cap, setting)} {leak}" if cap.setting else leak)
    room_bytes = limit_bytes or 2 * cap.size_bytes / share
    setting = heaps.heap_setting(process, share, room_bytes, sees_limit=limit_bytes is not None)
    text = f"{heaps.change_text(process, cap, setting)} {leak} Its last output confirms the cause."
    return Advice("heap", setting, Fix(text, case.logs_command(of_last_run=True)))


def full_volume(case: Case, run: SeenRun | None) -> DownCause | None:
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
        evidence = {"volume": name or "/dev/shm", "limit_bytes": size_bytes}
        return DownCause(
            "volume-full", message, Advice("volume", f"enlarge {printable(name or '/dev/shm')}", fix), evidence
        )
    return None


def _shortage(run: SeenRun | None) -> DownCause | None:
    if run and not run.shortage and (files := run.descriptors) and files.share >= _FULL_DESCRIPTORS_SHARE:
        message = (
            f"Most likely it ran out of descriptors: {files.name} last had {files.count} of the {files.limit} open "
            "files that its limit allows."
        )
        fix = Fix(f"Find the files or sockets that it does not close. If it needs them all: {more_descriptors(files)}")
        return DownCause("exhausted", message, Advice("descriptors", "find the leak, or raise the limit", fix))
    if run is None or (finding := run.shortage) is None:
        return None
    advice = Advice("shortage", f"cure {finding.reason}", finding.fix) if finding.fix else None
    return DownCause(
        "exhausted", f"In that run it had {finding.reason}: {finding.message}", advice, {"of": finding.reason}
    )
