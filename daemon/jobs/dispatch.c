/*
 * Reservations are not kept, but added up from the attempts each time, so they cannot leak. A device's room is the less
 * of what tmd has not promised and what was measured free; a job that has not yet taken its memory is missing from the
 * measurement, and is subtracted from it.
 */
#include "daemon/jobs/dispatch.h"

#include "daemon/jobs/attempt.h"
#include "daemon/jobs/lifecycle.h"
#include "daemon/memory.h"
#include "daemon/storage/record.h"

#include <stdlib.h>
#include <sys/param.h>

/* Of each user's queue, only so many jobs of each sort are looked at, which keeps a long queue cheap. */
#define WINDOW 32u
#define SORTS (2 * (2 + MAX_DEVICES))

static uint64_t minus(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

static void reserve(struct offer *offer, uint64_t bytes, bool measured)
{
    offer->reserved_bytes += bytes;
    offer->room_bytes = minus(offer->room_bytes, measured ? 0 : bytes);
}

void dispatch_offers(const struct service *service, struct offer offers[MAX_DEVICES])
{
    const struct devices *devices = &service->devices;
    for (int i = 0; i < devices->count; i++) {
        const struct device *device = &devices->all[i];
        offers[i] = (struct offer){.gpu_index = device->gpu_index,
                                   .health = device->health,
                                   .capacity_bytes = device->capacity_bytes,
                                   .room_bytes = device->free_bytes,
                                   .returning_bytes = device->freed_bytes,
                                   .slots = device->slots};
    }
    const struct attempt *attempt;
    TAILQ_FOREACH (attempt, &service->attempts, link) {
        const struct need *need = &attempt->job->need;
        struct offer *offer = &offers[attempt->device];
        if (attempt->job->phase != RUNNING)
            continue;
        bool measured = attempt->started && devices->survey >= attempt->survey;
        reserve(offer, need_bytes(need, attempt->device), measured);
        if (attempt->device != HOST)
            reserve(&offers[HOST], need->gpu_host_bytes, measured);
        if (need->brief)
            offer->briefs++;
        else
            offer->used_slots += attempt->device == HOST ? attempt->threads : 1;
    }
    const struct worker *worker;
    TAILQ_FOREACH (worker, &service->workers.all, link) {
        if (worker->holder)
            continue;
        offers[worker->device].has_idle_workers = offers[HOST].has_idle_workers = true;
        offers[worker->device].returning_bytes += worker->gpu_bytes;
        offers[HOST].returning_bytes += worker->host_bytes;
    }
    for (struct offer *offer = offers; offer < offers + devices->count; offer++) {
        uint64_t unreserved = minus(offer->capacity_bytes, offer->reserved_bytes);
        offer->room_bytes = MIN(offer->room_bytes, unreserved);
        offer->returning_bytes = MIN(offer->returning_bytes, unreserved - offer->room_bytes);
    }
}

static struct refusal explain_refusal(const struct service *service, const struct need *need, enum obstacle obstacle,
                                      int index)
{
    const struct device *device = &service->devices.all[index];
    if (obstacle == OBSTACLE_UNWANTED)
        return REFUSAL(FAILED, "the GPU that the job asks for is no longer among tmd's cards");
    if (obstacle == OBSTACLE_UNUSABLE)
        return REFUSAL(FAILED, "%s is unusable: %s", device->id, device->problem);
    uint64_t bytes = need_bytes(need, index);
    if (bytes <= device->capacity_bytes) {
        device = &service->devices.all[HOST];
        bytes = need->gpu_host_bytes;
    }
    return REFUSAL(LIMIT, "the job needs %s of memory, and %s has %s in all; try fewer clauses or features",
                   size_text(bytes).text, device->gpu_index < 0 ? "the host" : device->id,
                   size_text(device->capacity_bytes).text);
}

/* A job that has been accepted is not refused when it prepares again after a restart. */
static bool check_prepared_bytes(const struct service *service, const struct job *job, struct refusal *why)
{
    uint64_t limit = service->config.user_spool_bytes, bytes = cache_pinned_bytes(&service->cache, job->user);
    if (job->announced || bytes <= limit)
        return true;
    return REFUSED(why, LIMIT, "your unfinished jobs would hold %s of prepared data, and the limit for a user is %s",
                   size_text(bytes).text, size_text(limit).text);
}

bool dispatch_admit(struct service *service, struct job *job, struct refusal *why)
{
    if (!check_prepared_bytes(service, job, why))
        return false;
    struct need *need = &job->need;
    uint64_t limit = service->config.job_memory_bytes ? service->config.job_memory_bytes : UINT64_MAX;
    if (need->want.kind == TM_WANT_AUTO && need->host_bytes > limit && service->devices.count > 1)
        need->want = (struct tm_device_value){.kind = TM_WANT_GPU, .index = -1};
    uint64_t bytes = need->want.kind == TM_WANT_GPU ? need->gpu_host_bytes : need->host_bytes;
    if (bytes > limit)
        return REFUSED(why, LIMIT, "the job needs %s of host memory, and the limit for a job is %s",
                       size_text(bytes).text, size_text(limit).text);

    struct offer offers[MAX_DEVICES];
    int device;
    dispatch_offers(service, offers);
    enum obstacle obstacle = lasting_obstacle(offers, (size_t)service->devices.count, need, &device);
    if (obstacle != OBSTACLE_NONE)
        *why = explain_refusal(service, need, obstacle, device);
    return obstacle == OBSTACLE_NONE;
}

/* A context takes about as long as a prepare, so it is made meanwhile, on the card that the job is likely to get. */
static void warm_up_gpu(struct service *service, const struct job *job)
{
    struct offer offers[MAX_DEVICES];
    struct need need = {.want = job->work.want, .gpu_bytes = 2 * service->config.context_bytes};
    int status;
    if (!job->work.uses_device || service->devices.count == 1)
        return;
    dispatch_offers(service, offers);
    int device = likely_gpu(offers, (size_t)service->devices.count, &need);
    if (device != NO_DEVICE && !workers_find_idle(&service->workers, job->user, device))
        workers_spawn(&service->workers, job->user, device, &status);
}

/* It would only repeat the work of one that is under way, whose set it can have from the cache in a moment. */
static bool has_twin_preparing(const struct service *service, const struct job *job)
{
    const struct attempt *attempt;
    TAILQ_FOREACH (attempt, &service->attempts, link) {
        const struct job *other = attempt->job;
        if (other->phase == PREPARING && other->user == job->user &&
            XXH128_isEqual(other->work.data_key, job->work.data_key))
            return !cache_has(&service->cache, job->user, job->work.data_key);
    }
    return false;
}

/*
 * A submit waits for its prepare, so each user may always have two under way, and more while cores are left. Jobs that
 * do no training have two of their own.
 */
static void start_preparing(struct service *service, struct user *user, bool trains)
{
    unsigned cores = service->devices.all[HOST].slots, own = 0, passed_over = 0;
    const struct attempt *attempt;
    TAILQ_FOREACH (attempt, &service->attempts, link)
        own += attempt->job->user == user && attempt->job->phase == PREPARING && attempt->job->work.trains == trains;
    for (struct job *job = TAILQ_FIRST(&user->unprepared), *next; job && passed_over < WINDOW; job = next) {
        next = TAILQ_NEXT(job, link);
        if (own >= 2 && service->jobs.in_phase[PREPARING] >= cores)
            return;
        if (job->work.trains != trains)
            continue;
        if (job->not_before > uv_now(&service->loop) || has_twin_preparing(service, job)) {
            passed_over++;
            continue;
        }
        own++;
        warm_up_gpu(service, job);
        attempt_start(service, job, HOST, job->work.threads ? MIN(job->work.threads, cores) : cores);
    }
}

static struct claim claim_of(const struct job *job)
{
    return (struct claim){.job = job->id, .user = job->user->uid, .usage = job->user->usage, .need = &job->need};
}

static size_t sort_of(const struct need *need)
{
    size_t place = need->want.kind == TM_WANT_GPU ? 2 + (size_t)(need->want.index + 1) % MAX_DEVICES : need->want.kind;
    return 2 * place + need->brief;
}

static size_t gather_claims(const struct service *service, const struct user *user, struct claim *claims)
{
    uint64_t now = uv_now(&service->loop);
    unsigned taken[SORTS] = {0};
    size_t count = 0;
    struct job *job;
    TAILQ_FOREACH (job, &user->active, link) {
        if (job->phase != RUNNING)
            continue;
        struct claim *claim = &claims[count++];
        *claim = claim_of(job);
        claim->running = true;
        claim->stopping = job->attempt->stopping || job->attempt->ended;
        claim->device = job->attempt->device;
        claim->threads = job->attempt->threads;
        claim->seconds = job->attempt->started ? (double)(now - job->attempt->began_at) / 1000 : 0;
    }
    TAILQ_FOREACH (job, &user->ready, link)
        if (job->not_before <= now && taken[sort_of(&job->need)]++ < WINDOW)
            claims[count++] = claim_of(job);
    return count;
}

/* Waits that last a moment get no event. */
static void note_wait(struct service *service, struct job *job, const struct claim *claim, const struct offer *offers)
{
    const struct offer *offer = &offers[claim->obstacle == OBSTACLE_HOST_MEMORY ? HOST : claim->device];
    job->obstacle = claim->obstacle;
    job->obstacle_device = claim->device;
    job->room_bytes = offer->room_bytes;
    if (claim->obstacle == OBSTACLE_SELF_TEST || offer->evict_idle_workers ||
        job->obstacles_told & 1u << claim->obstacle)
        return;
    job->obstacles_told |= 1u << claim->obstacle;
    struct description description;
    record_text(service, job, TM__EVENT__TYPE__WAITING,
                job_describe(job, &service->devices, OWNER, &description)->waiting_for);
}

static void carry_out(struct service *service, const struct claim *claim, const struct offer *offers)
{
    struct job *job = jobs_find(&service->jobs, claim->job);
    if (claim->decision == START)
        attempt_start(service, job, claim->device, claim->threads);
    else if (claim->decision == YIELD && job->attempt)
        attempt_stop(job->attempt);
    else if (claim->decision == REFUSE)
        job_abort(service, job, explain_refusal(service, claim->need, claim->obstacle, claim->device));
    else if (!claim->running)
        note_wait(service, job, claim, offers);
}

static void start_running(struct service *service)
{
    struct offer offers[MAX_DEVICES];
    size_t most = service->jobs.in_phase[RUNNING] + service->jobs.in_phase[READY], count = 0;
    struct claim *claims = must(reallocarray(NULL, most + 1, sizeof *claims));
    const struct user *user;
    SLIST_FOREACH (user, &service->users, link)
        count += gather_claims(service, user, claims + count);
    dispatch_offers(service, offers);
    schedule(offers, (size_t)service->devices.count, claims, count, (double)service->config.slice / 1000);
    for (int i = 0; i < service->devices.count; i++)
        if (offers[i].evict_idle_workers)
            workers_dismiss_idle(&service->workers, i == HOST ? NO_DEVICE : i, 0);
    for (size_t i = 0; i < count; i++)
        carry_out(service, &claims[i], offers);
    free(claims);
}

void dispatch(struct service *service)
{
    service->dispatch_due = false;
    start_running(service);
    struct user *user;
    SLIST_FOREACH (user, &service->users, link) {
        start_preparing(service, user, false);
        start_preparing(service, user, true);
    }
}
