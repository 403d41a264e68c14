/*
 * Chooses terms by chi-squared. One pass finds the terms that are common enough to matter; if there are too many, a
 * second counts those by class. An entry's value is how many rows have the term, and its mark the last one.
 *
 * A hash deals the terms out to shards. In each batch, threads first cut rows into terms and then count a shard each,
 * in the rows' order, so nothing depends on their number.
 */
#include "worker/lib/encode/vocabulary.h"

#include "worker/lib/encode/booleanizer.h"

#include <sys/param.h>
#include <xxhash.h>

enum {
    MAX_DICTIONARY_BYTES = 128 << 20,
    MAX_COUNTERS = 32 << 20,
    VALUE_GROUPS = 8, /* a regression target's quantiles stand in for classes */
    SHARDS = 32,
    SHARES = 32,
};

/* A term in a row, as it is mailed to its shard. Its key follows: the column's number and the text. */
struct sighting {
    uint32_t row, length;
};

struct shard {
    struct tm_dictionary terms;
    uint32_t *counts; /* [terms][groups], in the second pass */
    char apart[64];
};

/* What one share of a batch's rows has for each shard. */
struct share {
    struct tm_buffer mail[SHARDS];
    struct tm_terms found;
};

struct row {
    uint32_t mark; /* its number among those that teach, from 1; or 0 */
    uint32_t first_group, group_count;
    size_t most_growth; /* of the dictionaries, if all its terms are new */
};

struct vocabulary {
    const struct tm_encoder *encoder;
    const struct tm_encoder_spec *spec;
    struct tm_error *error;
    struct tm_term_choice choice;
    uint32_t *columns, column_count;
    struct shard shards[SHARDS];
    uint32_t rows;

    /* The batch under way, whose rows are being counted up to `end`. */
    struct share shares[SHARES];
    size_t read[SHARDS][SHARES];          /* of the mail */
    struct tm_buffer batch, batch_groups; /* of struct row, and of uint32_t */
    uint32_t batch_rows, end;

    uint32_t groups;      /* 0 in the first pass */
    uint32_t *group_rows; /* [groups] */
    uint32_t *target_words;
    struct tm_target_coder coder;
    double cuts[VALUE_GROUPS - 1];
};

static bool drop_rare_terms(struct tm_dictionary *terms, uint32_t least)
{
    struct tm_dictionary kept = {0};
    bool ok = true;
    for (uint32_t i = 0; ok && i < terms->count; i++) {
        const struct tm_entry *old = tm_dictionary_entry(terms, i);
        if (old->value < least)
            continue;
        struct tm_entry *entry = tm_dictionary_add(&kept, tm_dictionary_text(terms, old), old->length);
        ok = entry != NULL;
        if (ok)
            entry->value = old->value;
    }
    tm_dictionary_free(terms);
    *terms = kept;
    return ok;
}

static bool drop_rare(struct vocabulary *vocabulary, uint32_t least, struct tm_error *error)
{
    for (struct shard *shard = vocabulary->shards; shard < vocabulary->shards + SHARDS; shard++)
        if (!drop_rare_terms(&shard->terms, least))
            return tm_no_memory(error);
    return true;
}

static size_t all_terms(const struct vocabulary *vocabulary)
{
    size_t count = 0;
    for (const struct shard *shard = vocabulary->shards; shard < vocabulary->shards + SHARDS; shard++)
        count += shard->terms.count;
    return count;
}

static size_t all_bytes(const struct vocabulary *vocabulary)
{
    size_t bytes = 0;
    for (const struct shard *shard = vocabulary->shards; shard < vocabulary->shards + SHARDS; shard++)
        bytes += tm_dictionary_bytes(&shard->terms);
    return bytes;
}

/* Cutting rows into terms */

static size_t mailed_bytes(size_t length)
{
    return sizeof(struct sighting) + roundup(length, sizeof(uint32_t));
}

static bool mail_terms(struct vocabulary *vocabulary, struct share *share, uint32_t row, uint32_t column,
                       const char *cell)
{
    if (!tm_walk_terms(&share->found, cell, vocabulary->choice))
        return false;
    const struct tm_term *list = share->found.list.data;
    size_t growth = 0;
    for (size_t n = 0; n < share->found.list.size / sizeof *list; n++) {
        const struct tm_term *term = &list[n];
        const char *text = (const char *)share->found.text.data + term->start;
        const uint32_t length = sizeof column + term->length;
        struct sighting *sighting =
            tm_buffer_extend(&share->mail[XXH3_64bits(text, term->length) % SHARDS], mailed_bytes(length));
        if (!sighting)
            return false;
        *sighting = (struct sighting){row, length};
        memcpy(mempcpy(sighting + 1, &column, sizeof column), text, term->length);
        growth += length + 1 + 2 * sizeof(struct tm_entry);
    }
    ((struct row *)vocabulary->batch.data)[row].most_growth += growth;
    return true;
}

static bool teaches(const struct vocabulary *vocabulary, const struct tm_dataset *dataset)
{
    return tm_may_teach(dataset->held_out, dataset->lot, vocabulary->spec->fold, vocabulary->spec->folds);
}

static bool cut_share(struct vocabulary *vocabulary, struct tm_cursor *cursor, size_t number)
{
    struct share *share = &vocabulary->shares[number];
    for (size_t shard = 0; shard < SHARDS; shard++)
        share->mail[shard].size = vocabulary->read[shard][number] = 0;
    const uint32_t end = tm_share(vocabulary->batch_rows, number + 1, SHARES);
    for (uint32_t row = tm_share(vocabulary->batch_rows, number, SHARES); row < end; row++) {
        const struct tm_dataset *dataset = tm_cursor_move(cursor, row);
        for (uint32_t n = 0; n < vocabulary->column_count && teaches(vocabulary, dataset); n++) {
            const struct tm_cell cell = tm_record_cell(&dataset->examples->record, vocabulary->columns[n]);
            if (!tm_cell_is_missing(cell) && !mail_terms(vocabulary, share, row, vocabulary->columns[n], cell.text))
                return tm_no_memory(dataset->error);
        }
    }
    return true;
}

static bool find_groups(struct vocabulary *vocabulary, struct tm_dataset *dataset, struct row *row)
{
    const enum tm_task task = vocabulary->encoder->target.task;
    uint32_t *words = vocabulary->target_words;
    double value = 0;
    if (!tm_target_encode(&vocabulary->coder, dataset, words, &value))
        return false;
    if (task == TM_REGRESS)
        for (words[0] = 0; words[0] + 1 < vocabulary->groups && value > vocabulary->cuts[words[0]];)
            words[0]++;
    row->first_group = (uint32_t)(vocabulary->batch_groups.size / sizeof(uint32_t));
    const bool labels = task == TM_MULTILABEL;
    for (uint32_t group = labels ? 0 : words[0]; group < (labels ? vocabulary->groups : words[0] + 1); group++) {
        if (labels && !(words[group / 32] >> group % 32 & 1))
            continue;
        if (!tm_buffer_append(&vocabulary->batch_groups, &group, sizeof group))
            return tm_no_memory(dataset->error);
        row->group_count++;
        vocabulary->group_rows[group]++;
    }
    return true;
}

static bool number_rows(struct vocabulary *vocabulary, struct tm_cursor *cursor)
{
    struct row *rows = vocabulary->batch.data;
    for (uint32_t row = 0; row < vocabulary->batch_rows; row++) {
        struct tm_dataset *dataset = tm_cursor_move(cursor, row);
        rows[row].mark = teaches(vocabulary, dataset) ? ++vocabulary->rows : 0;
        if (rows[row].mark && vocabulary->groups && !find_groups(vocabulary, dataset, &rows[row]))
            return false;
    }
    return true;
}

static bool cut_rows(struct tm_cursor *cursor, size_t task, void *context)
{
    return task < SHARES ? cut_share(context, cursor, task) : number_rows(context, cursor);
}

/* Counting */

static bool count_term(const struct vocabulary *vocabulary, struct shard *shard, const struct sighting *sighting)
{
    const char *key = (const char *)(sighting + 1);
    const struct row *row = (const struct row *)vocabulary->batch.data + sighting->row;
    struct tm_entry *entry = vocabulary->groups ? tm_dictionary_find(&shard->terms, key, sighting->length)
                                                : tm_dictionary_add(&shard->terms, key, sighting->length);
    if (!entry || entry->mark == row->mark)
        return entry || vocabulary->groups;
    entry->mark = row->mark;
    entry->value += !vocabulary->groups;
    const size_t number = (size_t)(entry - tm_dictionary_entry(&shard->terms, 0));
    for (uint32_t n = row->first_group; n < row->first_group + row->group_count; n++)
        shard->counts[number * vocabulary->groups + ((const uint32_t *)vocabulary->batch_groups.data)[n]]++;
    return true;
}

/* Takes the next few sightings of the rows that are being counted. */
static uint32_t open_mail(const struct tm_buffer *mail, size_t *read, uint32_t end, struct tm_forecast *forecast)
{
    for (forecast->count = 0; forecast->count < TM_FORECAST_TEXTS && *read < mail->size; forecast->count++) {
        const struct sighting *sighting = (const struct sighting *)((const char *)mail->data + *read);
        if (sighting->row >= end)
            break;
        forecast->texts[forecast->count] = (const char *)(sighting + 1);
        forecast->lengths[forecast->count] = sighting->length;
        *read += mailed_bytes(sighting->length);
    }
    return forecast->count;
}

static bool count_shard(struct tm_cursor *cursor, size_t number, void *context)
{
    struct vocabulary *vocabulary = context;
    struct shard *shard = &vocabulary->shards[number];
    struct tm_forecast next;
    for (size_t share = 0; share < SHARES; share++) {
        while (open_mail(&vocabulary->shares[share].mail[number], &vocabulary->read[number][share], vocabulary->end,
                         &next)) {
            tm_dictionary_prefetch(&shard->terms, &next);
            for (uint32_t n = 0; n < next.count; n++)
                if (!count_term(vocabulary, shard, (const struct sighting *)next.texts[n] - 1))
                    return tm_no_memory(tm_cursor_move(cursor, 0)->error);
        }
    }
    return true;
}

/*
 * A term that matters is soon seen again, so forgetting the rare ones costs it only a few counts. That happens after
 * the very row that fills the dictionaries, so rows are counted together only as far as none before the last can.
 */
static bool count_batch(struct tm_batches *batches, uint32_t count, void *context)
{
    struct vocabulary *vocabulary = context;
    vocabulary->batch.size = vocabulary->batch_groups.size = vocabulary->end = 0;
    vocabulary->batch_rows = count;
    struct row *rows = tm_buffer_extend(&vocabulary->batch, count * sizeof *rows);
    if (!rows)
        return tm_no_memory(vocabulary->error);
    memset(rows, 0, count * sizeof *rows);
    bool ok = tm_batch_spread(batches, SHARES + 1, cut_rows, vocabulary);
    while (ok && vocabulary->end < count) {
        size_t most = all_bytes(vocabulary);
        do
            most += vocabulary->groups ? 0 : rows[vocabulary->end].most_growth;
        while (++vocabulary->end < count && most <= MAX_DICTIONARY_BYTES);
        ok = tm_batch_spread(batches, SHARDS, count_shard, vocabulary);
        if (all_bytes(vocabulary) > MAX_DICTIONARY_BYTES)
            for (uint32_t least = 2; ok && all_bytes(vocabulary) > MAX_DICTIONARY_BYTES / 2; least *= 2)
                ok = drop_rare(vocabulary, least, vocabulary->error);
    }
    return ok;
}

static bool count_by_group(struct vocabulary *vocabulary, struct tm_dataset *dataset, const struct tm_sample *values)
{
    const struct tm_target *target = &vocabulary->encoder->target;
    const uint32_t groups = vocabulary->groups =
        target->task == TM_REGRESS ? tm_sample_thresholds(values, VALUE_GROUPS - 1, vocabulary->cuts) + 1
                                   : target->outputs;
    for (uint32_t least = 4; all_terms(vocabulary) * groups > MAX_COUNTERS; least += least / 2)
        if (!drop_rare(vocabulary, least, dataset->error))
            return false;
    for (struct shard *shard = vocabulary->shards; shard < vocabulary->shards + SHARDS; shard++)
        if (!(shard->counts = calloc((size_t)shard->terms.count * groups + 1, sizeof *shard->counts)))
            return tm_no_memory(dataset->error);
    if (!(vocabulary->group_rows = calloc(2 * (size_t)groups, sizeof *vocabulary->group_rows)))
        return tm_no_memory(dataset->error);
    vocabulary->target_words = vocabulary->group_rows + groups;
    vocabulary->coder.target = target;
    vocabulary->rows = 0;
    return tm_dataset_each_batch(dataset, count_batch, vocabulary);
}

/* Choosing */

static double chi_squared(const struct vocabulary *vocabulary, const struct shard *shard, uint32_t term)
{
    const double share = (double)tm_dictionary_entry(&shard->terms, term)->value / vocabulary->rows;
    double sum = 0;
    for (uint32_t group = 0; group < vocabulary->groups; group++) {
        const double expected = share * vocabulary->group_rows[group];
        const double excess = shard->counts[(size_t)term * vocabulary->groups + group] - expected;
        sum += expected > 0 ? excess * excess / expected : 0;
    }
    return sum;
}

struct candidate {
    double score;
    uint32_t column, length;
    const char *key;
};

static int compare_terms(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;
    if (a->column != b->column)
        return a->column < b->column ? -1 : 1;
    return strcmp(a->key + sizeof a->column, b->key + sizeof b->column);
}

static int compare_scores(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : compare_terms(a, b);
}

static bool keep_best(const struct vocabulary *vocabulary, uint32_t wanted, struct tm_dictionary *chosen)
{
    const size_t count = all_terms(vocabulary);
    struct candidate *candidates = calloc(count + 1, sizeof *candidates), *next = candidates;
    if (!candidates)
        return false;
    for (const struct shard *shard = vocabulary->shards; shard < vocabulary->shards + SHARDS; shard++) {
        for (uint32_t i = 0; i < shard->terms.count; i++, next++) {
            const struct tm_entry *entry = tm_dictionary_entry(&shard->terms, i);
            *next = (struct candidate){chi_squared(vocabulary, shard, i), 0, entry->length,
                                       tm_dictionary_text(&shard->terms, entry)};
            memcpy(&next->column, next->key, sizeof next->column);
        }
    }
    wanted = (uint32_t)MIN(wanted, count);
    qsort(candidates, count, sizeof *candidates, compare_scores);
    qsort(candidates, wanted, sizeof *candidates, compare_terms);
    bool ok = true;
    for (uint32_t i = 0; ok && i < wanted; i++)
        ok = tm_dictionary_add(chosen, candidates[i].key, candidates[i].length) != NULL;
    free(candidates);
    return ok;
}

static bool choose(struct vocabulary *vocabulary, struct tm_dataset *dataset, const struct tm_sample *values,
                   struct tm_dictionary *chosen)
{
    const uint32_t wanted = vocabulary->spec->max_features;
    if (!tm_dataset_each_batch(dataset, count_batch, vocabulary))
        return false;
    const uint32_t least = vocabulary->rows < 20 ? 1 : vocabulary->rows < 10000 ? 2 : 5;
    return drop_rare(vocabulary, least, dataset->error) &&
           (all_terms(vocabulary) <= wanted || count_by_group(vocabulary, dataset, values)) &&
           (keep_best(vocabulary, wanted, chosen) || tm_no_memory(dataset->error));
}

static void free_vocabulary(struct vocabulary *vocabulary)
{
    for (struct shard *shard = vocabulary->shards; shard < vocabulary->shards + SHARDS; shard++) {
        tm_dictionary_free(&shard->terms);
        free(shard->counts);
    }
    for (struct share *share = vocabulary->shares; share < vocabulary->shares + SHARES; share++) {
        for (size_t shard = 0; shard < SHARDS; shard++)
            tm_buffer_free(&share->mail[shard]);
        tm_terms_free(&share->found);
    }
    tm_buffer_free(&vocabulary->batch);
    tm_buffer_free(&vocabulary->batch_groups);
    tm_target_coder_free(&vocabulary->coder);
    free(vocabulary->group_rows);
    free(vocabulary->columns);
}

bool tm_choose_terms(const struct tm_encoder *encoder, struct tm_dataset *dataset, const struct tm_encoder_spec *spec,
                     const struct tm_target_survey *survey, struct tm_dictionary *chosen)
{
    struct vocabulary vocabulary = {.encoder = encoder,
                                    .spec = spec,
                                    .error = dataset->error,
                                    .choice = tm_terms_asked(spec->booleanize),
                                    .columns = calloc(encoder->column_count + 1, sizeof(uint32_t))};
    if (!vocabulary.columns)
        return tm_no_memory(dataset->error);
    for (uint32_t i = 0; i < encoder->column_count; i++)
        if (encoder->columns[i].kind == TM_COLUMN_TEXT)
            vocabulary.columns[vocabulary.column_count++] = i;
    const bool ok = vocabulary.column_count == 0 || choose(&vocabulary, dataset, &survey->profile.sample, chosen);
    free_vocabulary(&vocabulary);
    return ok;
}
