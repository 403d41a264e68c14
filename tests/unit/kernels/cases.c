/*
 * The oracle is slow, so a case cannot be large in every way at once. Each stretches one thing past the sizes at which
 * the engines change their ways (a word, a vector, a block), and shrinks the others until the oracle can afford it.
 */
#include "tests/unit/kernels/cases.h"

#include <stdlib.h>

enum { AFFORDABLE_WORK = 3000000, PROTOTYPES = 5 };

enum stretch { NOTHING, FEATURES, CLAUSES, OUTPUTS, BATCH, IMAGE, STRETCHES };

#define PICK(dice, ...)                                                                                                \
    ((const uint32_t[]){__VA_ARGS__}[roll(dice, 0, sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t) - 1)])

uint32_t roll(struct dice *dice, uint32_t low, uint32_t high)
{
    return low + tm_below(tm_hash(tm_hash(dice->seed, 1), dice->rolls++), high - low + 1);
}

bool one_in(struct dice *dice, uint32_t odds)
{
    return roll(dice, 1, odds) == 1;
}

static uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static void choose_flat_input(struct dice *dice, enum stretch stretch, struct tm_machine *machine)
{
    if (stretch == FEATURES) {
        machine->width = PICK(dice, 255, 257, 512, 513, 784, 1024, 1025, 1537, 2048, 2500, 3100, 4097, 5121, 20000);
    } else if (one_in(dice, 2)) {
        machine->width = PICK(dice, 1, 2, 12, 31, 32, 33, 63, 64, 65, 128, 129);
    } else {
        machine->height = roll(dice, 1, 9);
        machine->width = roll(dice, 1, 12);
        machine->channels = roll(dice, 1, 2);
    }
}

static void choose_image(struct dice *dice, enum stretch stretch, struct tm_machine *machine)
{
    machine->channels = PICK(dice, 1, 1, 2, 3);
    machine->stride = PICK(dice, 1, 1, 1, 1, 2, 3, 5);
    if (stretch == FEATURES) {
        machine->channels = PICK(dice, 1, 3, 8, 24);
        machine->patch_height = roll(dice, 4, 12);
        machine->patch_width = PICK(dice, 5, 10, 31, 32, 33, 70);
        machine->height = machine->patch_height + roll(dice, 0, 3);
        machine->width = machine->patch_width + roll(dice, 0, 3);
        return;
    }
    machine->height = stretch == IMAGE ? PICK(dice, 1, 1, 3, 17, 28, 32, 33, 41, 70) : roll(dice, 1, 9);
    machine->width = stretch == IMAGE ? PICK(dice, 2, 16, 28, 31, 32, 33, 41, 64, 65, 75, 140) : roll(dice, 1, 11);
    if (stretch == IMAGE && machine->height == 1)
        machine->width *= roll(dice, 1, 8);
    const bool one_patch = one_in(dice, 12);
    machine->patch_height = one_patch ? machine->height : roll(dice, 1, smaller(machine->height, 10));
    machine->patch_width = one_patch ? machine->width : roll(dice, 1, smaller(machine->width, 10));
}

static void choose_options(struct dice *dice, struct tm_machine *machine)
{
    machine->position = !one_in(dice, 4);
    machine->negated = !one_in(dice, 4);
    machine->threshold = PICK(dice, 1, 2, 5, 15, 15, 40, 100, 800, TM_MAX_THRESHOLD);
    machine->specificity = PICK(dice, 10, 15, 20, 39, 39, 50, 100, 100, 270, 4000) / 10.0;
    machine->max_weight = PICK(dice, 1, 1, 2, 16, 255, 100000);
    machine->budget = one_in(dice, 3) ? PICK(dice, 1, 2, 4, 8, 32, 150) : 0;
    machine->tolerance = PICK(dice, 1, 2, 3, 4, 8, 16, 33, 75, 255, 257, 800);
    machine->cap_tolerance = machine->kind == TM_FUZZY && one_in(dice, 2);
    machine->include_from = machine->kind == TM_FUZZY ? PICK(dice, 0, 0, 0, 129, 173, 128, 230, 240, 255) : 0;
    machine->boost = machine->kind == TM_FUZZY || !one_in(dice, 3);
    machine->drop_clause = one_in(dice, 4) ? PICK(dice, 10, 25, 50, 90) / 100.0 : 0;
    machine->negatives = machine->task == TM_MULTILABEL ? PICK(dice, 0, 0, 1, 5, 10, 40) / 10.0 : 0;
    machine->focused_negatives = machine->kind == TM_COALESCED && machine->task == TM_CLASSIFY && one_in(dice, 2);
    machine->balance = machine->task == TM_CLASSIFY && one_in(dice, 4);
    machine->seed = roll(dice, 0, UINT32_MAX - 1);
}

static uint64_t oracle_work(const struct tm_machine *machine, uint32_t count)
{
    struct tm_shape shape;
    (void)tm_machine_check(machine, &shape, NULL, 0);
    const uint64_t misses = machine->kind == TM_FUZZY ? smaller(machine->tolerance, shape.literals) : 1;
    const uint64_t evaluation = 20 + (uint64_t)shape.patch_rows * shape.patch_columns * (4 + 2 * misses);
    const uint64_t lesson = evaluation + shape.literals + shape.weights_per_clause;
    return (uint64_t)count * machine->clauses * (shape.lessons_per_example * lesson + shape.banks * evaluation / 2) +
           shape.automata;
}

static void shrink(enum stretch stretch, struct tm_machine *machine, uint32_t *count)
{
    const uint32_t fewest_examples = stretch == BATCH ? machine->batch * 2 : 12;
    const uint32_t fewest_clauses = stretch == CLAUSES ? machine->clauses : 3;
    while (oracle_work(machine, *count) > AFFORDABLE_WORK) {
        if (*count > fewest_examples && (*count > 4 * machine->clauses || machine->clauses <= fewest_clauses))
            *count = *count * 3 / 4;
        else if (machine->clauses > fewest_clauses)
            machine->clauses = machine->clauses * 3 / 4;
        else
            break;
    }
}

struct tm_machine random_machine(struct dice *dice, uint32_t *count)
{
    const enum stretch stretch = roll(dice, 0, STRETCHES - 1);
    struct tm_machine machine = {.height = 1, .width = 1, .channels = 1, .stride = 1};
    machine.kind = PICK(dice, TM_CLASSIC, TM_CLASSIC, TM_COALESCED, TM_FUZZY);
    machine.task = PICK(dice, TM_CLASSIFY, TM_CLASSIFY, TM_CLASSIFY, TM_MULTILABEL, TM_REGRESS);
    if (machine.kind == TM_COALESCED && machine.task == TM_REGRESS)
        machine.task = TM_MULTILABEL;

    machine.outputs = stretch == OUTPUTS ? PICK(dice, 10, 31, 32, 33, 65, 301, 1000) : roll(dice, 1, 4);
    if (machine.task == TM_REGRESS)
        machine.outputs = 1;
    if (machine.task == TM_CLASSIFY && machine.outputs == 1)
        machine.outputs = 2;
    machine.clauses = stretch == CLAUSES ? PICK(dice, 64, 65, 129, 257, 600, 1025, 2500) : roll(dice, 1, 40);
    machine.batch = stretch == BATCH ? PICK(dice, 64, 65, 127, 128, 128, 129, 256, 300, 513, TM_MAX_BATCH)
                                     : PICK(dice, 1, 1, 2, 4, 7, 16, 31, 32, 33, 128);
    if (stretch == IMAGE || one_in(dice, 3))
        choose_image(dice, stretch, &machine);
    else
        choose_flat_input(dice, stretch, &machine);
    choose_options(dice, &machine);

    *count = roll(dice, 1, 200);
    if (stretch == BATCH)
        *count += 3 * machine.batch;
    shrink(stretch, &machine, count);
    return machine;
}

static void set_bit(uint32_t *words, uint32_t index, bool value)
{
    words[index / 32] |= (uint32_t)value << (index % 32);
}

static void choose_target(struct dice *dice, const struct tm_machine *machine, uint32_t prototype, uint32_t *target)
{
    const uint32_t largest = machine->task == TM_REGRESS ? machine->threshold : machine->outputs - 1;
    if (machine->task != TM_MULTILABEL) {
        *target = one_in(dice, 4) ? roll(dice, 0, largest) : largest * prototype / (PROTOTYPES - 1);
        return;
    }
    for (uint32_t label = 0; label < machine->outputs; label++)
        set_bit(target, label, (tm_hash(prototype + 1, label) % 3 == 0) != one_in(dice, 10));
}

struct tm_examples random_examples(struct dice *dice, const struct tm_rule *rule, uint32_t count)
{
    const struct tm_shape *shape = &rule->shape;
    uint32_t *inputs = must_allocate((size_t)count * shape->input_words, sizeof *inputs);
    uint32_t *targets = must_allocate((size_t)count * shape->target_words, sizeof *targets);
    const uint32_t key = roll(dice, 0, INT32_MAX), sparseness = PICK(dice, 2, 2, 3, 10);
    const uint32_t flip_odds = one_in(dice, 2) ? shape->input_bits + 1 : PICK(dice, 4, 20);
    const uint32_t area = rule->machine.height * rule->machine.width, levels = PICK(dice, 1, 1, 2, 8);

    for (size_t n = 0; n < count; n++) {
        /* The smaller of two rolls, so that the classes are uneven. */
        const uint32_t first = roll(dice, 0, PROTOTYPES - 1), prototype = smaller(first, roll(dice, 0, PROTOTYPES));
        uint32_t *input = inputs + n * shape->input_words;
        for (uint32_t index = shape->input_bits; index-- > 0;) {
            const uint32_t above = index + area;
            const bool implied =
                above < shape->input_bits && above / area % levels && input[above / 32] >> above % 32 & 1;
            const bool drawn = (tm_hash(tm_hash(key, prototype), index) % sparseness == 0) != one_in(dice, flip_odds);
            set_bit(input, index, drawn || implied);
        }
        choose_target(dice, &rule->machine, prototype, targets + n * shape->target_words);
    }
    return (struct tm_examples){.count = count, .inputs = inputs, .targets = targets};
}

void examples_free(struct tm_examples *examples)
{
    free((void *)examples->inputs);
    free((void *)examples->targets);
}

static void randomize_clause(struct dice *dice, const struct oracle *oracle, const struct tm_examples *examples,
                             uint8_t *automata)
{
    const struct tm_shape *shape = &oracle->rule.shape;
    const uint32_t *input = examples->inputs + (size_t)roll(dice, 0, examples->count - 1) * shape->input_words;
    const uint32_t patch = roll(dice, 0, shape->patch_rows * shape->patch_columns - 1);
    const uint32_t from = tm_include_from(&oracle->rule.machine);
    const bool settled = one_in(dice, 2), contradictory = one_in(dice, 8);

    for (uint32_t literal = 0; literal < shape->literals; literal++)
        automata[literal] = settled ? PICK(dice, 0, 0, 1, 2, 16, 63, 64, 100) % from
                                    : (from - 1) - smaller(from - 1, PICK(dice, 255, 126, 31, 2, 1, 0));
    for (uint32_t left = PICK(dice, 0, 1, 2, 4, 8, 16, 40, 600); left > 0; left--) {
        const uint32_t literal = roll(dice, 0, shape->literals - 1);
        if (contradictory || oracle_literal(oracle, input, patch, literal))
            automata[literal] = smaller(255, from + PICK(dice, 0, 0, 1, 2, 64, 126, 255, 255));
    }
}

void randomize_state(struct dice *dice, struct oracle *oracle, const struct tm_examples *examples)
{
    const struct tm_rule *rule = &oracle->rule;
    for (size_t clause = 0; clause < rule->shape.all_clauses; clause++)
        randomize_clause(dice, oracle, examples, oracle->state.automata + clause * rule->shape.literals);

    const uint32_t limit = (uint32_t)rule->weight_limit, heavy_odds = one_in(dice, 4) ? 3 : UINT32_MAX;
    for (uint64_t n = 0; n < rule->shape.weights; n++) {
        const uint32_t lightest = rule->machine.kind != TM_COALESCED;
        const uint32_t size = one_in(dice, heavy_odds) ? limit : roll(dice, lightest, smaller(limit, 3));
        oracle->state.weights[n] *= (int32_t)size;
    }
}

void print_machine(FILE *file, const struct tm_machine *m)
{
    static const char *const kinds[] = {"classic", "coalesced", "fuzzy"};
    static const char *const tasks[] = {"classify", "multilabel", "regress"};
    (void)fprintf(file,
                  "  %s %s, outputs %u, clauses %u, batch %u, seed %u\n"
                  "  input %ux%ux%u, patch %ux%u, stride %u, position %d, negated %d\n"
                  "  T %u, s %g, max weight %u, budget %u, tolerance %u, boost %d, drop %g, q %g, focused %d, "
                  "balance %d, cap %d, include from %u\n",
                  kinds[m->kind], tasks[m->task], m->outputs, m->clauses, m->batch, m->seed, m->height, m->width,
                  m->channels, m->patch_height, m->patch_width, m->stride, m->position, m->negated, m->threshold,
                  m->specificity, m->max_weight, m->budget, m->tolerance, m->boost, m->drop_clause, m->negatives,
                  m->focused_negatives, m->balance, m->cap_tolerance, m->include_from);
}
