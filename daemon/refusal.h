/* Why a request or a job cannot go on, as a client will hear it. */
#ifndef TM_DAEMON_REFUSAL_H
#define TM_DAEMON_REFUSAL_H

#include "proto/tmd.pb-c.h"

#include <stdbool.h>

struct refusal {
    Tm__Error__Code code;
    char message[2048];
};

struct refusal make_refusal(Tm__Error__Code code, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define REFUSAL(code, ...) make_refusal(TM__ERROR__CODE__##code, __VA_ARGS__)

/* For checks: `return REFUSED(why, LIMIT, "...")` fills *why and returns false. */
#define REFUSED(why, code, ...) (*(why) = REFUSAL(code, __VA_ARGS__), false)

#endif
