/* Prediction. Threads take a tile of examples at a time, and run every clause over it. */
#include "kernels/cpu/core.h"

#include <string.h>

enum { FEW_OUTPUTS = 4 }; /* up to here a vector holds one output of many examples; beyond, the other way round */

struct scoring {
    const struct tm_set *set;
    uint32_t first;
    const int32_t *table;
    int32_t *votes;
    uint8_t *outputs;
};

static const struct batch *take_tile(struct worker *worker, const struct scoring *scoring, struct range tile)
{
    const struct cpu *cpu = worker->cpu;
    const struct tm_examples *examples = &scoring->set->examples;
    struct batch *batch = worker->batches;
    worker->kernel = "score";
    batch->count = tile.end - tile.first;
    memset(batch->viewed, 0, sizeof batch->viewed);
    for (uint32_t n = 0; n < batch->count; n++) {
        const size_t example = checked(worker, "examples", scoring->first + tile.first + n, examples->count);
        batch->inputs[n] = examples->inputs + example * cpu->rule.shape.input_words;
    }
    cpu->path->lay_out_tile(worker, batch, 0);
    return batch;
}

/* Counts the votes of some clauses for `poll.width` outputs, into the first columns of votes[count][outputs]. */
static void count_votes(struct worker *worker, const struct batch *batch, struct poll poll, int32_t *votes)
{
    const struct cpu *cpu = worker->cpu;
    const bool few = poll.width <= FEW_OUTPUTS;
    const size_t example_pitch = few ? 1 : cpu->layout.output_pitch, output_pitch = few ? TILE : 1;
    poll.tally = few ? TALLY_BY_OUTPUT : TALLY_BY_EXAMPLE;
    poll.votes = worker->votes;
    memset(poll.votes, 0, TILE * (few ? poll.width : example_pitch) * sizeof *poll.votes);
    cpu->path->vote(worker, batch, 0, &poll);
    for (size_t n = 0; n < batch->count; n++)
        for (size_t output = 0; output < poll.width; output++)
            votes[n * cpu->rule.machine.outputs + output] = poll.votes[n * example_pitch + output * output_pitch];
}

static void score_tile(struct worker *worker, struct range tile, const void *context)
{
    const struct scoring *scoring = context;
    const struct tm_rule *rule = &worker->cpu->rule;
    const struct batch *batch = take_tile(worker, scoring, tile);
    int32_t *votes = scoring->votes + (size_t)tile.first * rule->machine.outputs;
    if (scoring->table) {
        const struct poll poll = {
            .clauses = {0, rule->shape.all_clauses}, .weights = scoring->table, .width = rule->machine.outputs};
        count_votes(worker, batch, poll, votes);
        return;
    }
    for (uint32_t bank = 0; bank < rule->shape.banks; bank++) {
        const struct poll poll = {.clauses = {bank * rule->machine.clauses, (bank + 1) * rule->machine.clauses},
                                  .weights = worker->cpu->weights,
                                  .width = rule->shape.weights_per_clause};
        count_votes(worker, batch, poll, votes + bank);
    }
}

static void output_tile(struct worker *worker, struct range tile, const void *context)
{
    const struct scoring *scoring = context;
    const uint32_t all_clauses = worker->cpu->rule.shape.all_clauses;
    const struct batch *batch = take_tile(worker, scoring, tile);
    const struct poll poll = {.clauses = {0, all_clauses},
                              .tally = TALLY_NOTHING,
                              .outputs = scoring->outputs + (size_t)tile.first * all_clauses};
    memset(poll.outputs, 0, (size_t)batch->count * all_clauses);
    worker->cpu->path->vote(worker, batch, 0, &poll);
}

static void for_each_tile(struct cpu *cpu, uint32_t count, void (*job)(struct worker *, struct range, const void *),
                          const struct scoring *scoring)
{
    tm_cpu_for_each(cpu, count, TILE, cpu->rule.shape.all_clauses * tm_cpu_vote_cycles(cpu, count), job, scoring);
}

void tm_cpu_score(struct cpu *cpu, const struct tm_set *set, struct range examples, const int32_t *table,
                  int32_t *votes) // NOLINT(readability-non-const-parameter): written through `scoring`
{
    const struct scoring scoring = {.set = set, .first = examples.first, .table = table, .votes = votes};
    for_each_tile(cpu, examples.end - examples.first, score_tile, &scoring);
}

void tm_cpu_clause_outputs(struct cpu *cpu, const struct tm_set *set, struct range examples,
                           uint8_t *outputs) // NOLINT(readability-non-const-parameter): written through `scoring`
{
    const struct scoring scoring = {.set = set, .first = examples.first, .outputs = outputs};
    for_each_tile(cpu, examples.end - examples.first, output_tile, &scoring);
}
