"""The PromQL that sums up one window for each container. `$` stands for the scope's matchers.

Everything ends in a maximum or minimum by container, so a series that is scraped twice counts once.
"""

import math

from cgwatch.model.long_history import BUSY_QUANTILE, JVM_IMAGES, Grid

BY_CONTAINER = "by (namespace, pod, container)"
OUR_PERIODS = "our throttled periods"
CONTAINERS = '{$,container!="",container!="POD"}'
_OVER_RESTARTS = "sum without (id, name, image)"  # cAdvisor starts a new series at each restart
_CFS_PERIOD_S = 0.1
# By the field of `Window` that each fills, but for OUR_PERIODS: seconds for each count, and the counters to try.
_STALL_COUNTERS = {
    "cpu_stalled_s": (1, ["cgwatch_container_cpu_stalled_seconds_total"]),
    OUR_PERIODS: (_CFS_PERIOD_S, ["cgwatch_container_cpu_throttled_periods_total"]),
    "cpu_throttled_periods_s": (_CFS_PERIOD_S, ["container_cpu_cfs_throttled_periods_total"]),
    "cpu_throttled_s": (1, ["container_cpu_cfs_throttled_seconds_total"]),
    "memory_stalled_s": (
        1,
        ["cgwatch_container_memory_stalled_seconds_total", "container_pressure_memory_stalled_seconds_total"],
    ),
}


def use_series(from_agents: bool) -> tuple[str, str]:
    """The selectors of CPU time and of the working set."""
    prefix = "cgwatch_container" if from_agents else "container"
    return f"{prefix}_cpu_usage_seconds_total{CONTAINERS}", f"{prefix}_memory_working_set_bytes{CONTAINERS}"


def use(grid: Grid, interval_s: float) -> dict[str, str]:
    """The queries of CPU and memory use, by the field of `Window` that each fills. Our series fill cAdvisor's gaps."""
    cpu, memory = zip(use_series(from_agents=False), use_series(from_agents=True), strict=True)
    window, steps = f"[{grid.window_s}s]", f"[{grid.window_s}s:{grid.step_s}s]"
    two_samples_s = math.ceil(2.2 * interval_s)
    recent_s = max(grid.step_s, two_samples_s)

    def gauge(function: str, *selectors: str) -> str:
        return f"max {BY_CONTAINER} ({' or '.join(f'{function}_over_time({each}{window})' for each in selectors)})"

    def highest(*names: str) -> str:
        return " or ".join(gauge("max", name + CONTAINERS) for name in names)

    def observed(selectors: tuple[str, ...]) -> str:
        # Aggregating outside the subquery costs the server far less than at each of its steps.
        counts = (f"count_over_time(last_over_time({each}[{recent_s}s]){steps})" for each in selectors)
        return f"max {BY_CONTAINER} ({' or '.join(f'{_OVER_RESTARTS} ({each})' for each in counts)}) * {grid.step_s}"

    # `rate` takes any step back for a restart, and then counts the counter's whole value as use. These leave it out.
    cadvisors, ours = (f"deriv({each}[{recent_s}s]) >= 0" for each in cpu)
    if grid.step_s < two_samples_s:  # not for ours: `interval_s` may not be ours, and two samples may be very close
        cadvisors = f"irate({cpu[0]}[{recent_s}s]) and idelta({cpu[0]}[{recent_s}s]) >= 0"
    cores = f"max {BY_CONTAINER} ({cadvisors}) or max {BY_CONTAINER} ({ours})"
    return {
        "memory_observed_s": observed(memory),
        "cpu_observed_s": observed(cpu),
        "cpu_busy_cores": f"quantile_over_time({BUSY_QUANTILE}, ({cores}){steps})",
        "memory_peak_bytes": gauge("max", *memory),
        "memory_floor_bytes": gauge("min", *memory),
        "memory_high_water_bytes": highest("container_memory_max_usage_bytes", "cgwatch_container_memory_peak_bytes"),
        "memory_cache_bytes": highest("container_memory_cache", "cgwatch_container_memory_file_bytes"),
        "memory_anon_bytes": highest("container_memory_rss", "cgwatch_container_memory_anon_bytes"),
        "memory_rescued_from_bytes": highest("cgwatch_container_memory_rescued_from_bytes"),
        "cpu_rescued_from_millicores": f"1000 * {highest('cgwatch_container_cpu_rescued_from_cores')}",
    }


def stalls(grid: Grid, exact: bool) -> dict[str, str]:
    """The queries of how long a container was held up, by the field of `Window` that each fills.

    The cheap form gives too much for a counter that steps back. The `exact` form reads each series four times, and
    takes only a fall to under a tenth for a restart.
    """

    def seconds(name: str, unit_s: float) -> str:
        samples = f"{name}{CONTAINERS}[{grid.window_s}s]"
        rise = f"increase({samples})"
        if exact:
            rise = f"(delta({samples}) and min_over_time({samples}) > max_over_time({samples}) / 10) or {rise}"
        return f"max {BY_CONTAINER} ({_OVER_RESTARTS} ({rise})) * {unit_s}"

    return {
        field: " or ".join(seconds(name, unit_s) for name in names)
        for field, (unit_s, names) in _STALL_COUNTERS.items()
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
        return f"min {BY_CONTAINER} (min_over_time({name}{CONTAINERS}[{grid.window_s}s]))"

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
