"""What a container's processes add to the counters: whose parallelism it is, and whether the GIL caps it."""

from collections import Counter

from cgwatch.model.diagnosis import Advice
from cgwatch.model.finding import Fix
from cgwatch.model.process import Inspection, Process
from cgwatch.model.text import counted, format_cores, format_share
from cgwatch.model.view import ContainerView
from cgwatch.recommend import change
from cgwatch.rules import runtimes
from cgwatch.topics.cpu.case import Attribution, CpuCase, ThrottlingCause
from cgwatch.topics.shared.cpu_window import CpuMeter, CpuWindow
from cgwatch.topics.shared.queueing import busy_thread_count

ONE_CORE = (0.85, 1.15)
_SWITCH_INTERVAL_S = 0.005  # CPython's default
_WAKING_ALLOWANCE = 3  # waking costs CPU time too, and a waiter that finds no free CPU wakes less often
_THREADS_OVER_WORKERS = 1.5
_SERIAL_CPUS = 1.4
_POOL_ASLEEP_SHARE = 0.2
_MOST_TELLING_THROTTLE = 0.8  # above it, too little time is left to tell a pool from threads that wait for the GIL


def busy_process_count(container: ContainerView) -> int:
    return len(container.inspection.busy_processes) if container.inspection else 0


def oversized_pool(case: CpuCase, cpus: float, fitting: int) -> Attribution:
    """It runs on more CPUs at once than its limit pays for. Are those processes or threads?"""
    period_ms = case.period_s * 1000
    effect = (
        f"on {cpus:.1f} CPUs at once, which uses up its limit of {format_cores(case.limit_cores)} "
        f"in the first {case.limit_cores / cpus * period_ms:.0f} ms of every {period_ms:g} ms"
    )
    inspection, thread_count = case.container.inspection, busy_thread_count(case.container)
    if inspection is None or thread_count is None:
        why = "its processes have not been seen at work" if inspection else "its processes have not been inspected yet"
        return Attribution(
            reason="CPUThrottled",
            message=f"It runs {effect}. These may be workers or threads: {why}.",
            evidence={"level": "container"},
            advise=lambda: _pool_advice(case, None, "workers or threads", fitting, cpus),
            needs_inspection=True,
        )
    busy = inspection.busy_processes
    main = runtimes.main_process(inspection) or busy[0]
    cause: ThrottlingCause
    if len(busy) > fitting and cpus < _THREADS_OVER_WORKERS * len(busy):
        cause, noun = "too-many-workers", "workers"
        knob, size = runtimes.worker_setting(inspection, case.limit_cores), fitting
        who = f"{counted(len(busy), 'busy process')}{_of(main)} run"
        remark = " Each has a GIL of its own." if _has_gil(main) else ""
    else:
        cause, noun = "too-many-threads", "threads"
        # Every worker has a pool of its own, so they share the limit.
        knob, size = runtimes.thread_setting(main, case.limit_cores / len(busy)), max(1, fitting // len(busy))
        who = f"{thread_count} busy threads{_of(main)} run"
        remark = _beyond_the_gil(main, inspection)
    return Attribution(
        reason="CPUThrottled",
        cause=cause,
        message=f"{who} {effect}.{remark}",
        evidence={"level": "container"},
        advise=lambda: _pool_advice(case, knob, noun, size, cpus),
    )


def _has_gil(process: Process) -> bool:
    """An interpreter whose build cannot be read is taken for the usual one."""
    return process.runtime == "python" and runtimes.holds_gil(process) is not False


def _of(process: Process) -> str:
    return f" of {runtimes.describe(process)}" if process.runtime else ""


def _beyond_the_gil(process: Process, inspection: Inspection) -> str:
    if process.runtime != "python":
        return ""
    if not _has_gil(process):
        return " This is a free-threaded build, so no GIL holds them to one core."
    if process.pools:
        names = " or ".join(runtimes.POOL_NAMES.get(pool, pool) for pool in process.pools)
        return f" The GIL does not hold the threads of {names}."
    missing = runtimes.inspection_would_add(inspection)
    return " The GIL would hold Python code to one core, so this is native code, such as OpenBLAS or OpenMP." + (
        f" {missing}" if missing else ""
    )


def _pool_advice(case: CpuCase, knob: runtimes.Knob | None, noun: str, size: int, cpus: float) -> Advice:
    other_way = f"If it needs all of them, raise the limit to {round(cpus)}."
    if knob is None:
        text = f"Cut its busy {noun} to {size}. {other_way}"
        return Advice("pool", f"cut {noun} to {size}", Fix(text))
    if knob.env and not knob.append:
        fix = change.environment(case.pod, case.container, knob.env)
    elif knob.env:  # no command: a patch would replace whatever else the variable holds
        fix = Fix(f"Add {knob.text} to {', '.join(knob.env)} and restart it.")
    else:
        fix = Fix(f"Start it with `{knob.text}`.")
    return Advice("pool", knob.text, fix.remarked(other_way))


def lone_interpreter(container: ContainerView) -> Process | None:
    """The one Python process with a GIL that does the container's work, if that is what runs there."""
    if container.inspection is None:
        return None
    busy = container.inspection.busy_processes
    if len(busy) == 1 and _has_gil(busy[0]):
        return busy[0]
    return None


def takes_turns_at_gil(container: ContainerView) -> bool:
    """Whether its busy threads are one interpreter's, and wait for each other.

    Each waiter wakes once a switch interval to ask for the GIL, so n threads sleep n times for each interval of work.
    They wake in a stall too, each on a CPU of its own, and the throttled time then looks like that of a pool.
    """
    interpreter, threads = lone_interpreter(container), busy_thread_count(container)
    if interpreter is None or interpreter.run_between_sleeps_s is None or threads is None:
        return False
    return interpreter.run_between_sleeps_s <= _WAKING_ALLOWANCE * _SWITCH_INTERVAL_S / threads


def python_remark(case: CpuCase) -> str:
    if case.limit_cores < 1 and lone_interpreter(case.container):
        return " One Python interpreter can use a whole core and, with the GIL, no more."
    return ""


def is_flat_at_one_core(case: CpuCase, parts: int) -> bool:
    low, high = ONE_CORE

    def is_near(window: CpuWindow) -> bool:
        return low - (window.waiting_share or 0.0) <= window.use_cores <= high

    return is_near(case.window) and all(map(is_near, CpuMeter.of(case.container).parts(case.window, parts)))


def is_serial(case: CpuCase) -> bool:
    """Whether it does one thing at a time, though threads that wake and wait are throttled on other CPUs."""
    if case.window.use_cores > 1:
        return False
    if (case.window.parallelism or 1.0) > _SERIAL_CPUS:
        return takes_turns_at_gil(case.container)
    return busy_thread_count(case.container) == 1 or lone_interpreter(case.container) is not None


def runnable_share(container: ContainerView) -> float:
    """The part of the time in which, when inspected, it was running or waiting to."""
    processes = container.inspection.processes if container.inspection else ()
    return sum((each.cpu_cores or 0.0) + (each.run_delay_cores or 0.0) for each in processes)


def always_runnable_cpus(case: CpuCase) -> float:
    """The CPUs that its busy threads would take on a quiet node, if all of them wanted one all the time; else 0.

    Threads that take turns at a lock are runnable while they are throttled, but most of them sleep in between.
    """
    threads, throttled_share = busy_thread_count(case.container) or 0, case.window.throttled_share
    if throttled_share > _MOST_TELLING_THROTTLE and lone_interpreter(case.container):
        return 0.0
    asleep = threads - runnable_share(case.container)
    is_always = asleep <= _POOL_ASLEEP_SHARE * (threads - 1) * (1 - throttled_share)
    return min(threads, case.cpu_count or 1) if is_always else 0.0


def gil_bound(case: CpuCase, interpreter: Process) -> Attribution:
    threads = interpreter.busy_threads or 1
    who = f"Its {threads} busy threads take turns at the GIL" if threads > 1 else "One thread does all its work"
    text = "Run more worker processes or replicas. With one interpreter, a limit of 1 is enough."
    return Attribution(
        reason="GILBound",
        message=f"{runtimes.describe(interpreter)} is flat at one core under a limit of "
        f"{format_cores(case.limit_cores)}. {who}, so more CPU will not help.",
        advise=lambda: Advice("pool", "more processes, not more CPU", Fix(text)),
    )


def who_used(container: ContainerView) -> str:
    """Return a sentence, after a space, on the program that uses the CPU, if the container runs more than one."""
    processes = container.inspection.processes if container.inspection else ()
    uses: Counter[str] = Counter()
    for each in processes:
        uses[each.name] += round(1000 * (each.cpu_cores or 0.0))
        uses[f"short-lived children of {each.name}"] += round(1000 * each.children_cores)
    if len(+uses) == 0:
        return ""
    name, millicores = uses.most_common(1)[0]
    is_plain = len(+uses) == 1 and any(each.name == name for each in processes)
    share = millicores / uses.total()
    return "" if is_plain or share < 0.5 else f" {format_share(share)} of its CPU time goes to {name}."


def describe_processes(container: ContainerView) -> dict[str, object]:
    """Evidence."""
    inspection = container.inspection
    if inspection is None or not (busy := inspection.busy_processes):
        return {}
    main = runtimes.main_process(inspection)
    return {
        "runtime": runtimes.describe(main) if main and main.runtime else None,
        "busy_processes": len(busy),
        "busy_threads": sum(each.busy_threads or 0 for each in busy),
    }
