/*
 * Fetches content into a file, a descriptor or memory, and checks it against its handle. After a lost connection the
 * daemon starts over, and the bytes that have been delivered already are skipped.
 */
#include "client/lib/client.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

struct sink {
    const char *handle;
    const char *name;
    int fd;
    FILE *memory; /* in place of fd */
    uint64_t delivered;
    XXH3_state_t *hash;
};

static tmc_code deliver(tmc_client *client, struct sink *sink, const uint8_t *bytes, size_t size)
{
    if (sink->memory ? fwrite(bytes, 1, size, sink->memory) != size : !tmc__write_all(sink->fd, bytes, size))
        return tmc__fail_errno(client, TMC_SYSTEM, "cannot write %s", sink->name);
    XXH3_128bits_update(sink->hash, bytes, size);
    sink->delivered += size;
    return TMC_OK;
}

static tmc_code attempt_download(tmc_client *client, void *context)
{
    struct sink *sink = context;
    Tm__Handle handle = TM__HANDLE__INIT;
    handle.handle = (char *)sink->handle;
    tmc_code code = tmc__exchange(client, &TMC_REQUEST(DOWNLOAD, download, &handle), TM__REPLY__BODY_CHUNK);
    for (uint64_t offset = 0; !code;) {
        const Tm__Chunk *chunk = client->reply->chunk;
        size_t repeated = MIN(sink->delivered - offset, chunk->data.len);
        offset += chunk->data.len;
        if (repeated < chunk->data.len)
            code = deliver(client, sink, chunk->data.data + repeated, chunk->data.len - repeated);
        if (code || chunk->last)
            break;
        code = tmc__receive(client);
        if (!code)
            code = tmc__expect(client, TM__REPLY__BODY_CHUNK);
    }
    return code;
}

static tmc_code download(tmc_client *client, struct sink *sink)
{
    char received[TMC_HANDLE_SIZE];
    sink->hash = tmc__hash_new();
    if (!sink->hash)
        return tmc__out_of_memory(client);
    tmc_code code = tmc__persist(client, attempt_download, sink, INFINITY);
    tmc__hash_handle(sink->hash, received);
    XXH3_freeState(sink->hash);
    if (!code && strcmp(received, sink->handle) != 0)
        return tmc__fail(client, TMC_FAILED, "tmd's copy of %s is damaged: it does not match its hash", sink->name);
    return code;
}

tmc_code tmc_download_fd(tmc_client *client, const char *handle, int fd)
{
    return download(client, &(struct sink){.handle = handle, .name = "the output", .fd = fd});
}

tmc_code tmc_download_memory(tmc_client *client, const char *handle, void **bytes, size_t *size)
{
    char *buffer = NULL;
    *bytes = NULL;
    FILE *memory = open_memstream(&buffer, size);
    if (!memory)
        return tmc__out_of_memory(client);
    tmc_code code = download(client, &(struct sink){.handle = handle, .name = "the output", .memory = memory});
    if (fclose(memory) != 0 && !code)
        code = tmc__out_of_memory(client);
    if (code)
        free(buffer);
    else
        *bytes = buffer;
    return code;
}

void tmc_release(void *bytes)
{
    free(bytes);
}

/* Takes over `fd`. Network file systems report a full disk only when the file is closed. */
static tmc_code download_and_close(tmc_client *client, const char *handle, const char *path, int fd)
{
    if (fd < 0)
        return tmc__fail_errno(client, TMC_SYSTEM, "cannot write %s", path);
    tmc_code code = download(client, &(struct sink){.handle = handle, .name = path, .fd = fd});
    if (close(fd) != 0 && !code)
        return tmc__fail_errno(client, TMC_SYSTEM, "cannot write %s", path);
    return code;
}

/* There is no fsync: the daemon keeps its own copy, which has had one. */
static tmc_code replace_file(tmc_client *client, const char *handle, const char *path, const struct stat *old)
{
    char resolved[PATH_MAX], draft[PATH_MAX + 32], suffix[17];
    const char *target = old && realpath(path, resolved) ? resolved : path; /* a link stays a link */
    const char *slash = strrchr(target, '/');
    tmc_code code = tmc__random_name(client, suffix, sizeof suffix);
    if (code)
        return code;
    snprintf(draft, sizeof draft, "%.*s.tmclient-%s", slash ? (int)(slash + 1 - target) : 0, target, suffix);

    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0666);
    if (fd >= 0 && old)
        fchmod(fd, old->st_mode & 0777);
    code = download_and_close(client, handle, path, fd);
    if (!code && rename(draft, target) != 0)
        code = tmc__fail_errno(client, TMC_SYSTEM, "cannot write %s", path);
    if (code && fd >= 0)
        unlink(draft);
    return code;
}

tmc_code tmc_download_file(tmc_client *client, const char *handle, const char *path)
{
    struct stat old;
    if (stat(path, &old) != 0)
        return replace_file(client, handle, path, NULL);
    if (S_ISREG(old.st_mode))
        return replace_file(client, handle, path, &old);
    /* A device or a pipe, such as /dev/null, is written to and never replaced. */
    return download_and_close(client, handle, path, open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY));
}
