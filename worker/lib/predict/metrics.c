/*
 * Most figures follow from a few sums. AUC and average precision need the rows in order of their scores, so each
 * class's scores are kept, and sorted when they are asked for. So are the errors of a regression.
 */
#include "worker/lib/predict/metrics.h"

#include "worker/lib/base/sort.h"
#include "worker/lib/predict/decide.h"
#include "worker/lib/predict/loss.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define FIGURE(name, title, is_error)                                                                                  \
    {                                                                                                                  \
#name, title, offsetof(struct tm_figures, name), is_error                                                      \
    }

const struct tm_figure_kind tm_figure_kinds[] = {
    FIGURE(accuracy, "accuracy", false),
    FIGURE(balanced_accuracy, "balanced accuracy", false),
    FIGURE(micro_f1, "micro-F1", false),
    FIGURE(macro_f1, "macro-F1", false),
    FIGURE(exact_match, "exact match", false),
    FIGURE(log_loss, "log loss", true),
    FIGURE(auc, "AUC", false),
    FIGURE(average_precision, "average precision", false),
    FIGURE(rmse, "RMSE", true),
    FIGURE(mae, "MAE", true),
    FIGURE(r2, "R²", false),
    {0},
};

struct ranked {
    float weight; /* negative for a row that is not of the class */
    float score;  /* last, for tm_sort_numbers */
};

struct output {
    double actual, predicted, right;
    uint32_t rows;
    struct ranked *ranking; /* [rows of the metrics] */
};

struct tm_metrics {
    const struct tm_model *model; /* NULL for scores */
    const struct tm_target *target;
    double calibration; /* a score times this is a logit; 0 if there are no probabilities */
    uint32_t rows;
    double weight, whole_rows_right, log_loss;
    double *scores, *logits; /* [outputs]: scratch */
    uint32_t *confusion;
    struct tm_curve_point bins[TM_RELIABILITY_BINS]; /* weighted sums */

    bool ranks, sorted;
    uint32_t ranking_room;

    /* Regression, in shares of the training range, whose squares cannot overflow. */
    double squared_error, absolute_error, mean, spread;

    struct output outputs[];
};

/* Counting */

static struct tm_metrics *make(const struct tm_target *target, double calibration, struct tm_error *error)
{
    const size_t outputs = target->outputs;
    const bool confused = target->task == TM_CLASSIFY && outputs <= TM_MOST_CONFUSED_CLASSES;
    struct tm_metrics *metrics = calloc(1, sizeof *metrics + outputs * sizeof *metrics->outputs);
    if (metrics) {
        metrics->target = target;
        metrics->calibration = target->task == TM_REGRESS ? 0 : calibration;
        metrics->ranks = metrics->calibration > 0 || target->task == TM_REGRESS;
        metrics->scores = calloc(outputs, sizeof *metrics->scores);
        metrics->logits = calloc(outputs, sizeof *metrics->logits);
        metrics->confusion = confused ? calloc(outputs * outputs, sizeof *metrics->confusion) : NULL;
    }
    if (metrics && metrics->scores && metrics->logits && (metrics->confusion || !confused))
        return metrics;
    tm_metrics_free(metrics);
    tm_no_memory(error);
    return NULL;
}

struct tm_metrics *tm_metrics_new(const struct tm_model *model, struct tm_error *error)
{
    struct tm_metrics *metrics = make(tm_model_target(model), model->head.calibration, error);
    if (metrics)
        metrics->model = model;
    return metrics;
}

struct tm_metrics *tm_metrics_for_scores(const struct tm_target *target, struct tm_error *error)
{
    return make(target, 1, error);
}

static void stop_ranking(struct tm_metrics *metrics)
{
    metrics->ranks = false;
    for (uint32_t k = 0; k < metrics->target->outputs; k++) {
        free(metrics->outputs[k].ranking);
        metrics->outputs[k].ranking = NULL;
    }
}

void tm_metrics_free(struct tm_metrics *metrics)
{
    if (!metrics)
        return;
    stop_ranking(metrics);
    free(metrics->scores);
    free(metrics->logits);
    free(metrics->confusion);
    free(metrics);
}

uint64_t tm_metrics_bytes(uint32_t outputs, uint32_t rows)
{
    return 2 * MIN((uint64_t)outputs * rows, TM_MOST_RANKED_SCORES) * sizeof(struct ranked);
}

/* The first of two classes only mirrors the second. */
static uint32_t first_ranked(const struct tm_metrics *metrics)
{
    return metrics->target->task == TM_CLASSIFY && metrics->target->outputs == 2;
}

static void make_room_to_rank(struct tm_metrics *metrics)
{
    const uint32_t outputs = metrics->target->outputs, most = TM_MOST_RANKED_SCORES / (outputs - first_ranked(metrics));
    metrics->ranking_room = MIN(2 * metrics->ranking_room + 64, most);
    for (uint32_t k = first_ranked(metrics); k < outputs && metrics->ranks; k++) {
        struct ranked *more =
            metrics->rows < most ? realloc(metrics->outputs[k].ranking, metrics->ranking_room * sizeof *more) : NULL;
        if (more)
            metrics->outputs[k].ranking = more;
        else
            stop_ranking(metrics);
    }
}

static void rank(struct tm_metrics *metrics, uint32_t output, double score, bool actual, double weight)
{
    if (metrics->ranks)
        metrics->outputs[output].ranking[metrics->rows] =
            (struct ranked){.weight = (float)(actual ? weight : -weight), .score = (float)score};
}

static void add_to_bin(struct tm_metrics *metrics, double probability, bool came_true, double weight)
{
    const double place = probability * TM_RELIABILITY_BINS;
    struct tm_curve_point *bin = metrics->bins + (place < TM_RELIABILITY_BINS ? (int)place : TM_RELIABILITY_BINS - 1);
    *bin = (struct tm_curve_point){bin->x + weight * probability, bin->y + weight * came_true, bin->weight + weight};
}

/* A label, or the second of two classes. */
static void add_chance(struct tm_metrics *metrics, uint32_t output, double logit, bool actual, double weight)
{
    double pair[2] = {0, logit};
    metrics->log_loss += weight * (tm_softmax(pair, 2) - (actual ? logit : 0));
    rank(metrics, output, logit, actual, weight);
    add_to_bin(metrics, pair[1], actual, weight);
}

/* Classes are ranked by the logs of their probabilities, which stay apart where those round to 0 or 1. */
static void add_chances(struct tm_metrics *metrics, const double *scores, uint32_t actual, uint32_t predicted,
                        double weight)
{
    const uint32_t classes = metrics->target->outputs;
    for (uint32_t k = 0; k < classes; k++)
        metrics->logits[k] = (scores[k] - scores[predicted]) * metrics->calibration;
    const double log_of_sum = tm_softmax(metrics->logits, classes);
    for (uint32_t k = 0; k < classes; k++) {
        const double log_of_chance = (scores[k] - scores[predicted]) * metrics->calibration - log_of_sum;
        metrics->log_loss -= k == actual ? weight * log_of_chance : 0;
        rank(metrics, k, log_of_chance, k == actual, weight);
    }
    add_to_bin(metrics, metrics->logits[predicted], predicted == actual, weight);
}

static void count_output(struct output *output, bool actual, bool predicted, double weight)
{
    output->rows += actual;
    output->actual += actual * weight;
    output->predicted += predicted * weight;
    output->right += (actual && predicted) * weight;
}

static void add_class(struct tm_metrics *metrics, const double *scores, uint32_t actual, double weight)
{
    const uint32_t classes = metrics->target->outputs;
    uint32_t predicted = 0;
    double highest = scores[0];
    for (uint32_t k = 1; k < classes; k++) {
        predicted += (scores[k] > highest) * (k - predicted); /* a branch here is a coin toss */
        highest = MAX(highest, scores[k]);
    }
    count_output(&metrics->outputs[actual], true, predicted == actual, weight);
    count_output(&metrics->outputs[predicted], false, predicted != actual, weight);
    metrics->whole_rows_right += (predicted == actual) * weight;
    if (metrics->confusion)
        metrics->confusion[actual * classes + predicted]++;

    if (metrics->calibration > 0 && classes == 2)
        add_chance(metrics, 1, (scores[1] - scores[0]) * metrics->calibration, actual == 1, weight);
    else if (metrics->calibration > 0)
        add_chances(metrics, scores, actual, predicted, weight);
}

static void add_labels(struct tm_metrics *metrics, const double *scores, const uint32_t *labels, double weight)
{
    bool all_right = true;
    for (uint32_t k = 0; k < metrics->target->outputs; k++) {
        const bool actual = labels[k / 32] >> (k % 32) & 1, predicted = scores[k] > 0;
        count_output(&metrics->outputs[k], actual, predicted, weight);
        all_right &= actual == predicted;
        if (metrics->calibration > 0)
            add_chance(metrics, k, scores[k] * metrics->calibration, actual, weight);
    }
    metrics->whole_rows_right += all_right * weight;
}

/* The mean and the spread about it are Welford's. */
static void add_value(struct tm_metrics *metrics, double share, double value, double weight)
{
    const double actual = (value - metrics->target->low) / (metrics->target->high - metrics->target->low);
    const double error = fmin(fmax(share, 0), 1) - actual, from_mean = actual - metrics->mean;
    rank(metrics, 0, fabs(error), true, weight);
    metrics->squared_error += weight * error * error;
    metrics->absolute_error += weight * fabs(error);
    metrics->mean += weight > 0 ? weight * from_mean / metrics->weight : 0;
    metrics->spread += weight * from_mean * (actual - metrics->mean);
}

void tm_metrics_add_scores(struct tm_metrics *metrics, const struct tm_rows *rows, uint32_t row, const double *scores)
{
    const struct tm_target *target = metrics->target;
    const double weight = rows->weights ? rows->weights[row] : 1;
    if (metrics->ranks && metrics->rows == metrics->ranking_room)
        make_room_to_rank(metrics);
    metrics->weight += weight;
    metrics->sorted = false;
    if (target->task == TM_CLASSIFY)
        add_class(metrics, scores, rows->examples.targets[row], weight);
    else if (target->task == TM_MULTILABEL)
        add_labels(metrics, scores, rows->examples.targets + (size_t)row * howmany(target->outputs, 32), weight);
    else
        add_value(metrics, scores[0], rows->values[row], weight);
    metrics->rows++;
}

void tm_metrics_add(struct tm_metrics *metrics, const struct tm_rows *rows, uint32_t first, uint32_t count,
                    const int32_t *votes)
{
    const struct tm_target *target = metrics->target;
    assert(metrics->model);
    for (uint32_t row = first; row < first + count; row++, votes += target->outputs) {
        for (uint32_t k = 0; k < target->outputs; k++)
            metrics->scores[k] = target->task == TM_REGRESS ? decide_value(metrics->model, votes[k], 0, 1) : votes[k];
        tm_metrics_add_scores(metrics, rows, row, metrics->scores);
    }
}

struct tm_metrics *tm_metrics_measure(const struct tm_model *model, struct tm_scorer *scorer,
                                      const struct tm_rows *rows, struct tm_error *error)
{
    struct tm_metrics *metrics = tm_metrics_new(model, error);
    for (uint32_t first = 0, count = 0; metrics && (count = tm_scorer_chunk(scorer, first)); first += count) {
        const int32_t *votes = tm_scorer_votes(scorer, first, count, error);
        if (!votes) {
            tm_metrics_free(metrics);
            return NULL;
        }
        tm_metrics_add(metrics, rows, first, count, votes);
    }
    return metrics;
}

/* Rankings */

/* Highest first. Ties are put in one order too, so that their weights add up the same whatever the rows' order. */
static void sort_ranking(struct ranked *ranking, uint32_t count)
{
    tm_sort_numbers(ranking, count);
    for (struct ranked *low = ranking, *high = ranking + count; high - low > 1; low++) {
        const struct ranked swapped = *--high;
        *high = *low;
        *low = swapped;
    }
}

/* A cutoff that moves down a ranking, and the weights of the rows above it. */
struct sweep {
    const struct ranked *next, *end;
    double positives, negatives;
};

/* Moves past all the rows of the next score. False at the end. */
static bool lower_cutoff(struct sweep *sweep)
{
    const struct ranked *first = sweep->next;
    for (; sweep->next < sweep->end && (sweep->next == first || sweep->next->score == first->score); sweep->next++)
        *(sweep->next->weight > 0 ? &sweep->positives : &sweep->negatives) += fabsf(sweep->next->weight);
    return sweep->next > first;
}

/* Starts a sweep, and gives the one that has ended. False unless there are rows of the class and rows of others. */
static bool begin_sweep(struct tm_metrics *metrics, uint32_t output, struct sweep *sweep, struct sweep *whole)
{
    struct ranked *ranking = metrics->outputs[output].ranking;
    if (!ranking)
        return false;
    for (uint32_t k = first_ranked(metrics); k < metrics->target->outputs && !metrics->sorted; k++)
        sort_ranking(metrics->outputs[k].ranking, metrics->rows);
    metrics->sorted = true;
    *whole = *sweep = (struct sweep){.next = ranking, .end = ranking + metrics->rows};
    while (lower_cutoff(whole))
        continue;
    return whole->positives > 0 && whole->negatives > 0;
}

static void measure_rankings(struct tm_metrics *metrics, struct tm_figures *figures)
{
    double auc = 0, average_precision = 0;
    uint32_t measured = 0;
    for (uint32_t k = 0; k < metrics->target->outputs; k++) {
        struct sweep sweep, whole;
        if (!begin_sweep(metrics, k, &sweep, &whole))
            continue;
        double area = 0, precisions = 0;
        for (struct sweep last = sweep; lower_cutoff(&sweep); last = sweep) {
            area += (sweep.negatives - last.negatives) * (sweep.positives + last.positives) / 2;
            if (sweep.positives > last.positives)
                precisions +=
                    (sweep.positives - last.positives) * sweep.positives / (sweep.positives + sweep.negatives);
        }
        auc += area / whole.positives / whole.negatives;
        average_precision += precisions / whole.positives;
        measured++;
    }
    figures->auc = measured ? auc / measured : NAN;
    figures->average_precision = measured ? average_precision / measured : NAN;
}

/* The curve is 2 long, measured along the axes, and its points are spaced evenly by that. */
uint32_t tm_metrics_roc(struct tm_metrics *metrics, uint32_t output, struct tm_curve_point *points, uint32_t most)
{
    struct sweep sweep, whole;
    uint32_t count = 0;
    assert(most >= 2 && output < metrics->target->outputs);
    if (!begin_sweep(metrics, output, &sweep, &whole))
        return 0;
    points[count++] = (struct tm_curve_point){0};
    while (lower_cutoff(&sweep)) {
        const struct tm_curve_point point = {sweep.negatives / whole.negatives, sweep.positives / whole.positives,
                                             sweep.negatives + sweep.positives};
        if (sweep.next == sweep.end || (count + 1 < most && point.x + point.y >= 2.0 * count / (most - 1)))
            points[count++] = point;
    }
    return count;
}

uint32_t tm_metrics_reliability(const struct tm_metrics *metrics, struct tm_curve_point points[TM_RELIABILITY_BINS])
{
    uint32_t count = 0;
    for (const struct tm_curve_point *bin = metrics->bins; bin < metrics->bins + TM_RELIABILITY_BINS; bin++)
        if (bin->weight > 0)
            points[count++] = (struct tm_curve_point){bin->x / bin->weight, bin->y / bin->weight, bin->weight};
    return count;
}

/* Figures */

static double share(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

struct tm_rates tm_metrics_rates(const struct tm_metrics *metrics, uint32_t output)
{
    const struct output *counts = &metrics->outputs[output];
    return (struct tm_rates){share(counts->right, counts->predicted), share(counts->right, counts->actual),
                             share(2 * counts->right, counts->actual + counts->predicted), counts->rows};
}

const uint32_t *tm_metrics_confusion(const struct tm_metrics *metrics)
{
    return metrics->confusion;
}

/* Recall is averaged over the outputs that occur, and F1 over those that occur or are predicted. */
static void measure_decisions(const struct tm_metrics *metrics, struct tm_figures *figures)
{
    double recall = 0, f1 = 0, occurring = 0, named = 0, right = 0, mentions = 0;
    for (uint32_t k = 0; k < metrics->target->outputs; k++) {
        const struct output *counts = &metrics->outputs[k];
        const struct tm_rates rates = tm_metrics_rates(metrics, k);
        recall += rates.recall;
        f1 += rates.f1;
        occurring += counts->actual > 0;
        named += counts->actual > 0 || counts->predicted > 0;
        right += counts->right;
        mentions += counts->actual + counts->predicted;
    }
    figures->macro_f1 = share(f1, named);
    if (metrics->target->task == TM_CLASSIFY) {
        figures->accuracy = share(metrics->whole_rows_right, metrics->weight);
        figures->balanced_accuracy = share(recall, occurring);
    } else {
        figures->exact_match = share(metrics->whole_rows_right, metrics->weight);
        figures->micro_f1 = share(2 * right, mentions);
    }
}

/* JSON has no infinity. */
static double in_target_units(const struct tm_metrics *metrics, double error)
{
    return fmin(error * (metrics->target->high - metrics->target->low), DBL_MAX / 2);
}

/* Of n errors, one of rank (n + 1) p is exceeded with chance 1 - p at most. The kept ranks round up to preserve that.
 */
void tm_metrics_residuals(struct tm_metrics *metrics, struct tm_residuals *residuals)
{
    struct ranked *errors = metrics->outputs->ranking;
    residuals->count = 0;
    if (metrics->target->task != TM_REGRESS || !errors)
        return;
    sort_ranking(errors, metrics->rows);
    uint64_t counted = 0, rank = 0;
    for (uint32_t row = 0; row < metrics->rows; row++)
        counted += errors[row].weight > 0;
    const uint64_t kept = MIN(counted, TM_MOST_RESIDUALS);
    for (const struct ranked *error = errors + metrics->rows; residuals->count < kept;) {
        while (rank < howmany((residuals->count + 1) * (counted + 1), kept + 1))
            rank += (--error)->weight > 0;
        residuals->sizes[residuals->count++] = in_target_units(metrics, error->score);
    }
}

struct tm_figures tm_metrics_figures(struct tm_metrics *metrics)
{
    const struct tm_target *target = metrics->target;
    struct tm_figures figures = {.rows = metrics->rows};
    for (const struct tm_figure_kind *kind = tm_figure_kinds; kind->name; kind++)
        *(double *)((char *)&figures + kind->offset) = NAN;
    if (target->task == TM_REGRESS) {
        figures.rmse = in_target_units(metrics, sqrt(share(metrics->squared_error, metrics->weight)));
        figures.mae = in_target_units(metrics, share(metrics->absolute_error, metrics->weight));
        figures.r2 = metrics->spread > 0 ? 1 - metrics->squared_error / metrics->spread : NAN;
        return figures;
    }
    measure_decisions(metrics, &figures);
    measure_rankings(metrics, &figures);
    if (metrics->calibration > 0)
        figures.log_loss =
            fmax(share(metrics->log_loss, metrics->weight * (target->task == TM_MULTILABEL ? target->outputs : 1)), 0);
    return figures;
}

double tm_figure(const struct tm_figures *figures, const char *name)
{
    for (const struct tm_figure_kind *kind = tm_figure_kinds; kind->name; kind++)
        if (strcmp(kind->name, name) == 0)
            return *(const double *)((const char *)figures + kind->offset);
    return NAN;
}

/* R squared has no value where every target is the same, and is then null, as scripts look for it. */
json_t *tm_figures_to_json(const struct tm_figures *figures)
{
    json_t *object = json_object();
    for (const struct tm_figure_kind *kind = tm_figure_kinds; kind->name; kind++)
        if (isfinite(tm_figure(figures, kind->name)))
            json_object_set_new(object, kind->name, json_real(tm_figure(figures, kind->name)));
    if (!isnan(figures->rmse) && !isfinite(figures->r2))
        json_object_set_new(object, "r2", json_null());
    return object;
}

json_t *tm_metrics_outputs_to_json(const struct tm_metrics *metrics)
{
    json_t *list = json_array();
    for (uint32_t k = 0; k < metrics->target->outputs; k++) {
        const struct tm_rates rates = tm_metrics_rates(metrics, k);
        json_array_append_new(list, json_pack("{ss sf sf sf sI}", "name", metrics->target->names[k], "precision",
                                              rates.precision, "recall", rates.recall, "f1", rates.f1, "rows",
                                              (json_int_t)rates.rows));
    }
    return list;
}

json_t *tm_metrics_confusion_to_json(const struct tm_metrics *metrics)
{
    const uint32_t classes = metrics->target->outputs;
    json_t *matrix = json_array();
    for (uint32_t actual = 0; actual < classes; actual++) {
        json_t *row = json_array();
        for (uint32_t predicted = 0; predicted < classes; predicted++)
            json_array_append_new(row, json_integer(metrics->confusion[actual * classes + predicted]));
        json_array_append_new(matrix, row);
    }
    return matrix;
}
