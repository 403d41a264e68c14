/* A source as lines of valid UTF-8, whatever ends them: LF, CRLF or CR. */
#ifndef TM_LIB_READ_LINES_H
#define TM_LIB_READ_LINES_H

#include "worker/lib/base/buffer.h"
#include "worker/lib/read/source.h"

#include <iconv.h>

struct tm_lines {
    char *line; /* the caller may change it. It ends in its only NUL, and has no line end or byte order mark */
    size_t length;
    uint64_t number; /* from 1 */

    struct tm_source *source;
    const char *encoding; /* NULL for UTF-8 */
    iconv_t converter;
    struct tm_buffer raw, text;
    uint64_t dropped; /* bytes before `text` */
    size_t start;     /* of what is unread in `text` */
    bool ended;
};

/* Whatever it returns, the lines must be closed. */
bool tm_lines_open(struct tm_lines *lines, struct tm_source *source, const char *encoding);
void tm_lines_close(struct tm_lines *lines);

bool tm_lines_rewind(struct tm_lines *lines);
enum tm_next tm_lines_next(struct tm_lines *lines);

/* For a caller that finds lines by itself: the bytes that are unread, and their place among all. */
static inline const char *tm_lines_unread(const struct tm_lines *lines)
{
    return (const char *)lines->text.data + lines->start;
}

static inline uint64_t tm_lines_place(const struct tm_lines *lines)
{
    return lines->dropped + lines->start;
}

/* Sees to it that `*size` bytes are unread, or lowers it to those that are left. Only without an encoding. */
bool tm_lines_read_ahead(struct tm_lines *lines, size_t *size);

/* Counts as read one line of that many bytes, with its line end. */
static inline void tm_lines_pass(struct tm_lines *lines, size_t bytes)
{
    lines->start += bytes;
    lines->number++;
}

bool tm_is_utf8(const char *text, size_t length);

static inline bool tm_has_byte_order_mark(const char *text)
{
    return text[0] == '\xef' && text[1] == '\xbb' && text[2] == '\xbf';
}

/* Fails with "FILE, line N: " and the rest. */
bool tm_lines_refuse(const struct tm_lines *lines, uint64_t line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
