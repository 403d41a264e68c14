/* Reading and writing the work folder; folder.h has its layout. */
#include "client/tmctl/slurm/folder.h"

#include "client/tmctl/print.h"

#include <errno.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OPEN_FOLDERS = 8 };

struct path path_of(const char *format, ...)
{
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(path.text, sizeof path.text, format, arguments) >= (int)sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

struct path result_path(const char *round_folder, size_t job)
{
    return path_of("%s/result-%zu.json", round_folder, job);
}

/* Handles are read from files that others may have damaged, and what they name gets overwritten and deleted. */
struct path content_path(const char *round_folder, const char *handle)
{
    bool is_handle = strspn(handle, "0123456789abcdef") == TMC_HANDLE_SIZE - 1 && !handle[TMC_HANDLE_SIZE - 1];
    return is_handle ? path_of("%s/../content/%s", round_folder, handle) : (struct path){""};
}

/* The folder holds a copy of the data, so it is private unless the user made it otherwise. */
tmc_code make_folder(struct command *command, const char *path)
{
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return TMC_OK;
    return complain(command, TMC_BAD_INPUT, "cannot make the folder %s: %s", path, strerror(errno));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void remove_folder(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

tmc_code write_text(struct command *command, const char *path, const char *text)
{
    struct path draft = path_of("%s.part", path);
    FILE *file = fopen(draft.text, "we");
    bool written = file && fputs(text, file) >= 0 && fflush(file) == 0 && fsync(fileno(file)) == 0;
    if (file && fclose(file) == 0 && written && rename(draft.text, path) == 0)
        return TMC_OK;
    return complain(command, TMC_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}

tmc_code write_json(struct command *command, const char *path, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(15));
    tmc_code code = text ? write_text(command, path, text) : complain(command, TMC_SYSTEM, "out of memory");
    free(text);
    json_decref(value);
    return code;
}

tmc_request *request_for(const json_t *order)
{
    tmc_request *request = tmc_request_new(text_at(order, "kind"));
    json_t *options = json_object_get(order, "options"), *value;
    const char *name;
    json_object_foreach(options, name, value) tmc_request_option(request, name, text_at(options, name));
    for (size_t i = 0; (value = json_array_get(json_object_get(order, "inputs"), i)); i++)
        tmc_request_input(request, text_at(value, "role"), text_at(value, "handle"), text_at(value, "name"));
    return request;
}

tmc_code upload_content(struct command *command, const char *round_folder, const char *handle)
{
    char found[TMC_HANDLE_SIZE];
    struct path path = content_path(round_folder, handle);
    tmc_code code = tmc_upload_file(command->client, path.text, found);
    if (!code && strcmp(found, handle) != 0)
        return complain(command, TMC_FAILED, "%s is damaged: it does not match its hash", path.text);
    return code;
}
