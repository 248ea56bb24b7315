#include "base/channel.h"

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/loop.h"
#include "base/socket.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <string.h>

#define LENGTH_SIZE 4
#define STRANGER_MAX_SIZE 16384
#define MAX_QUEUED (4 * (size_t)MESSAGE_MAX_SIZE)

struct channel {
    struct bufferevent *stream;
    size_t max_size;
    channel_handler *handler;
    void *context;
};

static void on_readable(struct bufferevent *stream, void *context)
{
    struct channel *channel = context;
    struct evbuffer *input = bufferevent_get_input(stream);

    if (evbuffer_get_length(input) < LENGTH_SIZE)
        return;
    struct cursor header = cursor_over(evbuffer_pullup(input, LENGTH_SIZE), LENGTH_SIZE);
    size_t size = cursor_number(&header, LENGTH_SIZE);
    OWNED(json_t) *body = NULL;

    if (size > channel->max_size) {
        error_set("a message of %zu bytes passes the limit of %zu", size, channel->max_size);
    } else if (evbuffer_get_length(input) < LENGTH_SIZE + size) {
        return;
    } else {
        const char *frame = (const char *)evbuffer_pullup(input, (ssize_t)(LENGTH_SIZE + size));

        body = frame ? message_decode(frame + LENGTH_SIZE, size) : NULL;
        evbuffer_drain(input, LENGTH_SIZE + size);
    }
    /* One message a turn, since the handler may close the channel. */
    if (body && evbuffer_get_length(input))
        bufferevent_trigger(stream, EV_READ, BEV_TRIG_DEFER_CALLBACKS);
    channel->handler(channel->context, body);
}

static void on_event(struct bufferevent *stream, short what, void *context)
{
    struct channel *channel = context;
    SSL *tls = channel_tls(channel);

    if (what & BEV_EVENT_CONNECTED)
        return;
    const char *reason = ERR_reason_error_string(tls ? bufferevent_get_openssl_error(stream) : 0);

    if (tls && SSL_get_verify_result(tls) != X509_V_OK)
        error_set("its certificate was refused: %s",
                  X509_verify_cert_error_string(SSL_get_verify_result(tls)));
    else if (what & BEV_EVENT_ERROR && reason)
        error_set("%s", reason);
    else if (what & BEV_EVENT_ERROR && errno && errno != EAGAIN)
        error_set("%s", strerror(errno));
    else
        error_set("the connection closed");
    channel->handler(channel->context, NULL);
}

static struct channel *channel_new(int fd, SSL *tls, enum bufferevent_ssl_state role,
                                   channel_handler *handler, void *context)
{
    struct channel *channel = malloc(sizeof(*channel));
    struct bufferevent *stream =
        tls ? bufferevent_openssl_socket_new(loop_base(), fd, tls, role, BEV_OPT_CLOSE_ON_FREE)
            : bufferevent_socket_new(loop_base(), fd, BEV_OPT_CLOSE_ON_FREE);

    if (!channel || !stream) {
        if (stream)
            bufferevent_free(stream);
        else
            close(fd);
        free(channel);
        error_set("out of memory");
        return NULL;
    }
    evutil_make_socket_nonblocking(fd);
    if (tls)
        bufferevent_openssl_set_allow_dirty_shutdown(stream, 1); /* frames show truncation */
    *channel = (struct channel){stream, STRANGER_MAX_SIZE, handler, context};
    bufferevent_setcb(stream, on_readable, NULL, on_event, channel);
    bufferevent_setwatermark(stream, EV_READ, 0, LENGTH_SIZE + STRANGER_MAX_SIZE);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
    return channel;
}

struct channel *channel_accept(int fd, SSL *tls, channel_handler *handler, void *context)
{
    return channel_new(fd, tls, BUFFEREVENT_SSL_ACCEPTING, handler, context);
}

struct channel *channel_connect(const struct endpoint *to, SSL *tls, channel_handler *handler,
                                void *context)
{
    OWNED_FD fd = tcp_socket(&to->address);

    if (fd < 0 || tcp_tune_for_peer(fd) < 0 || tcp_start_connect(fd, to) < 0) {
        SSL_free(tls);
        return NULL;
    }
    return channel_new(fd_move(&fd), tls, BUFFEREVENT_SSL_CONNECTING, handler, context);
}

void channel_trust(struct channel *channel)
{
    channel->max_size = MESSAGE_MAX_SIZE;
    bufferevent_setwatermark(channel->stream, EV_READ, 0, LENGTH_SIZE + MESSAGE_MAX_SIZE);
}

SSL *channel_tls(struct channel *channel)
{
    return bufferevent_openssl_get_ssl(channel->stream);
}

int channel_fd(struct channel *channel)
{
    return bufferevent_getfd(channel->stream);
}

bool channel_has_room(struct channel *channel, size_t size)
{
    return evbuffer_get_length(bufferevent_get_output(channel->stream)) + size <
           MESSAGE_MAX_SIZE - STRANGER_MAX_SIZE;
}

void channel_send(struct channel *channel, json_t *body)
{
    OWNED_MEMORY char *text = message_encode(body);

    if (!channel)
        return;
    struct evbuffer *output = bufferevent_get_output(channel->stream);
    size_t size = text ? strlen(text) : 0;

    if (!text || evbuffer_get_length(output) > MAX_QUEUED ||
        evbuffer_add(output, &(uint32_t){htonl((uint32_t)size)}, LENGTH_SIZE) < 0 ||
        evbuffer_add(output, text, size) < 0)
        bufferevent_trigger_event(channel->stream, BEV_EVENT_EOF, BEV_TRIG_DEFER_CALLBACKS);
}

void channel_close(struct channel **channel)
{
    if (!*channel)
        return;
    bufferevent_free((*channel)->stream);
    free(MOVE(*channel));
}
