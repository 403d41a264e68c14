/* Neither walks more than a page of jobs, however many there are. */
#include "daemon/clients/status.h"

#include "daemon/jobs/attempt.h"
#include "daemon/jobs/dispatch.h"
#include "daemon/memory.h"

#include <stdlib.h>
#include <unistd.h>

#define PAGE_JOBS 256u

static char *text_or_null(const char *text)
{
    return *text ? (char *)text : NULL;
}

static void describe_device(const struct service *service, int index, const struct offer *offer, Tm__Device *message)
{
    const struct device *device = &service->devices.all[index];
    tm__device__init(message);
    message->id = (char *)device->id;
    TM_SET(message, health, device->health);
    message->problem = text_or_null(device->problem);
    message->name = text_or_null(device->card.name);
    message->uuid = text_or_null(device->card.uuid);
    TM_SET(message, total_bytes, device->capacity_bytes);
    TM_SET(message, free_bytes,
           device->free_bytes < device->capacity_bytes ? device->free_bytes : device->capacity_bytes);
    TM_SET(message, reserved_bytes, offer->reserved_bytes);
    TM_SET(message, faults, device->faults);
    TM_SET(message, running, 0);
    const struct attempt *attempt;
    TAILQ_FOREACH (attempt, &service->attempts, link)
        message->running += attempt->device == index && attempt->job->phase == RUNNING;
    if (index == HOST) {
        TM_SET(message, cores, device->slots);
        TM_SET(message, reserved_cores, offer->used_slots);
    }
}

static void count_jobs(const struct jobs *jobs, Tm__Status *status)
{
    uint64_t running = jobs->in_phase[RUNNING] + jobs->in_phase[PARENT];
    TM_SET(status, queued, jobs->open - running);
    TM_SET(status, running, running);
    TM_SET(status, succeeded, jobs->succeeded);
    TM_SET(status, failed, jobs->failed);
    TM_SET(status, cancelled, jobs->cancelled);
    TM_SET(status, faults, jobs->faults);
}

void serve_status(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)request, (void)job;
    struct service *service = connection->service;
    const struct devices *devices = &service->devices;
    struct offer offers[MAX_DEVICES];
    Tm__Device messages[MAX_DEVICES], *list[MAX_DEVICES];
    dispatch_offers(service, offers);
    for (int i = 0; i < devices->count; i++)
        describe_device(service, i, &offers[i], list[i] = &messages[i]);

    Tm__Status status = TM__STATUS__INIT;
    status.version = TM_VERSION;
    status.pid = (uint32_t)getpid();
    status.devices = list;
    status.n_devices = (size_t)devices->count;
    status.driver = devices->nvml ? (char *)nvml_driver(devices->nvml) : NULL;
    status.gpu_problem = text_or_null(devices->gpu_problem);
    status.state_dir = service->config.state_dir;
    count_jobs(&service->jobs, &status);
    TM_SET(&status, uptime_seconds, (uv_now(&service->loop) - service->started_at) / 1000);
    TM_SET(&status, draining, service->draining);
    TM_SET(&status, fault_injection, service->config.allow_fault_injection);
    TM_SET(&status, mps, devices->mps);
    TM_SET(&status, workers, service->workers.count);
    TM_SET(&status, connections, service->listener.count);
    TM_SET(&status, disk_free_bytes, devices->disk_free_bytes);
    TM_SET(&status, disk_total_bytes, devices->disk_total_bytes);
    TM_SET(&status, spool_bytes, connection->user->spool_bytes);
    TM_SET(&status, spool_limit_bytes, service->config.user_spool_bytes);
    connection_finish(connection, &REPLY(STATUS, status, &status));
}

void serve_jobs(struct connection *connection, const Tm__Request *request, struct job *job)
{
    const struct service *service = connection->service;
    struct description *descriptions = allocate(PAGE_JOBS * sizeof *descriptions);
    Tm__Job *messages[PAGE_JOBS];
    Tm__JobList list = TM__JOB_LIST__INIT;
    list.jobs = messages;
    size_t next = jobs_after(&service->jobs, request->jobs->after), bytes = 0;
    for (; next < service->jobs.count && list.n_jobs < PAGE_JOBS && bytes < TM_MAX_CHUNK; list.n_jobs++) {
        job = service->jobs.by_id[next++];
        enum audience audience = job->user == connection->user ? OWNER_IN_LIST : STRANGER;
        messages[list.n_jobs] = job_describe(job, &service->devices, audience, &descriptions[list.n_jobs]);
        bytes += tm__job__get_packed_size(messages[list.n_jobs]);
    }
    TM_SET(&list, more, next < service->jobs.count);
    connection_finish(connection, &REPLY(JOBS, jobs, &list));
    free(descriptions);
}
