/* The agent's connection to the authority. It comes back by itself. */
#pragma once

#include "agent/agent.h"

void uplink_start(const struct agent *started);
void uplink_tick(void);

/* Fails, saying why, while the authority is out of reach. */
MUST_CHECK int uplink_check(void);

/* Consumes `body`. It is lost while the authority is away; each sender catches up on its return. */
void uplink_send(json_t *body);

/* This node's address as the authority sees it. */
struct in6_addr uplink_local_address(void);
