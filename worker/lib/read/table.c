/*
 * Tables in text: CSV, TSV and columns between spaces. Every record has exactly the table's columns. What people put
 * around the rows (units, notes, totals) is left out and counted; any other row that does not fit is an error.
 */
#include "worker/lib/read/dialect.h"

#include "worker/lib/read/limits.h"
#include "worker/lib/read/plain_rows.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

enum { FEW_NOTES = 20, LONG_LIST = 9 };

struct table {
    struct tm_splitter splitter;
    struct tm_dialect dialect;
    struct tm_names header;
    uint64_t foot_line; /* where the totals begin; 0 until a row looks like them, and UINT64_MAX if that was data */
    bool in_notes;
    struct tm_plain_rows *plain; /* made when it is first of use, after each start */
    uint32_t word_column;        /* the first whose name is a word; or TM_NONE */

    /* Where an image is a list of numbers in one cell, the list is spread over columns. */
    uint32_t list_column, list_length;
    bool *kept; /* [splitter.width] */
    struct tm_cell *spread;
};

static enum tm_next detect_table(struct tm_reader *reader, const struct tm_opening *opening)
{
    (void)reader;
    (void)opening;
    return TM_NEXT_FOUND;
}

static bool start_at_line(struct tm_reader *reader, uint64_t line)
{
    struct table *table = reader->state;
    tm_plain_rows_free(table->plain);
    table->plain = NULL;
    return tm_splitter_start(&table->splitter, &reader->lines, table->dialect.syntax, line - 1);
}

static enum tm_next go_to_line(struct tm_reader *reader, uint64_t line)
{
    struct table *table = reader->state;
    return start_at_line(reader, line) ? tm_splitter_next(&table->splitter) : TM_NEXT_ERROR;
}

static bool rewind_table(struct tm_reader *reader)
{
    struct table *table = reader->state;
    table->in_notes = false;
    if (!reader->header)
        return start_at_line(reader, table->dialect.first_line);
    if (go_to_line(reader, table->dialect.first_line) != TM_NEXT_FOUND)
        return false;
    if (!table->dialect.units || reader->reading.options->all_rows)
        return true;
    const enum tm_next next = tm_splitter_next(&table->splitter);
    tm_reader_leave_out(reader, table->splitter.line, "it looks like units");
    return next == TM_NEXT_FOUND;
}

static bool read_names(struct tm_reader *reader, struct table *table)
{
    const struct tm_splitter *header = &table->splitter;
    const uint32_t unnamed = table->dialect.row_names;
    if (go_to_line(reader, table->dialect.first_line) != TM_NEXT_FOUND)
        return false;
    for (uint32_t column = 0; column < reader->columns; column++) {
        const char *name = column < unnamed ? "" : header->cells[column - unnamed].text;
        if (reader->header_guessed && tm_dictionary_find(&reader->names.exact, name, strlen(name)))
            return tm_reader_refuse(reader, header->line, column,
                                    "an earlier column is also named \"%.60s\". Pass --header or --no-header.", name);
        if (!tm_reader_add_name(reader, name))
            return false;
        if (table->word_column == TM_NONE && *name && !tm_dialect_is_number(header->cells[column - unnamed]))
            table->word_column = column;
    }
    return true;
}

/* Beside an image, a column of words is of no use unless an option names it or it may be the target. */
static bool keep_columns(struct tm_reader *reader, struct table *table)
{
    const struct tm_data_options *options = reader->reading.options;
    const bool choose = reader->header && (tm_is_set(options->target) || reader->reading.expected);
    struct tm_names wanted = {0};
    table->header = reader->names;
    reader->names = (struct tm_names){0};
    bool ok = (tm_names_parse(&wanted, options->target) && tm_names_parse(&wanted, options->keep)) ||
              tm_no_memory(reader->reading.error);
    reader->columns = 0;
    for (uint32_t i = 0; ok && i < table->splitter.width; i++) {
        const char *name = reader->header ? tm_names_at(&table->header, i) : "";
        table->kept[i] = !choose || i == table->list_column || tm_dialect_is_number(table->splitter.cells[i]) ||
                         tm_names_find(&wanted, name) != TM_NONE;
        const uint32_t count = i == table->list_column ? table->list_length : table->kept[i];
        for (uint32_t place = 0; ok && reader->header && place < count; place++) {
            char numbered[32];
            snprintf(numbered, sizeof numbered, "pixel %" PRIu32, place + 1);
            ok = tm_reader_add_name(reader, count > 1 ? numbered : name);
        }
        reader->columns += count;
    }
    tm_names_free(&wanted);
    return ok;
}

static bool find_list(struct tm_reader *reader, struct table *table)
{
    const struct tm_splitter *row = &table->splitter;
    const struct tm_expected *model = reader->reading.expected;
    const uint32_t *shape = reader->reading.options->shape;
    const uint64_t wanted =
        model ? (model->columns ? 0 : model->values) : (uint64_t)shape[0] * shape[1] * (shape[2] ? shape[2] : 1);
    if (reader->reading.role.labels || !rewind_table(reader) || tm_splitter_next(&table->splitter) != TM_NEXT_FOUND ||
        row->count < row->width)
        return true;
    for (uint32_t i = 0; i < row->width; i++) {
        const uint32_t length = tm_dialect_list(row->cells[i], NULL, 0);
        if (length >= LONG_LIST && !wanted && !model && !tm_is_set(reader->reading.options->text))
            tm_reader_warn(reader, row->line, i,
                           "the cell holds %" PRIu32
                           " numbers, which are read as words. If they are an image, pass --shape.",
                           length);
        if (length == 0 || length != wanted || length > TM_MAX_COLUMNS)
            continue;
        table->list_column = i;
        table->list_length = length;
        table->kept = calloc(row->width, sizeof *table->kept);
        table->spread = calloc(row->width + length, sizeof *table->spread);
        return table->kept && table->spread ? keep_columns(reader, table) : tm_no_memory(reader->reading.error);
    }
    return true;
}

static bool open_table(struct tm_reader *reader)
{
    struct table *table = reader->state;
    reader->form = TM_FORM_CELLS;
    reader->first_index = 1;
    table->word_column = TM_NONE;
    if (!tm_dialect_detect(reader, &table->splitter, &table->dialect))
        return false;
    table->splitter.width = reader->columns;
    const char separator = table->dialect.syntax.separator, quoted[] = {'"', separator, '"', '\0'};
    snprintf(reader->format, sizeof reader->format, "a table separated by %s, %s%s%s",
             separator == '\t'  ? "tabs"
             : separator == ' ' ? "spaces"
                                : quoted,
             reader->header ? "with a header" : "without a header", reader->decimal_comma ? ", decimal commas" : "",
             table->dialect.syntax.quote == '\'' ? ", single quotes" : "");
    return (!reader->header || read_names(reader, table)) && find_list(reader, table);
}

static void close_table(struct tm_reader *reader)
{
    struct table *table = reader->state;
    tm_plain_rows_free(table->plain);
    tm_splitter_free(&table->splitter);
    tm_names_free(&table->header);
    free(table->kept);
    free(table->spread);
}

/* Without the empty cells that follow the last column. */
static uint32_t count_cells(const struct tm_splitter *row)
{
    uint32_t count = row->count;
    while (count > row->width && row->cells[count - 1].length == 0)
        count--;
    return count;
}

static bool check_width(const struct tm_reader *reader, const struct table *table)
{
    const struct tm_splitter *row = &table->splitter;
    const uint32_t count = count_cells(row);
    return count == row->width ||
           tm_reader_refuse(reader, row->line, TM_NONE,
                            "the row has %" PRIu32 " cell%s, but line %" PRIu64 " has %" PRIu32 ". %s, or pass "
                            "--separator or --skip-rows if this is not %s.",
                            count, count == 1 ? "" : "s", table->dialect.first_line, row->width,
                            count < row->width ? "Complete or delete it (is the file truncated?)"
                                               : "Put quotes around a cell that holds the separator",
                            reader->format);
}

/* Files that were joined with cat repeat their header, and a table copied from Markdown may bring its fence along. */
static bool is_furniture(const struct tm_reader *reader, const struct table *table)
{
    const struct tm_splitter *row = &table->splitter;
    const struct tm_names *header = table->spread ? &table->header : &reader->names;
    if (row->count == 1)
        return strcmp(row->cells[0].text, "```") == 0;
    if (!reader->header || reader->header_guessed || row->width < 2 || row->count < row->width)
        return false;
    uint32_t words = 0;
    for (uint32_t i = 0; i < row->width; i++) {
        if (row->cells[i].length == 0 && i == 0)
            continue;
        if (strcmp(row->cells[i].text, tm_names_at(header, i)) != 0)
            return false;
        words += !tm_dialect_is_number(row->cells[i]);
    }
    return words > 1;
}

/* A note is no whole row, begins with words, and is set apart: by a gap, by its marks, or by standing among numbers. */
static bool is_note(const struct table *table)
{
    const struct tm_splitter *row = &table->splitter;
    const struct tm_cell first = row->cells[0];
    const bool ragged = count_cells(row) != row->width, lone = row->filled == 1 && row->width > 1;
    double seconds;
    if (!(ragged || lone) || tm_cell_is_missing(first) || tm_cell_is_placeholder(first) ||
        tm_cell_amount(first, false, &seconds) || tm_cell_amount(first, true, &seconds) ||
        tm_cell_date(first, TM_ORDER_UNKNOWN, &seconds))
        return false;
    const bool marked = strchr("#*(", first.text[0]) || strstr(first.text, ": ") || first.text[first.length - 1] == ':';
    if (ragged)
        return table->dialect.first_is_typed || row->after_gap || table->in_notes ||
               (marked && row->count < row->width);
    return table->dialect.first_is_typed ||
           ((row->after_gap || table->in_notes) && row->width > 2 && strchr(first.text, ' '));
}

static const char *const summaries[] = {"average",     "mean",  "median", "min", "max", "count",
                                        "grand total", "total", "totals", "sum", NULL};
enum { FIRST_TOTAL = 6 };

/* Perhaps with a colon. */
static bool is_one_of(struct tm_cell cell, const char *const *words)
{
    if (cell.length < 3 || cell.length > sizeof "grand total" || cell.text[0] < 'A')
        return false;
    const size_t length = cell.length - (cell.text[cell.length - 1] == ':');
    while (*words && (strncasecmp(cell.text, *words, length) != 0 || (*words)[length]))
        words++;
    return *words != NULL;
}

/* Whether the first cell that holds anything is one of the words. */
static bool begins_with(const struct tm_splitter *row, const char *const *words)
{
    const struct tm_cell *cell = row->cells;
    while (cell->length == 0 && cell + 1 < row->cells + row->count)
        cell++;
    return row->width > 1 && is_one_of(*cell, words);
}

/* The first row that says "Total" begins the table's foot, if no example follows. It leaves the splitter on that row.
 */
static enum tm_next find_foot(struct tm_reader *reader, struct table *table)
{
    struct tm_splitter *row = &table->splitter;
    if (table->foot_line || !begins_with(row, summaries + FIRST_TOTAL))
        return TM_NEXT_FOUND;
    const uint64_t line = row->line;
    enum tm_next next = reader->rows >= 2 ? tm_splitter_next(row) : TM_NEXT_FOUND;
    for (int i = 0;
         i < FEW_NOTES && reader->rows >= 2 && next == TM_NEXT_FOUND && (is_note(table) || begins_with(row, summaries));
         i++)
        next = tm_splitter_next(row);
    table->foot_line = next == TM_NEXT_END ? line : UINT64_MAX;
    return go_to_line(reader, line);
}

static bool spread_row(struct tm_reader *reader, struct table *table)
{
    const struct tm_splitter *row = &table->splitter;
    struct tm_cell *to = table->spread;
    for (uint32_t i = 0; i < row->width; i++) {
        if (i != table->list_column) {
            *to = row->cells[i];
            to += table->kept[i];
        } else if (tm_dialect_list(row->cells[i], to, table->list_length) == table->list_length) {
            to += table->list_length;
        } else {
            return tm_reader_refuse(reader, row->line, TM_NONE,
                                    "cell %" PRIu32 " does not hold the %" PRIu32 " numbers of an image.", i + 1,
                                    table->list_length);
        }
    }
    reader->record.cells = table->spread;
    return true;
}

/* A plain row is no note, but it could be the header again, or totals. */
static bool is_surely_example(const struct tm_reader *reader, const struct table *table)
{
    const struct tm_cell first = tm_record_cell(&reader->record, 0);
    const char *word = table->word_column == TM_NONE ? NULL : tm_record_cell(&reader->record, table->word_column).text;
    return !(first.text && (first.length == 0 || is_one_of(first, summaries + FIRST_TOTAL))) &&
           !(word && strcmp(word, tm_names_at(&reader->names, table->word_column)) == 0) &&
           !(table->foot_line && reader->lines.number + 1 >= table->foot_line);
}

/* TM_NEXT_END if the next line is for the splitter. */
static enum tm_next next_plain_row(struct tm_reader *reader, struct table *table)
{
    if (!table->plain && !table->spread && tm_plain_rows_suit(reader, table->dialect.syntax))
        table->plain = tm_plain_rows_new(reader, table->dialect.syntax);
    const enum tm_next next =
        table->plain && !table->splitter.read_ahead ? tm_plain_rows_peek(table->plain) : TM_NEXT_END;
    if (next != TM_NEXT_FOUND || !is_surely_example(reader, table))
        return next == TM_NEXT_ERROR ? next : TM_NEXT_END;
    tm_plain_rows_accept(table->plain);
    table->splitter.count = table->splitter.width; /* it goes by the row before */
    table->in_notes = false;
    reader->line = reader->lines.number;
    return TM_NEXT_FOUND;
}

static enum tm_next next_split_row(struct tm_reader *reader, struct table *table)
{
    const struct tm_splitter *row = &table->splitter;
    for (;; table->in_notes = true) {
        enum tm_next next = tm_splitter_next(&table->splitter);
        while (next == TM_NEXT_FOUND && is_furniture(reader, table))
            next = tm_splitter_next(&table->splitter);
        if (next == TM_NEXT_FOUND && reader->reading.options->all_rows)
            break;
        if (next != TM_NEXT_FOUND || (next = find_foot(reader, table)) != TM_NEXT_FOUND)
            return next;
        if (table->foot_line && row->line >= table->foot_line)
            tm_reader_leave_out(reader, row->line, "it looks like totals");
        else if (reader->left_out.rows < FEW_NOTES + reader->rows / 5 && is_note(table))
            tm_reader_leave_out(reader, row->line, "it looks like a note");
        else
            break;
    }
    table->in_notes = false;
    reader->line = row->line;
    reader->record = (struct tm_record){.count = reader->columns, .cells = row->cells};
    return check_width(reader, table) && (!table->spread || spread_row(reader, table)) ? TM_NEXT_FOUND : TM_NEXT_ERROR;
}

static enum tm_next next_row(struct tm_reader *reader)
{
    const enum tm_next plain = next_plain_row(reader, reader->state);
    return plain == TM_NEXT_END ? next_split_row(reader, reader->state) : plain;
}

const struct tm_format tm_table_format = {
    .text = true,
    .detect = detect_table,
    .state_size = sizeof(struct table),
    .open = open_table,
    .rewind = rewind_table,
    .next = next_row,
    .close = close_table,
};
