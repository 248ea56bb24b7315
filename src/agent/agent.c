#include "agent/agent.h"

#include "agent/cells.h"
#include "agent/clients.h"
#include "agent/monitor.h"
#include "agent/uplink.h"
#include "agent/warden.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mailbox.h"
#include "base/socket.h"
#include "cell/cgroup.h"
#include "link/gate.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define STOP_SECONDS 3
#define STOP_POLL_MICROSECONDS 1000

static struct agent agent = {.lock = -1, .node_cgroup = -1, .keepers_cgroup = -1};
static struct mailbox *gate;

static void on_gate(void *context, struct message *message)
{
    if (!message) {
        mailbox_close(&gate);
    } else if (!message_is(message->body, "gate")) {
        monitor_publish(NULL, message->body);
    } else if (json_whole(message->body, "port") != agent.gate_port) {
        agent.gate_port = (uint16_t)json_whole(message->body, "port");
        log_line("the gate stays on port %u, since running jobs use it", agent.gate_port);
    }
}

static int ensure_helpers(void)
{
    TRY(warden_ensure(&agent));
    if (gate || !agent.gate_port)
        return 0;
    gate = mailbox_open(unix_connect(agent.folder, GATE_SOCKET), on_gate, NULL);
    return gate ? message_send(mailbox_fd(gate), BARE_MESSAGE("watch")) : -1;
}

static void on_second(int fd, short what, void *context)
{
    if (ensure_helpers() < 0)
        log_line("%s", error_message());
    uplink_tick();
    cells_tick();
}

static void reap_children(int number, short what, void *context)
{
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static int open_folders(void)
{
    TRY(agent.state = folder_ensure(AT_FDCWD, agent.options.state_folder, 0755));
    TRY(agent.folder = folder_ensure(agent.state, AGENT_FOLDER, 0700));
    agent.lock = folder_lock(agent.folder);
    if (agent.lock < 0)
        return fail_while("starting an agent in %s", agent.options.state_folder);
    agent.state_path = realpath(agent.options.state_folder, NULL);
    return agent.state_path ? 0 : fail_errno("%s", agent.options.state_folder);
}

/* Named after the state folder, so that a restarted agent finds it and several nodes can share a
 * kernel. */
static int claim_cgroups(void)
{
    char digest[DIGEST_TEXT_SIZE];
    struct stat folder;

    if (fstat(agent.folder, &folder) < 0)
        return fail_errno("%s", agent.state_path);
    OWNED_MEMORY char *unique = text_format("%ju:%ju:%s", (uintmax_t)folder.st_dev,
                                            (uintmax_t)folder.st_ino, agent.state_path);

    if (!unique)
        return -1;
    TRY(digest_of_text(unique, digest));
    TRY(text_into(agent.cgroup_name, sizeof(agent.cgroup_name), "bulkhead-%.12s", digest));
    TRY(agent.parent_cgroup = cgroup_open_parent());
    TRY(agent.node_cgroup = cgroup_claim(agent.parent_cgroup, agent.cgroup_name, LOCK_SH));
    return agent.keepers_cgroup = folder_ensure(agent.node_cgroup, "keepers", 0700);
}

int agent_start(const struct agent_options *options)
{
    agent.options = *options;
    TRY(open_folders());
    if (options->connect_locally)
        TRY(membership_alone(&agent.membership));
    else
        agent.gate_port = (uint16_t)options->gate_port;
    TRY(claim_cgroups());
    /* Before the token is spent, so that a busy port does not cost it. */
    TRY(ensure_helpers());
    if (!options->connect_locally)
        TRY(membership_open(agent.folder, options->token, &agent.membership));
    TRY(cells_start(&agent));
    uplink_start(&agent);
    TRY(clients_start(&agent));
    if (!loop_after(1, EV_PERSIST, on_second, NULL) ||
        !loop_watch(SIGCHLD, EV_SIGNAL | EV_PERSIST, reap_children, NULL))
        return -1;
    return 0;
}

void agent_stop(void)
{
    double deadline = clock_now() + STOP_SECONDS;
    OWNED_MEMORY char *why_we_stop = strdup(error_message());

    if (agent.lock >= 0)
        unlinkat(agent.state, AGENT_SOCKET, 0);
    if (agent.node_cgroup < 0)
        return;
    /* It clears up after us, and may have been killed since we last looked. */
    if (agent.keepers_cgroup >= 0 && warden_ensure(&agent) < 0)
        log_line("%s", error_message());
    fd_close(&agent.node_cgroup);
    while (!cells_count() && faccessat(agent.parent_cgroup, agent.cgroup_name, F_OK, 0) == 0 &&
           clock_now() < deadline)
        usleep(STOP_POLL_MICROSECONDS);
    if (why_we_stop)
        error_set("%s", why_we_stop);
}

bool agent_is_idle(void)
{
    return !cells_count() && !clients_count();
}

void agent_note_change(void)
{
    if (agent.options.on_idle && agent_is_idle())
        agent.options.on_idle();
}
