/*
 * Looks for cliffs: grows a machine in one way at a time, and prints what a unit of work costs at each size.
 *
 *     bench-sweep cpu|gpu [THREADS [AXIS]]
 *
 * A unit is one clause meeting one lesson (or example, in prediction), for each 32 literals and each patch; in
 * prediction, adding one of a shared clause's further weights is a unit too. Its cost should fall as fixed costs are
 * spread, and then stay level. With one CPU thread the clock is CPU time.
 */
#include "tests/unit/kernels/cases.h"
#include "tests/unit/kernels/devices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { EXAMPLES = 4096, WARM_EPOCHS = 2, PROTOTYPES_A_CLASS = 4 };
static const double CPU_WARM_SECONDS = 12, GPU_WARM_SECONDS = 0.25, TIMED_SECONDS = 0.1, CALL_SECONDS = 0.25,
                    CLIFF = 1.5;

struct point {
    struct tm_machine machine;
    uint32_t imbalance; /* class 0 is this many times as common as all the others together; 0 for even classes */
};

struct bench {
    enum tm_device device;
    unsigned threads;
    struct tm_engine *engine;
    struct tm_set *set;
    struct tm_position position;
    uint32_t steps_a_call;
};

static void set_features(struct point *point, uint32_t size)
{
    point->machine.width = size;
    point->machine.clauses = 200;
}

static void set_clauses(struct point *point, uint32_t size)
{
    point->machine.clauses = size;
    point->machine.threshold = size / 2;
    point->machine.outputs = 2;
}

static void set_classes(struct point *point, uint32_t size)
{
    point->machine.outputs = size;
    point->machine.clauses = 200;
}

static void set_shared_classes(struct point *point, uint32_t size)
{
    point->machine.kind = TM_COALESCED;
    point->machine.outputs = size;
}

static void set_image(struct point *point, uint32_t size)
{
    point->machine.height = point->machine.width = size;
    point->machine.patch_height = point->machine.patch_width = 6;
    point->machine.clauses = 200;
    point->machine.outputs = 2;
}

static void set_batch(struct point *point, uint32_t size)
{
    point->machine.batch = size;
}

static void set_imbalance(struct point *point, uint32_t size)
{
    point->imbalance = size;
}

static const struct axis {
    const char *name;
    void (*set)(struct point *point, uint32_t size);
    uint32_t sizes[12];
} axes[] = {
    {"features", set_features, {12, 64, 256, 1024, 1100, 2100, 5120, 5200, 10000, 30000, 100000}},
    {"clauses", set_clauses, {10, 100, 1000, 3000, 10000, 30000, 100000}},
    {"classes", set_classes, {2, 10, 100, 300, 1000}},
    {"coalesced-classes", set_shared_classes, {2, 4, 5, 10, 100, 1000}},
    {"image", set_image, {8, 16, 28, 32, 37, 38, 64, 128, 256}},
    {"batch", set_batch, {1, 4, 16, 32, 33, 64, 128, 129, 256, 1024}},
    {"imbalance", set_imbalance, {0, 1, 10, 100}},
};

/* Each example is one of its class's prototypes with an eighth of its bits flipped. One label in 16 is wrong. */
static struct tm_examples make_examples(const struct point *point, const struct tm_shape *shape)
{
    /* More classes get more examples, so that each is as well learned. */
    const uint32_t count = EXAMPLES * ((point->machine.outputs + 9) / 10);
    uint32_t *inputs = must_allocate((size_t)count * shape->input_words, sizeof *inputs);
    uint32_t *targets = must_allocate(count, sizeof *targets);
    struct dice dice = {1, 0};
    for (uint32_t n = 0, *input = inputs; n < count; n++, input += shape->input_words) {
        const bool common = point->imbalance && !one_in(&dice, point->imbalance + 1);
        const uint32_t label = common ? 0 : roll(&dice, point->imbalance > 0, point->machine.outputs - 1);
        const uint32_t prototype = tm_hash(label + 1, roll(&dice, 1, PROTOTYPES_A_CLASS)), noise = tm_hash(0, n + 1);
        for (uint32_t word = 0; word < shape->input_words; word++)
            input[word] = tm_hash(prototype, word) ^
                          (tm_hash(noise, 3 * word) & tm_hash(noise, 3 * word + 1) & tm_hash(noise, 3 * word + 2));
        input[shape->input_words - 1] &= UINT32_MAX >> (-shape->input_bits % 32);
        targets[n] = !point->imbalance && one_in(&dice, 16) ? roll(&dice, 0, point->machine.outputs - 1) : label;
    }
    return (struct tm_examples){.count = count, .inputs = inputs, .targets = targets};
}

static double now(const struct bench *bench)
{
    struct timespec time;
    clock_gettime(bench->device == TM_CPU && bench->threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void must_succeed(const struct bench *bench, enum tm_status status)
{
    if (status == TM_OK)
        return;
    (void)fprintf(stderr, "%s\n", tm_engine_error(bench->engine)->message);
    exit(EXIT_FAILURE);
}

/*
 * Trains for about `seconds`, or until `last_epoch` if that is sooner, and returns the seconds that an epoch takes.
 * Calls grow to the length of a job's, since each brings every bank into the cache anew.
 */
static double time_training(struct bench *bench, double seconds, uint32_t last_epoch)
{
    const double start = now(bench);
    double epochs = 0;
    for (uint32_t steps = 0; now(bench) - start < seconds && bench->position.epoch < last_epoch;) {
        const uint32_t first = bench->position.step;
        const double called = now(bench);
        must_succeed(bench, tm_engine_train(bench->engine, bench->set, &bench->position, bench->steps_a_call, &steps));
        const uint32_t taken = (bench->position.step ? bench->position.step : steps) - first;
        epochs += (double)taken / steps;
        bench->steps_a_call = (uint32_t)fmin(1 + taken * CALL_SECONDS / (now(bench) - called), steps);
    }
    return (now(bench) - start) / epochs;
}

/* Returns the seconds that an example takes. */
static double time_prediction(const struct bench *bench, uint32_t outputs)
{
    int32_t *votes = must_allocate((size_t)EXAMPLES * outputs, sizeof *votes);
    double seconds = 0;
    uint32_t count = 64;
    memset(votes, 1, (size_t)EXAMPLES * outputs * sizeof *votes); /* or the first use of its pages would be timed */
    while (count < EXAMPLES && seconds < TIMED_SECONDS / 2) {
        count *= 2;
        const double start = now(bench);
        must_succeed(bench, tm_engine_score(bench->engine, bench->set, 0, count, NULL, votes));
        seconds = now(bench) - start;
    }
    free(votes);
    return seconds / count;
}

/* Prints one line, and leaves its picoseconds a unit in costs[2] for the next to be compared with. */
static void measure(struct bench bench, const struct point *point, double *costs)
{
    struct tm_shape shape;
    bench.engine = must_open(bench.device, bench.threads, &point->machine);
    (void)tm_machine_check(&point->machine, &shape, NULL, 0);
    struct tm_examples examples = make_examples(point, &shape);
    must_succeed(&bench, tm_engine_add_set(bench.engine, &examples, &bench.set));

    (void)time_training(&bench, bench.device == TM_CPU ? CPU_WARM_SECONDS : GPU_WARM_SECONDS, WARM_EPOCHS);
    const uint32_t warm_epochs = bench.position.epoch;
    const double epoch = time_training(&bench, 4 * CALL_SECONDS, warm_epochs + WARM_EPOCHS);
    const double example = time_prediction(&bench, point->machine.outputs);
    const double units = shape.literals / 32.0 * shape.patch_rows * shape.patch_columns;
    const double training = 1e12 * epoch / examples.count / shape.lessons_per_example / point->machine.clauses / units;
    const double prediction = 1e12 * example / shape.all_clauses / (units + shape.weights_per_clause - 1);

    printf("%12.3f %12.3f%c %12.3f %12.3f%c %s\n", 1e3 * epoch, training, training > CLIFF * costs[0] ? '!' : ' ',
           1e6 * example, prediction, prediction > CLIFF * costs[1] ? '!' : ' ',
           warm_epochs ? "" : "(timed within its first epoch, which costs more)");
    costs[0] = training;
    costs[1] = prediction;
    tm_engine_close(bench.engine);
    examples_free(&examples);
}

int main(int argc, char **argv)
{
    const struct bench bench = {.device = device_from_arguments(argc, argv),
                                .threads = argc > 2 ? strtoul(argv[2], NULL, 10) : 1,
                                .steps_a_call = 1};
    const struct tm_machine usual = {.outputs = 10,
                                     .clauses = 1000,
                                     .height = 1,
                                     .width = 512,
                                     .channels = 1,
                                     .stride = 1,
                                     .position = true,
                                     .negated = true,
                                     .threshold = 200,
                                     .specificity = 10,
                                     .max_weight = 16,
                                     .boost = true,
                                     .batch = 128};
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    for (const struct axis *axis = axes; axis < axes + sizeof axes / sizeof *axes; axis++) {
        if (argc > 3 && strcmp(argv[3], axis->name) != 0)
            continue;
        printf("%17s %12s %12s  %12s %12s\n", axis->name, "ms an epoch", "ps a unit", "us to score", "ps a unit");
        double costs[2] = {1e30, 1e30};
        for (const uint32_t *size = axis->sizes; size == axis->sizes || *size; size++) {
            struct point point = {.machine = usual};
            axis->set(&point, *size);
            printf("%17u ", *size);
            measure(bench, &point, costs);
        }
    }
    printf("A ! marks a unit that costs over %g times as much as at the size before.\n", CLIFF);
    return EXIT_SUCCESS;
}
