/* A radix sort from the lowest byte up, which passes over the bytes in which all items agree. */
#include "worker/lib/base/sort.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ITEM_BYTES = 8, FEW_ITEMS = 256 };

/* Sign and magnitude, as a number that rises with the value. Both zeros give the same. */
static uint64_t key_at(const char *item)
{
    const uint64_t sign = UINT64_C(1) << 63;
    uint64_t bits;
    memcpy(&bits, item, sizeof bits);
    return bits & sign ? sign - (bits ^ sign) : sign + bits;
}

static int by_key(const void *first, const void *second)
{
    return (key_at(first) > key_at(second)) - (key_at(first) < key_at(second));
}

void tm_sort_numbers(void *items, size_t count)
{
    char *const spare = count > FEW_ITEMS ? malloc(count * ITEM_BYTES) : NULL;
    if (!spare) {
        qsort(items, count, ITEM_BYTES, by_key);
        return;
    }
    size_t places[ITEM_BYTES][256] = {0};
    char *from = items, *to = spare;
    for (size_t n = 0; n < count; n++)
        for (int byte = 0; byte < ITEM_BYTES; byte++)
            places[byte][(uint8_t)(key_at(from + n * ITEM_BYTES) >> 8 * byte)]++;
    for (int byte = 0; byte < ITEM_BYTES; byte++) {
        size_t *const next = places[byte];
        if (next[(uint8_t)(key_at(from) >> 8 * byte)] == count)
            continue;
        for (size_t value = 0, place = 0; value < 256; value++) {
            place += next[value];
            next[value] = place - next[value];
        }
        for (const char *item = from; item < from + count * ITEM_BYTES; item += ITEM_BYTES)
            memcpy(to + next[(uint8_t)(key_at(item) >> 8 * byte)]++ * ITEM_BYTES, item, ITEM_BYTES);
        to = from;
        from = to == spare ? items : spare;
    }
    if (from == spare)
        memcpy(items, spare, count * ITEM_BYTES);
    free(spare);
}
