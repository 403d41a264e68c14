/* How reading data fails. Nothing in this folder prints or exits. */
#ifndef TM_WORKER_DATA_ERROR_H
#define TM_WORKER_DATA_ERROR_H

#include <jansson.h>
#include <stdbool.h>

enum { TM_MESSAGE_BYTES = 1024 };

struct tm_data_error {
    bool bad_input;                 /* the user can fix it in a file or an option; false for a full disk or no memory */
    char message[TM_MESSAGE_BYTES]; /* names file, line and column. Valid UTF-8, with no control characters */
};

/* These fill `error` and return false, so that a caller can `return tm_data_refuse(...)`. */
bool tm_data_refuse(struct tm_data_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool tm_data_system_error(struct tm_data_error *error, const char *doing); /* the cause is errno */
bool tm_data_no_memory(struct tm_data_error *error);

/* Adds a sentence, cleaned like an error's, to a JSON array. A flood of them is cut short. */
void tm_data_warn(json_t *warnings, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
