/*
 * Three layers, each over the one before: the file, zlib, and libarchive for every other packing. gzip has its own
 * layer because libarchive does not verify its checksum. Files are read with pread alone: the descriptors belong to
 * someone else, and one may be given twice.
 */
#include "worker/lib/read/source.h"

#include "worker/lib/read/limits.h"

#include <archive.h>
#include <archive_entry.h>
#include <assert.h>
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { BLOCK_BYTES = 1 << 16 };

struct tm_gzip {
    z_stream stream;
    bool between_members;
    uint64_t unpacked;
    unsigned char input[BLOCK_BYTES];
};

struct tm_unpacker {
    struct archive *archive;
    locale_t utf8;    /* libarchive spells paths as the locale does */
    uint64_t entered; /* members, the current one among them */
    bool failed;      /* in a layer below, which has said why */
    char input[BLOCK_BYTES];
};

static bool check_size(const struct tm_source *source, uint64_t size)
{
    return size <= TM_MAX_UNPACKED_BYTES || tm_refuse(source->error, "%s: it unpacks to more than the limit of %u GiB.",
                                                      source->input.name, (unsigned)(TM_MAX_UNPACKED_BYTES >> 30));
}

static bool read_file(struct tm_source *source, void *bytes, size_t size, size_t *got)
{
    ssize_t count;
    do
        count = pread(source->input.fd, bytes, size, (off_t)source->offset);
    while (count < 0 && errno == EINTR);
    if (count < 0)
        return tm_system_error(source->error, "read an input");
    source->offset += (size_t)count;
    *got = (size_t)count;
    return true;
}

/* A gzip file is one or more members, as `cat a.gz b.gz` makes, and may be padded with zeros. */
static bool read_gzip(struct tm_source *source, void *bytes, size_t size, size_t *got)
{
    struct tm_gzip *gzip = source->gzip;
    z_stream *stream = &gzip->stream;
    stream->next_out = bytes;
    stream->avail_out = (uInt)size;
    while (stream->avail_out > 0) {
        if (stream->avail_in == 0) {
            size_t count = 0;
            if (!read_file(source, gzip->input, sizeof gzip->input, &count))
                return false;
            if (count == 0 && gzip->between_members)
                break;
            stream->next_in = gzip->input;
            stream->avail_in = (uInt)count;
        }
        if (gzip->between_members && *stream->next_in == 0) {
            stream->next_in++;
            stream->avail_in--;
            continue;
        }
        const int status = inflate(stream, Z_NO_FLUSH);
        gzip->between_members = status == Z_STREAM_END;
        if (status == Z_STREAM_END)
            inflateReset(stream);
        else if (status == Z_MEM_ERROR)
            return tm_no_memory(source->error);
        else if (status != Z_OK)
            return tm_refuse(source->error, "%s: the gzip file is %s. Copy or download it again.", source->input.name,
                             status == Z_BUF_ERROR ? "truncated" : "damaged");
    }
    *got = size - stream->avail_out;
    gzip->unpacked += *got;
    return check_size(source, gzip->unpacked);
}

static bool read_lower(struct tm_source *source, void *bytes, size_t size, size_t *got)
{
    return source->gzip ? read_gzip(source, bytes, size, got) : read_file(source, bytes, size, got);
}

static void rewind_lower(struct tm_source *source)
{
    source->offset = source->position = 0;
    if (source->gzip) {
        inflateReset(&source->gzip->stream);
        source->gzip->stream.avail_in = 0;
        source->gzip->between_members = false;
        source->gzip->unpacked = 0;
    }
}

static la_ssize_t on_read(struct archive *archive, void *context, const void **bytes)
{
    (void)archive;
    struct tm_source *source = context;
    struct tm_unpacker *unpacker = source->unpacker;
    size_t got = 0;
    *bytes = unpacker->input;
    unpacker->failed = unpacker->failed || !read_lower(source, unpacker->input, sizeof unpacker->input, &got);
    return unpacker->failed ? ARCHIVE_FATAL : (la_ssize_t)got;
}

static la_int64_t on_seek(struct archive *archive, void *context, la_int64_t offset, int whence)
{
    (void)archive;
    struct tm_source *source = context;
    const uint64_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? source->offset : source->bytes;
    if (from + (uint64_t)offset > source->bytes)
        return ARCHIVE_FATAL;
    source->offset = from + (uint64_t)offset;
    return (la_int64_t)source->offset;
}

static bool refuse_damage(const struct tm_source *source)
{
    struct archive *archive = source->unpacker->archive;
    const char *cause = archive_error_string(archive);
    if ((cause ? archive_errno(archive) : errno) == ENOMEM) /* some of its allocations fail without a word */
        return tm_no_memory(source->error);
    return !source->unpacker->failed &&
           tm_refuse(source->error, "%s: the archive is truncated or damaged (%.100s). Copy or download it again.",
                     source->input.name, cause ? cause : "it ends early");
}

static bool is_hidden(const char *path)
{
    const char *slash = strrchr(path, '/');
    return (slash ? slash[1] : path[0]) == '.' || strstr(path, "__MACOSX/");
}

enum tm_next tm_source_next_member(struct tm_source *source)
{
    struct tm_unpacker *unpacker = source->unpacker;
    assert(unpacker);
    source->position = 0;
    for (struct archive_entry *entry;;) {
        const locale_t before = uselocale(unpacker->utf8);
        const int status = archive_read_next_header(unpacker->archive, &entry);
        const bool found = status == ARCHIVE_OK || status == ARCHIVE_WARN;
        source->member = found ? archive_entry_pathname(entry) : NULL;
        uselocale(before);
        if (status == ARCHIVE_EOF && !unpacker->failed)
            return TM_NEXT_END;
        if (!source->member || unpacker->failed) {
            refuse_damage(source);
            return TM_NEXT_ERROR;
        }
        if (!check_size(source, (uint64_t)archive_filter_bytes(unpacker->archive, 0)))
            return TM_NEXT_ERROR;
        if (archive_entry_filetype(entry) == AE_IFREG && !is_hidden(source->member)) {
            unpacker->entered++;
            return TM_NEXT_FOUND;
        }
    }
}

/* Only a lack of memory fails, which would otherwise show as damage to the file. */
static bool teach_formats(struct archive *archive)
{
    static int (*const formats[])(struct archive *) = {
        archive_read_support_filter_bzip2, archive_read_support_filter_xz,   archive_read_support_filter_zstd,
        archive_read_support_filter_lz4,   archive_read_support_format_zip,  archive_read_support_format_tar,
        archive_read_support_format_raw,   archive_read_support_format_empty};
    for (size_t n = 0; n < sizeof formats / sizeof *formats; n++)
        if (formats[n](archive) == ARCHIVE_FATAL)
            return false;
    return true;
}

enum tm_next tm_source_first_member(struct tm_source *source)
{
    struct tm_unpacker *unpacker = source->unpacker;
    assert(unpacker);
    rewind_lower(source);
    archive_read_free(unpacker->archive);
    struct archive *archive = unpacker->archive = archive_read_new();
    unpacker->entered = 0;
    unpacker->failed = false;
    source->member = NULL;
    if (!archive || !teach_formats(archive)) {
        tm_no_memory(source->error);
        return TM_NEXT_ERROR;
    }
    archive_read_set_read_callback(archive, on_read);
    archive_read_set_seek_callback(archive, source->gzip ? NULL : on_seek);
    archive_read_set_callback_data(archive, source);
    errno = 0;
    if (archive_read_open1(archive) == ARCHIVE_OK)
        return tm_source_next_member(source);
    refuse_damage(source);
    return TM_NEXT_ERROR;
}

enum tm_next tm_source_find_member(struct tm_source *source, const char *path)
{
    enum tm_next next = tm_source_first_member(source);
    while (next == TM_NEXT_FOUND && strcasecmp(source->member, path) != 0)
        next = tm_source_next_member(source);
    return next;
}

static bool read_unpacked(struct tm_source *source, void *bytes, size_t size, size_t *got)
{
    const la_ssize_t count = archive_read_data(source->unpacker->archive, bytes, size);
    *got = count > 0 ? (size_t)count : 0;
    return (count >= 0 && !source->unpacker->failed) || refuse_damage(source);
}

bool tm_source_read(struct tm_source *source, void *bytes, size_t size, size_t *got)
{
    *got = 0;
    for (size_t count = 1; count > 0 && *got < size; *got += count)
        if (!(source->unpacker ? read_unpacked : read_lower)(source, (char *)bytes + *got, size - *got, &count))
            return false;
    source->position += *got;
    return check_size(source, source->position);
}

static bool start_again(struct tm_source *source)
{
    if (!source->unpacker) {
        rewind_lower(source);
        return true;
    }
    const uint64_t wanted = source->unpacker->entered;
    enum tm_next next = tm_source_first_member(source);
    while (next == TM_NEXT_FOUND && source->unpacker->entered < wanted)
        next = tm_source_next_member(source);
    return next == TM_NEXT_FOUND || (next == TM_NEXT_END && refuse_damage(source));
}

bool tm_source_seek(struct tm_source *source, uint64_t position)
{
    if (tm_source_is_plain(source)) {
        source->offset = source->position = position;
        return true;
    }
    if (position < source->position && !start_again(source))
        return false;
    char skipped[BLOCK_BYTES];
    for (size_t got = 1; got > 0 && source->position < position;) {
        const uint64_t left = position - source->position;
        if (!tm_source_read(source, skipped, left < sizeof skipped ? left : sizeof skipped, &got))
            return false;
    }
    return true;
}

static bool open_gzip(struct tm_source *source)
{
    char magic[2] = "";
    size_t got;
    if (!read_file(source, magic, sizeof magic, &got))
        return false;
    if (memcmp(magic, "\x1f\x8b", sizeof magic) != 0)
        return true;
    source->gzip = calloc(1, sizeof *source->gzip);
    return (source->gzip && inflateInit2(&source->gzip->stream, 16 + MAX_WBITS) == Z_OK) || tm_no_memory(source->error);
}

static void close_unpacker(struct tm_source *source)
{
    if (!source->unpacker)
        return;
    archive_read_free(source->unpacker->archive);
    if (source->unpacker->utf8)
        freelocale(source->unpacker->utf8);
    free(source->unpacker);
    source->unpacker = NULL;
    source->member = NULL;
}

/* libarchive tells what the packing is, and is dismissed if there is none. */
static bool open_unpacker(struct tm_source *source)
{
    source->unpacker = calloc(1, sizeof *source->unpacker);
    if (!source->unpacker)
        return tm_no_memory(source->error);
    source->unpacker->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    const enum tm_next first = tm_source_first_member(source);
    if (first == TM_NEXT_ERROR)
        return false;
    const int format = archive_format(source->unpacker->archive);
    if (format == ARCHIVE_FORMAT_RAW && archive_filter_count(source->unpacker->archive) > 1)
        return true;
    if (format == ARCHIVE_FORMAT_RAW || format == ARCHIVE_FORMAT_EMPTY) {
        close_unpacker(source);
        return start_again(source);
    }
    if (first == TM_NEXT_END)
        return tm_refuse(source->error, "%s: the archive holds no file.", source->input.name);
    const enum tm_next second = tm_source_next_member(source);
    source->members = second == TM_NEXT_FOUND ? TM_SEVERAL_MEMBERS : 1;
    return second != TM_NEXT_ERROR && tm_source_first_member(source) == TM_NEXT_FOUND;
}

bool tm_source_open(struct tm_source *source, struct tm_input input, struct tm_error *error)
{
    *source = (struct tm_source){.input = input, .error = error};
    struct stat status;
    if (fstat(input.fd, &status) < 0)
        return tm_system_error(error, "read an input");
    source->bytes = (uint64_t)status.st_size;
    return check_size(source, source->bytes) && open_gzip(source) && open_unpacker(source);
}

void tm_source_close(struct tm_source *source)
{
    close_unpacker(source);
    if (source->gzip)
        inflateEnd(&source->gzip->stream);
    free(source->gzip);
    source->gzip = NULL;
}
