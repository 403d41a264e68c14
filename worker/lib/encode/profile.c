/* Once a profile is settled, each cell is counted as exactly one of missing, number, date and other, except a
 * placeholder. */
#include "worker/lib/encode/profile.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    ALL_SAMPLES_VALUES = 8 << 20,
    MIN_SAMPLE_VALUES = 256,
    MAX_SAMPLE_VALUES = 65535,
    ALL_DICTIONARIES_BYTES = 128 << 20,
    MAX_DICTIONARY_BYTES = 4 << 20,
    FEW_VALUES = 32,
    SURELY_DATES = 10000,
    DAY = 86400,
};

struct tm_profile_budget tm_profile_budget(uint32_t columns)
{
    const uint32_t values = ALL_SAMPLES_VALUES / (columns + 1), bytes = ALL_DICTIONARIES_BYTES / (columns + 1);
    return (struct tm_profile_budget){.values = values < MIN_SAMPLE_VALUES
                                                    ? MIN_SAMPLE_VALUES
                                                    : (values < MAX_SAMPLE_VALUES ? values : MAX_SAMPLE_VALUES),
                                      .bytes = bytes < MAX_DICTIONARY_BYTES ? bytes : MAX_DICTIONARY_BYTES};
}

static bool count_spelling(struct tm_word_profile *text, struct tm_cell cell, size_t budget)
{
    const bool room = tm_dictionary_bytes(&text->spellings) < budget;
    struct tm_entry *entry = room ? tm_dictionary_add(&text->spellings, cell.text, cell.length)
                                  : tm_dictionary_find(&text->spellings, cell.text, cell.length);
    if (entry)
        entry->value++;
    else
        text->uncounted++;
    return entry || !room;
}

/* Chinese and Japanese have no spaces; their characters begin with these bytes, and about two make a word. */
static uint32_t count_words(struct tm_cell cell)
{
    uint32_t halves = 2;
    for (size_t i = 0; i < cell.length; i++) {
        const unsigned char byte = (unsigned char)cell.text[i];
        halves += 2 * (byte == ' ') + (byte >= 0xe3 && byte <= 0xe9);
    }
    return halves / 2;
}

/* TM_NEXT_END if the cell is neither a measure nor infinity. */
static enum tm_next add_undecided(struct tm_word_profile *text, const struct tm_reader *reader, struct tm_cell cell,
                                  bool training, uint32_t capacity)
{
    double value;
    const char *unit = tm_cell_measure(cell, reader->decimal_comma, &value);
    if (!unit && !(tm_cell_number(cell, reader->decimal_comma, &value) && isinf(value)))
        return TM_NEXT_END;
    if (text->undecided.count++ == 0) {
        text->undecided.line = reader->line;
        snprintf(text->undecided.text, sizeof text->undecided.text, "%s", cell.text);
    }
    if (!unit) {
        text->undecided.infinities[value > 0] += training;
        return TM_NEXT_FOUND;
    }
    text->undecided.mixed |= text->undecided.unit && strcmp(unit, text->undecided.unit) != 0;
    text->undecided.unit = unit;
    return !training || tm_sample_add(&text->undecided.sample, value, capacity) ? TM_NEXT_FOUND : TM_NEXT_ERROR;
}

static bool add_text(struct tm_profile *profile, const struct tm_reader *reader, struct tm_cell cell, bool training,
                     const struct tm_profile_budget *budget)
{
    if (!profile->text && !(profile->text = calloc(1, sizeof *profile->text)))
        return false;
    struct tm_word_profile *text = profile->text;
    double seconds;
    if (profile->request == TM_ANY_KIND && tm_cell_date(cell, reader->date_order, &seconds) != TM_NOT_A_DATE) {
        profile->dates++;
        if (training && !tm_sample_add(&text->dates, seconds, budget->values))
            return false;
        /* So many dates and nothing else will not turn out to be categories. */
        if (profile->others == 0 && profile->dates > SURELY_DATES)
            return true;
    } else if (profile->request == TM_ANY_KIND && tm_cell_is_placeholder(cell)) {
        profile->placeholder_in_training |= training;
    } else {
        const enum tm_next undecided = profile->request <= TM_AS_TARGET
                                           ? add_undecided(text, reader, cell, training, budget->values)
                                           : TM_NEXT_END;
        if (undecided == TM_NEXT_ERROR)
            return false;
        if (undecided == TM_NEXT_END && profile->others++ == 0) {
            text->odd_line = reader->line;
            snprintf(text->odd_text, sizeof text->odd_text, "%s", cell.text);
        }
        text->words += count_words(cell);
        text->figures += tm_is_digit(cell.text[cell.text[0] == '-']);
    }
    return !training || profile->request == TM_AS_TEXT || count_spelling(text, cell, budget->bytes);
}

bool tm_profile_add_numbers(struct tm_profile *profile, const double *numbers, uint32_t count, bool training,
                            const struct tm_profile_budget *budget)
{
    profile->numbers += count;
    for (uint32_t n = 0; n < count && !profile->beyond_bits; n++)
        profile->beyond_bits = numbers[n] != 0 && numbers[n] != 1;
    return !training || tm_sample_add_all(&profile->sample, numbers, count, budget->values);
}

bool tm_profile_add(struct tm_profile *profile, const struct tm_reader *reader, uint32_t column, struct tm_cell cell,
                    bool training, const struct tm_profile_budget *budget)
{
    double number;
    char spelling[TM_NUMBER_TEXT_BYTES];
    bool ok = true;
    if (profile->request <= TM_AS_TARGET && tm_cell_number(cell, reader->decimal_comma, &number) && isfinite(number)) {
        profile->counted += column == 0 && (number == (double)reader->rows || number + 1 == (double)reader->rows);
        ok = tm_profile_add_numbers(profile, &number, 1, training, budget);
    } else if (tm_cell_is_missing(cell)) {
        profile->missing++;
        profile->missing_in_training |= training;
    } else if (profile->request == TM_AS_TARGET && profile->numbers > 0 && profile->others == 0 &&
               tm_cell_number(cell, reader->decimal_comma, &number)) {
        return tm_reader_number(reader, cell, column, &number);
    } else {
        ok = add_text(profile, reader, tm_cell_spelled(cell, spelling), training, budget);
    }
    return ok || tm_no_memory(reader->reading.error);
}

static bool add_all(struct tm_sample *sample, const struct tm_sample *more)
{
    return tm_sample_add_all(sample, tm_sample_values(more), tm_sample_count(more), UINT32_MAX);
}

/* Thresholds must be finite, so a value well beyond the others stands in for infinity while they are chosen. */
static bool add_infinities(struct tm_sample *sample, const uint32_t infinities[2])
{
    const double span = fmax(sample->high - sample->low, 1), ends[2] = {sample->low - span, sample->high + span};
    const uint64_t kept = tm_sample_count(sample), seen = sample->seen;
    for (int end = 0; end < 2 && seen > 0; end++)
        for (uint64_t i = 0; isfinite(ends[end]) && i < kept && i * seen < infinities[end] * kept; i++)
            if (!tm_sample_add(sample, ends[end], UINT32_MAX))
                return false;
    return true;
}

static bool take_as_numbers(struct tm_profile *profile)
{
    struct tm_word_profile *text = profile->text;
    /* Python writes a duration below a day as a bare 2:03:04. */
    const bool clocks = text->undecided.unit && strcmp(text->undecided.unit, "s") == 0 && text->dates.low >= 0 &&
                        text->dates.high < DAY;
    profile->numbers += text->undecided.count + (clocks ? profile->dates : 0);
    profile->dates = clocks ? 0 : profile->dates;
    profile->beyond_bits = true;
    return add_all(&profile->sample, &text->undecided.sample) && (!clocks || add_all(&profile->sample, &text->dates)) &&
           add_infinities(&profile->sample, text->undecided.infinities);
}

bool tm_profile_settle(struct tm_profile *profile, const struct tm_reader *reader, uint32_t column)
{
    struct tm_word_profile *text = profile->text;
    if (text && text->undecided.count > 0) {
        tm_sample_sort(&text->undecided.sample);
        const bool endless = text->undecided.infinities[0] + text->undecided.infinities[1] > 0;
        const bool many =
            profile->numbers > profile->others || tm_sample_distinct(&text->undecided.sample) > FEW_VALUES;
        const bool few_words =
            profile->others == 0 || (many && profile->others <= (profile->numbers + text->undecided.count) / 9);
        if (few_words && !text->undecided.mixed && (profile->numbers > 0 || text->undecided.unit)) {
            if (!take_as_numbers(profile))
                return tm_no_memory(reader->reading.error);
            if (endless && profile->request == TM_ANY_KIND)
                tm_reader_warn(reader, 0, column,
                               "it holds infinity, which is taken to lie beyond all its other values.");
        } else {
            if (profile->others == 0 || text->undecided.line < text->odd_line) {
                text->odd_line = text->undecided.line;
                memcpy(text->odd_text, text->undecided.text, sizeof text->odd_text);
            }
            profile->others += text->undecided.count;
        }
        text->undecided.count = 0;
    }
    tm_sample_sort(&profile->sample);
    return true;
}

void tm_profile_free(struct tm_profile *profile)
{
    tm_buffer_free(&profile->sample.values);
    if (profile->text) {
        tm_buffer_free(&profile->text->dates.values);
        tm_buffer_free(&profile->text->undecided.sample.values);
        tm_dictionary_free(&profile->text->spellings);
    }
    free(profile->text);
}

bool tm_profile_has_strays(const struct tm_profile *profile)
{
    const uint32_t regular = profile->numbers > profile->dates ? profile->numbers : profile->dates;
    if (profile->others == 0 || regular < 2)
        return false;
    if (profile->others == 1)
        return true;
    /* "0", "1", "2" and "3+" are categories; a thousand prices and "unknown" are not. */
    const uint32_t kinds = profile->text->spellings.count;
    if (profile->dates == 0 && tm_sample_distinct(&profile->sample) <= FEW_VALUES)
        return profile->others <= regular / 9 && profile->others < 3 * kinds;
    return profile->others <= regular / 9 || (profile->dates == 0 && kinds <= 3);
}

bool tm_profile_refuse_stray(const struct tm_profile *profile, const struct tm_reader *reader, uint32_t column,
                             const char *advice)
{
    const struct tm_cell cell = {.text = profile->text->odd_text, .length = strlen(profile->text->odd_text)};
    const bool dates = profile->dates > profile->numbers;
    double number;
    const char *cause = "";
    if (tm_cell_number(cell, reader->decimal_comma, &number))
        cause = " Infinity cannot be used.";
    else if (tm_cell_number(cell, !reader->decimal_comma, &number))
        cause = " Its decimal mark differs from theirs: see --decimal.";
    for (size_t i = 0; i < cell.length; i++)
        if ((unsigned char)cell.text[i] < ' ')
            cause = " It holds a control character, shown as \"?\".";
    return tm_reader_refuse(reader, profile->text->odd_line, column,
                            "\"%s\" is not a %s, but %" PRIu32 " other values are.%s Fix the cell, or %s.", cell.text,
                            dates ? "date" : "number", dates ? profile->dates : profile->numbers, cause, advice);
}
