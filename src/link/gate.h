/*
 * The gate: a node's one open port. It reads no more of a connection than the server name, and
 * passes the socket to the link of the cell that listens there. It holds no key.
 */
#pragma once

#include "base/error.h"

#define GATE_SOCKET "gate.sock"
#define GATE_DEFAULT_PORT 7441

/* Attaches the programs that keep sockets made in the gate's cgroup from dialling. */
MUST_CHECK int gate_guard(int cgroup);

int gate_main(void);
