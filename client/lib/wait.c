/* The one place where the library sleeps, so that every wait has a time limit and can be interrupted. */
#include "client/lib/client.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <time.h>

double tmc__now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double tmc__after(double seconds)
{
    return seconds >= 0 ? tmc__now() + seconds : INFINITY;
}

void tmc_interrupt(tmc_client *client)
{
    int saved = errno;
    eventfd_write(client->interruption, 1);
    errno = saved;
}

tmc_code tmc__check_interruption(tmc_client *client)
{
    eventfd_t count;
    if (client->uninterruptible || eventfd_read(client->interruption, &count) != 0)
        return TMC_OK;
    return tmc__fail(client, TMC_INTERRUPTED, "interrupted");
}

static int milliseconds_until(double until)
{
    double left = (until - tmc__now()) * 1000;
    return left <= 0 ? 0 : left < INT_MAX - 1 ? (int)left + 1 : INT_MAX;
}

tmc_code tmc__await(tmc_client *client, int fd, short events, double until)
{
    struct pollfd waits[] = {{.fd = client->uninterruptible ? -1 : client->interruption, .events = POLLIN},
                             {.fd = fd, .events = events}};
    do {
        int ready = poll(waits, 2, milliseconds_until(until));
        if (ready < 0 && errno != EINTR)
            return tmc__fail_errno(client, TMC_SYSTEM, "poll");
        if (ready > 0)
            return waits[0].revents ? tmc__check_interruption(client) : TMC_OK;
    } while (tmc__now() < until);
    return tmc__fail(client, TMC_TIMEOUT, "timed out");
}
