#include "cli/relay.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

struct relay {
    int from, to;
    bool shuts;
};

static void relay_free(struct relay *relay)
{
    fd_close(&relay->from);
    fd_close(&relay->to);
    free(relay);
}

static void *copy(void *context)
{
    struct relay *relay = context;
    char buffer[65536];

    for (;;) {
        ssize_t size = read(relay->from, buffer, sizeof(buffer));

        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            poll(&(struct pollfd){.fd = relay->from, .events = POLLIN}, 1, -1);
        else if (size <= 0 || fd_write_all(relay->to, buffer, (size_t)size) < 0)
            break;
    }
    if (relay->shuts)
        shutdown(relay->to, SHUT_WR);
    relay_free(relay);
    return NULL;
}

static int start(int from, int to, bool shuts, pthread_t *thread)
{
    struct relay *relay = malloc(sizeof(*relay));
    pthread_t started;

    if (!relay)
        return fail_memory();
    *relay = (struct relay){fcntl(from, F_DUPFD_CLOEXEC, 0), fcntl(to, F_DUPFD_CLOEXEC, 0), shuts};
    if (relay->from < 0 || relay->to < 0 || (errno = pthread_create(&started, NULL, copy, relay))) {
        error_set_errno("starting a relay");
        relay_free(relay);
        return -1;
    }
    if (thread)
        *thread = started;
    else
        pthread_detach(started);
    return 0;
}

int relay_start(int from, int to, pthread_t *thread)
{
    return start(from, to, false, thread);
}

int relay_start_half(int from, int to)
{
    return start(from, to, true, NULL);
}
