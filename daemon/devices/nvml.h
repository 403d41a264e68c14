/* The few calls that tmd makes to NVIDIA's management library, which is loaded at run time and makes no context. */
#ifndef TM_DAEMON_NVML_H
#define TM_DAEMON_NVML_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct nvml;

struct card {
    void *handle;
    char name[96];
    char uuid[96];
};

/* NULL, with the reason in `why`, if there is no working driver. It stays loaded for good. */
struct nvml *nvml_open(char *why, size_t why_size);

const char *nvml_driver(const struct nvml *nvml);
unsigned nvml_card_count(const struct nvml *nvml);

/* These return NULL, or the library's words for what went wrong. Any thread may call them, and they may block. */
const char *nvml_card(const struct nvml *nvml, unsigned index, struct card *card);
const char *nvml_memory(const struct nvml *nvml, const struct card *card, uint64_t *total, uint64_t *free_bytes);

#endif
