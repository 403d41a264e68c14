/*
 * Puts a job's output where the user wants it. A file gets the exact bytes. A terminal, and a pipe, which may lead to
 * one, get text with its control characters escaped, unless -o - asks for a pipe to get the bytes.
 */
#include "client/tmctl/tmctl.h"

#include "client/tmctl/print.h"

#include <csv.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_dry_run(const struct command *command)
{
    return command->makes_job && tm_option_flag(&command->options, TM_OPT_DRY_RUN);
}

bool draws_picture(const struct command *command)
{
    const char *path = command->flags[FLAG_OUTPUT], *suffix = path ? strrchr(path, '.') : NULL;
    return command->makes_job && tm_option_applies(&tm_option_table[TM_OPT_PICTURE], command->options.kind) &&
           (tm_option_flag(&command->options, TM_OPT_PICTURE) || (suffix && strcasecmp(suffix, ".png") == 0));
}

enum output output_kind(const struct command *command)
{
    if (is_dry_run(command))
        return OUTPUT_TEXT;
    if (draws_picture(command) || (command->makes_job && tm_option_flag(&command->options, TM_OPT_CLAUSE_OUTPUTS)))
        return OUTPUT_FILE;
    return command->verb->output;
}

bool job_renders_json(const struct command *command)
{
    return command->flags[FLAG_JSON] && command->makes_job &&
           tm_option_applies(&tm_option_table[TM_OPT_JSON], command->options.kind);
}

static tmc_code check_standard_output(struct command *command)
{
    enum output kind = output_kind(command);
    if (command->flags[FLAG_JSON])
        return complain(command, TMC_BAD_INPUT, "-o - cannot be used with --json, which needs standard output");
    if ((kind == OUTPUT_MODEL || kind == OUTPUT_FILE) && isatty(STDOUT_FILENO))
        return complain(command, TMC_BAD_INPUT, "this output is not for a terminal; pass -o FILE");
    return TMC_OK;
}

/* Training may replace the model that it goes on from. */
static tmc_code check_not_an_input(struct command *command, const char *flag, const char *path,
                                   const struct stat *output)
{
    for (size_t i = 0; i < command->input_count; i++) {
        const struct input *input = &command->inputs[i];
        struct stat status;
        if (output_kind(command) == OUTPUT_MODEL && strcmp(input->role, "model") == 0)
            continue;
        bool found = (strcmp(input->path, "-") == 0 ? fstat(STDIN_FILENO, &status) : stat(input->path, &status)) == 0;
        if (found && status.st_dev == output->st_dev && status.st_ino == output->st_ino)
            return complain(command, TMC_BAD_INPUT, "%s %s would overwrite an input of this job", flag, path);
    }
    return TMC_OK;
}

static tmc_code check_path(struct command *command, const char *flag, const char *path)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && errno != ENOENT)
        return complain(command, TMC_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    if (exists ? S_ISDIR(status.st_mode) : path[strlen(path) - 1] == '/')
        return complain(command, TMC_BAD_INPUT, "%s %s names a folder, not a file", flag, path);
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    bool renamed = !exists || S_ISREG(status.st_mode);
    if ((exists && access(path, W_OK) != 0) || (renamed && access(dirname(folder), W_OK | X_OK) != 0))
        return complain(command, TMC_BAD_INPUT, "cannot write %s: %s", path, strerror(errno));
    return exists && renamed ? check_not_an_input(command, flag, path, &status) : TMC_OK;
}

tmc_code check_output(struct command *command)
{
    /* The command that is tried out with --dry-run names the model's file, which the report must not replace. */
    if (is_dry_run(command))
        command->flags[FLAG_OUTPUT] = command->flags[FLAG_CSV] = NULL;

    const char *path = command->flags[FLAG_OUTPUT], *table = command->flags[FLAG_CSV];
    if (table && (strcmp(table, "-") == 0 || (path && strcmp(table, path) == 0)))
        return complain(command, TMC_BAD_INPUT, "--csv needs a file of its own");
    if (table && check_path(command, "--csv", table))
        return TMC_BAD_INPUT;
    if (!path && output_kind(command) == OUTPUT_FILE && !command->flags[FLAG_DETACH])
        return complain(command, TMC_BAD_INPUT, "%s needs -o FILE for this output", command->verb->name);
    if (!path)
        return TMC_OK;
    if (strcmp(path, "-") == 0)
        return check_standard_output(command);

    return check_path(command, "-o", path);
}

struct row_printer {
    uint64_t job;
    json_int_t row; /* 0 is the header */
    json_t *names, *cells;
};

static void on_cell(void *text, size_t size, void *context)
{
    struct row_printer *printer = context;
    json_t *cell = json_stringn(size ? text : "", size);
    json_array_append_new(printer->row == 0 ? printer->names : printer->cells, cell ? cell : json_null());
}

static void on_row(int terminator, void *context)
{
    (void)terminator;
    struct row_printer *printer = context;
    if (printer->row > 0) {
        json_t *line =
            json_pack("{ss sI sI}", "event", "prediction", "job", (json_int_t)printer->job, "row", printer->row);
        for (size_t i = 0; i < json_array_size(printer->names); i++) {
            const char *name = json_string_value(json_array_get(printer->names, i));
            if (name && !json_object_get(line, name))
                json_object_set(line, name, json_array_get(printer->cells, i));
        }
        print_json(line);
        json_array_clear(printer->cells);
    }
    printer->row++;
}

static int is_never_space(unsigned char character)
{
    (void)character;
    return 0;
}

static tmc_code print_rows_as_json(struct command *command, const char *text, size_t size)
{
    struct row_printer printer = {command->job, 0, json_array(), json_array()};
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_space_func(&parser, is_never_space);
    bool whole = csv_parse(&parser, text, size, on_cell, on_row, &printer) == size &&
                 csv_fini(&parser, on_cell, on_row, &printer) == 0;
    csv_free(&parser);
    json_decref(printer.names);
    json_decref(printer.cells);
    return whole ? TMC_OK : complain(command, TMC_SYSTEM, "cannot turn the predictions into JSON");
}

static tmc_code print_output(struct command *command, const char *handle)
{
    void *bytes;
    size_t size;
    tmc_code code = tmc_download_memory(command->client, handle, &bytes, &size);
    if (code)
        return code;
    if (command->flags[FLAG_JSON] && !job_renders_json(command))
        code = print_rows_as_json(command, bytes, size);
    else if (command->flags[FLAG_JSON])
        fwrite(bytes, 1, size, stdout);
    else
        write_safely(stdout, bytes, size);
    tmc_release(bytes);
    flush_output();
    return code;
}

tmc_code deliver_output(struct command *command, const char *handle)
{
    const char *path = command->flags[FLAG_OUTPUT];
    enum output kind = output_kind(command);
    if (path && strcmp(path, "-") != 0)
        return tmc_download_file(command->client, handle, path);
    if (!path && (kind == OUTPUT_MODEL || kind == OUTPUT_FILE))
        return TMC_OK;
    if (command->flags[FLAG_JSON]) /* the done line holds what other text says */
        return kind == OUTPUT_CSV || job_renders_json(command) ? print_output(command, handle) : TMC_OK;

    struct stat status;
    bool exact = path ? !isatty(STDOUT_FILENO) : fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
    fflush(stdout);
    return exact ? tmc_download_fd(command->client, handle, STDOUT_FILENO) : print_output(command, handle);
}
