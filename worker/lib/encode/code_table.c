/*
 * Applies a table's encoder to the rows of a file, and counts the cells that it has no bit for. A sparse row starts
 * from the bits of a row of zeros, so it costs only what it holds.
 */
#include "worker/lib/encode/coder.h"

#include "worker/lib/encode/booleanizer.h"
#include "worker/lib/encode/categories.h"
#include "worker/lib/encode/ladder.h"
#include "worker/lib/read/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>
#include <xxhash.h>

/* Something in a column that the model has no bit for. */
struct surprise {
    uint64_t rows;
    uint64_t row, line; /* of the first */
    char text[64];
};

struct lookup {
    struct tm_matcher categories;
    struct tm_term_index *terms;
    struct surprise unseen, missing;
};

struct table {
    double *thresholds;      /* [bits], side by side for searching */
    double *marks;           /* [bits]: each thermometer's, from its first bit on */
    uint32_t *spans;         /* [bits]: how many bits of a thermometer there are from here to its end */
    struct lookup **lookups; /* [columns], each made when first needed */
    uint32_t *places;        /* [columns]: among those that are used, in the order of their bits */
    uint32_t *zero_row;      /* sparse */
    uint32_t *owners;        /* sparse: the encoder's column for each of the file's */
    struct tm_buffer folded;
    struct tm_terms terms;
};

static void set_bits(uint32_t *words, uint32_t first, uint32_t count, bool value)
{
    while (count > 0) {
        const uint32_t shift = first % 32, here = count < 32 - shift ? count : 32 - shift;
        const uint32_t mask = (uint32_t)((UINT64_C(1) << here) - 1) << shift;
        words[first / 32] = value ? words[first / 32] | mask : words[first / 32] & ~mask;
        first += here;
        count -= here;
    }
}

static bool has_missing_bit(const struct tm_encoder *encoder, const struct tm_column *column)
{
    return encoder->bits[column->first_bit + column->bit_count - 1].test == TM_TEST_MISSING;
}

static struct lookup *lookup_of(const struct tm_coder *coder, uint32_t number)
{
    struct lookup **lookup = &((struct table *)coder->state)->lookups[number];
    if (*lookup)
        return *lookup;
    const struct tm_column *column = &coder->encoder->columns[number];
    bool ok = (*lookup = calloc(1, sizeof **lookup)) != NULL;
    if (ok && column->kind == TM_COLUMN_TEXT)
        ok = ((*lookup)->terms = tm_term_index_new(coder->encoder, number)) != NULL;
    for (uint32_t place = column->first_bit; ok && place < column->first_bit + column->bit_count; place++)
        if (coder->encoder->bits[place].test == TM_TEST_EQUALS)
            ok = tm_matcher_add(&(*lookup)->categories, coder->encoder->bits[place].text);
    if (!ok)
        tm_no_memory(coder->dataset->error);
    return ok ? *lookup : NULL;
}

static void fingerprint(const struct tm_coder *coder, uint32_t number, double value)
{
    if (coder->fingerprint)
        tm_fingerprint_add(coder->fingerprint, ((const struct table *)coder->state)->places[number], value);
}

static void note(struct surprise *surprise, const struct tm_coder *coder, const char *text)
{
    if (surprise->rows++ > 0)
        return;
    surprise->row = coder->dataset->rows;
    surprise->line = coder->dataset->examples->line;
    snprintf(surprise->text, sizeof surprise->text, "%s", text);
}

static inline void fill_thermometer(const struct table *table, uint32_t first, uint32_t span, double value,
                                    uint32_t *words)
{
    const uint32_t end = first + tm_count_below(table->thresholds + first, table->marks + first, span, value);
    uint32_t from = UINT32_MAX << first % 32;
    for (uint32_t word = first / 32; word * 32 < first + span; word++, from = UINT32_MAX) {
        const int32_t reach = (int32_t)(end - word * 32), above_zero = reach > 0 ? reach : 0;
        words[word] |= from & (uint32_t)((UINT64_C(1) << (above_zero < 32 ? above_zero : 32)) - 1);
    }
}

/* A number has one thermometer, and a date one for each part. */
static void encode_number(const struct tm_coder *coder, const struct tm_column *column, double value, uint32_t *words)
{
    const struct table *table = coder->state;
    for (uint32_t first = column->first_bit; first < column->first_bit + column->bit_count && table->spans[first];) {
        const enum tm_part part = coder->encoder->bits[first].part;
        fill_thermometer(table, first, table->spans[first], part ? tm_date_part(value, part) : value, words);
        first += table->spans[first];
    }
}

static bool read_date(const struct tm_coder *coder, uint32_t number, struct tm_cell cell, double *seconds)
{
    const struct tm_reader *file = coder->dataset->examples;
    const enum tm_date_order order = file->date_order ? file->date_order : coder->encoder->columns[number].date_order;
    const enum tm_date_reading reading = tm_cell_date(cell, order, seconds);
    char spelling[TM_NUMBER_TEXT_BYTES];
    return reading == TM_DATE ||
           tm_reader_refuse(file, file->line, coder->sources[number], "\"%.60s\" %s",
                            tm_cell_spelled(cell, spelling).text,
                            reading == TM_NOT_A_DATE
                                ? "is not a date, such as 2024-01-31, and the column holds dates."
                                : "may have the day or the month first. Pass --date-order dmy or --date-order mdy.");
}

static bool encode_missing(const struct tm_coder *coder, uint32_t number, struct tm_cell cell, uint32_t *words)
{
    const struct tm_column *column = &coder->encoder->columns[number];
    fingerprint(coder, number, NAN);
    if (has_missing_bit(coder->encoder, column)) {
        set_bits(words, column->first_bit + column->bit_count - 1, 1, true);
        return true;
    }
    encode_number(coder, column, column->fill, words);
    struct lookup *lookup = lookup_of(coder, number);
    if (lookup)
        note(&lookup->missing, coder, cell.text);
    return lookup != NULL;
}

static bool encode_words(const struct tm_coder *coder, uint32_t number, struct tm_cell cell, uint32_t *words)
{
    const struct tm_column *column = &coder->encoder->columns[number];
    struct lookup *lookup = lookup_of(coder, number);
    char spelling[TM_NUMBER_TEXT_BYTES];
    if (!lookup)
        return false;
    struct tm_buffer *folded = &((struct table *)coder->state)->folded;
    cell = tm_cell_spelled(cell, spelling);
    if (column->kind == TM_COLUMN_CATEGORY) {
        uint32_t category;
        if (!tm_matcher_find(&lookup->categories, cell, &category))
            return tm_no_memory(coder->dataset->error);
        if (category != TM_NONE) {
            fingerprint(coder, number, category);
            set_bits(words, column->first_bit + category, 1, true);
            return true;
        }
        note(&lookup->unseen, coder, cell.text);
        if (coder->fingerprint && !tm_text_key(cell.text, folded))
            return tm_no_memory(coder->dataset->error);
        if (coder->fingerprint)
            fingerprint(coder, number, -1.0 - (uint32_t)XXH3_64bits(folded->data, folded->size));
        return true;
    }
    bool ok = !coder->fingerprint || tm_words(cell.text, folded);
    if (ok && coder->fingerprint)
        fingerprint(coder, number, (uint32_t)XXH3_64bits(folded->data, folded->size));
    return (ok && tm_mark_terms(lookup->terms, cell.text, &((struct table *)coder->state)->terms, words)) ||
           tm_no_memory(coder->dataset->error);
}

static bool interpret_cell(const struct tm_coder *coder, uint32_t number, struct tm_cell cell, uint32_t *words)
{
    const struct tm_column *column = &coder->encoder->columns[number];
    const uint32_t source = coder->sources[number];
    double value;
    if (column->kind != TM_COLUMN_BIT && tm_cell_is_missing(cell))
        return encode_missing(coder, number, cell, words);
    if (column->kind == TM_COLUMN_CATEGORY || column->kind == TM_COLUMN_TEXT)
        return encode_words(coder, number, cell, words);
    if (column->kind != TM_COLUMN_BIT && tm_cell_is_placeholder(cell))
        return encode_missing(coder, number, cell, words);
    if (!(column->kind == TM_COLUMN_DATE ? read_date(coder, number, cell, &value)
                                         : tm_reader_amount(coder->dataset->examples, cell, source, &value)))
        return false;
    if (column->kind == TM_COLUMN_BIT && value != 0 && value != 1)
        return tm_refuse_bit(coder, source, value);
    fingerprint(coder, number, value);
    encode_number(coder, column, value, words);
    return true;
}

static inline bool encode_cell(const struct tm_coder *coder, uint32_t number, struct tm_cell cell, uint32_t *words)
{
    const struct table *table = coder->state;
    const struct tm_column *column = &coder->encoder->columns[number];
    if (cell.text || column->kind != TM_COLUMN_NUMBER)
        return interpret_cell(coder, number, cell, words);
    fingerprint(coder, number, cell.number);
    fill_thermometer(table, column->first_bit, table->spans[column->first_bit], cell.number, words);
    return true;
}

static bool encode_sparse(const struct tm_coder *coder, const struct tm_record *record, uint32_t *words)
{
    const struct table *table = coder->state;
    memcpy(words, table->zero_row, coder->words * sizeof *words);
    for (uint32_t i = 0; i < record->count; i++) {
        const uint32_t number = table->owners[record->columns[i]];
        const struct tm_column *column = &coder->encoder->columns[number];
        set_bits(words, column->first_bit, column->bit_count, false);
        if (column->bit_count > 0 && !encode_cell(coder, number, tm_record_cell(record, i), words))
            return false;
    }
    return true;
}

static bool encode_row(struct tm_coder *coder)
{
    uint32_t *words = coder->bits;
    const struct tm_record *record = &coder->dataset->examples->record;
    if (record->columns)
        return encode_sparse(coder, record, words);
    for (uint32_t i = 0; i < coder->encoder->column_count; i++)
        if (coder->encoder->columns[i].bit_count > 0 &&
            !encode_cell(coder, i, tm_record_cell(record, coder->sources[i]), words))
            return false;
    return true;
}

static bool open_sparse(struct tm_coder *coder, struct table *table)
{
    table->zero_row = calloc(coder->words, sizeof *table->zero_row);
    table->owners = calloc(coder->dataset->examples->columns, sizeof *table->owners);
    if (!table->zero_row || !table->owners)
        return tm_no_memory(coder->dataset->error);
    for (uint32_t i = 0; i < coder->encoder->column_count; i++) {
        if (coder->sources[i] != TM_NONE)
            table->owners[coder->sources[i]] = i;
        if (coder->encoder->columns[i].bit_count > 0 && !encode_cell(coder, i, (struct tm_cell){0}, table->zero_row))
            return false;
    }
    return true;
}

static bool open_table(struct tm_coder *coder)
{
    struct table *table = coder->state;
    table->thresholds = calloc(coder->encoder->width, sizeof *table->thresholds);
    table->marks = calloc(coder->encoder->width, sizeof *table->marks);
    table->lookups = calloc(coder->encoder->column_count, sizeof(struct lookup *));
    table->spans = calloc(coder->encoder->width, sizeof *table->spans);
    table->places = calloc(coder->encoder->column_count, sizeof *table->places);
    if (!table->thresholds || !table->marks || !table->lookups || !table->spans || !table->places)
        return tm_no_memory(coder->dataset->error);
    for (uint32_t i = 0, place = 0; i < coder->encoder->width;
         i += coder->encoder->columns[coder->encoder->bits[i].column].bit_count)
        table->places[coder->encoder->bits[i].column] = place++;
    for (uint32_t i = coder->encoder->width; i-- > 0;) {
        const struct tm_bit *bit = &coder->encoder->bits[i];
        const bool goes_on = i + 1 < coder->encoder->width && bit[1].column == bit->column && bit[1].part == bit->part;
        table->thresholds[i] = bit->threshold;
        if (bit->test == TM_TEST_ABOVE)
            table->spans[i] = 1 + (goes_on ? table->spans[i + 1] : 0);
    }
    for (uint32_t i = 0; i < coder->encoder->width; i += MAX(table->spans[i], 1))
        tm_mark_thresholds(table->thresholds + i, table->spans[i], table->marks + i);
    return coder->dataset->examples->form != TM_FORM_SPARSE || open_sparse(coder, table);
}

static void warn(const struct tm_coder *coder, uint32_t number, const struct surprise *surprise, const char *what)
{
    if (surprise->rows > 0)
        tm_reader_warn(coder->dataset->examples, surprise->line, coder->sources[number],
                       "\"%s\" %s (%" PRIu64 " such row%s).", surprise->text, what, surprise->rows,
                       surprise->rows == 1 ? "" : "s");
}

static void merge_surprises(struct surprise *surprise, const struct surprise *other)
{
    const uint64_t rows = surprise->rows + other->rows;
    if (other->rows && (!surprise->rows || other->row < surprise->row))
        *surprise = *other;
    surprise->rows = rows;
}

static void merge_table(struct tm_coder *coder, struct tm_coder *other)
{
    struct lookup **own = ((struct table *)coder->state)->lookups, **more = ((struct table *)other->state)->lookups;
    for (uint32_t i = 0; i < coder->encoder->column_count; i++) {
        if (own[i] && more[i]) {
            merge_surprises(&own[i]->unseen, &more[i]->unseen);
            merge_surprises(&own[i]->missing, &more[i]->missing);
        } else if (more[i]) {
            own[i] = more[i];
            more[i] = NULL;
        }
    }
}

static bool finish_table(struct tm_coder *coder)
{
    const struct table *table = coder->state;
    for (uint32_t i = 0; i < coder->encoder->column_count && !coder->fitted; i++) {
        const enum tm_column_kind kind = coder->encoder->columns[i].kind;
        if (!table->lookups[i])
            continue;
        warn(coder, i, &table->lookups[i]->unseen, "is a category unseen (or rare) in training, and matches none");
        warn(coder, i, &table->lookups[i]->missing,
             kind == TM_COLUMN_NUMBER || kind == TM_COLUMN_DATE
                 ? "is a missing value, and training had none, so the median stands in"
                 : "is a missing value, and training had none, so it matches nothing");
    }
    return true;
}

static void close_table(struct tm_coder *coder)
{
    struct table *table = coder->state;
    for (uint32_t i = 0; table->lookups && i < coder->encoder->column_count; i++) {
        if (table->lookups[i]) {
            tm_matcher_free(&table->lookups[i]->categories);
            tm_term_index_free(table->lookups[i]->terms);
        }
        free(table->lookups[i]);
    }
    free(table->lookups);
    free(table->thresholds);
    free(table->marks);
    free(table->spans);
    free(table->places);
    free(table->zero_row);
    free(table->owners);
    tm_buffer_free(&table->folded);
    tm_terms_free(&table->terms);
}

const struct tm_coding tm_table_coding = {sizeof(struct table), open_table,   encode_row,
                                          merge_table,          finish_table, close_table};
