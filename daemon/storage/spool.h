/*
 * Each user's stored content, by hash, and the scratch files that become it. Nothing is shared between users, so no one
 * can learn what another has stored. The folder is the only record: it is listed at start-up.
 */
#ifndef TM_DAEMON_SPOOL_H
#define TM_DAEMON_SPOOL_H

#include "daemon/storage/disk.h"
#include "daemon/storage/store.h"
#include "daemon/user.h"
#include "proto/frame.h"

#include <xxhash.h>

struct handle {
    char text[TM_HANDLE_LENGTH + 1];
};

struct blob {
    TAILQ_ENTRY(blob) link;
    struct user *user;
    struct handle handle;
    uint64_t size;
    uint64_t used_ms;
    unsigned pins; /* a pinned blob is never removed */
    bool stored;   /* false while its first copy is on the way */
};

/* Named on the loop, created by a chore, and then either adopted or discarded. Serial 0 stands for none. */
struct scratch {
    uint64_t serial;
    int fd;
};

struct spool {
    struct disk *disk;
    uint64_t last_serial;
};

uint64_t wall_clock_ms(void);
struct handle handle_of(XXH128_hash_t hash);

struct scratch scratch_name(struct spool *spool);
int scratch_create(struct scratch *scratch); /* blocks */
void scratch_discard(struct spool *spool, struct scratch *scratch);

int spool_load(struct users *users);

/* NULL unless the user has stored it. Finding counts as a use, and peeking does not. */
struct blob *spool_peek(struct user *user, const char *handle);
struct blob *spool_find(struct user *user, const char *handle);

void blob_unpin(struct blob *blob);

/* Removes a blob unless it is pinned. */
void spool_drop(struct spool *spool, struct blob *blob);

/* Removes the user's unpinned blobs that were last used before `before_ms`, oldest first, down to both targets. */
void spool_trim(struct spool *spool, struct user *user, uint64_t before_ms, uint64_t target_bytes,
                uint64_t target_count);

/* `blob` is pinned for the caller, or NULL if `status` is negative. */
typedef void adopted(void *context, struct blob *blob, int status);

/* Takes over a scratch file, syncs it and stores it. If `handle` is NULL the file is read to find its hash. */
void spool_adopt(struct spool *spool, struct user *user, struct scratch *scratch, const struct handle *handle,
                 adopted *done, void *context);

#endif
