/*
 * Trains a model for two more epochs and scores some rows after each, where a profiler can see it; a confined worker
 * admits none.
 *
 *     bench-replay cpu|gpu MODEL DATA [LABELS]
 *
 * The first epoch teaches the GPU engine how to share its blocks among the banks. The second is the one to look at.
 */
#include "tests/unit/kernels/devices.h"
#include "worker/lib/dataset/prepare.h"
#include "worker/lib/dataset/prepared.h"
#include "worker/lib/model/model.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { EPOCHS = 2, SCORED = 10000 };

static void must(bool succeeded, const char *message)
{
    if (succeeded)
        return;
    (void)fprintf(stderr, "bench-replay: %s\n", message);
    exit(EXIT_FAILURE);
}

static struct tm_input input(const char *path)
{
    const int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    must(!path || fd >= 0, "cannot open an input");
    return (struct tm_input){fd, path};
}

static const struct tm_prepared *prepare(const struct tm_model *model, const char *data, const char *labels)
{
    struct tm_error error;
    const struct tm_data_request request = {
        .train = input(data), .train_labels = input(labels), .encoder = model->members->encoder};
    const int packed = memfd_create("prepared", MFD_CLOEXEC);
    must(request.encoder && tm_data_prepare(&request, packed, &error), error.message);
    const struct tm_prepared *prepared = tm_prepared_open(packed, &error);
    must(prepared, error.message);
    return prepared;
}

int main(int argc, char **argv)
{
    struct tm_model model;
    struct tm_error error;
    must(argc == 4 || argc == 5, "usage: bench-replay cpu|gpu MODEL DATA [LABELS]");
    must(tm_model_read(&model, input(argv[2]).fd, argv[2], &error), error.message);
    const struct tm_prepared *data = prepare(&model, argv[3], argv[4]);

    struct tm_engine *engine = must_open(device_from_arguments(argc, argv), 1, &model.members->machine);
    struct tm_set *set = NULL;
    struct tm_position position = {.epoch = model.members->epochs};
    tm_engine_load(engine, &model.members->state);
    tm_engine_add_set(engine, &data->train.examples, &set);
    const uint32_t scored = data->train.examples.count < SCORED ? data->train.examples.count : SCORED;
    int32_t *votes = calloc((size_t)scored * model.members->machine.outputs, sizeof *votes);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        const double start = tm_clock();
        must(tm_engine_train(engine, set, &position, UINT32_MAX, NULL) == TM_OK, tm_engine_error(engine)->message);
        const double trained = tm_clock();
        must(votes && !tm_engine_score(engine, set, 0, scored, NULL, votes), tm_engine_error(engine)->message);
        (void)fprintf(stderr, "epoch %.3f ms, scoring %.3f ms\n", 1e3 * (trained - start),
                      1e3 * (tm_clock() - trained));
    }
    free(votes);
    tm_engine_close(engine);
    return EXIT_SUCCESS;
}
