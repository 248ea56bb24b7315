#pragma once

#include "agent/agent.h"

/*
 * This node as a member of a job: {"hostname", "gate_port", "addresses"}. `preferred` is listed
 * first unless the host's own name resolves to another of its addresses.
 */
json_t *host_describe(const struct agent *agent, const struct in6_addr *preferred);

/* Looks up the host's own name, which may wait for DNS, so it is done once. */
void host_learn_name(void);
