/* The CPU engine's threads. `lock` guards everything but `size`, `started` and `threads`, which are the caller's. */
#include "kernels/cpu/team.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

struct team {
    pthread_mutex_t lock;
    pthread_cond_t offered, finished;
    void (*job)(void *context, unsigned member);
    void *context;
    unsigned next_member, members; /* the places from one to the other are on offer */
    unsigned busy;
    bool leaving;
    unsigned size, started;
    pthread_t threads[];
};

static void *help(void *argument)
{
    struct team *team = argument;
    pthread_mutex_lock(&team->lock);
    while (!team->leaving) {
        if (team->next_member >= team->members) {
            pthread_cond_wait(&team->offered, &team->lock);
            continue;
        }
        const unsigned member = team->next_member++;
        team->busy++;
        pthread_mutex_unlock(&team->lock);
        team->job(team->context, member);
        pthread_mutex_lock(&team->lock);
        if (--team->busy == 0)
            pthread_cond_signal(&team->finished);
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

struct team *tm_team_new(unsigned size)
{
    struct team *team = calloc(1, sizeof *team + size * sizeof *team->threads);
    if (!team)
        return NULL;
    team->size = size;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->offered, NULL);
    pthread_cond_init(&team->finished, NULL);
    return team;
}

void tm_team_free(struct team *team)
{
    if (!team)
        return;
    pthread_mutex_lock(&team->lock);
    team->leaving = true;
    pthread_cond_broadcast(&team->offered);
    pthread_mutex_unlock(&team->lock);
    for (unsigned n = 0; n < team->started; n++)
        pthread_join(team->threads[n], NULL);
    pthread_cond_destroy(&team->finished);
    pthread_cond_destroy(&team->offered);
    pthread_mutex_destroy(&team->lock);
    free(team);
}

/* The program's signals are not for these threads. One that cannot be started is done without. */
static void start_helpers(struct team *team, unsigned helpers)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (team->started < helpers && pthread_create(&team->threads[team->started], NULL, help, team) == 0)
        team->started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void tm_team_run(struct team *team, unsigned members, void (*job)(void *context, unsigned member), void *context)
{
    members = members < team->size ? members : team->size;
    if (members <= 1) {
        job(context, 0);
        return;
    }
    if (team->started < members - 1)
        start_helpers(team, members - 1);

    pthread_mutex_lock(&team->lock);
    team->job = job;
    team->context = context;
    team->next_member = 1;
    team->members = members;
    pthread_mutex_unlock(&team->lock);
    pthread_cond_broadcast(&team->offered);

    job(context, 0);

    pthread_mutex_lock(&team->lock);
    team->members = 0;
    while (team->busy)
        pthread_cond_wait(&team->finished, &team->lock);
    pthread_mutex_unlock(&team->lock);
}
