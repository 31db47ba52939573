"""A kernel's CPU counters, stepped in small slices of time. It stands in for machines that the tests cannot have: many
CPUs, other tick rates, a late sampler. It shares no code with the product's model."""

import random

from cgwatch.model.frame import Capture, Trace

STEP_US = 250
PERIOD_US = 100_000
SLICE_US, KEPT_US = 5000, 1000
SPAN_US = 8_000_000


def always():
    return [(0, 10**12)]


def pulses(cpu_ms, every_ms):
    jitter = random.Random(1)
    starts_us = range(150_000, SPAN_US - 400_000, every_ms * 1000)
    return [(start_us + jitter.randrange(100_000), cpu_ms * 1000) for start_us in starts_us]


def poisson(cpu_ms, mean_gap_ms, vary=lambda _chance: 1):
    chance, at_us, arrivals = random.Random(1), 0, []
    while (at_us := at_us + chance.expovariate(1 / (mean_gap_ms * 1000))) < SPAN_US:
        arrivals.append((at_us, cpu_ms * 1000 * vary(chance)))
    return arrivals


def run(arrivals, millicores, *, cpus=1, burst_percent=0, tick_us=4000, phase_us=31_000, every_us=5000, rest=None):
    """The capture of cgroup 1, and the true share of time stalled. `arrivals` are (time, CPU work) in microseconds.

    With `rest`, a function that gives microseconds, the first arrival comes again so long after it is done.
    """
    quota_us, waiting = millicores * 100, sorted(arrivals, reverse=True)
    burst_us = quota_us * burst_percent // 100
    runtime_us = quota_us + burst_us
    local_us = 0  # what the CPUs have drawn
    backlog_us = used_us = shown_us = stalled_us = held_us = throttled_us = periods = throttled_periods = 0
    offsets_us, rows = [], []
    for now_us in range(0, SPAN_US + 1, STEP_US):
        while waiting and waiting[-1][0] <= now_us:
            backlog_us += waiting.pop()[1]
        if now_us % PERIOD_US == phase_us:
            runtime_us = min(runtime_us + quota_us, quota_us + burst_us)
            periods, throttled_periods = periods + 1, throttled_periods + bool(held_us)
            throttled_us, held_us = throttled_us + held_us * cpus, 0
        drawn_us = 0
        if not backlog_us:
            drawn_us = min(0, KEPT_US * cpus - local_us)
        elif local_us < STEP_US * cpus:
            drawn_us = min(runtime_us, SLICE_US * cpus)
        runtime_us, local_us = runtime_us - drawn_us, local_us + drawn_us
        ran_us = min(backlog_us, local_us, STEP_US * cpus)
        if not ran_us or now_us % tick_us == 0:  # a running task's use is brought up to date only by the tick
            shown_us = used_us
        if now_us % every_us == 0:
            offsets_us.append(now_us)
            rows.append((shown_us, periods, throttled_periods, throttled_us, throttled_us, None))
        backlog_us, local_us, used_us = backlog_us - ran_us, local_us - ran_us, used_us + ran_us
        if rest and ran_us and not backlog_us:
            waiting.append((now_us + rest(), arrivals[0][1]))
        if backlog_us and not ran_us:
            stalled_us, held_us = stalled_us + STEP_US, held_us + STEP_US
    return Capture(offsets_us, (Trace(1, *map(list, zip(*rows, strict=True))),)), stalled_us / SPAN_US


def mean_stall(arrivals, millicores, **options):
    """Over several phases of the period."""
    phases_us = range(3000, PERIOD_US, 20_000)
    return sum(run(arrivals, millicores, phase_us=phase_us, **options)[1] for phase_us in phases_us) / len(phases_us)
