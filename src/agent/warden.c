#include "agent/warden.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/message.h"
#include "base/process.h"
#include "base/socket.h"
#include "cell/cgroup.h"
#include "link/gate.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/time.h>
#include <sys/wait.h>

#define ROUND_MICROSECONDS 500000
#define GATE_CGROUP "gate"

enum warden_fd {
    WARDEN_FD_PARENT_CGROUP,
    WARDEN_FD_AGENT_FOLDER,
    WARDEN_FD_LOCK,
    WARDEN_FD_COUNT,
};

struct gate {
    long long port; /* 0 on a node that is in no cluster */
    int node, agent_folder;
    int cgroup, subscribers; /* these outlast any one gate */
    int socket;              /* -1 while it is not running */
};

int warden_ensure(const struct agent *agent)
{
    OWNED_FD lock = folder_lock(agent->keepers_cgroup);
    OWNED_FD socket = -1;
    OWNED_MESSAGE reply = {0};

    if (lock < 0)
        return errno == EWOULDBLOCK ? 0 : fail_while("looking for the warden");
    const int fds[WARDEN_FD_COUNT] = {agent->parent_cgroup, agent->folder, lock};

    TRY(helper_start(&(struct helper){"warden", agent->keepers_cgroup, 0}, &socket));
    TRY(message_send_fds(
        socket,
        MESSAGE("setup", "s:s, s:i", "cgroup", agent->cgroup_name, "port", agent->gate_port), fds,
        COUNT(fds)));
    return message_expect(socket, "ready", &reply);
}

static int start_gate(struct gate *gate)
{
    OWNED_FD socket = -1;
    OWNED_MESSAGE reply = {0};

    TRY(helper_start(&(struct helper){"gate", gate->cgroup, 0}, &socket));
    TRY(message_send_fds(socket, MESSAGE("setup", "s:I", "port", gate->port), &gate->subscribers,
                         1));
    if (message_expect(socket, "ready", &reply) < 0)
        return fail_while("starting the gate (--gate-port chooses its port)");
    gate->socket = fd_move(&socket);
    return 0;
}

static int prepare_for_gate(struct gate *gate)
{
    fd_close(&gate->cgroup);
    TRY(cgroup_destroy(gate->node, GATE_CGROUP));
    TRY(gate->cgroup = folder_ensure(gate->node, GATE_CGROUP, 0700));
    TRY(gate_guard(gate->cgroup));
    return gate->subscribers = unix_listen(gate->agent_folder, GATE_SOCKET, 0600);
}

static int ensure_gate(struct gate *gate)
{
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    if (gate->socket >= 0 && poll(&(struct pollfd){.fd = gate->socket}, 1, 0) > 0)
        fd_close(&gate->socket);
    if (!gate->port || gate->socket >= 0)
        return 0;
    if (gate->subscribers < 0)
        TRY(prepare_for_gate(gate));
    return start_gate(gate);
}

/* A cgroup with controllers for its children holds no process, but the root always can. */
static int move_to_or_above(int cgroup)
{
    if (file_write_control(cgroup, "cgroup.procs", "0") == 0)
        return 0;
    OWNED_FD above = errno == EBUSY ? openat(cgroup, "..", O_PATH | O_CLOEXEC) : -1;

    return above < 0 ? -1 : move_to_or_above(above);
}

static void interrupt_wait(int number)
{
}

static void watch_until_deserted(int node, struct gate *gate)
{
    const struct timeval round = {.tv_usec = ROUND_MICROSECONDS};

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt_wait}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){round, round}, NULL);
    while (flock(node, LOCK_EX) < 0) {
        BEST_EFFORT(ensure_gate(gate)); /* or else next round */
        cgroup_sweep_cells(node);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

int warden_main(void)
{
    OWNED_MESSAGE setup = {0};

    TRY(message_expect(PARENT_FD, "setup", &setup));
    const char *name = json_text(setup.body, "cgroup");
    OWNED_FD parent = message_take_fd(&setup, WARDEN_FD_PARENT_CGROUP);
    OWNED_FD folder = message_take_fd(&setup, WARDEN_FD_AGENT_FOLDER);
    OWNED_FD node = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct gate gate = {.port = json_whole(setup.body, "port"),
                        .node = node,
                        .agent_folder = folder,
                        .cgroup = -1,
                        .subscribers = -1,
                        .socket = -1};

    if (folder < 0 || node < 0)
        return fail_errno("opening the node's cgroup");
    int started = ensure_gate(&gate);

    /* Even after a failure, and even with nobody to tell, there is a cgroup to clear away. */
    BEST_EFFORT(
        message_send(PARENT_FD, started < 0 ? message_from_error() : BARE_MESSAGE("ready")));
    watch_until_deserted(node, &gate);

    unlinkat(folder, GATE_SOCKET, 0);
    TRY(cgroup_destroy(node, GATE_CGROUP));
    cgroup_sweep_cells(node);
    while (wait(NULL) > 0)
        continue;
    TRY(move_to_or_above(parent));
    return cgroup_destroy(parent, name);
}
