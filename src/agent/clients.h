/* The agent's socket, which any local user can reach. Each connection makes one request. */
#pragma once

#include "agent/agent.h"

MUST_CHECK int clients_start(const struct agent *agent);

/* Passes on the authority's answer to a client's question. */
void clients_answer(json_t *body);
void clients_authority_lost(void);

size_t clients_count(void);
