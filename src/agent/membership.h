/* A node's place in a cluster: how it joins, and what it keeps so as to come back. */
#pragma once

#include "identity/spiffe.h"
#include "identity/token.h"

#define MEMBERSHIP_FILE "membership.json"

struct membership {
    char node[NAME_SIZE];
    struct token authority; /* with no secret */
    SSL_CTX *tls;
};

/* Reads the saved membership, after joining if `token` is one that has not been used here. */
MUST_CHECK int membership_open(int folder, const char *token, struct membership *membership);

/* A node in no cluster, named after its host. */
MUST_CHECK int membership_alone(struct membership *membership);
