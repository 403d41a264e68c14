/* A target is never guessed at: one that is missing, or that the model has no class for, is an error. */
#include "worker/data/target.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

enum { MAX_SPELLINGS_BYTES = 16 << 20, FEW_CLASSES = 20, LISTED_CLASSES = 10, LIST_BYTES = 320 };

static bool read_label(const struct tm_dataset *dataset, char spelling[TM_NUMBER_TEXT_BYTES], struct tm_cell *label)
{
    const struct tm_reader *reader = tm_dataset_target_reader(dataset);
    *label = tm_cell_spelled(tm_dataset_target(dataset, 0), spelling);
    return !tm_cell_is_missing(*label) ||
           tm_reader_refuse(reader, reader->line, reader->columns > 1 ? dataset->target_columns[0] : TM_NONE,
                            "the target is missing (\"%s\"). Fill it in or delete the row.", label->text);
}

bool tm_target_survey_row(struct tm_dataset *dataset, void *context)
{
    struct tm_target_survey *survey = context;
    if (dataset->target_count > 1)
        return true;
    const struct tm_profile_budget budget = tm_profile_budget(1);
    const struct tm_cell cell = tm_dataset_target(dataset, 0);
    survey->profile.request = TM_AS_TARGET;
    if (!tm_profile_add(&survey->profile, tm_dataset_target_reader(dataset), dataset->target_columns[0], cell, true,
                        &budget))
        return false;
    if (survey->overflowed && !cell.text)
        return true;
    char spelling[TM_NUMBER_TEXT_BYTES];
    struct tm_cell label;
    if (!read_label(dataset, spelling, &label))
        return false;
    if (survey->overflowed)
        return true;
    struct tm_entry *entry = tm_dictionary_add(&survey->spellings, label.text, label.length);
    if (!entry)
        return tm_data_no_memory(dataset->error);
    entry->value++;
    survey->overflowed =
        survey->spellings.count > 2 * TM_MAX_OUTPUTS || tm_dictionary_bytes(&survey->spellings) > MAX_SPELLINGS_BYTES;
    return true;
}

void tm_target_survey_free(struct tm_target_survey *survey)
{
    tm_profile_free(&survey->profile);
    tm_dictionary_free(&survey->spellings);
}

/* Numbers name classes when they are a few whole ones that repeat, or count up from 0 or 1 in like amounts. */
static bool looks_like_classes(const struct tm_target_survey *survey, const struct tm_categories *classes, bool images)
{
    const struct tm_sample *sample = &survey->profile.sample;
    if (survey->profile.others > 0 && !(tm_profile_has_strays(&survey->profile) && classes->count > FEW_CLASSES))
        return true;
    if (classes->count <= 2)
        return true;
    if (sample->fractional || survey->overflowed)
        return false;
    const bool counting = (sample->low == 0 || sample->low == 1) && sample->high - sample->low + 1 == classes->count;
    if (classes->count <= FEW_CLASSES)
        return sample->seen >= 2 * classes->count || (counting && images);
    uint32_t least = UINT32_MAX, most = 0;
    for (uint32_t i = 0; i < classes->count; i++) {
        least = classes->list[i].count < least ? classes->list[i].count : least;
        most = classes->list[i].count > most ? classes->list[i].count : most;
    }
    return counting && (images || (least >= 5 && most <= 2 * least));
}

static bool choose_task(const struct tm_dataset *dataset, bool classes, enum tm_task *task)
{
    const char *option = dataset->options->task;
    *task = dataset->target_count > 1 ? TM_MULTILABEL : classes ? TM_CLASSIFY : TM_REGRESS;
    if (!tm_is_set(option))
        return true;
    for (*task = TM_CLASSIFY; strcmp(option, tm_target_task_names[*task]) != 0; ++*task)
        if (*task == TM_REGRESS)
            return tm_data_refuse(dataset->error, "--task must be classify, regress or multilabel.");
    return *task == TM_MULTILABEL || dataset->target_count == 1 ||
           tm_reader_refuse(tm_dataset_target_reader(dataset), 0, TM_NONE,
                            "--task %s takes one target column, and there are %" PRIu32 ".", option,
                            dataset->target_count);
}

static bool add_name(struct tm_target *target, const char *name, struct tm_data_error *error)
{
    return (target->names[target->outputs++] = strdup(name)) || tm_data_no_memory(error);
}

static bool fit_classes(struct tm_target *target, const struct tm_categories *classes, bool overflowed,
                        struct tm_dataset *dataset)
{
    const struct tm_reader *reader = tm_dataset_target_reader(dataset);
    const uint32_t column = reader->columns > 1 ? dataset->target_columns[0] : TM_NONE;
    if (overflowed || classes->count > TM_MAX_OUTPUTS)
        return tm_reader_refuse(reader, 0, column,
                                "the target has more classes than the limit of %u. Is it the right --target?",
                                TM_MAX_OUTPUTS);
    if (classes->count < 2)
        return tm_reader_refuse(reader, 0, column,
                                "every row has the one class \"%.60s\", and learning needs two or more.",
                                classes->list[0].spelling);
    const struct tm_category *odd = tm_categories_typo(classes);
    for (uint32_t i = 0; i < classes->count; i++) {
        if (!add_name(target, classes->list[i].spelling, dataset->error))
            return false;
        if (!odd && classes->list[i].count == 1 && reader->rows >= 20)
            odd = &classes->list[i];
    }
    if (odd)
        tm_data_warn(dataset->warnings, "%s: the class \"%.60s\" has %" PRIu32 " of the rows. Is it a typing mistake?",
                     reader->source.input.name, odd->spelling, odd->count);
    return true;
}

static bool fit_range(struct tm_target *target, const struct tm_profile *profile, const struct tm_dataset *dataset)
{
    const struct tm_reader *reader = tm_dataset_target_reader(dataset);
    if (profile->others > 0)
        return tm_profile_refuse_stray(profile, reader, dataset->target_columns[0], "pass --task classify");
    target->low = profile->sample.low;
    target->high = profile->sample.high;
    if (target->low == target->high)
        return tm_reader_refuse(reader, 0, dataset->target_columns[0],
                                "the target is %g in every row, so there is nothing to learn.", target->low);
    return isfinite(target->high - target->low) ||
           tm_reader_refuse(reader, 0, dataset->target_columns[0], "the target's range overflows.");
}

/* Labels and regression targets are named for their columns. */
static bool name_outputs(struct tm_target *target, struct tm_dataset *dataset)
{
    struct tm_reader *reader = tm_dataset_target_reader(dataset);
    if (dataset->target_count > TM_MAX_OUTPUTS)
        return tm_reader_refuse(reader, 0, TM_NONE, "there are more labels than the limit of %u.", TM_MAX_OUTPUTS);
    if (!reader->header && dataset->target_count == 1)
        return add_name(target, "target", dataset->error);
    const struct tm_names *names = tm_reader_names(reader);
    for (uint32_t i = 0; names && i < dataset->target_count; i++)
        if (!add_name(target, tm_names_at(names, dataset->target_columns[i]), dataset->error))
            return false;
    return names != NULL;
}

static bool keep_columns(struct tm_target *target, const struct tm_dataset *dataset)
{
    if (!tm_dataset_has_target_columns(dataset))
        return true;
    target->columns = calloc(dataset->target_count, sizeof *target->columns);
    if (!target->columns)
        return tm_data_no_memory(dataset->error);
    target->column_count = dataset->target_count;
    memcpy(target->columns, dataset->target_columns, target->column_count * sizeof *target->columns);
    return true;
}

bool tm_target_fit(struct tm_target *target, struct tm_target_survey *survey, struct tm_dataset *dataset)
{
    struct tm_categories classes;
    tm_sample_sort(&survey->profile.sample);
    bool ok = tm_categories_merge(&classes, &survey->spellings) &&
              (target->names = calloc(classes.count + dataset->target_count, sizeof *target->names));
    ok = (ok || tm_data_no_memory(dataset->error)) && keep_columns(target, dataset) &&
         choose_task(dataset, looks_like_classes(survey, &classes, dataset->examples->height > 0), &target->task);
    if (ok && target->task == TM_CLASSIFY)
        ok = fit_classes(target, &classes, survey->overflowed, dataset);
    else if (ok)
        ok = name_outputs(target, dataset) &&
             (target->task == TM_MULTILABEL || fit_range(target, &survey->profile, dataset));
    tm_categories_free(&classes);
    return ok;
}

static void list_class(char list[LIST_BYTES], uint32_t place, const char *name)
{
    const size_t used = strlen(list);
    if (place < LISTED_CLASSES)
        snprintf(list + used, LIST_BYTES - used, "%s\"%.24s\"", place ? ", " : "", name);
    else if (place == LISTED_CLASSES)
        snprintf(list + used, LIST_BYTES - used, " and more");
}

/* Reads on, to show all the file's labels beside the model's: the difference is often plain to see. */
static bool refuse_class(const struct tm_target *target, struct tm_dataset *dataset, const char *unknown)
{
    struct tm_reader *reader = tm_dataset_target_reader(dataset);
    const uint64_t line = reader->line;
    char first[64], spelling[TM_NUMBER_TEXT_BYTES], ours[LIST_BYTES] = "", theirs[LIST_BYTES] = "";
    snprintf(first, sizeof first, "%s", unknown);
    for (uint32_t i = 0; i < target->outputs; i++)
        list_class(ours, i, target->names[i]);

    struct tm_dictionary seen = {0};
    for (bool ok = tm_reader_rewind(reader);
         ok && seen.count <= LISTED_CLASSES && tm_reader_next(reader) == TM_NEXT_FOUND;) {
        const struct tm_cell label = tm_cell_spelled(tm_dataset_target(dataset, 0), spelling);
        const uint32_t place = seen.count;
        ok = tm_dictionary_add(&seen, label.text, label.length) != NULL;
        if (seen.count > place)
            list_class(theirs, place, label.text);
    }
    tm_dictionary_free(&seen);
    return tm_reader_refuse(reader, line, reader->columns > 1 ? dataset->target_columns[0] : TM_NONE,
                            "the label \"%s\" is unknown to the model. The model's labels are %s; this file's are %s.",
                            first, ours, theirs);
}

static bool encode_class(struct tm_target_coder *coder, struct tm_dataset *dataset, uint32_t *number)
{
    while (coder->classes.count < coder->target->outputs)
        if (!tm_matcher_add(&coder->classes, coder->target->names[coder->classes.count]))
            return tm_data_no_memory(dataset->error);
    char spelling[TM_NUMBER_TEXT_BYTES];
    struct tm_cell label;
    if (!read_label(dataset, spelling, &label))
        return false;
    if (!tm_matcher_find(&coder->classes, label, number))
        return tm_data_no_memory(dataset->error);
    return *number != TM_NONE || refuse_class(coder->target, dataset, label.text);
}

static bool encode_labels(const struct tm_target *target, const struct tm_dataset *dataset, uint32_t *words)
{
    const struct tm_reader *reader = tm_dataset_target_reader(dataset);
    memset(words, 0, tm_target_words(target) * sizeof *words);
    for (uint32_t label = 0; label < target->outputs; label++) {
        const struct tm_cell cell = tm_dataset_target(dataset, label);
        char spelling[TM_NUMBER_TEXT_BYTES];
        double number = -1;
        if (!tm_cell_number(cell, reader->decimal_comma, &number)) {
            const char *word = tm_cell_spelled(cell, spelling).text;
            if (strcasecmp(word, "true") == 0 || strcasecmp(word, "yes") == 0)
                number = 1;
            else if (strcasecmp(word, "false") == 0 || strcasecmp(word, "no") == 0)
                number = 0;
        }
        if (number != 0 && number != 1)
            return tm_reader_refuse(reader, reader->line, dataset->target_columns[label],
                                    "\"%.60s\" is not 0 or 1 (or true, false, yes or no), as one of several labels "
                                    "must be.",
                                    tm_cell_spelled(cell, spelling).text);
        words[label / 32] |= (uint32_t)number << label % 32;
    }
    return true;
}

bool tm_target_encode(struct tm_target_coder *coder, struct tm_dataset *dataset, uint32_t *words, double *value)
{
    if (coder->target->task == TM_CLASSIFY)
        return encode_class(coder, dataset, words);
    if (coder->target->task == TM_MULTILABEL)
        return encode_labels(coder->target, dataset, words);
    return tm_reader_number(tm_dataset_target_reader(dataset), tm_dataset_target(dataset, 0),
                            dataset->target_columns[0], value);
}

void tm_target_coder_free(struct tm_target_coder *coder)
{
    tm_matcher_free(&coder->classes);
}
