/* tmctl metrics: the daemon's status in Prometheus's text format, as for node_exporter's textfile collector. */
#include "client/tmctl/tmctl.h"

#include "client/tmctl/print.h"

#include <string.h>

/* A name that ends in _total is a counter. Rows of one name stand together and differ in their state. */
struct metric {
    const char *name;
    const char *member; /* of the status, or of each of its devices */
    const char *state;
    const char *help;
};

static const struct metric service_metrics[] = {
    {"tmd_uptime_seconds", "uptime_seconds", NULL, "Time since tmd started."},
    {"tmd_draining", "draining", NULL, "Whether new jobs are refused."},
    {"tmd_jobs", "queued", "queued", "Jobs that have not ended."},
    {"tmd_jobs", "running", "running", NULL},
    {"tmd_jobs_ended_total", "succeeded", "succeeded", "Jobs that have ended since tmd started."},
    {"tmd_jobs_ended_total", "failed", "failed", NULL},
    {"tmd_jobs_ended_total", "cancelled", "cancelled", NULL},
    {"tmd_faults_total", "faults", NULL, "Faults of workers since tmd started."},
    {"tmd_workers", "workers", NULL, "Worker processes."},
    {"tmd_connections", "connections", NULL, "Connected clients."},
    {"tmd_disk_free_bytes", "disk_free_bytes", NULL, "Free space on the disk of the state folder."},
    {"tmd_disk_size_bytes", "disk_total_bytes", NULL, "Size of the disk of the state folder."},
};

static const struct metric device_metrics[] = {
    {"tmd_device_ready", "ready", NULL, "Whether the device takes jobs."},
    {"tmd_device_jobs", "running", NULL, "Jobs running on the device."},
    {"tmd_device_memory_bytes", "total_bytes", NULL, "Memory of the device."},
    {"tmd_device_free_bytes", "free_bytes", NULL, "Memory that the system sees as free."},
    {"tmd_device_reserved_bytes", "reserved_bytes", NULL, "Memory promised to running jobs."},
    {"tmd_device_faults_total", "faults", NULL, "Faults on the device since tmd started."},
};

/* States are fixed words and devices are "cpu" or "gpu:N", so no label needs escaping. */
static void print_sample(bool in_json, const struct metric *metric, const json_t *owner, const char *device)
{
    const json_t *member = json_object_get(owner, metric->member);
    json_int_t value = json_is_true(member) ? 1 : json_integer_value(member);
    const char *label = device ? "device" : "state", *text = device ? device : metric->state;
    if (in_json)
        print_json(json_pack("{ss ss* sI}", "metric", metric->name, label, text, "value", value));
    else if (text)
        say(stdout, "%s{%s=\"%s\"} %" JSON_INTEGER_FORMAT "\n", metric->name, label, text, value);
    else
        say(stdout, "%s %" JSON_INTEGER_FORMAT "\n", metric->name, value);
}

static void print_heading(bool in_json, const struct metric *metric)
{
    if (!in_json && metric->help)
        say(stdout, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
            strstr(metric->name, "_total") ? "counter" : "gauge");
}

tmc_code run_metrics(struct command *command)
{
    json_t *status, *device;
    tmc_code code = get_status(command, &status);
    if (code)
        return code;

    bool in_json = command->flags[FLAG_JSON];
    for (size_t i = 0; i < sizeof service_metrics / sizeof *service_metrics; i++) {
        print_heading(in_json, &service_metrics[i]);
        print_sample(in_json, &service_metrics[i], status, NULL);
    }

    size_t place;
    const json_t *devices = json_object_get(status, "devices");
    json_array_foreach(devices, place, device)
        json_object_set_new(device, "ready", json_boolean(text_is(device, "health", "ready")));
    for (size_t i = 0; i < sizeof device_metrics / sizeof *device_metrics; i++) {
        print_heading(in_json, &device_metrics[i]);
        json_array_foreach(devices, place, device)
            print_sample(in_json, &device_metrics[i], device, text_at(device, "id"));
    }
    json_decref(status);
    return TMC_OK;
}
