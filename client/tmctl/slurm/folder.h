/*
 * The work folder, which is all that the driver and the tasks of a search on Slurm share.
 *
 *     search.json             the options and inputs, so that another search cannot be mixed in
 *     task.sh                 what sbatch runs; the same text for every search
 *     content/HANDLE          the data, and the models that trials save
 *     round-N/orders.json     {"format", "tasks", "jobs"}: job J is for the task J % tasks
 *     round-N/array.json      the job array that was last submitted for them
 *     round-N/result-J.json   what job J's "done" event held
 *     round-N/task-K/         the state of task K's daemon, with its checkpoints
 *
 * Every file has one writer and appears whole, by rename, so nothing needs a lock.
 */
#ifndef TM_CLIENT_TMCTL_SLURM_FOLDER_H
#define TM_CLIENT_TMCTL_SLURM_FOLDER_H

#include "client/tmctl/tmctl.h"

#include <limits.h>

#define FOLDER_FORMAT 1

/* One that does not fit is empty, which names no file. */
struct path {
    char text[PATH_MAX];
};

__attribute__((format(printf, 1, 2))) struct path path_of(const char *format, ...);
struct path result_path(const char *round_folder, size_t job);
struct path content_path(const char *round_folder, const char *handle);

tmc_code make_folder(struct command *command, const char *path);
void remove_folder(const char *path);

tmc_code write_text(struct command *command, const char *path, const char *text);

/* Takes over `value`. */
tmc_code write_json(struct command *command, const char *path, json_t *value);

/* A new request for an order: {"kind", "options": {name: text}, "inputs": [{"role", "handle", "name"}]}. */
tmc_request *request_for(const json_t *order);

/* Uploads a file of content/, and checks it against its name. */
tmc_code upload_content(struct command *command, const char *round_folder, const char *handle);

#endif
