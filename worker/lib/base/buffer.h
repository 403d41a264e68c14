/* A growing array of bytes. All zeros is an empty one; growing may move it. */
#ifndef TM_LIB_BASE_BUFFER_H
#define TM_LIB_BASE_BUFFER_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct tm_buffer {
    void *data;
    size_t size, capacity;
};

/* Makes room for `more` bytes past the end, without counting them in. */
bool tm_buffer_reserve(struct tm_buffer *buffer, size_t more);

/* Asks for huge pages behind a large allocation: filling it then takes a fifth of the time. */
void tm_prefer_huge_pages(void *start, size_t size);

void tm_buffer_free(struct tm_buffer *buffer);

/* Returns `more` new bytes at the end, not yet set, or NULL without memory. */
static inline void *tm_buffer_extend(struct tm_buffer *buffer, size_t more)
{
    if (more >= buffer->capacity - buffer->size && !tm_buffer_reserve(buffer, more))
        return NULL;
    buffer->size += more;
    return (char *)buffer->data + buffer->size - more;
}

static inline bool tm_buffer_append(struct tm_buffer *buffer, const void *bytes, size_t size)
{
    void *end = tm_buffer_extend(buffer, size);
    if (end && size > 0)
        memcpy(end, bytes, size);
    return end != NULL;
}

#endif
