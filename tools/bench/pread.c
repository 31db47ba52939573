/* The floor for a sweep: read each file once, and do nothing with it. */
#include <unistd.h>

void read_all(const int *descriptors, int count)
{
    static char text[16384];
    for (int i = 0; i < count; i++)
        if (pread(descriptors[i], text, sizeof text, 0) < 0)
            _exit(1);
}
