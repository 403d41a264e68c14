/* tmctl logs: a job's events so far, each with its time, and the whole record of each fault. */
#include "client/tmctl/tmctl.h"

#include "client/tmctl/print.h"
#include "client/tmctl/progress.h"

#include <time.h>

static void print_time(const json_t *event)
{
    char text[32] = "";
    struct tm parts;
    time_t seconds = (time_t)(number_at(event, "time_ms") / 1000);
    if (localtime_r(&seconds, &parts))
        strftime(text, sizeof text, "%F %T", &parts);
    say(stdout, "%s  ", text);
}

static void print_crash_record(const json_t *crash)
{
    static const char *const facts[] = {"cause", "kernel", "epoch", "step", "device", "card", "driver", "seed"};
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
        if (text_at(crash, facts[i])[0])
            say(stdout, "    %-12s %s\n", facts[i], text_at(crash, facts[i]));
        else if (json_is_number(json_object_get(crash, facts[i])))
            say(stdout, "    %-12s %.0f\n", facts[i], number_at(crash, facts[i]));
    }

    size_t i;
    const json_t *item;
    say(stdout, "    %-12s", "options");
    json_array_foreach(json_object_get(crash, "options"), i, item)
        say(stdout, " --%s=%s", text_at(item, "name"), text_at(item, "value"));
    putchar('\n');
    json_array_foreach(json_object_get(crash, "inputs"), i, item)
        say(stdout, "    %-12s %s %s\n", text_at(item, "role"), text_at(item, "handle"), text_at(item, "name"));
}

static void print_event(const json_t *event)
{
    char text[4096];
    bool fault = text_is(event, "event", "fault");
    print_time(event);
    if (fault || text_is(event, "event", "warning"))
        say_styled(stdout, STYLE_YELLOW, "%s: ", text_at(event, "event"));

    if (text_is(event, "event", "done"))
        say(stdout, "%s%s%s\n", text_at(event, "state"), text_at(event, "error")[0] ? ": " : "",
            text_at(event, "error"));
    else
        say(stdout, "%s\n", describe_event(event, text, sizeof text) ? text : text_at(event, "event"));
    if (fault)
        print_crash_record(event);
}

static int on_event(const char *text, void *context)
{
    const struct command *command = context;
    if (command->flags[FLAG_JSON]) {
        puts(text);
        return 0;
    }
    json_t *event = json_loads(text, JSON_ALLOW_NUL, NULL);
    print_event(event);
    json_decref(event);
    return 0;
}

tmc_code run_logs(struct command *command)
{
    return tmc_events(command->client, command->job, on_event, command);
}
