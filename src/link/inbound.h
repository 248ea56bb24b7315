/* Connections that the gate passes to the link: authenticate, dial the job, answer. */
#pragma once

#include "link/link.h"

/* Takes over `wire`, whose ClientHello is still unread. */
void inbound_accept(const struct link *link, int wire);

void inbound_cancel_all(void);
