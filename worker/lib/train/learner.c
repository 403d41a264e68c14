/* The engines give the same bytes wherever an epoch is cut into calls, so the clock may decide where. */
#include "worker/lib/train/learner.h"

#include "kernels/random.h"
#include "proto/options.h"
#include "worker/lib/dataset/subset.h"
#include "worker/lib/train/defaults.h"
#include "worker/lib/train/plan.h"
#include "worker/lib/train/truth.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#define CALL_GROWTH 32 /* a short call says little about a long one */

enum { VOTES_IN_CHUNK = 1 << 18, RESAMPLE_KEY = 0x5a3b1e, MOST_LEVELLED = 100 };

/* Rows that are scored after each epoch. */
struct part {
    const struct tm_rows *rows;
    struct tm_set *set; /* NULL without rows */
};

struct tm_learner {
    const struct tm_context *context;
    struct tm_member *member;
    struct tm_engine *engine;
    const struct tm_prepared *data; /* as the member splits it */
    struct tm_prepared *fold;       /* the same, if the member holds one out */
    struct tm_subset watched;
    uint32_t *goals; /* regression */
    struct tm_set *training_set;
    struct tm_subset resampled; /* its rows, if they have weights, and the epoch that they were drawn for */
    uint32_t resampled_epoch;
    struct part train, validation, test;
    int32_t *votes;
    double scoring_seconds;

    uint32_t last_steps; /* of the last call, and its time */
    double last_seconds;
};

const struct tm_prepared *tm_member_split(const struct tm_member *member, const struct tm_prepared *data,
                                          struct tm_prepared **owned, struct tm_error *error)
{
    const struct tm_fold_value held_out = tm_plan_fold(member, data);
    *owned = held_out.folds ? tm_prepared_fold(data, held_out.fold, held_out.folds, error) : NULL;
    return held_out.folds ? *owned : data;
}

bool tm_member_is_trained(const struct tm_member *member, const struct tm_prepared *data)
{
    const struct tm_progress *progress = &member->progress;
    if (member->epochs >= progress->last_epoch)
        return true;
    return progress->stops_early && progress->step == 0 &&
           tm_should_stop(&member->validation, progress->first_epoch, tm_plan_training_rows(member, data),
                          member->machine.task == TM_REGRESS);
}

static bool make_goals(struct tm_learner *learner, const struct tm_rows *rows, struct tm_error *error)
{
    const struct tm_target *target = &learner->member->encoder->target;
    if (!learner->goals && !(learner->goals = malloc(rows->examples.count * sizeof *learner->goals)))
        return tm_no_memory(error);
    for (uint32_t n = 0; n < rows->examples.count; n++) {
        const double share = (rows->values[n] - target->low) / (target->high - target->low);
        learner->goals[n] = (uint32_t)lround(fmin(fmax(share, 0), 1) * learner->member->machine.threshold);
    }
    return true;
}

static bool add_set(struct tm_learner *learner, const struct tm_rows *rows, const uint32_t *targets,
                    struct tm_set **set, struct tm_error *error)
{
    struct tm_examples examples = rows->examples;
    examples.targets = targets;
    return !examples.count || tm_engine_did(learner->engine, tm_engine_add_set(learner->engine, &examples, set), error);
}

static bool add_part(struct tm_learner *learner, struct part *part, const struct tm_rows *rows, struct tm_error *error)
{
    part->rows = rows;
    return add_set(learner, rows, NULL, &part->set, error);
}

bool tm_member_resamples(const struct tm_member *member, const struct tm_prepared *data)
{
    return data->whole.weights || member->recipe.class_weight;
}

/* An automaton moves by whole steps, so a row's weight decides how often it is taught. */
static bool resample(struct tm_learner *learner, struct tm_error *error)
{
    const struct tm_model alone = {.member_count = 1, .members = learner->member};
    const struct tm_rows *rows = &learner->data->train;
    struct tm_truth truth = {0};
    uint32_t *numbers = malloc(rows->examples.count * sizeof *numbers);
    bool drawn = (numbers || tm_no_memory(error)) && tm_truth_init(&truth, &alone, rows, error);
    if (drawn) {
        const uint32_t key = tm_hash(learner->member->machine.seed, RESAMPLE_KEY);
        learner->resampled_epoch = learner->member->epochs;
        tm_truth_resample(&truth, rows, tm_hash(key, learner->resampled_epoch), numbers);
        tm_subset_free(&learner->resampled);
        drawn = tm_subset_pick(&learner->resampled, learner->data, rows, numbers, rows->examples.count, error);
    }
    tm_truth_free(&truth);
    free(numbers);
    return drawn;
}

/* Gives the engine the rows of the epoch under way, unless it has them. */
static bool supply_rows(struct tm_learner *learner, struct tm_error *error)
{
    const bool resamples = tm_member_resamples(learner->member, learner->data);
    if (learner->training_set && (!resamples || learner->resampled_epoch == learner->member->epochs))
        return true;
    tm_engine_remove_set(learner->engine, learner->training_set);
    learner->training_set = NULL;
    const struct tm_rows *rows = resamples ? &learner->resampled.rows : &learner->data->train;
    return (!resamples || resample(learner, error)) &&
           (learner->member->machine.task != TM_REGRESS || make_goals(learner, rows, error)) &&
           add_set(learner, rows, learner->goals ? learner->goals : rows->examples.targets, &learner->training_set,
                   error);
}

static bool start(struct tm_learner *learner, const struct tm_prepared *whole, struct tm_error *error)
{
    struct tm_member *member = learner->member;
    const struct tm_prepared *data = learner->data = tm_member_split(member, whole, &learner->fold, error);
    if (!data || !tm_subset_take(&learner->watched, data, TM_WATCHED_ROWS, 0, error))
        return false;
    if (!(learner->votes = malloc(VOTES_IN_CHUNK * sizeof *learner->votes)))
        return tm_no_memory(error);
    if (!(learner->engine = tm_context_open_engine(learner->context, &member->machine, error)))
        return false;
    const bool begun = member->epochs > 0 || member->progress.step > 0;
    return (!begun || tm_engine_did(learner->engine, tm_engine_load(learner->engine, &member->state), error)) &&
           supply_rows(learner, error) && add_part(learner, &learner->train, &learner->watched.rows, error) &&
           add_part(learner, &learner->validation, &data->validation, error) &&
           add_part(learner, &learner->test, &whole->test, error);
}

struct tm_learner *tm_learner_open(const struct tm_context *context, struct tm_member *member,
                                   const struct tm_prepared *data, struct tm_error *error)
{
    struct tm_learner *learner = malloc(sizeof *learner);
    if (!learner) {
        tm_no_memory(error);
        return NULL;
    }
    *learner = (struct tm_learner){.context = context, .member = member};
    if (start(learner, data, error))
        return learner;
    tm_learner_close(learner);
    return NULL;
}

void tm_learner_close(struct tm_learner *learner)
{
    if (!learner)
        return;
    tm_context_close_engine(learner->context, learner->engine);
    tm_subset_free(&learner->watched);
    tm_subset_free(&learner->resampled);
    tm_prepared_close(learner->fold);
    free(learner->goals);
    free(learner->votes);
    free(learner);
}

struct tm_engine *tm_learner_engine(const struct tm_learner *learner)
{
    return learner->engine;
}

bool tm_learner_save(struct tm_learner *learner, struct tm_error *error)
{
    struct tm_member *member = learner->member;
    return (member->state.automata || tm_member_add_state(member, error)) &&
           tm_engine_did(learner->engine, tm_engine_save(learner->engine, &member->state), error);
}

static bool score(struct tm_learner *learner, const struct part *part, struct tm_figures *figures,
                  struct tm_error *error)
{
    *figures = (struct tm_figures){0};
    if (!part->set)
        return true;
    const struct tm_model alone = {.member_count = 1, .members = learner->member};
    const uint32_t rows = part->rows->examples.count, chunk = VOTES_IN_CHUNK / learner->member->machine.outputs;
    struct tm_metrics *metrics = tm_metrics_new(&alone, error);
    bool scored = metrics;
    for (uint32_t first = 0, count = 0; first < rows && scored; first += count) {
        count = MIN(chunk, rows - first);
        const double start = tm_clock();
        scored = tm_engine_did(learner->engine,
                               tm_engine_score(learner->engine, part->set, first, count, NULL, learner->votes), error);
        learner->scoring_seconds += tm_clock() - start;
        if (scored)
            tm_metrics_add(metrics, part->rows, first, count, learner->votes);
    }
    if (scored)
        *figures = tm_metrics_figures(metrics);
    tm_metrics_free(metrics);
    return scored;
}

/* From the watched rows' votes. A class's level is midway between its mean vote on its own rows and on the others. */
static double measure_swing(const struct tm_learner *learner, double accuracy)
{
    const struct tm_rows *rows = learner->train.rows;
    const size_t count = rows->examples.count, classes = learner->member->machine.outputs;
    if (learner->member->machine.task != TM_CLASSIFY || classes > MOST_LEVELLED || count < TM_WATCHED_ROWS ||
        rows->weights)
        return 0;
    double levels[MOST_LEVELLED], right = 0;
    for (size_t k = 0; k < classes; k++) {
        int64_t all = 0, own = 0, own_rows = 0;
        for (size_t row = 0; row < count; row++) {
            const int64_t vote = learner->votes[row * classes + k], is_own = rows->examples.targets[row] == k;
            all += vote;
            own += is_own * vote;
            own_rows += is_own;
        }
        levels[k] = ((double)(all - own) / fmax((double)count - (double)own_rows, 1) +
                     (double)own / fmax((double)own_rows, 1)) /
                    2;
    }
    for (size_t row = 0; row < count; row++) {
        const int32_t *votes = learner->votes + row * classes;
        size_t best = 0;
        for (size_t k = 1; k < classes; k++)
            best = votes[k] - levels[k] > votes[best] - levels[best] ? k : best;
        right += best == rows->examples.targets[row];
    }
    return right / (double)count - accuracy;
}

/* A curve that has missed an epoch, because an earlier run had no such rows, stays empty. */
static bool extend_curve(const struct tm_member *member, struct tm_series *curve, const struct tm_figures *figures,
                         struct tm_error *error)
{
    if (figures->rows && curve->count + 1 == member->epochs)
        return tm_series_append(curve, tm_figure(figures, tm_member_metric(member)), error);
    curve->count = 0;
    return true;
}

static bool end_epoch(struct tm_learner *learner, struct tm_epoch *epoch, struct tm_error *error)
{
    struct tm_member *member = learner->member;
    epoch->seconds = member->progress.epoch_seconds;
    member->progress.epoch_seconds = 0;
    learner->scoring_seconds = 0;
    if (!score(learner, &learner->test, &epoch->test, error))
        return false;
    epoch->test_seconds = learner->scoring_seconds;
    if (!score(learner, &learner->validation, &epoch->validation, error) ||
        !score(learner, &learner->train, &epoch->train, error))
        return false;
    epoch->swing = measure_swing(learner, epoch->train.accuracy);
    return extend_curve(member, &member->validation, &epoch->validation, error) &&
           extend_curve(member, &member->train, &epoch->train, error);
}

/* Asking for an epoch's length draws its lessons, which counts as training. */
bool tm_learner_epoch_steps(struct tm_learner *learner, uint32_t *steps, struct tm_error *error)
{
    if (!supply_rows(learner, error))
        return false;
    struct tm_position position = {.epoch = learner->member->epochs};
    const double start = tm_clock();
    const enum tm_status status = tm_engine_train(learner->engine, learner->training_set, &position, 0, steps);
    learner->member->progress.epoch_seconds += tm_clock() - start;
    return tm_engine_did(learner->engine, status, error);
}

static uint32_t steps_within(const struct tm_learner *learner, double seconds)
{
    const double fitting = learner->last_steps * seconds / fmax(learner->last_seconds, 1e-9);
    return (uint32_t)fmax(1, fmin(fitting, fmin((double)learner->last_steps * CALL_GROWTH, UINT32_MAX)));
}

bool tm_learner_train(struct tm_learner *learner, double seconds, bool only_to_middle, struct tm_epoch *epoch,
                      struct tm_error *error)
{
    struct tm_member *member = learner->member;
    uint32_t epoch_steps = 0;
    if (!tm_learner_epoch_steps(learner, &epoch_steps, error))
        return false;
    /* A checkpoint that --from goes on with may meet fewer rows. */
    struct tm_position position = {member->epochs, MIN(member->progress.step, epoch_steps)};
    const uint32_t end = only_to_middle ? epoch_steps / 2 : epoch_steps;
    const uint32_t steps = MIN(steps_within(learner, seconds), end > position.step ? end - position.step : 1);

    const double start = tm_clock();
    if (!tm_engine_did(learner->engine, tm_engine_train(learner->engine, learner->training_set, &position, steps, NULL),
                       error))
        return false;
    const double spent = tm_clock() - start;
    /* The few steps that were left of an epoch are mostly the cost of a call. */
    if (steps >= learner->last_steps || spent > seconds) {
        learner->last_steps = steps;
        learner->last_seconds = spent;
    }
    member->progress.epoch_seconds += spent;
    member->progress.step = position.step;
    if (position.epoch == member->epochs)
        return true;
    member->epochs = position.epoch;
    return end_epoch(learner, epoch, error);
}
