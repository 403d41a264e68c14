/* Seeded random machines, examples and states for the engine tests. Everything is a function of the dice's seed. */
#ifndef TM_TESTS_CASES_H
#define TM_TESTS_CASES_H

#include "tests/unit/kernels/oracle.h"

#include <stdio.h>

struct dice {
    uint32_t seed, rolls;
};

/* A number from `low` to `high`, both included. */
uint32_t roll(struct dice *dice, uint32_t low, uint32_t high);
bool one_in(struct dice *dice, uint32_t odds);

/* A machine, and a count of examples on which the oracle trains it in some milliseconds. */
struct tm_machine random_machine(struct dice *dice, uint32_t *count);

/*
 * Noisy copies of a few prototypes, with targets that follow them, so that clauses learn and fire. At times the
 * channels are the levels of thermometers.
 */
struct tm_examples random_examples(struct dice *dice, const struct tm_rule *rule, uint32_t count);
void examples_free(struct tm_examples *examples);

/* Gives the oracle clauses that match the examples, with automata and weights close to where they turn or stop. */
void randomize_state(struct dice *dice, struct oracle *oracle, const struct tm_examples *examples);

void print_machine(FILE *file, const struct tm_machine *machine);

#endif
