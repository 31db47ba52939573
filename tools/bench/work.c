/* A small service: work MICROSECONDS of CPU time, twice a second. A node can hold thousands of these. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(int count, char **arguments)
{
    long work_us = count > 1 ? atol(arguments[1]) : 0;
    for (srand((unsigned)getpid());; usleep(300000 + (unsigned)rand() % 400000))
        for (long end_us = cpu_us() + work_us; cpu_us() < end_us;)
            continue;
}
