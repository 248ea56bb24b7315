#include "link/opening.h"

#include "base/loop.h"
#include "base/socket.h"
#include "link/workers.h"

#include <netinet/tcp.h>
#include <string.h>
#include <utlist.h>

struct opening *opening_new(struct openings *list, bool inbound)
{
    struct opening *opening = malloc(sizeof(*opening));

    if (!opening) {
        error_set("out of memory");
        return NULL;
    }
    *opening = (struct opening){
        .list = list,
        .job = -1,
        .wire = -1,
        .records = {.engine = list->link->engine, .key_limit = list->link->key_limit},
        .flow = {.inbound = inbound, .protocol = "tcp", .peer_id = opening->peer.id},
    };
    DL_APPEND(list->oldest, opening);
    list->count++;
    return opening;
}

void opening_free(struct opening *opening)
{
    DL_DELETE(opening->list->oldest, opening);
    opening->list->count--;
    loop_cancel(&opening->ready);
    loop_cancel(&opening->expiry);
    SSL_free(opening->tls);
    if (opening->job >= 0)
        tcp_reset_on_close(opening->job, true);
    fd_close(&opening->job);
    fd_close(&opening->wire);
    records_wipe(&opening->records);
    free(opening);
}

void opening_fail(struct opening *opening)
{
    opening->flow.allowed = false;
    opening->flow.reason = error_message();
    link_report(&opening->flow);
    if (opening->list->on_failure)
        opening->list->on_failure(opening);
    opening_free(opening);
}

void opening_run(struct opening *opening, opening_step *step)
{
    loop_cancel(&opening->ready);
    if (step(opening) < 0)
        opening_fail(opening);
}

static void on_ready(int fd, short what, void *opening)
{
    opening_run(opening, ((struct opening *)opening)->step);
}

int opening_wait(struct opening *opening, int fd, int event, opening_step *step)
{
    opening->step = step;
    opening->ready = loop_watch(fd, (short)event, on_ready, opening);
    return opening->ready ? 0 : -1;
}

static void on_expiry(int fd, short what, void *opening)
{
    error_set("the connection was not set up in time");
    opening_fail(opening);
}

int opening_expire_after(struct opening *opening, double seconds)
{
    loop_cancel(&opening->expiry);
    opening->expiry = loop_after(seconds, 0, on_expiry, opening);
    return opening->expiry ? 0 : -1;
}

int opening_shake_hands(struct opening *opening)
{
    int waiting = handshake_continue(opening->tls);

    TRY(waiting);
    if (waiting)
        return opening_wait(opening, opening->wire, waiting, opening_shake_hands);
    return opening->list->after_handshake(opening);
}

const struct member *opening_judge_peer(struct opening *opening)
{
    const struct link *link = opening->list->link;

    if (identity_of(SSL_get0_peer_certificate(opening->tls), &opening->peer) < 0)
        return NULL;
    const struct member *member = members_named(&link->members, opening->peer.node);

    if (!text_equal(opening->peer.id, link->identity.id))
        error_set("the peer is not a member of the job");
    else if (!member || member == link->members.self)
        error_set("the peer's certificate is for node \"%s\", which is not another node of the job",
                  opening->peer.node);
    else
        return member;
    return NULL;
}

/* The job is to notice the hop as little as can be. */
static int tune_hop(int job)
{
    TRY(socket_set(job, IPPROTO_TCP, TCP_NODELAY, 1));
    TRY(socket_set(job, SOL_SOCKET, SO_OOBINLINE, 1));
    setsockopt(job, IPPROTO_TCP, TCP_CONGESTION, FILTER_HOP_CONGESTION,
               strlen(FILTER_HOP_CONGESTION));
    /* Left to grow, it holds megabytes that have gone cold by the time they are sealed. */
    return socket_set(job, SOL_SOCKET, SO_RCVBUF, BATCH_SIZE);
}

static int become_stream(struct opening *opening)
{
    TRY(tune_hop(opening->job));
    TRY(records_start(&opening->records));
    struct stream *stream =
        stream_new(fd_move(&opening->job), fd_move(&opening->wire), &opening->records);

    if (!stream)
        return -1;
    opening->flow.allowed = true;
    opening->flow.reason = "member of the job";
    link_report(&opening->flow);
    if (opening->job_error)
        stream_note_error(&stream->job, opening->job_error);
    stream->flow = opening->flow;
    stream->report = link_report;
    memcpy(stream->peer_id, opening->peer.id, sizeof(stream->peer_id));
    workers_adopt(stream);
    return 0;
}

void opening_complete(struct opening *opening)
{
    loop_cancel(&opening->ready);
    if (become_stream(opening) < 0)
        opening_fail(opening);
    else
        opening_free(opening);
}
