/*
 * A worker parses its user's files under the service's account, so it first gives up all that it does not need: what
 * goes wrong in a parser must not reach the state folder, other users' files or tmd's socket.
 */
#ifndef TM_WORKER_CONFINE_H
#define TM_WORKER_CONFINE_H

#include <stdbool.h>

/*
 * Call before the first thread starts: Landlock binds only the caller and the threads that it starts later. Returns
 * NULL, or the name of the step that failed, with errno set. A kernel without Landlock or seccomp is no failure.
 */
const char *confine(bool gpu);

#endif
