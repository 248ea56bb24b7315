#include "cli/services.h"

#include "agent/agent.h"
#include "authority/authority.h"
#include "base/json.h"
#include "base/loop.h"
#include "base/socket.h"
#include "cli/embedded.h"

#include <fcntl.h>

#define PATIENCE_SECONDS 15
#define RETRY_MICROSECONDS 10000

const char *state_folder(void)
{
    const char *folder = getenv("BULKHEAD_DIR");

    return folder && *folder ? folder : DEFAULT_STATE_FOLDER;
}

static int open_state(void)
{
    int fd = open(state_folder(), O_PATH | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 ? fail_errno("%s", state_folder()) : fd;
}

static int connect_to(const char *socket)
{
    OWNED_FD state = open_state();

    return state < 0 ? -1 : unix_connect(state, socket);
}

static bool nobody_is_there(void)
{
    return errno == ENOENT || errno == ECONNREFUSED;
}

bool node_has_joined(void)
{
    OWNED_FD state = open_state();

    return state >= 0 && faccessat(state, AGENT_FOLDER "/" MEMBERSHIP_FILE, F_OK, 0) == 0;
}

bool authority_is_here(void)
{
    OWNED_FD socket = connect_to(AUTHORITY_SOCKET);

    return socket >= 0;
}

/* Returns false if the other side left without an answer. */
static int exchange(int socket, json_t *request, struct message *reply)
{
    if (message_send(socket, json_incref(request)) < 0 && errno != EPIPE && errno != ECONNRESET)
        return -1;
    int received = message_receive(socket, reply);

    if (received > 0 && message_is(reply->body, "error"))
        return fail("%s", json_text(reply->body, "reason"));
    return received;
}

/* A node of a cluster must not slip out from under its authority by making its own. */
static int embed_if_allowed(void)
{
    if (!nobody_is_there())
        return fail_while(
            "reaching the agent in %s (only root can use one that `sudo bulkhead` embedded)",
            state_folder());
    if (geteuid() != 0)
        return fail("no agent is running in %s. Use sudo, or have `bulkhead agent` started",
                    state_folder());
    if (node_has_joined() || authority_is_here())
        return fail("this machine is part of a cluster, and its agent is not running. Start "
                    "`bulkhead agent`");
    return embedded_start();
}

int ask_agent(json_t *request, struct message *reply)
{
    OWNED(json_t) *owned = request;
    double deadline = clock_now() + PATIENCE_SECONDS;

    if (!owned)
        return fail("the request cannot be encoded. Names must be UTF-8");
    /* An embedded agent may be just starting or just leaving. Unanswered means not acted on. */
    do {
        OWNED_FD socket = connect_to(AGENT_SOCKET);
        int progress = socket < 0 ? embed_if_allowed() : exchange(socket, owned, reply);

        TRY(progress);
        if (progress && socket >= 0)
            return fd_move(&socket);
        if (!progress)
            usleep(RETRY_MICROSECONDS);
    } while (clock_now() < deadline);
    return fail("the agent in %s does not answer", state_folder());
}

int ask_authority(json_t *request, struct message *reply)
{
    OWNED(json_t) *owned = request;
    OWNED_FD socket = connect_to(AUTHORITY_SOCKET);

    if (socket < 0 && nobody_is_there())
        return fail("no authority is running in %s. Run this where `bulkhead authority` runs",
                    state_folder());
    if (socket < 0)
        return fail_while("reaching the authority, which answers only its own user");
    int answered = exchange(socket, owned, reply);

    return answered ? answered : fail("the authority stopped before it answered");
}

int ask_about_jobs(json_t *request, struct message *reply)
{
    if (authority_is_here())
        return ask_authority(request, reply);
    OWNED_FD socket = ask_agent(request, reply);

    return socket < 0 ? -1 : 0;
}
