/* What the writer and the reader of an encoder's JSON share. */
#ifndef TM_WORKER_DATA_ENCODER_JSON_H
#define TM_WORKER_DATA_ENCODER_JSON_H

#include "worker/data/encoder.h"

enum { TM_ENCODER_VERSION = 1 };

extern const char *const tm_grid_method_names[TM_GRID_ADAPTIVE + 1];
extern const char *const tm_date_order_names[TM_MONTH_FIRST + 1];

#endif
