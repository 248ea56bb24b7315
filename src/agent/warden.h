/*
 * The warden: a node's last process. It keeps the gate running, sweeps up cells whose keeper was
 * killed, and removes the node's cgroup once neither an agent nor a keeper holds it.
 */
#pragma once

#include "agent/agent.h"

/* Starts one unless one runs. */
MUST_CHECK int warden_ensure(const struct agent *agent);

int warden_main(void);
