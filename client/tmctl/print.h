/*
 * Printing. Messages quote file names, cells and other users' names, so everything for people goes through a filter
 * that writes control characters as escapes. Colour is added outside that filter.
 */
#ifndef TM_CLIENT_TMCTL_PRINT_H
#define TM_CLIENT_TMCTL_PRINT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* The values are the terminal's own codes. */
enum style { STYLE_BOLD = 1, STYLE_RED = 31, STYLE_GREEN = 32, STYLE_YELLOW = 33 };

/* Returned by value, for use as an argument of say. */
struct words {
    char text[32];
};

/* Line ends and tabs pass. */
void write_safely(FILE *stream, const char *text, size_t size);
__attribute__((format(printf, 2, 3))) void say(FILE *stream, const char *format, ...);
__attribute__((format(printf, 3, 4))) void say_styled(FILE *stream, enum style style, const char *format, ...);

/* Whether `stream` is a terminal that can redraw a line. */
bool is_interactive(FILE *stream);
int terminal_columns(FILE *stream);
int terminal_lines(FILE *stream);

struct words bytes_in_words(double bytes);
struct words seconds_in_words(double seconds);

/* False, with the cause in errno, if standard output has failed now or earlier. */
bool flush_output(void);

/* A JSON string of `text`, which need not be UTF-8: a file name, say. */
json_t *json_text(const char *text);

/* One line on standard output. It takes over `line`. */
void print_json(json_t *line);

/* A member of an object, or "" or 0 where there is none of that type. */
const char *text_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
bool text_is(const json_t *object, const char *key, const char *text);

#endif
