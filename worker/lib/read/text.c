/* ASCII is folded here, byte by byte, and anything else by utf8proc; on ASCII the two agree. */
#include "worker/lib/read/text.h"

#include <math.h>
#include <sys/param.h>
#include <utf8proc.h>

enum { MAX_WORD_BYTES = 64 };

static char *finish(struct tm_buffer *buffer, size_t size)
{
    buffer->size = size;
    ((char *)buffer->data)[size] = '\0';
    return buffer->data;
}

/* Appends. utf8proc works in place, on 32-bit characters that it then turns back into UTF-8. */
static bool fold_unicode(const char *text, size_t length, struct tm_buffer *into)
{
    const utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE | UTF8PROC_LUMP;
    utf8proc_int32_t *points = NULL;
    utf8proc_ssize_t count = (utf8proc_ssize_t)length;
    for (utf8proc_ssize_t room = 0; count > room;) {
        room = count;
        if (!tm_buffer_reserve(into, ((size_t)room + 2) * sizeof *points))
            return false;
        points = (utf8proc_int32_t *)into->data + howmany(into->size, sizeof *points);
        count = utf8proc_decompose((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)length, points, room, options);
    }
    const utf8proc_ssize_t size = count < 0 ? count : utf8proc_reencode(points, count, options);
    if (size < 0 || !points)
        return false;
    memmove((char *)into->data + into->size, points, (size_t)size);
    into->size += (size_t)size;
    return true;
}

/* Only the character before a run of others can take an accent from it, so the rest of the ASCII skips utf8proc. */
static char *fold(const char *text, struct tm_buffer *into)
{
    into->size = 0;
    do {
        const char *start = text;
        while ((signed char)*text > 0)
            text++;
        const char *other = text - (*text && text > start);
        while ((signed char)*text < 0)
            text++;
        if (!tm_buffer_append(into, start, (size_t)(other - start)) ||
            (text > other && !fold_unicode(other, (size_t)(text - other), into)))
            return NULL;
    } while (*text);
    char *const folded = into->data;
    const size_t length = into->size;
    for (size_t i = 0; i < length; i++)
        folded[i] = (char)(folded[i] >= 'A' && folded[i] <= 'Z' ? folded[i] + ('a' - 'A') : folded[i]);
    return finish(into, length);
}

/* Makes each run of white space one space, and drops those at the ends. Returns the size that is left. */
static size_t tighten(char *text)
{
    size_t size = 0;
    for (const char *at = text; *at; at++) {
        if ((unsigned char)*at > ' ')
            text[size++] = *at;
        else if (size > 0 && text[size - 1] != ' ')
            text[size++] = ' ';
    }
    return size - (size > 0 && text[size - 1] == ' ');
}

const char *tm_text_key(const char *text, struct tm_buffer *into)
{
    /* Past 15 digits, different codes could share a value. */
    const struct tm_cell cell = {.text = text, .length = strlen(text)};
    struct tm_cell value = {0};
    char spelling[TM_NUMBER_TEXT_BYTES];
    if ((tm_cell_number(cell, false, &value.number) || tm_cell_number(cell, true, &value.number)) &&
        fabs(value.number) < 1e15)
        text = tm_cell_spelled(value, spelling).text;

    char *key = fold(text, into);
    return key ? finish(into, tighten(key)) : NULL;
}

const char *tm_name_key(const char *name, struct tm_buffer *into)
{
    char *key = fold(name, into);
    if (!key)
        return NULL;
    size_t size = 0;
    for (const char *at = strncmp(key, "# ", 2) == 0 ? key + 2 : key; *at; at++)
        if ((unsigned char)*at > ' ' && *at != '-' && *at != '_')
            key[size++] = *at;
    return finish(into, size);
}

enum character { SEPARATOR, LETTER, IDEOGRAPH };

static enum character classify(const char *at, size_t *size)
{
    *size = 1;
    if ((unsigned char)*at < 0x80)
        return (*at >= 'a' && *at <= 'z') || tm_is_digit(*at) ? LETTER : SEPARATOR;
    utf8proc_int32_t point;
    *size = (size_t)utf8proc_iterate((const utf8proc_uint8_t *)at, -1, &point);
    const utf8proc_category_t category = utf8proc_category(point);
    if (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_NO)
        return SEPARATOR;
    return point >= 0x3040 && point <= 0x9fff ? IDEOGRAPH : LETTER;
}

/* The words are written behind the folded text, where they need at most twice its room, and then moved to the front. */
const char *tm_words(const char *text, struct tm_buffer *into)
{
    if (!fold(text, into) || !tm_buffer_reserve(into, 2 * into->size + 2))
        return NULL;
    char *const words = (char *)into->data + into->size + 1;
    char *to = words;
    for (const char *at = into->data; *at;) {
        size_t length, size;
        const enum character first = classify(at, &length);
        while (first == LETTER && classify(at + length, &size) == LETTER)
            length += size;
        if (first != SEPARATOR && length <= MAX_WORD_BYTES) {
            to = mempcpy(to, at, length);
            *to++ = ' ';
        }
        at += length;
    }
    memmove(into->data, words, (size_t)(to - words));
    return finish(into, (size_t)(to - words));
}

const char *tm_letters(const char *text, struct tm_buffer *into)
{
    if (!fold(text, into) || !tm_buffer_reserve(into, 3))
        return NULL;
    char *letters = into->data;
    const size_t size = tighten(letters);
    memmove(letters + 1, letters, size);
    letters[0] = letters[size + 1] = ' ';
    return finish(into, size ? size + 2 : 0);
}
