/* A job starts to prepare while its commit is still under way; should that fail, the job is failed with it. */
#include "daemon/clients/submit.h"

#include "daemon/jobs/lifecycle.h"
#include "daemon/memory.h"
#include "daemon/storage/prune.h"

#include <stdlib.h>
#include <string.h>

struct acceptance {
    struct connection *connection;
    uint64_t job;
    bool is_new;
};

static void on_committed(void *context, int status)
{
    struct acceptance acceptance = *(struct acceptance *)context;
    struct service *service = acceptance.connection->service;
    struct job *job = jobs_find(&service->jobs, acceptance.job);
    free(context);
    if (job && status == 0) {
        connection_finish_with_job(acceptance.connection, job);
        return;
    }
    struct refusal why = job ? REFUSAL(FAILED, "tmd could not store the job: %s", strerror(-status))
                             : REFUSAL(NOT_FOUND, "the job has been removed");
    if (job && acceptance.is_new)
        job_abort(service, job, why);
    connection_refuse(acceptance.connection, why);
}

static void accept_job(struct connection *connection, const struct job *job, bool is_new)
{
    struct acceptance *acceptance = allocate(sizeof *acceptance);
    *acceptance = (struct acceptance){.connection = connection, .job = job->id, .is_new = is_new};
    disk_in_journal(connection->service->disk, true, NULL, on_committed, acceptance);
}

static struct job *find_earlier(const struct connection *connection, const Tm__Submit *submit)
{
    const struct jobs *jobs = &connection->service->jobs;
    struct work work;
    struct refusal unused;
    if (submit->resume ? !work_read(submit, &work, &unused) : !submit->token || !*submit->token)
        return NULL;
    for (size_t i = jobs->count; i-- > 0;) {
        struct job *job = jobs->by_id[i];
        if (job->user != connection->user || job->parent)
            continue;
        if (submit->resume ? XXH128_isEqual(job->work.identity, work.identity)
                           : job->submit->token && strcmp(job->submit->token, submit->token) == 0)
            return job;
    }
    return NULL;
}

static bool may_submit(struct connection *connection, const Tm__Submit *submit, struct refusal *why)
{
    struct service *service = connection->service;
    struct work work;
    if (service->draining)
        return REFUSED(why, DRAINING, "tmd is being drained, and takes no new jobs until it is resumed");
    if (connection->user->open_jobs >= service->config.user_jobs)
        return REFUSED(why, LIMIT, "you have %llu unfinished jobs, and the limit for a user is %llu",
                       (unsigned long long)connection->user->open_jobs, (unsigned long long)service->config.user_jobs);
    return prune_allows_record(service, connection->user, why) &&
           job_check(service, connection->user, submit, &work, why);
}

static void submit_job(struct connection *connection, const Tm__Submit *submit, const struct job *predecessor)
{
    struct refusal why;
    const struct job *earlier = find_earlier(connection, submit);
    if (earlier && submit->resume && earlier->error) {
        predecessor = earlier;
    } else if (earlier) {
        accept_job(connection, earlier, false);
        return;
    }
    if (!may_submit(connection, submit, &why)) {
        connection_refuse(connection, why);
        return;
    }
    struct job *job = job_create(connection->service, connection->user, submit, 0);
    if (predecessor)
        job_inherit_checkpoints(connection->service, job, predecessor);
    accept_job(connection, job, true);
}

void serve_submit(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)job;
    submit_job(connection, request->submit, NULL);
}

static bool may_retry(const struct job *job, const Tm__Retry *retry, struct refusal *why)
{
    if (job->phase != ENDED)
        return REFUSED(why, BAD_INPUT, "job %llu has not ended", (unsigned long long)job->id);
    if (retry->n_options > MAX_PARTS)
        return REFUSED(why, BAD_INPUT, "a job takes at most %u options", MAX_PARTS);
    for (size_t i = 0; i < retry->n_options; i++) {
        const struct tm_option *option = tm_option_find(retry->options[i]->name);
        if (option && option->scope != TM_SHAPES_RUN)
            return REFUSED(why, BAD_INPUT, "a retry cannot change --%s: that would make another model", option->name);
    }
    return true;
}

static bool is_replaced(const Tm__Option *option, const Tm__Retry *retry)
{
    for (size_t i = 0; i < retry->n_options; i++)
        if (tm_option_find(retry->options[i]->name) == tm_option_find(option->name))
            return true;
    return false;
}

void serve_retry(struct connection *connection, const Tm__Request *request, struct job *job)
{
    const Tm__Retry *retry = request->retry;
    struct refusal why;
    if (!may_retry(job, retry, &why)) {
        connection_refuse(connection, why);
        return;
    }
    Tm__Submit submit = *job->submit;
    submit.token = retry->token;
    submit.has_resume = submit.resume = false;
    submit.options = allocate((submit.n_options + retry->n_options) * sizeof(Tm__Option *));
    submit.n_options = 0;
    for (size_t i = 0; i < job->submit->n_options; i++)
        if (!is_replaced(job->submit->options[i], retry))
            submit.options[submit.n_options++] = job->submit->options[i];
    for (size_t i = 0; i < retry->n_options; i++)
        submit.options[submit.n_options++] = retry->options[i];
    submit_job(connection, &submit, job);
    free(submit.options);
}
