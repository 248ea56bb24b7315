#include "base/address.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <string.h>

static struct in6_addr mapped(struct in_addr v4)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), v4.s_addr}};
}

int address_parse(const char *text, struct in6_addr *address)
{
    struct in_addr v4;

    if (inet_pton(AF_INET, text, &v4) == 1)
        *address = mapped(v4);
    else if (inet_pton(AF_INET6, text, address) != 1)
        return fail("\"%s\" is not an IP address", text);
    return 0;
}

const char *address_text(const struct in6_addr *address, char out[ADDRESS_TEXT_SIZE])
{
    if (address_is_v4(address))
        return inet_ntop(AF_INET, &address->s6_addr32[3], out, ADDRESS_TEXT_SIZE);
    return inet_ntop(AF_INET6, address, out, ADDRESS_TEXT_SIZE);
}

bool address_equal(const struct in6_addr *a, const struct in6_addr *b)
{
    return IN6_ARE_ADDR_EQUAL(a, b);
}

bool address_is_v4(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address);
}

bool address_is_any(const struct in6_addr *address)
{
    return address_is_v4(address) ? !address->s6_addr32[3] : IN6_IS_ADDR_UNSPECIFIED(address);
}

bool address_is_loopback(const struct in6_addr *address)
{
    return address_is_v4(address) ? address->s6_addr[12] == 127 : IN6_IS_ADDR_LOOPBACK(address);
}

int host_port_split(const char *text, char host[HOST_SIZE], uint16_t *port)
{
    const char *colon = strrchr(text, ':');
    long number;

    if (!colon || colon == text || text_to_number(colon + 1, 0, UINT16_MAX, &number) < 0)
        return fail("\"%s\" is not ADDRESS:PORT. Write it like 10.0.0.1:7440 or [fd00::1]:7440",
                    text);
    int length = (int)(colon - text);
    int bracket = text[0] == '[' && colon[-1] == ']';

    *port = (uint16_t)number;
    return text_into(host, HOST_SIZE, "%.*s", length - 2 * bracket, text + bracket);
}

int endpoint_resolve(const char *text, struct endpoint *endpoint)
{
    char host[HOST_SIZE];
    uint16_t port;
    struct addrinfo *found;

    TRY(host_port_split(text, host, &port));
    int result = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);

    if (result)
        return fail("looking up %s: %s", host, gai_strerror(result));
    *endpoint = endpoint_from_socket_address(found->ai_addr);
    endpoint->port = port;
    freeaddrinfo(found);
    return 0;
}

const char *endpoint_text(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE])
{
    char address[ADDRESS_TEXT_SIZE];

    snprintf(out, ENDPOINT_TEXT_SIZE, address_is_v4(&endpoint->address) ? "%s:%u" : "[%s]:%u",
             address_text(&endpoint->address, address), endpoint->port);
    return out;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && address_equal(&a->address, &b->address);
}

struct endpoint endpoint_from_socket_address(const struct sockaddr *address)
{
    const struct sockaddr_in *v4 = (const void *)address;
    const struct sockaddr_in6 *v6 = (const void *)address;

    if (address->sa_family == AF_INET)
        return (struct endpoint){mapped(v4->sin_addr), ntohs(v4->sin_port)};
    if (address->sa_family == AF_INET6)
        return (struct endpoint){v6->sin6_addr, ntohs(v6->sin6_port)};
    return (struct endpoint){0};
}

socklen_t endpoint_to_socket_address(const struct endpoint *endpoint, union socket_address *out)
{
    if (address_is_v4(&endpoint->address)) {
        out->v4 = (struct sockaddr_in){.sin_family = AF_INET,
                                       .sin_port = htons(endpoint->port),
                                       .sin_addr = {endpoint->address.s6_addr32[3]}};
        return sizeof(out->v4);
    }
    out->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6,
                                    .sin6_port = htons(endpoint->port),
                                    .sin6_addr = endpoint->address};
    return sizeof(out->v6);
}

struct endpoint endpoint_local(int fd)
{
    union socket_address address = {.v6 = {0}};

    getsockname(fd, &address.any, &(socklen_t){sizeof(address)});
    return endpoint_from_socket_address(&address.any);
}

struct endpoint endpoint_remote(int fd)
{
    union socket_address address = {.v6 = {0}};

    getpeername(fd, &address.any, &(socklen_t){sizeof(address)});
    return endpoint_from_socket_address(&address.any);
}
