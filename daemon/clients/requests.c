/* Handles need no row of their own here: they are looked up among the caller's, so another user's do not exist. */
#include "daemon/clients/requests.h"

#include "daemon/clients/status.h"
#include "daemon/clients/submit.h"
#include "daemon/clients/transfer.h"
#include "daemon/clients/watch.h"
#include "daemon/jobs/lifecycle.h"
#include "daemon/memory.h"

#include <stdlib.h>
#include <string.h>

struct naming {
    struct connection *connection;
    uid_t uid;
    char name[USER_NAME];
};

static void greet(struct connection *connection)
{
    Tm__Hello hello = TM__HELLO__INIT;
    hello.protocol = TM_PROTOCOL;
    hello.version = TM_VERSION;
    connection->greeted = true;
    connection_finish(connection, &REPLY(HELLO, hello, &hello));
}

static int look_up_name(void *context)
{
    struct naming *naming = context;
    user_look_up_name(naming->uid, naming->name);
    return 0;
}

static void on_named(void *context, int status)
{
    (void)status;
    struct naming *naming = context;
    memcpy(naming->connection->user->name, naming->name, USER_NAME);
    naming->connection->user->named = true;
    greet(naming->connection);
    free(naming);
}

static bool is_welcome(const struct connection *connection, const Tm__Hello *hello, struct refusal *why)
{
    if (connection->welcome == IS_A_WORKER)
        return REFUSED(why, DENIED, "a worker may not be a client");
    if (connection->welcome == NOT_ITS_USER)
        return REFUSED(why, DENIED, "this tmd serves only the user who started it");
    if (connection->welcome == ONE_TOO_MANY)
        return REFUSED(why, LIMIT, "you have %llu connections to tmd, which is the limit for a user",
                       (unsigned long long)connection->service->config.user_connections);
    if (hello->protocol < 1)
        return REFUSED(why, UNSUPPORTED, "this tmd speaks protocols 1 to %u, not %u", TM_PROTOCOL, hello->protocol);
    return true;
}

static void serve_hello(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)job;
    struct refusal why;
    if (!is_welcome(connection, request->hello, &why)) {
        connection->parting = true;
        connection_refuse(connection, why);
    } else if (connection->user->named) {
        greet(connection);
    } else {
        struct naming *naming = allocate(sizeof *naming);
        *naming = (struct naming){.connection = connection, .uid = connection->user->uid};
        memcpy(naming->name, connection->user->name, USER_NAME);
        disk_in_parallel(connection->service->disk, look_up_name, on_named, naming);
    }
}

static void serve_describe(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)request;
    connection_finish_with_job(connection, job);
}

static void serve_watch(struct connection *connection, const Tm__Request *request, struct job *job)
{
    watch_events(connection, job, request->watch->after, request->watch->follow);
}

static void serve_cancel(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)request;
    job_abort(connection->service, job, REFUSAL(CANCELLED, "cancelled by %s", connection->user->name));
    watch_for_end(connection, job);
}

static void on_removed(void *connection, int status)
{
    if (status < 0)
        connection_refuse(connection, REFUSAL(FAILED, "tmd could not write its journal: %s", strerror(-status)));
    else
        connection_finish_ok(connection);
}

static void serve_remove(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)request;
    struct service *service = connection->service;
    unsigned long long id = job->id;
    if (!job_is_removable(service, job)) {
        connection_refuse(connection, REFUSAL(BAD_INPUT, "job %llu has not ended: wait for it, or cancel it",
                                              job->done_published ? (unsigned long long)job->parent : id));
        return;
    }
    for (size_t i = service->jobs.count; service->jobs.by_id[--i] != job;)
        if (service->jobs.by_id[i]->parent == id)
            job_remove(service, service->jobs.by_id[i]);
    job_remove(service, job);
    disk_in_journal(service->disk, false, NULL, on_removed, connection);
}

static void serve_drain(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)job;
    struct service *service = connection->service;
    service->draining = request->verb_case == TM__REQUEST__VERB_DRAIN;
    log_line("%s by %s", service->draining ? "drained" : "resumed", connection->user->name);
    if (!service->draining)
        health_retest_all(service);
    connection_finish_ok(connection);
}

static void serve_shutdown(struct connection *connection, const Tm__Request *request, struct job *job)
{
    (void)request, (void)job;
    service_stop(connection->service, connection->user->name);
    connection_finish_ok(connection);
}

enum right { ANY_USER, JOB_OWNER, JOB_OWNER_OR_ADMIN, ADMIN };

static const struct verb {
    request_handler *serve;
    enum right right;
} verbs[] = {
    [TM__REQUEST__VERB_HELLO] = {serve_hello, ANY_USER},
    [TM__REQUEST__VERB_LOOKUP] = {serve_lookup, ANY_USER},
    [TM__REQUEST__VERB_UPLOAD] = {serve_upload, ANY_USER},
    [TM__REQUEST__VERB_DOWNLOAD] = {serve_download, ANY_USER},
    [TM__REQUEST__VERB_SUBMIT] = {serve_submit, ANY_USER},
    [TM__REQUEST__VERB_JOBS] = {serve_jobs, ANY_USER},         /* of others' jobs, only what job_describe tells */
    [TM__REQUEST__VERB_DESCRIBE] = {serve_describe, ANY_USER}, /* likewise */
    [TM__REQUEST__VERB_STATUS] = {serve_status, ANY_USER},
    [TM__REQUEST__VERB_WATCH] = {serve_watch, JOB_OWNER},
    [TM__REQUEST__VERB_RETRY] = {serve_retry, JOB_OWNER},
    [TM__REQUEST__VERB_REMOVE] = {serve_remove, JOB_OWNER},
    [TM__REQUEST__VERB_CANCEL] = {serve_cancel, JOB_OWNER_OR_ADMIN},
    [TM__REQUEST__VERB_DRAIN] = {serve_drain, ADMIN},
    [TM__REQUEST__VERB_RESUME] = {serve_drain, ADMIN},
    [TM__REQUEST__VERB_SHUTDOWN] = {serve_shutdown, ADMIN},
};

static const uint64_t *job_named_in(const Tm__Request *request)
{
    switch (request->verb_case) {
    case TM__REQUEST__VERB_WATCH:
        return &request->watch->job;
    case TM__REQUEST__VERB_RETRY:
        return &request->retry->job;
    case TM__REQUEST__VERB_DESCRIBE:
        return &request->describe->job;
    case TM__REQUEST__VERB_CANCEL:
        return &request->cancel->job;
    case TM__REQUEST__VERB_REMOVE:
        return &request->remove->job;
    default:
        return NULL;
    }
}

static bool authorize(const struct connection *connection, struct job **job, struct refusal *why)
{
    const Tm__Request *request = connection->request;
    if ((size_t)request->verb_case >= COUNT_OF(verbs) || !verbs[request->verb_case].serve)
        return REFUSED(why, UNSUPPORTED, "tmd %s does not know this request", TM_VERSION);
    if (!connection->greeted && request->verb_case != TM__REQUEST__VERB_HELLO)
        return REFUSED(why, BAD_INPUT, "the first request must be hello");
    const uint64_t *id = job_named_in(request);
    if (id && !(*job = jobs_find(&connection->service->jobs, *id)))
        return REFUSED(why, NOT_FOUND, "there is no job %llu", (unsigned long long)*id);

    enum right right = verbs[request->verb_case].right;
    bool as_owner = (right == JOB_OWNER || right == JOB_OWNER_OR_ADMIN) && *job && (*job)->user == connection->user;
    bool as_admin = (right == ADMIN || right == JOB_OWNER_OR_ADMIN) && connection->admin;
    if (right == ANY_USER || as_owner || as_admin)
        return true;
    if (*job)
        return REFUSED(why, DENIED, "job %llu belongs to %s", (unsigned long long)(*job)->id, (*job)->user->name);
    return REFUSED(why, DENIED, "only root and tmd's admin group may do that");
}

void request_serve(struct connection *connection)
{
    struct job *job = NULL;
    struct refusal why;
    if (authorize(connection, &job, &why))
        verbs[connection->request->verb_case].serve(connection, connection->request, job);
    else
        connection_refuse(connection, why);
}
