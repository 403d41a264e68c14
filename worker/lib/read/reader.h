/*
 * Any file as a stream of records, which can start again. A reader holds one record at a time, so its memory does not
 * follow the file's size. Its failures go to the error that it was opened with.
 */
#ifndef TM_LIB_READ_READER_H
#define TM_LIB_READ_READER_H

#include "proto/booleanizers.h"
#include "worker/lib/read/cell.h"
#include "worker/lib/read/lines.h"
#include "worker/lib/read/names.h"
#include "worker/lib/read/warnings.h"

#include <assert.h>
#include <math.h>

/*
 * One of `cells`, `bytes` and `numbers` holds the row. A file's NaN and infinity come as text. Where a row of numbers
 * has some text, that is in `cells`, and a marker stands in its place: a NaN that holds the cell's index.
 */
struct tm_record {
    uint32_t count;
    uint32_t text_count; /* the markers among `numbers` */
    const struct tm_cell *cells;
    const uint8_t *bytes;
    const double *numbers;
    const uint32_t *columns; /* sparse: the column of each number; the others are 0 */
    struct tm_cell label;    /* sparse, or where the reader is `labelled` */
    const char *name;        /* of the file, where each row is one; empty for a lone file */
};

enum tm_form { TM_FORM_CELLS, TM_FORM_ARRAY, TM_FORM_SPARSE };

/* The columns that a model was trained on, which help to find a header and to size a sparse file. */
struct tm_expected {
    uint32_t values;      /* in an example, without its target */
    uint32_t first_index; /* of a LIBSVM file */
    uint32_t columns;     /* of the training table, with its target; 0 for images */
    uint32_t shape[3];    /* the height, width and channels of images, else zeros */
    uint32_t rate;        /* of sound; else 0 */
    uint32_t labels;      /* of a multi-label model; else 0 */
    char *const *label_names;
    bool classifies, named;
    const char *names[]; /* [columns], if `named` */
};

/* What a reader is told besides the file. */
struct tm_reading {
    struct tm_role role;
    bool within; /* the labels are sought in the file of the examples */
    const struct tm_data_options *options;
    const struct tm_expected *expected; /* NULL while there is no model */
    unsigned threads;                   /* that passes over it may use */
    struct tm_warnings *warnings;
    struct tm_error *error;
};

enum { TM_LISTED_REASONS = 4 };

/* The rows that this pass has left out, with the first for each reason. */
struct tm_left_out {
    uint64_t rows;
    uint32_t count;
    struct {
        uint64_t line;
        char why[100];
    } reasons[TM_LISTED_REASONS];
};

struct tm_reader {
    enum tm_form form;
    char format[96]; /* in words */
    uint32_t columns;
    uint32_t height, width, channels; /* of an array of images, whose product is `columns`; else 0 */
    uint32_t rate;                    /* of sound, in samples a second; else 0 */
    enum tm_booleanizer_id calls_for; /* the only one that suits its kind of data; or "auto" */
    uint32_t first_index;             /* sparse */
    struct tm_names names;            /* of a header; tm_reader_names fills in positions where there is none */
    bool files;                       /* each row is an image file, made to fit the wanted shape */
    bool header;
    bool header_guessed; /* nothing but text, so the first row might as well be data */
    bool decimal_comma;
    enum tm_date_order date_order;
    bool labels_within;  /* the same file, read for its labels, holds them */
    bool labelled;       /* each record has a `label` */
    const bool *nominal; /* [columns]: the file says that they are categories; or NULL */
    bool *numeric;       /* [columns]: their spelling is of no use, so a number may come as binary; or NULL */
    struct tm_left_out left_out;

    struct tm_record record;
    uint64_t rows; /* read so far */
    uint64_t line; /* where the record begins, in a text file */

    struct tm_reading reading;
    struct tm_source source;
    struct tm_lines lines;
    const struct tm_format *methods;
    void *state; /* the format's: `state_size` bytes, zero at first */
};

/* Returns NULL on failure. */
struct tm_reader *tm_reader_open(struct tm_input input, const struct tm_reading *reading);
void tm_reader_close(struct tm_reader *reader);
bool tm_reader_rewind(struct tm_reader *reader);
enum tm_next tm_reader_next(struct tm_reader *reader);

/* Reads to the end, so that `rows` counts them all. */
bool tm_reader_finish(struct tm_reader *reader);

/* The header's names, or else "1", "2" and so on. NULL on failure. */
struct tm_names *tm_reader_names(struct tm_reader *reader);

enum { TM_ROWS_TO_JUDGE = 20 }; /* with fewer, a pattern in a column may be chance */

/* Fails with `FILE, line N, column "NAME": ` and the rest. A `line` of 0 and a `column` of TM_NONE are left out. */
bool tm_reader_refuse(const struct tm_reader *reader, uint64_t line, uint32_t column, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* The same words, as a warning. */
void tm_reader_warn(const struct tm_reader *reader, uint64_t line, uint32_t column, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Counts a row that is no example. tm_dataset_each tells of them all in one warning. */
void tm_reader_leave_out(struct tm_reader *reader, uint64_t line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* For a format: names the next column. A name that is blank or taken gets a number. */
bool tm_reader_add_name(struct tm_reader *reader, const char *name);

/* For a format: the next line that is not blank. */
enum tm_next tm_reader_line(struct tm_reader *reader);

/* Reads a cell of the current record, in `column`, with tm_cell_amount, or fails and says why it is no number. */
bool tm_reader_amount(const struct tm_reader *reader, struct tm_cell cell, uint32_t column, double *number);

/* The same, but infinity is refused too. */
bool tm_reader_number(const struct tm_reader *reader, struct tm_cell cell, uint32_t column, double *number);

union tm_marker {
    uint64_t bits;
    double number;
};

static inline double tm_text_marker(uint32_t index)
{
    return (union tm_marker){.bits = UINT64_C(0x7ff8) << 48 | index}.number;
}

static inline struct tm_cell tm_record_cell(const struct tm_record *record, uint32_t place)
{
    assert(record->numbers || record->cells || record->bytes);
    if (!record->numbers)
        return record->cells ? record->cells[place] : (struct tm_cell){.number = record->bytes[place]};
    const union tm_marker value = {.number = record->numbers[place]};
    return isnan(value.number) ? record->cells[(uint32_t)value.bits] : (struct tm_cell){.number = value.number};
}

enum { TM_OPENING_BYTES = 4096 };

/* The first bytes of the source, and then zeros. */
struct tm_opening {
    size_t size;
    char bytes[TM_OPENING_BYTES + 1];
};

/*
 * A format is one file and one row of the table in reader.c. `detect` answers TM_NEXT_FOUND for a file of its own and
 * TM_NEXT_END for any other, and may leave the source and the lines anywhere. `close` is called even if `open` failed.
 */
struct tm_format {
    bool text; /* it reads the reader's `lines` */
    enum tm_next (*detect)(struct tm_reader *reader, const struct tm_opening *opening);
    size_t state_size;
    bool (*open)(struct tm_reader *reader);
    bool (*rewind)(struct tm_reader *reader);
    enum tm_next (*next)(struct tm_reader *reader);
    void (*close)(struct tm_reader *reader);
};

#endif
