/* DONE has a number but no row: all that it says is in the job's own. */
#include "daemon/storage/record.h"

#include "daemon/clients/watch.h"
#include "daemon/memory.h"
#include "daemon/storage/journal.pb-c.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct entry {
    struct service *service;
    uint64_t job;
    uint64_t number; /* of the event, or 0 */
    ProtobufCBinaryData submit, record, event;
};

Tm__Event event_of(Tm__Event__Type type)
{
    Tm__Event event = TM__EVENT__INIT;
    TM_SET(&event, type, type);
    return event;
}

static ProtobufCBinaryData pack_record(const struct service *service, const struct job *job)
{
    struct description description;
    Tm__Record record = TM__RECORD__INIT;
    record.job = job_describe(job, &service->devices, OWNER, &description);
    TM_SET(&record, events, job->events);
    TM_SET(&record, faults, job->faults);
    TM_SET(&record, checkpoint, job->checkpoint);
    TM_SET(&record, checkpoint_bytes, job->checkpoint_bytes);
    TM_SET(&record, run_ms, job->run_ms);
    TM_SET(&record, announced, job->announced);
    TM_SET(&record, inject_spent, job->inject_spent);
    record.restart_cause = (char *)job->restart_cause;
    if (job->children > 0 && job->phase != READY && job->phase != RUNNING) {
        TM_SET(&record, memo, job->memo);
        TM_SET(&record, first_child, job->first_child);
        TM_SET(&record, children, job->children);
    }
    return pack_message(&record.base);
}

static int write_entry(void *context)
{
    const struct entry *entry = context;
    struct journal *journal = entry->service->journal;
    int status = journal_put_job(journal, entry->job, entry->submit, entry->record);
    return status == 0 && entry->event.len ? journal_put_event(journal, entry->job, entry->number, entry->event)
                                           : status;
}

static void on_written(void *context, int status)
{
    struct entry *entry = context;
    struct service *service = entry->service;
    struct job *job = jobs_find(&service->jobs, entry->job);
    if (status < 0 && !service->jobs.saves_failed)
        log_line("the journal cannot be written: %s", strerror(-status));
    if (job) {
        job->has_row |= status == 0;
        job->save_failed = status < 0;
        service->jobs.saves_failed |= status < 0;
        if (entry->number)
            watch_publish(job, entry->number, entry->event);
    }
    free(entry->submit.data);
    free(entry->record.data);
    free(entry->event.data);
    free(entry);
}

static struct entry *save(struct service *service, const struct job *job)
{
    struct entry *entry = allocate(sizeof *entry);
    *entry = (struct entry){.service = service, .job = job->id, .record = pack_record(service, job)};
    if (!job->has_row)
        entry->submit = pack_message(&job->submit->base);
    /* A child's result need not outlive the machine: it can be computed again, and no one has been promised it. */
    disk_in_journal(service->disk, job->phase == ENDED && !job->parent, write_entry, on_written, entry);
    return entry;
}

void record_job(struct service *service, struct job *job)
{
    save(service, job);
}

void record_event(struct service *service, struct job *job, Tm__Event *event)
{
    event->job = job->id;
    TM_SET(event, number, ++job->events);
    TM_SET(event, time_ms, wall_clock_ms());
    struct entry *entry = save(service, job);
    entry->number = job->events;
    if (event->type != TM__EVENT__TYPE__DONE)
        entry->event = pack_message(&event->base);
}

void record_text(struct service *service, struct job *job, Tm__Event__Type type, const char *text)
{
    Tm__Event event = event_of(type);
    event.text = (char *)text;
    record_event(service, job, &event);
}

static int delete_entry(void *context)
{
    const struct entry *entry = context;
    return journal_delete_job(entry->service->journal, entry->job);
}

void record_removal(struct service *service, const struct job *job)
{
    struct entry *entry = allocate(sizeof *entry);
    *entry = (struct entry){.service = service, .job = job->id};
    disk_in_journal(service->disk, false, delete_entry, free_context, entry);
}

void record_retry_failed(struct service *service)
{
    struct jobs *jobs = &service->jobs;
    bool failed = jobs->saves_failed;
    jobs->saves_failed = false;
    for (size_t i = 0; failed && i < jobs->count; i++)
        if (jobs->by_id[i]->save_failed)
            record_job(service, jobs->by_id[i]);
}

static void restore_result(struct service *service, struct job *job, const Tm__Job *saved)
{
    job->finished_ms = saved->finished_ms;
    job->done_published = true;
    replace_text(&job->json, saved->json);
    if (saved->output && (job->output = spool_peek(job->user, saved->output->handle)))
        job->output->pins++;
    job_set_phase(&service->jobs, job, ENDED);
}

static void restore(struct service *service, Tm__Submit *submit, const Tm__Record *record)
{
    const Tm__Job *saved = record->job;
    struct job *job = jobs_add(&service->jobs, saved->id, user_for(&service->users, saved->uid), submit);
    if (saved->owner)
        snprintf(job->user->name, sizeof job->user->name, "%s", saved->owner);
    snprintf(job->device, sizeof job->device, "%s", saved->device ? saved->device : "");
    snprintf(job->restart_cause, sizeof job->restart_cause, "%s", record->restart_cause ? record->restart_cause : "");
    job->has_row = true;
    job->parent = saved->parent;
    job->epoch = saved->epoch;
    job->epochs = saved->epochs;
    job->attempts = saved->attempts;
    job->submitted_ms = saved->submitted_ms;
    job->train_seconds = saved->train_seconds;
    job->events = job->published = record->events;
    job->faults = record->faults;
    job->checkpoint = record->checkpoint;
    job->checkpoint_bytes = record->checkpoint_bytes;
    job->run_ms = record->run_ms;
    job->announced = record->announced;
    job->inject_spent = record->inject_spent;
    job->first_child = record->first_child;
    job->children = record->children;
    replace_bytes(&job->memo, record->memo);
    if (saved->error) {
        job->error_code = saved->error->code;
        replace_text(&job->error, saved->error->message);
    }
    if (saved->state == TM__JOB__STATE__RUNNING && job->children == 0)
        job_note_restart(job, "tmd-restart");
    else if (saved->state != TM__JOB__STATE__RUNNING && saved->state != TM__JOB__STATE__QUEUED)
        restore_result(service, job, saved);
}

/* One damaged row must not keep the service from starting. */
static bool load_job(void *context, ProtobufCBinaryData submit_bytes, ProtobufCBinaryData record_bytes)
{
    struct service *service = context;
    Tm__Submit *submit = tm_message_unpack(&tm__submit__descriptor, submit_bytes.data, submit_bytes.len);
    Tm__Record *record = tm_message_unpack(&tm__record__descriptor, record_bytes.data, record_bytes.len);
    if (submit && record && record->job->id > service->jobs.last_id) {
        restore(service, submit, record);
    } else {
        log_line("skipped a damaged job in the journal, after job %llu", (unsigned long long)service->jobs.last_id);
        tm_message_free(submit);
    }
    tm_message_free(record);
    return true;
}

static bool wants_checkpoints(void *jobs, uint64_t id)
{
    const struct job *job = jobs_find(jobs, id);
    return job && job_state(job) != TM__JOB__STATE__SUCCEEDED;
}

int record_load_jobs(struct service *service)
{
    int status = journal_read_jobs(service->journal, load_job, service);
    uint64_t last = journal_last_job(service->journal);
    if (last > service->jobs.last_id)
        service->jobs.last_id = last;
    return status < 0 ? status : store_sweep_checkpoints(wants_checkpoints, &service->jobs);
}
