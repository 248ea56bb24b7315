/* Finding the agent and the authority of this machine. */
#pragma once

#include "base/message.h"

/* $BULKHEAD_DIR or its default. */
const char *state_folder(void);

bool node_has_joined(void);
bool authority_is_here(void);

/*
 * Each consumes `request` and receives the first reply, failing if that is an error. ask_agent()
 * returns the connection, and embeds an agent where root has none.
 */
MUST_CHECK int ask_agent(json_t *request, struct message *reply);
MUST_CHECK int ask_authority(json_t *request, struct message *reply);

/* The authority if this user can open its socket, since it knows every node. Else the agent. */
MUST_CHECK int ask_about_jobs(json_t *request, struct message *reply);
