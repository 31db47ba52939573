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

void cgw_blank(struct cgw_sample *sample)
{
    for (int i = 0; i < CGW_VALUE_COUNT; i++)
        sample->values[i] = CGW_UNKNOWN;
    sample->cpuset[0] = '\0';
}

void cgw_forget_file(const struct cgw_file *file, struct cgw_sample *sample)
{
    if (file->format == FORMAT_CPU_LIST)
        sample->cpuset[0] = '\0';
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
