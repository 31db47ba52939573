"""Turns what is known of processes into the model's Process, which is safe to show."""

import statistics
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from cgwatch.kernel.processes import procfs
from cgwatch.kernel.processes.evidence import gather
from cgwatch.kernel.processes.inside import Inside
from cgwatch.kernel.processes.installed import Installations
from cgwatch.kernel.processes.recognize import native_pools, recognize
from cgwatch.kernel.processes.sizing import read_sizing
from cgwatch.kernel.processes.usage import ProcessTimes, ProcessUsage
from cgwatch.kernel.survey.tree import v1_controller_rows
from cgwatch.model.process import Process, least_busy_cores
from cgwatch.model.text import printable


def describe_all(proc: Path, measured: Iterable[tuple[ProcessTimes, ProcessUsage | None]]) -> list[Process]:
    installations = Installations()
    processes: list[Process] = []
    commands: dict[int, int] = {}
    for reading, usage in measured:
        directory = proc / str(reading.pid)
        if described := _describe(directory, reading, installations):
            process, commands[reading.pid] = described
            if process.runtime == "jvm" and _lacks_v1_controllers(proc):
                process = replace(process, lacks_v1_controllers=True)
            processes.append(_with_usage(directory, process, reading, usage) if usage else process)
    return _with_roles(processes, commands)


def _describe(directory: Path, reading: ProcessTimes, installations: Installations) -> tuple[Process, int] | None:
    """The process, and a hash of its command line."""
    evidence = gather(directory)
    if evidence is None:
        return None
    identity = recognize(evidence)
    installed = installations.look(identity, evidence, Inside(directory))
    given = read_sizing(installed.runtime, identity.server, evidence.arguments, evidence.environment)
    process = Process(
        pid=reading.pid,
        started_wall_s=reading.started_wall_s,
        name=printable(evidence.name),
        thread_count=reading.thread_count,
        runtime=installed.runtime,
        version=installed.version or identity.version,
        server=identity.server,
        free_threaded=installed.free_threaded if identity.free_threaded is None else identity.free_threaded,
        pools=native_pools(evidence),
        # A JVM's own list has the flags from files too. A Go program's has defaults, which the environment overrides.
        sizing=given | installed.sizing if installed.runtime == "jvm" else installed.sizing | given,
        parent_pid=reading.parent_pid,
        role=identity.role,
        resident_bytes=reading.resident_bytes,
        heap_cap_bytes=installed.heap_cap_bytes,
        privileged=evidence.whole_environment and (installed.all_flags or not identity.hides_flags),
    )
    helper = any("multiprocessing.resource_tracker" in word for word in evidence.arguments[:8])
    return process, 0 if helper else hash(tuple(evidence.arguments))


def _lacks_v1_controllers(proc: Path) -> bool:
    """From Linux 6.12, /proc/cgroups lists only the controllers that were also built for cgroup v1."""
    rows = v1_controller_rows(proc)
    return bool(rows) and not rows.keys() >= {"cpuset", "memory"}


def _with_usage(directory: Path, process: Process, reading: ProcessTimes, usage: ProcessUsage) -> Process:
    least_cores = least_busy_cores(list(usage.thread_cores.values()))
    busy = [thread_id for thread_id, cores in usage.thread_cores.items() if cores >= least_cores]
    if process.runtime == "python" and len(busy) > 1:
        process = replace(process, run_between_sleeps_s=_run_between_sleeps_s(directory, reading, busy))
    return replace(
        process,
        cpu_cores=round(usage.cpu_cores, 4),
        busy_threads=len(busy) if usage.thread_cores else None,
        children_cores=round(usage.children_cores, 4),
        run_delay_cores=None if usage.run_delay_cores is None else round(usage.run_delay_cores, 4),
    )


def _run_between_sleeps_s(directory: Path, reading: ProcessTimes, thread_ids: list[int]) -> float | None:
    """The CPU time that a typical one of these threads uses before it sleeps; None if that cannot be read."""
    runs_s = []
    for thread_id in thread_ids:
        sleeps = procfs.read_status(directory / "task" / str(thread_id)).get("voluntary_ctxt_switches", "")
        if sleeps.isdecimal():
            runs_s.append(reading.threads[thread_id].run_s / (1 + int(sleeps)))
    return round(statistics.median(runs_s), 6) if runs_s else None


def _with_roles(processes: list[Process], commands: dict[int, int]) -> list[Process]:
    """A worker is a child that runs its parent's program: forked, or started by a server or by Node's cluster."""
    by_pid = {process.pid: process for process in processes}
    for child in sorted(processes, key=lambda process: (process.started_wall_s, process.pid)):
        parent = by_pid.get(child.parent_pid or 0)
        if parent is None or child.runtime is None or child.runtime != parent.runtime or not commands[child.pid]:
            continue
        same_server = child.server is not None and child.server == parent.server and child.runtime != "nginx"
        if child.role == "worker" or same_server or commands[child.pid] == commands[parent.pid]:
            by_pid[child.pid] = replace(child, role="worker", server=child.server or parent.server)
            by_pid[parent.pid] = replace(parent, role="master")
    return list(by_pid.values())
