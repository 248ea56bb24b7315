#include "link/gate.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/loop.h"
#include "base/mailbox.h"
#include "base/privilege.h"
#include "base/process.h"
#include "base/rate.h"
#include "base/socket.h"
#include "base/socket_owner.h"
#include "cell/flow.h"
#include "link/handshake.h"
#include "link/server_name.h"

#include <utlist.h>

#define HELLO_SECONDS 5
#define MAX_CALLERS 1024

/* A link, or the agent, which listens for refusals. Only root can reach the gate's socket. */
struct subscriber {
    struct subscriber *prev, *next;
    struct mailbox *mailbox;
    uint64_t job_cgroup;
    bool watches;
};

struct caller {
    struct caller *prev, *next;
    int fd;
    struct flow flow;
    struct event *readable, *expiry;
};

static struct subscriber *subscribers;
static struct caller *callers;
static size_t caller_count;
static int socket_table;
static uint16_t gate_port;
static struct rate report_rate;
static long long unreported;

static void tell_watchers(json_t *body)
{
    struct subscriber *subscriber;

    DL_FOREACH(subscribers, subscriber) {
        if (subscriber->watches)
            mailbox_post(subscriber->mailbox, json_incref(body));
    }
    json_decref(body);
}

static void report_unreported(int fd, short what, void *context)
{
    if (unreported)
        tell_watchers(MESSAGE("unreported", "s:I", "count", unreported));
    unreported = 0;
}

static void caller_free(struct caller *caller)
{
    DL_DELETE(callers, caller);
    caller_count--;
    loop_cancel(&caller->readable);
    loop_cancel(&caller->expiry);
    close(caller->fd);
    free(caller);
}

static void caller_refuse(struct caller *caller)
{
    caller->flow.reason = error_message();
    if (rate_admits(&report_rate, FILTER_FLOWS_PER_SECOND))
        tell_watchers(flow_message(&caller->flow));
    else
        unreported++;
    caller_free(caller);
}

static struct subscriber *link_for(const struct endpoint *to)
{
    struct socket_owner owner;
    struct subscriber *subscriber;

    if (socket_owner_find(socket_table, to, NULL, &owner) < 0 || !owner.cgroup)
        return NULL;
    DL_SEARCH_SCALAR(subscribers, subscriber, job_cgroup, owner.cgroup);
    return subscriber;
}

/* A closed port, as TLS says it. The hello is read off first, or closing would send a reset. */
static int say_nothing_listens(int fd, size_t hello_size)
{
    static const uint8_t unrecognized_name[] = {21, 3, 3, 0, 2, 2, 112};

    recv(fd, NULL, hello_size, MSG_TRUNC);
    send(fd, unrecognized_name, sizeof(unrecognized_name), MSG_NOSIGNAL);
    return fail(NOTHING_LISTENS);
}

/* Returns 1 once a link has the connection, and 0 while the hello is incomplete. */
static int route(struct caller *caller, bool hung_up)
{
    uint8_t hello[CLIENT_HELLO_MAX_SIZE];
    char name[SERVER_NAME_SIZE];
    struct endpoint to;
    struct endpoint from;
    ssize_t size = recv(caller->fd, hello, sizeof(hello), MSG_PEEK);

    if (size < 0 && errno == EAGAIN)
        return 0;
    int found = size > 0 ? server_name_from_hello(hello, (size_t)size, name) : 0;

    if (!found && (size <= 0 || hung_up))
        return fail("the client left before its ClientHello");
    if (found <= 0)
        return found;
    TRY(server_name_read(name, &to, &from));
    caller->flow.local_port = to.port;
    const struct subscriber *link = link_for(&to);

    if (!link)
        return say_nothing_listens(caller->fd, (size_t)size);
    if (message_send_fds(mailbox_fd(link->mailbox), BARE_MESSAGE("connection"), &caller->fd, 1) < 0)
        return fail_while("the job's link is not keeping up");
    return 1;
}

static void on_caller_readable(int fd, short what, void *caller)
{
    int routed = route(caller, what & EV_CLOSED);

    if (routed < 0)
        caller_refuse(caller);
    else if (routed)
        caller_free(caller);
}

static void on_caller_expiry(int fd, short what, void *caller)
{
    error_set("the client stalled: no ClientHello within %d s", HELLO_SECONDS);
    caller_refuse(caller);
}

static void on_caller(struct evconnlistener *listener, int fd, struct sockaddr *address, int size,
                      void *context)
{
    struct caller *caller = malloc(sizeof(*caller));

    if (!caller) {
        close(fd);
        return;
    }
    if (caller_count >= MAX_CALLERS) {
        error_set("the client stalled while more than %d were waiting", MAX_CALLERS);
        caller_refuse(callers);
    }
    *caller = (struct caller){
        .fd = fd,
        .flow = {.inbound = true,
                 .protocol = "tcp",
                 .peer = endpoint_from_socket_address(address),
                 .local_port = gate_port},
        /* Edge-triggered, since peeking leaves the socket readable. */
        .readable =
            loop_watch(fd, EV_READ | EV_CLOSED | EV_ET | EV_PERSIST, on_caller_readable, caller),
        .expiry = loop_after(HELLO_SECONDS, 0, on_caller_expiry, caller),
    };
    DL_APPEND(callers, caller);
    caller_count++;
    if (caller->readable && caller->expiry)
        on_caller_readable(fd, EV_READ, caller);
    else
        caller_refuse(caller);
}

static void on_subscriber_message(void *context, struct message *message)
{
    struct subscriber *subscriber = context;

    if (!message) {
        DL_DELETE(subscribers, subscriber);
        mailbox_close(&subscriber->mailbox);
        free(subscriber);
    } else if (subscriber->job_cgroup || subscriber->watches) {
        return; /* only the first word is root's: after it, a link holds the socket */
    } else if (message_is(message->body, "serve")) {
        subscriber->job_cgroup = (uint64_t)json_whole(message->body, "cgroup");
    } else if (message_is(message->body, "watch")) {
        subscriber->watches = true;
        mailbox_post(subscriber->mailbox, MESSAGE("gate", "s:i", "port", gate_port));
    }
}

static void on_subscriber(struct evconnlistener *listener, int fd, struct sockaddr *address,
                          int size, void *context)
{
    struct subscriber *subscriber = calloc(1, sizeof(*subscriber));

    if (!subscriber) {
        close(fd);
        return;
    }
    subscriber->mailbox = mailbox_open(fd, on_subscriber_message, subscriber);
    if (!subscriber->mailbox) {
        free(subscriber);
        return;
    }
    /* Room for a burst of connections while the link is busy with handshakes. */
    BEST_EFFORT(socket_set(fd, SOL_SOCKET, SO_SNDBUF, 1 << 20));
    DL_APPEND(subscribers, subscriber);
}

int gate_main(void)
{
    OWNED_MESSAGE setup = {0};

    TRY(message_expect(PARENT_FD, "setup", &setup));
    gate_port = (uint16_t)json_whole(setup.body, "port");
    TRY(loop_init());
    socket_table = socket_owner_open();
    TRY(socket_table);
    if (!loop_accept(tcp_listen(&(struct endpoint){.port = gate_port}), on_caller, NULL) ||
        !loop_accept(message_take_fd(&setup, 0), on_subscriber, NULL) ||
        !loop_after(1, EV_PERSIST, report_unreported, NULL))
        return -1;
    TRY(privilege_drop_to_service());
    TRY(helper_die_with_parent());
    TRY(privilege_limit_calls(SERVE_OPEN_SOCKETS));
    TRY(message_send(PARENT_FD, BARE_MESSAGE("ready")));
    return loop_run();
}
