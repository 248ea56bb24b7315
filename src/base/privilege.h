/* Giving up root. Capabilities are masks of CAPABILITY() bits, and belong to the calling thread. */
#pragma once

#include "base/error.h"

#include <linux/capability.h>
#include <stdint.h>

#define CAPABILITY(number) (UINT64_C(1) << (number))

uint64_t capabilities_permitted(void);
MUST_CHECK int capabilities_set(uint64_t effective, uint64_t permitted);

/* Drops for good all but `kept`, which survive execve. Being or becoming uid 0 regains nothing. */
MUST_CHECK int capabilities_confine(uint64_t kept);

/* Becomes the user "bulkhead", or "nobody" where there is none, with no capability. */
MUST_CHECK int privilege_drop_to_service(void);

enum service_calls {
    SERVE_OPEN_SOCKETS,
    SERVE_AND_DIAL_TCP,
};

/* From here on any other system call, in any thread, kills the process. */
MUST_CHECK int privilege_limit_calls(enum service_calls calls);
