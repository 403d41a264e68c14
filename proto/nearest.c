/* Edit distance, where swapping two neighbours is one edit. Only the first bytes of long names are compared. */
#include "proto/nearest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

enum { COMPARED_BYTES = 64, SHORTEST_PREFIX = 3 };

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    uint8_t edits[COMPARED_BYTES + 1][COMPARED_BYTES + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
            best = MIN(best, edits[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                best = MIN(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = (uint8_t)best;
        }
    }
    return edits[a_length][b_length];
}

void tm_nearest_offer(struct tm_nearest *nearest, const char *name)
{
    size_t typed_length = strnlen(nearest->typed, COMPARED_BYTES);
    size_t name_length = strnlen(name, COMPARED_BYTES);
    size_t distance = edit_distance(nearest->typed, typed_length, name, name_length);
    bool abbreviates = typed_length >= SHORTEST_PREFIX && strncasecmp(nearest->typed, name, typed_length) == 0;
    bool close = distance <= (MAX(typed_length, name_length) + 1) / 3;
    if ((abbreviates || close) && (!nearest->name || distance < nearest->distance)) {
        nearest->name = name;
        nearest->distance = distance;
    }
}
