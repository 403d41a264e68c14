/*
 * Missing values and numbers. Most cells are plain decimals, which one exact division reads; strtod does the
 * rest. The keys of stored categories depend on what tm_cell_number takes, so new spellings go to tm_cell_measure.
 */
#include "worker/lib/read/cell.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { MAX_NUMBER_BYTES = 80, EXACT_DIGITS = 15, WHOLE_DIGITS = 19, MOST_DECIMALS = 22, DAY = 86400 };

/* The bytes of white space at `at`, counting no-break spaces, if the cell has `length` bytes to spare. */
static size_t space_at(const char *at, size_t length, bool backwards)
{
    if (length >= 1 && (unsigned char)at[backwards ? -1 : 0] <= ' ' && strchr(" \t\n", at[backwards ? -1 : 0]))
        return 1;
    return length >= 2 && memcmp(backwards ? at - 2 : at, "\xc2\xa0", 2) == 0 ? 2 : 0;
}

static bool is_visible_ascii(char c)
{
    return (signed char)c > ' ';
}

struct tm_cell tm_cell_trimmed(const char *text, size_t length)
{
    if (length > 0 && !(is_visible_ascii(text[0]) && is_visible_ascii(text[length - 1]))) {
        for (size_t space; (space = space_at(text, length, false)); text += space)
            length -= space;
        for (size_t space; (space = space_at(text + length, length, true));)
            length -= space;
    }
    return (struct tm_cell){.text = text, .length = length};
}

bool tm_cell_is_missing(struct tm_cell cell)
{
    static const char spellings[][5] = {"", "?", "na", "n/a", "nan", "nat", "null", "#n/a", "<na>", "\\n"};
    if (!cell.text || cell.length > 4 || tm_is_digit(cell.text[0]))
        return false;
    char lower[5] = "";
    for (size_t i = 0; i < cell.length; i++)
        lower[i] = (char)(cell.text[i] >= 'A' && cell.text[i] <= 'Z' ? cell.text[i] + ('a' - 'A') : cell.text[i]);
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (memcmp(lower, spellings[i], 4) == 0)
            return true;
    return false;
}

bool tm_cell_is_placeholder(struct tm_cell cell)
{
    static const char spellings[][5] = {"-", "--", "–", "—", ".", "..", "none"};
    if (!cell.text || cell.length > 4 || tm_is_digit(cell.text[0]))
        return false;
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (strcasecmp(cell.text, spellings[i]) == 0)
            return true;
    return false;
}

/* The digits of a plain decimal as one whole number, and how many of them follow the point. */
struct decimal {
    uint64_t digits;
    size_t decimals;
};

/* Returns where it ends, or NULL. */
static inline const char *scan(const char *at, char point, struct decimal *decimal)
{
    const char *const start = at;
    uint64_t digits = 0;
    for (; tm_is_digit(*at); at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    const size_t wholes = (size_t)(at - start);
    at += *at == point;
    const char *const fraction = at;
    for (; tm_is_digit(*at); at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    *decimal = (struct decimal){digits, (size_t)(at - fraction)};
    const size_t count = wholes + decimal->decimals;
    const bool fits =
        count <= WHOLE_DIGITS || count + 1 - strspn(start, (const char[]){'0', point, '\0'}) <= WHOLE_DIGITS;
    return count > 0 && decimal->decimals <= MOST_DECIMALS && fits ? at : NULL;
}

/* Rounded once, as strtod would round it. Powers of ten up to the 22nd are exact, and so are digits up to 2^53. */
static inline double value_of(struct decimal decimal)
{
    static const double powers[MOST_DECIMALS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                     1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                                     1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (decimal.digits >> 53 == 0)
        return (double)(int64_t)decimal.digits / powers[decimal.decimals];

    /* More digits are divided as integers, to over 60 bits, of which the last tells of any remainder. */
    const double twos = (double)(1 << decimal.decimals);
    const uint64_t fives = (uint64_t)(powers[decimal.decimals] / twos);
    const int shift = 62 + __builtin_clzll(decimal.digits) - __builtin_clzll(fives);
    const __uint128_t dividend = (__uint128_t)decimal.digits << (shift + 1);
    const uint64_t quotient = (uint64_t)(dividend / fives);
    return ldexp((double)(quotient | ((__uint128_t)quotient * fives != dividend)), -shift - 1) / twos;
}

const char *tm_read_decimal(const char *at, bool decimal_comma, double *number)
{
    static const double signs[] = {1, -1}; /* a branch would go wrong half the time */
    const bool negative = *at == '-';
    struct decimal decimal;
    const char *end = scan(at + negative, decimal_comma ? ',' : '.', &decimal);
    if (end)
        *number = value_of(decimal) * signs[negative] + 0.0; /* never -0 */
    return end;
}

/* Full-width digits, typographic minus signs and no-break spaces become ASCII, and every currency sign a dollar. */
static bool to_ascii(struct tm_cell cell, char *ascii)
{
    size_t length = 0;
    while (length < cell.length && (unsigned char)cell.text[length] < 0x80)
        length++;
    if (length == cell.length) {
        memcpy(ascii, cell.text, length + 1);
        return true;
    }
    utf8proc_int32_t points[MAX_NUMBER_BYTES];
    const utf8proc_ssize_t count =
        utf8proc_decompose((const utf8proc_uint8_t *)cell.text, (utf8proc_ssize_t)cell.length, points, MAX_NUMBER_BYTES,
                           UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_LUMP);
    if (count < 0 || count >= MAX_NUMBER_BYTES)
        return false;
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        if (utf8proc_category(points[i]) == UTF8PROC_CATEGORY_SC)
            points[i] = '$';
        if (points[i] >= 0x80)
            return false;
        ascii[i] = (char)points[i];
    }
    ascii[count] = '\0';
    return true;
}

static bool take(const char **at, char wanted)
{
    const bool found = **at == wanted;
    *at += found;
    return found;
}

static size_t copy_digits(const char **from, char **to)
{
    size_t count = 0;
    for (; tm_is_digit(**from); count++)
        *(*to)++ = *(*from)++;
    return count;
}

/* Copies digits, point and exponent in strtod's spelling. Thousands must come in threes, after a lead that is not 0. */
static bool copy_magnitude(const char **from, char *to, bool decimal_comma)
{
    const bool leading_zero = **from == '0';
    size_t digits = copy_digits(from, &to);
    const char group = **from;
    const bool is_group = group == (decimal_comma ? '.' : ',') || group == ' ' || group == '\'';
    if (is_group && digits >= 1 && digits <= 3 && !leading_zero)
        while (tm_is_digit((*from)[**from == group]) && take(from, group))
            if (copy_digits(from, &to) != 3)
                return false;
    if (take(from, decimal_comma ? ',' : '.')) {
        *to++ = '.';
        digits += copy_digits(from, &to);
    }
    if (take(from, 'e') || take(from, 'E')) {
        *to++ = 'e';
        if (**from == '-' || **from == '+')
            *to++ = *(*from)++;
        if (copy_digits(from, &to) == 0)
            return false;
    }
    *to = '\0';
    return digits > 0;
}

static bool read_dressed(const char *at, bool decimal_comma, double *number)
{
    const bool bracket = take(&at, '(');
    bool minus = take(&at, '-');
    if (!minus)
        take(&at, '+');
    if (take(&at, '$')) {
        take(&at, ' ');
        minus = minus || take(&at, '-');
    }
    if (!tm_is_digit(*at) && (strcasecmp(at, "inf") == 0 || strcasecmp(at, "infinity") == 0)) {
        *number = minus ? -INFINITY : INFINITY;
        return true;
    }
    char magnitude[MAX_NUMBER_BYTES];
    if (!copy_magnitude(&at, magnitude, decimal_comma))
        return false;
    minus = minus || take(&at, '-');
    take(&at, ' ');
    const bool percent = take(&at, '%');
    take(&at, '$');
    if (bracket != take(&at, ')') || *at)
        return false;
    const double value = strtod(magnitude, NULL) / (percent ? 100 : 1);
    *number = minus || bracket ? 0 - value : value;
    return true;
}

/* Kept out of line, so that the common case does not pay for its stack frame. */
__attribute__((noinline)) static bool read_unusual(struct tm_cell cell, bool decimal_comma, double *number)
{
    char ascii[MAX_NUMBER_BYTES];
    return to_ascii(cell, ascii) && read_dressed(ascii, decimal_comma, number);
}

bool tm_cell_number(struct tm_cell cell, bool decimal_comma, double *number)
{
    if (!cell.text) {
        *number = cell.number;
        return true;
    }
    double plain;
    const char *end = tm_read_decimal(cell.text, decimal_comma, &plain);
    if (end && !*end) {
        *number = plain;
        return true;
    }
    const char letter = (char)(cell.text[0] | 0x20);
    if (cell.length >= MAX_NUMBER_BYTES || (letter >= 'a' && letter <= 'z' && letter != 'i'))
        return false;
    return read_unusual(cell, decimal_comma, number);
}

static const char *find_currency(const char *at)
{
    /* The most traded. */
    static const char codes[][4] = {"AED", "ARS", "AUD", "BDT", "BGN", "BRL", "CAD", "CHF", "CLP", "CNY", "COP", "CZK",
                                    "DKK", "EGP", "EUR", "GBP", "HKD", "HUF", "IDR", "ILS", "INR", "ISK", "JPY", "KES",
                                    "KRW", "MXN", "MYR", "NGN", "NOK", "NZD", "PHP", "PKR", "PLN", "QAR", "RMB", "RON",
                                    "RSD", "RUB", "SAR", "SEK", "SGD", "THB", "TRY", "TWD", "UAH", "USD", "VND", "ZAR"};
    for (size_t i = 0; *at >= 'A' && *at <= 'Z' && i < sizeof codes / sizeof *codes; i++)
        if (memcmp(at, codes[i], 3) == 0)
            return codes[i];
    return NULL;
}

static const char *read_money(struct tm_cell cell, bool decimal_comma, double *number)
{
    char text[MAX_NUMBER_BYTES];
    if (cell.length < 4 || cell.length >= sizeof text)
        return NULL;
    const char *before = find_currency(cell.text), *code = before ? before : find_currency(cell.text + cell.length - 3);
    if (!code || !to_ascii(cell, text) || (before && text[3] != ' '))
        return NULL;
    if (!before)
        text[strlen(text) - 3] = '\0';
    return read_dressed(text + (before ? 4 : 0), decimal_comma, number) && isfinite(*number) ? code : NULL;
}

/* Digits, perhaps with a fraction. */
static bool take_decimal(const char **at, double *number)
{
    char text[TM_NUMBER_TEXT_BYTES] = "";
    const size_t length = strspn(*at, "0123456789.");
    if (length == 0 || length >= sizeof text)
        return false;
    const struct tm_cell cell = {.text = memcpy(text, *at, length), .length = length};
    *at += length;
    return tm_cell_number(cell, false, number);
}

/* H:MM:SS, to the end of the text. */
static bool read_clock(const char *at, double *seconds)
{
    double parts[3];
    const bool minus = take(&at, '-');
    for (int i = 0; i < 3; i++)
        if ((i > 0 && !take(&at, ':')) || !take_decimal(&at, &parts[i]) || (i > 0 && parts[i] >= 60))
            return false;
    *seconds = (minus ? -1 : 1) * (parts[0] * 3600 + parts[1] * 60 + parts[2]);
    return !*at;
}

/* It must have a time, since P2D may be a code. Months and years have no one length. */
static bool read_iso_duration(const char *at, double *seconds)
{
    static const struct {
        char letter;
        double seconds;
    } units[] = {{'W', 7 * DAY}, {'D', DAY}, {'T', 0}, {'H', 3600}, {'M', 60}, {'S', 1}};
    *seconds = 0;
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        const char *after = at;
        double count;
        if (units[i].letter == 'T') {
            if (!take(&at, 'T') || !*at)
                return false;
        } else if (take_decimal(&after, &count) && take(&after, units[i].letter)) {
            *seconds += count * units[i].seconds;
            at = after;
        }
    }
    return !*at;
}

static bool read_duration(const char *at, double *seconds)
{
    if (take(&at, 'P'))
        return read_iso_duration(at, seconds);
    if (read_clock(at, seconds))
        return *seconds >= DAY || *seconds < 0; /* else it may be a time of day */
    double days, rest = 0;
    const bool minus = take(&at, '-');
    if (!take_decimal(&at, &days) || strncmp(at, " day", 4) != 0)
        return false;
    at += 4;
    take(&at, 's');
    if (*at && !read_clock(at + strspn(at, ", +"), &rest))
        return false;
    *seconds = (minus ? -days : days) * DAY + rest;
    return true;
}

const char *tm_cell_measure(struct tm_cell cell, bool decimal_comma, double *number)
{
    if (!cell.text)
        return NULL;
    return read_duration(cell.text, number) ? "s" : read_money(cell, decimal_comma, number);
}

bool tm_cell_amount(struct tm_cell cell, bool decimal_comma, double *number)
{
    if (tm_cell_number(cell, decimal_comma, number) || tm_cell_measure(cell, decimal_comma, number) ||
        read_clock(cell.text, number))
        return true;
    *number = strcasecmp(cell.text, "true") == 0;
    return *number == 1 || strcasecmp(cell.text, "false") == 0;
}

struct tm_cell tm_cell_spelled(struct tm_cell cell, char spelling[TM_NUMBER_TEXT_BYTES])
{
    if (cell.text)
        return cell;
    if (cell.number >= 0 && cell.number <= 9 && cell.number == (int)cell.number) {
        spelling[0] = (char)('0' + (int)cell.number);
        spelling[1] = '\0';
    } else {
        for (int digits = EXACT_DIGITS; digits <= 17; digits++) {
            snprintf(spelling, TM_NUMBER_TEXT_BYTES, "%.*g", digits, cell.number);
            if (strtod(spelling, NULL) == cell.number)
                break;
        }
    }
    return (struct tm_cell){.text = spelling, .length = strlen(spelling)};
}
