/* Reservoir sampling with hashed draws, and quantiles in integers, so thresholds are the same on every machine. */
#include "worker/lib/encode/sample.h"

#include "kernels/random.h"
#include "worker/lib/base/sort.h"

#include <math.h>
#include <sys/param.h>

enum { SAMPLE_KEY = 0x5a3b1e, UNIT = 256 /* the weight of one value */ };

static void widen(struct tm_sample *sample, const double *values, uint32_t count)
{
    double low = sample->seen ? sample->low : *values, high = sample->seen ? sample->high : *values;
    for (uint32_t n = 0; n < count; n++) {
        low = values[n] < low ? values[n] : low;
        high = values[n] > high ? values[n] : high;
    }
    sample->low = low;
    sample->high = high;
    for (uint32_t n = 0; n < count && !sample->fractional; n++)
        sample->fractional = fabs(values[n]) < 0x1p53 && (double)(int64_t)values[n] != values[n];
}

bool tm_sample_add_all(struct tm_sample *sample, const double *values, uint32_t count, uint32_t capacity)
{
    if (count == 0)
        return true;
    widen(sample, values, count);
    const uint32_t seen = sample->seen, fitting = MIN(count, capacity - MIN(seen, capacity));
    if (fitting > 0 && !tm_buffer_append(&sample->values, values, fitting * sizeof *values))
        return false;
    sample->seen += count;
    double *const kept = tm_sample_values(sample), passed_over[1];
    for (uint32_t n = fitting; n < count; n++) {
        const uint32_t place = tm_below(tm_hash(SAMPLE_KEY, seen + n + 1), seen + n + 1);
        double *const choices[] = {passed_over, kept + MIN(place, capacity)}; /* a branch would often go wrong */
        *choices[place < capacity] = values[n];
    }
    return true;
}

bool tm_sample_add_zeros(struct tm_sample *sample, uint32_t zeros, uint32_t capacity)
{
    if (zeros == 0)
        return true;
    /* Past an equal number, more zeros would move neither the median nor, much, a threshold. */
    const uint32_t kept = tm_sample_count(sample);
    uint64_t added = sample->seen > capacity ? (uint64_t)zeros * kept / sample->seen + 1 : zeros;
    added = added > kept + 1 ? kept + 1 : added;
    void *end = tm_buffer_extend(&sample->values, added * sizeof(double));
    if (end)
        memset(end, 0, added * sizeof(double));
    widen(sample, &(double){0}, 1);
    sample->seen += zeros;
    return end != NULL;
}

void tm_sample_sort(struct tm_sample *sample)
{
    const uint32_t count = tm_sample_count(sample);
    if (count == 0 || (sample->seen && sample->seen == sample->seen_when_sorted))
        return;
    sample->seen_when_sorted = sample->seen;
    tm_sort_numbers(sample->values.data, count);
    /* A rare extreme may have missed the sample, and would leave the column looking constant. */
    tm_sample_values(sample)[0] = sample->low;
    tm_sample_values(sample)[count - 1] = sample->high;
}

/* How many values, from `start`, are equal. */
static uint32_t run_length(const struct tm_sample *sample, uint32_t start)
{
    const double *values = tm_sample_values(sample);
    uint32_t end = start + 1;
    while (end < tm_sample_count(sample) && values[end] == values[start])
        end++;
    return end - start;
}

static uint64_t capped_weight(uint32_t run, uint64_t cap)
{
    return (uint64_t)run * UNIT < cap ? (uint64_t)run * UNIT : cap;
}

static uint64_t total_weight(const struct tm_sample *sample, uint64_t cap)
{
    uint64_t total = 0;
    for (uint32_t start = 0, run; start < tm_sample_count(sample); start += run)
        total += capped_weight(run = run_length(sample, start), cap);
    return total;
}

uint32_t tm_sample_distinct(const struct tm_sample *sample)
{
    return (uint32_t)total_weight(sample, 1);
}

uint32_t tm_sample_shifted_thresholds(const struct tm_sample *sample, uint32_t levels, int shift, double *thresholds)
{
    const uint32_t count = tm_sample_count(sample);
    if (count == 0 || levels == 0)
        return 0;
    /* A share is the weight of one interval. Capping values lowers it, which caps more, until it settles. */
    const uint64_t intervals = (uint64_t)levels + 1;
    uint64_t share = tm_sample_distinct(sample) <= intervals ? 1 : (uint64_t)count * UNIT / intervals;
    for (uint64_t before = UINT64_MAX; share > 1 && share < before - before / 64;) {
        before = share;
        share = total_weight(sample, before) / intervals;
    }

    const uint64_t first_due = share > 1 ? share * (uint64_t)(256 + shift) / 256 : share;
    uint32_t written = 0;
    uint64_t below = 0;
    for (uint32_t start = 0, run = run_length(sample, 0); start + run < count && written < levels;) {
        const uint32_t next = run_length(sample, start + run);
        below += capped_weight(run, share);
        /* Cut here unless the end of the next run is nearer to where the cut is due. */
        if (2 * below + capped_weight(next, share) > 2 * (first_due + written * share))
            thresholds[written++] = tm_sample_values(sample)[start];
        start += run;
        run = next;
    }
    return written;
}

uint32_t tm_sample_thresholds(const struct tm_sample *sample, uint32_t levels, double *thresholds)
{
    return tm_sample_shifted_thresholds(sample, levels, 0, thresholds);
}
