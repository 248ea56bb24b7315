#include "base/message.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* A longer text goes in a sealed memory file, sent last, and the packet holds only this mark. */
#define PACKET_SIZE 32768
#define IN_FILE "@"
#define SEALS (F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW)

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

void message_release(struct message *message)
{
    json_decref(MOVE(message->body));
    while (message->fd_count)
        fd_close(&message->fds[--message->fd_count]);
}

json_t *message_from_error(void)
{
    return MESSAGE("error", "s:o", "reason", json_printable(error_message()));
}

char *message_encode(json_t *body)
{
    OWNED(json_t) *owned = body;
    char *text = NULL;

    if (json_put(owned, "version", json_integer(MESSAGE_VERSION)) < 0 ||
        !(text = json_dumps(owned, JSON_COMPACT)))
        error_set("cannot encode a message");
    return text;
}

json_t *message_decode(const char *text, size_t size)
{
    json_error_t problem;
    OWNED(json_t) *body = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);

    if (!body)
        error_set("malformed message: %s", problem.text);
    else if (json_whole(body, "version") != MESSAGE_VERSION)
        error_set("a message has version %lld and this bulkhead speaks %d. Run the same release "
                  "on both sides",
                  json_whole(body, "version"), MESSAGE_VERSION);
    else
        return MOVE(body);
    return NULL;
}

bool message_is(const json_t *body, const char *op)
{
    return text_equal(json_text(body, "op"), op);
}

int message_check(const json_t *body, const char *op)
{
    if (message_is(body, op))
        return 0;
    if (message_is(body, "error"))
        return fail("%s", json_text(body, "reason"));
    return fail("expected \"%s\" and received \"%s\"", op, json_text(body, "op"));
}

static int send_packet(int socket, const char *text, const int *fds, size_t fd_count)
{
    union control control = {0};
    struct iovec data = {(void *)text, strlen(text)};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};

    if (fd_count) {
        control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(fd_count * sizeof(int)),
                                          .cmsg_level = SOL_SOCKET,
                                          .cmsg_type = SCM_RIGHTS};
        memcpy(control.space + CMSG_LEN(0), fds, fd_count * sizeof(int));
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0)
        return fail_errno("sending a message");
    return 0;
}

int message_send_fds(int socket, json_t *body, const int *fds, size_t fd_count)
{
    OWNED_MEMORY char *text = message_encode(body);
    int all[MESSAGE_MAX_FDS];

    if (!text)
        return -1;
    size_t size = strlen(text);

    if (fd_count >= MESSAGE_MAX_FDS || size > MESSAGE_MAX_SIZE)
        return fail("a message is limited to %d bytes and %d open files", MESSAGE_MAX_SIZE,
                    MESSAGE_MAX_FDS - 1);
    if (size <= PACKET_SIZE)
        return send_packet(socket, text, fds, fd_count);

    OWNED_FD file = memfd_create("message", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (file < 0 || fd_write_all(file, text, size) < 0 || fcntl(file, F_ADD_SEALS, SEALS) < 0)
        return fail_errno("preparing a long message");
    for (size_t i = 0; i < fd_count; i++)
        all[i] = fds[i];
    all[fd_count] = file;
    return send_packet(socket, IN_FILE, all, fd_count + 1);
}

int message_send(int socket, json_t *body)
{
    return message_send_fds(socket, body, NULL, 0);
}

static int decode_file(struct message *message)
{
    OWNED_FD file = message->fds[--message->fd_count];
    struct stat status;

    if (fcntl(file, F_GET_SEALS) < 0 || fstat(file, &status) < 0 ||
        status.st_size > MESSAGE_MAX_SIZE)
        return fail("malformed long message");
    OWNED_MEMORY char *text = malloc((size_t)status.st_size + 1);

    if (!text || pread(file, text, (size_t)status.st_size, 0) != status.st_size)
        return fail_errno("reading a long message");
    message->body = message_decode(text, (size_t)status.st_size);
    return message->body ? 1 : -1;
}

static int receive(int socket, struct message *message, union control *control)
{
    char text[PACKET_SIZE];
    struct iovec data = {text, sizeof(text)};
    struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control};
    ssize_t size;

    message_release(message);
    /* A peer that left with unread mail shows as a reset, ahead of its own last words. */
    do {
        packet.msg_controllen = control ? sizeof(*control) : 0;
        size = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size < 0)
        return fail_errno("receiving a message");

    struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);

    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        message->fd_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(message->fds, CMSG_DATA(rights), message->fd_count * sizeof(int));
    }
    errno = 0;
    if (size == 0)
        return 0;
    if (packet.msg_flags & MSG_TRUNC || (text[0] == IN_FILE[0] && !control))
        return fail("a request is limited to %d bytes", PACKET_SIZE);
    if (text[0] == IN_FILE[0] && message->fd_count)
        return decode_file(message);
    message->body = message_decode(text, (size_t)size);
    return message->body ? 1 : -1;
}

int message_receive(int socket, struct message *message)
{
    return receive(socket, message, &(union control){0});
}

int message_receive_from_stranger(int socket, struct message *message)
{
    return receive(socket, message, NULL);
}

int message_expect(int socket, const char *op, struct message *message)
{
    int received = message_receive(socket, message);

    TRY(received);
    if (!received)
        return fail("the other side went away before it said \"%s\"", op);
    return message_check(message->body, op);
}

int message_take_fd(struct message *message, size_t index)
{
    if (index >= message->fd_count || message->fds[index] < 0)
        return fail("a message came without its open files. Is the limit on open files reached?");
    return fd_move(&message->fds[index]);
}
