/* libFuzzer's entry to the parsers. The first byte picks the file; the rest is its text. */
#include <stdlib.h>
#include <string.h>

#include "files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    int version = 1 + data[0] % 2;
    const struct cgw_file *file = cgw_files(version);
    for (int skipped = data[0] / 2 % CGW_MAX_FILES; skipped > 0 && file->name; skipped--)
        file++;
    const char *name = file->name;
    struct cgw_sample sample;
    if (name && cgw_parse(version, name, (const char *)data + 1, size - 1, &sample) < 0)
        abort();
    for (int i = 0; name && i < CGW_VALUE_COUNT; i++)
        if (sample.values[i] < CGW_UNLIMITED)
            abort();
    if (name && !memchr(sample.cpuset, '\0', sizeof sample.cpuset))
        abort();
    return 0;
}
