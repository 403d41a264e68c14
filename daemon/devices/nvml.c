/* The declarations follow NVML's stable interface, so that building tmd needs none of NVIDIA's headers. */
#include "daemon/devices/nvml.h"

#include "daemon/memory.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

struct memory_info {
    unsigned long long total, free, used;
};

struct nvml {
    int (*init)(void);
    const char *(*error_text)(int status);
    int (*get_driver)(char *version, unsigned size);
    int (*get_count)(unsigned *count);
    int (*get_handle)(unsigned index, void **handle);
    int (*get_name)(void *handle, char *name, unsigned size);
    int (*get_uuid)(void *handle, char *uuid, unsigned size);
    int (*get_memory)(void *handle, struct memory_info *memory);
    char driver[96];
    unsigned count;
};

#define BIND(field, symbol) ((*(void **)&nvml->field = dlsym(library, symbol)) != NULL)

static bool bind_functions(struct nvml *nvml, void *library)
{
    return BIND(init, "nvmlInit_v2") && BIND(error_text, "nvmlErrorString") &&
           BIND(get_driver, "nvmlSystemGetDriverVersion") && BIND(get_count, "nvmlDeviceGetCount_v2") &&
           BIND(get_handle, "nvmlDeviceGetHandleByIndex_v2") && BIND(get_name, "nvmlDeviceGetName") &&
           BIND(get_uuid, "nvmlDeviceGetUUID") && BIND(get_memory, "nvmlDeviceGetMemoryInfo");
}

static int start(struct nvml *nvml)
{
    int status = nvml->init();
    if (status == 0)
        status = nvml->get_driver(nvml->driver, sizeof nvml->driver);
    return status == 0 ? nvml->get_count(&nvml->count) : status;
}

struct nvml *nvml_open(char *why, size_t why_size)
{
    struct nvml *nvml = allocate(sizeof *nvml);
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library || !bind_functions(nvml, library)) {
        snprintf(why, why_size, "no NVIDIA driver is installed (%s)", dlerror());
    } else {
        int status = start(nvml);
        if (status == 0)
            return nvml;
        snprintf(why, why_size, "the NVIDIA driver does not answer (%s)", nvml->error_text(status));
    }
    free(nvml);
    return NULL;
}

const char *nvml_driver(const struct nvml *nvml)
{
    return nvml->driver;
}

unsigned nvml_card_count(const struct nvml *nvml)
{
    return nvml->count;
}

const char *nvml_card(const struct nvml *nvml, unsigned index, struct card *card)
{
    int status = nvml->get_handle(index, &card->handle);
    if (status == 0)
        status = nvml->get_name(card->handle, card->name, sizeof card->name);
    if (status == 0)
        status = nvml->get_uuid(card->handle, card->uuid, sizeof card->uuid);
    return status == 0 ? NULL : nvml->error_text(status);
}

const char *nvml_memory(const struct nvml *nvml, const struct card *card, uint64_t *total, uint64_t *free_bytes)
{
    struct memory_info memory = {0};
    int status = nvml->get_memory(card->handle, &memory);
    *total = memory.total;
    *free_bytes = memory.free;
    return status == 0 ? NULL : nvml->error_text(status);
}
