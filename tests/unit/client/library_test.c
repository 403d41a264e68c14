/* The promises of tmclient.h, through the shared library and against a local daemon. */
#include "client/tmclient.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static const char bits[] = "0 0 0\n0 1 1\n1 0 1\n1 1 0\n";

static int start_daemon(void **state)
{
    tmc_client *client = *state = tmc_new();
    return tmc_set_local(client, NULL) || tmc_set_program(client, TMD_PROGRAM) || tmc_connect(client);
}

static int stop_daemon(void **state)
{
    tmc_free(*state);
    return 0;
}

static tmc_code train(tmc_client *client, const char *clauses, const char *epochs, uint64_t *job)
{
    char data[TMC_HANDLE_SIZE];
    tmc_code code = tmc_upload_memory(client, bits, strlen(bits), data);
    if (code)
        return code;
    tmc_request *request = tmc_request_new("train");
    tmc_request_input(request, "data", data, NULL);
    tmc_request_option(request, "clauses", clauses);
    tmc_request_option(request, "epochs", epochs);
    tmc_request_option(request, "no-boost", NULL);
    code = tmc_submit(client, request, job);
    tmc_request_free(request);
    return code;
}

static void content_of_any_size_comes_back(void **state)
{
    static const size_t sizes[] = {0, 1, 262143, 262144, 262145, 1000000};
    unsigned char *sent = test_malloc(1000000);
    for (size_t i = 0; i < 1000000; i++)
        sent[i] = (unsigned char)(i * 2654435761u >> 13);

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char handle[TMC_HANDLE_SIZE];
        void *received;
        size_t size;
        assert_int_equal(tmc_upload_memory(*state, sent, sizes[i], handle), TMC_OK);
        assert_int_equal(tmc_download_memory(*state, handle, &received, &size), TMC_OK);
        assert_int_equal(size, sizes[i]);
        assert_memory_equal(received, sent, size);
        tmc_release(received);
    }
    test_free(sent);
}

static void a_closed_pipe_is_an_error_and_not_a_signal(void **state)
{
    char handle[TMC_HANDLE_SIZE];
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    assert_int_equal(tmc_upload_memory(*state, bits, strlen(bits), handle), TMC_OK);
    assert_int_equal(tmc_download_fd(*state, handle, ends[1]), TMC_SYSTEM);
    assert_non_null(strstr(tmc_error(*state), strerror(EPIPE)));
    close(ends[1]);
}

static void a_bad_option_is_refused_in_the_daemons_words(void **state)
{
    uint64_t job;
    assert_int_equal(train(*state, "10", "many", &job), TMC_BAD_INPUT);
    assert_non_null(strstr(tmc_error(*state), "--epochs"));
    assert_int_equal(tmc_submit(*state, NULL, &job), TMC_SYSTEM);
}

static int count_epoch_and_stop(const char *json, void *count)
{
    bool is_epoch = strstr(json, "\"event\":\"epoch\"");
    *(int *)count += is_epoch;
    return is_epoch;
}

static void a_watch_goes_on_where_its_callback_stopped(void **state)
{
    uint64_t job = 0, seen = 0;
    int epochs = 0;
    assert_int_equal(train(*state, "10", "5", &job), TMC_OK);
    for (int i = 1; i <= 5; i++) {
        assert_int_equal(tmc_watch(*state, job, &seen, TMC_FOREVER, count_epoch_and_stop, &epochs), TMC_INTERRUPTED);
        assert_int_equal(epochs, i);
    }
    assert_int_equal(tmc_watch(*state, job, &seen, TMC_FOREVER, count_epoch_and_stop, &epochs), TMC_OK);
    assert_int_equal(tmc_wait(*state, job, 0), TMC_OK);
}

static int stop_at_epoch_3000(const char *json, void *context)
{
    (void)context;
    return strstr(json, "\"epoch\":3000,") != NULL;
}

/* The job cannot end while the test runs, and it has more events waiting than a call that is out of time passes on. */
static void time_outs_and_interruptions_leave_the_job_running(void **state)
{
    uint64_t job = 0, seen = 0;
    char handle[TMC_HANDLE_SIZE];
    assert_int_equal(train(*state, "4000", "1000000", &job), TMC_OK);
    assert_int_equal(tmc_watch(*state, job, NULL, TMC_FOREVER, stop_at_epoch_3000, NULL), TMC_INTERRUPTED);
    assert_int_equal(tmc_watch(*state, job, &seen, 0, NULL, NULL), TMC_TIMEOUT);
    assert_in_range(seen, 1, 2999);
    tmc_interrupt(*state);
    assert_int_equal(tmc_wait(*state, job, TMC_FOREVER), TMC_INTERRUPTED);
    assert_int_equal(tmc_output(*state, job, handle), TMC_NOT_FOUND);
    assert_int_equal(tmc_cancel(*state, job), TMC_OK);
    assert_int_equal(tmc_wait(*state, job, TMC_FOREVER), TMC_CANCELLED);
}

struct trainer {
    pthread_t thread;
    const char *socket;
    char model[TMC_HANDLE_SIZE];
};

static void *train_on_own_client(void *context)
{
    struct trainer *trainer = context;
    tmc_client *client = tmc_new();
    uint64_t job;
    if (!tmc_set_socket(client, trainer->socket) && !train(client, "10", "20", &job) &&
        !tmc_wait(client, job, TMC_FOREVER))
        tmc_output(client, job, trainer->model);
    tmc_free(client);
    return NULL;
}

static void clients_on_separate_threads_get_the_same_model(void **state)
{
    struct trainer trainers[4] = {0};
    for (int i = 0; i < 4; i++) {
        trainers[i].socket = tmc_socket(*state);
        assert_int_equal(pthread_create(&trainers[i].thread, NULL, train_on_own_client, &trainers[i]), 0);
    }
    for (int i = 0; i < 4; i++)
        pthread_join(trainers[i].thread, NULL);
    assert_int_equal(strlen(trainers[0].model), TMC_HANDLE_SIZE - 1);
    for (int i = 1; i < 4; i++)
        assert_string_equal(trainers[i].model, trainers[0].model);
}

static void a_forked_copy_leaves_the_local_daemon_alone(void **state)
{
    pid_t child = fork();
    if (child == 0) {
        tmc_free(*state);
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    tmc_client *other = tmc_new();
    assert_int_equal(tmc_set_socket(other, tmc_socket(*state)), TMC_OK);
    assert_int_equal(tmc_connect(other), TMC_OK);
    tmc_free(other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(content_of_any_size_comes_back),
        cmocka_unit_test(a_closed_pipe_is_an_error_and_not_a_signal),
        cmocka_unit_test(a_bad_option_is_refused_in_the_daemons_words),
        cmocka_unit_test(a_watch_goes_on_where_its_callback_stopped),
        cmocka_unit_test(time_outs_and_interruptions_leave_the_job_running),
        cmocka_unit_test(clients_on_separate_threads_get_the_same_model),
        cmocka_unit_test(a_forked_copy_leaves_the_local_daemon_alone),
    };
    return cmocka_run_group_tests(tests, start_daemon, stop_daemon);
}
