/*
 * "Did you mean": picks, from names offered one at a time, the one that a mistyped name most likely stood for.
 *
 *     struct tm_nearest nearest = {.typed = "clases"};
 *     for (...)
 *         tm_nearest_offer(&nearest, names[i]);
 *     if (nearest.name) ...
 */
#ifndef TM_PROTO_NEAREST_H
#define TM_PROTO_NEAREST_H

#include <stddef.h>

struct tm_nearest {
    const char *typed;
    const char *name; /* borrowed; NULL until an offer is close enough to be worth suggesting */
    size_t distance;
};

/* Letter case is ignored, and the first of equally near names wins. */
void tm_nearest_offer(struct tm_nearest *nearest, const char *name);

#endif
