/* What one pass learns about a column, in bounded memory. All zeros is an empty profile. */
#ifndef TM_LIB_ENCODE_PROFILE_H
#define TM_LIB_ENCODE_PROFILE_H

#include "worker/lib/encode/sample.h"
#include "worker/lib/read/reader.h"

/* What is asked of a column before it is read. */
enum tm_request { TM_ANY_KIND, TM_AS_TARGET, TM_AS_IGNORED, TM_AS_CATEGORY, TM_AS_TEXT };

/* The part of a profile that a column of plain numbers never needs. */
struct tm_word_profile {
    struct tm_sample dates;
    struct tm_dictionary spellings; /* of training cells that are not numbers, with their counts */
    uint32_t uncounted;             /* training cells that found the dictionary full */
    uint64_t words;
    uint32_t figures;  /* cells that begin with a digit, and are neither number nor date */
    uint64_t odd_line; /* the first cell that is neither number nor date */
    char odd_text[64];

    /* Cells such as "12 EUR", "3 days" and "inf" are numbers among numbers and words among words. */
    struct {
        uint32_t count, infinities[2]; /* of training cells: negative, positive */
        struct tm_sample sample;       /* of the finite ones */
        const char *unit;
        bool mixed; /* units */
        uint64_t line;
        char text[64];
    } undecided;
};

/* Counts, which decide a column's kind, cover all rows. Whatever is fitted comes from training rows alone. */
struct tm_profile {
    enum tm_request request;
    uint32_t numbers, dates, others, missing;
    uint32_t counted; /* numbers that are their row's, from 0 or from 1 */
    bool missing_in_training, placeholder_in_training, beyond_bits;
    struct tm_sample sample; /* of the numbers */
    struct tm_word_profile *text;
    char apart[64]; /* from the next, which another thread may be filling */
};

struct tm_profile_budget {
    uint32_t values; /* in a sample */
    size_t bytes;    /* in a dictionary */
};

struct tm_profile_budget tm_profile_budget(uint32_t columns);

/* Adds a cell of the reader's current record. */
bool tm_profile_add(struct tm_profile *profile, const struct tm_reader *reader, uint32_t column, struct tm_cell cell,
                    bool training, const struct tm_profile_budget *budget);

/* The same for a run of finite numbers, but for `counted`. False without memory. */
bool tm_profile_add_numbers(struct tm_profile *profile, const double *numbers, uint32_t count, bool training,
                            const struct tm_profile_budget *budget);

/* Ends the adding: decides what was undecided, and sorts the sample. */
bool tm_profile_settle(struct tm_profile *profile, const struct tm_reader *reader, uint32_t column);
void tm_profile_free(struct tm_profile *profile);

/* Whether the cells that are not numbers (or not dates) are few enough to be mistakes. It must be settled. */
bool tm_profile_has_strays(const struct tm_profile *profile);

/* Fails, naming the first stray cell; `advice` ends the message. */
bool tm_profile_refuse_stray(const struct tm_profile *profile, const struct tm_reader *reader, uint32_t column,
                             const char *advice);

#endif
