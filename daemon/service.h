/*
 * tmd as a whole: its parts, and the loop that drives them. All of this belongs to the loop thread.
 *
 *     clients/   listener -> connection -> requests -> transfer, submit, watch, status     what clients ask
 *     jobs/      dispatch -> scheduler -> attempt -> task -> outcome -> lifecycle          what becomes of a job
 *     devices/   devices -> nvml; health, worker                                           what it runs on
 *     storage/   record -> disk -> journal; spool, cache -> disk -> store; prune           what is kept
 */
#ifndef TM_DAEMON_SERVICE_H
#define TM_DAEMON_SERVICE_H

#include "daemon/clients/listener.h"
#include "daemon/config.h"
#include "daemon/devices/devices.h"
#include "daemon/devices/health.h"
#include "daemon/devices/worker.h"
#include "daemon/jobs/job.h"
#include "daemon/storage/cache.h"

#define EXIT_BAD_USAGE 2
#define EXIT_ALREADY_RUNNING 3

struct service {
    struct config config;
    uv_loop_t loop;
    struct journal *journal;
    struct disk *disk;
    struct users users;
    struct spool spool;
    struct cache cache;
    struct jobs jobs;
    struct devices devices;
    struct self_test self_tests[MAX_DEVICES];
    struct workers workers;
    struct listener listener;
    TAILQ_HEAD(attempt_list, attempt) attempts;

    bool dispatch_due; /* something has changed that might let a job start */
    bool draining, stopping;
    uint64_t started_at, ticked_at, tidied_at, busy_at, stopping_at; /* by uv_now */

    uv_timer_t ticker;
    uv_prepare_t before_sleep;
    uv_signal_t signals[2];
    uv_poll_t lifeline;
};

/* Runs until it is stopped, and returns tmd's exit status. `service->config` must be filled in, and the rest zero. */
int service_run(struct service *service);

/* Checkpoints what is running, and leaves the loop within five seconds. */
void service_stop(struct service *service, const char *reason);

#endif
