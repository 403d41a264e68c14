/* A prepared set while it is being made. */
#ifndef TM_WORKER_DATA_PACKING_H
#define TM_WORKER_DATA_PACKING_H

#include "worker/data/buffer.h"
#include "worker/data/encoder.h"

enum tm_share { TM_SHARE_TRAIN, TM_SHARE_VALIDATION, TM_SHARE_TEST, TM_SHARES };

struct tm_packing {
    struct {
        uint32_t count;
        struct tm_buffer inputs;
        struct tm_buffer targets; /* words, or doubles for regression; empty without labels */
    } shares[TM_SHARES];
    struct tm_buffer kept_offsets, kept_text;
};

/* `document` holds "encoder", "fitted", "validation_share", "warnings", "reading" and "kept". */
bool tm_packing_write(const struct tm_packing *packing, const json_t *document, int fd, struct tm_data_error *error);

static inline uint32_t tm_encoder_words(const struct tm_encoder *encoder)
{
    return (encoder->height * encoder->width * encoder->channels + 31) / 32;
}

#endif
