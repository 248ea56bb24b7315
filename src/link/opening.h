/* A connection between its first packet and its becoming a stream, in either direction. */
#pragma once

#include "link/handshake.h"
#include "link/link.h"

#define MAX_OPENINGS 1024

struct opening;

/* Returns 0 once it has called opening_wait() or ended the opening; a failure ends it too. */
typedef int opening_step(struct opening *opening);

struct openings {
    const struct link *link;
    struct opening *oldest;
    size_t count;
    opening_step *after_handshake;
    void (*on_failure)(struct opening *opening);
};

struct opening {
    struct openings *list;
    struct opening *prev, *next;

    int job, wire;
    int job_error; /* taken from the socket, and so owed to the stream */
    SSL *tls;
    struct records records;
    struct endpoint to;
    struct flow flow;
    struct identity peer;

    opening_step *step;
    struct event *ready, *expiry;

    /* Outbound only. */
    uint32_t ticket;
    struct endpoint from;
    double began;
};

struct opening *opening_new(struct openings *list, bool inbound);
void opening_free(struct opening *opening);

/* Reports error_message() as the reason, and frees the opening. */
void opening_fail(struct opening *opening);

void opening_run(struct opening *opening, opening_step *step);
MUST_CHECK int opening_wait(struct opening *opening, int fd, int event, opening_step *step);
MUST_CHECK int opening_expire_after(struct opening *opening, double seconds);

/* A step, which ends by taking the list's after_handshake. */
MUST_CHECK int opening_shake_hands(struct opening *opening);

/* The default policy: the peer is this same job, on one of its other nodes. */
const struct member *opening_judge_peer(struct opening *opening);

/* Hands the connection to a worker and frees the opening. */
void opening_complete(struct opening *opening);
