/* Which files are read, how often, and what is in them. */
#ifndef CGWATCH_FILES_H
#define CGWATCH_FILES_H
#include "cgwatch.h"

enum cgw_pace {
    PACE_TICK = 1,     /* every sweep */
    PACE_ACTIVE = 2,   /* every sweep in which the cgroup has used CPU */
    PACE_LIMIT = 4,    /* in those, and in some of the others */
    PACE_FULL = 8,     /* only in a full read */
    PACE_CAPTURE = 16, /* also at each step of a capture */
    PACE_DETAIL = 32,  /* in a full read, unless nothing has happened in the cgroup since the last */
    PACE_PEEK = 64,    /* also with PACE_ACTIVE, only to see whether a full read is due */
    PACE_GLANCE = 128, /* also in a deep glance, as are PACE_LIMIT and PACE_PEEK */
    PACE_SETTING = 256, /* only a write changes it, as with PACE_LIMIT, so it is skipped while inotify reports none */
    PACE_ANY = PACE_SETTING * 2 - 1,
};

enum cgw_format {
    FORMAT_WORDS,    /* "20000 100000": fields by position */
    FORMAT_KEYED,    /* "nr_periods 12", one a line */
    FORMAT_PRESSURE, /* "some avg10=0.00 avg60=0.00 avg300=0.00 total=12" */
    FORMAT_CPU_LIST, /* "0-3,8" */
    FORMAT_IO_STAT,  /* "8:0 rbytes=1 wbytes=2 rios=3 wios=4", a device a line */
    FORMAT_IO_MAX,   /* "8:0 rbps=max wbps=2 riops=max wiops=max" */
};

enum cgw_number {
    NUMBER_PLAIN,
    NUMBER_NANOSECONDS,
    NUMBER_USER_HZ,  /* hundredths of a second */
    NUMBER_SIGNED32, /* a counter that the kernel prints as an int, so that it turns negative */
    NUMBER_LIMIT,    /* "max", -1 and v1's huge stand-in all mean unlimited */
};

struct cgw_field {
    const char *key; /* empty for a field by position; NULL ends the list */
    enum cgw_value value;
    enum cgw_number number;
};

/* Both count the empty entry that ends a list. */
enum { CGW_MAX_FIELDS = 13, CGW_MAX_FILES = 32 };
_Static_assert(CGW_MAX_FILES <= 32, "the reader keeps a bit per file in a uint32_t");

struct cgw_file {
    const char *name; /* NULL ends the list */
    enum cgw_hierarchy hierarchy;
    unsigned pace;
    enum cgw_format format;
    struct cgw_field fields[CGW_MAX_FIELDS];
};

const struct cgw_file *cgw_files(int version);
void cgw_blank(struct cgw_sample *sample);

/* Both touch only this file's values. The second returns how many were malformed. */
void cgw_forget_file(const struct cgw_file *file, struct cgw_sample *sample);
int cgw_parse_file(const struct cgw_file *file, const char *text, size_t length, struct cgw_sample *sample);

#endif
