/*
 * Decides between a table and a grid, settles which encoders are wanted, and fits those of a grid. A grid's examples
 * are read only if someone needs their range: a fixed rule needs just the labels.
 */
#include "worker/lib/encode/fit.h"

#include "worker/lib/encode/booleanizer.h"
#include "worker/lib/encode/filters.h"
#include "worker/lib/encode/target.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>

enum {
    SAMPLED_VALUES = 65535,
    SHOWN_VALUES = 1 << 22,
    FEWEST_SHOWN_EXAMPLES = 32,
    MOST_COLOURS = 4,
    DEFAULT_TERMS = 5000
};

/* Specs */

uint32_t tm_list_specs(const struct tm_encoders *wanted, const struct tm_data_options *options,
                       const struct tm_survey *survey, struct tm_encoder_spec specs[TM_MAX_ENCODERS])
{
    memset(specs, 0, TM_MAX_ENCODERS * sizeof *specs);
    const uint32_t count = wanted->choose  ? wanted->choose(wanted->caller, survey, specs)
                           : wanted->specs ? wanted->count
                                           : 1;
    assert(count >= 1 && count <= TM_MAX_ENCODERS);
    for (uint32_t n = 0; n < count; n++) {
        struct tm_encoder_spec *spec = &specs[n];
        if (!wanted->choose && wanted->specs)
            *spec = wanted->specs[n];
        if (!spec->booleanize[0] && options->booleanize)
            snprintf(spec->booleanize, sizeof spec->booleanize, "%s", options->booleanize);
        if (survey->calls_for && tm_booleanizer_same(spec->booleanize, "auto"))
            snprintf(spec->booleanize, sizeof spec->booleanize, "%s", tm_booleanizer_name(survey->calls_for));
        if (spec->max_features == 0)
            spec->max_features = options->max_features ? options->max_features : DEFAULT_TERMS;
    }
    return count;
}

bool tm_spec_equal(const struct tm_encoder_spec *first, const struct tm_encoder_spec *second)
{
    return tm_booleanizer_same(first->booleanize, second->booleanize) && first->max_features == second->max_features &&
           first->moved == second->moved && first->folds == second->folds &&
           (first->folds == 0 || first->fold == second->fold);
}

static bool parse(const char *text, struct tm_booleanizer_value *value, struct tm_error *error)
{
    if (tm_booleanizer_parse(text, value))
        return true;
    char expected[256];
    tm_booleanizer_expected(text, expected, sizeof expected);
    return tm_refuse(error, "--booleanize takes %s, not \"%.60s\".", expected, text);
}

static bool check_suits(const struct tm_reader *file, enum tm_booleanizer_id method)
{
    if (file->calls_for)
        return method == file->calls_for ||
               tm_reader_refuse(file, 0, TM_NONE, "its kind of data takes --booleanize %s, not %s.",
                                tm_booleanizer_name(file->calls_for), tm_booleanizer_name(method));
    return method != TM_BOOLEANIZE_SUBTREES ||
           tm_reader_refuse(file, 0, TM_NONE,
                            "--booleanize subtrees needs a folder or archive of graphs in the TU format.");
}

static void *duplicate(const void *items, size_t count, size_t size)
{
    void *copy = calloc(count + 1, size);
    return copy && count > 0 ? memcpy(copy, items, count * size) : copy;
}

static bool copy_without_bits(struct tm_encoder *copy, const struct tm_encoder *surveyed)
{
    const struct tm_target *target = &surveyed->target;
    assert(!surveyed->bits && !surveyed->grid.thresholds);
    *copy = *surveyed;
    copy->column_count = copy->target.outputs = 0;
    copy->columns =
        surveyed->columns ? duplicate(surveyed->columns, surveyed->column_count, sizeof *copy->columns) : NULL;
    copy->target.columns = duplicate(target->columns, target->column_count, sizeof *target->columns);
    copy->target.names = calloc(target->outputs, sizeof *target->names);
    if ((surveyed->columns && !copy->columns) || !copy->target.columns || !copy->target.names)
        return false;
    for (uint32_t *n = &copy->target.outputs; *n < target->outputs; ++*n)
        if (!(copy->target.names[*n] = strdup(target->names[*n])))
            return false;
    for (uint32_t *n = &copy->column_count; surveyed->columns && *n < surveyed->column_count; ++*n)
        if (!(copy->columns[*n].name = strdup(surveyed->columns[*n].name)))
            return false;
    return true;
}

bool tm_fit_begin(struct tm_fit *fit, struct tm_dataset *dataset, const struct tm_encoders *wanted,
                  const struct tm_encoder *surveyed)
{
    fit->survey.layout = surveyed->layout;
    fit->survey.calls_for = dataset->examples->calls_for;
    fit->survey.task = surveyed->target.task;
    fit->survey.outputs = surveyed->target.outputs;
    fit->count = tm_list_specs(wanted, dataset->options, &fit->survey, fit->specs);
    for (uint32_t n = 0; n < fit->count; n++) {
        struct tm_booleanizer_value value;
        if (!parse(fit->specs[n].booleanize, &value, dataset->error) || !check_suits(dataset->examples, value.id))
            return false;
        uint32_t first = 0;
        while (!tm_spec_equal(&fit->specs[first], &fit->specs[n]))
            first++;
        if (first == n &&
            !((fit->encoders[n] = calloc(1, sizeof *surveyed)) && copy_without_bits(fit->encoders[n], surveyed)))
            return tm_no_memory(dataset->error);
    }
    return true;
}

void tm_fit_free(struct tm_fit *fit)
{
    for (uint32_t n = 0; n < fit->count; n++)
        tm_encoder_free(fit->encoders[n]);
    memset(fit, 0, sizeof *fit);
}

/* The range of a grid's values */

struct range {
    struct tm_grid_values values;
    bool bits_only; /* nothing else is asked, so the pass may stop at the first value that is no bit */
    bool *skipped;  /* [columns] */
};

static void widen(struct range *range, double value)
{
    if (value == range->values.low || value == range->values.high)
        return;
    range->values.between |= range->values.low < range->values.high;
    range->values.low = value < range->values.low ? value : range->values.low;
    range->values.high = value > range->values.high ? value : range->values.high;
}

/* Once three values are known, only a row's extremes matter, and the compiler vectorizes finding them. */
static void widen_by_bytes(struct range *range, const uint8_t *bytes, uint32_t count, bool training)
{
    uint8_t low = UINT8_MAX, high = 0, between = 0;
    for (uint32_t i = 0; i < count; i++) {
        low = bytes[i] < low ? bytes[i] : low;
        high = bytes[i] > high ? bytes[i] : high;
    }
    for (uint32_t i = 0; i < count; i++)
        between |= (bytes[i] != low) & (bytes[i] != high);
    range->values.beyond_bits |= high > 1;
    if (training) {
        widen(range, low);
        widen(range, high);
        range->values.between |= between;
    }
}

static bool measure_row(struct tm_dataset *dataset, void *context)
{
    struct range *range = context;
    const struct tm_reader *reader = dataset->examples;
    const struct tm_record *record = &reader->record;
    if (record->bytes && !tm_dataset_has_target_columns(dataset)) {
        widen_by_bytes(range, record->bytes, record->count, !dataset->held_out);
    } else {
        if (record->count < reader->columns && !dataset->held_out)
            widen(range, 0);
        for (uint32_t i = 0; i < record->count; i++) {
            double value;
            if (range->skipped[i])
                continue;
            if (!tm_reader_number(reader, tm_record_cell(record, i), i, &value)) {
                range->values.beyond_bits = true; /* so NaN makes an array a table */
                return false;
            }
            range->values.beyond_bits |= value != 0 && value != 1;
            if (dataset->held_out)
                continue;
            widen(range, value);
            if (!range->bits_only && !tm_sample_add(&range->values.sample, value, SAMPLED_VALUES))
                return tm_no_memory(dataset->error);
        }
    }
    return !(range->bits_only && range->values.beyond_bits);
}

static bool measure_range(struct tm_dataset *dataset, bool bits_only, struct range *range)
{
    *range = (struct range){.values = {.low = INFINITY, .high = -INFINITY}, .bits_only = bits_only};
    range->skipped = calloc(dataset->examples->columns + 1, sizeof *range->skipped);
    if (!range->skipped)
        return tm_no_memory(dataset->error);
    for (uint32_t i = 0; tm_dataset_has_target_columns(dataset) && i < dataset->target_count; i++)
        range->skipped[dataset->target_columns[i]] = true;
    const bool ok = tm_dataset_each(dataset, false, measure_row, range) || (bits_only && range->values.beyond_bits);
    free(range->skipped);
    range->skipped = NULL;
    tm_sample_sort(&range->values.sample);
    return ok;
}

/* Grids */

static bool fit_shape(struct tm_grid *grid, const struct tm_dataset *dataset)
{
    const struct tm_reader *file = dataset->examples;
    const uint32_t *shape = dataset->options->shape;
    const uint32_t values = file->columns - (tm_dataset_has_target_columns(dataset) ? dataset->target_count : 0);
    if (values == 0 || values > file->columns)
        return tm_reader_refuse(file, 0, TM_NONE, "there is no column to learn from.");
    grid->height = shape[0] ? shape[0] : file->height ? file->height : 1;
    grid->width = shape[0] ? shape[1] : file->height ? file->width : values;
    grid->channels = shape[0] && !file->files ? shape[2] : file->channels;
    grid->channels += grid->channels == 0;
    if (!shape[0] && grid->height <= MOST_COLOURS && file->channels > MOST_COLOURS && file->channels == file->width)
        tm_reader_warn(file, 0, TM_NONE,
                       "it is read as N x H x W x C, with %" PRIu32
                       " channels. If the channels come first, as in PyTorch, move them last.",
                       file->channels);
    return (double)grid->height * grid->width * grid->channels == values ||
           tm_reader_refuse(file, 0, TM_NONE,
                            "an example has %" PRIu32 " values, which is not the --shape %" PRIu32 "x%" PRIu32
                            "x%" PRIu32 ".",
                            values, grid->height, grid->width, grid->channels);
}

struct grid_fitting {
    struct tm_fit *fit;
    struct tm_dataset *dataset;
    struct tm_target_survey targets;
    struct range range;
    bool measured;
    struct tm_buffer shown; /* the values of some training examples, evenly spread */
    uint64_t passed;        /* training rows, while those are chosen */
    bool flat_bits;         /* rows of bits, in which no booleanizer has anything to cut */
};

static bool survey_row(struct tm_dataset *dataset, void *context)
{
    struct grid_fitting *fitting = context;
    fitting->fit->survey.rows++;
    fitting->fit->survey.training_rows += !dataset->held_out;
    return tm_target_survey_row(dataset, &fitting->targets);
}

static bool measure(struct grid_fitting *fitting)
{
    const struct tm_grid_values *values = &fitting->range.values;
    if (!fitting->measured && !measure_range(fitting->dataset, false, &fitting->range))
        return false;
    fitting->measured = true;
    return values->low < values->high || tm_reader_refuse(fitting->dataset->examples, 0, TM_NONE,
                                                          "all values are the same, so there is nothing to learn.");
}

static bool show_row(struct tm_dataset *dataset, void *context)
{
    struct grid_fitting *fitting = context;
    const struct tm_reader *file = dataset->examples;
    const uint64_t wanted = MAX(SHOWN_VALUES / file->columns, FEWEST_SHOWN_EXAMPLES);
    const uint64_t rows = fitting->fit->survey.training_rows;
    if (dataset->held_out || fitting->passed++ * wanted % rows >= wanted)
        return true;
    fitting->range.values.count++;
    for (uint32_t column = 0; column < file->columns; column++) {
        double value;
        if (tm_dataset_has_target_columns(dataset) && tm_dataset_is_target(dataset, column))
            continue;
        if (!tm_reader_number(file, tm_record_column(&file->record, column), column, &value))
            return false;
        if (!tm_buffer_append(&fitting->shown, &value, sizeof value))
            return tm_no_memory(dataset->error);
    }
    return true;
}

static bool gather(struct grid_fitting *fitting, enum tm_grid_needs needs)
{
    struct tm_grid_values *values = &fitting->range.values;
    if (needs != TM_NEEDS_EXAMPLES)
        return needs == TM_NEEDS_NOTHING || measure(fitting);
    if (!values->examples) {
        fitting->shown.size = fitting->passed = 0;
        if (!tm_dataset_each(fitting->dataset, false, show_row, fitting))
            return false;
        values->examples = fitting->shown.data;
    }
    assert(values->count > 0);
    return true;
}

static bool survey_grid(struct grid_fitting *fitting, struct tm_encoder *surveyed, bool with_range)
{
    struct tm_dataset *dataset = fitting->dataset;
    struct tm_survey *survey = &fitting->fit->survey;
    const struct tm_grid_values *values = &fitting->range.values;
    if (!fit_shape(&surveyed->grid, dataset) || !tm_dataset_each(dataset, true, survey_row, fitting) ||
        !tm_target_fit(&surveyed->target, &fitting->targets, dataset) || (with_range && !measure(fitting)))
        return false;
    survey->height = surveyed->grid.height;
    survey->width = surveyed->grid.width;
    survey->channels = surveyed->grid.channels;
    survey->bits = fitting->flat_bits || (with_range && !values->beyond_bits);
    return true;
}

/*
 * Values are stretched over the bytes, unless they are those already, or shares of 1. A set has one copy of its pixels,
 * so dim bytes too stay as they are where another booleanizer has thresholds for them.
 */
static bool fit_scale(struct grid_fitting *fitting, struct tm_grid *grid)
{
    const struct tm_grid_values *values = &fitting->range.values;
    if (!measure(fitting))
        return false;
    bool shared = false;
    for (uint32_t n = 0; n < fitting->fit->count; n++) {
        struct tm_booleanizer_value value;
        shared |= tm_booleanizer_parse(fitting->fit->specs[n].booleanize, &value) &&
                  tm_booleanizers[value.id]->needs != TM_NEEDS_PIXELS;
    }
    const bool bytes = values->low >= 0 && values->high <= UINT8_MAX &&
                       (values->high > INT8_MAX || (shared && !values->sample.fractional));
    const bool shares = values->low >= 0 && values->high <= 1 && values->high > 0.5;
    grid->low = bytes || shares ? 0 : values->low;
    grid->high = bytes ? UINT8_MAX : shares ? 1 : values->high;
    return isfinite((grid->high - grid->low) * UINT8_MAX) ||
           tm_refuse(fitting->dataset->error, "The values' range overflows.");
}

static bool fit_grid(struct grid_fitting *fitting, struct tm_encoder *encoder, const struct tm_encoder_spec *spec)
{
    struct tm_booleanizer_value value = {.id = TM_BOOLEANIZE_BITS};
    if (!fitting->flat_bits)
        tm_booleanizer_parse(spec->booleanize, &value);
    const struct tm_booleanizer *method = tm_booleanizers[value.id];
    if (!method->fit)
        return tm_reader_refuse(fitting->dataset->examples, 0, TM_NONE,
                                "--booleanize %s is for the columns of a table, and this is read as a grid of values.",
                                tm_booleanizer_name(value.id));
    encoder->grid.method = value.id;
    encoder->grid.levels = 1;
    memcpy(encoder->grid.arguments, value.arguments, sizeof value.arguments);
    if (method->needs == TM_NEEDS_PIXELS)
        return fit_scale(fitting, &encoder->grid);
    encoder->grid.moved = spec->moved && encoder->grid.height > 1 && !method->name_map;
    return gather(fitting, method->needs) && method->fit(encoder, &fitting->range.values, fitting->dataset->error) &&
           tm_encoder_close_grid(encoder, fitting->dataset->error);
}

static bool fit_grids(struct tm_fit *fit, struct tm_dataset *dataset, const struct tm_encoders *wanted, bool flat_bits)
{
    struct grid_fitting fitting = {.fit = fit, .dataset = dataset, .flat_bits = flat_bits};
    struct tm_encoder *surveyed = calloc(1, sizeof *surveyed);
    if (!surveyed)
        return tm_no_memory(dataset->error);
    surveyed->layout = TM_GRID;
    surveyed->grid.rate = dataset->examples->rate;
    surveyed->first_index = dataset->examples->first_index;
    bool ok = true;
    for (uint32_t column = 0; ok && column < dataset->examples->columns; column++)
        ok = (tm_dataset_has_target_columns(dataset) && tm_dataset_is_target(dataset, column)) ||
             tm_dataset_set_numeric(dataset, column, true);
    ok = ok && survey_grid(&fitting, surveyed, tm_is_for_team(wanted) && !flat_bits && !surveyed->grid.rate) &&
         tm_fit_begin(fit, dataset, wanted, surveyed);
    for (uint32_t n = 0; ok && n < fit->count; n++)
        ok = !fit->encoders[n] || fit_grid(&fitting, fit->encoders[n], &fit->specs[n]);
    tm_encoder_free(surveyed);
    tm_target_survey_free(&fitting.targets);
    tm_buffer_free(&fitting.shown);
    tm_buffer_free(&fitting.range.values.sample.values);
    return ok;
}

bool tm_fit_pixels(struct tm_fit *fit, const uint8_t *pixels, uint32_t count, struct tm_error *error)
{
    const struct tm_grid_values values = {.count = count, .pixels = pixels};
    for (uint32_t n = 0; n < fit->count; n++) {
        struct tm_encoder *encoder = fit->encoders[n];
        if (encoder && encoder->layout == TM_GRID && tm_grid_scales(&encoder->grid) &&
            !(tm_booleanizers[encoder->grid.method]->fit(encoder, &values, error) &&
              tm_encoder_close_grid(encoder, error)))
            return false;
    }
    return true;
}

/* The layout */

/* The booleanizer that decides how the file is read: the one that all specs name, or else that of the options. */
static const char *deciding_booleanizer(const struct tm_encoders *wanted, const struct tm_data_options *options)
{
    if (wanted->choose || !wanted->specs || !wanted->specs[0].booleanize[0])
        return options->booleanize;
    for (uint32_t n = 1; n < wanted->count; n++)
        if (!tm_booleanizer_same(wanted->specs[0].booleanize, wanted->specs[n].booleanize))
            return options->booleanize;
    return wanted->specs[0].booleanize;
}

bool tm_fit(struct tm_fit *fit, struct tm_dataset *dataset, const struct tm_encoders *wanted)
{
    const struct tm_data_options *options = dataset->options;
    const struct tm_reader *file = dataset->examples;
    struct tm_booleanizer_value method;
    memset(fit, 0, sizeof *fit);
    if (!parse(deciding_booleanizer(wanted, options), &method, dataset->error))
        return false;
    const bool by_column = tm_is_set(options->ignore) || tm_is_set(options->categorical) || tm_is_set(options->text) ||
                           dataset->group_column != TM_NONE || dataset->weight_column != TM_NONE;
    if (file->height || options->shape[0]) {
        if (by_column || (file->height && tm_dataset_has_target_columns(dataset)))
            return tm_reader_refuse(
                file, 0, TM_NONE,
                "it holds images or signals, which have no columns for --target, --ignore, --categorical or "
                "--text. A column for --group or --weight goes in the file of --labels.");
        return fit_grids(fit, dataset, wanted, false);
    }
    if (tm_booleanizers[method.id]->name_map && !by_column)
        return fit_grids(fit, dataset, wanted, false);
    if (file->form == TM_FORM_CELLS || by_column || tm_booleanizers[method.id]->by_column ||
        (!tm_booleanizers[method.id]->cut && method.id != TM_BOOLEANIZE_BITS))
        return tm_fit_table(fit, dataset, wanted, method.id);
    if (method.id != TM_BOOLEANIZE_AUTO)
        return fit_grids(fit, dataset, wanted, false);
    struct range range;
    if (!measure_range(dataset, true, &range))
        return false;
    return range.values.beyond_bits ? tm_fit_table(fit, dataset, wanted, method.id)
                                    : fit_grids(fit, dataset, wanted, true);
}
