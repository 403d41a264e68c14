/* Only a missing card or driver skips a GPU test: any other failure to open an engine fails it. */
#include "tests/unit/kernels/devices.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BAD_USAGE = 2, SKIPPED = 77 };
enum { CUDA_STUB_LIBRARY = 34, CUDA_INSUFFICIENT_DRIVER = 35, CUDA_NO_DEVICE = 100 };

static void skip_without_gpu(void)
{
    const struct tm_machine smallest = {.outputs = 2,
                                        .clauses = 2,
                                        .height = 1,
                                        .width = 1,
                                        .channels = 1,
                                        .stride = 1,
                                        .threshold = 1,
                                        .specificity = 1,
                                        .max_weight = 1,
                                        .batch = 1};
    struct tm_error error;
    tm_engine_close(tm_engine_open(TM_GPU, 1, &smallest, &error));
    if (error.cuda_code == CUDA_STUB_LIBRARY || error.cuda_code == CUDA_INSUFFICIENT_DRIVER ||
        error.cuda_code == CUDA_NO_DEVICE) {
        printf("skipped: %s\n", error.message);
        exit(SKIPPED);
    }
}

enum tm_device device_from_arguments(int argc, char **argv)
{
    if (argc < 2 || strcmp(argv[1], "cpu") == 0)
        return TM_CPU;
    if (strcmp(argv[1], "gpu") != 0) {
        (void)fprintf(stderr, "%s: the first argument must be cpu or gpu\n", argv[0]);
        exit(BAD_USAGE);
    }
    skip_without_gpu();
    return TM_GPU;
}

struct tm_engine *must_open(enum tm_device device, unsigned threads, const struct tm_machine *machine)
{
    struct tm_error error;
    struct tm_engine *engine = tm_engine_open(device, threads, machine, &error);
    if (!engine) {
        (void)fprintf(stderr, "no engine: %s (%s)\n", error.message, error.cause);
        exit(EXIT_FAILURE);
    }
    return engine;
}
