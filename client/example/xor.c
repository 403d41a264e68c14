/*
 * Teaches a Tsetlin machine exclusive or from a table in memory, prints its predictions, and saves the model.
 *
 *     cc xor.c $(pkg-config --cflags --libs tmclient) -o xor && ./xor xor.tm
 */
#include <tmclient.h>

#include <stdio.h>
#include <string.h>

static const char table[] = "a,b,answer\n0,0,same\n0,1,different\n1,0,different\n1,1,same\n";

static int print_event(const char *json, void *stream)
{
    fprintf(stream, "%s\n", json);
    return 0;
}

/* Runs a job to its end, frees its request, and gives the handle of what it made. */
static tmc_code run(tmc_client *client, tmc_request *request, char output[TMC_HANDLE_SIZE])
{
    uint64_t job;
    tmc_code code = tmc_submit(client, request, &job);
    tmc_request_free(request);
    if (!code)
        code = tmc_watch(client, job, NULL, TMC_FOREVER, print_event, stderr);
    return code ? code : tmc_output(client, job, output);
}

static tmc_code train(tmc_client *client, const char *data, char model[TMC_HANDLE_SIZE])
{
    tmc_request *request = tmc_request_new("train");
    tmc_request_input(request, "data", data, "the table");
    tmc_request_option(request, "target", "answer");
    tmc_request_option(request, "clauses", "20");
    tmc_request_option(request, "T", "10");
    tmc_request_option(request, "s", "3.9");
    tmc_request_option(request, "epochs", "100");
    return run(client, request, model);
}

static tmc_code print_predictions(tmc_client *client, const char *model, const char *data)
{
    char predictions[TMC_HANDLE_SIZE];
    tmc_request *request = tmc_request_new("predict");
    tmc_request_input(request, "model", model, NULL);
    tmc_request_input(request, "data", data, "the table");
    tmc_code code = run(client, request, predictions);
    return code ? code : tmc_download_fd(client, predictions, 1);
}

int main(int argc, char **argv)
{
    char data[TMC_HANDLE_SIZE], model[TMC_HANDLE_SIZE];
    tmc_client *client = tmc_new();
    if (!client)
        return 1;

    tmc_code code = tmc_upload_memory(client, table, strlen(table), data);
    if (!code)
        code = train(client, data, model);
    if (!code)
        code = print_predictions(client, model, data);
    if (!code && argc > 1)
        code = tmc_download_file(client, model, argv[1]);
    if (code)
        fprintf(stderr, "xor: %s\n", tmc_error(client));
    tmc_free(client);
    return code ? 1 : 0;
}
