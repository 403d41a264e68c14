/* Families are one level deep: a parent outlives its children, and a child has none. */
#include "daemon/jobs/lifecycle.h"

#include "daemon/clients/watch.h"
#include "daemon/jobs/attempt.h"
#include "daemon/memory.h"
#include "daemon/storage/record.h"

#include <stdlib.h>

static bool check_device(const struct devices *devices, struct tm_device_value want, struct refusal *why)
{
    if (want.kind != TM_WANT_GPU)
        return true;
    if (devices->count == 1)
        return REFUSED(why, BAD_INPUT, "--device asks for a GPU, but %s", devices->gpu_problem);
    for (int i = HOST + 1; i < devices->count; i++)
        if (want.index < 0 || want.index == devices->all[i].gpu_index)
            return true;
    return REFUSED(why, BAD_INPUT, "--device gpu:%d is not among tmd's cards; tmctl status lists them", want.index);
}

static bool check_inputs(struct user *user, const Tm__Submit *submit, struct refusal *why)
{
    for (size_t i = 0; i < submit->n_inputs; i++) {
        const Tm__Input *input = submit->inputs[i];
        if (!spool_find(user, input->handle))
            return REFUSED(why, NOT_FOUND, "%s is not in your spool: upload it again",
                           input->name ? input->name : input->handle);
    }
    return true;
}

bool job_check(struct service *service, struct user *user, const Tm__Submit *submit, struct work *work,
               struct refusal *why)
{
    if (!work_read(submit, work, why))
        return false;
    if (work->injects && !service->config.allow_fault_injection)
        return REFUSED(why, DENIED, "--inject needs a tmd that was started with --allow-fault-injection");
    return check_device(&service->devices, work->want, why) && check_inputs(user, submit, why);
}

static void pin_inputs(struct job *job)
{
    for (size_t i = 0; i < job->submit->n_inputs; i++) {
        job->inputs[i] = spool_find(job->user, job->submit->inputs[i]->handle);
        job->inputs[i]->pins++;
    }
}

struct job *job_create(struct service *service, struct user *user, const Tm__Submit *submit, uint64_t parent)
{
    struct refusal unused;
    struct job *job = jobs_add(&service->jobs, service->jobs.last_id + 1, user, copy_message(&submit->base));
    job->parent = parent;
    job->submitted_ms = wall_clock_ms();
    work_read(job->submit, &job->work, &unused);
    pin_inputs(job);
    record_text(service, job, TM__EVENT__TYPE__SUBMITTED, NULL);
    service->dispatch_due = true;
    return job;
}

struct job_pair {
    uint64_t from, to;
};

static int share_checkpoints(void *context)
{
    const struct job_pair *pair = context;
    store_share_checkpoints(pair->from, pair->to);
    return 0;
}

void job_inherit_checkpoints(struct service *service, struct job *job, const struct job *from)
{
    struct job_pair *pair = allocate(sizeof *pair);
    *pair = (struct job_pair){from->id, job->id};
    disk_in_order(service->disk, share_checkpoints, free_context, pair);
    job->checkpoint = from->checkpoint;
    job->checkpoint_bytes = from->checkpoint_bytes;
}

static int remove_checkpoints(void *id)
{
    store_remove_checkpoints(*(const uint64_t *)id);
    return 0;
}

static void drop_checkpoints(struct service *service, struct job *job)
{
    uint64_t *id = allocate(sizeof *id);
    *id = job->id;
    disk_in_order(service->disk, remove_checkpoints, free_context, id);
    job->checkpoint_bytes = 0;
}

/* Children may share a blob, so all let go before any is asked whether something else still holds it. */
void job_drop_child_outputs(struct service *service, const struct job *parent)
{
    const struct jobs *jobs = &service->jobs;
    size_t first = jobs_after(jobs, parent->id), count = 0;
    struct handle *unused = allocate((jobs->count - first) * sizeof *unused);
    for (size_t i = first; i < jobs->count; i++)
        if (jobs->by_id[i]->parent == parent->id)
            blob_unpin(jobs->by_id[i]->output);
    for (size_t i = first; i < jobs->count; i++) {
        struct job *child = jobs->by_id[i];
        if (child->parent != parent->id || !child->output)
            continue;
        if (child->output->pins > 0) {
            child->output->pins++;
        } else {
            unused[count++] = child->output->handle;
            child->output = NULL;
            record_job(service, child);
        }
    }
    /* Not even a power cut may bring back a round whose outputs have gone. */
    disk_in_journal(service->disk, count > 0, NULL, NULL, NULL);
    while (count > 0)
        spool_drop(&service->spool, spool_peek(parent->user, unused[--count].text));
    free(unused);
}

static void close_books(struct service *service, struct job *job)
{
    struct jobs *jobs = &service->jobs;
    for (size_t i = 0; i < MAX_INPUTS; i++) {
        if (job->inputs[i])
            spool_find(job->user, job->inputs[i]->handle.text); /* their age counts from now, for a retry */
        blob_unpin(job->inputs[i]);
        job->inputs[i] = NULL;
    }
    cache_release(&service->cache, &job->prepared);
    replace_bytes(&job->memo, (ProtobufCBinaryData){0});
    if (!job->error)
        drop_checkpoints(service, job);
    job->finished_ms = wall_clock_ms();
    job_set_phase(jobs, job, ENDED);
    *(!job->error                                ? &jobs->succeeded
      : job_state(job) == TM__JOB__STATE__FAILED ? &jobs->failed
                                                 : &jobs->cancelled) += 1;
    record_text(service, job, TM__EVENT__TYPE__DONE, NULL);
    if (job->first_child)
        job_drop_child_outputs(service, job);
    service->dispatch_due = true;
}

void job_end(struct service *service, struct job *job)
{
    close_books(service, job);
    struct job *parent = jobs_find(&service->jobs, job->parent);
    if (!parent || parent->phase != PARENT)
        return;
    Tm__Event note = event_of(TM__EVENT__TYPE__NOTE);
    note.name = "child";
    note.text = job->error;
    note.json = job->json;
    if (!parent->error)
        record_event(service, parent, &note);
    if (--parent->open_children > 0)
        return;
    if (parent->error)
        close_books(service, parent);
    else
        job_set_phase(&service->jobs, parent, UNPREPARED);
}

void job_requeue(struct service *service, struct job *job, uint64_t delay_ms)
{
    if (job->error) {
        job_end(service, job);
        return;
    }
    job_set_phase(&service->jobs, job, job->phase == RUNNING ? READY : UNPREPARED);
    job->not_before = uv_now(&service->loop) + delay_ms;
    record_job(service, job);
    service->dispatch_due = true;
}

static void doom(struct service *service, struct job *job, const struct refusal *reason)
{
    if (job->phase == ENDED)
        return;
    if (!job->error) {
        job->error_code = reason->code;
        replace_text(&job->error, reason->message);
    }
    if (job->attempt)
        attempt_abort(job->attempt);
    else if (job->phase != PARENT)
        job_end(service, job);
    else
        record_job(service, job);
}

void job_abort(struct service *service, struct job *job, struct refusal reason)
{
    doom(service, job, &reason);
    reason = REFUSAL(CANCELLED, "cancelled with job %llu", (unsigned long long)job->id);
    for (uint32_t i = 0; job->phase == PARENT && i < job->children; i++) {
        struct job *child = jobs_find(&service->jobs, job->first_child + i);
        if (child)
            doom(service, child, &reason);
    }
}

bool job_is_removable(const struct service *service, const struct job *job)
{
    const struct job *parent = jobs_find(&service->jobs, job->parent);
    return job->done_published && (!parent || parent->phase == ENDED);
}

void job_remove(struct service *service, struct job *job)
{
    watch_abandon(job);
    record_removal(service, job);
    if (job->error)
        drop_checkpoints(service, job);
    blob_unpin(job->output);
    spool_drop(&service->spool, job->output);
    jobs_free(&service->jobs, job);
}

static void rejoin_family(struct jobs *jobs, const struct job *child)
{
    struct job *parent = jobs_find(jobs, child->parent);
    if (parent && parent->phase != ENDED && parent->open_children++ == 0)
        job_set_phase(jobs, parent, PARENT);
}

void jobs_resume(struct service *service)
{
    struct jobs *jobs = &service->jobs;
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->by_id[i]->phase != ENDED)
            rejoin_family(jobs, jobs->by_id[i]);
    for (size_t i = 0; i < jobs->count; i++) {
        struct job *job = jobs->by_id[i];
        struct refusal why = {0};
        bool readable = work_read(job->submit, &job->work, &why);
        if (job->phase == ENDED)
            continue;
        if (readable && !job->error && check_inputs(job->user, job->submit, &why))
            pin_inputs(job);
        else
            job_abort(service, job, why);
    }
    service->dispatch_due = true;
}
