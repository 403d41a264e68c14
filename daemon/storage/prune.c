/* Unused uploads go before jobs do: they can be sent again, and results cannot. */
#include "daemon/storage/prune.h"

#include "daemon/jobs/lifecycle.h"

#include <sys/param.h>

#define REMOVALS_PER_PASS 256u

static uint64_t time_ago(uint64_t milliseconds)
{
    uint64_t now = wall_clock_ms();
    return now - MIN(now, milliseconds);
}

/* What ended jobs alone keep on disk. */
static uint64_t kept_bytes(const struct job *job)
{
    return job->checkpoint_bytes + (job->output ? job->output->size / job->output->pins : 0);
}

static void prune_user(struct service *service, struct user *user)
{
    const struct config *config = &service->config;
    uint64_t young = time_ago(config->keep_at_least), old = MIN(young, time_ago(config->keep_time)), bytes = 0;
    struct job *job;
    TAILQ_FOREACH (job, &user->ended, link)
        bytes += kept_bytes(job);

    unsigned removals = 0;
    job = TAILQ_FIRST(&user->ended);
    while (job && job->finished_ms < young && removals < REMOVALS_PER_PASS &&
           (job->finished_ms < old || user->ended_jobs > config->keep_jobs || bytes > config->keep_bytes)) {
        struct job *next = TAILQ_NEXT(job, link);
        if (job_is_removable(service, job)) {
            bytes -= MIN(bytes, kept_bytes(job));
            job_remove(service, job);
            removals++;
        }
        job = next;
    }
    spool_trim(&service->spool, user, old, 0);
    spool_trim(&service->spool, user, young, config->keep_bytes);
}

void prune(struct service *service)
{
    struct user *user;
    SLIST_FOREACH (user, &service->users, link)
        prune_user(service, user);
    /* The cache gives way on a disk that is filling up. */
    if (service->cache.bytes > service->devices.disk_free_bytes)
        cache_trim(&service->cache, service->cache.bytes / 2);
}

bool prune_for_room(struct service *service, struct user *user, uint64_t bytes, struct refusal *why)
{
    uint64_t limit = service->config.user_spool_bytes;
    if (bytes <= limit)
        spool_trim(&service->spool, user, time_ago(service->config.keep_at_least), limit - bytes);
    if (bytes <= limit && user->spool_bytes <= limit - bytes)
        return true;
    return REFUSED(why, LIMIT,
                   "your spool holds %s and has no room for %s more within its limit of %s; "
                   "tmctl rm frees the outputs of finished jobs",
                   size_text(user->spool_bytes).text, bytes ? size_text(bytes).text : "any", size_text(limit).text);
}
