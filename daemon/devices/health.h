/*
 * Whether a card can be trusted. After a fault it takes no new job until a worker has computed a known answer on it. So
 * only the card's own failure quarantines it, never a job's.
 */
#ifndef TM_DAEMON_HEALTH_H
#define TM_DAEMON_HEALTH_H

#include "daemon/devices/worker.h"

struct service;

struct self_test {
    struct service *service;
    int device;
    const struct user *user;
    struct worker *worker; /* NULL unless it is under way */
    uint64_t due_at;       /* when it must have ended or, in quarantine, when it is next run */
    bool failed_once;
};

/* The test's worker is leased to `user`, whose job can then restart on it without paying for a second context. */
void health_suspect(struct service *service, int device, const struct user *user);

void health_disable(struct service *service, int device, const char *problem);
void health_hear_idle_failure(void *service, int device, const Tm__Failure *failure);

/* Tests every card that is quarantined or unusable. */
void health_retest_all(struct service *service);

void health_tick(struct service *service);
void health_abandon_tests(struct service *service);

#endif
