/* Reads a set of cgroups, each file at its own pace, and says which cgroups changed. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "files.h"

enum { CLOSED = -1 };
enum { RESTS_PER_FULL_READ = 3 };
enum { IDLE_READS_PER_WATCH = 5 };     /* settings are read again after so many, as a safety net under inotify */
enum { SMALL_NODE_SLOTS = 128 };       /* so few cgroups may keep their files open while they rest */
enum { FILES_BEFORE_DIRECTORIES = 8 }; /* places for each cgroup's files, which save more than its directories do */
enum { STALL_FOR_FULL_READ_US = 200000, LEAST_MEMORY_STEP_BYTES = 16 << 20 };

struct entry {
    int kept[CGW_MAX_FILES];
    int directories[CGW_HIERARCHY_COUNT]; /* unlike an open file, these cost the kernel next to nothing */
    int watches[CGW_HIERARCHY_COUNT];
    uint32_t absent;  /* a bit per file; tried again only in a full read */
    uint32_t watched; /* a bit per setting that has not been written since it was read */
    enum cgw_role role;
    bool full_due, was_active, reported, gone;
    bool throttling;        /* it was throttled between its last two sweeps */
    bool stalling;          /* its wait for memory or I/O grew in the last sweep */
    unsigned last_sweep, watch_sweep;
    unsigned full_sweep;    /* the sweep of the last full read, */
    int64_t full_stall_us;  /* and stall_us() then */
    uint64_t inode;
    char *path; /* NULL in a free slot */
    struct cgw_sample sample;
};

struct cgw_reader {
    struct cgw_options options;
    const struct cgw_file *files;
    uint32_t files_at[PACE_ANY + 1]; /* a bit per file, for each set of paces */
    int roots[CGW_HIERARCHY_COUNT];
    int inotify;
    struct entry *entries;
    int slot_count, capacity, first_free;
    int kept_directories;
    unsigned sweeps;
    struct cgw_totals totals;
    char text[CGW_MAX_FILE_BYTES];
};

/* One pass over one cgroup. */
struct visit {
    struct cgw_reader *reader;
    struct entry *entry;
    bool used_path, failed;
};

static void drop(struct cgw_reader *reader, int *kept)
{
    if (*kept == CLOSED)
        return;
    close(*kept);
    *kept = CLOSED;
    reader->totals.kept_descriptors--;
}

/* `files` has a bit per file. */
static void drop_files(struct cgw_reader *reader, struct entry *entry, uint32_t files)
{
    for (; files; files &= files - 1)
        drop(reader, &entry->kept[__builtin_ctz(files)]);
}

static void drop_directories(struct cgw_reader *reader, struct entry *entry)
{
    for (int i = 0; i < CGW_HIERARCHY_COUNT; i++) {
        if (entry->directories[i] != CLOSED) {
            close(entry->directories[i]);
            reader->kept_directories--;
        }
        entry->directories[i] = CLOSED;
    }
}

static void unwatch(struct cgw_reader *reader, struct entry *entry)
{
    for (int i = 0; i < CGW_HIERARCHY_COUNT; i++)
        if (entry->watches[i] != CLOSED)
            inotify_rm_watch(reader->inotify, entry->watches[i]);
}

static void doubt_all_settings(struct cgw_reader *reader)
{
    for (int slot = 0; slot < reader->slot_count; slot++)
        reader->entries[slot].watched = 0;
}

/* Watches the directories of a cgroup's settings, and returns a bit for each setting whose writes will be reported.
 * A refusal ends the use of inotify for good: others need the watches more, and SELinux logs each one. */
static uint32_t watch_settings(struct cgw_reader *reader, struct entry *entry)
{
    uint32_t watched = entry->watched, tried = 0, files = reader->files_at[PACE_LIMIT | PACE_SETTING] & ~watched;
    for (; files && reader->inotify != CLOSED; files &= files - 1) {
        enum cgw_hierarchy hierarchy = reader->files[__builtin_ctz(files)].hierarchy;
        char path[PATH_MAX];
        if (!(tried & 1u << hierarchy) &&
            snprintf(path, sizeof path, "%s/%s", reader->options.roots[hierarchy], entry->path) < PATH_MAX) {
            entry->watches[hierarchy] = inotify_add_watch(reader->inotify, path, IN_MODIFY | IN_ONLYDIR);
            if (entry->watches[hierarchy] == CLOSED && errno != ENOENT && errno != ENODEV) {
                close(reader->inotify);
                reader->inotify = CLOSED;
                doubt_all_settings(reader);
                return 0;
            }
        }
        tried |= 1u << hierarchy;
        if (entry->watches[hierarchy] != CLOSED)
            watched |= files & -files;
    }
    return watched;
}

/* It goes by the name's start, since a write to cpu.weight.nice changes cpu.weight. */
static bool is_setting(const struct cgw_reader *reader, const char *name)
{
    for (uint32_t files = reader->files_at[PACE_LIMIT | PACE_SETTING]; files; files &= files - 1) {
        const char *setting = reader->files[__builtin_ctz(files)].name;
        if (strncmp(name, setting, strlen(setting)) == 0)
            return true;
    }
    return false;
}

static struct entry *entry_of_watch(struct cgw_reader *reader, int watch)
{
    for (struct entry *entry = reader->entries; entry < reader->entries + reader->slot_count; entry++)
        for (int i = 0; entry->path && i < CGW_HIERARCHY_COUNT; i++)
            if (entry->watches[i] == watch)
                return entry;
    return NULL;
}

/* A controller that is taken from them and given back resets their settings, with no write to any. */
static void doubt_settings_of_children(struct cgw_reader *reader, const char *path)
{
    size_t length = strlen(path);
    for (struct entry *entry = reader->entries; entry < reader->entries + reader->slot_count; entry++)
        if (entry->path && strrchr(entry->path, '/') == entry->path + length && !strncmp(entry->path, path, length))
            entry->watched = 0;
}

static void take_event(struct cgw_reader *reader, const struct inotify_event *event)
{
    const char *name = event->len ? event->name : "";
    struct entry *entry;
    if (event->mask & IN_Q_OVERFLOW) {
        doubt_all_settings(reader);
    } else if (event->mask & IN_IGNORED || is_setting(reader, name)) {
        if ((entry = entry_of_watch(reader, event->wd)))
            entry->full_due = true;
    } else if (strcmp(name, "cgroup.subtree_control") == 0 && (entry = entry_of_watch(reader, event->wd))) {
        doubt_settings_of_children(reader, entry->path);
    }
}

static void take_events(struct cgw_reader *reader)
{
    _Alignas(struct inotify_event) char events[4096];
    ssize_t length;
    while (reader->inotify != CLOSED && (length = read(reader->inotify, events, sizeof events)) > 0) {
        for (const char *at = events; at < events + length;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            take_event(reader, event);
            at += sizeof *event + event->len;
        }
    }
}

static int open_file(struct visit *visit, const struct cgw_file *file)
{
    int *directory = &visit->entry->directories[file->hierarchy];
    if (*directory == CLOSED) {
        visit->used_path = true;
        *directory = openat(visit->reader->roots[file->hierarchy], visit->entry->path, O_PATH | O_CLOEXEC);
        visit->reader->kept_directories += *directory != CLOSED;
    }
    /* O_NONBLOCK: a plain copy may hold anything, a FIFO included. */
    return *directory == CLOSED ? CLOSED : openat(*directory, file->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/* A place is held back for each cgroup's memory use, which is read at every glance. */
static bool has_room_to_keep(const struct cgw_reader *reader, const struct cgw_file *file)
{
    int held_back = file->pace & PACE_PEEK ? 0 : reader->slot_count;
    return reader->totals.kept_descriptors + held_back < reader->options.max_kept_descriptors;
}

static ssize_t read_text(struct visit *visit, int index, bool keep)
{
    struct cgw_reader *reader = visit->reader;
    int *kept = &visit->entry->kept[index];
    if (*kept != CLOSED) {
        ssize_t length = pread(*kept, reader->text, sizeof reader->text, 0);
        if (length >= 0)
            return length;
        drop(reader, kept); /* the cgroup is gone, or only its controller, which may be back already */
        visit->entry->full_due |= visit->entry->watched != 0;
    }
    int descriptor = open_file(visit, &reader->files[index]);
    if (descriptor == CLOSED)
        return -1;
    ssize_t length = pread(descriptor, reader->text, sizeof reader->text, 0);
    if (length >= 0 && keep && has_room_to_keep(reader, &reader->files[index])) {
        *kept = descriptor;
        reader->totals.kept_descriptors++;
    } else {
        int read_errno = errno;
        close(descriptor);
        errno = read_errno;
    }
    return length;
}

static void read_files(struct visit *visit, unsigned paces, bool keep)
{
    struct cgw_reader *reader = visit->reader;
    struct entry *entry = visit->entry;
    for (uint32_t files = reader->files_at[paces] & ~(entry->absent | entry->watched); files; files &= files - 1) {
        int index = __builtin_ctz(files);
        const struct cgw_file *file = &reader->files[index];
        ssize_t length = read_text(visit, index, keep);
        if (length >= 0) {
            reader->totals.reads++;
            reader->totals.errors += cgw_parse_file(file, reader->text, (size_t)length, &entry->sample) > 0;
            continue;
        }
        cgw_forget_file(file, &entry->sample);
        visit->failed = true;
        if (errno == ENOENT || errno == ENODEV || errno == EOPNOTSUPP) {
            entry->absent |= UINT32_C(1) << index;
            continue;
        }
        reader->totals.errors++;
        entry->full_due |= errno == EMFILE || errno == ENFILE || errno == ENOMEM; /* these pass */
    }
}

/* What was opened by path may belong to a new cgroup of the same name, so the inode has the last word. */
static void end_visit(struct visit *visit)
{
    if (!visit->used_path && !visit->failed)
        return;
    struct cgw_reader *reader = visit->reader;
    struct entry *entry = visit->entry;
    struct stat status;
    if (fstatat(reader->roots[reader->options.main], entry->path, &status, 0) == 0)
        entry->gone = status.st_ino != entry->inode;
    else
        entry->gone = errno == ENOENT || errno == ENODEV;
    if (entry->gone)
        drop_files(reader, entry, reader->files_at[PACE_ANY]);
    int room = reader->options.max_kept_descriptors - reader->totals.kept_descriptors - reader->kept_directories;
    if (entry->gone || visit->failed || room < FILES_BEFORE_DIRECTORIES * reader->slot_count)
        drop_directories(reader, entry);
}

static bool has_new_limit_or_kill(const int64_t *before, const int64_t *after)
{
    static const enum cgw_value triggers[] = {CGW_CPU_QUOTA_US, CGW_MEMORY_MAX_BYTES, CGW_OOM_EVENTS, CGW_OOM_KILLS};
    for (size_t i = 0; i < sizeof triggers / sizeof *triggers; i++)
        if (before[triggers[i]] != after[triggers[i]])
            return true;
    return false;
}

/* A new limit seldom comes alone, and an OOM kill is explained by the files that are read rarely. */
static bool calls_for_full_read(const int64_t *before, const int64_t *after)
{
    if (after[CGW_POPULATED] == 0 && before[CGW_CPU_USAGE_US] != after[CGW_CPU_USAGE_US])
        return true; /* it was empty at the last full read, and something has run in it since */
    return has_new_limit_or_kill(before, after);
}

static int64_t stall_us(const int64_t *values)
{
    return values[CGW_MEMORY_PRESSURE_SOME_US] / 2 + values[CGW_IO_PRESSURE_SOME_US] / 2; /* halved: cannot overflow */
}

/* The counters that explain a stall are read at up to every second sweep while it lasts. */
static bool has_stalled(const struct cgw_reader *reader, const struct entry *entry)
{
    return stall_us(entry->sample.values) - entry->full_stall_us >= STALL_FOR_FULL_READ_US / 2 &&
           reader->sweeps - entry->full_sweep >= 2;
}

/* Steps are smaller near the limit, since an OOM kill takes the cgroup away. */
static bool is_memory_step(int64_t before, int64_t now, int64_t limit)
{
    int64_t step = limit < 0 ? before / 8 + LEAST_MEMORY_STEP_BYTES : limit / (now > limit / 4 * 3 ? 50 : 12);
    return before >= 0 && now >= 0 && llabs(now - before) > step;
}

/* By a step, since the last full read. The sample keeps the old value, which agrees with its memory.stat. */
static bool memory_has_moved(struct visit *visit)
{
    int64_t *values = visit->entry->sample.values;
    int64_t before = values[CGW_MEMORY_CURRENT_BYTES];
    read_files(visit, PACE_PEEK, true);
    int64_t now = values[CGW_MEMORY_CURRENT_BYTES];
    values[CGW_MEMORY_CURRENT_BYTES] = before;
    return is_memory_step(before, now, values[CGW_MEMORY_MAX_BYTES]);
}

/* Reads the files that are not read at each sweep, and returns whether any of them changed. */
static bool read_rest(struct visit *visit, bool with_detail)
{
    struct entry *entry = visit->entry;
    struct cgw_sample before = entry->sample, *after = &entry->sample;
    read_files(visit, PACE_FULL, false);
    if (with_detail || memcmp(before.values, after->values, sizeof before.values) != 0)
        read_files(visit, PACE_DETAIL, false);
    entry->full_sweep = visit->reader->sweeps;
    entry->full_stall_us = stall_us(after->values);
    return memcmp(before.values, after->values, sizeof before.values) != 0 ||
           strcmp(before.cpuset, after->cpuset) != 0 || memcmp(&before.io, &after->io, sizeof before.io) != 0 ||
           memcmp(&before.io_max, &after->io_max, sizeof before.io_max) != 0;
}

/* A kill or throttling in a parent shows in its leaves too. */
static unsigned glanced_paces(const struct entry *entry)
{
    return PACE_LIMIT | PACE_PEEK | (entry->role == CGW_LEAF ? PACE_GLANCE : 0);
}

/* Whether one of the last `gap` turns was a multiple of `period`. */
static bool is_due(unsigned turn, unsigned gap, unsigned period)
{
    return turn % period < gap;
}

/* Returns whether the sample changed. */
static bool sweep_entry(struct cgw_reader *reader, struct entry *entry, unsigned turn)
{
    const struct cgw_options *options = &reader->options;
    unsigned gap = entry->reported ? reader->sweeps - entry->last_sweep : 1;
    entry->last_sweep = reader->sweeps;
    bool summary = entry->role == CGW_SUMMARY, lively = entry->was_active || summary;
    unsigned full_period = lively ? options->active_full_sweeps : options->idle_full_sweeps;
    if (!summary && full_period < RESTS_PER_FULL_READ * gap)
        full_period = RESTS_PER_FULL_READ * gap;
    bool asked = entry->full_due;
    bool overdue = reader->sweeps - entry->full_sweep >= full_period; /* its period has changed */
    bool full = asked || overdue || is_due(turn, gap, full_period);
    if (summary && !full)
        return false;

    struct visit visit = {.reader = reader, .entry = entry};
    int64_t before[CGW_VALUE_COUNT], *values = entry->sample.values;
    memcpy(before, values, sizeof before);
    if (full) {
        entry->full_due = false;
        entry->absent = 0;
        if (asked || reader->sweeps - entry->watch_sweep >= IDLE_READS_PER_WATCH * options->idle_full_sweeps) {
            entry->watched = 0;
            entry->watch_sweep = reader->sweeps;
        }
    }
    uint32_t watched = full ? watch_settings(reader, entry) : entry->watched; /* before the reads: no gap */
    /* Each kept descriptor costs a page of kernel memory, so those go that are not read at every tick or glance. */
    bool keeps = gap == 1 || reader->slot_count <= SMALL_NODE_SLOTS;
    if (!keeps)
        drop_files(reader, entry, ~reader->files_at[glanced_paces(entry)]);
    read_files(&visit, PACE_TICK, !summary && keeps);
    bool active = values[CGW_CPU_USAGE_US] != before[CGW_CPU_USAGE_US] || values[CGW_CPU_USAGE_US] == CGW_UNKNOWN;
    active |= entry->stalling; /* a cgroup that only waits uses no CPU */
    if (active || full || is_due(turn, gap, options->idle_limit_sweeps))
        read_files(&visit, PACE_LIMIT, !summary);
    if (!full && gap > 1 && entry->role == CGW_PARENT) /* a stall is judged by the pressure of its leaves */
        read_files(&visit, active ? PACE_GLANCE : 0, keeps);
    else if (active || full)
        read_files(&visit, PACE_ACTIVE, active && entry->reported && !summary && keeps);

    bool changed = !entry->reported || memcmp(before, values, sizeof before) != 0;
    entry->stalling = entry->reported && stall_us(values) > stall_us(before);
    entry->throttling = entry->reported && values[CGW_NR_THROTTLED] != before[CGW_NR_THROTTLED];
    if (full || (changed && (calls_for_full_read(before, values) || has_stalled(reader, entry))) ||
        (active && memory_has_moved(&visit))) {
        changed |= read_rest(&visit, asked || changed || lively || watched != entry->watched);
        if (!active && !entry->was_active && gap == 1)
            drop_files(reader, entry, reader->files_at[PACE_ACTIVE | PACE_PEEK]);
        entry->was_active = false;
    }
    /* A new cgroup counts as active too: on v1 it may not yet exist under every controller. */
    entry->was_active |= active;
    entry->reported = true;
    drop_files(reader, entry, entry->watched = watched);
    end_visit(&visit);
    return changed && !entry->gone;
}

int cgw_sweep(struct cgw_reader *reader, const int *slots, int slot_count, int *changed_slots)
{
    int count = 0;
    reader->sweeps++;
    take_events(reader);
    for (int i = 0; i < (slots ? slot_count : reader->slot_count); i++) {
        int slot = slots ? slots[i] : i;
        struct entry *entry = &reader->entries[slot];
        /* Adding the slot spreads the full reads evenly over the sweeps. */
        if (entry->path && !entry->gone && sweep_entry(reader, entry, reader->sweeps + (unsigned)slot))
            changed_slots[count++] = slot;
    }
    return count;
}

/* Returns whether the cgroup cannot wait. */
static bool glance_at(struct cgw_reader *reader, struct entry *entry, unsigned paces)
{
    struct visit visit = {.reader = reader, .entry = entry};
    int64_t before[CGW_VALUE_COUNT], *values = entry->sample.values;
    memcpy(before, values, sizeof before);
    read_files(&visit, paces, true);
    end_visit(&visit);
    int64_t held = before[CGW_MEMORY_CURRENT_BYTES], now_held = values[CGW_MEMORY_CURRENT_BYTES];
    entry->full_due |= is_memory_step(held, now_held, values[CGW_MEMORY_MAX_BYTES]);
    entry->full_due |= has_new_limit_or_kill(before, values);
    bool is_onset = !entry->throttling && values[CGW_NR_THROTTLED] != before[CGW_NR_THROTTLED];
    memcpy(values, before, sizeof before);
    return !entry->gone && (entry->full_due || is_onset);
}

int cgw_glance(struct cgw_reader *reader, int deep, int *urgent_slots)
{
    int count = 0;
    take_events(reader);
    for (int slot = 0; slot < reader->slot_count; slot++) {
        struct entry *entry = &reader->entries[slot];
        if (!entry->path || entry->gone || entry->role == CGW_SUMMARY)
            continue;
        unsigned paces = deep ? glanced_paces(entry) : entry->role == CGW_LEAF ? PACE_PEEK : 0;
        if (entry->full_due || (paces && glance_at(reader, entry, paces)))
            urgent_slots[count++] = slot;
    }
    return count;
}

static int64_t monotonic_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void sleep_until(int64_t time_us)
{
    struct timespec until = {.tv_sec = time_us / 1000000, .tv_nsec = time_us % 1000000 * 1000};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

int cgw_capture(struct cgw_reader *reader, int steps, int64_t interval_us, int64_t *rows)
{
    static const enum cgw_value traced[CGW_TRACE_VALUES] = {
        CGW_CPU_USAGE_US, CGW_NR_PERIODS,         CGW_NR_THROTTLED,
        CGW_THROTTLED_US, CGW_THROTTLED_LOCAL_US, CGW_CPU_PRESSURE_FULL_US,
    };
    int count = 0;
    int64_t start_us = monotonic_us();
    for (int64_t step = 0; step < steps; step = (monotonic_us() - start_us) / interval_us + 1, count++) {
        sleep_until(start_us + step * interval_us);
        *rows++ = monotonic_us() - start_us;
        for (int slot = 0; slot < reader->slot_count; slot++) {
            struct entry *entry = &reader->entries[slot];
            if (entry->path && !entry->gone) {
                struct visit visit = {.reader = reader, .entry = entry};
                read_files(&visit, PACE_CAPTURE, true);
                end_visit(&visit);
            }
            for (int i = 0; i < CGW_TRACE_VALUES; i++)
                *rows++ = entry->gone ? CGW_UNKNOWN : entry->sample.values[traced[i]];
        }
    }
    return count;
}

int cgw_add(struct cgw_reader *reader, const char *path, uint64_t inode, enum cgw_role role)
{
    int slot = reader->first_free;
    while (slot < reader->slot_count && reader->entries[slot].path)
        slot++;
    if (slot == reader->capacity) {
        int capacity = reader->capacity * 2 + 16;
        struct entry *entries = realloc(reader->entries, (size_t)capacity * sizeof *entries);
        if (!entries)
            return -1;
        reader->entries = entries;
        reader->capacity = capacity;
    }
    struct entry *entry = &reader->entries[slot];
    *entry = (struct entry){.path = strdup(path), .inode = inode, .role = role, .full_due = true};
    if (!entry->path)
        return -1;
    for (int i = 0; i < CGW_MAX_FILES; i++)
        entry->kept[i] = CLOSED;
    for (int i = 0; i < CGW_HIERARCHY_COUNT; i++)
        entry->directories[i] = entry->watches[i] = CLOSED;
    cgw_blank(&entry->sample);
    reader->slot_count += slot == reader->slot_count;
    reader->first_free = slot + 1;
    return slot;
}

void cgw_remove(struct cgw_reader *reader, int slot)
{
    struct entry *entry = &reader->entries[slot];
    drop_files(reader, entry, reader->files_at[PACE_ANY]);
    drop_directories(reader, entry);
    unwatch(reader, entry);
    free(entry->path);
    entry->path = NULL;
    if (slot < reader->first_free)
        reader->first_free = slot;
    while (reader->slot_count > 0 && !reader->entries[reader->slot_count - 1].path)
        reader->slot_count--;
}

void cgw_read_fully(struct cgw_reader *reader, int slot)
{
    reader->entries[slot].full_due = true;
}

const struct cgw_sample *cgw_sample(const struct cgw_reader *reader, int slot)
{
    return &reader->entries[slot].sample;
}

const struct cgw_totals *cgw_totals(const struct cgw_reader *reader)
{
    return &reader->totals;
}

struct cgw_reader *cgw_open(const struct cgw_options *options)
{
    struct cgw_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->options = *options;
    reader->files = cgw_files(options->version);
    reader->inotify = options->uses_inotify ? inotify_init1(IN_CLOEXEC | IN_NONBLOCK) : CLOSED;
    for (int i = 0; i < CGW_HIERARCHY_COUNT; i++)
        reader->roots[i] = CLOSED;
    for (int i = 0; i < CGW_HIERARCHY_COUNT; i++) {
        if (options->roots[i] && (reader->roots[i] = open(options->roots[i], O_PATH | O_CLOEXEC)) == CLOSED) {
            int open_errno = errno;
            cgw_close(reader);
            errno = open_errno;
            return NULL;
        }
    }
    for (unsigned paces = 0; paces <= PACE_ANY; paces++)
        for (int i = 0; reader->files[i].name; i++)
            if (reader->files[i].pace & paces && reader->roots[reader->files[i].hierarchy] != CLOSED)
                reader->files_at[paces] |= UINT32_C(1) << i;
    return reader;
}

void cgw_close(struct cgw_reader *reader)
{
    while (reader->slot_count > 0)
        cgw_remove(reader, reader->slot_count - 1);
    for (int i = 0; i < CGW_HIERARCHY_COUNT; i++)
        if (reader->roots[i] != CLOSED)
            close(reader->roots[i]);
    if (reader->inotify != CLOSED)
        close(reader->inotify);
    free(reader->entries);
    free(reader);
}
