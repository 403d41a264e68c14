/*
 * Builds requests and turns them into jobs. Each submit carries a random token, so the daemon knows one that is
 * repeated after a lost reply for the job that it has made already.
 */
#include "client/lib/client.h"

#include <stdlib.h>
#include <string.h>

/* The message is all on the heap, as if it had been unpacked, so that protobuf-c can free it. */
struct tmc_request {
    Tm__Submit submit;
    bool incomplete;
};

static char *copy_text(tmc_request *request, const char *text)
{
    char *copy = strdup(text);
    request->incomplete |= !copy;
    return copy;
}

tmc_request *tmc_request_new(const char *kind)
{
    tmc_request *request = calloc(1, sizeof *request);
    if (request) {
        tm__submit__init(&request->submit);
        request->submit.kind = copy_text(request, kind);
    }
    return request;
}

void tmc_request_free(tmc_request *request)
{
    tm_message_free(request);
}

/* Adds an empty message to the repeated field of this name. NULL if memory runs out, now or earlier. */
static void *append(tmc_request *request, const char *name)
{
    if (!request || request->incomplete)
        return NULL;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(&tm__submit__descriptor, name);
    const ProtobufCMessageDescriptor *type = field->descriptor;
    size_t *count = (size_t *)((char *)&request->submit + field->quantifier_offset);
    void ***list = (void ***)((char *)&request->submit + field->offset);

    void **longer = reallocarray(*list, *count + 1, sizeof *longer);
    if (longer)
        *list = longer;
    void *message = longer ? malloc(type->sizeof_message) : NULL;
    request->incomplete = !message;
    if (message) {
        protobuf_c_message_init(type, message);
        longer[(*count)++] = message;
    }
    return message;
}

void tmc_request_option(tmc_request *request, const char *name, const char *value)
{
    Tm__Option *option = append(request, "options");
    if (option) {
        option->name = copy_text(request, name);
        option->value = copy_text(request, value ? value : "true");
    }
}

void tmc_request_input(tmc_request *request, const char *role, const char *handle, const char *name)
{
    Tm__Input *input = append(request, "inputs");
    if (input) {
        input->role = copy_text(request, role);
        input->handle = copy_text(request, handle);
        input->name = copy_text(request, name ? name : role);
    }
}

/* `token` is the buffer that the request's own token points to. */
static tmc_code make_job(tmc_client *client, const Tm__Request *request, char token[TMC_HANDLE_SIZE], uint64_t *job)
{
    tmc_code code = tmc__random_name(client, token, TMC_HANDLE_SIZE);
    if (code)
        return code;
    client->uninterruptible = true;
    code = tmc__call(client, request, TM__REPLY__BODY_JOB);
    client->uninterruptible = false;
    if (!code)
        *job = client->reply->job->id;
    return code;
}

tmc_code tmc_submit(tmc_client *client, const tmc_request *request, uint64_t *job)
{
    if (!request || request->incomplete)
        return tmc__out_of_memory(client);
    char token[TMC_HANDLE_SIZE];
    Tm__Submit submit = request->submit;
    if (client->endpoint.keeps_state)
        TM_SET(&submit, resume, true);
    else
        submit.token = token;
    return make_job(client, &TMC_REQUEST(SUBMIT, submit, &submit), token, job);
}

tmc_code tmc_retry(tmc_client *client, uint64_t job, const char *device, uint64_t *new_job)
{
    char token[TMC_HANDLE_SIZE];
    Tm__Option option = TM__OPTION__INIT, *options[] = {&option};
    option.name = "device";
    option.value = (char *)device;
    Tm__Retry retry = TM__RETRY__INIT;
    retry.job = job;
    retry.n_options = device ? 1 : 0;
    retry.options = options;
    retry.token = token;
    return make_job(client, &TMC_REQUEST(RETRY, retry, &retry), token, new_job);
}
