/*
 * Abstract Unix sockets belong to a network namespace, and the job shares the host's. So a thread
 * in an empty namespace makes each of the job's Unix sockets for it. The job's own abstract names
 * work, and neither side sees the other's.
 */
#pragma once

#include "base/error.h"

/* Needs CAP_SYS_ADMIN in the current user namespace, and must precede the seccomp filter. */
MUST_CHECK int unix_sockets_prepare(void);

/* Starts answering the filter's requests. */
void unix_sockets_serve(int seccomp_listener);
