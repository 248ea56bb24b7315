#include "link/stream.h"

#include "base/loop.h"
#include "base/socket.h"

#include <linux/sockios.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

/* How long bytes sent before a reset may take to arrive ahead of it. */
#define RESET_GRACE_SECONDS 2

struct batch {
    uint8_t *input, *output;
};

static void socket_init(struct stream_socket *socket, struct stream *stream, int fd)
{
    *socket = (struct stream_socket){.stream = stream, .fd = fd, .writable = true};
    /* Should this process die, neither end may take it for an orderly close. */
    tcp_reset_on_close(fd, true);
}

struct stream *stream_new(int job, int wire, struct records *records)
{
    struct stream *stream = calloc(1, sizeof(*stream));

    if (!stream) {
        tcp_reset_on_close(job, true);
        close(job);
        close(wire);
        records_wipe(records);
        error_set("out of memory");
        return NULL;
    }
    socket_init(&stream->job, stream, job);
    socket_init(&stream->wire, stream, wire);
    stream->records = *records;
    OPENSSL_cleanse(records, sizeof(*records));
    return stream;
}

void stream_free(struct stream *stream)
{
    close(stream->job.fd);
    close(stream->wire.fd);
    buffers_give(stream->buffers, &stream->job.unsent);
    buffers_give(stream->buffers, &stream->wire.unsent);
    free(stream->partial);
    records_wipe(&stream->records);
    free(stream);
}

static void start_deadline(struct stream *stream)
{
    if (stream->deadline == 0)
        stream->deadline = clock_now() + RESET_GRACE_SECONDS;
}

void stream_note_error(struct stream_socket *socket, int error)
{
    if (socket->failed)
        return;
    socket->failed = socket->readable = socket->read_to_end = true;
    buffers_give(socket->stream->buffers, &socket->unsent);
    /* EPIPE says that the job had closed in order before its kernel reset the connection. */
    if (socket == &socket->stream->job) {
        socket->stream->job_aborted = error != EPIPE;
        start_deadline(socket->stream);
    }
}

void stream_note_events(struct stream_socket *socket, uint32_t epoll_events)
{
    socket->read_to_end |= !!(epoll_events & (EPOLLRDHUP | EPOLLHUP | EPOLLPRI));
    socket->readable |= !!(epoll_events & EPOLLIN);
    socket->writable |= !!(epoll_events & EPOLLOUT);
    if (epoll_events & EPOLLERR)
        stream_note_error(socket, socket_error(socket->fd));
}

/* Returns how many bytes are dealt with. */
static size_t transmit(struct stream_socket *socket, const uint8_t *bytes, size_t size)
{
    ssize_t sent = socket->failed ? 0 : send(socket->fd, bytes, size, MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN)
        stream_note_error(socket, errno);
    if (socket->failed)
        return size;
    socket->writable = sent == (ssize_t)size;
    return sent < 0 ? 0 : (size_t)sent;
}

static void send_output(struct stream_socket *socket, struct batch *batch, size_t size)
{
    size_t sent = size ? transmit(socket, batch->output, size) : 0;

    if (sent < size) {
        socket->unsent = MOVE(batch->output);
        socket->unsent_from = sent;
        socket->unsent_to = size;
    }
}

static void send_unsent(struct stream_socket *socket)
{
    if (!socket->unsent || !socket->writable)
        return;
    socket->unsent_from += transmit(socket, socket->unsent + socket->unsent_from,
                                    socket->unsent_to - socket->unsent_from);
    if (socket->unsent_from == socket->unsent_to)
        buffers_give(socket->stream->buffers, &socket->unsent);
}

/* Returns 0 at the end of the stream, orderly or not, and -1 while nothing waits. */
static ssize_t receive(struct stream_socket *socket, uint8_t *bytes)
{
    ssize_t size = recv(socket->fd, bytes, BATCH_SIZE, 0);

    if (size < 0 && errno != EAGAIN) {
        stream_note_error(socket, errno);
        return 0;
    }
    /* Trusting a short read saves the call that would only say EAGAIN. */
    if (size < 0 || ((size_t)size < BATCH_SIZE && !socket->read_to_end))
        socket->readable = false;
    return size;
}

static bool can_move(const struct stream_socket *from, const struct stream_socket *to)
{
    return from->readable && from->end == RECORD_OPEN && !to->unsent;
}

static bool has_moved_all(const struct stream_socket *from, const struct stream_socket *to)
{
    return from->end != RECORD_OPEN && !to->unsent;
}

static void report_fault(struct stream *stream)
{
    struct flow flow = stream->flow;

    flow.allowed = false;
    flow.peer_id = stream->peer_id;
    flow.reason = error_message();
    stream->report(&flow);
}

static int move_outward(struct stream *stream, struct batch *batch)
{
    size_t sealed = 0;

    ssize_t size = receive(&stream->job, batch->input);

    if (size > 0 && stream->wire.failed) {
        stream->job.end = RECORD_RESET; /* as on TCP, writing to a dead peer earns a reset */
        start_deadline(stream);
    } else if (size > 0) {
        TRY(records_seal(&stream->records, batch->input, (size_t)size, batch->output, &sealed));
    } else if (size == 0) {
        stream->job.end = stream->job_aborted ? RECORD_RESET : RECORD_CLOSED;
        TRY(records_seal_end(&stream->records, stream->job.end, batch->output, &sealed));
    }
    send_output(&stream->wire, batch, sealed);
    return 0;
}

static int open_batch(struct stream *stream, struct batch *batch, size_t received, size_t *opened)
{
    if (!received)
        return fail("the stream was cut short: it ended without a close from the peer");
    if (stream->partial_size)
        memcpy(batch->input, stream->partial, stream->partial_size);
    struct cursor wire = cursor_over(batch->input, stream->partial_size + received);
    int end = records_open(&stream->records, &wire, batch->output, opened);

    stream->partial_size = end == RECORD_OPEN ? wire.left : 0;
    if (!stream->partial_size) {
        free(MOVE(stream->partial));
        return end;
    }
    if (!stream->partial && !(stream->partial = malloc(RECORD_MAX_WIRE)))
        return fail_memory();
    memcpy(stream->partial, wire.at, wire.left);
    return end;
}

static int move_inward(struct stream *stream, struct batch *batch)
{
    size_t opened = 0;

    ssize_t size = receive(&stream->wire, batch->input + stream->partial_size);

    if (size < 0)
        return 0;
    int end = open_batch(stream, batch, (size_t)size, &opened);

    if (end < 0)
        report_fault(stream);
    stream->wire.end = end < 0 ? RECORD_RESET : (enum record_end)end;
    if (stream->wire.end == RECORD_RESET)
        start_deadline(stream);
    send_output(&stream->job, batch, opened);
    return 0;
}

static bool is_acknowledged(const struct stream_socket *socket)
{
    int queued = 0;

    return socket->failed || ioctl(socket->fd, SIOCOUTQ, &queued) < 0 || queued == 0;
}

static void shut(struct stream_socket *socket)
{
    if (!socket->shut)
        shutdown(socket->fd, SHUT_WR);
    socket->shut = true;
}

static enum stream_state close_in_order(struct stream *stream)
{
    tcp_reset_on_close(stream->job.fd, false);
    tcp_reset_on_close(stream->wire.fd, false);
    return STREAM_OVER;
}

/* A reset discards unsent bytes, so each one waits for those before it to be acknowledged. */
static enum stream_state settle(struct stream *stream)
{
    struct stream_socket *job = &stream->job;
    struct stream_socket *wire = &stream->wire;
    bool sent_all = has_moved_all(job, wire);
    bool received_all = has_moved_all(wire, job);

    if (received_all && wire->end == RECORD_CLOSED)
        shut(job);
    /*
     * The kernel gives up on a closed socket whose reader is slow, so ours stay open until all is
     * acknowledged. With a FIN queued on each, that moment is an event.
     */
    if (sent_all && received_all && job->end == RECORD_CLOSED && wire->end == RECORD_CLOSED &&
        !stream->job_gone) {
        shut(wire);
        return is_acknowledged(job) && is_acknowledged(wire) ? close_in_order(stream) : STREAM_IDLE;
    }
    if (sent_all && (job->failed || stream->job_gone) && is_acknowledged(wire))
        return job->failed ? STREAM_OVER : close_in_order(stream);
    if (received_all && (wire->end == RECORD_RESET || wire->failed) && is_acknowledged(job))
        return STREAM_OVER;
    if (stream->deadline != 0 && clock_now() > stream->deadline)
        return STREAM_OVER;
    if (can_move(job, wire) || can_move(wire, job))
        return STREAM_BUSY;
    return stream->deadline != 0 || stream->job_gone ? STREAM_DRAINING : STREAM_IDLE;
}

static int with_batch(struct stream *stream, int (*move)(struct stream *, struct batch *))
{
    struct batch batch = {.input = buffers_take(stream->buffers)};

    batch.output = buffers_take(stream->buffers);
    int result = batch.input && batch.output ? move(stream, &batch) : -1;

    buffers_give(stream->buffers, &batch.output);
    buffers_give(stream->buffers, &batch.input);
    return result;
}

enum stream_state stream_advance(struct stream *stream)
{
    send_unsent(&stream->wire);
    send_unsent(&stream->job);
    if ((can_move(&stream->job, &stream->wire) && with_batch(stream, move_outward) < 0) ||
        (can_move(&stream->wire, &stream->job) && with_batch(stream, move_inward) < 0)) {
        report_fault(stream);
        return STREAM_OVER;
    }
    return settle(stream);
}
