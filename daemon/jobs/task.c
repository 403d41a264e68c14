/* An attempt's files: those that go to the worker with its task, and those that come back. */
#include "daemon/jobs/attempt.h"

#include "daemon/jobs/lifecycle.h"
#include "daemon/memory.h"
#include "daemon/storage/record.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct parcel {
    struct attempt *attempt;
    size_t count;
    struct item {
        Tm__File file;
        struct scratch *scratch; /* to create; otherwise `path` is opened */
        struct path path;
        int fd;
    } items[TM_MAX_DESCRIPTORS];
    char prepared_handle[24];
};

static struct item *add_item(struct parcel *parcel, Tm__File__Use use)
{
    struct item *item = &parcel->items[parcel->count++];
    *item = (struct item){.file = TM__FILE__INIT, .fd = -1};
    item->file.use = use;
    return item;
}

static void add_empty(struct parcel *parcel, Tm__File__Use use, struct scratch *scratch)
{
    *scratch = scratch_name(&parcel->attempt->service->spool);
    add_item(parcel, use)->scratch = scratch;
}

static void list_files(struct parcel *parcel)
{
    struct attempt *attempt = parcel->attempt;
    const struct job *job = attempt->job;
    for (size_t i = 0; i < job->submit->n_inputs; i++) {
        const Tm__Input *input = job->submit->inputs[i];
        struct item *item = add_item(parcel, TM__FILE__USE__INPUT);
        item->file.role = input->role;
        item->file.name = input->name;
        item->file.handle = input->handle;
        item->path = store_blob_path(job->user->uid, input->handle);
    }
    if (job->prepared) {
        struct item *item = add_item(parcel, TM__FILE__USE__PREPARED);
        snprintf(parcel->prepared_handle, sizeof parcel->prepared_handle, "%" PRIu64, job->prepared->serial);
        item->file.handle = parcel->prepared_handle;
        item->path = store_scratch_path(job->prepared->serial);
    }
    if (job->phase == RUNNING) {
        add_item(parcel, TM__FILE__USE__CHECKPOINT)->path = store_checkpoint_path(job->id, true);
        add_item(parcel, TM__FILE__USE__CHECKPOINT)->path = store_checkpoint_path(job->id, false);
        add_empty(parcel, TM__FILE__USE__CHECKPOINT_SPARE, &attempt->checkpoint_spare);
    } else {
        add_empty(parcel, TM__FILE__USE__PREPARED_SPARE, &attempt->prepared_spare);
    }
    add_empty(parcel, TM__FILE__USE__OUTPUT, &attempt->output);
}

static int open_files(void *context)
{
    struct parcel *parcel = context;
    for (struct item *item = parcel->items; item < parcel->items + parcel->count; item++) {
        int status = item->scratch ? scratch_create(item->scratch) : store_open(item->path);
        item->fd = item->scratch ? item->scratch->fd : status;
        if (status < 0 && !(status == -ENOENT && item->file.use == TM__FILE__USE__CHECKPOINT))
            return status;
    }
    return 0;
}

static void send_with_children(struct attempt *attempt, Tm__Task *task, const struct tm_descriptors *descriptors)
{
    const struct job *job = attempt->job;
    struct description *descriptions = allocate(job->children * sizeof *descriptions);
    task->children = allocate(job->children * sizeof(Tm__Job *));
    for (uint32_t i = 0; i < job->children; i++) {
        const struct job *child = jobs_find(&attempt->service->jobs, job->first_child + i);
        if (child)
            task->children[task->n_children++] =
                job_describe(child, &attempt->service->devices, OWNER, &descriptions[i]);
    }
    attempt->sent = true;
    worker_send(attempt->worker, &ORDER(TASK, task, task), descriptors);
    free(task->children);
    free(descriptions);
}

static void send_parcel(struct parcel *parcel)
{
    struct attempt *attempt = parcel->attempt;
    const struct job *job = attempt->job;
    Tm__File *files[TM_MAX_DESCRIPTORS];
    struct tm_descriptors descriptors = {0};
    for (struct item *item = parcel->items; item < parcel->items + parcel->count; item++) {
        if (item->fd >= 0) {
            files[descriptors.count] = &item->file;
            descriptors.fds[descriptors.count++] = item->fd;
        }
    }
    Tm__Task task = TM__TASK__INIT;
    task.stage = job->phase == RUNNING ? TM__TASK__STAGE__RUN : TM__TASK__STAGE__PREPARE;
    task.kind = job->submit->kind;
    task.options = job->submit->options;
    task.n_options = job->submit->n_options;
    task.files = files;
    task.n_files = descriptors.count;
    if (job->memo.len)
        TM_SET(&task, memo, job->memo);
    TM_SET(&task, job, job->id);
    TM_SET(&task, threads, attempt->threads);
    TM_SET(&task, inject_spent, job->inject_spent);
    TM_SET(&task, checkpoint_early, job->faults > 0);
    send_with_children(attempt, &task, &descriptors);
}

static void on_files_open(void *context, int status)
{
    struct parcel *parcel = context;
    if (attempt_chore_done(parcel->attempt, status, "open the job's files"))
        send_parcel(parcel);
    for (struct item *item = parcel->items; item < parcel->items + parcel->count; item++)
        if (!item->scratch && item->fd >= 0)
            close(item->fd);
    free(parcel);
}

void task_send(struct attempt *attempt)
{
    struct service *service = attempt->service;
    struct job *job = attempt->job;
    if (job->phase == PREPARING && !job->prepared)
        job->prepared = cache_take(&service->cache, job->user, job->work.data_key);
    struct parcel *parcel = allocate(sizeof *parcel);
    parcel->attempt = attempt;
    list_files(parcel);
    attempt->chores++;
    disk_in_order(service->disk, open_files, on_files_open, parcel);
}

struct checkpoint {
    struct attempt *attempt;
    uint64_t job, position, size;
    struct scratch written;
};

static int measure(int file, uint64_t *size)
{
    struct stat status;
    if (fstat(file, &status) < 0)
        return -errno;
    *size = (uint64_t)status.st_size;
    return 0;
}

static int sync_checkpoint(void *context)
{
    struct checkpoint *checkpoint = context;
    return fdatasync(checkpoint->written.fd) < 0 ? -errno : measure(checkpoint->written.fd, &checkpoint->size);
}

/* In order, so that every event from before the checkpoint is in the journal by the time that it can be resumed. */
static int rotate_checkpoints(void *context)
{
    struct checkpoint *checkpoint = context;
    int status = store_add_checkpoint(checkpoint->job, store_scratch_path(checkpoint->written.serial));
    if (status < 0)
        return status;
    close(checkpoint->written.fd);
    checkpoint->written = (struct scratch){0};
    return scratch_create(&checkpoint->attempt->checkpoint_spare);
}

static void on_checkpoint_stored(void *context, int status)
{
    struct checkpoint *checkpoint = context;
    struct attempt *attempt = checkpoint->attempt;
    struct job *job = attempt->job;
    if (status == 0 && checkpoint->position > job->checkpoint) {
        job->checkpoint = checkpoint->position;
        job->checkpoint_bytes = 2 * checkpoint->size;
        job->faults = 0;
        record_job(attempt->service, job);
    }
    scratch_discard(&attempt->service->spool, &checkpoint->written);
    free(checkpoint);
    if (!attempt_chore_done(attempt, status, "store a checkpoint"))
        return;
    Tm__Empty empty = TM__EMPTY__INIT;
    worker_send(attempt->worker, &ORDER(SPARE, spare, &empty),
                &(struct tm_descriptors){1, {attempt->checkpoint_spare.fd}});
}

static void on_checkpoint_synced(void *context, int status)
{
    struct checkpoint *checkpoint = context;
    if (status < 0)
        on_checkpoint_stored(checkpoint, status);
    else
        disk_in_order(checkpoint->attempt->service->disk, rotate_checkpoints, on_checkpoint_stored, checkpoint);
}

void task_store_checkpoint(struct attempt *attempt, const Tm__Position *position)
{
    struct checkpoint *checkpoint = allocate(sizeof *checkpoint);
    *checkpoint = (struct checkpoint){.attempt = attempt,
                                      .job = attempt->job->id,
                                      .position = (uint64_t)position->epoch << 32 | position->step,
                                      .written = attempt->checkpoint_spare};
    if (checkpoint->position > ((uint64_t)attempt->epoch << 32 | attempt->step)) {
        attempt->epoch = position->epoch;
        attempt->step = position->step;
    }
    attempt->checkpoint_spare = scratch_name(&attempt->service->spool);
    attempt->chores++;
    disk_in_parallel(attempt->service->disk, sync_checkpoint, on_checkpoint_synced, checkpoint);
}

static int close_prepared(void *context)
{
    struct attempt *attempt = context;
    int status = measure(attempt->prepared_spare.fd, &attempt->prepared_bytes);
    close(attempt->prepared_spare.fd);
    attempt->prepared_spare.fd = -1;
    return status;
}

static void on_prepared_closed(void *context, int status)
{
    struct attempt *attempt = context;
    struct cache *cache = &attempt->service->cache;
    struct job *job = attempt->job;
    if (status == 0) {
        cache_release(cache, &job->prepared);
        job->prepared =
            cache_add(cache, job->user, job->work.data_key, attempt->prepared_spare.serial, attempt->prepared_bytes);
        attempt->prepared_spare.serial = 0;
    }
    attempt_chore_done(attempt, status, "store the prepared data");
}

static void on_output_stored(void *context, struct blob *blob, int status)
{
    struct attempt *attempt = context;
    attempt->stored_output = blob;
    attempt_chore_done(attempt, status, "store the job's output");
}

void task_collect_files(struct attempt *attempt)
{
    struct service *service = attempt->service;
    const Tm__Report *report = attempt->report;
    if (report->body_case == TM__REPORT__BODY_PLANNED && report->planned->wrote_prepared) {
        attempt->chores++;
        disk_in_parallel(service->disk, close_prepared, on_prepared_closed, attempt);
    } else if (report->body_case == TM__REPORT__BODY_FINISHED && report->finished->wrote_output) {
        attempt->chores++;
        spool_adopt(&service->spool, attempt->job->user, &attempt->output, NULL, on_output_stored, attempt);
    }
}
