/* A set that is replaced stays until the last job that planned with it has ended. */
#include "daemon/storage/cache.h"

#include "daemon/memory.h"

#include <stdlib.h>
#include <sys/param.h>

/* What a set counts as at least, which bounds their number too. */
#define SMALLEST_BYTES (1u << 20)

void cache_init(struct cache *cache, struct spool *spool, uint64_t limit_bytes)
{
    *cache = (struct cache){.spool = spool, .limit_bytes = limit_bytes};
    TAILQ_INIT(&cache->sets);
}

static struct prepared *find(const struct cache *cache, const struct user *user, XXH128_hash_t key)
{
    struct prepared *set;
    TAILQ_FOREACH_REVERSE (set, &cache->sets, prepared_list, link)
        if (set->user == user && !set->replaced && XXH128_isEqual(set->key, key))
            break;
    return set;
}

bool cache_has(const struct cache *cache, const struct user *user, XXH128_hash_t key)
{
    return find(cache, user, key) != NULL;
}

uint64_t cache_pinned_bytes(const struct cache *cache, const struct user *user)
{
    uint64_t bytes = 0;
    const struct prepared *set;
    TAILQ_FOREACH (set, &cache->sets, link)
        bytes += set->user == user && set->pins > 0 ? set->size : 0;
    return bytes;
}

struct prepared *cache_take(struct cache *cache, const struct user *user, XXH128_hash_t key)
{
    struct prepared *set = find(cache, user, key);
    if (set) {
        set->pins++;
        TAILQ_REMOVE(&cache->sets, set, link);
        TAILQ_INSERT_TAIL(&cache->sets, set, link);
    }
    return set;
}

void cache_trim(struct cache *cache, uint64_t target_bytes)
{
    for (struct prepared *set = TAILQ_FIRST(&cache->sets), *next; set; set = next) {
        next = TAILQ_NEXT(set, link);
        if (set->pins > 0 || (!set->replaced && cache->bytes <= target_bytes))
            continue;
        scratch_discard(cache->spool, &(struct scratch){.serial = set->serial, .fd = -1});
        cache->bytes -= MAX(set->size, SMALLEST_BYTES);
        TAILQ_REMOVE(&cache->sets, set, link);
        free(set);
    }
}

struct prepared *cache_add(struct cache *cache, const struct user *user, XXH128_hash_t key, uint64_t serial,
                           uint64_t size)
{
    struct prepared *replaced = find(cache, user, key);
    if (replaced)
        replaced->replaced = true;
    struct prepared *set = allocate(sizeof *set);
    *set = (struct prepared){.user = user, .key = key, .serial = serial, .size = size, .pins = 1};
    TAILQ_INSERT_TAIL(&cache->sets, set, link);
    cache->bytes += MAX(size, SMALLEST_BYTES);
    cache_trim(cache, cache->limit_bytes);
    return set;
}

void cache_release(struct cache *cache, struct prepared **set)
{
    if (*set && --(*set)->pins == 0)
        cache_trim(cache, cache->limit_bytes);
    *set = NULL;
}
