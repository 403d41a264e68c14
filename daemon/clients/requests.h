/* The one table of what a client may ask, and of who may ask it. */
#ifndef TM_DAEMON_REQUESTS_H
#define TM_DAEMON_REQUESTS_H

#include "daemon/clients/connection.h"

/* `job` is the one that the request names, if it names one; the caller's right to it has been checked. */
typedef void request_handler(struct connection *connection, const Tm__Request *request, struct job *job);

/* Serves connection->request. */
void request_serve(struct connection *connection);

#endif
