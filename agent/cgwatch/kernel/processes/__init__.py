"""Looks at the processes in containers."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cgwatch.kernel.layout import Layout
from cgwatch.kernel.processes.describe import describe_all
from cgwatch.kernel.processes.members import Members, find_members
from cgwatch.kernel.processes.usage import ProcessTimes, ProcessUsage, read_processes, read_threads, usage_between
from cgwatch.model.process import Inspection

SPAN_S = 1.0
MAX_DESCRIBED = 256


class _Look(NamedTuple):
    at_s: float
    members: Members
    readings: dict[int, ProcessTimes]
    order: list[int]  # in which their threads were read


def inspect_cgroups(layout: Layout, directories: Mapping[int, Path], span_s: float = SPAN_S) -> list[Inspection]:
    """One Inspection per cgroup id, all over the same span. Runs on a worker thread; on a copy it does not wait."""
    proc = layout.proc
    before: dict[int, _Look] = {}
    if layout.live:
        before = {cgroup_id: _look(proc, directory) for cgroup_id, directory in directories.items()}
        if any(look.readings for look in before.values()):
            time.sleep(span_s)
    after = {cgroup_id: _look(proc, path, before.get(cgroup_id)) for cgroup_id, path in directories.items()}
    return [_inspection(proc, cgroup_id, before.get(cgroup_id), look) for cgroup_id, look in after.items()]


def _look(proc: Path, directory: Path, earlier: _Look | None = None) -> _Look:
    at_s = time.monotonic()
    members = find_members(directory, proc)
    readings = read_processes(proc, members.pids)
    # If not all threads can be read, then those of the processes that have worked most, and the same ones both times.
    order = sorted(readings, key=lambda pid: -readings[pid].cpu_s)
    if earlier:
        order = list(dict.fromkeys([*earlier.order, *order]))
    read_threads(proc, readings, order)
    return _Look(at_s, members, readings, order)


def _inspection(proc: Path, cgroup_id: int, before: _Look | None, after: _Look) -> Inspection:
    measured = [(reading, _usage(before, reading)) for reading in after.readings.values()]
    measured.sort(key=lambda pair: (-pair[1].cpu_cores if pair[1] else 0.0, pair[0].pid))
    processes = describe_all(proc, measured[:MAX_DESCRIBED])
    threads_left_out = not all(reading.all_threads for reading in after.readings.values())
    return Inspection(
        cgroup_id=cgroup_id,
        span_s=round(after.at_s - before.at_s, 3) if before else 0.0,
        processes=tuple(processes),
        privileged=any(process.pools is not None for process in processes),
        truncated=after.members.truncated or threads_left_out or len(measured) > MAX_DESCRIBED,
        process_count=after.members.total,
    )


def _usage(before: _Look | None, reading: ProcessTimes) -> ProcessUsage | None:
    if before is None:
        return None
    earlier = before.readings.get(reading.pid)
    # An old process that the first look missed, or that was moved here, would bring its whole past into the span.
    if earlier is None and reading.started_wall_s < time.time() - (time.monotonic() - before.at_s) - 1.5:
        return None
    return usage_between(earlier, reading, before.at_s)
