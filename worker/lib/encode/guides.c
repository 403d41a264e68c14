/*
 * Bins the numbers of up to MOST_ROWS rows, and notes their targets and where the split put them. Memory
 * is bounded: a wide table gives fewer rows, and one too wide for LEAST_ROWS gets no guides.
 */
#include "worker/lib/encode/guides.h"

#include "kernels/random.h"
#include "kernels/threads.h"
#include "worker/lib/encode/ladder.h"
#include "worker/lib/read/passes.h"

#include <math.h>
#include <sys/param.h>

enum { MOST_ROWS = 1 << 17, LEAST_ROWS = 2048, MOST_BINS = 32 << 20, CHOICE_KEY = 0x6d1de };

struct tm_guided_column {
    uint32_t candidate_count;
    double candidates[TM_GUIDE_CANDIDATES], marks[TM_GUIDE_CANDIDATES], far_marks[TM_GUIDE_CANDIDATES / TM_MARK_STEP];
    uint16_t bins[];
};

struct gathering {
    struct tm_guides *guides;
    struct tm_target_coder coder;
    uint32_t *target_words;
    uint32_t room, rows, seen;
    struct tm_dataset *dataset;
    const struct tm_encoder *surveyed;
    const struct tm_profile *profiles;
    bool *wanted;            /* [rows] */
    struct tm_buffer chosen; /* those rows of the batch that follow the guides' `count` */
    uint32_t shares;
};

/* The marks of so many candidates are many too, and have their own. */
static uint16_t bin_of(const struct tm_guided_column *column, double value)
{
    const uint32_t count = column->candidate_count;
    const uint32_t marks = tm_count_below(column->marks, column->far_marks, count / TM_MARK_STEP, value);
    return (uint16_t)tm_count_past_marks(column->candidates, count, marks, value);
}

static bool read_target(struct gathering *gathering, struct tm_dataset *dataset, struct tm_guide_row *row)
{
    const struct tm_target *target = gathering->coder.target;
    const uint32_t *words = gathering->target_words;
    double value = 0;
    if (!tm_target_encode(&gathering->coder, dataset, gathering->target_words, &value))
        return false;
    *row = (struct tm_guide_row){
        .places = target->task == TM_REGRESS, .amount = 1, .lot = dataset->lot, .held_out = dataset->held_out};
    if (target->task == TM_REGRESS)
        row->amount = (float)((value - target->low) / (target->high - target->low));
    else if (target->task == TM_CLASSIFY)
        row->places = UINT64_C(1) << words[0] % TM_GUIDE_OUTPUTS;
    for (uint32_t word = 0; target->task == TM_MULTILABEL && word < tm_target_words(target); word++)
        row->places |= (uint64_t)words[word] << word % 2 * 32;
    return true;
}

static void bin_row(const struct tm_guides *guides, const struct tm_reader *file, uint32_t row)
{
    for (uint32_t i = 0; i < file->record.count; i++) {
        struct tm_guided_column *column = guides->columns[file->record.columns ? file->record.columns[i] : i];
        double value;
        if (column)
            column->bins[row] =
                tm_cell_amount(tm_record_cell(&file->record, i), file->decimal_comma, &value) && !isnan(value)
                    ? bin_of(column, value)
                    : TM_GUIDE_MISSING;
    }
}

/* Each task bins its share of the chosen rows, and one more reads all their targets. */
static bool gather_share(struct tm_cursor *cursor, size_t task, void *context)
{
    struct gathering *gathering = context;
    const struct tm_guides *guides = gathering->guides;
    const uint32_t *chosen = gathering->chosen.data, count = (uint32_t)(gathering->chosen.size / sizeof *chosen);
    const bool targets = task == gathering->shares;
    const uint32_t end = targets ? count : tm_share(count, task + 1, gathering->shares);
    for (uint32_t n = targets ? 0 : tm_share(count, task, gathering->shares); n < end; n++) {
        struct tm_dataset *dataset = tm_cursor_move(cursor, chosen[n]);
        if (!targets)
            bin_row(guides, dataset->examples, guides->count + n);
        else if (!read_target(gathering, dataset, &guides->rows[guides->count + n]))
            return false;
    }
    return true;
}

static bool gather_batch(struct tm_batches *batches, uint32_t rows, void *context)
{
    struct gathering *gathering = context;
    gathering->chosen.size = 0;
    for (uint32_t row = 0; row < rows; row++)
        if (gathering->seen < gathering->rows && gathering->wanted[gathering->seen++] &&
            !tm_buffer_append(&gathering->chosen, &row, sizeof row))
            return tm_no_memory(gathering->dataset->error);
    const bool ok = tm_batch_spread(batches, gathering->shares + 1, gather_share, gathering);
    gathering->guides->count += (uint32_t)(gathering->chosen.size / sizeof rows);
    return ok;
}

/* Every row starts as a zero, which is what a sparse one holds where it says nothing. */
static struct tm_guided_column *open_column(const struct tm_sample *sample, uint32_t rows)
{
    struct tm_guided_column *column = calloc(1, sizeof *column + rows * sizeof *column->bins);
    if (!column)
        return NULL;
    column->candidate_count = tm_sample_thresholds(sample, TM_GUIDE_CANDIDATES, column->candidates);
    tm_mark_thresholds(column->candidates, column->candidate_count, column->marks);
    tm_mark_thresholds(column->marks, column->candidate_count / TM_MARK_STEP, column->far_marks);
    const uint16_t zero = bin_of(column, 0);
    for (uint32_t row = 0; row < rows; row++)
        column->bins[row] = zero;
    return column;
}

/* The first tasks each choose among a share of the rows, and the others open a column. */
static void get_ready(void *context, size_t task, unsigned place)
{
    const struct gathering *gathering = context;
    const uint32_t rows = gathering->rows, shares = gathering->shares;
    (void)place;
    if (task < shares) {
        for (uint32_t row = tm_share(rows, task, shares), end = tm_share(rows, task + 1, shares); row < end; row++)
            gathering->wanted[row] = tm_permute(CHOICE_KEY, row, rows) < gathering->room;
    } else if (gathering->surveyed->columns[task - shares].kind == TM_COLUMN_NUMBER) {
        gathering->guides->columns[task - shares] =
            open_column(&gathering->profiles[task - shares].sample, gathering->room);
    }
}

bool tm_guides_gather(struct tm_guides *guides, struct tm_dataset *dataset, const struct tm_encoder *surveyed,
                      const struct tm_profile *profiles, uint32_t rows)
{
    uint32_t numbers = 0;
    for (uint32_t i = 0; i < surveyed->column_count; i++)
        numbers += surveyed->columns[i].kind == TM_COLUMN_NUMBER;
    if (numbers == 0 || MOST_BINS / numbers < LEAST_ROWS)
        return true;
    struct gathering gathering = {.guides = guides,
                                  .coder.target = &surveyed->target,
                                  .target_words = calloc(tm_target_words(&surveyed->target), sizeof(uint32_t)),
                                  .room = MIN(rows, MIN(MOST_ROWS, MOST_BINS / numbers)),
                                  .rows = rows,
                                  .dataset = dataset,
                                  .surveyed = surveyed,
                                  .profiles = profiles,
                                  .wanted = malloc(rows + 1),
                                  .shares = 2 * tm_dataset_places(dataset) - 1};
    guides->outputs = MIN(surveyed->target.outputs, TM_GUIDE_OUTPUTS);
    guides->rows = calloc(gathering.room + 1, sizeof *guides->rows);
    guides->columns = calloc(surveyed->column_count, sizeof(struct tm_guided_column *));
    bool ok = gathering.target_words && gathering.wanted && guides->rows && guides->columns;
    if (ok) {
        guides->column_count = surveyed->column_count;
        tm_threads_each(dataset->pool, gathering.shares + guides->column_count, get_ready, &gathering);
    }
    for (uint32_t i = 0; ok && i < guides->column_count; i++)
        ok = guides->columns[i] || surveyed->columns[i].kind != TM_COLUMN_NUMBER;
    ok = ok ? tm_dataset_each_batch(dataset, gather_batch, &gathering) : tm_no_memory(dataset->error);
    free(gathering.target_words);
    free(gathering.wanted);
    tm_buffer_free(&gathering.chosen);
    tm_target_coder_free(&gathering.coder);
    return ok;
}

void tm_guides_free(struct tm_guides *guides)
{
    for (uint32_t i = 0; i < guides->column_count; i++)
        free(guides->columns[i]);
    free(guides->columns);
    free(guides->rows);
}

struct tm_guide tm_guide_of(const struct tm_guides *guides, uint32_t column, uint32_t fold, uint32_t folds)
{
    const struct tm_guided_column *guided = column < guides->column_count ? guides->columns[column] : NULL;
    if (!guided)
        return (struct tm_guide){0};
    return (struct tm_guide){guides->count, guides->outputs,         guides->rows,       fold,
                             folds,         guided->candidate_count, guided->candidates, guided->bins};
}
