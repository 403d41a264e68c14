/* Shows the scheduler the world as it stands, and carries out what it decides. */
#ifndef TM_DAEMON_DISPATCH_H
#define TM_DAEMON_DISPATCH_H

#include "daemon/service.h"

void dispatch(struct service *service);

/* Whether a job that has just planned could ever run. May narrow an `auto` job to the devices that it fits. */
bool dispatch_admit(struct service *service, struct job *job, struct refusal *why);

/* Fills one offer for each device. */
void dispatch_offers(const struct service *service, struct offer offers[MAX_DEVICES]);

#endif
