/* The rules that fire on one example, and the input bits that they rest on. */
#ifndef TM_WORKER_EXPLAIN_EVIDENCE_H
#define TM_WORKER_EXPLAIN_EVIDENCE_H

#include "worker/explain/rulebook.h"

struct firing {
    const struct rule *rule;
    uint32_t output;      /* above 0 */
    uint32_t row, column; /* of the first patch that gives it */
    int64_t lead;         /* what it adds to the vote in question, less what it adds to the rival's */
};

struct evidence {
    const struct rulebook *book;
    const uint32_t *bits;
    int32_t *votes; /* [outputs] */
    uint32_t count;
    struct firing *firings;

    /* Set by evidence_weigh. */
    uint32_t output, rival; /* the rival may be NO_OUTPUT */
    double *credit;         /* [input_bits]: each firing's lead, split over the met conditions by strictness */
};

void evidence_open(struct evidence *evidence, const struct rulebook *book, const uint32_t *bits, struct pulse *pulse);
void evidence_close(struct evidence *evidence);

/* Sorts the firings by their lead, largest first, and shares it out. */
void evidence_weigh(struct evidence *evidence, uint32_t output, uint32_t rival);

/*
 * After evidence_weigh: what the lead would lose without each word that is present, as credit_by_word lists it. A word
 * mostly acts by silencing rules, which the credit of the rules that fired cannot show.
 */
json_t *evidence_words(const struct evidence *evidence);

static inline bool bit_is_set(const uint32_t *bits, uint32_t bit)
{
    return bits[bit / 32] >> bit % 32 & 1;
}

/* A row of like values has a column for each, and an image has none. */
uint32_t count_columns(const struct tm_encoder *encoder);
uint32_t column_of_bit(const struct tm_encoder *encoder, uint32_t bit);

/* Both sum `credit` into a new array of {"name", "votes", "share"}, largest first, whose shares' sizes add up to 1. */
json_t *credit_by_column(const struct rulebook *book, const double *credit);
json_t *credit_by_word(const struct rulebook *book, const double *credit);

/* [height][width], for free(). */
double *credit_by_pixel(const struct rulebook *book, const double *credit);

#endif
