/*
 * Jobs that are waiting for their nodes. These live in memory only: an agent asks again when it
 * reconnects, and nothing has been issued yet.
 */
#pragma once

#include "authority/peers.h"

/* Answers "waiting", and in the end "admitted" or "refused". */
MUST_CHECK int gathering_join(struct peer *peer, const json_t *request);

/* With `cell` NULL, leaves them all. */
void gathering_leave(struct peer *peer, const char *cell);
