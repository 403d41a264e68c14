/* Single cells: numbers, dates, keys and words, against known answers and against the C library. */
#include "tests/unit/data/fixture.h"

#include "kernels/random.h"
#include "worker/lib/encode/booleanizer.h"
#include "worker/lib/read/text.h"

#include <math.h>
#include <time.h>

static struct tm_cell cell(const char *text)
{
    return (struct tm_cell){.text = text, .length = strlen(text)};
}

static void numbers_as_people_write_them(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        bool comma;
        double value; /* NAN: no number */
    } cases[] = {
        {"+1", false, 1},           {".5", false, 0.5},        {"5.", false, 5},          {"1E-3", false, 0.001},
        {"1,234.5", false, 1234.5}, {"1.234,5", true, 1234.5}, {"1 234,5", true, 1234.5}, {"1'234", false, 1234},
        {"(12.5)", false, -12.5},   {"12-", false, -12},       {"−7", false, -7},         {"３５", false, 35},
        {"$1,200", false, 1200},    {"12,50 €", true, 12.5},   {"50%", false, 0.5},       {"1e999", false, INFINITY},
        {"1,5", false, NAN},        {"0,123", false, NAN},     {"12,34,567", false, NAN}, {"1.5", true, NAN},
        {"", false, NAN},           {"-", false, NAN},         {"1e", false, NAN},        {"0x10", false, NAN},
        {"nan", false, NAN},        {"1-2", false, NAN},       {"(1", false, NAN},        {"3 kg", false, NAN},
        {"1.2.3", false, NAN},      {"12:45", false, NAN},     {"12/45", false, NAN},     {"123é", false, NAN},
        {"1234.", false, 1234},     {"-.125", false, -0.125},  {"12,25", true, 12.25},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        double value = 0;
        const bool read = tm_cell_number(cell(cases[i].text), cases[i].comma, &value);
        if (isnan(cases[i].value) ? read : !read || value != cases[i].value)
            fail_msg("%s gave %d, %g", cases[i].text, read, value);
    }
}

static void decimals_round_as_strtod_does(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < 50000; i++) {
        char text[64];
        const double magnitude = pow(10, (int)(tm_hash(3, i) % 26) - 14.0);
        snprintf(text, sizeof text, "%.*f", (int)(i % 25), (int32_t)tm_hash(1, i) * magnitude / 7);
        double value;
        assert_true(tm_cell_number(cell(text), false, &value));
        assert_true(value == strtod(text, NULL));
    }
    static const char *const ties[] = {"9007199254740993",     "9007199254740995",    "4503599627370496.5",
                                       "4503599627370496.501", "9999999999999999999", "18446744073709551616"};
    for (size_t i = 0; i < COUNT(ties); i++) {
        double value;
        assert_true(tm_cell_number(cell(ties[i]), false, &value) && value == strtod(ties[i], NULL));
    }
}

static void measures(void **state)
{
    (void)state;
    static const struct {
        const char *text, *unit;
        double value;
    } cases[] = {
        {"104.16 EUR", "EUR", 104.16},
        {"USD 1,200", "USD", 1200},
        {"-3CHF", "CHF", -3},
        {"0 days 17:57:38", "s", 64658},
        {"-1 days +23:00:00.5", "s", -3599.5},
        {"1 day, 0:00:01", "s", 86401},
        {"2 days", "s", 172800},
        {"36:10:00", "s", 130200},
        {"P1DT1H30M", "s", 91800},
        {"13:05:00", NULL, 0},
        {"P2D", NULL, 0},
        {"PT", NULL, 0},
        {"EUR", NULL, 0},
        {"EUR5", NULL, 0},
        {"5 KGS", NULL, 0},
        {"3 days ago", NULL, 0},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        double value;
        const char *unit = tm_cell_measure(cell(cases[i].text), false, &value);
        if (cases[i].unit ? !unit || strcmp(unit, cases[i].unit) != 0 || value != cases[i].value : unit != NULL)
            fail_msg("%s", cases[i].text);
    }
}

static void missing_values(void **state)
{
    (void)state;
    for (const char *const *text = (const char *const[]){"", "?", "NA", "n/a", "NaN", "NULL", "#N/A", NULL}; *text;
         text++)
        assert_true(tm_cell_is_missing(cell(*text)));
    for (const char *const *text = (const char *const[]){"no", "None", "0", "-", "nana", "N", NULL}; *text; text++)
        assert_false(tm_cell_is_missing(cell(*text)));
}

static void dates_as_people_write_them(void **state)
{
    (void)state;
    static const char *const same[] = {"2024-01-31",
                                       "2024/1/31",
                                       "31.01.2024",
                                       "31/01/2024",
                                       "1/31/24",
                                       "31 Jan 2024",
                                       "31-jan-24",
                                       "January 31, 2024",
                                       "2024-01-31T00:00:00Z",
                                       "31.01.24",
                                       "Wed Jan 31 00:00:00 +0000 2024",
                                       "Wed Jan 31 00:00:00 2024",
                                       "31/Jan/2024:00:00:00 +0000",
                                       "Wed, 31 Jan 2024 00:00:00 +0100",
                                       "1/31/2024 12:00 AM EST"};
    static const char *const none[] = {"2023-02-29", "13/13/2024", "1.2.10", "10-11-12",     "4711-01", "2019-20",
                                       "2:1",        "25:00",      "Monday", "2024-01-31 x", "1 2 2024"};
    double seconds;
    for (size_t i = 0; i < COUNT(same); i++)
        if (tm_cell_date(cell(same[i]), TM_ORDER_UNKNOWN, &seconds) != TM_DATE || seconds != 1706659200)
            fail_msg("%s", same[i]);
    for (size_t i = 0; i < COUNT(none); i++)
        if (tm_cell_date(cell(none[i]), TM_ORDER_UNKNOWN, &seconds) != TM_NOT_A_DATE)
            fail_msg("%s", none[i]);
    for (const char *const *text = (const char *const[]){"2024-01", "01/2024", "Jan 2024", NULL}; *text; text++)
        assert_true(tm_cell_date(cell(*text), TM_ORDER_UNKNOWN, &seconds) == TM_DATE && seconds == 1704067200);
    assert_true(tm_cell_date(cell("1:05 pm"), TM_ORDER_UNKNOWN, &seconds) == TM_DATE && seconds == 13 * 3600 + 300);
    assert_int_equal(tm_cell_date(cell("01/02/2024"), TM_ORDER_UNKNOWN, &seconds), TM_AMBIGUOUS_DATE);
    assert_int_equal(tm_cell_date(cell("01/02/2024 1:30 PM"), TM_DAY_FIRST, &seconds), TM_DATE);
    assert_int_equal(tm_date_part(seconds, TM_PART_MONTH), 2);
    assert_int_equal(tm_date_part(seconds, TM_PART_HOUR), 13);
}

static void the_calendar_is_the_c_librarys(void **state)
{
    (void)state;
    for (time_t moment = -62135596800; moment < 253402300800; moment += llabs(moment) < 4e9 ? 86399 : 9999991) {
        struct tm parts;
        char text[80];
        double seconds;
        gmtime_r(&moment, &parts);
        snprintf(text, sizeof text, "%04d-%d-%d %d:%d:%d", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday,
                 parts.tm_hour, parts.tm_min, parts.tm_sec);
        assert_int_equal(tm_cell_date(cell(text), TM_ORDER_UNKNOWN, &seconds), TM_DATE);
        assert_true(seconds == (double)moment);
        assert_int_equal(tm_date_part(seconds, TM_PART_MONTH), parts.tm_mon + 1);
        assert_int_equal(tm_date_part(seconds, TM_PART_DAY), parts.tm_mday);
        assert_int_equal(tm_date_part(seconds, TM_PART_WEEKDAY), (parts.tm_wday + 6) % 7);
        assert_int_equal(tm_date_part(seconds, TM_PART_HOUR), parts.tm_hour);
    }
}

static void keys(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"NEAR \t Bay", "near bay"},
        {"Cafe\xcc\x81", "café"},
        {"E\u200d\u0301TE\u0301 \u0301A", "été \u0301a"},
        {"ＭＡＬＥ", "male"},
        {"Straße", "strasse"},
        {"it’s", "it's"},
        {"+1.000e+00", "1"},
        {"-0.0", "0"},
        {"<=50K.", "<=50k."},
        {"5%", "0.05"},
        {"12345678901234567891", "12345678901234567891"},
    };
    struct tm_buffer key = {0};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(tm_text_key(cases[i][0], &key), cases[i][1]);
    assert_string_equal(tm_name_key("Passenger_Id ", &key), "passengerid");
    tm_buffer_free(&key);
}

static void assert_terms(const char *booleanize, const char *cell, const char *expected)
{
    struct tm_terms terms = {0};
    char shown[200] = "";
    assert_true(tm_walk_terms(&terms, cell, tm_terms_asked(booleanize)));
    const struct tm_term *list = terms.list.data;
    for (size_t i = 0; i < terms.list.size / sizeof *list; i++)
        snprintf(shown + strlen(shown), sizeof shown - strlen(shown), "%.*s|", (int)list[i].length,
                 (const char *)terms.text.data + list[i].start);
    assert_string_equal(shown, expected);
    tm_terms_free(&terms);
}

static void terms_of_a_cell(void **state)
{
    (void)state;
    assert_terms("", "Not GOOD… café, 好吃!", "not|good|café|好|吃|not good|good café|café 好|好 吃|");
    assert_terms("words:4:3", "It is not so good", "it is not|is not so|not so good|it is not so|is not so good|");
    assert_terms("words", "?!", "");
    assert_terms("letters:3", "Né\t 好!", " né|né |é 好| 好!|好! |");
    assert_terms("letters:5:4", "a", "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_as_people_write_them),
        cmocka_unit_test(decimals_round_as_strtod_does),
        cmocka_unit_test(measures),
        cmocka_unit_test(missing_values),
        cmocka_unit_test(dates_as_people_write_them),
        cmocka_unit_test(the_calendar_is_the_c_librarys),
        cmocka_unit_test(keys),
        cmocka_unit_test(terms_of_a_cell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
