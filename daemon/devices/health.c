/* A test has to fail twice in a row, since its worker may be killed like any other. */
#include "daemon/devices/health.h"

#include "daemon/jobs/attempt.h"
#include "daemon/jobs/policy.h"

#include <stdio.h>
#include <sys/param.h>

static struct device *device_of(const struct self_test *test)
{
    return &test->service->devices.all[test->device];
}

static void set_health(struct service *service, int index, Tm__Device__Health health, const char *problem)
{
    struct device *device = &service->devices.all[index];
    if (health != device->health && *problem)
        log_line("%s is %s: %s", device->id, health == TM__DEVICE__HEALTH__UNUSABLE ? "unusable" : "quarantined",
                 problem);
    else if (health == TM__DEVICE__HEALTH__READY && *device->problem)
        log_line("%s has passed its self-test, and is in use again", device->id);
    device->health = health;
    snprintf(device->problem, sizeof device->problem, "%s", problem);
    service->dispatch_due = true;
}

void health_disable(struct service *service, int device, const char *problem)
{
    set_health(service, device, TM__DEVICE__HEALTH__UNUSABLE, problem);
    workers_dismiss_idle(&service->workers, device, 0);
}

void health_hear_idle_failure(void *service, int device, const Tm__Failure *failure)
{
    if (device != HOST && classify_failure(failure->kind, failure->cuda_code) == FAILURE_NO_DEVICE)
        health_disable(service, device, failure->message);
    else
        log_line("an idle worker failed: %s", failure->message);
}

static void end_test(struct self_test *test, bool keep_worker)
{
    if (!test->worker)
        return;
    if (!keep_worker)
        worker_kill(test->worker);
    worker_release(test->worker);
    test->worker = NULL;
}

static void pass(struct self_test *test, bool keep_worker)
{
    end_test(test, keep_worker && test->user);
    test->failed_once = false;
    set_health(test->service, test->device, TM__DEVICE__HEALTH__READY, "");
}

/* Its jobs leave without a checkpoint: what a broken card holds is not worth keeping. */
static void fail(struct self_test *test, const char *message)
{
    struct service *service = test->service;
    end_test(test, false);
    test->due_at = uv_now(&service->loop);
    if (!test->failed_once) {
        test->failed_once = true;
        return;
    }
    char problem[sizeof device_of(test)->problem];
    snprintf(problem, sizeof problem, "its self-test failed: %s", message);
    set_health(service, test->device, TM__DEVICE__HEALTH__QUARANTINED, problem);
    test->due_at += service->config.retest;
    test->user = NULL;
    workers_dismiss_idle(&service->workers, test->device, 0);
    for (struct attempt *attempt = TAILQ_FIRST(&service->attempts), *next; attempt; attempt = next) {
        next = TAILQ_NEXT(attempt, link);
        if (attempt->device == test->device)
            attempt_abort(attempt);
    }
}

static void on_report(void *context, const Tm__Report *report)
{
    struct self_test *test = context;
    if (report->body_case == TM__REPORT__BODY_FINISHED)
        pass(test, true);
    if (report->body_case != TM__REPORT__BODY_FAILURE)
        return;
    enum failure_class class = classify_failure(report->failure->kind, report->failure->cuda_code);
    if (class == FAILURE_NO_DEVICE) {
        end_test(test, false);
        health_disable(test->service, test->device, report->failure->message);
    } else if (class == FAILURE_NO_ROOM && device_of(test)->health == TM__DEVICE__HEALTH__TESTING) {
        pass(test, false); /* a full card is not a broken one */
    } else {
        fail(test, report->failure->message);
    }
}

static void on_worker_exit(void *context, const char *cause)
{
    fail(context, cause);
}

static void begin_test(struct service *service, int device)
{
    static const struct holder holder = {.on_report = on_report, .on_exit = on_worker_exit};
    struct self_test *test = &service->self_tests[device];
    int status;
    if (test->worker || service->stopping)
        return;
    test->service = service;
    test->device = device;
    test->due_at = uv_now(&service->loop) + MAX(service->config.watchdog, WORKER_START_MS);
    if (!(test->worker = workers_lease(&service->workers, test->user, device, &holder, test, &status))) {
        fail(test, uv_strerror(status));
        return;
    }
    Tm__Task task = TM__TASK__INIT;
    task.stage = TM__TASK__STAGE__SELF_TEST;
    worker_send(test->worker, &ORDER(TASK, task, &task), NULL);
}

void health_suspect(struct service *service, int device, const struct user *user)
{
    if (service->devices.all[device].health != TM__DEVICE__HEALTH__READY)
        return;
    set_health(service, device, TM__DEVICE__HEALTH__TESTING, "");
    service->self_tests[device].user = user;
    begin_test(service, device);
}

void health_retest_all(struct service *service)
{
    for (int i = HOST + 1; i < service->devices.count; i++)
        if (service->devices.all[i].health != TM__DEVICE__HEALTH__READY && service->devices.all[i].capacity_bytes > 0)
            begin_test(service, i);
}

void health_tick(struct service *service)
{
    for (int i = HOST + 1; i < service->devices.count; i++) {
        struct self_test *test = &service->self_tests[i];
        Tm__Device__Health health = service->devices.all[i].health;
        if (uv_now(&service->loop) < test->due_at)
            continue;
        if (test->worker)
            fail(test, "it did not end");
        else if (health == TM__DEVICE__HEALTH__TESTING || health == TM__DEVICE__HEALTH__QUARANTINED)
            begin_test(service, i);
    }
}

void health_abandon_tests(struct service *service)
{
    for (int i = HOST + 1; i < service->devices.count; i++)
        end_test(&service->self_tests[i], false);
}
