"""The PromQL that sums up one window for each container. `$` stands for the scope's matchers.

Everything ends in a maximum or minimum by container, so a series that is scraped twice counts once.
"""

import math

from cgwatch.sizing.history import BUSY_QUANTILE, JVM_IMAGES, Grid

BY_CONTAINER = "by (namespace, pod, container)"
OUR_PERIODS = "our throttled periods"
_CONTAINERS = '{$,container!="",container!="POD"}'
_CFS_PERIOD_S = 0.1
_OOM_KILLED = '{$,reason="OOMKilled"}'
_STATUSES = ("kube_pod_container_status", "kube_pod_init_container_status")
_LOOKBACK_S = 300


def use_series(from_agents: bool) -> tuple[str, str]:
    """The selectors of CPU time and of the working set."""
    prefix = "cgwatch_container" if from_agents else "container"
    return f"{prefix}_cpu_usage_seconds_total{_CONTAINERS}", f"{prefix}_memory_working_set_bytes{_CONTAINERS}"


def measures(grid: Grid, interval_s: float) -> dict[str, str]:
    """By the field of `Window` that each fills, but for OUR_PERIODS. Our series of use fill the gaps in cAdvisor's."""
    cpu, memory = zip(use_series(from_agents=False), use_series(from_agents=True), strict=True)
    window, steps = f"[{grid.window_s}s]", f"[{grid.window_s}s:{grid.step_s}s]"
    two_samples_s = math.ceil(2.2 * interval_s)
    recent = f"[{max(grid.step_s, two_samples_s)}s]"
    rate = "rate" if grid.step_s >= two_samples_s else "irate"

    def gauge(function: str, *selectors: str, over: str = window) -> str:
        return f"max {BY_CONTAINER} ({' or '.join(f'{function}_over_time({each}{over})' for each in selectors)})"

    def counted(*names: str) -> str:
        """The first of these counters that exists. cAdvisor starts a new series at each restart."""
        increases = (f"sum without (id, name, image) (increase({name}{_CONTAINERS}{window}))" for name in names)
        return " or ".join(f"max {BY_CONTAINER} ({each})" for each in increases)

    def sampled(*names: str) -> str:
        return " or ".join(gauge("max", name + _CONTAINERS) for name in names)

    # `interval_s` may not be ours, and our last two samples may be too close to give a rate.
    cores = f"max {BY_CONTAINER} ({rate}({cpu[0]}{recent})) or max {BY_CONTAINER} (rate({cpu[1]}{recent}))"
    return {
        "observed_s": f"count_over_time(({gauge('last', *memory, over=recent)}){steps}) * {grid.step_s}",
        "cpu_busy_cores": f"quantile_over_time({BUSY_QUANTILE}, ({cores}){steps})",
        "cpu_stalled_s": counted("cgwatch_container_cpu_stalled_seconds_total"),
        OUR_PERIODS: f"{counted('cgwatch_container_cpu_throttled_periods_total')} * {_CFS_PERIOD_S}",
        "cpu_throttled_periods_s": f"{counted('container_cpu_cfs_throttled_periods_total')} * {_CFS_PERIOD_S}",
        "cpu_throttled_s": counted("container_cpu_cfs_throttled_seconds_total"),
        "memory_peak_bytes": gauge("max", *memory),
        "memory_floor_bytes": gauge("min", *memory),
        "memory_high_water_bytes": sampled("container_memory_max_usage_bytes", "cgwatch_container_memory_peak_bytes"),
        "memory_cache_bytes": sampled("container_memory_cache", "cgwatch_container_memory_file_bytes"),
        "memory_stalled_s": counted(
            "cgwatch_container_memory_stalled_seconds_total", "container_pressure_memory_stalled_seconds_total"
        ),
    }


def kills(grid: Grid, interval_s: float) -> dict[str, str]:
    """The counts from which a window's OOM kills are told. Each sees kills that the others miss."""
    window = f"[{grid.window_s}s]"
    before = f"[{max(_LOOKBACK_S, math.ceil(2.2 * interval_s))}s] offset {grid.window_s}s"

    def rise(selector: str) -> str:
        """Exact, where `increase` extrapolates, and drops what happens between two windows."""
        # The subtraction takes the series' name off `last_over_time`, which alone keeps it.
        start = f"(last_over_time({selector}{before}) - 0) or min_over_time({selector}{window})"
        return f"max {BY_CONTAINER} (max_over_time({selector}{window}) - ({start}))"

    def oom_killed(state: str, over: str) -> str:
        names = (f"{family}_{state}_reason" for family in _STATUSES)
        return (
            f"(max {BY_CONTAINER} ({' or '.join(f'max_over_time({name}{_OOM_KILLED}{over})' for name in names)}) > 0)"
        )

    ours, cadvisors = "cgwatch_container_oom_kills_total{$}", f"container_oom_events_total{_CONTAINERS}"
    states = ("last_terminated", "terminated")
    then = " or ".join(oom_killed(state, before) for state in states)
    return {
        "counted": f"{rise(ours)} or {rise(cadvisors)} > 0",  # cAdvisor often misses a kill, so its 0 says nothing
        "restarts": " or ".join(rise(f"{family}_restarts_total{{$}}") for family in _STATUSES),
        "ended_by_kill": oom_killed("last_terminated", window),
        # A kill before the first scrape, or one that no restart follows.
        "first": f"({' or '.join(oom_killed(state, window) for state in states)}) unless ({then})",
    }


def declared(section: str, grid: Grid) -> str:
    """The lowest `requests` or `limits`, by resource."""
    selectors = (
        f'kube_pod_{kind}_resource_{section}{{$,resource=~"cpu|memory"}}' for kind in ("container", "init_container")
    )
    lowest = " or ".join(f"min_over_time({each}[{grid.window_s}s])" for each in selectors)
    return f"min by (namespace, pod, container, resource) ({lowest})"


def enforced_limits(grid: Grid) -> str:
    """The same for limits, from the kernel, where there is no kube-state-metrics."""

    def lowest(name: str) -> str:
        return f"min {BY_CONTAINER} (min_over_time({name}{_CONTAINERS}[{grid.window_s}s]))"

    quota = f"{lowest('container_spec_cpu_quota')} / {lowest('container_spec_cpu_period')}"
    limits = {
        "cpu": f"{quota} or {lowest('cgwatch_container_cpu_limit_cores')}",
        "memory": f"{lowest('container_spec_memory_limit_bytes')} or {lowest('cgwatch_container_memory_limit_bytes')}",
    }
    return " or ".join(f'label_replace({each}, "resource", "{name}", "", "")' for name, each in limits.items())


_HEAPS = (
    'jvm_memory_max_bytes{$,area="heap"}',
    'jvm_memory_bytes_max{$,area="heap"}',
    "nodejs_heap_size_total_bytes{$}",
    f'kube_pod_container_info{{$,image=~".*({JVM_IMAGES}).*"}}',
)
RUNTIMES = {
    "heap_may_follow_limit": " or ".join(f"count {BY_CONTAINER} ({each})" for each in _HEAPS),
    "heap_bytes": f"max {BY_CONTAINER} (go_gc_gomemlimit_bytes{{$}} < 1e18)",
    "pool_size": f"max {BY_CONTAINER} (go_sched_gomaxprocs_threads{{$}})",
}
"""By the field of `Runtime` that each fills, from the series that applications export of themselves."""
