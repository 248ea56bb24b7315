#include "base/socket.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>

#define NONBLOCKING_STREAM (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

int socket_set(int fd, int level, int option, int value)
{
    if (setsockopt(fd, level, option, &value, sizeof(value)) < 0)
        return fail_errno("setting socket option %d", option);
    return 0;
}

int socket_error(int fd)
{
    int error = 0;

    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)}) < 0)
        return errno;
    return error;
}

int tcp_socket(const struct in6_addr *peer)
{
    int fd = socket(address_is_v4(peer) ? AF_INET : AF_INET6, NONBLOCKING_STREAM, 0);

    return fd < 0 ? fail_errno("making a socket") : fd;
}

int tcp_bind_server(const struct endpoint *at)
{
    char text[ENDPOINT_TEXT_SIZE];
    union socket_address address;
    struct endpoint where = *at;
    OWNED_FD fd = tcp_socket(&where.address);

    if (fd < 0 && errno == EAFNOSUPPORT && address_is_any(&where.address)) {
        TRY(address_parse("0.0.0.0", &where.address));
        fd = tcp_socket(&where.address);
    }
    TRY(fd);
    TRY(socket_set(fd, SOL_SOCKET, SO_REUSEADDR, where.port != 0));
    if (!address_is_v4(&where.address))
        TRY(socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0));
    if (bind(fd, &address.any, endpoint_to_socket_address(&where, &address)) < 0)
        return fail_errno("listening on %s", endpoint_text(&where, text));
    return fd_move(&fd);
}

int tcp_listen(const struct endpoint *at)
{
    OWNED_FD fd = tcp_bind_server(at);

    TRY(fd);
    return listen(fd, SOMAXCONN) < 0 ? fail_errno("listening on port %u", at->port) : fd_move(&fd);
}

int tcp_bind_source(int fd, const struct in6_addr *source)
{
    union socket_address address;

    /* Leaving the port to connect() lets one port serve many destinations. */
    TRY(socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1));
    if (bind(fd, &address.any,
             endpoint_to_socket_address(&(struct endpoint){.address = *source}, &address)) < 0)
        return fail_errno("choosing a source address");
    return 0;
}

int tcp_start_connect(int fd, const struct endpoint *to)
{
    char text[ENDPOINT_TEXT_SIZE];
    union socket_address address;

    if (connect(fd, &address.any, endpoint_to_socket_address(to, &address)) < 0 &&
        errno != EINPROGRESS)
        return fail_errno("connecting to %s", endpoint_text(to, text));
    return 0;
}

int tcp_tune_for_peer(int fd)
{
    TRY(socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1));
    TRY(socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60));
    TRY(socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10));
    TRY(socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, 6));
    return socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void tcp_reset_on_close(int fd, bool reset)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = reset},
               sizeof(struct linger));
}

int route_source(const struct in6_addr *destination, struct in6_addr *source)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket_address(&(struct endpoint){*destination, 9}, &address);
    OWNED_FD fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || connect(fd, &address.any, size) < 0)
        return fail_errno("finding a route");
    *source = endpoint_local(fd).address;
    return 0;
}

static int unix_socket(int folder, const char *name, struct sockaddr_un *address)
{
    char path[FD_PATH_SIZE];

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    TRY(text_into(address->sun_path, sizeof(address->sun_path), "%s/%s", fd_path(folder, path),
                  name));
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    return fd < 0 ? fail_errno("making a socket") : fd;
}

int unix_listen(int folder, const char *name, mode_t mode)
{
    struct sockaddr_un address;
    OWNED_FD fd = unix_socket(folder, name, &address);

    TRY(fd);
    unlinkat(folder, name, 0);
    /* Nobody can connect before listen(), by when the mode is right. */
    if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        fchmodat(folder, name, mode, 0) < 0 || listen(fd, SOMAXCONN) < 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("listening on %s", name);
    return fd_move(&fd);
}

int unix_connect(int folder, const char *name)
{
    struct sockaddr_un address;
    OWNED_FD fd = unix_socket(folder, name, &address);

    TRY(fd);
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return fail_errno("connecting to %s", name);
    return fd_move(&fd);
}

int unix_pair(int *ours, int *theirs)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno("making a socket pair");
    *ours = pair[0];
    *theirs = pair[1];
    return 0;
}
