/* Asks the kernel whose TCP socket a segment would reach. Needs no privilege. */
#pragma once

#include "base/address.h"

#include <sys/types.h>

struct socket_owner {
    uid_t uid;
    uint64_t cgroup;
};

MUST_CHECK int socket_owner_open(void);

/* With `from` NULL, finds the listener for `to`; otherwise the connected socket. */
MUST_CHECK int socket_owner_find(int netlink, const struct endpoint *to,
                                 const struct endpoint *from, struct socket_owner *owner);
