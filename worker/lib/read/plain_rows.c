/*
 * A block is cut into slices of whole lines, one for each task. Lines are known by their place in the file, so the
 * splitter may take any number in between: a line within a quoted cell may look plain, but is never asked for.
 */
#include "worker/lib/read/plain_rows.h"

#include "kernels/threads.h"
#include "worker/lib/read/limits.h"

#include <assert.h>
#include <stddef.h>
#include <sys/param.h>

enum { SLICE_BYTES = 64 << 10, SLICES_A_THREAD = 4, MOST_THREADS = 16, MOST_SLICES = SLICES_A_THREAD * MOST_THREADS };
_Static_assert(2 * MOST_SLICES * SLICE_BYTES <= TM_MAX_CELL_BYTES, "no plain cell is past the limit");

struct line {
    uint64_t place;
    uint32_t bytes;                  /* with its line end */
    uint32_t first_text, text_count; /* among the slice's */
};

struct slice {
    const char *start, *end;
    struct tm_buffer lines, numbers; /* [lines], and [lines][columns] */
    struct tm_buffer texts, letters; /* cells, and what they point to */
    char apart[64];                  /* from the next, which another thread is filling */
};

struct tm_plain_rows {
    struct tm_reader *reader;
    struct tm_syntax syntax;
    struct tm_threads *pool;
    uint64_t block_end; /* a place */
    uint32_t slice_count, slice, line;
    struct slice slices[MOST_SLICES];
};

bool tm_plain_rows_suit(const struct tm_reader *reader, struct tm_syntax syntax)
{
    return reader->columns > 1 && !reader->lines.encoding && !syntax.terminator &&
           strchr(reader->decimal_comma ? ";|\t" : ",;|\t", syntax.separator);
}

struct tm_plain_rows *tm_plain_rows_new(struct tm_reader *reader, struct tm_syntax syntax)
{
    const unsigned threads = MIN(MAX(reader->reading.threads, 1), MOST_THREADS);
    struct tm_plain_rows *rows = calloc(1, sizeof *rows);
    if (!rows || !(rows->pool = tm_threads_new(threads))) {
        free(rows);
        return NULL;
    }
    rows->reader = reader;
    rows->syntax = syntax;
    rows->slice = rows->slice_count = SLICES_A_THREAD * threads;
    return rows;
}

void tm_plain_rows_free(struct tm_plain_rows *rows)
{
    if (!rows)
        return;
    for (struct slice *slice = rows->slices; slice < rows->slices + rows->slice_count; slice++) {
        tm_buffer_free(&slice->lines);
        tm_buffer_free(&slice->numbers);
        tm_buffer_free(&slice->texts);
        tm_buffer_free(&slice->letters);
    }
    tm_threads_free(rows->pool);
    free(rows);
}

/* Copies the cell at `at` without its quotes. Returns where it ends, or NULL if it has others. */
static const char *copy_cell(const char *at, struct tm_syntax syntax, char **to)
{
    const bool quoted = *at == syntax.quote;
    const char stops[] = {'\r', '\n', syntax.quote, (char)(quoted ? '\0' : syntax.separator), '\0'};
    for (at += quoted;; at += 2) {
        const size_t length = strcspn(at, stops);
        *to = mempcpy(*to, at, length);
        at += length;
        if (!quoted || *at != syntax.quote)
            return quoted ? NULL : at;
        if (at[1] != syntax.quote)
            return at + 1;
        *(*to)++ = syntax.quote;
    }
}

/* Adds the cell at `at` to the slice's texts. Returns where it ends, or NULL. */
static const char *read_text(struct slice *slice, struct tm_syntax syntax, const char *at, uint32_t *empty)
{
    char *const start = (char *)slice->letters.data + slice->letters.size, *to = start;
    if (!(at = copy_cell(at, syntax, &to)) || !tm_is_utf8(start, (size_t)(to - start)))
        return NULL;
    const struct tm_cell cell = tm_cell_trimmed(start, (size_t)(to - start));
    start[cell.text - start + (ptrdiff_t)cell.length] = '\0';
    slice->letters.size += (size_t)(to - start) + 1;
    *empty += cell.length == 0;
    return tm_buffer_append(&slice->texts, &cell, sizeof cell) ? at : NULL;
}

/* Whether the line from `at` to its line end is plain. */
static bool read_cells(const struct tm_plain_rows *rows, struct slice *slice, const char *at, const char *end,
                       double *numbers, uint32_t *text_count)
{
    const uint32_t columns = rows->reader->columns;
    const bool *numeric = rows->reader->numeric, decimal_comma = rows->reader->decimal_comma;
    const char separator = rows->syntax.separator;
    uint32_t empty = 0;
    for (uint32_t column = 0; column < columns; column++) {
        const char *past = numeric && numeric[column] ? tm_read_decimal(at, decimal_comma, &numbers[column]) : NULL;
        if (!past || (*past != separator && past != end)) {
            numbers[column] = tm_text_marker((*text_count)++);
            past = read_text(slice, rows->syntax, at, &empty);
        }
        if (!past || (column + 1 < columns ? *past != separator : past != end))
            return false;
        at = past + 1;
    }
    return columns - empty > 1;
}

/* Without memory, lines are simply not found plain. */
static void read_slice(void *context, size_t index, unsigned thread)
{
    struct tm_plain_rows *rows = context;
    struct slice *slice = &rows->slices[index];
    const struct tm_lines *lines = &rows->reader->lines;
    const size_t row_bytes = rows->reader->columns * sizeof(double);
    (void)thread;
    slice->lines.size = slice->numbers.size = slice->texts.size = slice->letters.size = 0;
    if (!tm_buffer_reserve(&slice->letters, (size_t)(slice->end - slice->start))) /* so that they never move */
        return;
    for (const char *at = slice->start, *next; at < slice->end && tm_buffer_reserve(&slice->numbers, row_bytes);
         at = next) {
        next = (const char *)rawmemchr(at, '\n') + 1;
        const char *end = next - 1 - (next - at > 1 && next[-2] == '\r');
        struct line line = {tm_lines_place(lines) + (uint64_t)(at - tm_lines_unread(lines)), (uint32_t)(next - at),
                            (uint32_t)(slice->texts.size / sizeof(struct tm_cell)), 0};
        double *numbers = (double *)((char *)slice->numbers.data + slice->numbers.size);
        if (!tm_has_byte_order_mark(at) && read_cells(rows, slice, at, end, numbers, &line.text_count) &&
            tm_buffer_append(&slice->lines, &line, sizeof line))
            slice->numbers.size += row_bytes;
    }
}

static bool read_block(struct tm_plain_rows *rows)
{
    struct tm_lines *lines = &rows->reader->lines;
    size_t size = (size_t)rows->slice_count * SLICE_BYTES;
    if (!tm_lines_read_ahead(lines, &size))
        return false;
    const char *const text = tm_lines_unread(lines), *cut = text;
    for (uint32_t n = 0; n < rows->slice_count; n++) {
        const char *due = text + MIN(size, (n + 1) * (size_t)SLICE_BYTES);
        const char *line_end = memrchr(cut, '\n', (size_t)(due - cut));
        rows->slices[n].start = cut;
        rows->slices[n].end = cut = line_end ? line_end + 1 : cut;
    }
    rows->block_end = tm_lines_place(lines) + (cut > text ? (size_t)(cut - text) : size);
    rows->slice = rows->line = 0;
    tm_threads_each(rows->pool, MIN(rows->slice_count, howmany(size, SLICE_BYTES)), read_slice, rows);
    for (size_t n = howmany(size, SLICE_BYTES); n < rows->slice_count; n++)
        rows->slices[n].lines.size = 0;
    return true;
}

/* The first plain line of the block that begins at the place or later; or NULL. */
static const struct line *find_line(struct tm_plain_rows *rows, uint64_t place)
{
    for (; rows->slice < rows->slice_count; rows->slice++, rows->line = 0) {
        const struct tm_buffer *list = &rows->slices[rows->slice].lines;
        for (const struct line *lines = list->data; rows->line < list->size / sizeof *lines; rows->line++)
            if (lines[rows->line].place >= place)
                return &lines[rows->line];
    }
    return NULL;
}

enum tm_next tm_plain_rows_peek(struct tm_plain_rows *rows)
{
    struct tm_reader *reader = rows->reader;
    const uint64_t place = tm_lines_place(&reader->lines);
    if (place >= rows->block_end && !read_block(rows))
        return TM_NEXT_ERROR;
    const struct line *line = find_line(rows, place);
    if (!line || line->place != place)
        return TM_NEXT_END;
    const struct slice *slice = &rows->slices[rows->slice];
    reader->record = (struct tm_record){
        .count = reader->columns,
        .text_count = line->text_count,
        .cells = line->text_count ? (const struct tm_cell *)slice->texts.data + line->first_text : NULL,
        .numbers = (const double *)slice->numbers.data + (size_t)rows->line * reader->columns};
    return TM_NEXT_FOUND;
}

void tm_plain_rows_accept(struct tm_plain_rows *rows)
{
    const struct line *line = (const struct line *)rows->slices[rows->slice].lines.data + rows->line;
    assert(line->place == tm_lines_place(&rows->reader->lines));
    tm_lines_pass(&rows->reader->lines, line->bytes);
}
