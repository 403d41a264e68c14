/*
 * How many of a column's ascending thresholds lie below a value. The steps of a binary search wait for each other, or
 * else are mispredicted half the time. So every eighth threshold is also listed as a mark, and the search counts the
 * marks, and then the eight thresholds after the last that it passed, two at a time.
 */
#ifndef TM_LIB_ENCODE_LADDER_H
#define TM_LIB_ENCODE_LADDER_H

#include <math.h>
#include <stdint.h>
#include <sys/param.h>

enum { TM_MARK_STEP = 8 };

/* `marks` needs no more room than the thresholds. */
static inline void tm_mark_thresholds(const double *thresholds, uint32_t count, double *marks)
{
    for (uint32_t n = 0; n < count; n++)
        marks[n] = n < count / TM_MARK_STEP ? thresholds[TM_MARK_STEP * (n + 1) - 1] : INFINITY;
}

/* Reads on to a multiple of four. */
static inline uint32_t tm_count_fours_below(const double *numbers, uint32_t count, double value)
{
    typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
    typedef int64_t counts __attribute__((vector_size(16)));
    counts below = {0};
    for (const pair *at = (const pair *)numbers; at < (const pair *)(numbers + count); at += 2)
        below -= (counts)(at[0] < value) + (counts)(at[1] < value);
    return (uint32_t)(below[0] + below[1]);
}

/* The second step, once it is known how many marks are below the value. */
static inline uint32_t tm_count_past_marks(const double *thresholds, uint32_t count, uint32_t marks, double value)
{
    if (count >= TM_MARK_STEP) {
        const uint32_t start = MIN(marks * TM_MARK_STEP, count - TM_MARK_STEP);
        return start + tm_count_fours_below(thresholds + start, TM_MARK_STEP, value);
    }
    uint32_t below = 0;
    for (uint32_t n = 0; n < count; n++)
        below += thresholds[n] < value;
    return below;
}

static inline uint32_t tm_count_below(const double *thresholds, const double *marks, uint32_t count, double value)
{
    return tm_count_past_marks(thresholds, count, tm_count_fours_below(marks, count / TM_MARK_STEP, value), value);
}

#endif
