/* A bounded, repeatable sample of a stream of numbers, and the thresholds that divide it. All zeros is an empty one. */
#ifndef TM_LIB_ENCODE_SAMPLE_H
#define TM_LIB_ENCODE_SAMPLE_H

#include "worker/lib/base/buffer.h"

#include <stdint.h>

struct tm_sample {
    struct tm_buffer values;
    uint32_t seen, seen_when_sorted;
    bool fractional; /* like `low` and `high`, true of all that were seen */
    double low, high;
};

/* Keeps every value up to `capacity`, and from then on a uniform choice of that many. False without memory. */
bool tm_sample_add_all(struct tm_sample *sample, const double *values, uint32_t count, uint32_t capacity);

static inline bool tm_sample_add(struct tm_sample *sample, double value, uint32_t capacity)
{
    return tm_sample_add_all(sample, &value, 1, capacity);
}

/* Accounts for the zeros that a sparse file leaves out. The sample may double. */
bool tm_sample_add_zeros(struct tm_sample *sample, uint32_t zeros, uint32_t capacity);

/* Ends the adding; what follows needs it. */
void tm_sample_sort(struct tm_sample *sample);
uint32_t tm_sample_distinct(const struct tm_sample *sample);

/*
 * Writes at most `levels` ascending thresholds, each a value that was seen and below the largest, and returns how many.
 * They are quantiles, except that no value counts for more than one share: a column that is mostly 0 still spends its
 * thresholds on the rest.
 */
uint32_t tm_sample_thresholds(const struct tm_sample *sample, uint32_t levels, double *thresholds);

/* The same, with each moved by `shift` / 256 of the step between two, from -128 to 127. */
uint32_t tm_sample_shifted_thresholds(const struct tm_sample *sample, uint32_t levels, int shift, double *thresholds);

static inline uint32_t tm_sample_count(const struct tm_sample *sample)
{
    return (uint32_t)(sample->values.size / sizeof(double));
}

static inline double *tm_sample_values(const struct tm_sample *sample)
{
    return sample->values.data;
}

#endif
