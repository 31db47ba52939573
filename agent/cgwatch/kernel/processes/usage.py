"""CPU time of processes and of their threads, read twice."""

import mmap
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cgwatch.kernel.files import find_number, read_bytes
from cgwatch.kernel.host import boot_wall_s
from cgwatch.kernel.proc_formats import USER_HZ, parse_stat
from cgwatch.kernel.processes import procfs

MAX_THREADS = 4096  # for one cgroup
_TICK_S = 1 / USER_HZ


class ThreadTimes(NamedTuple):
    run_s: float
    delay_s: float | None


@dataclass(slots=True)
class ProcessTimes:
    pid: int
    parent_pid: int
    started_wall_s: float
    thread_count: int
    cpu_s: float
    at_s: float
    threads: dict[int, ThreadTimes] = field(default_factory=dict)
    all_threads: bool = False
    resident_bytes: int | None = None
    children_cpu_s: float = 0.0


class ProcessUsage(NamedTuple):
    cpu_cores: float
    thread_cores: dict[int, float]
    run_delay_cores: float | None
    children_cores: float


def read_processes(proc: Path, pids: Sequence[int]) -> dict[int, ProcessTimes]:
    """Return the times of the processes that are still there, without those of their threads."""
    if not pids or (booted_wall_s := boot_wall_s(proc)) is None:
        return {}
    readings = {}
    for pid in pids:
        stat = parse_stat(read_bytes(f"{proc}/{pid}/stat"))
        # A zombie leader with threads left is a live process whose main thread has ended.
        if stat and (not stat.is_zombie or stat.thread_count > 1):
            started_wall_s = booted_wall_s + stat.started_s
            reading = ProcessTimes(
                pid, stat.parent_pid, started_wall_s, stat.thread_count, stat.cpu_s, time.monotonic()
            )
            pages = find_number(r"^\d+ (\d+) ", f"{proc}/{pid}/statm")
            reading.resident_bytes = pages and pages * mmap.PAGESIZE
            reading.children_cpu_s = stat.children_cpu_s
            readings[pid] = reading
    return readings


def read_threads(proc: Path, readings: dict[int, ProcessTimes], order: Sequence[int]) -> None:
    """Add the threads' times, for as many processes in this order as the budget allows."""
    budget = MAX_THREADS
    for reading in (readings[pid] for pid in order if pid in readings):
        tasks = proc / str(reading.pid) / "task"
        thread_ids = procfs.list_numbered(tasks, budget + 1)
        reading.all_threads = len(thread_ids) <= budget
        for thread_id in thread_ids[:budget]:
            if times := _read_thread(f"{tasks}/{thread_id}"):
                reading.threads[thread_id] = times
        budget = max(0, budget - len(thread_ids))


def _read_thread(task: str) -> ThreadTimes | None:
    try:
        run_ns, delay_ns, slices = map(int, (read_bytes(f"{task}/schedstat") or b"0 0 0").split())
    except ValueError:
        return None
    if slices:
        return ThreadTimes(run_ns / 1e9, delay_ns / 1e9)
    stat = parse_stat(read_bytes(f"{task}/stat"))  # a kernel without scheduler statistics has only ticks
    return ThreadTimes(stat.cpu_s, None) if stat else None


def usage_between(before: ProcessTimes | None, after: ProcessTimes, began_s: float) -> ProcessUsage:
    """A process that was not there before, or whose pid another had, used all its time since `began_s`."""
    # The start time alone would not tell: it moves when the clock is stepped.
    if before is None or (before.started_wall_s != after.started_wall_s and after.cpu_s < before.cpu_s):
        before = ProcessTimes(after.pid, 0, 0.0, 0, 0.0, began_s, all_threads=True)
    span_s = max(after.at_s - before.at_s, _TICK_S)
    unborn = ThreadTimes(0.0, 0.0) if before.all_threads else None
    thread_cores: dict[int, float] = {}
    delays_s: list[float] = []
    for thread_id, now in after.threads.items():
        if then := before.threads.get(thread_id, unborn):
            thread_cores[thread_id] = max(0.0, now.run_s - then.run_s) / span_s
            if now.delay_s is not None:
                delays_s.append(max(0.0, now.delay_s - (then.delay_s or 0.0)))
    # Threads are exact to the nanosecond, but only the process's ticks count those that ended or were left out.
    rounding_s = 2 * _TICK_S if before.all_threads and after.all_threads else 0.0
    cpu_cores = max(sum(thread_cores.values()), (after.cpu_s - before.cpu_s - rounding_s) / span_s, 0.0)
    children_cores = max(0.0, after.children_cpu_s - before.children_cpu_s) / span_s
    return ProcessUsage(cpu_cores, thread_cores, sum(delays_s) / span_s if delays_s else None, children_cores)
