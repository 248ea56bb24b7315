#include "base/mailbox.h"

#include "base/cleanup.h"
#include "base/loop.h"

struct mailbox {
    int fd;
    bool stranger;
    struct event *readable;
    mailbox_handler *handler;
    void *context;
};

static void on_readable(int fd, short what, void *context)
{
    struct mailbox *mailbox = context;
    OWNED_MESSAGE message = {0};
    int received = mailbox->stranger ? message_receive_from_stranger(fd, &message)
                                     : message_receive(fd, &message);

    if (received < 0 && errno == EAGAIN)
        return;
    if (received < 0)
        mailbox_post(mailbox, message_from_error());
    mailbox->handler(mailbox->context, received > 0 ? &message : NULL);
}

struct mailbox *mailbox_open(int fd, mailbox_handler *handler, void *context)
{
    if (fd < 0)
        return NULL;
    struct mailbox *mailbox = malloc(sizeof(*mailbox));

    if (!mailbox) {
        close(fd);
        error_set("out of memory");
        return NULL;
    }
    *mailbox = (struct mailbox){.fd = fd, .handler = handler, .context = context};
    evutil_make_socket_nonblocking(fd);
    mailbox->readable = loop_watch(fd, EV_READ | EV_PERSIST, on_readable, mailbox);
    if (!mailbox->readable)
        mailbox_close(&mailbox);
    return mailbox;
}

struct mailbox *mailbox_open_to_stranger(int fd, mailbox_handler *handler, void *context)
{
    struct mailbox *mailbox = mailbox_open(fd, handler, context);

    if (mailbox)
        mailbox->stranger = true;
    return mailbox;
}

int mailbox_fd(const struct mailbox *mailbox)
{
    return mailbox ? mailbox->fd : -1;
}

void mailbox_post(const struct mailbox *mailbox, json_t *body)
{
    if (mailbox)
        BEST_EFFORT(message_send(mailbox->fd, body));
    else
        json_decref(body);
}

void mailbox_close(struct mailbox **mailbox)
{
    if (!*mailbox)
        return;
    loop_cancel(&(*mailbox)->readable);
    close((*mailbox)->fd);
    free(MOVE(*mailbox));
}
