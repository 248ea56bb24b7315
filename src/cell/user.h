/* Whom a job runs as. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

struct user {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t group_count;
};

void user_release(struct user *user);
#define OWNED_USER __attribute__((cleanup(user_release))) struct user

/* The process at the other end of a Unix socket, as the kernel saw it connect. */
MUST_CHECK int user_of_peer(int socket, struct user *user);

/* An account by name or number. */
MUST_CHECK int user_named(const char *name, struct user *user);

/* The login name, or the number where there is none. Valid until the next call. */
const char *user_name(uid_t uid);

bool user_in_group(const struct user *user, gid_t group);

json_t *user_to_json(const struct user *user);
MUST_CHECK int user_from_json(const json_t *description, struct user *user);

/* Takes on all of the user's ids. Capabilities stay permitted, for the caller to deal with. */
MUST_CHECK int user_become(const struct user *user);
