/* Text into values. No I/O, and no reliance on a terminating NUL. */
#include <stdbool.h>
#include <string.h>

#include "files.h"

/* v1 writes "no limit" as the largest whole number of pages below 2^63; no real limit comes near. */
#define UNLIMITED_FROM (UINT64_C(1) << 62)

struct span {
    const char *at, *end;
};

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static struct span take_word(struct span *text)
{
    while (text->at < text->end && is_blank(*text->at))
        text->at++;
    struct span word = {text->at, text->at};
    while (word.end < text->end && !is_blank(*word.end))
        word.end++;
    text->at = word.end;
    return word;
}

static struct span take_line(struct span *text)
{
    const char *newline = memchr(text->at, '\n', (size_t)(text->end - text->at));
    struct span line = {text->at, newline ? newline : text->end};
    text->at = newline ? newline + 1 : text->end;
    return line;
}

/* On a match, moves the word's start past the prefix. */
static bool take_prefix(struct span *word, const char *prefix)
{
    const char *at = word->at;
    for (; *prefix; prefix++, at++)
        if (at == word->end || *at != *prefix)
            return false;
    word->at = at;
    return true;
}

static bool equals(struct span word, const char *text)
{
    return take_prefix(&word, text) && word.at == word.end;
}

static int64_t parse_number(struct span word, enum cgw_number kind)
{
    if (kind == NUMBER_LIMIT && (equals(word, "max") || equals(word, "-1")))
        return CGW_UNLIMITED;
    bool negative = kind == NUMBER_SIGNED32 && take_prefix(&word, "-");
    if (word.at == word.end)
        return CGW_UNKNOWN;

    uint64_t number = 0;
    bool overflow = false;
    for (; word.at < word.end; word.at++) {
        if (*word.at < '0' || *word.at > '9')
            return CGW_UNKNOWN;
        overflow |= __builtin_mul_overflow(number, 10, &number);
        overflow |= __builtin_add_overflow(number, *word.at - '0', &number);
    }
    if (kind == NUMBER_LIMIT && (overflow || number >= UNLIMITED_FROM))
        return CGW_UNLIMITED;
    if (kind == NUMBER_NANOSECONDS)
        number /= 1000;
    if (kind == NUMBER_USER_HZ)
        overflow |= __builtin_mul_overflow(number, 10000, &number);
    if (overflow || number > INT64_MAX)
        return CGW_UNKNOWN;
    if (negative)
        return number >= 1 && number <= UINT64_C(1) << 31 ? (INT64_C(1) << 32) - (int64_t)number : CGW_UNKNOWN;
    return (int64_t)number;
}

/* Returns 1 if the word was malformed. */
static int store(const struct cgw_field *field, struct span word, struct cgw_sample *sample)
{
    return (sample->values[field->value] = parse_number(word, field->number)) == CGW_UNKNOWN;
}

static struct span take_total(struct span *line)
{
    struct span word;
    do
        word = take_word(line);
    while (word.at < word.end && !take_prefix(&word, "total="));
    return word;
}

static int parse_lines(const struct cgw_file *file, struct span text, struct cgw_sample *sample)
{
    int malformed = 0;
    while (text.at < text.end) {
        struct span line = take_line(&text);
        struct span key = take_word(&line);
        const struct cgw_field *field = file->fields;
        while (field->key && !equals(key, field->key))
            field++;
        if (field->key)
            malformed += store(field, file->format == FORMAT_PRESSURE ? take_total(&line) : take_word(&line), sample);
    }
    return malformed;
}

static int parse_cpu_list(struct span text, struct cgw_sample *sample)
{
    struct span word = take_word(&text);
    size_t length = (size_t)(word.end - word.at);
    if (length >= sizeof sample->cpuset)
        return 1;
    for (const char *at = word.at; at < word.end; at++)
        if ((*at < '0' || *at > '9') && *at != ',' && *at != '-')
            return 1;
    memcpy(sample->cpuset, word.at, length);
    sample->cpuset[length] = '\0';
    return 0;
}

static struct cgw_devices *devices_of(const struct cgw_file *file, struct cgw_sample *sample)
{
    return file->format == FORMAT_IO_STAT ? &sample->io : file->format == FORMAT_IO_MAX ? &sample->io_max : NULL;
}

/* Returns false unless the line starts with MAJOR:MINOR and has all four values. */
static bool parse_device(struct span line, bool is_max, struct cgw_device *device)
{
    static const char *const keys[2][CGW_DEVICE_VALUES] = {
        {"rbytes=", "wbytes=", "rios=", "wios="},
        {"rbps=", "wbps=", "riops=", "wiops="},
    };
    struct span name = take_word(&line);
    const char *colon = memchr(name.at, ':', (size_t)(name.end - name.at));
    if (!colon)
        return false;
    int64_t major = parse_number((struct span){name.at, colon}, NUMBER_PLAIN);
    int64_t minor = parse_number((struct span){colon + 1, name.end}, NUMBER_PLAIN);
    if (major < 0 || major > INT32_MAX || minor < 0 || minor > INT32_MAX)
        return false;
    *device = (struct cgw_device){(int32_t)major, (int32_t)minor, {0}};
    for (int i = 0; i < CGW_DEVICE_VALUES; i++) {
        struct span rest = line, word;
        do
            word = take_word(&rest);
        while (word.at < word.end && !take_prefix(&word, keys[is_max][i]));
        if ((device->values[i] = parse_number(word, is_max ? NUMBER_LIMIT : NUMBER_PLAIN)) == CGW_UNKNOWN)
            return false;
    }
    return true;
}

static uint64_t bytes_moved(const struct cgw_device *device)
{
    return (uint64_t)device->values[0] + (uint64_t)device->values[1];
}

/* The kernel lists a device that saw no traffic without values, so such a line is no error. Of more devices than fit,
 * io.stat keeps those that moved the most bytes, and io.max the first. */
static void parse_devices(struct span text, bool is_max, struct cgw_devices *devices)
{
    devices->count = 0;
    while (text.at < text.end) {
        struct cgw_device device, *least = devices->rows;
        if (!parse_device(take_line(&text), is_max, &device))
            continue;
        if (devices->count < CGW_MAX_DEVICES) {
            devices->rows[devices->count++] = device;
        } else if (!is_max) {
            for (int i = 1; i < CGW_MAX_DEVICES; i++)
                if (bytes_moved(&devices->rows[i]) < bytes_moved(least))
                    least = &devices->rows[i];
            if (bytes_moved(&device) > bytes_moved(least))
                *least = device;
        }
    }
}

void cgw_blank(struct cgw_sample *sample)
{
    for (int i = 0; i < CGW_VALUE_COUNT; i++)
        sample->values[i] = CGW_UNKNOWN;
    sample->cpuset[0] = '\0';
    sample->io = sample->io_max = (struct cgw_devices){.count = CGW_UNKNOWN};
}

void cgw_forget_file(const struct cgw_file *file, struct cgw_sample *sample)
{
    if (file->format == FORMAT_CPU_LIST)
        sample->cpuset[0] = '\0';
    if (devices_of(file, sample))
        *devices_of(file, sample) = (struct cgw_devices){.count = CGW_UNKNOWN};
    for (const struct cgw_field *field = file->fields; field->key; field++)
        sample->values[field->value] = CGW_UNKNOWN;
}

int cgw_parse_file(const struct cgw_file *file, const char *text, size_t length, struct cgw_sample *sample)
{
    cgw_forget_file(file, sample);
    if (length >= CGW_MAX_FILE_BYTES)
        return 1; /* it filled the buffer, so its last number may be cut short */
    struct span rest = {text, text + length};
    if (file->format == FORMAT_CPU_LIST)
        return parse_cpu_list(rest, sample);
    if (devices_of(file, sample)) {
        parse_devices(rest, file->format == FORMAT_IO_MAX, devices_of(file, sample));
        return 0;
    }
    if (file->format != FORMAT_WORDS)
        return parse_lines(file, rest, sample);
    int malformed = 0;
    for (const struct cgw_field *field = file->fields; field->key; field++)
        malformed += store(field, take_word(&rest), sample);
    return malformed;
}

int cgw_parse(int version, const char *file_name, const char *text, size_t length, struct cgw_sample *sample)
{
    cgw_blank(sample);
    for (const struct cgw_file *file = cgw_files(version); file->name; file++)
        if (strcmp(file->name, file_name) == 0)
            return cgw_parse_file(file, text, length, sample);
    return -1;
}
