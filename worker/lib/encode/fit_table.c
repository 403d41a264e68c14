/*
 * Fits the encoders of a table. One pass profiles every column, and general rules give each a kind. Then each encoder
 * lists its bits from those profiles: thresholds as its booleanizer cuts them, categories, and terms.
 */
#include "worker/lib/encode/fit.h"

#include "kernels/threads.h"
#include "worker/lib/encode/booleanizer.h"
#include "worker/lib/encode/guides.h"
#include "worker/lib/encode/vocabulary.h"

#include <stdio.h>
#include <strings.h>
#include <sys/param.h>

enum {
    MAX_CATEGORIES = 1000,
    CATEGORIES_KEPT_WHOLE = 64, /* with more, those seen once are dropped */
    THERMOMETER_BITS = 4096,    /* for all columns together, if that leaves each MIN_LEVELS */
    MIN_LEVELS = 2,
    PART_LEVELS = 30, /* enough for every day of a month */
    STRETCH_ROWS = 128,
};

/* A column's thresholds. `values` stays NULL without memory. */
struct cuts {
    double *values;
    uint32_t count;
};

struct fitting {
    struct tm_fit *fit;
    struct tm_dataset *dataset;
    enum tm_booleanizer_id method;
    struct tm_encoder *surveyed; /* the columns' names and kinds, and the target */
    struct tm_profile *profiles;
    struct tm_profile_budget budget;
    struct tm_target_survey targets;
    struct tm_guides guides;
    uint32_t shares, batch_rows; /* while the columns are profiled */

    /* The encoder whose bits are being listed. */
    struct tm_encoder *encoder;
    const struct tm_encoder_spec *spec;
    struct tm_booleanizer_value booleanizer;
    struct tm_dictionary terms;
    struct cuts *cuts; /* [columns] */
};

/* The columns' kinds */

static bool request_kind(struct fitting *fitting, const char *option, const char *list, enum tm_request request)
{
    uint32_t count;
    uint32_t *columns = tm_list_columns(fitting->dataset->examples, option, list, &count);
    bool ok = columns != NULL;
    for (uint32_t i = 0; ok && i < count; i++) {
        enum tm_request *present = &fitting->profiles[columns[i]].request;
        if (*present == TM_ANY_KIND)
            *present = request;
        else if (*present == TM_AS_TARGET && request == TM_AS_CATEGORY)
            fitting->targets.categorical = true;
        else if (*present != request)
            ok = tm_reader_refuse(fitting->dataset->examples, 0, columns[i], "%s names it, but it is %s.", option,
                                  *present == TM_AS_TARGET ? "the target" : "named by another option too");
    }
    free(columns);
    return ok;
}

static bool open_columns(struct fitting *fitting)
{
    struct tm_dataset *dataset = fitting->dataset;
    struct tm_encoder *encoder = fitting->surveyed;
    const struct tm_names *names = tm_reader_names(dataset->examples);
    if (!names)
        return false;
    fitting->profiles = calloc(tm_names_count(names) + 1, sizeof *fitting->profiles);
    encoder->columns = calloc(tm_names_count(names) + 1, sizeof *encoder->columns);
    if (!fitting->profiles || !encoder->columns)
        return tm_no_memory(dataset->error);
    for (uint32_t *count = &encoder->column_count; *count < tm_names_count(names); ++*count)
        if (!(encoder->columns[*count].name = strdup(tm_names_at(names, *count))))
            return tm_no_memory(dataset->error);
    fitting->budget = tm_profile_budget(encoder->column_count);
    for (uint32_t i = 0; tm_dataset_has_target_columns(dataset) && i < dataset->target_count; i++)
        fitting->profiles[dataset->target_columns[i]].request = TM_AS_TARGET;
    if (dataset->group_column != TM_NONE)
        fitting->profiles[dataset->group_column].request = TM_AS_IGNORED;
    if (dataset->weight_column != TM_NONE)
        fitting->profiles[dataset->weight_column].request = TM_AS_IGNORED;
    if (dataset->examples->calls_for == TM_BOOLEANIZE_SUBTREES)
        fitting->profiles->request = TM_AS_TEXT;
    bool ok = request_kind(fitting, "--ignore", dataset->options->ignore, TM_AS_IGNORED) &&
              request_kind(fitting, "--categorical", dataset->options->categorical, TM_AS_CATEGORY) &&
              request_kind(fitting, "--text", dataset->options->text, TM_AS_TEXT);
    for (uint32_t i = 0; dataset->examples->nominal && i < encoder->column_count; i++)
        if (dataset->examples->nominal[i] && fitting->profiles[i].request == TM_ANY_KIND)
            fitting->profiles[i].request = TM_AS_CATEGORY;
    for (uint32_t i = 0; ok && i < encoder->column_count; i++)
        ok = fitting->profiles[i].request != TM_ANY_KIND || tm_dataset_set_numeric(dataset, i, true);
    return ok;
}

static bool is_profiled(const struct tm_profile *profile)
{
    return profile->request != TM_AS_TARGET && profile->request != TM_AS_IGNORED;
}

static bool profile_cell(struct fitting *fitting, const struct tm_dataset *dataset, uint32_t column, uint32_t place)
{
    const struct tm_cell cell = tm_record_cell(&dataset->examples->record, place);
    return tm_profile_add(&fitting->profiles[column], dataset->examples, column, cell, !dataset->held_out,
                          &fitting->budget);
}

/* Some rows of a batch, which stay in the cache while their columns are gone through. */
struct stretch {
    uint32_t first, count;
    const double *numbers[STRETCH_ROWS]; /* where the record has them */
    bool training[STRETCH_ROWS];
};

/* Binary numbers go to the profile by the run. Those of the first column go singly, since they may count the rows. */
static bool profile_stretch(struct fitting *fitting, struct tm_cursor *cursor, const struct stretch *rows,
                            uint32_t column)
{
    struct tm_profile *profile = &fitting->profiles[column];
    const bool by_runs = column > 0 && profile->request == TM_ANY_KIND;
    for (uint32_t n = 0; n < rows->count; n++) {
        double training[STRETCH_ROWS], held_out[STRETCH_ROWS];
        const uint32_t start = n;
        uint32_t trained = 0;
        for (; by_runs && n < rows->count && rows->numbers[n] && !isnan(rows->numbers[n][column]); n++) {
            training[trained] = held_out[n - start - trained] = rows->numbers[n][column];
            trained += rows->training[n];
        }
        if (n > start && !(tm_profile_add_numbers(profile, training, trained, true, &fitting->budget) &&
                           tm_profile_add_numbers(profile, held_out, n - start - trained, false, &fitting->budget)))
            return tm_no_memory(tm_cursor_move(cursor, rows->first)->error);
        if (n < rows->count && !profile_cell(fitting, tm_cursor_move(cursor, rows->first + n), column, column))
            return false;
    }
    return true;
}

static bool profile_dense(struct fitting *fitting, struct tm_cursor *cursor, uint32_t first_column, uint32_t end_column)
{
    for (struct stretch rows = {0}; rows.first < fitting->batch_rows; rows.first += rows.count) {
        rows.count = MIN(fitting->batch_rows - rows.first, STRETCH_ROWS);
        for (uint32_t n = 0; n < rows.count; n++) {
            const struct tm_dataset *dataset = tm_cursor_move(cursor, rows.first + n);
            rows.numbers[n] = dataset->examples->record.numbers;
            rows.training[n] = !dataset->held_out;
        }
        for (uint32_t column = first_column; column < end_column; column++)
            if (is_profiled(&fitting->profiles[column]) && !profile_stretch(fitting, cursor, &rows, column))
                return false;
    }
    return true;
}

/* Counts the rows and surveys their targets. The values of sparse rows are profiled here too. */
static bool survey_rows(struct fitting *fitting, struct tm_cursor *cursor)
{
    for (uint32_t row = 0; row < fitting->batch_rows; row++) {
        struct tm_dataset *dataset = tm_cursor_move(cursor, row);
        const struct tm_record *record = &dataset->examples->record;
        fitting->fit->survey.rows++;
        fitting->fit->survey.training_rows += !dataset->held_out;
        if (!tm_target_survey_row(dataset, &fitting->targets))
            return false;
        for (uint32_t i = 0; record->columns && i < record->count; i++)
            if (is_profiled(&fitting->profiles[record->columns[i]]) &&
                !profile_cell(fitting, dataset, record->columns[i], i))
                return false;
    }
    return true;
}

/* A sample depends on the order of its values, so after the first, a task takes some columns, in all rows. */
static bool profile_share(struct tm_cursor *cursor, size_t task, void *context)
{
    struct fitting *fitting = context;
    const uint32_t columns = fitting->surveyed->column_count;
    return task == 0 ? survey_rows(fitting, cursor)
                     : profile_dense(fitting, cursor, tm_share(columns, task - 1, fitting->shares),
                                     tm_share(columns, task, fitting->shares));
}

static bool profile_batch(struct tm_batches *batches, uint32_t rows, void *context)
{
    struct fitting *fitting = context;
    fitting->batch_rows = rows;
    return tm_batch_spread(batches, fitting->shares + 1, profile_share, fitting);
}

static void sort_plain_profile(void *context, size_t column, unsigned place)
{
    struct tm_profile *profile = (struct tm_profile *)context + column;
    (void)place;
    if (!profile->text)
        tm_sample_sort(&profile->sample);
}

static bool profile_columns(struct fitting *fitting)
{
    const struct tm_reader *file = fitting->dataset->examples;
    const bool sparse = file->form == TM_FORM_SPARSE;
    if (file->form != TM_FORM_CELLS && tm_is_set(fitting->dataset->options->text))
        return tm_reader_refuse(file, 0, TM_NONE, "it holds only numbers, so --text has no meaning.");
    if (sparse && tm_is_set(fitting->dataset->options->categorical))
        return tm_reader_refuse(file, 0, TM_NONE, "a LIBSVM file cannot have --categorical columns.");
    const uint32_t columns = fitting->surveyed->column_count;
    fitting->shares = sparse ? 0 : MIN(tm_dataset_places(fitting->dataset), columns);
    if (!tm_dataset_each_batch(fitting->dataset, profile_batch, fitting))
        return false;
    if (!sparse)
        tm_threads_each(fitting->dataset->pool, columns, sort_plain_profile, fitting->profiles);
    for (uint32_t i = 0; i < fitting->surveyed->column_count; i++) {
        struct tm_profile *profile = &fitting->profiles[i];
        if (sparse && profile->request == TM_ANY_KIND) {
            profile->numbers = fitting->fit->survey.rows;
            if (!tm_sample_add_zeros(&profile->sample, fitting->fit->survey.training_rows - profile->sample.seen,
                                     fitting->budget.values))
                return tm_no_memory(fitting->dataset->error);
        }
        if (!tm_profile_settle(profile, file, i))
            return false;
    }
    return true;
}

/* "id", "user_id", "UserID" or a column with no name, but not "paid". */
static bool named_like_identifier(const char *name)
{
    const size_t length = strlen(name);
    if (strncasecmp(name, "unnamed", 7) == 0 || strcasecmp(name, "index") == 0 || strcasecmp(name, "id") == 0)
        return true;
    if (length < 3 || strcasecmp(name + length - 2, "id") != 0)
        return false;
    return strchr(" _-.", name[length - 3]) || (name[length - 2] == 'I' && name[length - 3] >= 'a');
}

/* Numbers under the name that pandas and R give to row labels, or a first column without a header that counts the rows.
 */
static bool is_row_label(const struct fitting *fitting, uint32_t column)
{
    const struct tm_profile *profile = &fitting->profiles[column];
    const struct tm_sample *sample = &profile->sample;
    const struct tm_encoder *encoder = fitting->surveyed;
    if (profile->text || encoder->column_count <= encoder->target.column_count + 1)
        return false;
    if (encoder->named)
        return tm_names_row_labels(encoder->columns[column].name);
    return column == 0 && fitting->dataset->examples->form == TM_FORM_CELLS && profile->counted == profile->numbers &&
           sample->seen >= TM_ROWS_TO_JUDGE;
}

/* Whole numbers that never repeat are row numbers if they count up from about 1, or their name says so. */
static bool is_numeric_identifier(const struct fitting *fitting, uint32_t column)
{
    const struct tm_sample *sample = &fitting->profiles[column].sample;
    if (!fitting->surveyed->named || !tm_booleanizers[fitting->method]->skips_identifiers || sample->fractional ||
        sample->seen < TM_ROWS_TO_JUDGE || tm_sample_distinct(sample) < tm_sample_count(sample))
        return false;
    const bool alone = fitting->surveyed->column_count <= fitting->surveyed->target.column_count + 1;
    return named_like_identifier(fitting->surveyed->columns[column].name) ||
           (!alone && sample->low >= 0 && sample->low <= 10 && sample->high < 2.0 * fitting->fit->survey.rows);
}

/* Notes why a column is not used and, given a `remedy` (which may be empty), warns of it. */
static enum tm_column_kind leave_out(const struct fitting *fitting, struct tm_encoder *encoder, uint32_t column,
                                     enum tm_disuse why, const char *remedy)
{
    encoder->columns[column].disuse = why;
    if (remedy && fitting->dataset->examples->form == TM_FORM_CELLS)
        tm_reader_warn(fitting->dataset->examples, 0, column, "it is %s, and is not used.%s", tm_disuse_names[why],
                       remedy);
    return TM_COLUMN_UNUSED;
}

static enum tm_column_kind kind_of_words(struct fitting *fitting, uint32_t column)
{
    const struct tm_profile *profile = &fitting->profiles[column];
    const struct tm_word_profile *text = profile->text;
    uint64_t cells = (uint64_t)text->uncounted + tm_sample_count(&profile->sample);
    uint64_t lone = text->uncounted + tm_sample_distinct(&profile->sample);
    for (uint32_t i = 0; i < text->spellings.count; i++) {
        cells += tm_dictionary_entry(&text->spellings, i)->value;
        lone += tm_dictionary_entry(&text->spellings, i)->value == 1;
    }
    const bool varied = lone * 2 > cells || (text->spellings.count > MAX_CATEGORIES && lone * 10 > cells);
    if (profile->others > 0 && text->words >= UINT64_C(3) * profile->others && varied)
        return TM_COLUMN_TEXT;
    const bool figures = text->spellings.count >= TM_ROWS_TO_JUDGE && text->figures > profile->others / 10 * 9;
    if (cells >= TM_ROWS_TO_JUDGE && lone * 10 >= cells * 9)
        return leave_out(fitting, fitting->surveyed, column, TM_DISUSE_IDENTIFIER,
                         figures ? " If it holds numbers or dates, write them like 1234.5 or 2024-01-31."
                                 : " Pass --text or --categorical to use it.");
    if (figures)
        tm_reader_warn(fitting->dataset->examples, 0, column,
                       "values such as \"%s\" are read as categories, which have no order. If they are numbers or "
                       "dates, write them like 1234.5 or 2024-01-31; if not, --categorical says so.",
                       text->odd_text);
    return TM_COLUMN_CATEGORY;
}

static enum tm_disuse why_set_aside(const struct fitting *fitting, uint32_t column)
{
    if (fitting->profiles[column].request == TM_AS_TARGET)
        return TM_DISUSE_TARGET;
    if (column == fitting->dataset->group_column)
        return TM_DISUSE_GROUP;
    return column == fitting->dataset->weight_column ? TM_DISUSE_WEIGHT : TM_DISUSE_IGNORED;
}

static enum tm_column_kind kind_of(struct fitting *fitting, uint32_t column, bool all_bits)
{
    const struct tm_profile *profile = &fitting->profiles[column];
    if (profile->request == TM_AS_TARGET || profile->request == TM_AS_IGNORED)
        return leave_out(fitting, fitting->surveyed, column, why_set_aside(fitting, column), NULL);
    if (all_bits && profile->request == TM_ANY_KIND)
        return TM_COLUMN_BIT;
    if (profile->missing == fitting->fit->survey.rows)
        return leave_out(fitting, fitting->surveyed, column, TM_DISUSE_EMPTY, "");
    if (profile->request != TM_ANY_KIND)
        return profile->request == TM_AS_TEXT ? TM_COLUMN_TEXT : TM_COLUMN_CATEGORY;
    if (is_row_label(fitting, column))
        return leave_out(fitting, fitting->surveyed, column, TM_DISUSE_IDENTIFIER,
                         " Such a column holds row labels; to use it, give it a name of its own.");
    if (!profile->text)
        return is_numeric_identifier(fitting, column)
                   ? leave_out(fitting, fitting->surveyed, column, TM_DISUSE_IDENTIFIER,
                               " Give --booleanize thermometer:N to use it.")
                   : TM_COLUMN_NUMBER;
    /* The encoding pass finds the few numbers among dates, or dates among numbers, and says where they are. */
    if (profile->others == 0 && (profile->numbers > 0 || profile->dates > 0))
        return profile->dates > profile->numbers ? TM_COLUMN_DATE : TM_COLUMN_NUMBER;
    return kind_of_words(fitting, column);
}

static bool choose_kinds(struct fitting *fitting)
{
    struct tm_encoder *encoder = fitting->surveyed;
    bool all_bits = !encoder->named && tm_booleanizers[fitting->method]->skips_identifiers;
    for (uint32_t i = 0; i < encoder->column_count; i++) {
        const struct tm_profile *profile = &fitting->profiles[i];
        all_bits &= !profile->beyond_bits && !profile->text && profile->missing == 0;
        if (profile->request == TM_ANY_KIND && tm_profile_has_strays(profile)) {
            char advice[200];
            snprintf(advice, sizeof advice, "pass --categorical \"%.60s\" or --ignore \"%.60s\"",
                     encoder->columns[i].name, encoder->columns[i].name);
            return tm_profile_refuse_stray(profile, fitting->dataset->examples, i, advice);
        }
    }
    for (uint32_t i = 0; i < encoder->column_count; i++) {
        encoder->columns[i].kind = kind_of(fitting, i, all_bits || fitting->method == TM_BOOLEANIZE_BITS);
        fitting->fit->survey.columns[encoder->columns[i].kind]++;
    }
    return true;
}

/* The bits */

static bool add_bit(struct fitting *fitting, struct tm_bit bit)
{
    return tm_encoder_add_bit(fitting->encoder, bit, fitting->dataset->error);
}

/* More rows can tell finer steps apart, and regression has more use for them. */
static uint32_t thermometer_levels(const struct fitting *fitting)
{
    uint32_t levels = fitting->fit->survey.rows < 1000 ? 15 : 31;
    if (fitting->fit->survey.rows >= 5000 && fitting->encoder->target.task == TM_REGRESS)
        levels = 63;
    const uint32_t affordable = THERMOMETER_BITS / fitting->encoder->column_count;
    return affordable >= levels ? levels : affordable > MIN_LEVELS ? affordable : MIN_LEVELS;
}

static bool add_thermometer(struct fitting *fitting, uint32_t column, enum tm_part part, const double *thresholds,
                            uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (!add_bit(fitting, (struct tm_bit){
                                  .column = column, .test = TM_TEST_ABOVE, .part = part, .threshold = thresholds[i]}))
            return false;
    return true;
}

/* NULL for a column that holds neither numbers nor dates. */
static const struct tm_sample *sample_of(const struct fitting *fitting, size_t column)
{
    const enum tm_column_kind kind = fitting->encoder->columns[column].kind;
    const struct tm_profile *profile = &fitting->profiles[column];
    return kind == TM_COLUMN_DATE ? &profile->text->dates : kind == TM_COLUMN_NUMBER ? &profile->sample : NULL;
}

static void cut_column(void *context, size_t column, unsigned place)
{
    const struct fitting *fitting = context;
    const struct tm_booleanizer *method = tm_booleanizers[fitting->booleanizer.id];
    const struct tm_guide guide =
        tm_guide_of(&fitting->guides, (uint32_t)column, fitting->spec->fold, fitting->spec->folds);
    const struct tm_cutting cutting = {
        fitting->booleanizer.arguments, sample_of(fitting, column), thermometer_levels(fitting),
        fitting->encoder->columns[column].kind == TM_COLUMN_DATE, method->guided && guide.bins ? &guide : NULL};
    struct cuts *cuts = &fitting->cuts[column];
    double thresholds[TM_MAX_LEVELS];
    (void)place;
    if (cutting.sample && method->cut(&cutting, thresholds, &cuts->count) &&
        (cuts->values = malloc((cuts->count + 1) * sizeof *thresholds)))
        memcpy(cuts->values, thresholds, cuts->count * sizeof *thresholds);
}

static bool add_number(struct fitting *fitting, uint32_t number)
{
    struct tm_column *column = &fitting->encoder->columns[number];
    const struct tm_sample *sample = sample_of(fitting, number);
    const struct cuts *cuts = &fitting->cuts[number];
    column->low = sample->low;
    column->high = sample->high;
    column->whole = !sample->fractional;
    column->fill = sample->seen ? tm_sample_values(sample)[tm_sample_count(sample) / 2] : 0;
    return cuts->values ? add_thermometer(fitting, number, TM_PART_VALUE, cuts->values, cuts->count)
                        : tm_no_memory(fitting->dataset->error);
}

static bool add_date(struct fitting *fitting, uint32_t column)
{
    const struct tm_sample *dates = &fitting->profiles[column].text->dates;
    fitting->encoder->columns[column].date_order = fitting->dataset->examples->date_order;
    bool ok = add_number(fitting, column);
    for (enum tm_part part = TM_PART_MONTH; ok && part < TM_PARTS; part++) {
        struct tm_sample parts = {0};
        for (uint32_t i = 0; ok && i < tm_sample_count(dates); i++)
            ok = tm_sample_add(&parts, tm_date_part(tm_sample_values(dates)[i], part), UINT32_MAX) ||
                 tm_no_memory(fitting->dataset->error);
        tm_sample_sort(&parts);
        double thresholds[PART_LEVELS];
        ok = ok &&
             add_thermometer(fitting, column, part, thresholds, tm_sample_thresholds(&parts, PART_LEVELS, thresholds));
        tm_buffer_free(&parts.values);
    }
    return ok;
}

/* In a column of words, the numbers are categories too. Their counts are scaled up from the sample. */
static bool spell_numbers(struct tm_profile *profile)
{
    const struct tm_sample *sample = &profile->sample;
    for (uint32_t i = 0; i < tm_sample_count(sample); i++) {
        char spelling[TM_NUMBER_TEXT_BYTES];
        const struct tm_cell cell = tm_cell_spelled((struct tm_cell){.number = tm_sample_values(sample)[i]}, spelling);
        struct tm_entry *entry = tm_dictionary_add(&profile->text->spellings, cell.text, cell.length);
        if (!entry)
            return false;
        entry->value += sample->seen / tm_sample_count(sample);
    }
    return true;
}

/* The fewest rows that a category needs, so that no more than MAX_CATEGORIES have them. */
static uint32_t least_count(const struct tm_categories *categories)
{
    for (uint32_t least = categories->count > CATEGORIES_KEPT_WHOLE ? 2 : 1;; least += least / 4 + 1) {
        uint32_t kept = 0;
        for (uint32_t i = 0; i < categories->count; i++)
            kept += categories->list[i].count >= least;
        if (kept <= MAX_CATEGORIES)
            return least;
    }
}

static bool add_categories(struct fitting *fitting, uint32_t column)
{
    struct tm_profile *profile = &fitting->profiles[column];
    struct tm_categories categories = {0};
    bool ok = tm_categories_merge(&categories, &profile->text->spellings) || tm_no_memory(fitting->dataset->error);
    const uint32_t least =
        ok && profile->request == TM_AS_CATEGORY && categories.count <= MAX_CATEGORIES ? 1 : least_count(&categories);
    const bool varies = categories.count > 1 || profile->missing_in_training;
    for (uint32_t i = 0; ok && varies && i < categories.count; i++)
        if (categories.list[i].count >= least)
            ok = add_bit(
                fitting,
                (struct tm_bit){.column = column, .test = TM_TEST_EQUALS, .text = (char *)categories.list[i].spelling});
    const struct tm_category *typo = ok ? tm_categories_typo(&categories) : NULL;
    if (typo)
        tm_reader_warn(fitting->dataset->examples, 0, column,
                       "\"%.60s\" differs from another category only by its full stop, and is kept apart from it.",
                       typo->spelling);
    const struct tm_category *merged = ok ? tm_categories_merged(&categories) : NULL;
    if (merged)
        tm_reader_warn(fitting->dataset->examples, 0, column,
                       "\"%.60s\" and \"%.60s\" are taken to be one category, whatever their letter case, spacing or "
                       "leading zeros.",
                       merged->spelling, merged->other_spelling);
    tm_categories_free(&categories);
    return ok;
}

static bool add_terms(struct fitting *fitting, uint32_t column)
{
    const enum tm_booleanizer_id kind = tm_terms_asked(fitting->spec->booleanize).kind;
    for (uint32_t i = 0; i < fitting->terms.count; i++) {
        const char *term = tm_dictionary_text(&fitting->terms, tm_dictionary_entry(&fitting->terms, i));
        const struct tm_bit bit = {
            .column = column, .test = TM_TEST_CONTAINS, .text = (char *)term + sizeof column, .kind = kind};
        if (memcmp(term, &column, sizeof column) == 0 && !add_bit(fitting, bit))
            return false;
    }
    return true;
}

static bool add_values(struct fitting *fitting, uint32_t number)
{
    struct tm_column *column = &fitting->encoder->columns[number];
    switch (column->kind) {
    case TM_COLUMN_BIT:
        column->high = 1;
        column->whole = true;
        return add_bit(fitting, (struct tm_bit){.column = number, .test = TM_TEST_ABOVE});
    case TM_COLUMN_NUMBER:
        return add_number(fitting, number);
    case TM_COLUMN_DATE:
        return add_date(fitting, number);
    case TM_COLUMN_CATEGORY:
        return add_categories(fitting, number);
    default:
        return add_terms(fitting, number);
    }
}

static bool add_column(struct fitting *fitting, uint32_t number)
{
    struct tm_column *column = &fitting->encoder->columns[number];
    if (column->kind == TM_COLUMN_UNUSED)
        return true;
    const struct tm_profile *profile = &fitting->profiles[number];
    const bool words = column->kind == TM_COLUMN_TEXT || column->kind == TM_COLUMN_CATEGORY;
    const bool flagged =
        (profile->missing_in_training || (!words && profile->placeholder_in_training)) && column->kind != TM_COLUMN_BIT;
    if (!add_values(fitting, number) ||
        (flagged && !add_bit(fitting, (struct tm_bit){.column = number, .test = TM_TEST_MISSING})))
        return false;
    if (column->bit_count == 0)
        column->kind =
            leave_out(fitting, fitting->encoder, number, words ? TM_DISUSE_NO_REPEATS : TM_DISUSE_CONSTANT, "");
    return true;
}

static bool add_columns(struct fitting *fitting)
{
    const struct tm_encoder *encoder = fitting->encoder;
    uint32_t *order = tm_encoder_order(encoder);
    fitting->cuts = calloc(encoder->column_count, sizeof *fitting->cuts);
    bool ok = order && fitting->cuts;
    if (ok)
        tm_threads_each(fitting->dataset->pool, encoder->column_count, cut_column, fitting);
    else
        tm_no_memory(fitting->dataset->error);
    for (uint32_t i = 0; ok && i < encoder->column_count; i++)
        ok = add_column(fitting, order[i]);
    for (uint32_t i = 0; fitting->cuts && i < encoder->column_count; i++)
        free(fitting->cuts[i].values);
    free(fitting->cuts);
    free(order);
    if (!ok)
        return false;
    return encoder->width > 0 ||
           tm_reader_refuse(
               fitting->dataset->examples, 0, TM_NONE,
               "there is no column to learn from: all but the target are ignored, constant or identifiers. "
               "It was read as %s; if that is wrong, pass --separator.",
               fitting->dataset->examples->format);
}

static bool check_booleanizer(const struct fitting *fitting, enum tm_booleanizer_id id)
{
    const struct tm_reader *file = fitting->dataset->examples;
    if (tm_booleanizers[id]->cut || (id == TM_BOOLEANIZE_BITS && fitting->method == id))
        return true;
    if (id == TM_BOOLEANIZE_BITS)
        return tm_reader_refuse(file, 0, TM_NONE,
                                "--booleanize bits holds for all the members of a team, or for none.");
    return tm_reader_refuse(file, 0, TM_NONE,
                            "--booleanize %s needs images. If each row is one, give its size with --shape.",
                            tm_booleanizer_name(id));
}

/* Once kinds are settled, the profiles are put in the form that all encoders read. */
static bool close_profiles(struct fitting *fitting)
{
    for (uint32_t i = 0; i < fitting->surveyed->column_count; i++) {
        const enum tm_column_kind kind = fitting->surveyed->columns[i].kind;
        const bool spelled = kind == TM_COLUMN_DATE || kind == TM_COLUMN_CATEGORY || kind == TM_COLUMN_TEXT;
        if (spelled && fitting->profiles[i].numbers > 0 && !tm_dataset_set_numeric(fitting->dataset, i, false))
            return false;
        if (kind == TM_COLUMN_DATE)
            tm_sample_sort(&fitting->profiles[i].text->dates);
        if (kind == TM_COLUMN_CATEGORY && !spell_numbers(&fitting->profiles[i]))
            return tm_no_memory(fitting->dataset->error);
    }
    return true;
}

static bool fit_encoder(struct fitting *fitting, uint32_t number)
{
    struct tm_dataset *dataset = fitting->dataset;
    fitting->encoder = fitting->fit->encoders[number];
    fitting->spec = &fitting->fit->specs[number];
    tm_booleanizer_parse(fitting->spec->booleanize, &fitting->booleanizer);
    tm_dictionary_free(&fitting->terms);
    return check_booleanizer(fitting, fitting->booleanizer.id) &&
           (!tm_booleanizers[fitting->booleanizer.id]->guided || fitting->guides.rows ||
            tm_guides_gather(&fitting->guides, dataset, fitting->surveyed, fitting->profiles,
                             fitting->fit->survey.rows)) &&
           tm_choose_terms(fitting->encoder, dataset, fitting->spec, &fitting->targets, &fitting->terms) &&
           add_columns(fitting);
}

bool tm_fit_table(struct tm_fit *fit, struct tm_dataset *dataset, const struct tm_encoders *wanted,
                  enum tm_booleanizer_id method)
{
    struct tm_encoder *surveyed = calloc(1, sizeof *surveyed);
    if (!surveyed)
        return tm_no_memory(dataset->error);
    struct fitting fitting = {.fit = fit, .dataset = dataset, .method = method, .surveyed = surveyed};
    *surveyed = (struct tm_encoder){.layout = TM_TABLE,
                                    .height = 1,
                                    .channels = 1,
                                    .named = dataset->examples->header,
                                    .first_index = dataset->examples->first_index};
    bool ok = check_booleanizer(&fitting, method) && open_columns(&fitting) && profile_columns(&fitting) &&
              tm_target_fit(&surveyed->target, &fitting.targets, dataset) && choose_kinds(&fitting) &&
              close_profiles(&fitting) && tm_fit_begin(fit, dataset, wanted, surveyed);
    for (uint32_t n = 0; ok && n < fit->count; n++)
        ok = !fit->encoders[n] || fit_encoder(&fitting, n);
    for (uint32_t i = 0; i < surveyed->column_count; i++)
        tm_profile_free(&fitting.profiles[i]);
    free(fitting.profiles);
    tm_target_survey_free(&fitting.targets);
    tm_guides_free(&fitting.guides);
    tm_dictionary_free(&fitting.terms);
    tm_encoder_free(surveyed);
    return ok;
}
