/* The socket, and who is let in through it. */
#ifndef TM_DAEMON_LISTENER_H
#define TM_DAEMON_LISTENER_H

#include <sys/queue.h>
#include <uv.h>

struct listener {
    struct service *service;
    uv_pipe_t pipe;
    int first_folder; /* where a relative path to the socket starts */
    LIST_HEAD(, connection) connections;
    unsigned count;
};

/* Returns 0 or a negative errno: -EWOULDBLOCK if another tmd has the socket. */
int listener_bind(struct listener *listener, struct service *service);

/* Lets clients in, and tells whoever started tmd. */
int listener_open(struct listener *listener);

/* Removes the socket. Connections go on. */
void listener_close(struct listener *listener);

/* Closes each connection that has been sent all it was due. */
void listener_hang_up(struct listener *listener);

/* Closes those that have left a frame half sent, or replies unread, for longer than the time-out. */
void listener_drop_stalled(struct listener *listener);

#endif
