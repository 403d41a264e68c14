/* Cards are numbered as NVML and nvidia-smi number them, and are named to CUDA by UUID, since its numbers differ. */
#include "daemon/devices/devices.h"

#include "daemon/memory.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

struct survey {
    struct devices *devices;
    uint64_t free_bytes[MAX_DEVICES];
    uint64_t freed_bytes[MAX_DEVICES]; /* before it began */
    struct statvfs disk;
    bool mps;
};

/* The page cache counts as free, which only the kernel can estimate. */
static uint64_t available_memory(void)
{
    static const char label[] = "MemAvailable:";
    uint64_t bytes = uv_get_free_memory();
    char line[128];
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return bytes;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0)
            bytes = strtoull(line + strlen(label), NULL, 10) * 1024;
    fclose(file);
    return bytes;
}

static bool mps_is_running(void)
{
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/control", folder ? folder : "/tmp/nvidia-mps");
    return access(path, F_OK) == 0;
}

/* Reads only what never changes in `devices`. A card that does not answer has no free memory. */
static int measure(void *context)
{
    struct survey *survey = context;
    const struct devices *devices = survey->devices;
    uint64_t total;
    survey->free_bytes[HOST] = available_memory();
    for (int i = HOST + 1; i < devices->count; i++)
        if (devices->all[i].capacity_bytes > 0)
            nvml_memory(devices->nvml, &devices->all[i].card, &total, &survey->free_bytes[i]);
    survey->mps = mps_is_running();
    statvfs(".", &survey->disk);
    return 0;
}

static void on_measured(void *context, int status)
{
    (void)status;
    struct survey *survey = context;
    struct devices *devices = survey->devices;
    for (int i = 0; i < devices->count; i++) {
        devices->all[i].free_bytes = survey->free_bytes[i];
        devices->all[i].freed_bytes -= survey->freed_bytes[i];
    }
    devices->disk_free_bytes = (uint64_t)survey->disk.f_bavail * survey->disk.f_frsize;
    devices->disk_total_bytes = (uint64_t)survey->disk.f_blocks * survey->disk.f_frsize;
    devices->mps = survey->mps;
    devices->survey = devices->surveys_begun;
    free(survey);
}

static struct survey *begin_survey(struct devices *devices)
{
    struct survey *survey = allocate(sizeof *survey);
    survey->devices = devices;
    for (int i = 0; i < devices->count; i++)
        survey->freed_bytes[i] = devices->all[i].freed_bytes;
    devices->surveys_begun++;
    return survey;
}

void devices_survey(struct devices *devices)
{
    if (devices->survey == devices->surveys_begun)
        disk_in_parallel(devices->disk, measure, on_measured, begin_survey(devices));
}

static struct device find_cpu(const struct config *config)
{
    struct device cpu = {.id = "cpu", .gpu_index = -1, .health = TM__DEVICE__HEALTH__READY};
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    cpu.slots = (unsigned)(config->cores ? config->cores : (uint64_t)cores);
    uint64_t total = uv_get_total_memory(), limit = uv_get_constrained_memory();
    cpu.capacity_bytes = config->memory_bytes ? config->memory_bytes : MIN(total, limit ? limit : total) / 10 * 9;
    return cpu;
}

/* A word is a card's number, or its UUID or the start of that. */
static bool names_card(const char *word, size_t length, const struct device *gpu)
{
    char *end;
    long number = strtol(word, &end, 10);
    if (end == word + length)
        return number == gpu->gpu_index;
    return length > strlen("GPU-") && strncmp(word, gpu->card.uuid, length) == 0;
}

/* Moves `*list` to its next word, and returns that word's length: 0 at the end. */
static size_t next_word(const char **list, size_t previous_length)
{
    *list += previous_length;
    *list += strspn(*list, ", ");
    return strcspn(*list, ", ");
}

static bool lists_card(const char *list, const struct device *gpu)
{
    if (!list || strcasecmp(list, "all") == 0)
        return true;
    for (size_t length = 0; (length = next_word(&list, length));)
        if (names_card(list, length, gpu))
            return true;
    return false;
}

static bool check_list(const char *list, const struct device *gpus, int count, char *why, size_t why_size)
{
    if (strcasecmp(list, "all") == 0)
        return true;
    for (size_t length = 0; (length = next_word(&list, length));) {
        bool known = false;
        for (int i = 0; i < count; i++)
            known |= names_card(list, length, &gpus[i]);
        if (!known) {
            snprintf(why, why_size, "the setting gpus names \"%.*s\", but nvidia-smi -L lists no such card",
                     (int)length, list);
            return false;
        }
    }
    return true;
}

static struct device find_gpu(const struct nvml *nvml, int index, const struct config *config)
{
    struct device gpu = {.gpu_index = index, .slots = (unsigned)config->jobs_per_gpu};
    snprintf(gpu.id, sizeof gpu.id, "gpu:%d", index);
    const char *problem = nvml_card(nvml, (unsigned)index, &gpu.card);
    if (!problem)
        problem = nvml_memory(nvml, &gpu.card, &gpu.capacity_bytes, &gpu.free_bytes);
    gpu.health = problem ? TM__DEVICE__HEALTH__UNUSABLE : TM__DEVICE__HEALTH__READY;
    snprintf(gpu.problem, sizeof gpu.problem, "%s", problem ? problem : "");
    return gpu;
}

static bool find_gpus(struct devices *devices, const struct config *config, char *why, size_t why_size)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    bool none = *config->gpus == '\0' || strcasecmp(config->gpus, "none") == 0 || (visible && *visible == '\0');
    snprintf(devices->gpu_problem, sizeof devices->gpu_problem,
             "the setting gpus or CUDA_VISIBLE_DEVICES leaves tmd no card");
    if (none || !(devices->nvml = nvml_open(devices->gpu_problem, sizeof devices->gpu_problem)))
        return true;

    struct device gpus[MAX_DEVICES - 1];
    int count = (int)MIN(nvml_card_count(devices->nvml), COUNT_OF(gpus));
    for (int i = 0; i < count; i++) {
        gpus[i] = find_gpu(devices->nvml, i, config);
        if (lists_card(config->gpus, &gpus[i]) && lists_card(visible, &gpus[i]))
            devices->all[devices->count++] = gpus[i];
    }
    if (count == 0)
        snprintf(devices->gpu_problem, sizeof devices->gpu_problem, "the NVIDIA driver finds no card");
    else if (devices->count > 1)
        devices->gpu_problem[0] = '\0';
    return check_list(config->gpus, gpus, count, why, why_size);
}

bool devices_find(struct devices *devices, struct disk *disk, const struct config *config, char *why, size_t why_size)
{
    devices->disk = disk;
    devices->all[devices->count++] = find_cpu(config);
    if (!find_gpus(devices, config, why, why_size))
        return false;
    struct survey *survey = begin_survey(devices);
    on_measured(survey, measure(survey));
    return true;
}
