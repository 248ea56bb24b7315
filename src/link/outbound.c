#include "link/outbound.h"

#include "base/ebpf.h"
#include "base/loop.h"
#include "base/socket.h"
#include "cell/filter.h"
#include "link/opening.h"
#include "link/server_name.h"

#include <sys/mman.h>
#include <utlist.h>

#define ANSWER_SECONDS 60

/* The job's SYN backs off by doubling, so it returns within the time that it has already waited. */
#define SYN_RETURN_SLACK_SECONDS 3

static struct openings outbound;
static struct filter_answers *answers;
static struct ring_buffer *dials;
static int listener = -1;

static void answer_ticket(uint32_t ticket, bool accepted)
{
    __atomic_store_n(&answers->slots[ticket % FILTER_ANSWER_SLOTS], FILTER_ANSWER(ticket, accepted),
                     __ATOMIC_RELEASE);
}

static void refuse_job(struct opening *opening)
{
    answer_ticket(opening->ticket, false);
}

static struct opening *opening_from(const struct endpoint *job_socket)
{
    struct opening *opening;

    DL_FOREACH(outbound.oldest, opening) {
        if (endpoint_equal(&opening->from, job_socket))
            break;
    }
    return opening;
}

static void on_job_connects(struct evconnlistener *accepting, int job, struct sockaddr *address,
                            int size, void *context)
{
    struct endpoint from = endpoint_from_socket_address(address);
    struct opening *opening = opening_from(&from);

    if (opening && opening->flow.allowed) {
        opening->job = job;
        opening_complete(opening);
    } else {
        close(job);
    }
}

static void accept_waiting_jobs(void)
{
    union socket_address address = {.v6 = {0}};
    int job;

    while ((job = accept4(listener, &address.any, &(socklen_t){sizeof(address)},
                          SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0)
        on_job_connects(NULL, job, &address.any, sizeof(address), NULL);
}

static int read_answer(struct opening *opening)
{
    char answer = 0;
    int waiting = handshake_read_answer(opening->tls, &answer);

    TRY(waiting);
    if (waiting)
        return opening_wait(opening, opening->wire, waiting, read_answer);
    if (answer != ANSWER_ACCEPTED)
        return answer == ANSWER_CLOSED ? fail(NOTHING_LISTENS) : fail("the far job refused it");
    TRY(opening_expire_after(opening, clock_now() - opening->began + SYN_RETURN_SLACK_SECONDS));
    opening->flow.allowed = true;
    answer_ticket(opening->ticket, true);
    return 0;
}

static int judge(struct opening *opening)
{
    const struct member *member = opening_judge_peer(opening);

    if (!member)
        return -1;
    if (member != members_at(&outbound.link->members, &opening->to.address))
        return fail("node %s answered at another node's address", member->node);
    return read_answer(opening);
}

static int dial_gate(struct opening *opening)
{
    const struct link *link = outbound.link;
    const struct member *member = members_at(&link->members, &opening->to.address);
    char name[SERVER_NAME_SIZE];

    if (!member || !link->tls)
        return fail("not a member of the job");
    if (outbound.count > MAX_OPENINGS)
        return fail("the job has more than %d connections under way", MAX_OPENINGS);
    opening->wire = tcp_socket(&opening->to.address);
    TRY(opening->wire);
    TRY(tcp_tune_for_peer(opening->wire));
    /* The job's own two addresses, so that traffic takes the NIC that the job chose. */
    TRY(tcp_bind_source(opening->wire, &opening->from.address));
    TRY(tcp_start_connect(opening->wire,
                          &(struct endpoint){opening->to.address, member->gate_port}));
    TRY(opening_expire_after(opening, ANSWER_SECONDS));
    server_name_write(&opening->to, &opening->from, name);
    opening->tls = handshake_new(link->tls, opening->wire, name, &opening->records);
    return opening->tls ? opening_wait(opening, opening->wire, EV_WRITE, opening_shake_hands) : -1;
}

static int on_dial(void *context, void *data, size_t size)
{
    const struct filter_dial *dial = data;
    struct endpoint from = endpoint_from_filter(&dial->from);

    /*
     * The job's address and port are all that ties an accepted socket to its dial. If they are
     * in use again, the earlier socket either waits in the listener or has been given up.
     */
    if (opening_from(&from))
        accept_waiting_jobs();
    struct opening *opening = opening_from(&from);

    if (opening) {
        error_set("the job gave up on the connection");
        opening_fail(opening);
    }
    opening = opening_new(&outbound, false);
    if (!opening) {
        answer_ticket(dial->ticket, false);
        return 0;
    }
    opening->ticket = dial->ticket;
    opening->began = clock_now();
    opening->from = from;
    opening->to = opening->flow.peer = endpoint_from_filter(&dial->to);
    opening->flow.local_port = from.port;
    opening_run(opening, dial_gate);
    return 0;
}

static void on_dials(int fd, short what, void *context)
{
    ring_buffer__consume(dials);
}

static int listen_for_job(int refuse_program)
{
    listener = tcp_bind_server(&(struct endpoint){0});
    TRY(listener);
    /* Set after binding, or the kernel could pick a port that another link has. */
    TRY(socket_set(listener, SOL_SOCKET, SO_REUSEPORT, 1));
    tcp_reset_on_close(listener, true);
    if (listen(listener, SOMAXCONN) < 0)
        return fail_errno("listening for the job");
    TRY(socket_set(listener, SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, refuse_program));
    if (!loop_accept(listener, on_job_connects, NULL))
        return -1;
    return endpoint_local(listener).port;
}

int outbound_start(const struct link *link, struct message *setup)
{
    OWNED_FD answers_map = message_take_fd(setup, LINK_FD_ANSWERS);
    OWNED_FD refuse_program = message_take_fd(setup, LINK_FD_REFUSE);
    int dials_map = message_take_fd(setup, LINK_FD_DIALS);

    if (answers_map < 0 || refuse_program < 0 || dials_map < 0)
        return -1;
    outbound = (struct openings){.link = link, .after_handshake = judge, .on_failure = refuse_job};
    answers = mmap(NULL, sizeof(*answers), PROT_READ | PROT_WRITE, MAP_SHARED, answers_map, 0);
    dials = ring_buffer__new(dials_map, on_dial, NULL, NULL);
    if (answers == MAP_FAILED || !dials)
        return fail_errno("mapping the network filter");
    if (!loop_watch(dials_map, EV_READ | EV_PERSIST, on_dials, NULL))
        return -1;
    return listen_for_job(refuse_program);
}

void outbound_finish(void)
{
    if (listener >= 0)
        accept_waiting_jobs();
    while (outbound.oldest)
        opening_free(outbound.oldest);
}
