/* The nodes of a job, as the authority describes them. */
#pragma once

#include "base/address.h"
#include "base/text.h"

#include <jansson.h>

#define JOB_MAX_NODES 4096
#define NODE_MAX_ADDRESSES 64

struct member {
    char node[NAME_SIZE];
    char hostname[HOST_SIZE];
    uint16_t gate_port;
    size_t address_count;
    struct in6_addr *addresses; /* the first is the one that its names resolve to */
};

struct members {
    struct member *all;
    size_t count;
    const struct member *self;
};

/* Host names end up in /etc/hosts, so each label is held to the rule for names. */
MUST_CHECK int hostname_check(const char *hostname);

/* Reads and checks {"node", "hostname", "gate_port", "addresses"}. */
MUST_CHECK int member_read(const json_t *description, struct member *member);
void member_release(struct member *member);
bool member_has(const struct member *member, const struct in6_addr *address);

MUST_CHECK int members_read(const json_t *descriptions, const char *self, struct members *members);
void members_release(struct members *members);
#define OWNED_MEMBERS __attribute__((cleanup(members_release))) struct members

const struct member *members_named(const struct members *members, const char *node);

/*
 * Who answers at an address. Hosts often repeat one, such as a container bridge's: it is ours if
 * we have it, and otherwise nobody's.
 */
const struct member *members_at(const struct members *members, const struct in6_addr *address);
