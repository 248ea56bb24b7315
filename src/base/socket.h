#pragma once

#include "base/address.h"

#include <sys/socket.h>
#include <sys/types.h>

MUST_CHECK int socket_set(int fd, int level, int option, int value);

/* The pending error of a socket, as after a non-blocking connect; 0 for none. */
int socket_error(int fd);

/* Non-blocking TCP. Listening on "::" takes both families, or IPv4 on a kernel without IPv6. */
MUST_CHECK int tcp_socket(const struct in6_addr *peer);
MUST_CHECK int tcp_bind_server(const struct endpoint *at);
MUST_CHECK int tcp_listen(const struct endpoint *at);
MUST_CHECK int tcp_bind_source(int fd, const struct in6_addr *source);
MUST_CHECK int tcp_start_connect(int fd, const struct endpoint *to);

/* Sends small writes at once, and gives up on a silent peer after about two minutes. */
MUST_CHECK int tcp_tune_for_peer(int fd);

/* Whether closing the socket, or this process dying, resets the connection. */
void tcp_reset_on_close(int fd, bool reset);

/* The address this host would send from to reach `destination`. Sends nothing. */
MUST_CHECK int route_source(const struct in6_addr *destination, struct in6_addr *source);

/* Unix packet sockets, named relative to a held folder so that no path is too long. */
MUST_CHECK int unix_listen(int folder, const char *name, mode_t mode);
MUST_CHECK int unix_connect(int folder, const char *name);
MUST_CHECK int unix_pair(int *ours, int *theirs);
