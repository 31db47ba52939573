"""The CPU's Prometheus series."""

from cgwatch.model.report import Row
from cgwatch.model.series import US_PER_S, Family, of_sample


def _has_burst(row: Row) -> bool:
    return bool(row.sample.cpu_burst_us)


SERIES = (
    Family("cpu_usage_seconds_total", "CPU time used.", of_sample("cpu_usage_us", US_PER_S), "standard"),
    Family("cpu_periods_total", "CFS periods in which it ran.", of_sample("nr_periods"), "standard"),
    Family(
        "cpu_throttled_periods_total",
        "CFS periods in which its own quota ran out.",
        of_sample("nr_throttled"),
        "standard",
    ),
    Family(
        "cpu_stalled_seconds_total",
        "Wall time in which it wanted to run and none of it could: throttled at any level, or waiting for a CPU.",
        lambda row: row.totals.get("cpu_stalled_s"),
        "standard",
        for_pods=False,
    ),
    Family("cpu_limit_cores", "The tightest CPU quota of all levels.", lambda row: row.cpu_limit_cores, "standard"),
    Family(
        "cpu_burst_limit_seconds",
        "Unused quota that it may bank.",
        of_sample("cpu_burst_us", US_PER_S),
        standard_if=_has_burst,
    ),
    Family(
        "cpu_burst_periods_total",
        "CFS periods in which it spent banked quota.",
        of_sample("nr_bursts"),
        standard_if=_has_burst,
    ),
    Family(
        "cpu_burst_seconds_total", "Banked quota spent.", of_sample("burst_used_us", US_PER_S), standard_if=_has_burst
    ),
    Family("cpu_user_seconds_total", "CPU time in user mode.", of_sample("cpu_user_us", US_PER_S)),
    Family("cpu_system_seconds_total", "CPU time in the kernel.", of_sample("cpu_system_us", US_PER_S)),
    Family(
        "cpu_throttled_seconds_total",
        "Time held by its own quota, summed over CPUs.",
        of_sample("throttled_us", US_PER_S),
    ),
    Family(
        "cpu_throttled_local_seconds_total",
        "Time held by any level's quota, summed over CPUs.",
        of_sample("throttled_local_us", US_PER_S),
    ),
    Family(
        "cpu_pressure_some_seconds_total",
        "Time in which a task waited for CPU.",
        of_sample("cpu_pressure_some_us", US_PER_S),
    ),
    Family(
        "cpu_pressure_full_seconds_total",
        "Time in which all tasks waited for CPU.",
        of_sample("cpu_pressure_full_us", US_PER_S),
    ),
    Family("cpu_quota_seconds", "Its own CPU time for each period.", of_sample("cpu_quota_us", US_PER_S)),
    Family("cpu_period_seconds", "The CFS period.", of_sample("cpu_period_us", US_PER_S)),
    Family("cpu_weight", "Its weight, on cgroup v2.", of_sample("cpu_weight")),
    Family("cpu_shares", "Its shares, on cgroup v1.", of_sample("cpu_shares")),
    Family("cpuset_cpus", "CPUs that it may run on.", lambda row: len(row.sample.cpus or ()) or None),
)
