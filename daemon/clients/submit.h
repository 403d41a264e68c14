/* The requests that make jobs. Neither is answered before the job is safe on disk. */
#ifndef TM_DAEMON_SUBMIT_H
#define TM_DAEMON_SUBMIT_H

#include "daemon/clients/requests.h"

request_handler serve_submit, serve_retry;

#endif
