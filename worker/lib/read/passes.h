/*
 * Passes over a dataset's rows: one at a time, or in batches whose work is spread over threads while the next batch is
 * read. Both give the same rows in the same order, and of several faults the one that is first in the file.
 *
 * A file that is costly to read, being compressed, an archive or numbers in text, is kept after its first pass if it
 * fits TM_MOST_KEPT_BYTES. Otherwise memory does not follow the file's size.
 */
#ifndef TM_LIB_READ_PASSES_H
#define TM_LIB_READ_PASSES_H

#include "worker/lib/read/dataset.h"

#define TM_MOST_KEPT_BYTES (512u << 20)

/* Calls `visit` on each row, from the first. With `targets_only`, the examples may be left unread. */
bool tm_dataset_each(struct tm_dataset *dataset, bool targets_only, bool (*visit)(struct tm_dataset *, void *),
                     void *context);

/* Gives up the kept rows and the threads. The next pass reads the file again, and so gives its warnings again. */
void tm_dataset_release(struct tm_dataset *dataset);

/*
 * Between passes: says whether only the values of the numbers in a column of the examples matter, and not how they are
 * spelled. If so, they are read once and by many threads, and may come as binary. Fails only without memory.
 */
bool tm_dataset_set_numeric(struct tm_dataset *dataset, uint32_t column, bool numeric);

/* Calls `visit` on this thread for each batch, with the number of its rows. */
struct tm_batches;
bool tm_dataset_each_batch(struct tm_dataset *dataset,
                           bool (*visit)(struct tm_batches *batches, uint32_t rows, void *context), void *context);

/* One thread's look at a batch. Its place is below tm_dataset_places, and no other thread has it meanwhile. */
struct tm_cursor;
unsigned tm_dataset_places(const struct tm_dataset *dataset);
unsigned tm_cursor_place(const struct tm_cursor *cursor);

/* A copy of the dataset that stands at that row of the batch. Its readers cannot be read from. */
struct tm_dataset *tm_cursor_move(struct tm_cursor *cursor, uint32_t row);

/* From within `visit`: calls `task` for each number below `tasks`, on any thread. A task takes its rows in order. */
bool tm_batch_spread(struct tm_batches *batches, size_t tasks,
                     bool (*task)(struct tm_cursor *cursor, size_t task, void *context), void *context);

/* Task n of `tasks` takes its even share of `count` things: from share(n) up to share(n + 1). */
static inline uint32_t tm_share(uint32_t count, size_t task, size_t tasks)
{
    return (uint32_t)(count * (uint64_t)task / tasks);
}

#endif
