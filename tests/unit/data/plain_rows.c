/* Untidy tables give the same by the quick way as by the splitter alone, to which naming an encoding leaves them. */
#include "tests/unit/data/fixture.h"

#include "kernels/random.h"

enum { COLUMNS = 5, SEEDS = 240, LONG_ROWS = 12000 };

static uint32_t draw(uint32_t *state, uint32_t bound)
{
    return tm_below(*state = tm_hash(*state, 1), bound);
}

#define ANY(state, list) (list)[draw(state, COUNT(list))]

static void write_cell(FILE *file, uint32_t *state, uint32_t kind, uint32_t odds, char point)
{
    static const char *const numbers[] = {"",    "NA",    " 7 ", "007",  "-0",      "+3",
                                          "1e3", "\"4\"", "-",   "12 %", "\u00a05", "12345678901234567890123"};
    static const char *const words[] = {"red",         "Red ", "\"a, b; c\"", "\"say \"\"so\"\"\"",
                                        "1",           "01",   "1.50",        "caf\u00e9",
                                        "back\\slash", "\"\"", "total",       "b"};
    static const char *const faults[] = {"\"two\nlines\"", "5\" nail",  "\"open", "a\xff",
                                         "\"a\\\"b\"",     " \"late\"", "x"};
    if (draw(state, 8 * odds) == 0)
        (void)fputs(ANY(state, faults), file);
    else if (kind == 0)
        (void)fputs(ANY(state, words), file);
    else if (kind == 1 && draw(state, 10) == 0)
        (void)fputs(ANY(state, numbers), file);
    else
        (void)fprintf(file, "%d%c%u", (int)draw(state, 60) - 30, point, draw(state, 1000));
}

static char *make_table(uint32_t seed)
{
    static const char *const ends[] = {"\n", "\n", "\r\n", "\r"}, *const intruders[] = {"", "Source: ours", "```", "1"};
    uint32_t state = seed, kinds[COLUMNS];
    const char separator = ",,;\t"[draw(&state, 4)], point = separator == ';' ? ',' : '.', *end = ANY(&state, ends);
    const uint32_t rows = seed % 40 ? 30 + draw(&state, 100) : LONG_ROWS, odds = rows * (1 + draw(&state, 3));
    char *text, header[32];
    size_t size;
    FILE *file = open_memstream(&text, &size);
    (void)snprintf(header, sizeof header, "a%cb%cc%cd%ce%cy%s", separator, separator, separator, separator, separator,
                   end);
    (void)fputs(header, file);
    for (uint32_t column = 0; column < COLUMNS; column++)
        kinds[column] = draw(&state, 3);
    for (uint32_t row = 0; row < rows; row++) {
        if (draw(&state, odds) == 0)
            (void)fprintf(file, "%s%s", draw(&state, 2) ? "\xef\xbb\xbf" : "", header);
        if (draw(&state, odds) == 0)
            (void)fprintf(file, "%s%s", ANY(&state, intruders), end);
        const bool totals = row + 1 == rows && draw(&state, 3) == 0;
        for (uint32_t column = 0; column < COLUMNS; column++) {
            if (totals && column == 0)
                (void)fputs("Total", file);
            else
                write_cell(file, &state, kinds[column], odds, point);
            (void)fputc(separator, file);
        }
        (void)fprintf(file, "%s%s", draw(&state, odds) ? draw(&state, 2) ? "1.0" : "02" : "",
                      row + 1 < rows || draw(&state, 2) ? end : "");
    }
    (void)fclose(file);
    return text;
}

static void assert_same_rows(const struct tm_prepared *one, const struct tm_rows *rows, const struct tm_rows *others)
{
    const size_t count = rows->examples.count;
    assert_int_equal(count, others->examples.count);
    if (count == 0)
        return;
    assert_memory_equal(rows->examples.inputs, others->examples.inputs, count * one->input_words * sizeof(uint32_t));
    assert_memory_equal(rows->examples.targets, others->examples.targets, count * sizeof(uint32_t));
}

static void both_ways_agree(void **state)
{
    (void)state;
    uint32_t refused = 0;
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        char *text = make_table(seed);
        struct tm_prepared *sets[2];
        struct tm_error errors[2] = {0};
        for (int way = 0; way < 2; way++)
            sets[way] = try_prepare(
                (struct tm_data_request){
                    .train = text_file("train", text),
                    .test = text_file("test", text),
                    .context = &(struct tm_context){.threads = 1 + seed % 3},
                    .options = {.target = "y", .keep = "b", .validation = 0.2, .encoding = way ? "UTF-8" : NULL}},
                &errors[way]);
        assert_string_equal(errors[0].message, errors[1].message);
        refused += !sets[0];
        if (sets[0] && sets[1]) {
            assert_true(tm_encoder_equal(sets[0]->encoder, sets[1]->encoder));
            assert_same_rows(sets[0], &sets[0]->whole, &sets[1]->whole);
            assert_same_rows(sets[0], &sets[0]->test, &sets[1]->test);
            assert_int_equal(sets[0]->warnings->count, sets[1]->warnings->count);
            for (uint32_t n = 0; n < sets[0]->warnings->count; n++)
                assert_string_equal(sets[0]->warnings->list[n].text, sets[1]->warnings->list[n].text);
            for (uint32_t row = 0; row < sets[0]->test.examples.count; row++)
                assert_string_equal(tm_prepared_kept(sets[0], row, 0), tm_prepared_kept(sets[1], row, 0));
        }
        tm_prepared_close(sets[0]);
        tm_prepared_close(sets[1]);
        free(text);
    }
    assert_in_range(refused, SEEDS / 10, SEEDS * 2 / 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(both_ways_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
