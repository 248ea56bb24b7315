#pragma once

#include "agent/agent.h"
#include "cell/user.h"

/*
 * Checks what a local user asks to run, and returns the "setup" message for its keeper. Who the
 * job runs as and belongs to comes from `caller`, which is the kernel's word, never the request's.
 */
json_t *run_request_to_setup(const struct agent *agent, const json_t *request,
                             const struct user *caller);
