"""Threads and workers that stayed behind a new CPU limit."""

import math
from collections.abc import Iterator

from cgwatch.model.finding import Finding, Fix
from cgwatch.model.process import Inspection, Process
from cgwatch.model.text import counted
from cgwatch.model.view import NodeView
from cgwatch.recommend import change
from cgwatch.rules import runtimes
from cgwatch.rules.runtimes import Knob
from cgwatch.topics.resize.runtime.landed import LandedResize


def pool_findings(
    resize: LandedResize, processes: list[Process], inspection: Inspection, node: NodeView
) -> Iterator[Finding | None]:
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


def _fixed_count(resize: LandedResize, process: Process, knob: Knob, before: float, cause: str) -> Finding | None:
    """Return a finding if a count of threads or workers suited the old limit and does not suit the new one."""
    current = knob.current or 0
    too_few = before < resize.limit and math.floor(before) <= current < min(knob.count, math.floor(resize.limit))
    too_many = knob.count < current <= runtimes.pool_size(before)
    # libuv's pool serves file I/O, and is not sized by CPUs.
    if not (too_few or too_many) or knob.name == "UV_THREADPOOL_SIZE":
        return None
    has = f"runs {counted(current, 'worker')}" if cause == "workers" else f"has {knob.name}={current}"
    fix = Fix(f"Set {knob.text} and restart it.")
    if knob.env and not knob.append:
        fix = change.environment(resize.view, resize.container, knob.env)
    if process.runtime == "go" and runtimes.sees_v2_limits(process):
        fix = fix.remarked("Or unset it: this version of Go follows the limit by itself.")
    message = f"{resize.describe(resize.seen_limit)}, but {runtimes.describe(process)} still {has}."
    return resize.found(process, cause, "info", message, fix, **_evidence(resize), setting=knob.name, count=current)


def _counted_at_start(resize: LandedResize, process: Process) -> Finding | None:
    if process.runtime == "go" and "automaxprocs" in process.sizing:
        keeps = "the GOMAXPROCS that automaxprocs set"
    elif process.runtime in ("jvm", "dotnet") and runtimes.sees_v2_limits(process) is not False:
        keeps = "the collector and thread pools that it sized"
    else:
        return None
    if resize.start_limit(process) is None:
        return None
    message = f"{resize.describe(resize.seen_limit)}, but {runtimes.describe(process)} keeps {keeps} at its start."
    return resize.found(process, "threads", "info", message, resize.restart_fix(process), **_evidence(resize))


def _evidence(resize: LandedResize) -> dict[str, object]:
    start_cores = None if math.isinf(resize.seen_limit) else resize.seen_limit
    return {"start_limit_cores": start_cores, "limit_cores": resize.limit}
