"""What each language runtime makes of a CPU limit, and the settings that size its pools."""

import math
import re
from dataclasses import dataclass, replace

from cgwatch.model.process import Inspection, Process

NAMES = {"python": "CPython", "jvm": "JVM", "go": "Go", "node": "Node.js", "dotnet": ".NET", "nginx": "nginx"}
POOL_NAMES = {"openblas": "OpenBLAS", "openmp": "OpenMP", "mkl": "MKL"}
_POOL_VARIABLES = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS", "openmp": "OMP_NUM_THREADS"}
_WORKER_FLAGS = {
    **dict.fromkeys(("gunicorn", "uvicorn", "hypercorn", "granian"), "--workers"),
    "celery": "--concurrency",
    "uwsgi": "--processes",
}
# Before 25 a JVM finds no cgroup unless /proc/cgroups lists cpuset and memory (JDK-8346874). These are the last updates
# known to lack the fix; vendors have taken it into later ones at different times.
_JDKS_THAT_NEED_V1_CONTROLLERS = {"8": (8, 0, 482), "11": (11, 0, 30), "17": (17, 0, 17), "21": (21, 0, 9)}


@dataclass(frozen=True, slots=True)
class Knob:
    """A setting that sizes a pool, with the value to give it."""

    name: str
    value: str
    env: dict[str, str]  # empty if it is a flag or a line of configuration
    text: str  # as people write it
    count: int
    current: int | None = None  # what it is set to, or the workers that run
    append: bool = False  # the variable may hold other options, which must stay


def main_process(inspection: Inspection) -> Process | None:
    """The busiest process of a known runtime, unless others do the work; then the busiest of all."""
    candidates = inspection.busy_processes or inspection.processes
    return max(candidates, key=lambda each: (each.runtime is not None, each.cpu_cores or 0.0), default=None)


def workers(inspection: Inspection) -> list[Process]:
    return [process for process in inspection.processes if process.role == "worker"]


def describe(process: Process) -> str:
    """CPython 3.11 (gunicorn), JVM 8u372; the process's name if its runtime is unknown."""
    if process.runtime is None:
        return process.name
    version = process.version or ""
    if process.runtime == "jvm":
        version = re.sub(r"^([5-8])\.0\.", r"\1u", version)
    notes = ["free-threaded" if process.free_threaded else None, None if process.server == "nginx" else process.server]
    note = ", ".join(filter(None, notes))
    return " ".join(filter(None, (NAMES[process.runtime], version, note and f"({note})")))


def version_at_least(process: Process, *least: int) -> bool | None:
    """None if the version is unknown, or known too roughly to tell."""
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4})*", process.version or ""):
        return None
    known = tuple(int(part) for part in (process.version or "").split("."))
    if len(known) < len(least) and known == least[: len(known)]:
        return None
    return known >= least


def sees_v2_limits(process: Process) -> bool | None:
    """Whether this version sizes itself from the limits of cgroup v2."""
    match process.runtime:
        case "python" | "nginx":
            return False
        case "jvm":
            major = (process.version or "").partition(".")[0]
            first_update = 345 if "OpenJ9" in process.sizing else 372
            sees = version_at_least(process, *{"8": (8, 0, first_update), "11": (11, 0, 16)}.get(major, (15,)))
            if sees is False or not process.lacks_v1_controllers or "OpenJ9" in process.sizing:
                return sees
            if version_at_least(process, 25):
                return True
            unfixed = _JDKS_THAT_NEED_V1_CONTROLLERS.get(major)
            if unfixed is None:
                return False if major else None
            return False if version_at_least(process, *unfixed[:2], unfixed[2] + 1) is False else None
        case "go":
            return False if process.sizing.get("containermaxprocs") == "0" else version_at_least(process, 1, 25)
        case "node":
            return version_at_least(process, 20, 3)
        case "dotnet":
            return version_at_least(process, 5)
    return None


def ignores_limits(process: Process, cgroup_version: int) -> bool:
    """Whether a runtime that is meant to size itself to its limits is known to size itself to the node here."""
    if process.sizing.get("-XX:UseContainerSupport") == "0":
        return True
    return cgroup_version == 2 and process.runtime in ("jvm", "node", "dotnet") and sees_v2_limits(process) is False


def follows_cpu_changes(process: Process) -> bool | None:
    """Whether its parallelism follows a CPU limit that changes while it runs. Only Go's can."""
    if process.runtime != "go":
        return None if process.runtime is None else False
    sizing = process.sizing
    if "GOMAXPROCS" in sizing or "automaxprocs" in sizing or sizing.get("updatemaxprocs") == "0":
        return False
    sees = sees_v2_limits(process)
    return None if sees and not process.privileged else sees


def awareness(process: Process, cgroup_version: int) -> str | None:
    """One sentence on what this runtime makes of a CPU limit; None where that is unknown."""
    sees = sees_v2_limits(process)
    if cgroup_version == 1 and process.runtime in ("jvm", "dotnet", "node") and not sees:
        return None  # they read the limits of v1 long before those of v2
    if sees is None:
        return None
    name, follows = describe(process), follows_cpu_changes(process)
    if not sees:
        return f"{name} does not read the CPU limit: unless told otherwise, it counts the node's CPUs."
    if follows is None:
        return None
    if follows:
        return f"{name} reads the CPU limit, and follows a change in place."
    if process.runtime == "go":
        return f"{name} could follow the CPU limit, but its GOMAXPROCS is fixed."
    return f"{name} sizes itself at its start, so a limit changed in place does not resize its pools."


def holds_gil(process: Process) -> bool | None:
    """A free-threaded build counts as without, though importing an unprepared extension brings the lock back."""
    if process.runtime != "python":
        return None if process.runtime is None else False
    if process.sizing.get("-X gil", process.sizing.get("PYTHON_GIL")) == "1":
        return True
    return None if process.free_threaded is None else not process.free_threaded


def pool_size(cores: float) -> int:
    """The threads or workers that can use all of a limit."""
    return max(1, math.ceil(round(cores, 3)))


def thread_setting(process: Process, cores: float) -> Knob | None:
    """The setting that fits this process's threads to so many cores."""
    count = pool_size(cores)
    match process.runtime:
        case "jvm":
            name = "-XX:ActiveProcessorCount"
            flag = f"{name}={count}"
            return Knob(name, str(count), {"JAVA_TOOL_OPTIONS": flag}, flag, count, _number(process, name), append=True)
        case "go":
            return _variables(process, count, "GOMAXPROCS")
        case "node":
            return _variables(process, count, "UV_THREADPOOL_SIZE")
        case "dotnet":
            return _variables(process, count, "DOTNET_PROCESSOR_COUNT")
    if process.pools or (process.runtime == "python" and process.pools is None and not process.free_threaded):
        # All three libraries obey OpenMP's variable, unless their own is set. They spin, so round down.
        own = [name for name in _POOL_VARIABLES.values() if name in process.sizing or not process.privileged]
        return _variables(process, max(1, math.floor(round(cores, 3))), *dict.fromkeys(["OMP_NUM_THREADS", *own]))
    if process.runtime == "python" and version_at_least(process, 3, 13):
        return _variables(process, count, "PYTHON_CPU_COUNT")
    return None


def worker_setting(inspection: Inspection, cores: float) -> Knob | None:
    """The setting that fits the number of worker processes to so many cores."""
    running = workers(inspection)
    if not running:
        return None
    count, worker = pool_size(cores), running[0]
    master = next((process for process in inspection.processes if process.pid == worker.parent_pid), worker)
    current = sum(each.parent_pid == worker.parent_pid for each in running)
    flag = _WORKER_FLAGS.get(master.server or "")
    if worker.runtime == "nginx":
        return Knob("worker_processes", str(count), {}, f"worker_processes {count};", count, current)
    # The variable is only a default: it does nothing against a flag or a configuration file.
    if "WEB_CONCURRENCY" in master.sizing and flag not in master.sizing and flag in ("--workers", None):
        return replace(_variables(master, count, "WEB_CONCURRENCY"), current=current)
    if flag:
        return Knob(flag, str(count), {}, f"{flag} {count}", count, current)
    if worker.runtime == "python" and version_at_least(worker, 3, 13):
        return replace(_variables(master, count, "PYTHON_CPU_COUNT"), current=current)
    return None


def _variables(process: Process, count: int, *names: str) -> Knob:
    env = dict.fromkeys(names, str(count))
    current = next((number for name in reversed(names) if (number := _number(process, name))), None)
    return Knob(names[0], str(count), env, " ".join(f"{name}={count}" for name in names), count, current)


def _number(process: Process, name: str) -> int | None:
    value = process.sizing.get(name, "")
    return (int(value) or None) if value.isdecimal() else None


def node_sized_pools(inspection: Inspection) -> list[str]:
    """The pools that take their size from the whole node when the container has no CPU limit."""
    pools: list[str] = []
    for process in inspection.processes:
        sizing = process.sizing
        if process.runtime == "jvm" and "-XX:ActiveProcessorCount" not in sizing:
            pools.append("the JVM's collector, compiler and fork-join threads")
        elif process.runtime == "go" and "GOMAXPROCS" not in sizing:
            pools.append("Go's GOMAXPROCS")
        elif process.runtime == "dotnet" and "DOTNET_PROCESSOR_COUNT" not in sizing:
            pools.append(".NET's thread pool and server GC heaps")
        elif process.runtime == "nginx":
            pools.append("nginx's workers, under `worker_processes auto`")
        elif process.server == "celery" and process.role == "master" and "--concurrency" not in sizing:
            pools.append("Celery's workers")
        for pool in process.pools or ():
            if pool in POOL_NAMES and _POOL_VARIABLES[pool] not in sizing and "OMP_NUM_THREADS" not in sizing:
                pools.append(f"{POOL_NAMES[pool]}'s threads")
    return list(dict.fromkeys(pools))


def inspection_would_add(inspection: Inspection) -> str | None:
    """One sentence on what the default privilege cannot read."""
    process = main_process(inspection)
    if inspection.privileged or process is None:
        return None
    hidden = {
        "python": "the Python version, its native thread pools and the variables that size them",
        "jvm": "the JVM's version, its real heap cap and the flags in JAVA_TOOL_OPTIONS",
        "go": "the Go version, and whether GOMAXPROCS is set",
        "node": "the Node.js version and the flags in NODE_OPTIONS",
        "dotnet": "the .NET version and its DOTNET_ variables",
        "nginx": "the nginx version",
    }.get(process.runtime or "", "the program's native thread pools and the variables that size them")
    return f"With inspection.enabled, or as root, cgwatch would also read {hidden}."
