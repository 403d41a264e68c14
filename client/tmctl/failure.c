/* Keeps what went wrong, and tells it to people and to scripts. */
#include "client/tmctl/tmctl.h"

#include "client/tmctl/print.h"

#include <stdarg.h>

tmc_code complain(struct command *command, tmc_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command->error, sizeof command->error, format, arguments);
    va_end(arguments);
    return code;
}

const char *failure_message(const struct command *command)
{
    return command->error[0] || !command->client ? command->error : tmc_error(command->client);
}

/* A verb that makes a job ends with a done line even if it never got that far. */
static void report_in_json(const struct command *command, tmc_code code, const char *message)
{
    const char *state = code == TMC_CANCELLED ? "cancelled" : "failed";
    json_t *line = command->makes_job && !command->job ? json_pack("{ss ss}", "event", "done", "state", state)
                                                       : json_pack("{ss}", "event", "error");
    if (command->job)
        json_object_set_new(line, "job", json_integer((json_int_t)command->job));
    json_object_set_new(line, "error", json_text(message));
    json_object_set_new(line, "error_code", json_string(tmc_code_name(code)));
    print_json(line);
}

void report(const struct command *command, tmc_code code)
{
    const char *message = failure_message(command);
    if (command->flags[FLAG_JSON] && !command->ended_in_json)
        report_in_json(command, code, message);
    fflush(stdout);
    say_styled(stderr, STYLE_RED, "tmctl:");
    say(stderr, " %s\n", message);
}
