/* `bulkhead job forward`. */
#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/message.h"
#include "base/socket.h"
#include "base/socket_owner.h"
#include "base/text.h"
#include "cli/attach.h"
#include "cli/command.h"
#include "cli/relay.h"

#include <poll.h>
#include <signal.h>

/* A loopback port is open to every user of the machine, and Jupyter behind it is a shell. */
static int check_visitor(int socket_table, int visitor)
{
    struct endpoint theirs = endpoint_remote(visitor);
    struct endpoint ours = endpoint_local(visitor);
    struct socket_owner owner;
    char uid[16];

    if (socket_owner_find(socket_table, &theirs, &ours, &owner) < 0)
        return fail("refused a connection whose user could not be told");
    snprintf(uid, sizeof(uid), "%u", owner.uid);
    if (owner.uid != getuid() && owner.uid != 0 && !text_equal(uid, sudo_user()))
        return fail("refused a connection from user %s", uid);
    return 0;
}

static int serve_visitor(int session, int socket_table, int listener, long port)
{
    OWNED_FD visitor = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    OWNED_MESSAGE reply = {0};

    if (visitor < 0)
        return errno == EAGAIN ? 0 : fail_errno("accepting a connection");
    TRY(check_visitor(socket_table, visitor));
    TRY(message_send(session, MESSAGE("dial", "s:i", "port", (int)port)));
    TRY(message_expect(session, "dialled", &reply));
    OWNED_FD inside = message_take_fd(&reply, 0);

    TRY(inside);
    TRY(relay_start_half(visitor, inside));
    return relay_start_half(inside, visitor);
}

static int forward(const struct invocation *invocation)
{
    struct endpoint local = {0};
    char text[ENDPOINT_TEXT_SIZE];
    long port;
    long local_port = 0;

    if (text_to_number(invocation->operands[1], 1, UINT16_MAX, &port) < 0 ||
        option_number(invocation, "local-port", 1, UINT16_MAX, &local_port) < 0)
        return usage_error();
    OWNED_FD session =
        attach_enter(invocation->operands[0], json_sprintf("forward %ld", port), false);

    TRY(session);
    TRY(address_parse("127.0.0.1", &local.address));
    local.port = (uint16_t)local_port;
    OWNED_FD listener = tcp_listen(&local);

    TRY(listener);
    OWNED_FD socket_table = socket_owner_open();
    struct pollfd sources[] = {{listener, POLLIN, 0}, {session, POLLIN, 0}};

    TRY(socket_table);
    signal(SIGPIPE, SIG_IGN);
    local = endpoint_local(listener);
    puts(endpoint_text(&local, text));
    fflush(stdout);
    say("%s leads to the job's port %ld, for you alone, until Ctrl-C.", text, port);
    while (poll(sources, COUNT(sources), -1) >= 0 && !sources[1].revents) {
        if (serve_visitor(session, socket_table, listener, port) < 0)
            say("%s.", error_message());
    }
    say("the job has ended.");
    return 0;
}

const struct command command_job_forward = {
    .name = "job forward",
    .operands = "JOB PORT",
    .least = 2,
    .most = 2,
    .summary = "Open a loopback port that leads to a port of your job on this node",
    .run = forward,
    .options = {{"local-port", "PORT", "the port to open (default: any free one)"}},
};
