/* The authority: the cluster's one service. It admits nodes, forms jobs and issues identities. */
#pragma once

#include "authority/store.h"
#include "identity/issuer.h"
#include "identity/token.h"

#define AUTHORITY_SOCKET "authority.sock"
#define DEFAULT_TRUST_DOMAIN "bulkhead.internal"
#define DEFAULT_SVID_LIFETIME 3600

struct authority_options {
    const char *state_folder;
    const char *listen; /* NULL to serve only an agent in this process */
    const char *advertise;
    const char *trust_domain;
    long svid_lifetime;
};

struct authority {
    struct authority_options options;
    int state, lock;
    struct store *store;
    struct issuer issuer;
    char *root; /* the issuer's certificate, as PEM */
    char domain[NAME_SIZE];
    struct token invitation; /* what every token says, but for its secret */
};

/* Starts serving on the event loop. A process has one authority. */
MUST_CHECK int authority_start(const struct authority_options *options);
void authority_stop(void);

/* A stream over which an agent in this process is node `node`, free to run any namespace. */
MUST_CHECK int authority_connect_locally(const char *node);
