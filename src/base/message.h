/*
 * How processes of one node talk: a JSON object with "version" and "op" in each packet of a Unix
 * socket, with descriptors beside it. Receivers ignore members that they do not know, so the
 * version changes only when a meaning does.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

#define MESSAGE_VERSION 1
#define MESSAGE_MAX_SIZE (8 << 20)
#define MESSAGE_MAX_FDS 32

struct message {
    json_t *body;
    int fds[MESSAGE_MAX_FDS];
    size_t fd_count;
};

void message_release(struct message *message);
#define OWNED_MESSAGE __attribute__((cleanup(message_release))) struct message

/* A new body: MESSAGE("stop", "s:s", "job", id) takes the members in json_pack's notation. */
#define MESSAGE(op, members, ...) json_pack("{s:s," members "}", "op", op, __VA_ARGS__)
#define BARE_MESSAGE(op) json_pack("{s:s}", "op", op)

/* An "error" body that carries error_message(). */
json_t *message_from_error(void);

/* The text form, for any transport. Encoding consumes `body`. */
char *message_encode(json_t *body);
json_t *message_decode(const char *text, size_t size);

bool message_is(const json_t *body, const char *op);

/* Succeeds for `op`; an "error" body fails with the reason it carries. */
MUST_CHECK int message_check(const json_t *body, const char *op);

/* These consume `body`, which may be NULL after a failed MESSAGE(). */
MUST_CHECK int message_send(int socket, json_t *body);
MUST_CHECK int message_send_fds(int socket, json_t *body, const int *fds, size_t fd_count);

/*
 * Return 1 for a message and 0 when the peer has gone. From a stranger only small messages are
 * taken and no descriptors, since even closing a file can block.
 */
MUST_CHECK int message_receive(int socket, struct message *message);
MUST_CHECK int message_receive_from_stranger(int socket, struct message *message);

/* Receives a message that must be `op`. */
MUST_CHECK int message_expect(int socket, const char *op, struct message *message);

/* Moves a descriptor out of the message. */
MUST_CHECK int message_take_fd(struct message *message, size_t index);
