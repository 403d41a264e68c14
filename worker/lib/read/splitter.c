/*
 * libcsv is fed a line at a time, so that each row knows its line. Only a row that is quoted by the book may span
 * lines: otherwise one stray quote would swallow the rows after it without a word. A line with no quotes, or with none
 * that make sense, leaves nothing to parse and is cut in place, which saves copying it twice.
 * A backslash is an escape only in a row that cannot be read otherwise.
 */
#include "worker/lib/read/splitter.h"

#include "worker/lib/read/limits.h"
#include "worker/lib/read/names.h"

#include <inttypes.h>
#include <stddef.h>

enum { PARSER_GROWTH_BYTES = 1 << 16 };
enum quoting { STRICT_QUOTES, STRAY_QUOTES };

static inline void add_cell(struct tm_splitter *splitter, struct tm_cell cell)
{
    if (!tm_buffer_append(&splitter->cell_list, &cell, sizeof cell)) {
        splitter->no_memory = true;
        return;
    }
    splitter->count++;
    splitter->filled += cell.length > 0;
    if (cell.length > TM_MAX_CELL_BYTES)
        splitter->oversized = splitter->count;
}

/* The copies may still move, so the cells learn where they are once the row is whole. */
static void on_cell(void *bytes, size_t length, void *context)
{
    struct tm_splitter *splitter = context;
    if ((!bytes && splitter->syntax.separator == ' ') || splitter->count > TM_MAX_COLUMNS)
        return;
    const struct tm_cell cell = tm_cell_trimmed(bytes ? bytes : "", length);
    if (tm_buffer_append(&splitter->text, cell.text, cell.length) && tm_buffer_append(&splitter->text, "", 1))
        add_cell(splitter, cell);
    else
        splitter->no_memory = true;
}

static void place_cells(struct tm_splitter *splitter)
{
    struct tm_cell *cells = splitter->cell_list.data;
    const char *text = splitter->text.data;
    for (uint32_t i = 0; i < splitter->count; text += cells[i++].length + 1)
        cells[i].text = text;
}

static void on_row_end(int terminator, void *context)
{
    (void)terminator;
    ((struct tm_splitter *)context)->complete = true;
}

static void clear_row(struct tm_splitter *splitter)
{
    splitter->text.size = splitter->cell_list.size = 0;
    splitter->count = splitter->filled = splitter->oversized = 0;
}

static void begin_row(struct tm_splitter *splitter, enum quoting quoting)
{
    if (!splitter->complete) {
        csv_set_opts(&splitter->parser, 0);
        csv_fini(&splitter->parser, NULL, NULL, NULL);
    }
    csv_set_opts(&splitter->parser, CSV_REPALL_NL | CSV_EMPTY_IS_NULL | (quoting == STRICT_QUOTES ? CSV_STRICT : 0));
    splitter->complete = false;
    clear_row(splitter);
}

/* Cuts the line at each separator, in place. */
static void cut_line(struct tm_splitter *splitter, char *start, size_t length)
{
    const char *const last = start + length;
    const char separator = splitter->syntax.separator;
    clear_row(splitter);
    for (char *end; start <= last && splitter->count <= TM_MAX_COLUMNS; start = end + 1) {
        end = strchrnul(start, separator);
        const struct tm_cell cell = tm_cell_trimmed(start, (size_t)(end - start));
        start[cell.text - start + (ptrdiff_t)cell.length] = '\0';
        if (end > start || separator != ' ')
            add_cell(splitter, cell);
    }
}

/* Some writers put a backslash before a separator in place of quotes. False unless that gives `width` cells. */
static bool cut_escaped_line(struct tm_splitter *splitter, uint32_t width)
{
    char *const line = splitter->lines->line;
    const char separator = splitter->syntax.separator;
    if (!memchr(line, '\\', splitter->lines->length))
        return false;
    uint32_t plain = 0, escaped = 0;
    for (const char *at = line; (at = strchr(at, separator)); at++)
        ++*(at > line && at[-1] == '\\' ? &escaped : &plain);
    if (escaped == 0 || plain + 1 != width)
        return false;
    clear_row(splitter);
    char *to = line, *start = line;
    for (const char *from = line; splitter->count < width && !splitter->no_memory; from++) {
        if (*from && *from != separator) {
            from += *from == '\\' && from[1] == separator;
            *to++ = *from;
            continue;
        }
        const struct tm_cell cell = tm_cell_trimmed(start, (size_t)(to - start));
        start[cell.text - start + (ptrdiff_t)cell.length] = '\0';
        add_cell(splitter, cell);
        start = ++to;
    }
    return true;
}

static const char *escaped_quote(const struct tm_splitter *splitter)
{
    return strstr(splitter->lines->line, (const char[]){'\\', splitter->syntax.quote, '\0'});
}

/* A copy of the line with each escaped quote doubled, as libcsv wants it. NULL without memory. */
static char *unescape(struct tm_splitter *splitter, size_t *length)
{
    const char quote = splitter->syntax.quote;
    splitter->unescaped.size = 0;
    char *const copy = tm_buffer_extend(&splitter->unescaped, *length + 1), *to = copy;
    for (const char *from = splitter->lines->line; copy && *from; from++) {
        if (*from == '\\' && from[1] == quote)
            *to++ = *++from;
        else if (*from == '\\' && from[1] == '\\')
            from++;
        *to++ = *from;
    }
    *length = (size_t)(to - copy);
    splitter->no_memory |= !copy;
    return copy;
}

/* False if the line breaks the rules of quoting. */
static bool feed_line(struct tm_splitter *splitter)
{
    size_t length = splitter->lines->length;
    char *line = splitter->backslashes ? unescape(splitter, &length) : splitter->lines->line;
    if (!line)
        return false;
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

static bool check_limits(const struct tm_splitter *splitter, bool open)
{
    if (splitter->no_memory)
        return tm_no_memory(splitter->lines->source->error);
    if (splitter->count > TM_MAX_COLUMNS)
        return tm_lines_refuse(splitter->lines, splitter->line, "there are more columns than the limit of %u.",
                               TM_MAX_COLUMNS);
    if (splitter->oversized || (open && splitter->parser.entry_pos > TM_MAX_CELL_BYTES))
        return tm_lines_refuse(splitter->lines, splitter->line,
                               "column %" PRIu32 " is longer than the limit of %u MiB a cell. Is a quote left open?",
                               splitter->oversized ? splitter->oversized : splitter->count + 1,
                               TM_MAX_CELL_BYTES >> 20);
    return splitter->text.size <= TM_MAX_ROW_BYTES ||
           tm_lines_refuse(splitter->lines, splitter->line, "the row is longer than the limit of %u MiB.",
                           TM_MAX_ROW_BYTES >> 20);
}

static enum tm_next next_line(struct tm_splitter *splitter)
{
    struct tm_lines *lines = splitter->lines;
    const enum tm_next next = splitter->read_ahead ? TM_NEXT_FOUND : tm_lines_next(lines);
    splitter->read_ahead = false;
    for (size_t i = 0; next == TM_NEXT_FOUND && splitter->syntax.separator == ' ' && i < lines->length; i++)
        if (lines->line[i] == '\t')
            lines->line[i] = ' ';
    if (next == TM_NEXT_FOUND && splitter->syntax.terminator) {
        size_t length = lines->length;
        while (length > 0 && (lines->line[length - 1] == ' ' || lines->line[length - 1] == splitter->syntax.terminator))
            length--;
        lines->line[lines->length = length] = '\0';
    }
    return next;
}

static bool try_row(struct tm_splitter *splitter, enum quoting quoting, bool backslashes)
{
    begin_row(splitter, quoting);
    splitter->backslashes = backslashes;
    return feed_line(splitter);
}

/* Whether libcsv makes sense of the line's quotes: strictly, with backslashes, or else within this line alone. */
static bool begin_quoted_row(struct tm_splitter *splitter)
{
    splitter->stray = false;
    splitter->quoted = memchr(splitter->lines->line, splitter->syntax.quote, splitter->lines->length) != NULL;
    if (!splitter->quoted)
        return false;
    const bool strict = try_row(splitter, STRICT_QUOTES, false);
    if (strict && (splitter->complete || !escaped_quote(splitter)))
        return true;
    if (escaped_quote(splitter) && try_row(splitter, STRICT_QUOTES, true) && (splitter->complete || !strict))
        return true;
    splitter->stray = !strict;
    try_row(splitter, strict ? STRICT_QUOTES : STRAY_QUOTES, false);
    return strict || splitter->complete;
}

static bool is_tabbed_row(const struct tm_splitter *splitter, uint32_t width)
{
    uint32_t cells = 1;
    for (const char *at = splitter->lines->line; (at = strchr(at, '\t')); at++)
        cells++;
    return splitter->syntax.separator == '\t' && width > 1 && cells == width;
}

/*
 * Many TSV files know no quoting, so a text that begins with a quote would swallow rows up to the next quote. If the
 * line that leaves it open and the next are both whole rows, it is just a character. Otherwise the next line waits.
 */
static enum tm_next find_plain_quote(struct tm_splitter *splitter, uint32_t width)
{
    if (splitter->complete || !is_tabbed_row(splitter, width))
        return TM_NEXT_END;
    splitter->opening.size = 0;
    if (!tm_buffer_append(&splitter->opening, splitter->lines->line, splitter->lines->length + 1)) {
        tm_no_memory(splitter->lines->source->error);
        return TM_NEXT_ERROR;
    }
    const enum tm_next next = next_line(splitter);
    splitter->read_ahead = next == TM_NEXT_FOUND;
    return splitter->read_ahead && !is_tabbed_row(splitter, width) ? TM_NEXT_END : next;
}

/* Splits the row that begins on the current line. */
static bool split_row(struct tm_splitter *splitter)
{
    const uint32_t width = splitter->count;
    splitter->line = splitter->lines->number;
    if (!begin_quoted_row(splitter)) {
        if (!cut_escaped_line(splitter, splitter->width ? splitter->width : width))
            cut_line(splitter, splitter->lines->line, splitter->lines->length);
        return check_limits(splitter, false);
    }
    const enum tm_next plain = find_plain_quote(splitter, width);
    if (plain == TM_NEXT_FOUND) {
        cut_line(splitter, splitter->opening.data, splitter->opening.size - 1);
        splitter->stray = true;
    }
    if (plain != TM_NEXT_END)
        return plain == TM_NEXT_FOUND && check_limits(splitter, false);
    while (check_limits(splitter, !splitter->complete)) {
        if (splitter->complete) {
            place_cells(splitter);
            return true;
        }
        const enum tm_next next = next_line(splitter);
        if (next == TM_NEXT_ERROR)
            return false;
        if (next == TM_NEXT_END)
            return refuse_open_quote(splitter);
        const char *escape = escaped_quote(splitter);
        splitter->backslashes |=
            escape && escape[2] && escape[2] != escape[1] && escape[2] != splitter->syntax.separator;
        if (!feed_line(splitter))
            return refuse_open_quote(splitter);
    }
    return false;
}

enum tm_next tm_splitter_next(struct tm_splitter *splitter)
{
    const struct tm_lines *lines = splitter->lines;
    const char nothing[] = {splitter->syntax.separator, ' ', '\0'};
    uint64_t blank_bytes = 0;
    for (uint32_t blank = 0; blank <= TM_MAX_BLANK_LINES && blank_bytes <= TM_MAX_BLANK_BYTES; blank++) {
        const enum tm_next next = next_line(splitter);
        if (next != TM_NEXT_FOUND)
            return next;
        blank_bytes += lines->length;
        splitter->after_gap = blank > 0;
        if ((unsigned char)lines->line[0] < '0' || lines->line[0] == *nothing)
            if (strspn(lines->line, nothing) == lines->length)
                continue;
        if (!split_row(splitter))
            return TM_NEXT_ERROR;
        splitter->cells = splitter->cell_list.data;
        /* A lone "" is how a table of one column writes a missing value. */
        if (splitter->filled > 0 || (splitter->count == 1 && splitter->quoted))
            return TM_NEXT_FOUND;
    }
    tm_lines_refuse(lines, lines->number, "there are more empty rows together than the limit of %u, or of %u MiB.",
                    TM_MAX_BLANK_LINES, TM_MAX_BLANK_BYTES >> 20);
    return TM_NEXT_ERROR;
}

bool tm_splitter_start(struct tm_splitter *splitter, struct tm_lines *lines, struct tm_syntax syntax, uint64_t skipped)
{
    if (!splitter->lines) {
        csv_init(&splitter->parser, 0);
        csv_set_blk_size(&splitter->parser, PARSER_GROWTH_BYTES);
    }
    splitter->lines = lines;
    splitter->syntax = syntax;
    splitter->read_ahead = false;
    clear_row(splitter);
    csv_set_delim(&splitter->parser, (unsigned char)syntax.separator);
    csv_set_quote(&splitter->parser, (unsigned char)syntax.quote);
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
    tm_buffer_free(&splitter->opening);
    tm_buffer_free(&splitter->unescaped);
}

struct parsing {
    struct tm_names *names;
    bool ok;
};

static void on_name(void *name, size_t length, void *context)
{
    struct parsing *parsing = context;
    if (length > 0 && !tm_names_add(parsing->names, name))
        parsing->ok = false;
}

bool tm_names_parse(struct tm_names *names, const char *list)
{
    if (!list)
        return true;
    struct parsing parsing = {names, true};
    struct csv_parser parser;
    csv_init(&parser, CSV_APPEND_NULL);
    const bool whole = csv_parse(&parser, list, strlen(list), on_name, NULL, &parsing) == strlen(list);
    csv_fini(&parser, on_name, NULL, &parsing);
    csv_free(&parser);
    return whole && parsing.ok;
}
