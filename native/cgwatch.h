/* The reader's interface. build.py hands this file to cffi without its # lines, so it holds declarations only. */
#ifndef CGWATCH_H
#define CGWATCH_H
#include <stddef.h>
#include <stdint.h>

/* In the order, and with the units, of cgwatch.model.sample.Sample. */
enum cgw_value {
    CGW_CPU_QUOTA_US,
    CGW_CPU_PERIOD_US,
    CGW_CPU_BURST_US,
    CGW_CPU_WEIGHT,
    CGW_CPU_SHARES,
    CGW_MEMORY_MAX_BYTES,
    CGW_MEMORY_HIGH_BYTES,
    CGW_MEMORY_SWAP_MAX_BYTES,
    CGW_CPU_USAGE_US,
    CGW_CPU_USER_US,
    CGW_CPU_SYSTEM_US,
    CGW_NR_PERIODS,
    CGW_NR_THROTTLED,
    CGW_THROTTLED_US,
    CGW_THROTTLED_LOCAL_US,
    CGW_NR_BURSTS,
    CGW_BURST_USED_US,
    CGW_CPU_PRESSURE_SOME_US,
    CGW_CPU_PRESSURE_FULL_US,
    CGW_MEMORY_CURRENT_BYTES,
    CGW_MEMORY_PEAK_BYTES,
    CGW_MEMORY_ANON_BYTES,
    CGW_MEMORY_FILE_BYTES,
    CGW_MEMORY_SHMEM_BYTES,
    CGW_MEMORY_INACTIVE_FILE_BYTES,
    CGW_MEMORY_PRESSURE_SOME_US,
    CGW_MEMORY_PRESSURE_FULL_US,
    CGW_MEMORY_HIGH_EVENTS,
    CGW_MEMORY_MAX_EVENTS,
    CGW_OOM_EVENTS,
    CGW_OOM_LOCAL_EVENTS,
    CGW_OOM_KILLS,
    CGW_PIDS_CURRENT,
    CGW_POPULATED,
    CGW_CPU_IDLE,
    CGW_MEMORY_DIRTY_BYTES,
    CGW_MEMORY_WRITEBACK_BYTES,
    CGW_MEMORY_KERNEL_BYTES,
    CGW_MEMORY_SLAB_RECLAIMABLE_BYTES,
    CGW_MEMORY_SLAB_UNRECLAIMABLE_BYTES,
    CGW_MEMORY_SOCKET_BYTES,
    CGW_MEMORY_SWAP_BYTES,
    CGW_FILE_REFAULTS,
    CGW_ANON_REFAULTS,
    CGW_MEMORY_HIGH_LOCAL_EVENTS,
    CGW_MEMORY_MAX_LOCAL_EVENTS,
    CGW_IO_PRESSURE_SOME_US,
    CGW_IO_PRESSURE_FULL_US,
    CGW_PIDS_MAX,
    CGW_PIDS_REFUSALS,
    CGW_VALUE_COUNT
};

enum { CGW_UNKNOWN = -1, CGW_UNLIMITED = -2 };
enum { CGW_CPUSET_BYTES = 1024, CGW_MAX_FILE_BYTES = 16384, CGW_TRACE_VALUES = 6 };
enum { CGW_MAX_DEVICES = 8, CGW_DEVICE_VALUES = 4 };

enum cgw_hierarchy { CGW_UNIFIED, CGW_CPU, CGW_CPUACCT, CGW_CPUSET, CGW_MEMORY, CGW_PIDS, CGW_HIERARCHY_COUNT };

/* One line of io.stat or io.max. The values are in the order of cgwatch.model.sample.DeviceIo. */
struct cgw_device {
    int32_t major, minor;
    int64_t values[CGW_DEVICE_VALUES];
};

struct cgw_devices {
    int64_t count; /* CGW_UNKNOWN if the file was not read */
    struct cgw_device rows[CGW_MAX_DEVICES];
};

struct cgw_sample {
    int64_t values[CGW_VALUE_COUNT];
    char cpuset[CGW_CPUSET_BYTES]; /* empty when unknown */
    struct cgw_devices io, io_max;
};

struct cgw_totals {
    uint64_t reads;
    uint64_t errors; /* not counting files that are absent, or cgroups that were removed */
    int kept_descriptors;
};

struct cgw_options {
    int version;
    const char *roots[CGW_HIERARCHY_COUNT]; /* NULL where there is none; they must outlive the reader */
    enum cgw_hierarchy main;                /* the one whose inodes name cgroups */
    int max_kept_descriptors;
    int uses_inotify;            /* to learn of changed limits and other settings, in place of reading them */
    unsigned idle_limit_sweeps;  /* the limits of a cgroup that uses no CPU are read once in this many sweeps */
    unsigned active_full_sweeps; /* all of a cgroup's files are read once in this many sweeps while it uses CPU, */
    unsigned idle_full_sweeps;   /* and once in this many while it does not */
};

/* One thread at a time may use a reader. Failure is NULL or -1, with errno set. */
struct cgw_reader;
struct cgw_reader *cgw_open(const struct cgw_options *options);
void cgw_close(struct cgw_reader *reader);

/* A summary has many descendants, which makes its counters dear: it gets only full reads. */
enum cgw_role { CGW_LEAF, CGW_PARENT, CGW_SUMMARY };

/* Returns a slot. */
int cgw_add(struct cgw_reader *reader, const char *path, uint64_t inode, enum cgw_role role);
void cgw_remove(struct cgw_reader *reader, int slot);
void cgw_read_fully(struct cgw_reader *reader, int slot);

/* Call once a tick. Reads what is due in these slots, or with NULL in all. Writes the slots whose sample changed, and
 * returns how many. */
int cgw_sweep(struct cgw_reader *reader, const int *slots, int slot_count, int *changed_slots);

/* For a tick that sweeps only some slots: writes those that cannot wait, and returns how many. It looks for a step in a
 * leaf's memory use and, if `deep`, for an OOM kill, the onset of throttling and a new limit. A write that inotify
 * reports is found at any depth. No sample changes. */
int cgw_glance(struct cgw_reader *reader, int deep, int *urgent_slots);

const struct cgw_sample *cgw_sample(const struct cgw_reader *reader, int slot);
const struct cgw_totals *cgw_totals(const struct cgw_reader *reader);

/* Fills up to `steps` rows and returns how many. A row is its time in microseconds, then CGW_TRACE_VALUES for each
 * slot, in the order of cgwatch.model.frame.Trace. Steps that were slept through are left out. */
int cgw_capture(struct cgw_reader *reader, int steps, int64_t interval_us, int64_t *rows);

/* The parser alone, on a blank sample. Returns -1 for a file that is not read, else how many values were malformed. */
int cgw_parse(int version, const char *file_name, const char *text, size_t length, struct cgw_sample *sample);

#endif
