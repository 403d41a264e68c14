/*
 * One stage of a job on one worker, from the moment that its device is reserved until its outcome is known.
 *
 * An attempt first *ends*, once, and lets go of its worker. It *settles* later, when the disk has done all that it was
 * asked: only then is the job told, so the next attempt always finds the newest checkpoint in place.
 */
#ifndef TM_DAEMON_ATTEMPT_H
#define TM_DAEMON_ATTEMPT_H

#include "daemon/service.h"

struct attempt {
    TAILQ_ENTRY(attempt) link;
    struct service *service;
    struct job *job;
    struct worker *worker;
    int device;
    unsigned threads;

    /* While a chore is out, it may be creating these. */
    struct scratch prepared_spare, checkpoint_spare, output;
    unsigned chores;

    bool sent, started, stopping, ended;
    uint64_t began_at, charged_at, heard_at;
    uint64_t cpu_ns;
    uint64_t survey; /* the first that will have seen its memory taken or, once it has ended, given back */
    uint32_t epoch, step;
    unsigned notes, log_lines;

    /* Why it ended: the worker's last word, or a failure made up on its behalf, or neither if tmd cut it short. */
    Tm__Report *report;
    bool crashed;
    uint64_t prepared_bytes;
    struct blob *stored_output;
};

/* Starts the next stage of an UNPREPARED or READY job. */
void attempt_start(struct service *service, struct job *job, int device, unsigned threads);

/* Asks for a checkpoint and an early end. Either may free the attempt; its job is queued again unless it is doomed. */
void attempt_stop(struct attempt *attempt);
void attempt_abort(struct attempt *attempt);

/* Charges device time, and enforces the watchdog and the limits on memory and time. */
void attempts_supervise(struct service *service);

/* ---- For task.c and outcome.c ---- */

/* Marks a chore as done. A failure fails the job. Returns false if the attempt has ended, and so may be freed. */
bool attempt_chore_done(struct attempt *attempt, int status, const char *doing);

/* Opens the stage's files, and then sends the task. */
void task_send(struct attempt *attempt);
void task_store_checkpoint(struct attempt *attempt, const Tm__Position *position);

/* Takes in the files that the last report says were written. */
void task_collect_files(struct attempt *attempt);

/* Moves the job on, once the attempt has settled. */
void outcome_apply(struct attempt *attempt);

#endif
