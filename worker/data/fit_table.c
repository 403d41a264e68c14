/* Profiles every column in one pass, gives each a kind by general rules, and lists its bits. */
#include "worker/data/fit.h"

#include "worker/data/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

enum {
    ROWS_TO_JUDGE = 20, /* with fewer, all values differ by chance */
    MAX_CATEGORIES = 1000,
    CATEGORIES_KEPT_WHOLE = 64, /* with more, those seen once are dropped */
    THERMOMETER_BITS = 4096,    /* for all columns together, if that leaves each MIN_LEVELS */
    MIN_LEVELS = 2,
};

struct fitting {
    struct tm_encoder *encoder;
    struct tm_dataset *dataset;
    const struct tm_method *method;
    json_t *notes;
    struct tm_profile *profiles;
    struct tm_profile_budget budget;
    struct tm_target_survey survey;
    uint32_t rows, training_rows;
    struct tm_dictionary terms;
    uint32_t next_term;
};

static bool request_kind(struct fitting *fitting, const char *option, const char *list, enum tm_request request)
{
    uint32_t count;
    uint32_t *columns = tm_dataset_columns(fitting->dataset, option, list, &count);
    bool ok = columns != NULL;
    for (uint32_t i = 0; ok && i < count; i++) {
        enum tm_request *present = &fitting->profiles[columns[i]].request;
        if (*present == TM_ANY_KIND)
            *present = request;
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
    struct tm_encoder *encoder = fitting->encoder;
    const struct tm_names *names = tm_reader_names(dataset->examples);
    if (!names)
        return false;
    fitting->profiles = calloc(tm_names_count(names) + 1, sizeof *fitting->profiles);
    encoder->columns = calloc(tm_names_count(names) + 1, sizeof *encoder->columns);
    if (!fitting->profiles || !encoder->columns)
        return tm_data_no_memory(dataset->error);
    for (uint32_t *count = &encoder->column_count; *count < tm_names_count(names); ++*count)
        if (!(encoder->columns[*count].name = strdup(tm_names_at(names, *count))))
            return tm_data_no_memory(dataset->error);
    fitting->budget = tm_profile_budget(encoder->column_count);
    for (uint32_t i = 0; tm_dataset_has_target_columns(dataset) && i < dataset->target_count; i++)
        fitting->profiles[dataset->target_columns[i]].request = TM_AS_TARGET;
    return request_kind(fitting, "--ignore", dataset->options->ignore, TM_AS_IGNORED) &&
           request_kind(fitting, "--categorical", dataset->options->categorical, TM_AS_CATEGORY) &&
           request_kind(fitting, "--text", dataset->options->text, TM_AS_TEXT);
}

static bool profile_row(struct tm_dataset *dataset, void *context)
{
    struct fitting *fitting = context;
    const struct tm_record *record = &dataset->examples->record;
    fitting->rows++;
    fitting->training_rows += !dataset->held_out;
    for (uint32_t i = 0; i < record->count; i++) {
        const uint32_t column = record->columns ? record->columns[i] : i;
        struct tm_profile *profile = &fitting->profiles[column];
        if (profile->request != TM_AS_TARGET && profile->request != TM_AS_IGNORED &&
            !tm_profile_add(profile, dataset->examples, column, tm_record_cell(record, i), !dataset->held_out,
                            &fitting->budget))
            return false;
    }
    return tm_target_survey_row(dataset, &fitting->survey);
}

static bool profile_columns(struct fitting *fitting)
{
    const struct tm_reader *file = fitting->dataset->examples;
    const bool sparse = file->form == TM_FORM_SPARSE;
    if (file->form != TM_FORM_CELLS && tm_is_set(fitting->dataset->options->text))
        return tm_reader_refuse(file, 0, TM_NONE, "it holds only numbers, so --text has no meaning.");
    if (sparse && tm_is_set(fitting->dataset->options->categorical))
        return tm_reader_refuse(file, 0, TM_NONE, "a LIBSVM file cannot have --categorical columns.");
    if (!tm_dataset_each(fitting->dataset, false, profile_row, fitting))
        return false;
    for (uint32_t i = 0; i < fitting->encoder->column_count; i++) {
        struct tm_profile *profile = &fitting->profiles[i];
        if (sparse && profile->request == TM_ANY_KIND) {
            profile->numbers = fitting->rows;
            if (!tm_sample_add_zeros(&profile->sample, fitting->training_rows - profile->sample.seen,
                                     fitting->budget.values))
                return tm_data_no_memory(fitting->dataset->error);
        }
        tm_sample_sort(&profile->sample);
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

/* Whole numbers that never repeat are row numbers if they count up from about 1, or their name says so. */
static bool is_numeric_identifier(const struct fitting *fitting, uint32_t column)
{
    const struct tm_sample *sample = &fitting->profiles[column].sample;
    if (!fitting->encoder->named || fitting->method->kind != TM_METHOD_AUTO || sample->fractional ||
        sample->seen < ROWS_TO_JUDGE || tm_sample_distinct(sample) < tm_sample_count(sample))
        return false;
    const bool alone = fitting->encoder->column_count <= fitting->encoder->target.column_count + 1;
    return named_like_identifier(fitting->encoder->columns[column].name) ||
           (!alone && sample->low >= 0 && sample->low <= 10 && sample->high < 2.0 * fitting->rows);
}

static enum tm_column_kind leave_out(struct fitting *fitting, uint32_t column, const char *why, const char *remedy)
{
    const char *name = fitting->encoder->columns[column].name;
    json_object_set_new(fitting->notes, name, json_string(why));
    if (remedy && fitting->dataset->examples->form == TM_FORM_CELLS)
        tm_data_warn(fitting->dataset->warnings, "%s, column \"%.60s\": it is %s, and is not used.%s",
                     fitting->dataset->examples->source.input.name, name, why, remedy);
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
    if (cells >= ROWS_TO_JUDGE && lone * 10 >= cells * 9)
        return leave_out(fitting, column, "an identifier", " Pass --text or --categorical to use it.");
    return TM_COLUMN_CATEGORY;
}

static enum tm_column_kind kind_of(struct fitting *fitting, uint32_t column, bool all_bits)
{
    const struct tm_profile *profile = &fitting->profiles[column];
    if (profile->request == TM_AS_TARGET || profile->request == TM_AS_IGNORED)
        return leave_out(fitting, column, profile->request == TM_AS_TARGET ? "the target" : "ignored", NULL);
    if (all_bits && profile->request == TM_ANY_KIND)
        return TM_COLUMN_BIT;
    if (profile->missing == fitting->rows)
        return leave_out(fitting, column, "empty", "");
    if (profile->request != TM_ANY_KIND)
        return profile->request == TM_AS_TEXT ? TM_COLUMN_TEXT : TM_COLUMN_CATEGORY;
    if (!profile->text)
        return is_numeric_identifier(fitting, column)
                   ? leave_out(fitting, column, "an identifier", " Give --booleanize thermometer:N to use it.")
                   : TM_COLUMN_NUMBER;
    /* The encoding pass finds the few numbers among dates, or dates among numbers, and says where they are. */
    if (profile->others == 0)
        return profile->dates > profile->numbers ? TM_COLUMN_DATE : TM_COLUMN_NUMBER;
    return kind_of_words(fitting, column);
}

static bool choose_kinds(struct fitting *fitting)
{
    struct tm_encoder *encoder = fitting->encoder;
    bool all_bits = !encoder->named && fitting->method->kind == TM_METHOD_AUTO;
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
    for (uint32_t i = 0; i < encoder->column_count; i++)
        encoder->columns[i].kind = kind_of(fitting, i, all_bits || fitting->method->kind == TM_METHOD_BITS);
    return true;
}

static bool add_bit(struct fitting *fitting, struct tm_bit bit)
{
    return tm_encoder_add_bit(fitting->encoder, bit, fitting->dataset->error);
}

/* More rows can tell finer steps apart, and regression has more use for them. */
static uint32_t thermometer_levels(const struct fitting *fitting)
{
    if (fitting->method->levels)
        return fitting->method->levels;
    uint32_t levels = fitting->rows < 1000 ? 15 : 31;
    if (fitting->rows >= 5000 && fitting->encoder->target.task == TM_REGRESS)
        levels = 63;
    const uint32_t affordable = THERMOMETER_BITS / fitting->encoder->column_count;
    return affordable >= levels ? levels : affordable > MIN_LEVELS ? affordable : MIN_LEVELS;
}

static bool add_thermometer(struct fitting *fitting, uint32_t column, enum tm_part part, const struct tm_sample *sample)
{
    double thresholds[TM_MAX_LEVELS] = {fitting->method->threshold};
    uint32_t count = 1;
    if (fitting->method->kind != TM_METHOD_THRESHOLD || fitting->encoder->columns[column].kind == TM_COLUMN_DATE)
        count = tm_sample_thresholds(sample, part == TM_PART_VALUE ? thermometer_levels(fitting) : 30, thresholds);
    for (uint32_t i = 0; i < count; i++)
        if (!add_bit(fitting, (struct tm_bit){column, TM_TEST_ABOVE, part, thresholds[i], NULL}))
            return false;
    return true;
}

static bool add_number(struct fitting *fitting, uint32_t number, const struct tm_sample *sample)
{
    struct tm_column *column = &fitting->encoder->columns[number];
    column->low = sample->low;
    column->high = sample->high;
    column->whole = !sample->fractional;
    column->fill = sample->seen ? tm_sample_values(sample)[tm_sample_count(sample) / 2] : 0;
    return add_thermometer(fitting, number, TM_PART_VALUE, sample);
}

static bool add_date(struct fitting *fitting, uint32_t column)
{
    struct tm_sample *dates = &fitting->profiles[column].text->dates;
    tm_sample_sort(dates);
    fitting->encoder->columns[column].date_order = fitting->dataset->examples->date_order;
    bool ok = add_number(fitting, column, dates);
    for (enum tm_part part = TM_PART_MONTH; ok && part < TM_PARTS; part++) {
        struct tm_sample parts = {0};
        for (uint32_t i = 0; ok && i < tm_sample_count(dates); i++)
            ok = tm_sample_add(&parts, tm_date_part(tm_sample_values(dates)[i], part), UINT32_MAX) ||
                 tm_data_no_memory(fitting->dataset->error);
        tm_sample_sort(&parts);
        ok = ok && add_thermometer(fitting, column, part, &parts);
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
    bool ok = (spell_numbers(profile) && tm_categories_merge(&categories, &profile->text->spellings)) ||
              tm_data_no_memory(fitting->dataset->error);
    const uint32_t least =
        ok && profile->request == TM_AS_CATEGORY && categories.count <= MAX_CATEGORIES ? 1 : least_count(&categories);
    for (uint32_t i = 0; ok && categories.count > 1 && i < categories.count; i++)
        if (categories.list[i].count >= least)
            ok = add_bit(
                fitting,
                (struct tm_bit){.column = column, .test = TM_TEST_EQUALS, .text = (char *)categories.list[i].spelling});
    const struct tm_category *typo = ok ? tm_categories_typo(&categories) : NULL;
    if (typo)
        tm_data_warn(fitting->dataset->warnings,
                     "%s, column \"%.60s\": \"%.60s\" differs from another category only by its full stop, and is "
                     "kept apart from it.",
                     fitting->dataset->examples->source.input.name, fitting->encoder->columns[column].name,
                     typo->spelling);
    tm_categories_free(&categories);
    return ok;
}

static bool add_terms(struct fitting *fitting, uint32_t column)
{
    for (; fitting->next_term < fitting->terms.count; fitting->next_term++) {
        const char *term =
            tm_dictionary_text(&fitting->terms, tm_dictionary_entry(&fitting->terms, fitting->next_term));
        if (memcmp(term, &column, sizeof column) != 0)
            break;
        if (!add_bit(fitting,
                     (struct tm_bit){.column = column, .test = TM_TEST_CONTAINS, .text = (char *)term + sizeof column}))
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
        return add_number(fitting, number, &fitting->profiles[number].sample);
    case TM_COLUMN_DATE:
        return add_date(fitting, number);
    case TM_COLUMN_CATEGORY:
        return add_categories(fitting, number);
    default:
        return add_terms(fitting, number);
    }
}

static bool add_columns(struct fitting *fitting)
{
    struct tm_encoder *encoder = fitting->encoder;
    for (uint32_t i = 0; i < encoder->column_count; i++) {
        struct tm_column *column = &encoder->columns[i];
        if (column->kind == TM_COLUMN_UNUSED)
            continue;
        if (!add_values(fitting, i) || (fitting->profiles[i].missing_in_training && column->kind != TM_COLUMN_BIT &&
                                        !add_bit(fitting, (struct tm_bit){.column = i, .test = TM_TEST_MISSING})))
            return false;
        if (column->bit_count == 0)
            column->kind = leave_out(
                fitting, i,
                column->kind == TM_COLUMN_TEXT ? "text with no word in common" : "constant, or never repeats", "");
    }
    return encoder->width > 0 ||
           tm_reader_refuse(
               fitting->dataset->examples, 0, TM_NONE,
               "there is no column to learn from: all but the target are ignored, constant or identifiers. "
               "It was read as %s; if that is wrong, pass --separator.",
               fitting->dataset->examples->format);
}

bool tm_fit_table(struct tm_encoder *encoder, struct tm_dataset *dataset, const struct tm_method *method, json_t *notes)
{
    struct fitting fitting = {.encoder = encoder, .dataset = dataset, .method = method, .notes = notes};
    encoder->layout = TM_TABLE;
    encoder->height = encoder->channels = 1;
    encoder->named = dataset->examples->header;
    const bool ok = open_columns(&fitting) && profile_columns(&fitting) &&
                    tm_target_fit(&encoder->target, &fitting.survey, dataset) && choose_kinds(&fitting) &&
                    tm_choose_terms(encoder, dataset, &fitting.survey, &fitting.terms) && add_columns(&fitting);
    for (uint32_t i = 0; i < encoder->column_count; i++)
        tm_profile_free(&fitting.profiles[i]);
    free(fitting.profiles);
    tm_target_survey_free(&fitting.survey);
    tm_dictionary_free(&fitting.terms);
    return ok;
}
