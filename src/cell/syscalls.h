#pragma once

#include "base/error.h"

/*
 * Installs the job's seccomp filter on the calling thread and all that it starts. Returns the
 * descriptor on which its requests for Unix sockets arrive: see unix_sockets.h.
 */
MUST_CHECK int syscalls_restrict(void);
