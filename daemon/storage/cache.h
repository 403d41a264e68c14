/*
 * Prepared sets, kept so that the next job on the same data only has to plan. They are scratch files, never synced and
 * gone after a restart: whatever a crash or a new encoder could have made stale is simply prepared again.
 */
#ifndef TM_DAEMON_CACHE_H
#define TM_DAEMON_CACHE_H

#include "daemon/storage/spool.h"

struct prepared {
    TAILQ_ENTRY(prepared) link;
    const struct user *user;
    XXH128_hash_t key;
    bool replaced; /* by a newer set with the same key */
    uint64_t serial;
    uint64_t size;
    unsigned pins;
};

struct cache {
    struct spool *spool;
    TAILQ_HEAD(prepared_list, prepared) sets; /* least recently used first */
    uint64_t bytes, limit_bytes;
};

void cache_init(struct cache *cache, struct spool *spool, uint64_t limit_bytes);

bool cache_has(const struct cache *cache, const struct user *user, XXH128_hash_t key);

/* What the user's unfinished jobs keep from being trimmed. */
uint64_t cache_pinned_bytes(const struct cache *cache, const struct user *user);

/* Both return a set that is pinned for the caller; cache_take returns NULL if there is none. */
struct prepared *cache_take(struct cache *cache, const struct user *user, XXH128_hash_t key);
struct prepared *cache_add(struct cache *cache, const struct user *user, XXH128_hash_t key, uint64_t serial,
                           uint64_t size);

/* Unpins *set, if any, and clears the pointer. */
void cache_release(struct cache *cache, struct prepared **set);

/* Removes unpinned sets, oldest first, down to `target_bytes`. */
void cache_trim(struct cache *cache, uint64_t target_bytes);

#endif
