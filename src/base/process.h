/* Starts this program again in one of its helper roles, with nothing inherited but a socket. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

/* Where a helper finds the message socket to its parent. */
#define PARENT_FD 3

struct helper {
    const char *role;
    int cgroup;          /* born here, which unlike a later move waits for no grace period; or -1 */
    uint64_t namespaces; /* CLONE_NEW* flags */
};

/* Returns the process id, and our end of the socket in `socket`. */
MUST_CHECK pid_t helper_start(const struct helper *helper, int *socket);

/* Call it after the last change of user, which clears the request. */
MUST_CHECK int helper_die_with_parent(void);

/* Closes every descriptor above the standard streams but one. */
void close_all_but(int kept);

void raise_open_file_limit(void);

/*
 * Unmaps the pages of code and constants touched so far. They stay in the page cache, where the
 * kernel may now reclaim them, and those that are needed again come back with a minor fault.
 */
void shed_library_pages(void);

/* A wait status as a shell reports it. */
int exit_code_of(int wait_status);
