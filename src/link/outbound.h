/*
 * The job's connections to other nodes. The filter holds the job's SYN and announces a dial; the
 * link asks the far node and writes the answer; only then does the SYN reach the link's listener.
 */
#pragma once

#include "base/message.h"
#include "link/link.h"

/* Needs root and the filter's descriptors. Returns the port to which the filter must redirect. */
MUST_CHECK int outbound_start(const struct link *link, struct message *setup);

/* Takes in connections that the job completed before it ended, and drops the rest. */
void outbound_finish(void);
