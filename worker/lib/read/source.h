/*
 * An input's bytes as a stream that can start again, unpacked if they are compressed (gzip, bzip2, xz, zstd or lz4).
 * In a zip or tar archive the stream is one member, at first the first. Folders, hidden files and what macOS adds to an
 * archive are no members.
 */
#ifndef TM_LIB_READ_SOURCE_H
#define TM_LIB_READ_SOURCE_H

#include "worker/lib/base/error.h"
#include "worker/lib/read/input.h"

enum tm_next { TM_NEXT_ERROR, TM_NEXT_END, TM_NEXT_FOUND };

enum { TM_SEVERAL_MEMBERS = 2 };

struct tm_source {
    struct tm_input input;
    struct tm_error *error;
    uint64_t bytes;     /* of the file */
    uint64_t position;  /* in the stream */
    uint32_t members;   /* 0 outside an archive, 1, or TM_SEVERAL_MEMBERS for any more */
    const char *member; /* its path, good until the next seek or change of member */

    /* Private. Where both are NULL, the stream is the file itself. */
    struct tm_gzip *gzip;
    struct tm_unpacker *unpacker;
    uint64_t offset; /* in the file */
};

/* Whatever it returns, the source must be closed. It must not move. Later failures go to the same `error`. */
bool tm_source_open(struct tm_source *source, struct tm_input input, struct tm_error *error);
void tm_source_close(struct tm_source *source);

/* `*got` is less than `size` only at the end of the stream, whose checksum has then been verified. */
bool tm_source_read(struct tm_source *source, void *bytes, size_t size, size_t *got);

/* In a packed stream, going back costs reading it again. Going past the end leaves nothing to read. */
bool tm_source_seek(struct tm_source *source, uint64_t position);

/* These move to the start of another member of an archive. The last finds a path in any letter case. */
enum tm_next tm_source_first_member(struct tm_source *source);
enum tm_next tm_source_next_member(struct tm_source *source);
enum tm_next tm_source_find_member(struct tm_source *source, const char *path);

static inline bool tm_source_is_plain(const struct tm_source *source)
{
    return !source->gzip && !source->unpacker;
}

#endif
