/* The conversation with a worker about one job, and the watch that is kept on it. */
#include "daemon/jobs/attempt.h"

#include "daemon/clients/watch.h"
#include "daemon/jobs/lifecycle.h"
#include "daemon/jobs/policy.h"
#include "daemon/memory.h"
#include "daemon/storage/record.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_NOTES 50000u
#define MAX_LOG_LINES 200u

static uint64_t now_of(const struct attempt *attempt)
{
    return uv_now(&attempt->service->loop);
}

/* A CPU job pays for its share of the cores, and a GPU job for the whole card. */
static void charge(struct attempt *attempt)
{
    uint64_t elapsed = now_of(attempt) - attempt->charged_at;
    double share = attempt->device == HOST ? (double)attempt->threads / attempt->service->devices.all[HOST].slots : 1;
    attempt->job->run_ms += elapsed;
    attempt->job->user->usage += share * (double)elapsed / 1000;
    attempt->charged_at += elapsed;
}

static bool ran_out_of_room(const struct attempt *attempt)
{
    const Tm__Report *report = attempt->report;
    return report && report->body_case == TM__REPORT__BODY_FAILURE &&
           classify_failure(report->failure->kind, report->failure->cuda_code) == FAILURE_NO_ROOM;
}

/* Whose fault a lack of room was can be told only from a survey made after the worker's death. */
static void settle_if_due(struct attempt *attempt)
{
    struct service *service = attempt->service;
    if (!attempt->ended || attempt->chores > 0 || attempt->worker ||
        (ran_out_of_room(attempt) && service->devices.survey < attempt->survey && !service->stopping))
        return;
    charge(attempt);
    TAILQ_REMOVE(&service->attempts, attempt, link);
    attempt->job->attempt = NULL;
    attempt->job->worker_pid = 0;
    outcome_apply(attempt);
    scratch_discard(&service->spool, &attempt->prepared_spare);
    scratch_discard(&service->spool, &attempt->checkpoint_spare);
    scratch_discard(&service->spool, &attempt->output);
    tm_message_free(attempt->report);
    free(attempt);
    service->dispatch_due = true;
}

static void let_worker_go(struct attempt *attempt, bool kill)
{
    if (!attempt->worker)
        return;
    if (kill)
        worker_kill(attempt->worker);
    worker_release(attempt->worker);
    attempt->worker = NULL;
    attempt->survey = attempt->service->devices.surveys_begun + 1;
}

static void end_with_report(struct attempt *attempt, const Tm__Report *report)
{
    bool failed = report->body_case == TM__REPORT__BODY_FAILURE;
    attempt->ended = true;
    attempt->report = copy_message(&report->base);
    if (ran_out_of_room(attempt))
        worker_kill(attempt->worker);
    else
        let_worker_go(attempt, failed && report->failure->kind != TM__FAILURE__KIND__BAD_INPUT);
    if (!failed)
        task_collect_files(attempt);
    settle_if_due(attempt);
}

static void end_with_crash(struct attempt *attempt, const char *cause, const char *message)
{
    Tm__Failure failure = TM__FAILURE__INIT;
    failure.kind = TM__FAILURE__KIND__INTERNAL;
    failure.cause = (char *)cause;
    failure.message = (char *)message;
    Tm__Report report = TM__REPORT__INIT;
    report.body_case = TM__REPORT__BODY_FAILURE;
    report.failure = &failure;
    attempt->crashed = true;
    end_with_report(attempt, &report);
}

void attempt_abort(struct attempt *attempt)
{
    attempt->ended = true;
    let_worker_go(attempt, true);
    settle_if_due(attempt);
}

void attempt_stop(struct attempt *attempt)
{
    if (attempt->ended || attempt->stopping)
        return;
    attempt->stopping = true;
    if (!attempt->started) {
        attempt_abort(attempt);
        return;
    }
    Tm__Stop stop = TM__STOP__INIT;
    stop.checkpoint = true;
    worker_send(attempt->worker, &ORDER(STOP, stop, &stop), NULL);
}

bool attempt_chore_done(struct attempt *attempt, int status, const char *doing)
{
    if (status < 0)
        job_abort(attempt->service, attempt->job, REFUSAL(FAILED, "tmd could not %s: %s", doing, strerror(-status)));
    bool ended = attempt->ended;
    attempt->chores--;
    settle_if_due(attempt);
    return !ended;
}

static Tm__Event event_at(struct attempt *attempt, Tm__Event__Type type, const Tm__Position *position)
{
    Tm__Event event = event_of(type);
    attempt->epoch = position->epoch;
    attempt->step = position->step;
    TM_SET(&event, epoch, position->epoch);
    TM_SET(&event, step, position->step);
    TM_SET(&event, steps, position->steps);
    TM_SET(&event, epochs, attempt->job->epochs);
    return event;
}

static void on_started(struct attempt *attempt, const Tm__Position *position)
{
    struct job *job = attempt->job;
    char cause[CAUSE_SIZE];
    memcpy(cause, job->restart_cause, sizeof cause);
    job->restart_cause[0] = '\0';
    attempt->started = true;
    attempt->began_at = now_of(attempt);
    attempt->survey = attempt->service->devices.surveys_begun + 1;
    Tm__Event event = event_at(attempt, *cause ? TM__EVENT__TYPE__RESTART : TM__EVENT__TYPE__STARTED, position);
    event.cause = *cause ? cause : NULL;
    event.device = job->device;
    record_event(attempt->service, job, &event);
}

static void on_epoch(struct attempt *attempt, const Tm__Epoch *epoch)
{
    struct job *job = attempt->job;
    attempt->epoch = epoch->epoch + 1;
    attempt->step = 0;
    if (epoch->epoch <= job->epoch)
        return;
    job->epoch = epoch->epoch;
    job->train_seconds += epoch->seconds;
    Tm__Event event = event_of(TM__EVENT__TYPE__EPOCH);
    TM_SET(&event, epoch, epoch->epoch);
    TM_SET(&event, epochs, job->epochs);
    TM_SET(&event, seconds, epoch->seconds);
    event.json = epoch->json;
    record_event(attempt->service, job, &event);
}

/* A job that prepares again after a restart would say again what it said the first time. */
static void on_note(struct attempt *attempt, const Tm__Note *note)
{
    struct job *job = attempt->job;
    if ((job->phase == PREPARING && job->announced && job->children == 0) || attempt->notes++ >= MAX_NOTES)
        return;
    Tm__Event event = event_of(TM__EVENT__TYPE__NOTE);
    event.name = note->name;
    event.text = note->text;
    event.json = note->json;
    record_event(attempt->service, job, &event);
}

static bool is_in_order(const struct attempt *attempt, const Tm__Report *report)
{
    bool running = attempt->job->phase == RUNNING;
    switch (report->body_case) {
    case TM__REPORT__BODY_READY:
    case TM__REPORT__BODY_PROGRESS:
    case TM__REPORT__BODY_FAILURE:
        return true;
    case TM__REPORT__BODY_STARTED:
        return attempt->sent && running && !attempt->started;
    case TM__REPORT__BODY_CHECKPOINTED:
        return attempt->sent && running && attempt->chores == 0;
    case TM__REPORT__BODY_PLANNED:
        return attempt->sent && !running;
    case TM__REPORT__BODY_STOPPED:
        return attempt->stopping;
    case TM__REPORT__BODY_FINISHED:
        return attempt->sent && (report->finished->n_children == 0 || (!running && !attempt->job->parent));
    default:
        return attempt->sent;
    }
}

/* What is passed on to clients has to fit a frame. */
static bool is_too_long(const Tm__Report *report)
{
    if (report->body_case != TM__REPORT__BODY_FINISHED && report->body_case != TM__REPORT__BODY_PLANNED)
        return tm__report__get_packed_size(report) > TM_MAX_CHUNK;
    const char *json = report->body_case == TM__REPORT__BODY_FINISHED ? report->finished->json : report->planned->json;
    return json && strlen(json) > TM_MAX_CHUNK;
}

static void on_report(void *context, const Tm__Report *report)
{
    struct attempt *attempt = context;
    if (attempt->ended)
        return;
    if (is_too_long(report)) {
        job_abort(attempt->service, attempt->job,
                  REFUSAL(LIMIT, "the job's report is longer than %s", size_text(TM_MAX_CHUNK).text));
        return;
    }
    if (!is_in_order(attempt, report)) {
        end_with_crash(attempt, "protocol", "the worker sent a report out of turn");
        return;
    }
    attempt->heard_at = now_of(attempt);
    switch (report->body_case) {
    case TM__REPORT__BODY_STARTED:
        on_started(attempt, report->started);
        break;
    case TM__REPORT__BODY_PROGRESS:
        if (attempt->started) {
            Tm__Event event = event_at(attempt, TM__EVENT__TYPE__PROGRESS, report->progress);
            watch_broadcast(attempt->job, &event);
        }
        break;
    case TM__REPORT__BODY_EPOCH:
        on_epoch(attempt, report->epoch);
        break;
    case TM__REPORT__BODY_NOTE:
        on_note(attempt, report->note);
        break;
    case TM__REPORT__BODY_INJECTED:
        attempt->job->inject_spent = true;
        record_job(attempt->service, attempt->job);
        break;
    case TM__REPORT__BODY_CHECKPOINTED:
        task_store_checkpoint(attempt, report->checkpointed);
        break;
    case TM__REPORT__BODY_PLANNED:
    case TM__REPORT__BODY_FINISHED:
    case TM__REPORT__BODY_STOPPED:
    case TM__REPORT__BODY_FAILURE:
        end_with_report(attempt, report);
        break;
    default:
        break;
    }
}

static void on_log(void *context, const char *line)
{
    struct attempt *attempt = context;
    if (attempt->log_lines++ < MAX_LOG_LINES)
        record_text(attempt->service, attempt->job, TM__EVENT__TYPE__LOG, line);
}

static void on_worker_exit(void *context, const char *cause)
{
    struct attempt *attempt = context;
    char message[96];
    snprintf(message, sizeof message, "the worker died (%s)", cause);
    if (attempt->ended)
        attempt_abort(attempt);
    else
        end_with_crash(attempt, cause, message);
}

void attempt_start(struct service *service, struct job *job, int device, unsigned threads)
{
    static const struct holder holder = {.on_report = on_report, .on_log = on_log, .on_exit = on_worker_exit};
    uint64_t now = uv_now(&service->loop);
    struct attempt *attempt = allocate(sizeof *attempt);
    *attempt = (struct attempt){.service = service, .job = job, .device = device, .threads = threads};
    attempt->began_at = attempt->charged_at = attempt->heard_at = now;
    TAILQ_INSERT_TAIL(&service->attempts, attempt, link);
    job->attempt = attempt;
    job_set_phase(&service->jobs, job, job->phase == READY ? RUNNING : PREPARING);
    if (job->phase == RUNNING)
        snprintf(job->device, sizeof job->device, "%s", service->devices.all[device].id);

    int status = 0;
    if (!(attempt->worker = workers_lease(&service->workers, job->user, device, &holder, attempt, &status))) {
        char message[128];
        snprintf(message, sizeof message, "a worker could not be started: %s", strerror(-status));
        end_with_crash(attempt, "no-worker", message);
        return;
    }
    job->worker_pid = attempt->worker->process.pid;
    if (job->phase == RUNNING) {
        attempt->worker->gpu_bytes = device == HOST ? 0 : job->need.gpu_bytes;
        attempt->worker->host_bytes = device == HOST ? job->need.host_bytes : job->need.gpu_host_bytes;
    }
    task_send(attempt);
}

/* A kernel that hangs keeps a core spinning, so a running job must report; any other need only use the processor. */
static bool is_hung(struct attempt *attempt)
{
    uint64_t watchdog = attempt->service->config.watchdog, now = now_of(attempt);
    if (attempt->job->phase == PREPARING) {
        uint64_t cpu_ns = worker_cpu_ns(attempt->worker);
        if (cpu_ns != attempt->cpu_ns || cpu_ns == 0)
            attempt->heard_at = now;
        attempt->cpu_ns = cpu_ns;
    }
    if (attempt->chores > 0) /* the worker may be waiting for tmd */
        attempt->heard_at = now;
    return now - attempt->heard_at > (attempt->started ? watchdog : MAX(watchdog, WORKER_START_MS));
}

static void supervise(struct attempt *attempt)
{
    struct service *service = attempt->service;
    const struct config *config = &service->config;
    uint64_t memory_limit =
        config->job_memory_bytes ? config->job_memory_bytes : service->devices.all[HOST].capacity_bytes;
    uint64_t memory = worker_resident_bytes(attempt->worker);
    char message[96];
    charge(attempt);
    if (memory > memory_limit) {
        job_abort(service, attempt->job,
                  REFUSAL(LIMIT, "the job took %s of host memory, and the limit for a job is %s",
                          size_text(memory).text, size_text(memory_limit).text));
    } else if (config->job_time && attempt->job->run_ms > config->job_time) {
        job_abort(service, attempt->job,
                  REFUSAL(LIMIT,
                          "the job has run for %g s, the limit for a job; tmctl retry goes on from its checkpoint",
                          (double)config->job_time / 1000));
    } else if (is_hung(attempt)) {
        snprintf(message, sizeof message, "the worker made no progress for %.1f s",
                 (double)(now_of(attempt) - attempt->heard_at) / 1000);
        end_with_crash(attempt, "watchdog", message);
    }
}

void attempts_supervise(struct service *service)
{
    for (struct attempt *attempt = TAILQ_FIRST(&service->attempts), *next; attempt; attempt = next) {
        next = TAILQ_NEXT(attempt, link);
        if (attempt->ended)
            settle_if_due(attempt);
        else
            supervise(attempt);
    }
}
