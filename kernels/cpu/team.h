/*
 * Threads that help the caller with a job. None is ever waited for unless it has begun: on a busy machine the caller
 * does the job alone, so a job must be one that any number of threads, from one up, can finish.
 */
#ifndef TM_KERNELS_CPU_TEAM_H
#define TM_KERNELS_CPU_TEAM_H

struct team;

/* A team of up to `size` threads, the caller included. They start when they are first needed. NULL without memory. */
struct team *tm_team_new(unsigned size);
void tm_team_free(struct team *team);

/* Runs `job` here as member 0 and offers it to members 1 to `members` - 1. Returns when all who took it are done. */
void tm_team_run(struct team *team, unsigned members, void (*job)(void *context, unsigned member), void *context);

#endif
