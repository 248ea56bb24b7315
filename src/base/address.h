/* One form for both IP families: IPv4 addresses are held v4-mapped. */
#pragma once

#include "base/error.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

struct endpoint {
    struct in6_addr address;
    uint16_t port; /* host order */
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

#define ADDRESS_TEXT_SIZE INET6_ADDRSTRLEN
#define ENDPOINT_TEXT_SIZE (ADDRESS_TEXT_SIZE + sizeof("[]:65535"))

MUST_CHECK int address_parse(const char *text, struct in6_addr *address);
const char *address_text(const struct in6_addr *address, char out[ADDRESS_TEXT_SIZE]);
bool address_equal(const struct in6_addr *a, const struct in6_addr *b);
bool address_is_v4(const struct in6_addr *address);
bool address_is_any(const struct in6_addr *address);
bool address_is_loopback(const struct in6_addr *address);

/* Splits "HOST:PORT" or "[V6]:PORT". */
#define HOST_SIZE 256
MUST_CHECK int host_port_split(const char *text, char host[HOST_SIZE], uint16_t *port);

/* The first address of "HOST:PORT". Blocks while a name is looked up. */
MUST_CHECK int endpoint_resolve(const char *text, struct endpoint *endpoint);

const char *endpoint_text(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE]);
bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);
struct endpoint endpoint_from_socket_address(const struct sockaddr *address);
socklen_t endpoint_to_socket_address(const struct endpoint *endpoint, union socket_address *out);

/* The two ends of a socket; all zeros where there is none. */
struct endpoint endpoint_local(int fd);
struct endpoint endpoint_remote(int fd);
