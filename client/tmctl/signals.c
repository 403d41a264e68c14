/* Turns the signals that ask tmctl to stop into an interruption of its client. A second of the same kind kills. */
#include "client/tmctl/tmctl.h"

#include <signal.h>

static tmc_client *_Atomic interrupted_client;
static volatile sig_atomic_t caught;

static void on_signal(int number)
{
    caught = number;
    tmc_client *client = interrupted_client;
    if (client)
        tmc_interrupt(client);
}

void catch_signals(tmc_client *client)
{
    static const int stops[] = {SIGINT, SIGTERM, SIGHUP};
    interrupted_client = client;
    for (size_t i = 0; client && i < sizeof stops / sizeof *stops; i++) {
        struct sigaction before;
        sigaction(stops[i], NULL, &before);
        bool under_nohup = stops[i] == SIGHUP && before.sa_handler == SIG_IGN;
        if (!under_nohup)
            sigaction(stops[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART},
                      NULL);
    }
    /* A reader that leaves early, such as head, must not cost the user the model. */
    signal(SIGPIPE, SIG_IGN);
}

int caught_signal(void)
{
    return caught;
}
