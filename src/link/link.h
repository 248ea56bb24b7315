/*
 * The link: a cell's unprivileged process, which holds the job's key and carries its connections.
 * The main thread shakes hands; workers.c moves the data.
 */
#pragma once

#include "cell/flow.h"
#include "cell/members.h"
#include "identity/spiffe.h"
#include "link/aead.h"

struct link {
    struct identity identity;
    struct members members;
    SSL_CTX *tls; /* replaced at each renewal; connections keep the one they began with */
    const struct aead_engine *engine;
    uint64_t key_limit;
};

int link_main(void);

/* Safe from any thread. */
void link_report(const struct flow *flow);
