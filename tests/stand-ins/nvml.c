/*
 * A stand-in for NVIDIA's management library. Card N exists if $TM_STAND_IN/card-N does, and that file holds its total
 * and its free memory in MiB. It is read at every call, so a test can fill and empty the card.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* tmd finds these by name */

enum { SUCCESS = 0, GPU_IS_LOST = 15, MAX_CARDS = 8 };

struct memory_info {
    unsigned long long total, free, used;
};

static const unsigned indices[MAX_CARDS] = {0, 1, 2, 3, 4, 5, 6, 7};

int nvmlDeviceGetMemoryInfo(const unsigned *card, struct memory_info *memory)
{
    char path[4096], line[64], *rest;
    snprintf(path, sizeof path, "%s/card-%u", getenv("TM_STAND_IN"), *card);
    FILE *file = fopen(path, "re");
    if (!file)
        return GPU_IS_LOST;
    int status = fgets(line, sizeof line, file) ? SUCCESS : GPU_IS_LOST;
    fclose(file);
    if (status == SUCCESS) {
        memory->total = strtoull(line, &rest, 10) << 20;
        memory->free = strtoull(rest, NULL, 10) << 20;
        memory->used = memory->total - memory->free;
    }
    return status;
}

int nvmlInit_v2(void)
{
    return SUCCESS;
}

const char *nvmlErrorString(int status)
{
    return status == SUCCESS ? "Success" : "GPU is lost";
}

int nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "stand-in 1.0");
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    struct memory_info memory;
    *count = 0;
    while (*count < MAX_CARDS && nvmlDeviceGetMemoryInfo(&indices[*count], &memory) == SUCCESS)
        ++*count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned **card)
{
    *card = &indices[index];
    return SUCCESS;
}

int nvmlDeviceGetName(const unsigned *card, char *name, unsigned size)
{
    snprintf(name, size, "Stand-in card %u", *card);
    return SUCCESS;
}

int nvmlDeviceGetUUID(const unsigned *card, char *uuid, unsigned size)
{
    snprintf(uuid, size, "GPU-card%u", *card);
    return SUCCESS;
}
