/* A message socket on the event loop. It never blocks: a send to a full socket fails. */
#pragma once

#include "base/message.h"

struct mailbox;

/* `message` is NULL once the peer has gone or sent nonsense; the handler then closes the box. */
typedef void mailbox_handler(void *context, struct message *message);

/* Both take over `fd`, and pass on the failure of the call that made it. */
struct mailbox *mailbox_open(int fd, mailbox_handler *handler, void *context);
struct mailbox *mailbox_open_to_stranger(int fd, mailbox_handler *handler, void *context);

/* -1 for NULL, so that sending to a peer who has gone simply fails. */
int mailbox_fd(const struct mailbox *mailbox);

/* For news whose loss needs no remedy: the peer has gone, which the handler hears, or lags. */
void mailbox_post(const struct mailbox *mailbox, json_t *body);

/* Safe from within the handler, and on NULL. */
void mailbox_close(struct mailbox **mailbox);
