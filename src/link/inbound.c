#include "link/inbound.h"

#include "base/loop.h"
#include "base/socket.h"
#include "link/opening.h"
#include "link/server_name.h"

#define HANDSHAKE_SECONDS 10
#define JOB_ACCEPT_SECONDS 50

static struct openings inbound;

static int refuse(struct opening *opening, enum link_answer answer)
{
    /* The refusal stands whether or not the peer hears it. */
    BEST_EFFORT(handshake_send_answer(opening->tls, answer));
    return -1;
}

static int answer_peer(struct opening *opening)
{
    opening->job_error = socket_error(opening->job);
    /* A job that accepted and then reset, before we looked, did not refuse. */
    if (opening->job_error && opening->job_error != ECONNRESET && opening->job_error != EPIPE) {
        error_set(NOTHING_LISTENS);
        return refuse(opening, ANSWER_CLOSED);
    }
    TRY(handshake_send_answer(opening->tls, ANSWER_ACCEPTED));
    opening_complete(opening);
    return 0;
}

static int dial_job(struct opening *opening)
{
    struct filter_endpoint origin = endpoint_to_filter(&opening->flow.peer);

    opening->job = tcp_socket(&opening->to.address);
    TRY(opening->job);
    tcp_reset_on_close(opening->job, true);
    if (setsockopt(opening->job, FILTER_SOCKET_LEVEL, FILTER_SOCKET_ORIGIN, &origin,
                   sizeof(origin)) < 0)
        return fail_errno("naming the peer to the job");
    TRY(tcp_start_connect(opening->job, &opening->to));
    TRY(opening_expire_after(opening, JOB_ACCEPT_SECONDS));
    return opening_wait(opening, opening->job, EV_WRITE, answer_peer);
}

/* The gate routed by the same name, but only now has the handshake vouched for it. */
static int judge(struct opening *opening)
{
    struct endpoint claimed;

    TRY(server_name_read(SSL_get_servername(opening->tls, TLSEXT_NAMETYPE_host_name), &opening->to,
                         &claimed));
    opening->flow.local_port = opening->to.port;
    const struct member *member = opening_judge_peer(opening);

    if (!member)
        return -1;
    if (!member_has(inbound.link->members.self, &opening->to.address))
        return fail("the destination is not an address of this node");
    if (member_has(member, &claimed.address) &&
        address_is_v4(&claimed.address) == address_is_v4(&opening->to.address))
        opening->flow.peer = claimed;
    return 0;
}

static int admit(struct opening *opening)
{
    return judge(opening) < 0 ? refuse(opening, ANSWER_DENIED) : dial_job(opening);
}

static int begin(struct opening *opening)
{
    if (!inbound.link->tls)
        return fail("the job has not been admitted yet");
    TRY(tcp_tune_for_peer(opening->wire));
    TRY(opening_expire_after(opening, HANDSHAKE_SECONDS));
    opening->tls = handshake_new(inbound.link->tls, opening->wire, NULL, &opening->records);
    return opening->tls ? opening_shake_hands(opening) : -1;
}

/* Honest handshakes are quick, so under pressure the oldest unproved one is the one to lose. */
static void make_room(void)
{
    struct opening *victim = inbound.oldest;

    while (victim->job >= 0 && victim->next)
        victim = victim->next;
    error_set("more than %d handshakes were under way, and this was the oldest", MAX_OPENINGS);
    opening_fail(victim);
}

void inbound_accept(const struct link *link, int wire)
{
    inbound.link = link;
    inbound.after_handshake = admit;
    if (inbound.count >= MAX_OPENINGS)
        make_room();
    struct opening *opening = opening_new(&inbound, true);

    if (!opening) {
        close(wire);
        return;
    }
    opening->wire = wire;
    opening->flow.peer = endpoint_remote(wire);
    opening_run(opening, begin);
}

void inbound_cancel_all(void)
{
    while (inbound.oldest)
        opening_free(inbound.oldest);
}
