/* The choices that the CPU engine makes for speed, laid open so that tests and benchmarks can take every one. */
#ifndef TM_KERNELS_CPU_CPU_H
#define TM_KERNELS_CPU_CPU_H

#include "kernels/engine.h"

/* Names the instruction path that engines open with. Unset, they take the fastest that the processor has. */
#define TM_CPU_PATH_VARIABLE "TM_CPU_PATH"

/* The n-th path that this processor can run, fastest first, or NULL: "avx512", "avx2", "portable". */
const char *tm_cpu_path_name(unsigned n);

/* Makes a CPU engine share out work among all its threads, however little there is. */
void tm_cpu_share_everything(struct tm_engine *engine);

#endif
