"""Memory's Prometheus series."""

from cgwatch.model.series import US_PER_S, Family, of_sample

SERIES = (
    Family(
        "memory_working_set_bytes",
        "Memory in use, less inactive cache.",
        lambda row: row.sample.working_set_bytes,
        "standard",
    ),
    Family(
        "memory_limit_bytes",
        "The tighter memory limit of container and pod.",
        lambda row: row.memory_limit_bytes,
        "standard",
    ),
    Family(
        "oom_kills_total",
        "OOM kills, across restarts. Processes that were killed together count once.",
        lambda row: row.oom_kills,
        "standard",
    ),
    Family(
        "memory_stalled_seconds_total",
        "Wall time in which all of it waited for memory, reading evicted cache again included.",
        lambda row: row.totals.get("memory_stalled_s"),
        "standard",
        for_pods=False,
    ),
    Family("memory_dirty_bytes", "Cache that has yet to be written.", of_sample("memory_dirty_bytes")),
    Family("memory_kernel_bytes", "The kernel's memory on its behalf.", of_sample("memory_kernel_bytes")),
    Family("memory_swap_bytes", "Memory in swap.", of_sample("memory_swap_bytes")),
    Family("memory_file_refaults_total", "Pages of cache read again after eviction.", of_sample("file_refaults")),
    Family("memory_anon_refaults_total", "Pages read back from swap.", of_sample("anon_refaults")),
    Family("memory_usage_bytes", "Memory in use, cache included.", of_sample("memory_current_bytes")),
    Family("memory_peak_bytes", "The most memory that it has used.", of_sample("memory_peak_bytes")),
    Family("memory_anon_bytes", "Anonymous memory.", of_sample("memory_anon_bytes")),
    Family("memory_file_bytes", "Page cache, shared memory included.", of_sample("memory_file_bytes")),
    Family("memory_shmem_bytes", "Shared memory and tmpfs.", of_sample("memory_shmem_bytes")),
    Family("memory_max_bytes", "Its own memory limit.", of_sample("memory_max_bytes")),
    Family("memory_high_bytes", "Where reclaim starts to slow it.", of_sample("memory_high_bytes")),
    Family(
        "memory_swap_max_bytes", "Its swap limit; on cgroup v1, memory and swap.", of_sample("memory_swap_max_bytes")
    ),
    Family("memory_high_events_total", "Times that it went over memory.high.", of_sample("memory_high_events")),
    Family("memory_max_events_total", "Times that it had to reclaim at its limit.", of_sample("memory_max_events")),
    Family("memory_oom_events_total", "Times that reclaim at a limit failed.", of_sample("oom_events")),
    Family(
        "memory_pressure_some_seconds_total",
        "Time in which a task waited for memory.",
        of_sample("memory_pressure_some_us", US_PER_S),
    ),
    Family(
        "memory_pressure_full_seconds_total",
        "Time in which all tasks waited for memory.",
        of_sample("memory_pressure_full_us", US_PER_S),
    ),
)
