/* See the kernel's Documentation/admin-guide/cgroup-v2.rst and cgroup-v1/. */
#include "files.h"

#define PLAIN(key, value) {key, CGW_##value, NUMBER_PLAIN}
#define NANOS(key, value) {key, CGW_##value, NUMBER_NANOSECONDS}
#define TICKS(key, value) {key, CGW_##value, NUMBER_USER_HZ}
#define INT32(key, value) {key, CGW_##value, NUMBER_SIGNED32}
#define LIMIT(value) {"", CGW_##value, NUMBER_LIMIT}

/* A hybrid host keeps these in its v2 tree, beside the v1 controllers. */
#define UNIFIED_FILES                                                                                                \
    {"cpu.pressure", CGW_UNIFIED, PACE_ACTIVE | PACE_CAPTURE, FORMAT_PRESSURE,                                       \
     {PLAIN("some", CPU_PRESSURE_SOME_US), PLAIN("full", CPU_PRESSURE_FULL_US)}},                                    \
    {"memory.pressure", CGW_UNIFIED, PACE_FULL, FORMAT_PRESSURE,                                                     \
     {PLAIN("some", MEMORY_PRESSURE_SOME_US), PLAIN("full", MEMORY_PRESSURE_FULL_US)}},                              \
    {"cgroup.events", CGW_UNIFIED, PACE_FULL, FORMAT_KEYED, {PLAIN("populated", POPULATED)}}

static const struct cgw_file V2_FILES[CGW_MAX_FILES] = {
    {"cpu.stat", CGW_UNIFIED, PACE_TICK | PACE_CAPTURE, FORMAT_KEYED,
     {PLAIN("usage_usec", CPU_USAGE_US), PLAIN("user_usec", CPU_USER_US), PLAIN("system_usec", CPU_SYSTEM_US),
      INT32("nr_periods", NR_PERIODS), INT32("nr_throttled", NR_THROTTLED), PLAIN("throttled_usec", THROTTLED_US),
      INT32("nr_bursts", NR_BURSTS), PLAIN("burst_usec", BURST_USED_US)}},
    {"cpu.max", CGW_UNIFIED, PACE_LIMIT, FORMAT_WORDS, {LIMIT(CPU_QUOTA_US), PLAIN("", CPU_PERIOD_US)}},
    {"memory.max", CGW_UNIFIED, PACE_LIMIT, FORMAT_WORDS, {LIMIT(MEMORY_MAX_BYTES)}},
    {"cpu.stat.local", CGW_UNIFIED, PACE_ACTIVE | PACE_CAPTURE, FORMAT_KEYED,
     {PLAIN("throttled_usec", THROTTLED_LOCAL_US)}},
    {"memory.events", CGW_UNIFIED, PACE_ACTIVE, FORMAT_KEYED,
     {PLAIN("high", MEMORY_HIGH_EVENTS), PLAIN("max", MEMORY_MAX_EVENTS), PLAIN("oom", OOM_EVENTS),
      PLAIN("oom_kill", OOM_KILLS)}},
    {"memory.events.local", CGW_UNIFIED, PACE_FULL, FORMAT_KEYED, {PLAIN("oom", OOM_LOCAL_EVENTS)}},
    {"cpu.max.burst", CGW_UNIFIED, PACE_FULL, FORMAT_WORDS, {PLAIN("", CPU_BURST_US)}},
    {"cpu.weight", CGW_UNIFIED, PACE_FULL, FORMAT_WORDS, {PLAIN("", CPU_WEIGHT)}},
    {"cpuset.cpus.effective", CGW_UNIFIED, PACE_FULL, FORMAT_CPU_LIST, {{0}}},
    {"memory.high", CGW_UNIFIED, PACE_FULL, FORMAT_WORDS, {LIMIT(MEMORY_HIGH_BYTES)}},
    {"memory.swap.max", CGW_UNIFIED, PACE_FULL, FORMAT_WORDS, {LIMIT(MEMORY_SWAP_MAX_BYTES)}},
    {"memory.current", CGW_UNIFIED, PACE_FULL, FORMAT_WORDS, {PLAIN("", MEMORY_CURRENT_BYTES)}},
    {"memory.peak", CGW_UNIFIED, PACE_FULL, FORMAT_WORDS, {PLAIN("", MEMORY_PEAK_BYTES)}},
    {"memory.stat", CGW_UNIFIED, PACE_FULL, FORMAT_KEYED,
     {PLAIN("anon", MEMORY_ANON_BYTES), PLAIN("file", MEMORY_FILE_BYTES), PLAIN("shmem", MEMORY_SHMEM_BYTES),
      PLAIN("inactive_file", MEMORY_INACTIVE_FILE_BYTES)}},
    {"pids.current", CGW_UNIFIED, PACE_FULL, FORMAT_WORDS, {PLAIN("", PIDS_CURRENT)}},
    UNIFIED_FILES,
};

static const struct cgw_file V1_FILES[CGW_MAX_FILES] = {
    {"cpuacct.usage", CGW_CPUACCT, PACE_TICK | PACE_CAPTURE, FORMAT_WORDS, {NANOS("", CPU_USAGE_US)}},
    {"cpu.cfs_quota_us", CGW_CPU, PACE_LIMIT, FORMAT_WORDS, {LIMIT(CPU_QUOTA_US)}},
    {"memory.limit_in_bytes", CGW_MEMORY, PACE_LIMIT, FORMAT_WORDS, {LIMIT(MEMORY_MAX_BYTES)}},
    {"cpu.stat", CGW_CPU, PACE_ACTIVE | PACE_CAPTURE, FORMAT_KEYED,
     {INT32("nr_periods", NR_PERIODS), INT32("nr_throttled", NR_THROTTLED), NANOS("throttled_time", THROTTLED_US),
      INT32("nr_bursts", NR_BURSTS), NANOS("burst_time", BURST_USED_US)}},
    {"cpu.stat.local", CGW_CPU, PACE_ACTIVE | PACE_CAPTURE, FORMAT_KEYED,
     {NANOS("throttled_time", THROTTLED_LOCAL_US)}},
    {"memory.oom_control", CGW_MEMORY, PACE_ACTIVE, FORMAT_KEYED, {PLAIN("oom_kill", OOM_KILLS)}},
    {"cpu.cfs_period_us", CGW_CPU, PACE_FULL, FORMAT_WORDS, {PLAIN("", CPU_PERIOD_US)}},
    {"cpu.cfs_burst_us", CGW_CPU, PACE_FULL, FORMAT_WORDS, {PLAIN("", CPU_BURST_US)}},
    {"cpu.shares", CGW_CPU, PACE_FULL, FORMAT_WORDS, {PLAIN("", CPU_SHARES)}},
    {"cpuacct.stat", CGW_CPUACCT, PACE_FULL, FORMAT_KEYED,
     {TICKS("user", CPU_USER_US), TICKS("system", CPU_SYSTEM_US)}},
    {"cpuset.effective_cpus", CGW_CPUSET, PACE_FULL, FORMAT_CPU_LIST, {{0}}},
    {"memory.memsw.limit_in_bytes", CGW_MEMORY, PACE_FULL, FORMAT_WORDS, {LIMIT(MEMORY_SWAP_MAX_BYTES)}},
    {"memory.usage_in_bytes", CGW_MEMORY, PACE_FULL, FORMAT_WORDS, {PLAIN("", MEMORY_CURRENT_BYTES)}},
    {"memory.max_usage_in_bytes", CGW_MEMORY, PACE_FULL, FORMAT_WORDS, {PLAIN("", MEMORY_PEAK_BYTES)}},
    {"memory.failcnt", CGW_MEMORY, PACE_FULL, FORMAT_WORDS, {PLAIN("", MEMORY_MAX_EVENTS)}},
    {"memory.stat", CGW_MEMORY, PACE_FULL, FORMAT_KEYED,
     {PLAIN("total_rss", MEMORY_ANON_BYTES), PLAIN("total_cache", MEMORY_FILE_BYTES),
      PLAIN("total_shmem", MEMORY_SHMEM_BYTES), PLAIN("total_inactive_file", MEMORY_INACTIVE_FILE_BYTES)}},
    {"pids.current", CGW_PIDS, PACE_FULL, FORMAT_WORDS, {PLAIN("", PIDS_CURRENT)}},
    UNIFIED_FILES,
};

const struct cgw_file *cgw_files(int version)
{
    return version == 1 ? V1_FILES : V2_FILES;
}
