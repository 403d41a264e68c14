/* The trials of a search as its events tell of them: a table that is redrawn on a terminal, and saved as CSV. */
#ifndef TM_CLIENT_TMCTL_LEADERBOARD_H
#define TM_CLIENT_TMCTL_LEADERBOARD_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Starts zeroed. */
struct leaderboard {
    json_t *search, *round; /* the last such events */
    json_t *trials;         /* an array with an object for each: trial, settings, state, epochs, score, error */
    json_t *columns;        /* its keys are the searched options */
    unsigned jobs_ended;    /* in this round */
};

/* Returns whether the event changed the board. */
bool leaderboard_take(struct leaderboard *board, json_t *event);
void leaderboard_free(struct leaderboard *board);

/* Writes as much of the leading trials as the terminal has room for, and returns how many lines that took. */
unsigned leaderboard_draw(const struct leaderboard *board, FILE *stream);

/* Writes every trial, the best first. False, with errno set, on failure. */
bool leaderboard_save(const struct leaderboard *board, const char *path);

#endif
