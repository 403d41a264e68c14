/* tmd's log, on standard error, and the wording that its messages share. For the loop thread only. */
#ifndef TM_DAEMON_LOG_H
#define TM_DAEMON_LOG_H

#include <stdint.h>

#define LOG_LINE 1024

/* Folds a run of equal lines into the first and a count. */
struct folder {
    char last[LOG_LINE];
    unsigned repeats;
};

typedef void line_sink(void *context, const char *line);

void folder_add(struct folder *folder, const char *line, line_sink *sink, void *context);
void folder_flush(struct folder *folder, line_sink *sink, void *context);

/* Control characters are masked, since lines quote users and workers. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_flush(void);

/* A struct, so that size_text(bytes).text lives to the end of the call that it is an argument of. */
struct size_text {
    char text[24];
};

struct size_text size_text(uint64_t bytes);

#endif
