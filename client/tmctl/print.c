/* The filter that keeps users' text from driving the terminal, and the small formats that the verbs share. */
#include "client/tmctl/print.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

/* The overrides of writing direction count too: they can make one value read as another. */
static bool drives_terminal(int32_t point)
{
    if (point == '\n' || point == '\t')
        return false;
    return point < 0x20 || (point >= 0x7f && point < 0xa0) || (point >= 0x202a && point <= 0x202e) ||
           (point >= 0x2066 && point <= 0x2069);
}

void write_safely(FILE *stream, const char *text, size_t size)
{
    size_t written = 0;
    for (size_t at = 0; at < size;) {
        int32_t point;
        ssize_t length = utf8proc_iterate((const uint8_t *)text + at, (ssize_t)(size - at), &point);
        bool line_end = text[at] == '\r' && at + 1 < size && text[at + 1] == '\n';
        if (length > 0 && (line_end || !drives_terminal(point))) {
            at += (size_t)length;
            continue;
        }
        fwrite(text + written, 1, at - written, stream);
        if (length > 1)
            fprintf(stream, "\\u%04x", (unsigned)point);
        else
            fprintf(stream, "\\x%02x", (unsigned char)text[at]);
        at += length > 1 ? (size_t)length : 1;
        written = at;
    }
    fwrite(text + written, 1, size - written, stream);
}

__attribute__((format(printf, 2, 0))) static void say_list(FILE *stream, const char *format, va_list arguments)
{
    char *text;
    int length = vasprintf(&text, format, arguments);
    if (length >= 0) {
        write_safely(stream, text, (size_t)length);
        free(text);
    }
}

void say(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_list(stream, format, arguments);
    va_end(arguments);
}

void say_styled(FILE *stream, enum style style, const char *format, ...)
{
    const char *no_colour = getenv("NO_COLOR");
    bool styled = is_interactive(stream) && !(no_colour && no_colour[0]);
    if (styled)
        fprintf(stream, "\033[%dm", (int)style);
    va_list arguments;
    va_start(arguments, format);
    say_list(stream, format, arguments);
    va_end(arguments);
    if (styled)
        fputs("\033[0m", stream);
}

bool is_interactive(FILE *stream)
{
    const char *terminal = getenv("TERM");
    return isatty(fileno(stream)) && !(terminal && strcmp(terminal, "dumb") == 0);
}

int terminal_columns(FILE *stream)
{
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

int terminal_lines(FILE *stream)
{
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row : 24;
}

struct words bytes_in_words(double bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
    size_t unit = 0;
    for (; bytes >= 999.95 && unit + 1 < sizeof units / sizeof *units; unit++)
        bytes /= 1000;
    struct words words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return words;
}

struct words seconds_in_words(double seconds)
{
    struct words words;
    unsigned whole = seconds < 1e9 ? (unsigned)seconds : 1000000000u;
    if (seconds > 0 && seconds < 1)
        snprintf(words.text, sizeof words.text, "%.*f ms", seconds < 0.01, seconds * 1000);
    else if (seconds < 60)
        snprintf(words.text, sizeof words.text, "%.*f s", seconds < 10 && seconds != whole, seconds);
    else if (seconds < 3600)
        snprintf(words.text, sizeof words.text, "%u min %u s", whole / 60, whole % 60);
    else
        snprintf(words.text, sizeof words.text, "%u h %u min", whole / 3600, whole / 60 % 60);
    return words;
}

bool flush_output(void)
{
    static int first_failure; /* stdio remembers that a write failed, but not why */
    if ((fflush(stdout) != 0 || ferror(stdout)) && !first_failure)
        first_failure = errno ? errno : EIO;
    errno = first_failure;
    return !first_failure;
}

json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    char *escaped = NULL;
    size_t size;
    FILE *memory = string ? NULL : open_memstream(&escaped, &size);
    if (memory) {
        write_safely(memory, text, strlen(text));
        string = fclose(memory) == 0 ? json_string(escaped) : NULL;
        free(escaped);
    }
    return string;
}

void print_json(json_t *line)
{
    if (line && json_dumpf(line, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15)) == 0)
        putchar('\n');
    json_decref(line);
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool text_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(text_at(object, key), text) == 0;
}
