/* `text` holds the unread part of the file, a block at a time, and grows only for a line that is longer than that. */
#include "worker/lib/read/lines.h"

#include "worker/lib/read/limits.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>
#include <utf8proc.h>

enum { BLOCK_BYTES = 1 << 16, MAX_EXPANSION = 8 };

bool tm_lines_refuse(const struct tm_lines *lines, uint64_t line, const char *format, ...)
{
    char rest[768];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rest, sizeof rest, format, arguments);
    va_end(arguments);
    return tm_refuse(lines->source->error, "%s, line %" PRIu64 ": %s", lines->source->input.name, line, rest);
}

static bool refuse_encoding(const struct tm_lines *lines, uint64_t line)
{
    return tm_lines_refuse(lines, line,
                           "this is not %s text. Name its encoding with --encoding (such as windows-1252 or utf-16). "
                           "If it is no text at all, `tmctl train --help` lists the formats that can be read.",
                           lines->encoding ? lines->encoding : "UTF-8");
}

bool tm_lines_open(struct tm_lines *lines, struct tm_source *source, const char *encoding)
{
    *lines = (struct tm_lines){.source = source};
    if (encoding && *encoding) {
        lines->converter = iconv_open("UTF-8", encoding);
        if ((intptr_t)lines->converter == -1)
            return tm_refuse(source->error, "--encoding: \"%.60s\" is not known; `iconv -l` lists the names.",
                             encoding);
        lines->encoding = encoding;
    }
    return tm_lines_rewind(lines);
}

void tm_lines_close(struct tm_lines *lines)
{
    if (lines->encoding)
        iconv_close(lines->converter);
    tm_buffer_free(&lines->raw);
    tm_buffer_free(&lines->text);
}

bool tm_lines_rewind(struct tm_lines *lines)
{
    lines->number = lines->dropped = lines->start = lines->raw.size = lines->text.size = 0;
    lines->ended = false;
    if (lines->encoding)
        iconv(lines->converter, NULL, NULL, NULL, NULL);
    if (!tm_buffer_reserve(&lines->text, BLOCK_BYTES))
        return tm_no_memory(lines->source->error);
    *(char *)lines->text.data = '\0';
    return tm_source_seek(lines->source, 0);
}

static bool read_block(struct tm_lines *lines, struct tm_buffer *into, size_t size)
{
    size_t got;
    if (!tm_buffer_reserve(into, size))
        return tm_no_memory(lines->source->error);
    if (!tm_source_read(lines->source, (char *)into->data + into->size, size, &got))
        return false;
    into->size += got;
    lines->ended = got == 0;
    return true;
}

/* What cannot be converted stays in `raw`, and is an error once the lines before it have been read. */
static bool convert_block(struct tm_lines *lines)
{
    if (!read_block(lines, &lines->raw, BLOCK_BYTES))
        return false;
    size_t room = lines->raw.size * MAX_EXPANSION;
    if (!tm_buffer_reserve(&lines->text, room))
        return tm_no_memory(lines->source->error);
    char *from = lines->raw.data, *to = (char *)lines->text.data + lines->text.size;
    const bool stopped = iconv(lines->converter, &from, &lines->raw.size, &to, &room) == (size_t)-1;
    if (stopped && from == lines->raw.data && (errno == EILSEQ || lines->ended))
        return refuse_encoding(lines, lines->number + 1);
    lines->ended = lines->ended && !stopped;
    memmove(lines->raw.data, from, lines->raw.size);
    lines->text.size = (size_t)(to - (char *)lines->text.data);
    return true;
}

static bool refill(struct tm_lines *lines, size_t size)
{
    struct tm_buffer *text = &lines->text;
    text->size -= lines->start;
    if (text->size > TM_MAX_ROW_BYTES)
        return tm_lines_refuse(lines, lines->number + 1, "the line is longer than the limit of %u MiB.",
                               TM_MAX_ROW_BYTES >> 20);
    if (lines->start > 0)
        memmove(text->data, (char *)text->data + lines->start, text->size);
    lines->dropped += lines->start;
    lines->start = 0;
    if (!(lines->encoding ? convert_block(lines) : read_block(lines, text, size)))
        return false;
    ((char *)text->data)[text->size] = '\0';
    return true;
}

bool tm_lines_read_ahead(struct tm_lines *lines, size_t *size)
{
    assert(!lines->encoding);
    const size_t unread = lines->text.size - lines->start;
    if (unread < *size && !lines->ended && !refill(lines, *size - unread))
        return false;
    *size = MIN(*size, lines->text.size - lines->start);
    return true;
}

bool tm_is_utf8(const char *text, size_t length)
{
    unsigned char all = 0;
    for (size_t i = 0; i < length; i++)
        all |= (unsigned char)text[i];
    for (size_t i = 0; all >= 0x80 && i < length;) {
        utf8proc_int32_t point;
        const utf8proc_ssize_t size =
            utf8proc_iterate((const utf8proc_uint8_t *)text + i, (utf8proc_ssize_t)(length - i), &point);
        if (size < 0)
            return false;
        i += (size_t)size;
    }
    return true;
}

/*
 * Measures the next line, leaving it and its whole line end in `text`. NULs become spaces: fixed-width exports pad with
 * them. A first line that is a third NULs is binary or UTF-16.
 */
static bool find_line_end(struct tm_lines *lines)
{
    size_t length = 0, nuls = 0;
    for (;;) {
        char *line = (char *)lines->text.data + lines->start;
        const size_t available = lines->text.size - lines->start;
        length += strcspn(line + length, "\r\n");
        if (length < available && line[length] == '\0') {
            line[length] = ' ';
            if (++nuls > 2 && lines->number == 0 && nuls * 3 > length)
                return refuse_encoding(lines, 1);
        } else if (length + (line[length] != '\n') < available || lines->ended) {
            lines->length = length;
            return true;
        } else if (!refill(lines, BLOCK_BYTES)) {
            return false;
        }
    }
}

enum tm_next tm_lines_next(struct tm_lines *lines)
{
    if (!find_line_end(lines))
        return TM_NEXT_ERROR;
    if (lines->start == lines->text.size)
        return TM_NEXT_END;
    lines->line = (char *)lines->text.data + lines->start;
    char *end = lines->line + lines->length;
    lines->start += lines->length + (end[0] != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    lines->number++;
    if (tm_has_byte_order_mark(lines->line)) {
        lines->line += 3;
        lines->length -= 3;
    }
    return tm_is_utf8(lines->line, lines->length) || refuse_encoding(lines, lines->number) ? TM_NEXT_FOUND
                                                                                           : TM_NEXT_ERROR;
}
