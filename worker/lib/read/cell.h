/* One value of a row, and the ways to read it: as missing, as a number, as a date. None depends on the locale. */
#ifndef TM_LIB_READ_CELL_H
#define TM_LIB_READ_CELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tm_cell {
    const char *text; /* trimmed UTF-8 that ends in its only NUL; NULL where the file held a binary number */
    union {
        size_t length;
        double number;
    };
};

enum { TM_NUMBER_TEXT_BYTES = 32 };

static inline bool tm_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* The bytes without the white space around them, no-break spaces included. Ending them with a NUL is the caller's. */
struct tm_cell tm_cell_trimmed(const char *text, size_t length);

/* Reads the plain decimal, such as -12.5, that begins at `at`, as tm_cell_number would. Returns its end, or NULL. */
const char *tm_read_decimal(const char *at, bool decimal_comma, double *number);

/* Empty, or NA, N/A, NaN, null, ? and the like. */
bool tm_cell_is_missing(struct tm_cell cell);

/* A dash, dots or None: missing among numbers or dates, but a value like any other among words. */
bool tm_cell_is_placeholder(struct tm_cell cell);

/*
 * Reads numbers as people write them: 1e-3, 1,234.5 (or 1.234,5 with `decimal_comma`), 1 234, (12), 12-, $12, 12%.
 * "inf" and overflow give an infinity, for the caller to judge; nothing gives NaN.
 */
bool tm_cell_number(struct tm_cell cell, bool decimal_comma, double *number);

/*
 * Reads a number that says what it measures: money with a currency's code (12.50 EUR, USD 3), or a duration as seconds
 * (2 days 03:04:05, "1 day, 2:03:04", 36:10:00, PT1H30M). Returns the unit, which is the code or "s", or else NULL.
 */
const char *tm_cell_measure(struct tm_cell cell, bool decimal_comma, double *number);

/* Reads a cell that is known to be meant as a number: as either of those, 2:03:04 as seconds, or true and false. */
bool tm_cell_amount(struct tm_cell cell, bool decimal_comma, double *number);

/* The cell as text. A binary number is spelled into `spelling`, with no more digits than it needs. */
struct tm_cell tm_cell_spelled(struct tm_cell cell, char spelling[TM_NUMBER_TEXT_BYTES]);

/* The number that a threshold applies to. A date's TM_PART_VALUE is seconds since 1970; weekdays count from Monday, 0.
 */
enum tm_part { TM_PART_VALUE, TM_PART_MONTH, TM_PART_DAY, TM_PART_WEEKDAY, TM_PART_HOUR, TM_PARTS };

enum tm_date_order { TM_ORDER_UNKNOWN, TM_DAY_FIRST, TM_MONTH_FIRST };

enum tm_date_reading { TM_NOT_A_DATE, TM_DATE, TM_AMBIGUOUS_DATE };

/*
 * Reads 2024-01-31, 31.01.2024, 31/01/2024, 1/31/24, 31 Jan 2024, Jan 31, 2024 or Jan 31 13:05 2024, perhaps with a
 * time, as seconds since 1970. A month alone (2024-01, Jan 2024) is its first day, and a time alone falls on 1 January
 * 1970. Times are taken as written, whatever their zone. Only without an `order` can a date be ambiguous.
 */
enum tm_date_reading tm_cell_date(struct tm_cell cell, enum tm_date_order order, double *seconds);

double tm_date_part(double seconds, enum tm_part part);

#endif
