"""CPU time of processes and of their threads, read twice."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cgwatch.kernel.proc_formats import USER_HZ
from cgwatch.kernel.processes import procfs

MAX_THREADS = 4096  # for one cgroup
_TICK_S = 1 / USER_HZ
_PSUTIL_LOCK = threading.Lock()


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


class Usage(NamedTuple):
    cpu_cores: float
    thread_cores: dict[int, float]
    run_delay_cores: float | None


@contextmanager
def _psutil_under(proc: Path) -> Iterator[None]:
    """psutil's proc root is a global."""
    import psutil

    with _PSUTIL_LOCK:
        before, psutil.PROCFS_PATH = psutil.PROCFS_PATH, str(proc)
        try:
            yield
        finally:
            psutil.PROCFS_PATH = before


def read_processes(proc: Path, pids: Sequence[int]) -> dict[int, ProcessTimes]:
    """Those that are still there, without their threads."""
    if sys.platform != "linux" or not pids:
        return {}  # elsewhere psutil ignores the proc root, and would describe this machine
    import psutil

    readings = {}
    with _psutil_under(proc):
        for pid in pids:
            try:
                process = psutil.Process(pid)
                with process.oneshot():
                    times, thread_count = process.cpu_times(), process.num_threads()
                    # A zombie leader with threads left is a live process whose main thread has ended.
                    if process.status() != psutil.STATUS_ZOMBIE or thread_count > 1:
                        cpu_s, started_s = times.user + times.system, process.create_time()
                        readings[pid] = ProcessTimes(
                            pid, process.ppid(), started_s, thread_count, cpu_s, time.monotonic()
                        )
                        readings[pid].resident_bytes = process.memory_info().rss
            except (psutil.Error, OSError, ValueError, IndexError, RuntimeError):
                continue  # gone, hidden, or cut short in a copy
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
        run_ns, delay_ns, slices = map(int, (procfs.read_bytes(f"{task}/schedstat") or b"0 0 0").split())
        if slices:
            return ThreadTimes(run_ns / 1e9, delay_ns / 1e9)
        # A kernel without scheduler statistics has only ticks.
        fields = (procfs.read_bytes(f"{task}/stat") or b"").rpartition(b")")[2].split()
        return ThreadTimes((int(fields[11]) + int(fields[12])) * _TICK_S, None)
    except (ValueError, IndexError):
        return None


def usage_between(before: ProcessTimes | None, after: ProcessTimes, began_s: float) -> Usage:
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
    return Usage(cpu_cores, thread_cores, sum(delays_s) / span_s if delays_s else None)
