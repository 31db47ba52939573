"""What runs in a container. Of environments and command lines, only sizing settings get this far."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct

LanguageRuntime = Literal["python", "jvm", "go", "node", "dotnet", "nginx"]
Role = Literal["master", "worker"]

RUNTIME_INIT = "runc:["  # runc's own process, until it has become the command
_EXEC_AFTER_S = 10.0
_IDLE_CORES = 0.001
_BULK_SHARE = 0.9
_LEAST_SHARE_OF_BUSIEST = 0.02


class Process(Struct, frozen=True, omit_defaults=True):
    pid: int
    started_wall_s: float
    name: str
    thread_count: int
    cpu_cores: float | None = None  # over the inspection's span; None in a plain copy
    busy_threads: int | None = None  # those that did a real share of that work
    run_delay_cores: float | None = None  # runnable but not running, throttled time included, summed over threads
    runtime: LanguageRuntime | None = None
    version: str | None = None  # dotted numbers, as many as are known; Java 8u372 is 8.0.372
    server: str | None = None  # gunicorn, uvicorn, celery and the like
    free_threaded: bool | None = None
    pools: tuple[str, ...] | None = None  # openblas, openmp, mkl; None without the right to read its maps
    sizing: dict[str, str] = {}  # allow-listed variables and flags
    parent_pid: int | None = None
    role: Role | None = None
    heap_cap_bytes: int | None = None  # a JVM's, from its counters or its address space
    privileged: bool = False  # whether all its flags and variables were read, so that one which is absent is unset
    resident_bytes: int | None = None
    lacks_v1_controllers: bool = False  # a JVM's: /proc/cgroups omits one that older JVMs need to find their cgroup
    run_between_sleeps_s: float | None = None  # a Python's: the median of its busy threads, each since it started
    children_cores: float = 0.0  # used by its children that ended during the inspection


class Inspection(Struct, frozen=True, omit_defaults=True, tag="inspection", dict=True):
    """The processes and the runtime that an Inspect found in one cgroup."""

    cgroup_id: int
    span_s: float
    processes: tuple[Process, ...] = ()  # busiest first
    privileged: bool = False  # whether exe, maps and environ were readable
    truncated: bool = False  # there were more cgroups, processes or threads than are looked at
    process_count: int = 0  # those that were left out too

    @cached_property
    def busy_processes(self) -> list[Process]:
        """Return the processes that did a real share of the work. One started by `kubectl exec` is no worker."""
        started = [process for process in self.processes if not process.name.startswith(RUNTIME_INIT)]
        least_cores = least_busy_cores([process.cpu_cores or 0.0 for process in started])
        busy = [process for process in started if (process.cpu_cores or 0.0) >= least_cores]
        if len(busy) < 2 or self.process_count > len(self.processes):  # a parent may have been left out
            return busy
        by_pid = {process.pid: process for process in self.processes}
        entered_s = [_first_ancestor(process, by_pid).started_wall_s for process in busy]
        latest_s = min(entered_s) + _EXEC_AFTER_S
        return [process for process, at_s in zip(busy, entered_s, strict=True) if at_s < latest_s]


def _first_ancestor(process: Process, by_pid: dict[int, Process]) -> Process:
    """Return the process that the container runtime started, and from which this one descends."""
    for _ in by_pid:  # a pid that was reused during the inspection can make a loop
        if (parent := by_pid.get(process.parent_pid or 0)) is None:
            break
        process = parent
    return process


def least_busy_cores(cores: Sequence[float]) -> float:
    """Return the least CPU use at which a thread or process counts as busy; infinite if nothing ran.

    A fixed share would miss a pool of 200 equal threads. So take those that did the bulk, and any that are like them.
    """
    total = sum(cores)
    if total < _IDLE_CORES:
        return float("inf")
    done = last = 0.0
    for last in sorted(cores, reverse=True):
        done += last
        if done >= _BULK_SHARE * total:
            break
    return max(last / 2, _LEAST_SHARE_OF_BUSIEST * max(cores))
