/* Messages over a byte stream, usually TLS: each is a 32-bit length and that much JSON. */
#pragma once

#include "base/address.h"
#include "base/message.h"

#include <openssl/ssl.h>

struct channel;

/* `body` is NULL when the channel has failed, and error_message() says why. */
typedef void channel_handler(void *context, json_t *body);

/* These take over `fd` and `tls`. With `tls` NULL the stream is plain. */
struct channel *channel_accept(int fd, SSL *tls, channel_handler *handler, void *context);
struct channel *channel_connect(const struct endpoint *to, SSL *tls, channel_handler *handler,
                                void *context);

/* A new channel takes only small messages, until its peer is known. */
void channel_trust(struct channel *channel);

SSL *channel_tls(struct channel *channel);
int channel_fd(struct channel *channel);

/* Whether a message of `size` bytes would be taken, with room to spare for what matters more. */
bool channel_has_room(struct channel *channel, size_t size);

/* Consumes `body`. A message that cannot be queued fails the channel, from the event loop. */
void channel_send(struct channel *channel, json_t *body);

/* Safe from within the handler, and on NULL. */
void channel_close(struct channel **channel);
