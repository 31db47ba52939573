/* A small service: work MICROSECONDS of CPU time, twice a second, and send a byte to itself over TCP.
 * A node can hold thousands of these. */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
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
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), server;
    if (bind(listener, (void *)&address, size) || listen(listener, 1) || getsockname(listener, (void *)&address, &size)
        || connect(client, (void *)&address, size) || (server = accept(listener, NULL, NULL)) < 0)
        return 1;
    for (srand((unsigned)getpid());; usleep(300000 + (unsigned)rand() % 400000)) {
        char byte = 0;
        if (write(client, &byte, 1) != 1 || read(server, &byte, 1) != 1)
            return 1;
        for (long end_us = cpu_us() + work_us; cpu_us() < end_us;)
            continue;
    }
}
