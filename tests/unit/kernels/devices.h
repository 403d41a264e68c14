/* Lets one test program run on either engine: `PROGRAM cpu` or `PROGRAM gpu`. */
#ifndef TM_TESTS_DEVICES_H
#define TM_TESTS_DEVICES_H

#include "kernels/engine.h"

/* The device that the first argument names. Exits with 77, for "skipped", if it is the GPU and there is none. */
enum tm_device device_from_arguments(int argc, char **argv);

/* An engine, or the end of the test program. */
struct tm_engine *must_open(enum tm_device device, unsigned threads, const struct tm_machine *machine);

#endif
