/* The files that let a job look up users, groups and its members with no host daemon or DNS. */
#pragma once

#include "cell/members.h"
#include "cell/user.h"

#include <stdio.h>

/* Whether the job gets its own version of this host file. */
bool etc_files_replace(const char *path);

struct etc_files {
    FILE *host_hosts;
    FILE *hosts; /* empty until the members are known */
};

/* Call it while the host's name services are still in reach. */
MUST_CHECK int etc_files_write(int folder, const struct user *user, struct etc_files *files);

/* Closes the files. */
MUST_CHECK int etc_files_add_members(struct etc_files *files, const struct members *members);
