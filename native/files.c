/* See the kernel's Documentation/admin-guide/cgroup-v2.rst and cgroup-v1/. */
#include "files.h"

#define PLAIN(key, value) {key, CGW_##value, NUMBER_PLAIN}
#define NANOS(key, value) {key, CGW_##value, NUMBER_NANOSECONDS}
#define TICKS(key, value) {key, CGW_##value, NUMBER_USER_HZ}
#define INT32(key, value) {key, CGW_##value, NUMBER_SIGNED32}
#define LIMIT(value) {"", CGW_##value, NUMBER_LIMIT}

/* A list of fields that does not compile unless it leaves room for the empty one that ends it. */
#define COUNT(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define FITS(...)                                                                                                    \
    (0 * sizeof(struct {                                                                                             \
         _Static_assert(COUNT(struct cgw_field, __VA_ARGS__) < CGW_MAX_FIELDS, "raise CGW_MAX_FIELDS");              \
         char unused;                                                                                                \
     }))
#define FILE_OF(name, hierarchy, pace, format, ...)                                                                  \
    {name, CGW_##hierarchy, (pace) + FITS(__VA_ARGS__), FORMAT_##format, {__VA_ARGS__}}
#define NO_FIELDS {0}

/* A hybrid host keeps these in its v2 tree, beside the v1 controllers. */
#define UNIFIED_FILES                                                                                                \
    FILE_OF("cpu.pressure", UNIFIED, PACE_ACTIVE | PACE_CAPTURE, PRESSURE, PLAIN("some", CPU_PRESSURE_SOME_US),      \
            PLAIN("full", CPU_PRESSURE_FULL_US)),                                                                    \
    FILE_OF("memory.pressure", UNIFIED, PACE_ACTIVE, PRESSURE, PLAIN("some", MEMORY_PRESSURE_SOME_US),               \
            PLAIN("full", MEMORY_PRESSURE_FULL_US)),                                                                 \
    FILE_OF("cgroup.events", UNIFIED, PACE_FULL, KEYED, PLAIN("populated", POPULATED)),                              \
    FILE_OF("io.pressure", UNIFIED, PACE_ACTIVE, PRESSURE, PLAIN("some", IO_PRESSURE_SOME_US),                       \
            PLAIN("full", IO_PRESSURE_FULL_US))

static const struct cgw_file V2_FILES[] = {
    FILE_OF("cpu.stat", UNIFIED, PACE_TICK | PACE_CAPTURE | PACE_GLANCE, KEYED, PLAIN("usage_usec", CPU_USAGE_US),
            PLAIN("user_usec", CPU_USER_US), PLAIN("system_usec", CPU_SYSTEM_US), INT32("nr_periods", NR_PERIODS),
            INT32("nr_throttled", NR_THROTTLED), PLAIN("throttled_usec", THROTTLED_US),
            INT32("nr_bursts", NR_BURSTS), PLAIN("burst_usec", BURST_USED_US)),
    FILE_OF("cpu.max", UNIFIED, PACE_LIMIT, WORDS, LIMIT(CPU_QUOTA_US), PLAIN("", CPU_PERIOD_US)),
    FILE_OF("memory.max", UNIFIED, PACE_LIMIT, WORDS, LIMIT(MEMORY_MAX_BYTES)),
    FILE_OF("cpu.stat.local", UNIFIED, PACE_ACTIVE | PACE_CAPTURE, KEYED,
            PLAIN("throttled_usec", THROTTLED_LOCAL_US)),
    FILE_OF("memory.events", UNIFIED, PACE_ACTIVE | PACE_GLANCE, KEYED, PLAIN("high", MEMORY_HIGH_EVENTS),
            PLAIN("max", MEMORY_MAX_EVENTS), PLAIN("oom", OOM_EVENTS), PLAIN("oom_kill", OOM_KILLS)),
    FILE_OF("memory.events.local", UNIFIED, PACE_FULL, KEYED, PLAIN("oom", OOM_LOCAL_EVENTS),
            PLAIN("high", MEMORY_HIGH_LOCAL_EVENTS), PLAIN("max", MEMORY_MAX_LOCAL_EVENTS)),
    FILE_OF("cpu.max.burst", UNIFIED, PACE_FULL | PACE_SETTING, WORDS, PLAIN("", CPU_BURST_US)),
    FILE_OF("cpu.weight", UNIFIED, PACE_FULL | PACE_SETTING, WORDS, PLAIN("", CPU_WEIGHT)),
    FILE_OF("cpuset.cpus.effective", UNIFIED, PACE_FULL, CPU_LIST, NO_FIELDS),
    FILE_OF("memory.high", UNIFIED, PACE_FULL | PACE_SETTING, WORDS, LIMIT(MEMORY_HIGH_BYTES)),
    FILE_OF("memory.swap.max", UNIFIED, PACE_FULL | PACE_SETTING, WORDS, LIMIT(MEMORY_SWAP_MAX_BYTES)),
    FILE_OF("memory.current", UNIFIED, PACE_FULL | PACE_PEEK, WORDS, PLAIN("", MEMORY_CURRENT_BYTES)),
    FILE_OF("memory.peak", UNIFIED, PACE_FULL, WORDS, PLAIN("", MEMORY_PEAK_BYTES)),
    FILE_OF("memory.stat", UNIFIED, PACE_FULL, KEYED, PLAIN("anon", MEMORY_ANON_BYTES),
            PLAIN("file", MEMORY_FILE_BYTES), PLAIN("shmem", MEMORY_SHMEM_BYTES),
            PLAIN("inactive_file", MEMORY_INACTIVE_FILE_BYTES), PLAIN("file_dirty", MEMORY_DIRTY_BYTES),
            PLAIN("file_writeback", MEMORY_WRITEBACK_BYTES), PLAIN("kernel", MEMORY_KERNEL_BYTES),
            PLAIN("slab_reclaimable", MEMORY_SLAB_RECLAIMABLE_BYTES),
            PLAIN("slab_unreclaimable", MEMORY_SLAB_UNRECLAIMABLE_BYTES), PLAIN("sock", MEMORY_SOCKET_BYTES),
            PLAIN("workingset_refault_file", FILE_REFAULTS), PLAIN("workingset_refault_anon", ANON_REFAULTS)),
    FILE_OF("pids.current", UNIFIED, PACE_FULL, WORDS, PLAIN("", PIDS_CURRENT)),
    FILE_OF("cpu.idle", UNIFIED, PACE_FULL | PACE_SETTING, WORDS, PLAIN("", CPU_IDLE)),
    FILE_OF("pids.max", UNIFIED, PACE_DETAIL | PACE_SETTING, WORDS, LIMIT(PIDS_MAX)),
    FILE_OF("pids.events", UNIFIED, PACE_DETAIL, KEYED, PLAIN("max", PIDS_REFUSALS)),
    FILE_OF("memory.swap.current", UNIFIED, PACE_DETAIL, WORDS, PLAIN("", MEMORY_SWAP_BYTES)),
    FILE_OF("io.stat", UNIFIED, PACE_DETAIL, IO_STAT, NO_FIELDS),
    FILE_OF("io.max", UNIFIED, PACE_DETAIL | PACE_SETTING, IO_MAX, NO_FIELDS),
    UNIFIED_FILES,
    {0},
};
_Static_assert(sizeof V2_FILES / sizeof *V2_FILES <= CGW_MAX_FILES, "raise CGW_MAX_FILES");

static const struct cgw_file V1_FILES[] = {
    FILE_OF("cpuacct.usage", CPUACCT, PACE_TICK | PACE_CAPTURE, WORDS, NANOS("", CPU_USAGE_US)),
    FILE_OF("cpu.cfs_quota_us", CPU, PACE_LIMIT, WORDS, LIMIT(CPU_QUOTA_US)),
    FILE_OF("memory.limit_in_bytes", MEMORY, PACE_LIMIT, WORDS, LIMIT(MEMORY_MAX_BYTES)),
    FILE_OF("cpu.stat", CPU, PACE_ACTIVE | PACE_CAPTURE | PACE_GLANCE, KEYED, INT32("nr_periods", NR_PERIODS),
            INT32("nr_throttled", NR_THROTTLED), NANOS("throttled_time", THROTTLED_US),
            INT32("nr_bursts", NR_BURSTS), NANOS("burst_time", BURST_USED_US)),
    FILE_OF("cpu.stat.local", CPU, PACE_ACTIVE | PACE_CAPTURE, KEYED, NANOS("throttled_time", THROTTLED_LOCAL_US)),
    FILE_OF("memory.oom_control", MEMORY, PACE_ACTIVE | PACE_GLANCE, KEYED, PLAIN("oom_kill", OOM_KILLS)),
    FILE_OF("cpu.cfs_period_us", CPU, PACE_FULL | PACE_SETTING, WORDS, PLAIN("", CPU_PERIOD_US)),
    FILE_OF("cpu.cfs_burst_us", CPU, PACE_FULL | PACE_SETTING, WORDS, PLAIN("", CPU_BURST_US)),
    FILE_OF("cpu.shares", CPU, PACE_FULL | PACE_SETTING, WORDS, PLAIN("", CPU_SHARES)),
    FILE_OF("cpuacct.stat", CPUACCT, PACE_FULL, KEYED, TICKS("user", CPU_USER_US), TICKS("system", CPU_SYSTEM_US)),
    FILE_OF("cpuset.effective_cpus", CPUSET, PACE_FULL, CPU_LIST, NO_FIELDS),
    FILE_OF("memory.memsw.limit_in_bytes", MEMORY, PACE_FULL | PACE_SETTING, WORDS, LIMIT(MEMORY_SWAP_MAX_BYTES)),
    FILE_OF("memory.usage_in_bytes", MEMORY, PACE_FULL | PACE_PEEK, WORDS, PLAIN("", MEMORY_CURRENT_BYTES)),
    FILE_OF("memory.max_usage_in_bytes", MEMORY, PACE_FULL, WORDS, PLAIN("", MEMORY_PEAK_BYTES)),
    FILE_OF("memory.failcnt", MEMORY, PACE_FULL, WORDS, PLAIN("", MEMORY_MAX_EVENTS)),
    FILE_OF("memory.stat", MEMORY, PACE_FULL, KEYED, PLAIN("total_rss", MEMORY_ANON_BYTES),
            PLAIN("total_cache", MEMORY_FILE_BYTES), PLAIN("total_shmem", MEMORY_SHMEM_BYTES),
            PLAIN("total_inactive_file", MEMORY_INACTIVE_FILE_BYTES), PLAIN("total_dirty", MEMORY_DIRTY_BYTES),
            PLAIN("total_writeback", MEMORY_WRITEBACK_BYTES)),
    FILE_OF("pids.current", PIDS, PACE_FULL, WORDS, PLAIN("", PIDS_CURRENT)),
    FILE_OF("cpu.idle", CPU, PACE_FULL | PACE_SETTING, WORDS, PLAIN("", CPU_IDLE)),
    FILE_OF("pids.max", PIDS, PACE_DETAIL | PACE_SETTING, WORDS, LIMIT(PIDS_MAX)),
    FILE_OF("pids.events", PIDS, PACE_DETAIL, KEYED, PLAIN("max", PIDS_REFUSALS)),
    UNIFIED_FILES,
    {0},
};
_Static_assert(sizeof V1_FILES / sizeof *V1_FILES <= CGW_MAX_FILES, "raise CGW_MAX_FILES");

const struct cgw_file *cgw_files(int version)
{
    return version == 1 ? V1_FILES : V2_FILES;
}
