/*
 * The table of input formats, and what all of them share: counting rows and saying where. A format is told from the
 * content alone, so a file reads the same under any name and from a pipe.
 */
#include "worker/lib/read/reader.h"

#include "worker/lib/read/limits.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

extern const struct tm_format tm_sparse_format, tm_array_format, tm_images_format, tm_sounds_format, tm_graphs_format,
    tm_foreign_binary_format, tm_arff_format, tm_json_lines_format, tm_libsvm_format, tm_foreign_text_format,
    tm_table_format;

/* The first that knows a file takes it, so the stricter come first. Any text can pass for a table. */
static const struct tm_format *const formats[] = {
    &tm_sparse_format, &tm_array_format,          &tm_graphs_format, &tm_sounds_format,
    &tm_images_format, &tm_foreign_binary_format, &tm_arff_format,   &tm_json_lines_format,
    &tm_libsvm_format, &tm_foreign_text_format,   &tm_table_format,
};

static bool refuse_archive(struct tm_reader *reader)
{
    enum { LISTED_MEMBERS = 6 };
    struct tm_source *source = &reader->source;
    char list[256] = "";
    enum tm_next next = tm_source_first_member(source);
    for (int i = 0; next == TM_NEXT_FOUND && i < LISTED_MEMBERS; i++, next = tm_source_next_member(source))
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%.36s", i ? ", " : "", source->member);
    return next != TM_NEXT_ERROR &&
           tm_reader_refuse(reader, 0, TM_NONE, "this archive holds %s%s. Unpack it, and name the file to read.", list,
                            next == TM_NEXT_FOUND ? " and more" : "");
}

static bool open_lines(struct tm_reader *reader)
{
    if (reader->lines.source)
        return tm_lines_rewind(&reader->lines);
    if (reader->source.members == TM_SEVERAL_MEMBERS)
        return refuse_archive(reader);
    return tm_lines_open(&reader->lines, &reader->source, reader->reading.options->encoding);
}

static const struct tm_format *detect_format(struct tm_reader *reader)
{
    struct tm_opening opening = {0};
    if (!tm_source_read(&reader->source, opening.bytes, TM_OPENING_BYTES, &opening.size))
        return NULL;
    for (const struct tm_format *const *format = formats;; format++) {
        if ((*format)->text && !open_lines(reader))
            return NULL;
        const enum tm_next found = (*format)->detect(reader, &opening);
        if (found != TM_NEXT_END)
            return found == TM_NEXT_FOUND ? *format : NULL;
    }
}

/* 0 if the option is unset, 1 or 2 for its two values, and -1 for anything else. */
static int parse_choice(const char *option, const char *first, const char *second)
{
    if (!option || !*option)
        return 0;
    if (strcasecmp(option, first) == 0)
        return 1;
    return strcasecmp(option, second) == 0 ? 2 : -1;
}

static bool take_styles(struct tm_reader *reader)
{
    const int decimal = parse_choice(reader->reading.options->decimal, "point", "comma");
    const int order = parse_choice(reader->reading.options->date_order, "dmy", "mdy");
    if (decimal < 0 || order < 0)
        return tm_refuse(reader->reading.error, "%s",
                         decimal < 0 ? "--decimal must be point or comma." : "--date-order must be dmy or mdy.");
    reader->decimal_comma = decimal == 2;
    reader->date_order = order == 1 ? TM_DAY_FIRST : order == 2 ? TM_MONTH_FIRST : TM_ORDER_UNKNOWN;
    return true;
}

static bool open_format(struct tm_reader *reader)
{
    reader->methods = detect_format(reader);
    if (!reader->methods)
        return false;
    reader->state = calloc(1, reader->methods->state_size);
    if (!reader->state)
        return tm_no_memory(reader->reading.error);
    return reader->methods->open(reader) && tm_reader_rewind(reader);
}

struct tm_reader *tm_reader_open(struct tm_input input, const struct tm_reading *reading)
{
    struct tm_reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        tm_no_memory(reading->error);
        return NULL;
    }
    reader->reading = *reading;
    if (tm_source_open(&reader->source, input, reading->error) && take_styles(reader) && open_format(reader))
        return reader;
    tm_reader_close(reader);
    return NULL;
}

void tm_reader_close(struct tm_reader *reader)
{
    if (!reader)
        return;
    if (reader->state)
        reader->methods->close(reader);
    free(reader->state);
    free(reader->numeric);
    tm_names_free(&reader->names);
    tm_lines_close(&reader->lines);
    tm_source_close(&reader->source);
    free(reader);
}

bool tm_reader_rewind(struct tm_reader *reader)
{
    reader->rows = reader->line = 0;
    reader->left_out = (struct tm_left_out){0};
    return reader->methods->rewind(reader);
}

enum tm_next tm_reader_next(struct tm_reader *reader)
{
    const enum tm_next next = reader->methods->next(reader);
    if (next == TM_NEXT_FOUND && ++reader->rows > TM_MAX_ROWS) {
        tm_reader_refuse(reader, 0, TM_NONE, "there are more rows than the limit of %u.", TM_MAX_ROWS);
        return TM_NEXT_ERROR;
    }
    if (next == TM_NEXT_END && reader->rows == 0) {
        tm_reader_refuse(reader, 0, TM_NONE, "there are no rows%s.",
                         reader->header ? " below the header. If that line is data, pass --no-header" : "");
        return TM_NEXT_ERROR;
    }
    return next;
}

bool tm_reader_finish(struct tm_reader *reader)
{
    enum tm_next next = TM_NEXT_FOUND;
    while (next == TM_NEXT_FOUND)
        next = tm_reader_next(reader);
    return next == TM_NEXT_END;
}

struct tm_names *tm_reader_names(struct tm_reader *reader)
{
    if (reader->columns > TM_MAX_COLUMNS) {
        tm_reader_refuse(reader, 0, TM_NONE, "there are more columns than the limit of %u.", TM_MAX_COLUMNS);
        return NULL;
    }
    for (uint32_t column = tm_names_count(&reader->names); column < reader->columns; column++) {
        char name[16];
        snprintf(name, sizeof name, "%" PRIu32, column + reader->first_index);
        if (!tm_names_add(&reader->names, name)) {
            tm_no_memory(reader->reading.error);
            return NULL;
        }
    }
    return &reader->names;
}

__attribute__((format(printf, 5, 0))) static void describe(char message[TM_MESSAGE_BYTES],
                                                           const struct tm_reader *reader, uint64_t line,
                                                           uint32_t column, const char *format, va_list arguments)
{
    char at_line[160] = "", at_column[96] = "", rest[760];
    if (reader->record.name && reader->record.name[0])
        snprintf(at_line, sizeof at_line, ", file %.150s", reader->record.name);
    else if (line > 0)
        snprintf(at_line, sizeof at_line, ", %s %" PRIu64, reader->lines.source ? "line" : "row", line);
    if (reader->header && column < tm_names_count(&reader->names))
        snprintf(at_column, sizeof at_column, ", column \"%.60s\"", tm_names_at(&reader->names, column));
    else if (column != TM_NONE)
        snprintf(at_column, sizeof at_column, ", column %" PRIu32, column + reader->first_index);
    vsnprintf(rest, sizeof rest, format, arguments);
    snprintf(message, TM_MESSAGE_BYTES, "%s%s: %s", at_line, at_column, rest);
}

bool tm_reader_refuse(const struct tm_reader *reader, uint64_t line, uint32_t column, const char *format, ...)
{
    char message[TM_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    describe(message, reader, line, column, format, arguments);
    va_end(arguments);
    return tm_refuse(reader->reading.error, "%s%s", reader->source.input.name, message);
}

void tm_reader_warn(const struct tm_reader *reader, uint64_t line, uint32_t column, const char *format, ...)
{
    char message[TM_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    describe(message, reader, line, column, format, arguments);
    va_end(arguments);
    tm_warn(reader->reading.warnings, &reader->reading.role, "%s", message);
}

void tm_reader_leave_out(struct tm_reader *reader, uint64_t line, const char *format, ...)
{
    struct tm_left_out *left_out = &reader->left_out;
    left_out->rows++;
    if (left_out->count == TM_LISTED_REASONS)
        return;
    char *why = left_out->reasons[left_out->count].why;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof left_out->reasons->why, format, arguments);
    va_end(arguments);
    for (uint32_t i = 0; i < left_out->count; i++)
        if (strcmp(left_out->reasons[i].why, why) == 0)
            return;
    left_out->reasons[left_out->count++].line = line;
}

/* A second "size" becomes "size.1", as it does in pandas. */
bool tm_reader_add_name(struct tm_reader *reader, const char *name)
{
    struct tm_names *names = &reader->names;
    const uint32_t column = tm_names_count(names);
    if (column == TM_MAX_COLUMNS)
        return tm_reader_refuse(reader, 0, TM_NONE, "there are more columns than the limit of %u.", TM_MAX_COLUMNS);
    char other[256];
    snprintf(other, sizeof other, TM_UNNAMED "%" PRIu32, column + 1);
    bool ok = tm_names_add(names, *name ? name : other);
    while (ok && tm_names_count(names) == column) {
        const char *stem = *name ? name : TM_UNNAMED;
        struct tm_entry *first = tm_dictionary_add(&names->repeats, stem, strlen(stem));
        if (!first)
            return tm_no_memory(reader->reading.error);
        snprintf(other, sizeof other, "%s.%" PRIu32, strlen(stem) < 200 ? stem : "column", ++first->value);
        ok = tm_names_add(names, other);
        if (first->value == 1)
            tm_reader_warn(reader, 0, TM_NONE, "the name \"%.60s\" is repeated. Its second column is called \"%.70s\".",
                           name, other);
    }
    return ok || tm_no_memory(reader->reading.error);
}

enum tm_next tm_reader_line(struct tm_reader *reader)
{
    struct tm_lines *lines = &reader->lines;
    uint64_t bytes = 0;
    for (uint32_t blank = 0; blank <= TM_MAX_BLANK_LINES && bytes <= TM_MAX_BLANK_BYTES;
         blank++, bytes += lines->length) {
        const enum tm_next next = tm_lines_next(lines);
        reader->line = lines->number;
        if (next != TM_NEXT_FOUND || lines->line[strspn(lines->line, " \t")])
            return next;
    }
    tm_reader_refuse(reader, reader->line, TM_NONE,
                     "there are more empty lines together than the limit of %u, or of %u MiB.", TM_MAX_BLANK_LINES,
                     TM_MAX_BLANK_BYTES >> 20);
    return TM_NEXT_ERROR;
}

bool tm_reader_number(const struct tm_reader *reader, struct tm_cell cell, uint32_t column, double *number)
{
    return tm_reader_amount(reader, cell, column, number) &&
           (isfinite(*number) || tm_reader_refuse(reader, reader->line, column,
                                                  "\"%.60s\" is infinity, and a finite number is needed.", cell.text));
}

bool tm_reader_amount(const struct tm_reader *reader, struct tm_cell cell, uint32_t column, double *number)
{
    if (tm_cell_amount(cell, reader->decimal_comma, number))
        return true;
    if (tm_cell_is_missing(cell))
        return tm_reader_refuse(reader, reader->line, column, "the value is missing (\"%s\"), and a number is needed.",
                                cell.text);
    if (tm_cell_number(cell, !reader->decimal_comma, number))
        return tm_reader_refuse(reader, reader->line, column,
                                "\"%.60s\" is not a number in a file with decimal %ss. Fix the cell, or pass "
                                "--decimal %s.",
                                cell.text, reader->decimal_comma ? "comma" : "point",
                                reader->decimal_comma ? "point" : "comma");
    return tm_reader_refuse(reader, reader->line, column, "\"%.60s\" is not a number.", cell.text);
}
