/*
 * One task of a round's job array: it runs its share of the orders on a private daemon, which spreads them over the
 * cores and GPUs that Slurm gave. That daemon's state is in the work folder, where a requeued task finds it again on
 * any node; the same requests then resume the same jobs.
 */
#include "client/tmctl/print.h"
#include "client/tmctl/progress.h"
#include "client/tmctl/slurm/folder.h"

#include <stdlib.h>
#include <unistd.h>

enum { WINDOW = 256 }; /* jobs submitted ahead of the one that is waited for */

struct task {
    struct command *command;
    const json_t *orders;
    json_t *uploaded; /* its keys are handles */
    struct pending {
        size_t order;
        uint64_t job;
    } window[WINDOW];
    size_t submitted, ended;
};

static tmc_code submit(struct task *task, size_t place)
{
    const json_t *order = json_array_get(task->orders, place), *inputs = json_object_get(order, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *handle = text_at(json_array_get(inputs, i), "handle");
        tmc_code code = json_object_get(task->uploaded, handle) ? TMC_OK : upload_content(task->command, ".", handle);
        if (code)
            return code;
        json_object_set_new(task->uploaded, handle, json_true());
    }
    struct pending *pending = &task->window[task->submitted++ % WINDOW];
    pending->order = place;
    tmc_request *request = request_for(order);
    tmc_code code = tmc_submit(task->command->client, request, &pending->job);
    tmc_request_free(request);
    return code;
}

/* Slurm's log of the task gets all but the epochs. */
static int log_event(const char *text, void *context)
{
    const struct pending *pending = context;
    char sentence[4096];
    json_t *event = json_loads(text, JSON_ALLOW_NUL, NULL);
    if (!text_is(event, "event", "epoch") && describe_event(event, sentence, sizeof sentence))
        say(stdout, "run %zu: %s\n", pending->order, sentence);
    json_decref(event);
    flush_output();
    return 0;
}

/* A job that failed has a result too. It is written after the output, so whoever sees it can use that. */
static tmc_code collect(struct task *task)
{
    struct pending *pending = &task->window[task->ended++ % WINDOW];
    tmc_client *client = task->command->client;
    const char *text;
    tmc_code code = tmc_watch(client, pending->job, NULL, TMC_FOREVER, log_event, pending);
    if (code == TMC_INTERRUPTED || (code = tmc_describe(client, pending->job, &text)))
        return code;
    json_t *result = json_loads(text, JSON_ALLOW_NUL, NULL);
    const char *output = text_at(result, "output");
    if (!text_is(result, "state", "succeeded") && !text_at(result, "error")[0])
        code = complain(task->command, TMC_FAILED, "lost track of run %zu", pending->order);
    else if (output[0])
        code = tmc_download_file(client, output, content_path(".", output).text);
    if (!code)
        code = write_json(task->command, result_path(".", pending->order).text, json_incref(result));
    json_decref(result);
    return code;
}

static tmc_code run_share(struct task *task, size_t first, size_t stride)
{
    tmc_code code = TMC_OK;
    for (size_t place = first; !code && place < json_array_size(task->orders); place += stride) {
        if (task->submitted - task->ended == WINDOW)
            code = collect(task);
        if (!code && access(result_path(".", place).text, F_OK) != 0)
            code = submit(task, place);
    }
    while (!code && task->ended < task->submitted)
        code = collect(task);
    return code;
}

tmc_code run_slurm_task(struct command *command)
{
    const char *index = getenv("SLURM_ARRAY_TASK_ID");
    json_t *round = index ? json_load_file("orders.json", 0, NULL) : NULL;
    if (!index || number_at(round, "format") != FOLDER_FORMAT || number_at(round, "tasks") < 1) {
        json_decref(round);
        return complain(command, TMC_BAD_INPUT, "slurm-task is for the job arrays of tmctl tune --slurm");
    }
    /* Slurm sets this only in a job that it gave GPUs, and unset it would mean every card of the node. */
    setenv("CUDA_VISIBLE_DEVICES", "", false);

    const size_t first = strtoul(index, NULL, 10);
    struct path state = path_of("task-%zu", first);
    struct task task = {.command = command, .orders = json_object_get(round, "jobs"), .uploaded = json_object()};
    tmc_code code = tmc_set_local(command->client, state.text);
    if (!code)
        code = run_share(&task, first, (size_t)number_at(round, "tasks"));
    json_decref(task.uploaded);
    json_decref(round);
    if (code)
        return code;

    catch_signals(NULL);
    tmc_free(command->client); /* the daemon leaves with it */
    command->client = NULL;
    remove_folder(state.text);
    return TMC_OK;
}
