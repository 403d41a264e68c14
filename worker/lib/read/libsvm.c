/*
 * LIBSVM: "label index:value ... # comment" on each line, and its relatives: a first line of counts, "label:weight",
 * and lists of labels such as "1,3". The file does not say how wide it is, where its indices start or which labels it
 * has, so that comes from the model, or from reading it once through.
 *
 * Read for its labels, a file with lists is a table with a column of 0 and 1 for each label.
 */
#include "kernels/machine.h"
#include "worker/lib/read/limits.h"
#include "worker/lib/read/reader.h"

#include <inttypes.h>
#include <stdio.h>

enum { DETECTED_LINES = 1000 };

struct libsvm {
    struct tm_buffer columns, numbers;
    uint32_t *last_row;     /* [columns]: the row, from 1, that last had the column */
    uint64_t counts_line;   /* or 0 */
    uint64_t promised_rows; /* by that line */
    bool weighted, measuring, warned;
    bool known_label; /* this pass has met one */
};

/* Cuts the next token out of the line, or returns an empty one at its end. */
static struct tm_cell next_token(char **at)
{
    char *start = *at;
    while (*start == ' ' || *start == '\t')
        start++;
    char *end = start;
    while (*end && *end != ' ' && *end != '\t' && *end != '#')
        end++;
    *at = end + (*end && *end != '#');
    *end = '\0';
    return (struct tm_cell){.text = start, .length = (size_t)(end - start)};
}

static bool split_pair(struct tm_cell token, uint64_t *index, struct tm_cell *value)
{
    size_t digits = 0;
    for (*index = 0; tm_is_digit(token.text[digits]) && digits < 18; digits++)
        *index = *index * 10 + (uint64_t)(token.text[digits] - '0');
    if (digits == 0 || token.text[digits] != ':')
        return false;
    *value = (struct tm_cell){.text = token.text + digits + 1, .length = token.length - digits - 1};
    return true;
}

static bool is_query(struct tm_cell token)
{
    return token.text[0] == 'q' && strncmp(token.text, "qid:", 4) == 0;
}

/* Not the start of a row of CSV. */
static bool may_be_label(struct tm_cell token)
{
    return !strpbrk(token.text, ",;\"|") || !token.text[strspn(token.text, "0123456789,")];
}

/* Rows, features and perhaps labels, as the sets for extreme classification begin. */
static bool is_counts(const char *line)
{
    uint32_t numbers = 0;
    for (const char *at = line + strspn(line, " \t"); *at; at += strspn(at, " \t"), numbers++) {
        if (!tm_is_digit(*at))
            return false;
        at += strspn(at, "0123456789");
    }
    return numbers == 2 || numbers == 3;
}

/* The first line that holds more than a label decides. */
static enum tm_next detect_libsvm(struct tm_reader *reader, const struct tm_opening *opening)
{
    (void)opening;
    if (reader->reading.role.labels || reader->reading.options->features)
        return reader->reading.role.labels && !reader->reading.within ? TM_NEXT_END : TM_NEXT_FOUND;
    struct tm_lines *lines = &reader->lines;
    enum tm_next next = TM_NEXT_END;
    while (lines->number < DETECTED_LINES && (next = tm_lines_next(lines)) == TM_NEXT_FOUND) {
        if (lines->number == 1 && is_counts(lines->line))
            continue;
        char *at = lines->line;
        uint32_t pairs = 0, place = 0;
        for (struct tm_cell token; (token = next_token(&at)).length > 0; place++) {
            uint64_t index;
            struct tm_cell value;
            double number;
            if (split_pair(token, &index, &value) && !strchr(value.text, ',') &&
                (tm_cell_number(value, false, &number) || tm_cell_is_missing(value)))
                pairs++;
            else if (!is_query(token) && !(place == 0 && may_be_label(token)))
                return TM_NEXT_END;
        }
        if (pairs > 0)
            return TM_NEXT_FOUND;
    }
    return next == TM_NEXT_ERROR ? next : TM_NEXT_END;
}

/*
 * "3:0.5" at the start of a line may be a label with its weight, or the first value of a row without a label. It is a
 * label if every line has one, and in some it cannot be an index since the real ones ascend.
 */
static bool find_variant(struct tm_reader *reader, struct libsvm *libsvm)
{
    bool misplaced = false;
    if (!tm_lines_rewind(&reader->lines))
        return false;
    while (reader->lines.number < DETECTED_LINES && tm_reader_line(reader) == TM_NEXT_FOUND) {
        char *at = reader->lines.line;
        if (reader->line == 1 && is_counts(at)) {
            libsvm->counts_line = 1;
            libsvm->promised_rows = strtoull(at, NULL, 10);
            continue;
        }
        struct tm_cell token = next_token(&at), value;
        if (token.length == 0)
            continue;
        if (!strchr(token.text, ':') || is_query(token))
            return true;
        uint64_t last, index;
        misplaced |= !split_pair(token, &last, &value) || (reader->reading.expected && last < reader->first_index);
        for (bool second = true; split_pair(next_token(&at), &index, &value); second = false, last = index) {
            if (index <= last && !second)
                return true;
            misplaced |= index <= last;
        }
    }
    libsvm->weighted = misplaced;
    if (misplaced && !reader->reading.role.labels)
        tm_reader_warn(reader, 0, TM_NONE, "each line is taken to begin with label:weight. The weights are not used.");
    return true;
}

static bool measure_index(struct tm_reader *reader, uint64_t index)
{
    if (index > TM_MAX_COLUMNS)
        return tm_reader_refuse(reader, reader->line, TM_NONE, "index %" PRIu64 " is past the limit of %u columns.",
                                index, TM_MAX_COLUMNS);
    if (index == 0)
        reader->first_index = 0;
    if (index >= reader->columns)
        reader->columns = (uint32_t)index + 1;
    return true;
}

static bool pass_over_index(struct tm_reader *reader, struct libsvm *libsvm, uint64_t index)
{
    if (!reader->reading.expected)
        return tm_reader_refuse(reader, reader->line, TM_NONE, "index %" PRIu64 " is past %s %" PRIu32 "%s.", index,
                                reader->reading.options->features ? "--features" : "the --shape's", reader->columns,
                                reader->first_index ? "" : " columns, counted from 0");
    if (index == 0)
        tm_reader_warn(
            reader, 0, TM_NONE,
            "it has an index 0, which the model lacks and ignores. If all its indices count from 0, add 1 to them.");
    else if (!libsvm->warned)
        tm_reader_warn(reader, reader->line, TM_NONE,
                       "index %" PRIu64 " is past the model's %" PRIu32 " columns. Such values are ignored.", index,
                       reader->columns);
    libsvm->warned |= index > 0;
    return true;
}

static bool add_pair(struct tm_reader *reader, struct libsvm *libsvm, struct tm_cell token)
{
    uint64_t index;
    struct tm_cell value;
    if (!split_pair(token, &index, &value))
        return is_query(token) ||
               tm_reader_refuse(reader, reader->line, TM_NONE, "\"%.60s\" is not index:value.", token.text);
    if (libsvm->measuring)
        return measure_index(reader, index);
    if (index - reader->first_index >= reader->columns)
        return pass_over_index(reader, libsvm, index);

    const uint32_t column = (uint32_t)index - reader->first_index;
    if (libsvm->last_row[column] == reader->rows + 1)
        return tm_reader_refuse(reader, reader->line, column, "the index comes twice.");
    libsvm->last_row[column] = (uint32_t)reader->rows + 1;
    double number;
    if (!tm_reader_number(reader, value, column, &number))
        return false;
    return (tm_buffer_append(&libsvm->columns, &column, sizeof column) &&
            tm_buffer_append(&libsvm->numbers, &number, sizeof number)) ||
           tm_no_memory(reader->reading.error);
}

/* Sets the columns of the labels in a list or, while measuring, learns their names. */
static bool read_labels(struct tm_reader *reader, struct libsvm *libsvm, char *list)
{
    double *flags = libsvm->numbers.data;
    for (uint32_t i = 0; i < reader->columns; i++)
        flags[i] = 0;
    reader->record = (struct tm_record){.count = reader->columns, .numbers = flags};
    char *rest;
    for (const char *label = strtok_r(list, ",", &rest); label; label = strtok_r(NULL, ",", &rest)) {
        if (libsvm->measuring) {
            if (!tm_names_add(&reader->names, label))
                return tm_no_memory(reader->reading.error);
            if (tm_names_count(&reader->names) > TM_MAX_OUTPUTS)
                return tm_reader_refuse(reader, reader->line, TM_NONE, "there are more labels than the limit of %u.",
                                        TM_MAX_OUTPUTS);
            continue;
        }
        const uint32_t column = tm_names_find(&reader->names, label);
        libsvm->known_label |= column != TM_NONE;
        if (column != TM_NONE)
            flags[column] = 1;
        else if (!libsvm->warned)
            tm_reader_warn(reader, reader->line, TM_NONE,
                           "the label \"%.60s\" is unknown to the model. Such labels are ignored.", label);
        libsvm->warned |= column == TM_NONE;
    }
    return true;
}

static bool parse_line(struct tm_reader *reader, struct tm_cell token, char *rest)
{
    struct libsvm *libsvm = reader->state;
    char *label = (char *)token.text + token.length; /* empty, and as lasting as the line */
    if (libsvm->weighted || !strchr(token.text, ':')) {
        label = (char *)token.text;
        *strchrnul(label, ':') = '\0';
        token = next_token(&rest);
    }
    if (reader->reading.role.labels)
        return read_labels(reader, libsvm, label);
    reader->labels_within |= libsvm->measuring && strchr(label, ',');
    libsvm->columns.size = libsvm->numbers.size = 0;
    for (; token.length > 0; token = next_token(&rest))
        if (!add_pair(reader, libsvm, token))
            return false;
    reader->record = (struct tm_record){.count = (uint32_t)(libsvm->columns.size / sizeof(uint32_t)),
                                        .numbers = libsvm->numbers.data,
                                        .columns = libsvm->columns.data,
                                        .label = {.text = label, .length = strlen(label)}};
    return true;
}

static bool check_end(const struct tm_reader *reader, const struct libsvm *libsvm)
{
    if (libsvm->counts_line && reader->rows != libsvm->promised_rows)
        return tm_reader_refuse(reader, libsvm->counts_line, TM_NONE,
                                "the line promises %" PRIu64 " rows of LIBSVM, and there are %" PRIu64
                                ". Correct or delete it.",
                                libsvm->promised_rows, reader->rows);
    return !reader->reading.role.labels || !libsvm->warned || libsvm->known_label ||
           tm_reader_refuse(reader, 0, TM_NONE, "none of its labels is known to the model, whose first is \"%.60s\".",
                            tm_names_at(&reader->names, 0));
}

static enum tm_next next_line(struct tm_reader *reader)
{
    const struct libsvm *libsvm = reader->state;
    enum tm_next next;
    while ((next = tm_reader_line(reader)) == TM_NEXT_FOUND) {
        char *rest = reader->lines.line;
        const struct tm_cell token = next_token(&rest);
        if (token.length > 0 && reader->line != libsvm->counts_line)
            return parse_line(reader, token, rest) ? TM_NEXT_FOUND : TM_NEXT_ERROR;
    }
    return next == TM_NEXT_END && check_end(reader, libsvm) ? TM_NEXT_END : TM_NEXT_ERROR;
}

static bool rewind_libsvm(struct tm_reader *reader)
{
    const struct libsvm *libsvm = reader->state;
    if (libsvm->last_row)
        memset(libsvm->last_row, 0, reader->columns * sizeof *libsvm->last_row);
    return tm_lines_rewind(&reader->lines);
}

static bool measure(struct tm_reader *reader, struct libsvm *libsvm)
{
    libsvm->measuring = true;
    const bool ok = tm_reader_rewind(reader) && tm_reader_finish(reader);
    libsvm->measuring = false;
    return ok;
}

/* Shorter first, which is by value for whole numbers. */
static int compare_labels(const void *first, const void *second)
{
    const char *a = *(const char *const *)first, *b = *(const char *const *)second;
    return strlen(a) != strlen(b) ? (strlen(a) < strlen(b) ? -1 : 1) : strcmp(a, b);
}

static bool open_labels(struct tm_reader *reader, struct libsvm *libsvm)
{
    const struct tm_expected *model = reader->reading.expected;
    if (!model && !measure(reader, libsvm))
        return false;
    struct tm_names found = reader->names;
    const uint32_t count = model ? model->labels : tm_names_count(&found);
    const char **names = calloc(count + 1, sizeof *names);
    bool ok = names && tm_buffer_reserve(&libsvm->numbers, count * sizeof(double));
    for (uint32_t i = 0; ok && i < count; i++)
        names[i] = model ? model->label_names[i] : tm_names_at(&found, i);
    if (ok && !model)
        qsort(names, count, sizeof *names, compare_labels);
    reader->names = (struct tm_names){0};
    for (uint32_t i = 0; ok && i < count; i++)
        ok = tm_names_add(&reader->names, names[i]);
    free(names);
    tm_names_free(&found);
    reader->form = TM_FORM_ARRAY;
    reader->header = true;
    reader->columns = tm_names_count(&reader->names);
    if (!ok)
        return tm_no_memory(reader->reading.error);
    return count > 0 || tm_reader_refuse(reader, 0, TM_NONE, "it holds no labels. Name their file with --labels.");
}

static bool find_width(struct tm_reader *reader, struct libsvm *libsvm)
{
    const struct tm_data_options *options = reader->reading.options;
    const uint64_t pixels =
        (uint64_t)options->shape[0] * options->shape[1] * (options->shape[2] ? options->shape[2] : 1);
    const uint64_t given = options->features ? options->features : pixels;
    if (given > TM_MAX_COLUMNS)
        return tm_refuse(reader->reading.error, "%s: the limit for LIBSVM is %u columns.",
                         options->features ? "--features" : "--shape", TM_MAX_COLUMNS);
    reader->labels_within = tm_is_set(options->task) && strcmp(options->task, "multilabel") == 0;
    if (!measure(reader, libsvm))
        return false;
    reader->columns = given ? (uint32_t)given : reader->columns - (reader->columns ? reader->first_index : 0);
    return true;
}

static bool open_libsvm(struct tm_reader *reader)
{
    struct libsvm *libsvm = reader->state;
    const struct tm_expected *model = reader->reading.expected;
    reader->form = TM_FORM_SPARSE;
    reader->decimal_comma = false;
    reader->first_index = model ? model->first_index : 1;
    if (!find_variant(reader, libsvm))
        return false;
    if (reader->reading.role.labels)
        return open_labels(reader, libsvm);
    reader->labelled = true;
    reader->columns = model ? model->values : 0;
    reader->labels_within = model && model->labels > 0;
    if (!model && !find_width(reader, libsvm))
        return false;
    snprintf(reader->format, sizeof reader->format, "LIBSVM, %" PRIu32 " columns from index %" PRIu32, reader->columns,
             reader->first_index);
    libsvm->last_row = calloc(reader->columns + 1, sizeof *libsvm->last_row);
    return (libsvm->last_row && tm_buffer_reserve(&libsvm->columns, 1) && tm_buffer_reserve(&libsvm->numbers, 1)) ||
           tm_no_memory(reader->reading.error);
}

static void close_libsvm(struct tm_reader *reader)
{
    struct libsvm *libsvm = reader->state;
    tm_buffer_free(&libsvm->columns);
    tm_buffer_free(&libsvm->numbers);
    free(libsvm->last_row);
}

const struct tm_format tm_libsvm_format = {
    .text = true,
    .detect = detect_libsvm,
    .state_size = sizeof(struct libsvm),
    .open = open_libsvm,
    .rewind = rewind_libsvm,
    .next = next_line,
    .close = close_libsvm,
};
