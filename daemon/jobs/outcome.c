/* What becomes of a job when an attempt has settled. */
#include "daemon/jobs/attempt.h"

#include "daemon/jobs/dispatch.h"
#include "daemon/jobs/lifecycle.h"
#include "daemon/jobs/policy.h"
#include "daemon/memory.h"
#include "daemon/storage/prune.h"
#include "daemon/storage/record.h"

#include <stdio.h>
#include <sys/param.h>

#define MAX_CHILDREN 10000u /* in a round */

static uint64_t saturating_sum(uint64_t a, uint64_t b)
{
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static void announce(struct service *service, struct job *job, const char *json)
{
    if (job->announced)
        return;
    job->announced = true;
    job->faults = 0;
    Tm__Event event = event_of(TM__EVENT__TYPE__PREPARED);
    TM_SET(&event, epochs, job->epochs);
    event.json = (char *)json;
    record_event(service, job, &event);
}

static void take_plan(struct service *service, struct job *job, const Tm__Plan *plan)
{
    job->need = (struct need){
        .want = job->work.want,
        .gpu_bytes = saturating_sum(plan->device_bytes, service->config.context_bytes),
        .host_bytes = plan->host_bytes,
        .gpu_host_bytes = plan->gpu_host_bytes,
        .threads = job->work.threads ? job->work.threads : MAX(plan->threads, 1),
        .exact_threads = job->work.threads > 0,
        .cpu_faster = plan->cpu_faster,
        .brief = plan->brief,
    };
    job->epochs = plan->epochs;
    job->seed = plan->seed;
    job->children = 0;
    replace_bytes(&job->memo, plan->memo);
    struct refusal why;
    if (!dispatch_admit(service, job, &why)) {
        job_abort(service, job, why);
        return;
    }
    job_set_phase(&service->jobs, job, READY);
    announce(service, job, plan->json);
}

static bool check_children(struct service *service, struct job *job, const Tm__Result *result, struct refusal *why)
{
    struct work work;
    if (result->n_children > MAX_CHILDREN)
        return REFUSED(why, LIMIT, "a job may have at most %u children at a time", MAX_CHILDREN);
    for (size_t i = 0; i < result->n_children; i++)
        if (!job_check(service, job->user, result->children[i], &work, why))
            return false;
    return true;
}

static void start_children(struct service *service, struct job *job, const Tm__Result *result)
{
    struct refusal why;
    if (!check_children(service, job, result, &why)) {
        job_abort(service, job, why);
        return;
    }
    job->first_child = service->jobs.last_id + 1;
    job->children = job->open_children = (uint32_t)result->n_children;
    job->faults = 0;
    replace_bytes(&job->memo, result->memo);
    job_set_phase(&service->jobs, job, PARENT);
    announce(service, job, result->json);
    record_job(service, job);
    for (size_t i = 0; i < result->n_children; i++)
        job_create(service, job->user, result->children[i], job->id);
    job_drop_child_outputs(service, job);
}

/* One output may take a user past the quota, so that work is not thrown away lightly; the next may not. */
static bool take_output(struct attempt *attempt, const Tm__Result *result, struct refusal *why)
{
    struct job *job = attempt->job;
    struct blob *blob = attempt->stored_output;
    if (blob) {
        job->user->spool_bytes -= blob->size;
        bool within_quota = prune_for_room(attempt->service, job->user, 0, why);
        job->user->spool_bytes += blob->size;
        if (!within_quota)
            return false;
    } else if (result->output_handle && !(blob = spool_find(job->user, result->output_handle))) {
        return REFUSED(why, FAILED, "the job's output is no longer in the spool");
    }
    if ((job->output = blob))
        blob->pins++;
    return true;
}

static void take_result(struct attempt *attempt, const Tm__Result *result)
{
    struct refusal why;
    if (result->n_children > 0) {
        start_children(attempt->service, attempt->job, result);
    } else if (take_output(attempt, result, &why)) {
        replace_text(&attempt->job->json, result->json);
        job_end(attempt->service, attempt->job);
    } else {
        job_abort(attempt->service, attempt->job, why);
    }
}

static void record_crash(const struct attempt *attempt, const Tm__Failure *failure, char *cause, char *message)
{
    struct service *service = attempt->service;
    struct job *job = attempt->job;
    struct device *device = &service->devices.all[attempt->device];
    char card[sizeof device->card.name + sizeof device->card.uuid + 4], kernel[64];
    snprintf(card, sizeof card, "%s, %s", device->card.name, device->card.uuid);
    snprintf(kernel, sizeof kernel, "%s", failure->kernel ? failure->kernel : "");
    Tm__Crash crash = TM__CRASH__INIT;
    crash.cause = cause;
    crash.message = message;
    crash.kernel = *kernel ? kernel : NULL;
    crash.options = job->submit->options;
    crash.n_options = job->submit->n_options;
    crash.inputs = job->submit->inputs;
    crash.n_inputs = job->submit->n_inputs;
    crash.device = device->id;
    if (job->phase == RUNNING) {
        TM_SET(&crash, epoch, failure->has_epoch ? failure->epoch : attempt->epoch);
        TM_SET(&crash, step, failure->has_epoch ? failure->step : attempt->step);
        TM_SET(&crash, seed, job->seed);
    }
    if (attempt->device != HOST) {
        crash.card = card;
        crash.driver = (char *)nvml_driver(service->devices.nvml);
    }
    Tm__Event event = event_of(TM__EVENT__TYPE__FAULT);
    event.crash = &crash;
    job->faults++;
    device->faults++;
    service->jobs.faults++;
    record_event(service, job, &event);
    log_line("job %llu of %s on %s: %s", (unsigned long long)job->id, job->user->name, device->id, message);
}

static struct failure_facts gather_facts(const struct attempt *attempt, const Tm__Failure *failure)
{
    const struct service *service = attempt->service;
    const struct job *job = attempt->job;
    bool host_lacked = failure->kind == TM__FAILURE__KIND__NO_MEMORY && attempt->device != HOST;
    uint64_t needed = host_lacked ? job->need.gpu_host_bytes : need_bytes(&job->need, attempt->device);
    return (struct failure_facts){
        .class = attempt->crashed ? FAILURE_CRASH : classify_failure(failure->kind, failure->cuda_code),
        .on_gpu = attempt->device != HOST,
        .device_has_room = service->devices.all[host_lacked ? HOST : attempt->device].free_bytes >= needed,
        .faults = job->faults,
        .max_faults = (unsigned)service->config.max_faults,
    };
}

static void take_failure(const struct attempt *attempt, const Tm__Failure *failure)
{
    struct service *service = attempt->service;
    struct job *job = attempt->job;
    struct failure_facts facts = gather_facts(attempt, failure);
    struct remedy remedy = choose_remedy(facts);
    struct refusal reason = REFUSAL(FAILED, "%s", failure->message);
    char cause[CAUSE_SIZE];
    snprintf(cause, sizeof cause, "%s", failure->cause && *failure->cause ? failure->cause : "error");

    if (remedy.is_fault)
        record_crash(attempt, failure, cause, reason.message);
    else if (remedy.retry)
        record_text(service, job, TM__EVENT__TYPE__LOG, reason.message);
    if (remedy.retry) {
        if (!remedy.disable_device)
            job_note_restart(job, cause);
        job_requeue(service, job, remedy.delay_ms);
    } else if (facts.class == FAILURE_BAD_INPUT) {
        job_abort(service, job, REFUSAL(BAD_INPUT, "%s", failure->message));
    } else if (facts.class == FAILURE_CERTAIN) {
        job_abort(service, job, reason);
    } else {
        job_abort(
            service, job,
            REFUSAL(FAILED, "%u faults with no progress between them; the last: %s", job->faults, reason.message));
    }
    if (remedy.disable_device)
        health_disable(service, attempt->device, reason.message);
    if (remedy.test_device)
        health_suspect(service, attempt->device, job->user);
}

static void take_interruption(const struct attempt *attempt)
{
    struct service *service = attempt->service;
    struct job *job = attempt->job;
    if (service->stopping && attempt->started) {
        job_note_restart(job, "tmd-restart");
    } else if (attempt->started) {
        Tm__Event event = event_of(TM__EVENT__TYPE__YIELDED);
        TM_SET(&event, epoch, (uint32_t)(job->checkpoint >> 32));
        TM_SET(&event, step, (uint32_t)job->checkpoint);
        event.device = job->device;
        record_event(service, job, &event);
    }
    job_requeue(service, job, 0);
}

void outcome_apply(struct attempt *attempt)
{
    struct service *service = attempt->service;
    const Tm__Report *report = attempt->report;
    if (attempt->job->error)
        job_end(service, attempt->job);
    else if (!report || report->body_case == TM__REPORT__BODY_STOPPED)
        take_interruption(attempt);
    else if (report->body_case == TM__REPORT__BODY_PLANNED)
        take_plan(service, attempt->job, report->planned);
    else if (report->body_case == TM__REPORT__BODY_FINISHED)
        take_result(attempt, report->finished);
    else
        take_failure(attempt, report->failure);
    blob_unpin(attempt->stored_output);
    if (attempt->job->error)
        spool_drop(&service->spool, attempt->stored_output);
}
