/*
 * Examples together with their targets, wherever those are: in columns, in LIBSVM's labels or in a file of their own.
 * Every pass visits the same rows in the same order, and holds out the same ones. Where targets are wanted, a few rows
 * without one are left out with a warning, and more than a fifth are an error.
 */
#ifndef TM_LIB_READ_DATASET_H
#define TM_LIB_READ_DATASET_H

#include "worker/lib/read/lot.h"
#include "worker/lib/read/reader.h"

struct tm_dataset {
    struct tm_reader *examples;
    struct tm_reader *labels; /* or NULL */
    uint32_t target_count;    /* 0 if there are no targets, or they are not wanted */
    uint32_t *target_columns; /* in `labels` if there is one, else in `examples`; TM_NONE for LIBSVM's label */
    uint32_t *sources;        /* after tm_dataset_match: the file's column for each of the encoder's, or TM_NONE */
    uint32_t group_column, weight_column; /* of the examples, which are no inputs; or TM_NONE */

    /* A split that overrides the plain one, or NULL: one for each row that is visited. */
    const bool *held;
    const uint16_t *lots;

    /* The current row. */
    bool held_out; /* it is for validation */
    uint16_t lot;

    bool target_guessed;  /* no option named it */
    bool literal_classes; /* each spelling of the target is a class, even NA */

    /* Set to leave out the rows whose class a model lacks. It fails only without memory. */
    bool (*knows)(struct tm_dataset *dataset, struct tm_cell label, bool *known);
    void *classes; /* for `knows`, and freed by `forget` */
    void (*forget)(void *classes);
    char advice[400]; /* for when there are too many such rows */

    uint64_t rows;      /* visited so far in this pass */
    bool one_hot;       /* the file of labels has a column for each class, and `label` is made from them */
    uint32_t shared[2]; /* a column of the examples that the labels have too, and its place there; or TM_NONE */

    /* Of the pass under way. The sums, of hashes, are equal if the shared columns hold the same values in any order. */
    bool labels_only;
    struct tm_run {
        uint64_t start, end, held; /* rows around the current one, and which of them the plain split holds out */
    } run;
    struct tm_pairing {
        uint64_t sums[2];
        uint64_t line; /* of the first label whose row has another value; or 0 */
    } pairing;

    /* These belong to passes.c. */
    struct tm_batch *kept;
    size_t kept_bytes;
    bool too_large_to_keep, last_pass; /* either way, rows that are not kept yet will not be */
    struct tm_threads *pool;

    const struct tm_data_options *options;
    struct tm_error *error;
};

/* Whatever it returns, the dataset must be closed. Its targets are known at once only if there is no encoder yet. */
bool tm_dataset_open(struct tm_dataset *dataset, struct tm_input examples, struct tm_input labels,
                     const struct tm_reading *reading, enum tm_test_targets wanted);
void tm_dataset_close(struct tm_dataset *dataset);

/* The columns of a file that an option lists, as an array for the caller to free. NULL on failure. */
uint32_t *tm_list_columns(struct tm_reader *file, const char *option, const char *list, uint32_t *count);

/* Whether that column, of the file that holds the targets, is one of them. */
bool tm_dataset_is_target(const struct tm_dataset *dataset, uint32_t column);

/* Whether the plain split, which goes by position alone, holds out that row (from 0) of a training file. */
bool tm_holds_out(const struct tm_data_options *options, uint32_t row);

/* A pass by hand; passes.h has the usual ones. With `targets_only`, the examples may be left unread. */
bool tm_dataset_rewind(struct tm_dataset *dataset, bool targets_only);
enum tm_next tm_dataset_next(struct tm_dataset *dataset);

/* Sets `held_out` and `lot` to those of that row, from 0. */
void tm_dataset_place(struct tm_dataset *dataset, uint32_t row);

/* The cell in a column, also of a sparse record. */
static inline struct tm_cell tm_record_column(const struct tm_record *record, uint32_t column)
{
    if (!record->columns)
        return tm_record_cell(record, column);
    for (uint32_t i = 0; i < record->count; i++)
        if (record->columns[i] == column)
            return tm_record_cell(record, i);
    return (struct tm_cell){0};
}

static inline struct tm_reader *tm_dataset_target_reader(const struct tm_dataset *dataset)
{
    return dataset->labels ? dataset->labels : dataset->examples;
}

static inline struct tm_cell tm_dataset_target(const struct tm_dataset *dataset, uint32_t target)
{
    const struct tm_record *record = &tm_dataset_target_reader(dataset)->record;
    const uint32_t column = dataset->target_columns[target];
    return column == TM_NONE ? record->label : tm_record_cell(record, column);
}

/* Whether the targets are among the examples' own columns. */
static inline bool tm_dataset_has_target_columns(const struct tm_dataset *dataset)
{
    return dataset->target_columns && dataset->target_count > 0 && !dataset->labels &&
           dataset->target_columns[0] != TM_NONE;
}

#endif
