/*
 * The quick way through a large table. Lines are read ahead by the block, and threads turn the plain ones into records:
 * those with exactly the table's cells, two or more of them filled, and quoted by the book if at all. Decimals in the
 * reader's `numeric` columns are read on the way. Every other line is left to the splitter, which would give the same
 * cells for these too.
 */
#ifndef TM_LIB_READ_PLAIN_ROWS_H
#define TM_LIB_READ_PLAIN_ROWS_H

#include "worker/lib/read/reader.h"
#include "worker/lib/read/splitter.h"

struct tm_plain_rows;

/* Whether a file that is written so can have plain rows. */
bool tm_plain_rows_suit(const struct tm_reader *reader, struct tm_syntax syntax);

/* For the reader's lines, from where they stand. They must not be rewound while it lives. NULL without memory. */
struct tm_plain_rows *tm_plain_rows_new(struct tm_reader *reader, struct tm_syntax syntax);
void tm_plain_rows_free(struct tm_plain_rows *rows);

/* Makes the next line the reader's record, or answers TM_NEXT_END if it is not plain. The line stays unread. */
enum tm_next tm_plain_rows_peek(struct tm_plain_rows *rows);

/* Reads past the line that was found. */
void tm_plain_rows_accept(struct tm_plain_rows *rows);

#endif
