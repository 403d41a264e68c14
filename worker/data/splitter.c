/*
 * libcsv is fed a line at a time, so that each row knows its line. Only a row that is quoted by the book may span
 * lines: otherwise one stray quote would swallow the rows after it without a word.
 */
#include "worker/data/splitter.h"

#include "worker/data/limits.h"

#include <inttypes.h>

enum { PARSER_GROWTH_BYTES = 1 << 16 };
enum quoting { STRICT_QUOTES, STRAY_QUOTES, NO_QUOTES };

/* The bytes of white space at `at`, counting no-break spaces, if the cell has `length` bytes to spare. */
static size_t space_at(const char *at, size_t length, bool backwards)
{
    if (length >= 1 && (unsigned char)at[backwards ? -1 : 0] <= ' ' && strchr(" \t\n", at[backwards ? -1 : 0]))
        return 1;
    return length >= 2 && memcmp(backwards ? at - 2 : at, "\xc2\xa0", 2) == 0 ? 2 : 0;
}

static bool is_visible_ascii(char c)
{
    return (signed char)c > ' ';
}

static void on_cell(void *bytes, size_t length, void *context)
{
    struct tm_splitter *splitter = context;
    if ((!bytes && splitter->separator == ' ') || splitter->count > TM_MAX_COLUMNS)
        return;
    const char *text = bytes ? bytes : "";
    splitter->quoted = bytes != NULL;
    if (length > 0 && !(is_visible_ascii(text[0]) && is_visible_ascii(text[length - 1]))) {
        for (size_t space; (space = space_at(text, length, false)); text += space)
            length -= space;
        for (size_t space; (space = space_at(text + length, length, true));)
            length -= space;
    }

    char *copy = tm_buffer_extend(&splitter->text, length + 1);
    struct tm_cell *cell = tm_buffer_extend(&splitter->cell_list, sizeof *cell);
    if (!copy || !cell) {
        splitter->no_memory = true;
        return;
    }
    memcpy(copy, text, length);
    copy[length] = '\0';
    cell->length = length;
    splitter->count++;
    splitter->filled += length > 0;
    if (length > TM_MAX_CELL_BYTES)
        splitter->oversized = splitter->count;
}

static void on_row_end(int terminator, void *context)
{
    (void)terminator;
    ((struct tm_splitter *)context)->complete = true;
}

static void begin_row(struct tm_splitter *splitter, enum quoting quoting)
{
    if (!splitter->complete) {
        csv_set_opts(&splitter->parser, 0);
        csv_fini(&splitter->parser, NULL, NULL, NULL);
    }
    csv_set_opts(&splitter->parser, CSV_REPALL_NL | CSV_EMPTY_IS_NULL | (quoting == STRICT_QUOTES ? CSV_STRICT : 0));
    csv_set_quote(&splitter->parser, quoting == NO_QUOTES ? '\0' : '"');
    splitter->text.size = splitter->cell_list.size = 0;
    splitter->count = splitter->filled = splitter->oversized = 0;
    splitter->complete = splitter->quoted = false;
}

/* False if the line breaks the rules of quoting. */
static bool feed_line(struct tm_splitter *splitter)
{
    char *line = splitter->lines->line;
    const size_t length = splitter->lines->length;
    for (size_t i = 0; splitter->separator == ' ' && i < length; i++)
        if (line[i] == '\t')
            line[i] = ' ';
    line[length] = '\n';
    const size_t parsed = csv_parse(&splitter->parser, line, length + 1, on_cell, on_row_end, splitter);
    line[length] = '\0';
    splitter->no_memory |= csv_error(&splitter->parser) == CSV_ENOMEM;
    return parsed == length + 1;
}

static bool refuse_open_quote(const struct tm_splitter *splitter)
{
    return tm_lines_refuse(splitter->lines, splitter->line,
                           "the quote that opens column %" PRIu32 " is not closed properly, or the file is truncated. "
                           "Inside quotes, a quote is written twice.",
                           splitter->count + 1);
}

static bool check_limits(const struct tm_splitter *splitter)
{
    if (splitter->no_memory)
        return tm_data_no_memory(splitter->lines->source->error);
    if (splitter->count > TM_MAX_COLUMNS)
        return tm_lines_refuse(splitter->lines, splitter->line, "there are more columns than the limit of %u.",
                               TM_MAX_COLUMNS);
    if (splitter->oversized || (!splitter->complete && splitter->parser.entry_pos > TM_MAX_CELL_BYTES))
        return tm_lines_refuse(splitter->lines, splitter->line,
                               "column %" PRIu32 " is longer than the limit of %u MiB a cell. Is a quote left open?",
                               splitter->oversized ? splitter->oversized : splitter->count + 1,
                               TM_MAX_CELL_BYTES >> 20);
    return splitter->text.size <= TM_MAX_ROW_BYTES ||
           tm_lines_refuse(splitter->lines, splitter->line, "the row is longer than the limit of %u MiB.",
                           TM_MAX_ROW_BYTES >> 20);
}

/* Splits the row that begins on the current line. */
static bool split_row(struct tm_splitter *splitter)
{
    splitter->line = splitter->lines->number;
    begin_row(splitter, STRICT_QUOTES);
    if (!feed_line(splitter)) {
        for (enum quoting quoting = STRAY_QUOTES; quoting <= NO_QUOTES && !splitter->complete; quoting++) {
            begin_row(splitter, quoting);
            feed_line(splitter);
        }
    }
    while (check_limits(splitter)) {
        if (splitter->complete)
            return true;
        const enum tm_next next = tm_lines_next(splitter->lines);
        if (next == TM_NEXT_ERROR)
            return false;
        if (next == TM_NEXT_END || !feed_line(splitter))
            return refuse_open_quote(splitter);
    }
    return false;
}

enum tm_next tm_splitter_next(struct tm_splitter *splitter)
{
    for (uint32_t blank = 0; blank <= TM_MAX_BLANK_LINES; blank++) {
        const enum tm_next next = tm_lines_next(splitter->lines);
        if (next != TM_NEXT_FOUND)
            return next;
        if (!split_row(splitter))
            return TM_NEXT_ERROR;
        /* A lone "" is how a table of one column writes a missing value. */
        if (splitter->filled == 0 && !(splitter->count == 1 && splitter->quoted))
            continue;
        struct tm_cell *cells = splitter->cell_list.data;
        const char *text = splitter->text.data;
        for (uint32_t i = 0; i < splitter->count; text += cells[i++].length + 1)
            cells[i].text = text;
        splitter->cells = cells;
        return TM_NEXT_FOUND;
    }
    tm_lines_refuse(splitter->lines, splitter->line, "there are more empty rows together than the limit of %u.",
                    TM_MAX_BLANK_LINES);
    return TM_NEXT_ERROR;
}

bool tm_splitter_start(struct tm_splitter *splitter, struct tm_lines *lines, char separator, uint64_t skipped)
{
    if (!splitter->lines) {
        csv_init(&splitter->parser, 0);
        csv_set_blk_size(&splitter->parser, PARSER_GROWTH_BYTES);
    }
    splitter->lines = lines;
    splitter->separator = separator;
    csv_set_delim(&splitter->parser, (unsigned char)separator);
    enum tm_next next = tm_lines_rewind(lines) ? TM_NEXT_FOUND : TM_NEXT_ERROR;
    while (next == TM_NEXT_FOUND && lines->number < skipped)
        next = tm_lines_next(lines);
    return next != TM_NEXT_ERROR;
}

void tm_splitter_free(struct tm_splitter *splitter)
{
    csv_free(&splitter->parser);
    tm_buffer_free(&splitter->text);
    tm_buffer_free(&splitter->cell_list);
}
