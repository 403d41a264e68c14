/* Messages quote the user's cells, so every one is cleaned here, in one place, before it can reach a terminal. */
#include "worker/data/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_WARNINGS = 50 };

/* Control and format characters, and bytes that are not UTF-8 (a quotation cut short leaves some), become '?'. */
static void clean(char *message)
{
    char *to = message;
    for (const char *from = message; *from;) {
        utf8proc_int32_t point;
        const utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)from, -1, &point);
        const utf8proc_category_t category = length > 0 ? utf8proc_category(point) : UTF8PROC_CATEGORY_CC;
        if (category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF) {
            *to++ = '?';
        } else {
            memmove(to, from, (size_t)length);
            to += length;
        }
        from += length > 0 ? length : 1;
    }
    *to = '\0';
}

bool tm_data_refuse(struct tm_data_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    clean(error->message);
    error->bad_input = true;
    return false;
}

bool tm_data_system_error(struct tm_data_error *error, const char *doing)
{
    tm_data_refuse(error, "cannot %s: %s", doing, strerror(errno));
    error->bad_input = false;
    return false;
}

bool tm_data_no_memory(struct tm_data_error *error)
{
    errno = ENOMEM;
    return tm_data_system_error(error, "prepare the data");
}

void tm_data_warn(json_t *warnings, const char *format, ...)
{
    char message[512] = "There are more warnings, which are not shown.";
    if (json_array_size(warnings) > MAX_WARNINGS)
        return;
    if (json_array_size(warnings) < MAX_WARNINGS) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        clean(message);
    }
    json_array_append_new(warnings, json_string(message));
}
