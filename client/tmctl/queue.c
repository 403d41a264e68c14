/* The verbs that list jobs and end them. */
#include "client/tmctl/tmctl.h"

#include "client/tmctl/print.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

static void print_row(const json_t *job, int owner_width)
{
    char epoch[32] = "";
    if (number_at(job, "epochs") > 0 && text_is(job, "state", "succeeded"))
        snprintf(epoch, sizeof epoch, "%.0f", number_at(job, "epoch"));
    else if (number_at(job, "epochs") > 0)
        snprintf(epoch, sizeof epoch, "%.0f/%.0f", number_at(job, "epoch"), number_at(job, "epochs"));
    say(stdout, "%6.0f  %-*s  %-7s  %-9s  %-6s  %9s", number_at(job, "job"), owner_width, text_at(job, "owner"),
        text_at(job, "kind"), text_at(job, "state"), text_at(job, "device"), epoch);

    const char *error = text_is(job, "state", "failed") ? text_at(job, "error") : "";
    if (text_at(job, "waiting_for")[0])
        say(stdout, "  waiting for %s", text_at(job, "waiting_for"));
    else if (error[0])
        say(stdout, "  %.*s", (int)strcspn(error, "\n"), error);
    putchar('\n');
}

/* It takes over `jobs`. */
static void print_jobs(const struct command *command, json_t *jobs)
{
    size_t i;
    json_t *job;
    int owner_width = (int)strlen("OWNER");
    json_array_foreach(jobs, i, job) owner_width = MAX(owner_width, (int)strlen(text_at(job, "owner")));

    if (!command->flags[FLAG_JSON] && json_array_size(jobs) == 0) {
        say(stdout, "no jobs\n");
    } else if (!command->flags[FLAG_JSON]) {
        say_styled(stdout, STYLE_BOLD, "%6s  %-*s  %-7s  %-9s  %-6s  %9s", "JOB", owner_width, "OWNER", "KIND", "STATE",
                   "DEVICE", "EPOCH");
        putchar('\n');
    }
    json_array_foreach(jobs, i, job)
    {
        if (command->flags[FLAG_JSON])
            print_json(json_incref(job));
        else
            print_row(job, owner_width);
    }
    json_decref(jobs);
}

/* One search has hundreds of runs, which would bury every other job. Returns how many were taken out. */
static size_t remove_idle_runs(json_t *jobs)
{
    const size_t count = json_array_size(jobs);
    for (size_t i = count; i-- > 0;) {
        const json_t *job = json_array_get(jobs, i);
        if (number_at(job, "parent") > 0 && !text_is(job, "state", "running") && !text_is(job, "state", "failed"))
            json_array_remove(jobs, i);
    }
    return count - json_array_size(jobs);
}

tmc_code run_jobs(struct command *command)
{
    const char *text;
    tmc_code code = tmc_jobs(command->client, &text);
    if (code)
        return code;
    json_t *jobs = json_loads(text, JSON_ALLOW_NUL, NULL);
    const size_t left_out = command->flags[FLAG_JSON] ? 0 : remove_idle_runs(jobs);
    print_jobs(command, jobs);
    if (left_out > 0)
        say(stdout, "and %zu more within searches, which --json lists\n", left_out);
    return TMC_OK;
}

static tmc_code describe(struct command *command, json_t **job)
{
    const char *text;
    tmc_code code = tmc_describe(command->client, command->job, &text);
    *job = code ? NULL : json_loads(text, JSON_ALLOW_NUL, NULL);
    return code;
}

tmc_code print_job(struct command *command)
{
    json_t *job;
    tmc_code code = describe(command, &job);
    if (!code)
        print_jobs(command, json_pack("[o]", job));
    return code;
}

static tmc_code cancel_one(struct command *command)
{
    json_t *job = NULL;
    tmc_code code = tmc_cancel(command->client, command->job);
    if (!code)
        code = describe(command, &job);
    if (code)
        return code;
    if (command->flags[FLAG_JSON])
        print_json(json_incref(job));
    else
        say(stdout, "job %" PRIu64 " %s %s\n", command->job, text_is(job, "state", "cancelled") ? "was" : "had already",
            text_at(job, "state"));
    json_decref(job);
    return TMC_OK;
}

static tmc_code remove_one(struct command *command)
{
    tmc_code code = tmc_remove(command->client, command->job);
    if (!code && command->flags[FLAG_JSON])
        print_json(json_pack("{ss sI}", "event", "removed", "job", (json_int_t)command->job));
    else if (!code)
        say(stdout, "job %" PRIu64 " was removed\n", command->job);
    return code;
}

/* As with kill and rm, a job that is refused does not spare those after it. */
static tmc_code for_each_job(struct command *command, tmc_code (*act)(struct command *command))
{
    tmc_code failure = TMC_OK;
    for (size_t i = 0; i < command->id_count && failure != TMC_NO_DAEMON && failure != TMC_INTERRUPTED; i++) {
        command->job = parse_job_id(command->ids[i]);
        tmc_code code = act(command);
        if (code) {
            report(command, code);
            failure = code;
        }
    }
    command->reported = failure != TMC_OK;
    return failure;
}

tmc_code run_cancel(struct command *command)
{
    return for_each_job(command, cancel_one);
}

tmc_code run_remove(struct command *command)
{
    return for_each_job(command, remove_one);
}
