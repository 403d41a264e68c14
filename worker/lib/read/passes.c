/* A batch holds copies of its rows, in blocks that never move, so that records can point into them. */
#include "worker/lib/read/passes.h"

#include "kernels/threads.h"

#include <pthread.h>
#include <stdalign.h>
#include <sys/param.h>

enum { BYTES_A_PLACE = 256 << 10, LARGE_BATCH_BYTES = 8 << 20, MOST_PLACES = 32 };
enum file { EXAMPLES, LABELS, FILES };

/* Where a reader stood. */
struct stop {
    struct tm_record record;
    uint64_t rows, line;
};

struct row {
    struct stop examples;
    const struct stop *labels;
    bool held_out;
    uint16_t lot;
};

struct block {
    struct block *next;
    size_t size, used;
    alignas(max_align_t) char bytes[];
};

struct tm_batch {
    struct tm_batch *next; /* of those that are kept */
    struct tm_buffer rows;
    uint32_t count;
    uint64_t first; /* its first row's number in the pass */
    struct block *blocks, *spare_blocks;
    size_t bytes, block_bytes;
    bool failed; /* for want of memory */
};

/* Batches */

static void *take(struct tm_batch *batch, size_t size, size_t alignment)
{
    struct block *block = batch->blocks;
    if (!block || roundup(block->used, alignment) + size > block->size) {
        if (batch->spare_blocks && size <= batch->spare_blocks->size) {
            block = batch->spare_blocks;
            batch->spare_blocks = block->next;
        } else if ((block = malloc(sizeof *block + MAX(size, batch->block_bytes)))) {
            block->size = MAX(size, batch->block_bytes);
            tm_prefer_huge_pages(block, block->size);
        } else {
            batch->failed = true;
            return NULL;
        }
        block->used = 0;
        block->next = batch->blocks;
        batch->blocks = block;
    }
    block->used = roundup(block->used, alignment) + size;
    batch->bytes += size;
    return block->bytes + block->used - size;
}

static void *copy(struct tm_batch *batch, const void *bytes, size_t size, size_t alignment)
{
    void *place = bytes ? take(batch, size, alignment) : NULL;
    return place ? memcpy(place, bytes, size) : NULL;
}

/* The cells of a line mostly lie end to end, and are then copied at once. */
static const struct tm_cell *copy_cells(struct tm_batch *batch, const struct tm_cell *from, uint32_t count)
{
    struct tm_cell *to = copy(batch, from, count * sizeof *from, alignof(struct tm_cell));
    for (uint32_t first = 0, end = 1; to && first < count; first = end++) {
        if (!from[first].text)
            continue;
        const char *past = from[first].text + from[first].length + 1;
        for (; end < count && from[end].text == past; end++)
            past += from[end].length + 1;
        const char *text = copy(batch, from[first].text, (size_t)(past - from[first].text), 1);
        for (uint32_t n = first; text && n < end; n++)
            to[n].text = text + (from[n].text - from[first].text);
    }
    return to;
}

static struct stop copy_stop(struct tm_batch *batch, const struct tm_reader *reader)
{
    struct tm_record record = reader->record;
    record.cells = copy_cells(batch, record.cells, record.numbers ? record.text_count : record.count);
    record.bytes = copy(batch, record.bytes, record.count, 1);
    record.numbers = copy(batch, record.numbers, record.count * sizeof(double), alignof(double));
    record.columns = copy(batch, record.columns, record.count * sizeof(uint32_t), alignof(uint32_t));
    record.label.text = copy(batch, record.label.text, record.label.length + 1, 1);
    record.name = record.name ? copy(batch, record.name, strlen(record.name) + 1, 1) : NULL;
    return (struct stop){record, reader->rows, reader->line};
}

static bool add_row(struct tm_batch *batch, const struct tm_dataset *dataset)
{
    struct row *row = tm_buffer_extend(&batch->rows, sizeof *row);
    if (row) {
        row->examples = copy_stop(batch, dataset->examples);
        if (dataset->labels) {
            const struct stop labels = copy_stop(batch, dataset->labels);
            row->labels = copy(batch, &labels, sizeof labels, alignof(struct stop));
        }
        row->held_out = dataset->held_out;
        row->lot = dataset->lot;
    }
    if (!row || batch->failed)
        return tm_no_memory(dataset->error);
    batch->first = dataset->rows - ++batch->count;
    batch->bytes += sizeof *row;
    return true;
}

static void show_stop(const struct stop *stop, struct tm_reader *reader)
{
    reader->record = stop->record;
    reader->rows = stop->rows;
    reader->line = stop->line;
}

static void show_row(const struct tm_batch *batch, uint32_t number, struct tm_dataset *dataset)
{
    const struct row *row = (const struct row *)batch->rows.data + number;
    show_stop(&row->examples, dataset->examples);
    if (dataset->labels)
        show_stop(row->labels, dataset->labels);
    dataset->held_out = row->held_out;
    dataset->lot = row->lot;
    dataset->rows = batch->first + number + 1;
}

static void free_blocks(struct block *block)
{
    for (struct block *next; block; block = next) {
        next = block->next;
        free(block);
    }
}

static void empty_batch(struct tm_batch *batch)
{
    free_blocks(batch->spare_blocks);
    *batch = (struct tm_batch){.rows = {batch->rows.data, 0, batch->rows.capacity}, .spare_blocks = batch->blocks};
}

static void free_rows(struct tm_batch *batch)
{
    free_blocks(batch->blocks);
    free_blocks(batch->spare_blocks);
    tm_buffer_free(&batch->rows);
    *batch = (struct tm_batch){.next = batch->next};
}

static void free_batches(struct tm_batch *batch)
{
    for (struct tm_batch *next; batch; batch = next) {
        next = batch->next;
        free_rows(batch);
        free(batch);
    }
}

/* Passes */

struct tm_cursor {
    struct tm_batches *batches;
    struct tm_dataset dataset;
    struct tm_reader readers[FILES];
    struct tm_error error;
};

struct tm_batches {
    struct tm_dataset *dataset;
    struct tm_batch *current;
    struct tm_cursor *cursors;

    /* Reading ahead. Its failure waits in the dataset's error until the rows before it have had their turn. */
    struct tm_batch *ahead;
    enum tm_next next;

    struct tm_batch *kept, **kept_end; /* `kept_end` is NULL unless the batches are being kept */

    /* Of the tm_batch_spread under way. */
    bool (*task)(struct tm_cursor *cursor, size_t task, void *context);
    void *context;
    pthread_mutex_t lock;
    struct failure {
        uint64_t row; /* from 1, and 0 for none */
        size_t task;
        struct tm_error error;
    } failure;
};

static void forget_rows(struct tm_dataset *dataset)
{
    free_batches(dataset->kept);
    dataset->kept = NULL;
}

void tm_dataset_release(struct tm_dataset *dataset)
{
    forget_rows(dataset);
    tm_threads_free(dataset->pool);
    dataset->pool = NULL;
}

bool tm_dataset_set_numeric(struct tm_dataset *dataset, uint32_t column, bool numeric)
{
    struct tm_reader *file = dataset->examples;
    if (file->form != TM_FORM_CELLS || numeric == (file->numeric && file->numeric[column]))
        return true;
    if (!file->numeric && !(file->numeric = calloc(file->columns, sizeof *file->numeric)))
        return tm_no_memory(dataset->error);
    if (!numeric) /* what is kept has lost the spellings */
        forget_rows(dataset);
    file->numeric[column] = numeric;
    return true;
}

unsigned tm_dataset_places(const struct tm_dataset *dataset)
{
    return MIN(MAX(dataset->examples->reading.threads, 1), MOST_PLACES);
}

unsigned tm_cursor_place(const struct tm_cursor *cursor)
{
    return (unsigned)(cursor - cursor->batches->cursors);
}

struct tm_dataset *tm_cursor_move(struct tm_cursor *cursor, uint32_t row)
{
    show_row(cursor->batches->current, row, &cursor->dataset);
    return &cursor->dataset;
}

static void open_cursor(struct tm_cursor *cursor, struct tm_batches *batches)
{
    const struct tm_dataset *dataset = batches->dataset;
    cursor->batches = batches;
    cursor->dataset = *dataset;
    cursor->dataset.error = &cursor->error;
    struct tm_reader **const readers[FILES] = {&cursor->dataset.examples, &cursor->dataset.labels};
    for (int file = 0; file < FILES && *readers[file]; file++) {
        cursor->readers[file] = **readers[file];
        cursor->readers[file].reading.error = &cursor->error;
        *readers[file] = &cursor->readers[file];
    }
}

static void read_ahead(struct tm_batches *batches)
{
    struct tm_batch *batch = batches->ahead;
    if (batches->next != TM_NEXT_FOUND)
        return;
    /* A small batch stays in the cache. But those that are kept must have new memory, which is cheaper by the lot. */
    const bool large = batches->kept_end && batches->dataset->kept_bytes >= LARGE_BATCH_BYTES;
    batch->block_bytes = large ? LARGE_BATCH_BYTES : (size_t)BYTES_A_PLACE * tm_dataset_places(batches->dataset);
    while (batches->next == TM_NEXT_FOUND && batch->bytes < batch->block_bytes) {
        batches->next = tm_dataset_next(batches->dataset);
        if (batches->next == TM_NEXT_FOUND && !add_row(batch, batches->dataset))
            batches->next = TM_NEXT_ERROR;
    }
}

static void run_task(void *argument, size_t index, unsigned place)
{
    struct tm_batches *batches = argument;
    struct tm_cursor *cursor = &batches->cursors[place];
    if (index == 0) {
        read_ahead(batches);
        return;
    }
    if (batches->task(cursor, index - 1, batches->context))
        return;
    pthread_mutex_lock(&batches->lock);
    struct failure *first = &batches->failure;
    const uint64_t row = MAX(cursor->dataset.rows, 1);
    if (!first->row || row < first->row || (row == first->row && index < first->task))
        *first = (struct failure){row, index, cursor->error};
    pthread_mutex_unlock(&batches->lock);
}

bool tm_batch_spread(struct tm_batches *batches, size_t tasks,
                     bool (*task)(struct tm_cursor *cursor, size_t task, void *context), void *context)
{
    batches->task = task;
    batches->context = context;
    tm_threads_each(batches->dataset->pool, tasks + 1, run_task, batches);
    if (batches->failure.row)
        *batches->dataset->error = batches->failure.error;
    return !batches->failure.row;
}

/* Makes the batch that was read ahead the current one. The one before is kept, or else filled next. */
static bool turn(struct tm_batches *batches)
{
    struct tm_batch *done = batches->current;
    batches->current = batches->ahead;
    batches->ahead = done;
    if (done && batches->kept_end && (batches->dataset->kept_bytes += done->bytes) > TM_MOST_KEPT_BYTES) {
        free_batches(batches->kept);
        batches->kept = NULL;
        batches->kept_end = NULL;
        batches->dataset->too_large_to_keep = true;
    }
    if (done && !batches->kept_end) {
        empty_batch(done);
        return true;
    }
    if (done) {
        *batches->kept_end = done;
        batches->kept_end = &done->next;
    }
    return (batches->ahead = calloc(1, sizeof *batches->ahead)) || tm_no_memory(batches->dataset->error);
}

static bool is_worth_keeping(const struct tm_dataset *dataset)
{
    const struct tm_reader *file = dataset->examples;
    const bool costly =
        !tm_source_is_plain(&file->source) || (file->numeric && file->source.bytes < TM_MOST_KEPT_BYTES / 2);
    return costly && !dataset->too_large_to_keep && !dataset->last_pass;
}

static bool read_batches(struct tm_batches *batches,
                         bool (*visit)(struct tm_batches *batches, uint32_t rows, void *context), void *context)
{
    batches->kept_end = is_worth_keeping(batches->dataset) ? &batches->kept : NULL;
    batches->dataset->kept_bytes = 0;
    batches->next = TM_NEXT_FOUND;
    bool ok = turn(batches);
    while (ok) {
        read_ahead(batches);
        if (!(ok = turn(batches)) || batches->current->count == 0)
            break;
        ok = visit(batches, batches->current->count, context);
    }
    ok = ok && batches->next == TM_NEXT_END;
    if (ok)
        batches->dataset->kept = batches->kept;
    else
        free_batches(batches->kept);
    free_batches(batches->current);
    free_batches(batches->ahead);
    return ok;
}

/* The split may have changed since the rows were kept. The last pass frees many of them as it goes. */
static bool replay_batches(struct tm_batches *batches,
                           bool (*visit)(struct tm_batches *batches, uint32_t rows, void *context), void *context)
{
    struct tm_dataset *dataset = batches->dataset;
    const bool freeing = dataset->last_pass && dataset->kept_bytes > TM_MOST_KEPT_BYTES / 8;
    bool ok = true;
    batches->next = TM_NEXT_END;
    for (struct tm_batch *batch = dataset->kept; ok && batch; batch = batch->next) {
        for (uint32_t n = 0; n < batch->count; n++) {
            struct row *row = (struct row *)batch->rows.data + n;
            tm_dataset_place(dataset, (uint32_t)(batch->first + n));
            row->held_out = dataset->held_out;
            row->lot = dataset->lot;
        }
        batches->current = batch;
        dataset->rows = batch->first + batch->count;
        ok = visit(batches, batch->count, context);
        if (freeing)
            free_rows(batch);
    }
    if (freeing)
        forget_rows(dataset);
    return ok;
}

bool tm_dataset_each_batch(struct tm_dataset *dataset,
                           bool (*visit)(struct tm_batches *batches, uint32_t rows, void *context), void *context)
{
    const unsigned places = tm_dataset_places(dataset);
    if (!dataset->kept && !tm_dataset_rewind(dataset, false))
        return false;
    struct tm_batches batches = {
        .dataset = dataset, .cursors = calloc(places, sizeof *batches.cursors), .lock = PTHREAD_MUTEX_INITIALIZER};
    bool ok = (batches.cursors && (dataset->pool || (dataset->pool = tm_threads_new(places)))) ||
              tm_no_memory(dataset->error);
    for (unsigned place = 0; ok && place < places; place++)
        open_cursor(&batches.cursors[place], &batches);
    ok = ok && (dataset->kept ? replay_batches : read_batches)(&batches, visit, context);
    free(batches.cursors);
    return ok;
}

struct visiting {
    bool (*visit)(struct tm_dataset *, void *);
    void *context;
    uint32_t rows;
};

static bool visit_rows(struct tm_cursor *cursor, size_t task, void *context)
{
    const struct visiting *visiting = context;
    bool ok = true;
    (void)task;
    for (uint32_t row = 0; ok && row < visiting->rows; row++)
        ok = visiting->visit(tm_cursor_move(cursor, row), visiting->context);
    return ok;
}

static bool visit_batch(struct tm_batches *batches, uint32_t rows, void *context)
{
    ((struct visiting *)context)->rows = rows;
    return tm_batch_spread(batches, 1, visit_rows, context);
}

bool tm_dataset_each(struct tm_dataset *dataset, bool targets_only, bool (*visit)(struct tm_dataset *, void *),
                     void *context)
{
    if (dataset->kept || (is_worth_keeping(dataset) && !(targets_only && dataset->labels)))
        return tm_dataset_each_batch(dataset, visit_batch, &(struct visiting){visit, context, 0});
    enum tm_next next = tm_dataset_rewind(dataset, targets_only) ? tm_dataset_next(dataset) : TM_NEXT_ERROR;
    while (next == TM_NEXT_FOUND && visit(dataset, context))
        next = tm_dataset_next(dataset);
    return next == TM_NEXT_END;
}
