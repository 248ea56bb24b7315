/* Connections from agents. A stranger may only enrol; a node may ask what is on the menu. */
#pragma once

#include "authority/authority.h"
#include "base/channel.h"

struct peer {
    struct peer *prev, *next;
    const struct authority *authority;
    struct channel *channel;
    struct event *expiry;
    bool dismissed;
    char node[NAME_SIZE]; /* empty for a stranger */
    json_t *namespaces;   /* NULL for the agent of this process, which may run any */
    struct seat *seats;   /* its places in jobs that are still forming */
};

/* Both take over the descriptor. */
MUST_CHECK int peers_listen(const struct authority *authority, int listener);
MUST_CHECK int peers_add_local(const struct authority *authority, int fd, const char *node);

struct peer *peers_find(const char *node);
void peers_disconnect(const char *node);
