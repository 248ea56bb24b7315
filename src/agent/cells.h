/* The agent's side of each cell: it starts or adopts the keeper and relays to the authority. */
#pragma once

#include "agent/agent.h"
#include "cell/user.h"

/* Adopts the keepers that an earlier agent left. */
MUST_CHECK int cells_start(const struct agent *started);

/* From here on the keeper answers the client. */
MUST_CHECK int cells_create(const json_t *request, const struct user *caller, int client);

/* Opens a session in a running job that the caller owns, and returns the client's end. */
MUST_CHECK int cells_enter(const json_t *request, const struct user *caller);

void cells_hear_authority(json_t *body);

/* Tells a newly reached authority all that it may have missed. */
void cells_catch_up(void);

void cells_tick(void);
size_t cells_count(void);
