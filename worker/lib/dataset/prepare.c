/*
 * Fits encoders if there are none, then packs each file with all of them in one pass. Rows are packed in the file's
 * order, and those that are held out are moved to the end afterwards. Only what is packed grows with the number of
 * rows.
 */
#include "worker/lib/dataset/prepare.h"

#include "kernels/threads.h"
#include "worker/lib/dataset/packing.h"
#include "worker/lib/dataset/split.h"
#include "worker/lib/encode/booleanizer.h"
#include "worker/lib/encode/match.h"
#include "worker/lib/encode/target.h"

#include <assert.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>

struct preparation {
    struct tm_data_request request;
    struct tm_error *error;
    struct tm_fit fit;
    struct tm_packing packing;
};

/* Until a sparse set is closed, each row has one of these in place of its bits. */
struct span {
    uint64_t first, end;
};

enum { SPARSE_FROM_BITS = 1 << 16 };

struct place {
    struct tm_coder coders[TM_MAX_ENCODERS]; /* open where they have a state */
    uint32_t *words;                         /* a sparse row, on its way to its ones */
};

/* One file on its way into the packing. */
struct pass {
    struct preparation *preparation;
    struct tm_dataset dataset;
    struct tm_split split;
    enum tm_side side;
    bool fitted; /* the encoders come from this file */

    size_t row_bytes[TM_ARRAYS]; /* 0 for an array that the pass does not fill */
    uint32_t array_count;
    uint64_t bytes_left, all_row_bytes;
    struct place *places; /* one for each thread */
    uint32_t batch_rows, shares;
    struct tm_buffer *share_ones;  /* [shares], if the set is sparse */
    char *batch_arrays[TM_ARRAYS]; /* where the batch's rows go */
    struct tm_fingerprint *batch_fingerprints;
    uint32_t pixel_coder; /* the first whose encoder takes pixels, or else the first */
    struct tm_target_coder targets;

    bool fingerprinted;
    struct tm_buffer fingerprints, held; /* of the training file's rows */
    bool names_files;                    /* the first kept column is each image's file */
    uint32_t *kept_columns;
};

/* Packing rows */

static bool spend(struct pass *pass, const struct tm_reader *file, uint64_t bytes)
{
    if (bytes > pass->bytes_left)
        return tm_reader_refuse(file, file->line, TM_NONE,
                                "at %" PRIu64 " bytes a row, the packed data passes the limit of %" PRIu64 " MiB.",
                                pass->all_row_bytes, pass->preparation->request.max_bytes >> 20);
    pass->bytes_left -= bytes;
    return true;
}

static bool keep_text(struct pass *pass, const struct tm_reader *file, const char *text)
{
    struct tm_packing *packing = &pass->preparation->packing;
    const uint64_t offset = packing->kept_text.size, size = strlen(text) + 1;
    return spend(pass, file, sizeof offset + size) &&
           ((tm_buffer_append(&packing->kept_offsets, &offset, sizeof offset) &&
             tm_buffer_append(&packing->kept_text, text, size)) ||
            tm_no_memory(file->reading.error));
}

static bool keep_cells(struct pass *pass, const struct tm_reader *file)
{
    const struct tm_record *record = &file->record;
    char spelling[TM_NUMBER_TEXT_BYTES];
    bool ok = !pass->names_files || keep_text(pass, file, record->name);
    for (uint32_t n = pass->names_files; ok && pass->kept_columns && n < pass->preparation->packing.contents.kept_count;
         n++)
        ok = keep_text(
            pass, file,
            tm_cell_spelled(tm_record_column(record, pass->kept_columns[n - pass->names_files]), spelling).text);
    return ok;
}

/* Where a row of the batch goes in an array, cleared; or NULL for an array that the pass does not fill. */
static void *blank_row(const struct pass *pass, uint32_t array, size_t row)
{
    const size_t bytes = pass->row_bytes[array];
    return bytes ? memset(pass->batch_arrays[array] + row * bytes, 0, bytes) : NULL;
}

/* Leaves the words cleared for the next row. */
static bool list_ones(uint32_t *words, uint32_t count, struct tm_buffer *ones, struct span *span)
{
    span->first = ones->size / sizeof(uint32_t);
    for (uint32_t word = 0; word < count; word++) {
        for (; words[word]; words[word] &= words[word] - 1) {
            const uint32_t bit = 32 * word + (uint32_t)__builtin_ctz(words[word]);
            if (!tm_buffer_append(ones, &bit, sizeof bit))
                return false;
        }
    }
    span->end = ones->size / sizeof(uint32_t);
    return true;
}

static bool encode_row(const struct pass *pass, struct tm_cursor *cursor, size_t share, uint32_t row)
{
    struct place *place = &pass->places[tm_cursor_place(cursor)];
    struct tm_dataset *dataset = tm_cursor_move(cursor, row);
    place->coders[pass->pixel_coder].pixels = blank_row(pass, TM_ARRAY_PIXELS, row);
    if (pass->fingerprinted)
        *(place->coders->fingerprint = pass->batch_fingerprints + row) = (struct tm_fingerprint){0};
    for (uint32_t n = 0; n < pass->preparation->packing.contents.encoder_count; n++) {
        struct tm_coder *coder = &place->coders[n];
        coder->dataset = dataset;
        coder->bits = place->words ? place->words : blank_row(pass, TM_ARRAY_INPUTS + n, row);
        if (coder->state && !tm_coding_of(coder->encoder)->encode(coder))
            return false;
    }
    return !place->words ||
           list_ones(place->words, place->coders->words, &pass->share_ones[share],
                     blank_row(pass, TM_ARRAY_INPUTS, row)) ||
           tm_no_memory(dataset->error);
}

/* All of a row but its bits. */
static bool list_row(struct pass *pass, struct tm_dataset *dataset, uint32_t row)
{
    uint16_t *lot = blank_row(pass, TM_ARRAY_LOTS, row);
    void *target = blank_row(pass, TM_ARRAY_TARGETS, row);
    if (lot)
        *lot = dataset->lot;
    return spend(pass, dataset->examples, pass->all_row_bytes) &&
           (!target || tm_target_encode(&pass->targets, dataset, target, target)) &&
           (tm_buffer_append(&pass->held, &dataset->held_out, sizeof(bool)) || tm_no_memory(dataset->error)) &&
           keep_cells(pass, dataset->examples);
}

/* Each task encodes its share of the rows, and one more lists them all. */
static bool pack_share(struct tm_cursor *cursor, size_t task, void *context)
{
    struct pass *pass = context;
    const bool lists = task == pass->shares;
    const uint32_t end = lists ? pass->batch_rows : tm_share(pass->batch_rows, task + 1, pass->shares);
    for (uint32_t row = lists ? 0 : tm_share(pass->batch_rows, task, pass->shares); row < end; row++)
        if (!(lists ? list_row(pass, tm_cursor_move(cursor, row), row) : encode_row(pass, cursor, task, row)))
            return false;
    return true;
}

static bool collect_ones(struct pass *pass)
{
    struct tm_buffer *all = &pass->preparation->packing.ones[pass->side];
    struct span *spans = (struct span *)pass->batch_arrays[TM_ARRAY_INPUTS];
    for (uint32_t share = 0, row = 0; share < pass->shares; share++) {
        struct tm_buffer *ones = &pass->share_ones[share];
        const uint64_t before = all->size / sizeof(uint32_t);
        for (; row < tm_share(pass->batch_rows, share + 1, pass->shares); row++)
            spans[row] = (struct span){before + spans[row].first, before + spans[row].end};
        if (!spend(pass, pass->dataset.examples, ones->size) ||
            !(tm_buffer_append(all, ones->data, ones->size) || tm_no_memory(pass->dataset.error)))
            return false;
        ones->size = 0;
    }
    return true;
}

/* Rows past the limit get no room, and the first of them is refused. */
static bool pack_batch(struct tm_batches *batches, uint32_t rows, void *context)
{
    struct pass *pass = context;
    struct tm_packing *packing = &pass->preparation->packing;
    pass->batch_rows = rows = (uint32_t)MIN(rows, pass->bytes_left / MAX(pass->all_row_bytes, 1) + 1);
    bool ok = !pass->fingerprinted ||
              (pass->batch_fingerprints = tm_buffer_extend(&pass->fingerprints, rows * sizeof(struct tm_fingerprint)));
    for (uint32_t n = 0; ok && n < pass->array_count; n++)
        ok = !pass->row_bytes[n] ||
             (pass->batch_arrays[n] = tm_buffer_extend(&packing->arrays[pass->side][n], rows * pass->row_bytes[n]));
    packing->contents.rows[pass->side] += rows;
    return (ok || tm_no_memory(pass->dataset.error)) && tm_batch_spread(batches, pass->shares + 1, pack_share, pass) &&
           (!pass->share_ones || collect_ones(pass));
}

/* The first coder gives the fingerprints and one the pixels, so those run even if the engine makes their bits. */
static bool open_coders(struct pass *pass, uint32_t number, enum tm_test_targets wanted)
{
    const struct tm_encoder *encoder = pass->preparation->packing.encoders[number];
    const bool takes_pixels = tm_encoder_takes_pixels(encoder);
    if (takes_pixels)
        pass->row_bytes[TM_ARRAY_PIXELS] = tm_encoder_values(encoder);
    if (takes_pixels && !tm_encoder_takes_pixels(pass->preparation->packing.encoders[pass->pixel_coder]))
        pass->pixel_coder = number;
    if (takes_pixels && number != pass->pixel_coder)
        return true;
    const struct tm_coding *coding = tm_coding_of(encoder);
    if (!tm_dataset_match(&pass->dataset, encoder, wanted))
        return false;
    const struct tm_coder blank = {.encoder = encoder,
                                   .dataset = &pass->dataset,
                                   .sources = pass->dataset.sources,
                                   .words = takes_pixels ? 0 : tm_encoder_words(encoder),
                                   .fitted = pass->fitted};
    pass->dataset.sources = NULL;
    pass->row_bytes[TM_ARRAY_INPUTS + number] = blank.words * sizeof(uint32_t);
    bool ok = true;
    for (unsigned place = 0; ok && place < tm_dataset_places(&pass->dataset); place++) {
        struct tm_coder *coder = &pass->places[place].coders[number];
        *coder = blank;
        ok = (coder->state = calloc(1, coding->state_size)) ? coding->open(coder) : tm_no_memory(pass->dataset.error);
    }
    return ok;
}

/* Those that every encoder takes for numbers, but for any that are to be copied. Fitting has found its own. */
static bool find_numeric_columns(struct pass *pass)
{
    const struct tm_contents *contents = &pass->preparation->packing.contents;
    const struct tm_coder *coders = pass->places->coders;
    const bool grid = coders->encoder->layout == TM_GRID;
    const uint32_t columns = grid ? tm_encoder_values(coders->encoder) : coders->encoder->column_count;
    if (pass->fitted || pass->dataset.examples->form != TM_FORM_CELLS)
        return true;
    bool ok = true;
    for (uint32_t column = 0; ok && column < columns; column++) {
        bool numeric = coders->sources[column] != TM_NONE;
        for (const struct tm_coder *coder = coders; !grid && coder < coders + contents->encoder_count; coder++)
            numeric &= !coder->state || (coder->encoder->column_count == columns &&
                                         coder->encoder->columns[column].kind == TM_COLUMN_NUMBER &&
                                         coder->sources[column] == coders->sources[column]);
        ok = !numeric || tm_dataset_set_numeric(&pass->dataset, coders->sources[column], true);
    }
    for (uint32_t n = pass->names_files; ok && pass->kept_columns && n < contents->kept_count; n++)
        ok = tm_dataset_set_numeric(&pass->dataset, pass->kept_columns[n - pass->names_files], false);
    return ok;
}

/* Where a zero sets no bit, a wide row of a sparse file costs less as a list of its ones. */
static bool suits_sparse_rows(const struct pass *pass)
{
    const struct tm_packing *packing = &pass->preparation->packing;
    const struct tm_encoder *encoder = packing->encoders[0];
    bool suits = pass->dataset.examples->form == TM_FORM_SPARSE && packing->contents.encoder_count == 1 &&
                 encoder->height == 1 && encoder->channels == 1 && encoder->width >= SPARSE_FROM_BITS;
    for (uint32_t bit = 0; suits && encoder->bits && bit < encoder->width; bit++)
        suits = encoder->bits[bit].test == TM_TEST_ABOVE && encoder->bits[bit].threshold >= 0;
    return suits && (!encoder->grid.thresholds || encoder->grid.thresholds[0] >= 0);
}

/* The first file decides for all. */
static bool open_sparse_rows(struct pass *pass)
{
    struct tm_contents *contents = &pass->preparation->packing.contents;
    if (!contents->rows[TM_SIDE_TRAINING])
        contents->sparse = suits_sparse_rows(pass);
    if (!contents->sparse)
        return true;
    pass->row_bytes[TM_ARRAY_INPUTS] = sizeof(struct span);
    bool ok = (pass->share_ones = calloc(pass->shares, sizeof *pass->share_ones)) != NULL;
    for (unsigned place = 0; ok && place < tm_dataset_places(&pass->dataset); place++)
        ok = (pass->places[place].words = calloc(pass->places->coders->words, sizeof(uint32_t))) != NULL;
    return ok || tm_no_memory(pass->dataset.error);
}

/* Puts a side's ones in the order of its rows, and their starts in place of the spans. */
static bool close_sparse_rows(struct tm_packing *packing, enum tm_side side, struct tm_error *error)
{
    struct tm_buffer starts = {0}, ones = {0}, *inputs = &packing->arrays[side][TM_ARRAY_INPUTS];
    const struct span *spans = inputs->data;
    const uint32_t rows = packing->contents.rows[side];
    if (!packing->contents.sparse || rows == 0)
        return true;
    bool ok = true;
    for (uint32_t row = 0; ok && row <= rows; row++) {
        const uint64_t start = ones.size / sizeof(uint32_t), count = row < rows ? spans[row].end - spans[row].first : 0;
        ok = tm_buffer_append(&starts, &start, sizeof start) &&
             (!count || tm_buffer_append(&ones, (uint32_t *)packing->ones[side].data + spans[row].first,
                                         count * sizeof(uint32_t)));
    }
    tm_buffer_free(inputs);
    tm_buffer_free(&packing->ones[side]);
    *inputs = starts;
    packing->ones[side] = ones;
    return ok || tm_no_memory(error);
}

static bool finish_coders(struct pass *pass, uint32_t number)
{
    struct tm_coder *first = &pass->places->coders[number];
    if (!first->state)
        return true;
    for (unsigned place = 1; place < tm_dataset_places(&pass->dataset); place++)
        tm_coding_of(first->encoder)->merge(first, &pass->places[place].coders[number]);
    first->dataset = &pass->dataset;
    return tm_coding_of(first->encoder)->finish(first);
}

static void close_places(struct pass *pass)
{
    for (struct place *place = pass->places; place < pass->places + tm_dataset_places(&pass->dataset); place++) {
        for (struct tm_coder *coder = place->coders; coder < place->coders + TM_MAX_ENCODERS; coder++) {
            if (coder->state)
                tm_coding_of(coder->encoder)->close(coder);
            free(coder->state);
            if (place == pass->places)
                free((void *)coder->sources);
        }
        free(place->words);
    }
    for (uint32_t share = 0; pass->share_ones && share < pass->shares; share++)
        tm_buffer_free(&pass->share_ones[share]);
    free(pass->share_ones);
    pass->share_ones = NULL;
    free(pass->places);
    tm_target_coder_free(&pass->targets);
    pass->targets = (struct tm_target_coder){0};
}

static void size_rows(struct pass *pass)
{
    const struct tm_packing *packing = &pass->preparation->packing;
    const struct tm_target *target = pass->targets.target = &packing->encoders[0]->target;
    if (pass->dataset.target_count > 0)
        pass->row_bytes[TM_ARRAY_TARGETS] =
            target->task == TM_REGRESS ? sizeof(double) : tm_target_words(target) * sizeof(uint32_t);
    pass->row_bytes[TM_ARRAY_LOTS] = pass->side == TM_SIDE_TRAINING ? sizeof(uint16_t) : 0;
    pass->array_count = TM_ARRAY_INPUTS + packing->contents.encoder_count;
    pass->all_row_bytes = 0;
    pass->bytes_left = pass->preparation->request.max_bytes;
    for (uint32_t n = 0; n < pass->array_count; n++) {
        pass->all_row_bytes += pass->row_bytes[n];
        pass->bytes_left -= MIN(pass->bytes_left, packing->arrays[TM_SIDE_TRAINING][n].size);
    }
}

static bool keep_names(struct pass *pass)
{
    struct tm_reader *file = pass->dataset.examples;
    uint32_t *count = &pass->preparation->packing.contents.kept_count;
    bool ok = (pass->kept_columns = tm_list_columns(file, "--keep", pass->dataset.options->keep, count)) != NULL;
    pass->names_files = file->files && file->source.members;
    ok = ok && (!pass->names_files || keep_text(pass, file, "file"));
    for (uint32_t n = 0; ok && n < *count; n++)
        ok = keep_text(pass, file, tm_names_at(&file->names, pass->kept_columns[n]));
    *count += pass->names_files;
    return ok;
}

static bool pack_file(struct pass *pass, enum tm_test_targets wanted)
{
    const struct tm_packing *packing = &pass->preparation->packing;
    pass->shares = 4 * tm_dataset_places(&pass->dataset) - 3;
    if (!(pass->places = calloc(tm_dataset_places(&pass->dataset), sizeof *pass->places)))
        return tm_no_memory(pass->dataset.error);
    bool ok = true;
    for (uint32_t n = 0; ok && n < packing->contents.encoder_count; n++)
        ok = !packing->encoders[n] || open_coders(pass, n, wanted);
    ok = ok && open_sparse_rows(pass);
    size_rows(pass);
    pass->dataset.last_pass = true;
    ok = ok && (pass->side != TM_SIDE_TEST || keep_names(pass)) && find_numeric_columns(pass) &&
         tm_dataset_each_batch(&pass->dataset, pack_batch, pass);
    pass->dataset.last_pass = false; /* copies may yet ask for another fit */
    for (uint32_t n = 0; ok && n < packing->contents.encoder_count; n++)
        ok = finish_coders(pass, n);
    close_places(pass);
    return ok;
}

/* Rows that came without weights, beside others that have them, weigh 1. */
static bool pack_weights(struct pass *pass)
{
    struct tm_packing *packing = &pass->preparation->packing;
    struct tm_buffer *weights = &packing->arrays[pass->side][TM_ARRAY_WEIGHTS];
    const float one = 1;
    bool ok =
        pass->split.weights.size == 0 || tm_buffer_append(weights, pass->split.weights.data, pass->split.weights.size);
    while (ok && weights->size > 0 && weights->size < packing->contents.rows[pass->side] * sizeof one)
        ok = tm_buffer_append(weights, &one, sizeof one);
    return ok || tm_no_memory(pass->dataset.error);
}

/* The training file */

static bool fit_encoders(struct pass *pass)
{
    struct preparation *preparation = pass->preparation;
    struct tm_contents *contents = &preparation->packing.contents;
    struct tm_fit *fit = &preparation->fit;
    tm_fit_free(fit);
    if (!tm_fit(fit, &pass->dataset, &preparation->request.encoders))
        return false;
    contents->encoder_count = fit->count;
    contents->survey = fit->survey;
    memcpy(contents->specs, fit->specs, sizeof fit->specs);
    for (uint32_t n = 0; n < TM_MAX_ENCODERS; n++) {
        preparation->packing.encoders[n] = fit->encoders[n];
        for (contents->firsts[n] = 0;
             n < fit->count && !tm_spec_equal(&fit->specs[contents->firsts[n]], &fit->specs[n]);)
            contents->firsts[n]++;
    }
    for (uint32_t n = 0; n < fit->encoders[0]->column_count && n < TM_MAX_LISTED_COLUMNS; n++)
        contents->disuses[n] = (uint8_t)fit->encoders[0]->columns[n].disuse;
    return true;
}

struct parting {
    struct tm_buffer *arrays;
    const bool *held;
    uint32_t rows, held_out;
    atomic_bool failed;
};

/* Both parts keep their order. */
static void move_to_end(void *context, size_t number, unsigned place)
{
    struct parting *parting = context;
    const struct tm_buffer *array = &parting->arrays[number];
    const bool *held = parting->held;
    const uint32_t rows = parting->rows, held_out = parting->held_out;
    (void)place;
    assert(rows > 0);
    if (array->size == 0)
        return;
    const size_t row_bytes = array->size / rows;
    char *aside = malloc(held_out * row_bytes + 1), *from = array->data, *to = array->data, *put = aside;
    if (!aside) {
        parting->failed = true;
        return;
    }
    tm_prefer_huge_pages(aside, held_out * row_bytes);
    for (uint32_t first = 0, end = 0; first < rows; first = end) {
        while (end < rows && held[end] == held[first])
            end++;
        const size_t size = (end - first) * row_bytes;
        char **next = held[first] ? &put : &to;
        memmove(*next, from, size);
        *next += size;
        from += size;
    }
    memcpy(to, aside, held_out * row_bytes);
    free(aside);
}

static bool set_apart(struct pass *pass)
{
    struct tm_packing *packing = &pass->preparation->packing;
    struct tm_contents *contents = &packing->contents;
    const uint32_t rows = contents->rows[TM_SIDE_TRAINING];
    const bool *held = pass->held.data;
    for (uint32_t row = 0; row < rows; row++)
        contents->held_out += held[row];
    if (contents->held_out == rows)
        return tm_reader_refuse(pass->dataset.examples, 0, TM_NONE,
                                "one row is too few to hold any out for validation.");
    struct parting parting = {packing->arrays[TM_SIDE_TRAINING], held, rows, contents->held_out, false};
    if (contents->held_out > 0)
        tm_threads_each(pass->dataset.pool, TM_ARRAYS, move_to_end, &parting);
    return !parting.failed || tm_no_memory(pass->dataset.error);
}

static bool fit_and_pack(struct pass *pass)
{
    struct tm_packing *packing = &pass->preparation->packing;
    packing->contents.rows[TM_SIDE_TRAINING] = 0;
    pass->held.size = packing->ones[TM_SIDE_TRAINING].size = 0;
    for (int n = 0; n < TM_ARRAYS; n++)
        pass->row_bytes[n] = packing->arrays[TM_SIDE_TRAINING][n].size = 0;
    return (!pass->fitted || fit_encoders(pass)) && pack_file(pass, TM_TARGETS_REQUIRED);
}

/* Copies show only once the rows are read. Few files have any, so it is cheapest to start again for those that do. */
static bool pack_training_file(struct pass *pass)
{
    struct preparation *preparation = pass->preparation;
    const struct tm_data_request *request = &preparation->request;
    struct tm_packing *packing = &preparation->packing;
    struct tm_contents *contents = &packing->contents;
    pass->fitted = contents->fitted;
    if (!tm_split_read(&pass->split, &pass->dataset, request->groups))
        return false;
    pass->fingerprinted =
        !pass->split.held && (request->options.validation > 0 || request->options.folds > 0 || contents->team);
    const uint32_t warned = contents->warnings.count;
    if (!fit_and_pack(pass))
        return false;
    if (pass->fingerprinted) {
        const uint32_t fitted_warnings = contents->warnings.count;
        pass->fingerprinted = false;
        if (!tm_split_copies(&pass->split, &pass->dataset, pass->fingerprints.data, contents->rows[TM_SIDE_TRAINING],
                             contents->team))
            return false;
        if (pass->split.held) {
            struct tm_warning *list = contents->warnings.list;
            memmove(list + warned, list + fitted_warnings, (contents->warnings.count - fitted_warnings) * sizeof *list);
            contents->warnings.count -= fitted_warnings - warned;
            if (fitted_warnings > warned) /* those of reading must come again */
                tm_dataset_release(&pass->dataset);
            if (!fit_and_pack(pass))
                return false;
        }
    }
    return pack_weights(pass) && set_apart(pass) &&
           tm_fit_pixels(&preparation->fit, packing->arrays[TM_SIDE_TRAINING][TM_ARRAY_PIXELS].data,
                         contents->rows[TM_SIDE_TRAINING] - contents->held_out, preparation->error);
}

/* Files */

static bool read_file(struct pass *pass, struct tm_input examples, struct tm_input labels,
                      const struct tm_reading *reading)
{
    const struct tm_data_request *request = &pass->preparation->request;
    struct tm_contents *contents = &pass->preparation->packing.contents;
    const bool first = !reading->role.test || !request->train.name;
    const enum tm_test_targets wanted = pass->side == TM_SIDE_TEST ? request->test_targets : TM_TARGETS_REQUIRED;
    if (!tm_dataset_open(&pass->dataset, examples, labels, reading, wanted))
        return false;
    /* A model tells where the targets are and which rows are left out, and every pass must know that. */
    if (reading->expected && !tm_dataset_match(&pass->dataset, pass->preparation->packing.encoders[0], wanted))
        return false;
    if (first)
        snprintf(contents->format, sizeof contents->format, "%s", pass->dataset.examples->format);
    if ((first || !request->weights.name) &&
        !tm_split_read_weights(&pass->split, &pass->dataset, request->weights, first))
        return false;
    if (!reading->role.test)
        return pack_training_file(pass);
    if (!pack_file(pass, wanted) || !pack_weights(pass))
        return false;
    if (reading->role.validation)
        contents->held_out = (uint32_t)pass->dataset.rows;
    return true;
}

static bool add_file(struct preparation *preparation, struct tm_input examples, struct tm_input labels,
                     struct tm_role role)
{
    if (!examples.name)
        return true;
    const struct tm_encoder *encoder = preparation->packing.encoders[0];
    struct tm_expected *expected = encoder ? tm_expected_of(encoder) : NULL;
    struct pass *pass = calloc(1, sizeof *pass);
    if (!pass || (encoder && !expected)) {
        free(pass);
        free(expected);
        return tm_no_memory(preparation->error);
    }
    const struct tm_context *context = preparation->request.context;
    pass->preparation = preparation;
    pass->side = role.test && !role.validation ? TM_SIDE_TEST : TM_SIDE_TRAINING;
    const struct tm_reading reading = {.role = role,
                                       .options = &preparation->request.options,
                                       .expected = expected,
                                       .threads = context ? tm_context_threads(context) : 1,
                                       .warnings = &preparation->packing.contents.warnings,
                                       .error = preparation->error};
    const bool ok = read_file(pass, examples, labels, &reading);
    tm_dataset_close(&pass->dataset);
    tm_split_free(&pass->split);
    tm_buffer_free(&pass->fingerprints);
    tm_buffer_free(&pass->held);
    free(pass->kept_columns);
    free(pass);
    free(expected);
    return ok;
}

/* The request */

static struct tm_encoders wanted_by(const struct tm_data_request *request)
{
    return request->encoder ? (struct tm_encoders){.count = 1, .given = &request->encoder} : request->encoders;
}

static bool check_request(const struct tm_data_request *request, struct tm_error *error)
{
    const struct tm_data_options *options = &request->options;
    const struct tm_encoders wanted = wanted_by(request);
    assert(wanted.count <= TM_MAX_ENCODERS);
    if (!request->train.name && !(request->test.name && wanted.given))
        return tm_refuse(error, "There is no data.");
    if (request->test_labels.name && !request->test.name)
        return tm_refuse(error, "--test-labels needs --test.");
    if (request->validation_labels.name && !request->validation.name)
        return tm_refuse(error, "--validation-labels needs --validation-data.");
    if (options->header && options->no_header)
        return tm_refuse(error, "--header and --no-header contradict each other.");
    if (!(options->validation >= 0 && options->validation <= 0.5))
        return tm_refuse(error, "--validation must be a share from 0 to 0.5.");
    if (options->folds && (options->folds < 2 || options->folds > TM_MAX_ROWS || options->fold >= options->folds))
        return tm_refuse(error, "--folds must be 2 or more, and the fold one of them.");
    if (tm_is_set(options->group) + tm_is_set(options->time) + !!request->groups.name + !!request->validation.name > 1)
        return tm_refuse(error,
                         "--group, --time and --validation-data each decide which rows validate. Pass only one.");
    if (options->folds && request->validation.name)
        return tm_refuse(error, "--folds and --validation-data each decide which rows validate. Pass only one.");
    if (tm_is_set(options->weight) && request->weights.name)
        return tm_refuse(error, "The weights are given twice: as a column, and on their own.");
    return !wanted.given || !request->train.name || tm_check_agreement(wanted.given[0], options, error);
}

static void begin_packing(struct tm_packing *packing, const struct tm_data_request *request)
{
    struct tm_contents *contents = &packing->contents;
    const struct tm_encoders wanted = wanted_by(request);
    contents->fitted = !wanted.given;
    contents->team = tm_is_for_team(&wanted);
    contents->validation_share = request->options.validation;
    contents->encoder_count = wanted.given ? wanted.count : 0;
    for (uint32_t n = 0; n < contents->encoder_count; n++) {
        uint32_t first = 0;
        while (first < n && !(packing->encoders[first] && tm_encoder_equal(packing->encoders[first], wanted.given[n])))
            first++;
        contents->firsts[n] = first;
        packing->encoders[n] = first == n ? wanted.given[n] : NULL;
    }
}

static bool pack_training_side(struct preparation *preparation)
{
    struct tm_data_request *request = &preparation->request;
    if (request->earlier)
        return tm_packing_resume(&preparation->packing, request->earlier, preparation->error);
    begin_packing(&preparation->packing, request);
    if (request->validation.name)
        request->options.validation = 0;
    return add_file(preparation, request->train, request->train_labels, (struct tm_role){0}) &&
           add_file(preparation, request->validation, request->validation_labels,
                    (struct tm_role){.test = true, .validation = true}) &&
           close_sparse_rows(&preparation->packing, TM_SIDE_TRAINING, preparation->error);
}

bool tm_data_prepare(const struct tm_data_request *request, int output, struct tm_error *error)
{
    struct preparation *preparation = calloc(1, sizeof *preparation);
    if (!preparation)
        return tm_no_memory(error);
    struct tm_packing *packing = &preparation->packing;
    preparation->request = *request;
    preparation->request.max_bytes = request->max_bytes ? request->max_bytes : TM_MAX_PACKED_BYTES;
    preparation->error = error;
    bool ok = check_request(request, error) && pack_training_side(preparation) &&
              add_file(preparation, request->test, request->test_labels, (struct tm_role){.test = true}) &&
              close_sparse_rows(packing, TM_SIDE_TEST, error);
    memcpy(packing->contents.test_tag, request->test_tag, TM_TAG_BYTES);
    ok = ok && tm_packing_write(packing, output, error);

    for (int side = 0; side < TM_SIDES; side++) {
        for (int n = 0; n < TM_ARRAYS; n++)
            tm_buffer_free(&packing->arrays[side][n]);
        tm_buffer_free(&packing->ones[side]);
    }
    tm_buffer_free(&packing->kept_offsets);
    tm_buffer_free(&packing->kept_text);
    tm_fit_free(&preparation->fit);
    free(preparation);
    return ok;
}

static bool has_encoders(const struct tm_prepared *prepared, const struct tm_data_request *request)
{
    const struct tm_contents *contents = tm_prepared_contents(prepared);
    const struct tm_encoders wanted = wanted_by(request);
    if (!wanted.given && !contents->fitted)
        return false;
    struct tm_encoder_spec specs[TM_MAX_ENCODERS];
    const uint32_t count =
        wanted.given ? wanted.count : tm_list_specs(&wanted, &request->options, &contents->survey, specs);
    bool same = count == contents->encoder_count;
    for (uint32_t n = 0; same && n < count; n++)
        same = wanted.given ? tm_encoder_equal(wanted.given[n], tm_prepared_at(prepared, n)->encoder)
                            : tm_spec_equal(&specs[n], &contents->specs[n]);
    return same;
}

enum tm_service tm_prepared_serves(const struct tm_prepared *prepared, const struct tm_data_request *request)
{
    const struct tm_contents *contents = tm_prepared_contents(prepared);
    const struct tm_encoders wanted = wanted_by(request);
    struct tm_error error;
    if (contents->validation_share != request->options.validation || contents->team != tm_is_for_team(&wanted) ||
        !check_request(request, &error) || !has_encoders(prepared, request))
        return TM_SERVES_NOTHING;
    if (strncmp(contents->test_tag, request->test_tag, TM_TAG_BYTES) == 0)
        return TM_SERVES_ALL;
    return request->train.name ? TM_SERVES_TRAINING : TM_SERVES_NOTHING;
}
