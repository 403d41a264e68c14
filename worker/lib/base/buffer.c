/* Buffers double, so appending costs constant time on average. A byte is always spare, so `data` is never NULL. */
#include "worker/lib/base/buffer.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LARGE_BYTES = 4 << 20 };

/* The advice takes in the whole of its first page, or it would split the mapping, which realloc then has to copy. */
void tm_prefer_huge_pages(void *start, size_t size)
{
    if (size < LARGE_BYTES)
        return;
    const size_t before = (uintptr_t)start % (size_t)getpagesize();
    madvise((char *)start - before, before + size, MADV_HUGEPAGE);
}

bool tm_buffer_reserve(struct tm_buffer *buffer, size_t more)
{
    if (more < buffer->capacity - buffer->size)
        return true;
    if (more > SIZE_MAX / 4 - buffer->size)
        return false;
    size_t capacity = buffer->capacity ? buffer->capacity : 32;
    while (capacity <= buffer->size + more)
        capacity *= 2;
    void *data = realloc(buffer->data, capacity);
    if (!data)
        return false;
    tm_prefer_huge_pages(data, capacity);
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void tm_buffer_free(struct tm_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct tm_buffer){0};
}
