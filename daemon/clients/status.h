/* The requests that look at the service and its queue. They are answered from memory. */
#ifndef TM_DAEMON_STATUS_H
#define TM_DAEMON_STATUS_H

#include "daemon/clients/requests.h"

request_handler serve_status, serve_jobs;

#endif
