/* Default settings, and when to stop. */
#include "worker/learn/defaults.h"

#include <math.h>

static uint32_t within(double value, double low, double high)
{
    return (uint32_t)fmin(fmax(value, low), high);
}

static uint32_t choose_batch(const struct tm_machine *machine, uint32_t rows)
{
    const bool weighted = machine->kind == TM_COALESCED || machine->max_weight > 1;
    if (machine->task == TM_REGRESS || (weighted && machine->task == TM_CLASSIFY && machine->outputs == 2))
        return within(16.0 * machine->threshold / machine->clauses, 4, 32);
    return machine->outputs >= 3 && rows >= 5000 ? 128 : 32;
}

void defaults_fill(struct tm_machine *machine, const struct tm_prepared *data, bool budget_is_set)
{
    const uint32_t rows = data->train.examples.count;
    if (machine->kind == TM_FUZZY && !machine->tolerance)
        machine->tolerance = 8;
    if (machine->kind == TM_FUZZY && !budget_is_set)
        machine->budget = 2 * machine->tolerance;
    if (!machine->clauses)
        machine->clauses = 500;
    if (machine->kind == TM_CLASSIC && !machine->max_weight)
        machine->max_weight = within(255, 1, INT32_MAX / machine->clauses - 1);
    if (!machine->threshold)
        machine->threshold = within(2.0 * machine->clauses, 1, TM_MAX_THRESHOLD);
    if (machine->specificity == 0)
        machine->specificity = 5;
    if (!machine->batch)
        machine->batch = choose_batch(machine, rows);
}

uint32_t defaults_most_epochs(const struct tm_machine *machine, uint32_t rows)
{
    (void)machine;
    return within(3e6 / rows, 30, 200);
}

static double mean_of(const json_t *curve, size_t first, size_t count)
{
    double sum = 0;
    for (size_t n = first; n < first + count; n++)
        sum += json_number_value(json_array_get(curve, n));
    return sum / (double)count;
}

/* Scores wander from epoch to epoch, so the last quarter of the run is held against the quarter before it. */
bool defaults_should_stop(const json_t *curve, uint32_t first, uint32_t rows, bool lower_is_better)
{
    const size_t epochs = json_array_size(curve), span = epochs / 4;
    if (epochs < first + within(5e4 / rows, 12, 60))
        return false;
    const double recent = mean_of(curve, epochs - span, span), earlier = mean_of(curve, epochs - 2 * span, span);
    const double error_now = lower_is_better ? recent : 1 - recent,
                 error_before = lower_is_better ? earlier : 1 - earlier;
    return error_now >= 0.995 * error_before;
}
