#include "cell/keeper.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/loop.h"
#include "base/mailbox.h"
#include "base/process.h"
#include "base/socket.h"
#include "cell/cgroup.h"
#include "cell/filter.h"
#include "cell/flow.h"
#include "cell/session.h"
#include "link/gate.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>

#define KILL_SECONDS 5
#define DELIVERY_SECONDS 60

struct child {
    pid_t pid; /* 0 once it has ended */
    struct mailbox *mailbox;
    bool ready;
};

static struct keeper {
    json_t *cell; /* what the agent asked for, and all that has been learned since */
    char cgroup_name[sizeof(CELL_CGROUP_PREFIX) + CELL_ID_SIZE];
    char socket_name[sizeof(KEEPER_SOCKETS) + CELL_ID_SIZE];
    int node_cgroup, agent_folder;
    uint64_t job_cgroup_id;
    struct filter *filter;
    struct child init, link;
    struct mailbox *agent, *client;
    uint16_t link_port;
    bool needs_gate, started;
    long long unreported;
    int exit_code;
    json_t *failure; /* why bulkhead ended the job, if it did */
} keeper = {.exit_code = EXIT_BULKHEAD_FAILED};

static void remember(const char *key, json_t *value)
{
    /* Only memory can fail here, and a later agent then knows less. */
    BEST_EFFORT(json_put(keeper.cell, key, value));
}

static void tell_agent_state(void)
{
    mailbox_post(keeper.agent, MESSAGE("state", "s:O", "cell", keeper.cell));
}

static void kill_child(const struct child *child)
{
    if (child->pid)
        kill(child->pid, SIGKILL);
}

static void on_overdue(int fd, short what, void *child)
{
    kill_child(child);
}

/* Through init where possible, which then still reports what is discarded. */
static void kill_job(int fd, short what, void *context)
{
    if (keeper.started && loop_after(KILL_SECONDS, 0, on_overdue, &keeper.init))
        mailbox_post(keeper.init.mailbox, MESSAGE("signal", "s:i", "number", SIGKILL));
    else
        kill_child(&keeper.init);
}

/* Ends the job, giving error_message() as the reason. */
static void fail_job(void)
{
    if (!keeper.failure)
        keeper.failure = message_from_error();
    kill_job(-1, 0, NULL);
}

static void tell_client(const json_t *notices)
{
    if (json_array_size(notices))
        mailbox_post(keeper.client, MESSAGE("notices", "s:O", "notices", notices));
}

static void report_flow(json_t *flow)
{
    if (message_send(mailbox_fd(keeper.agent), flow) < 0)
        keeper.unreported++;
}

static void on_filter_flow(const struct filter_flow *flow)
{
    report_flow(flow_message_from_filter(flow));
}

static void on_filter_readable(int fd, short what, void *context)
{
    filter_read_flows(keeper.filter);
}

static int connect_link_to_gate(void)
{
    OWNED_FD gate = unix_connect(keeper.agent_folder, GATE_SOCKET);

    TRY(gate);
    TRY(message_send(gate, MESSAGE("serve", "s:I", "cgroup", (json_int_t)keeper.job_cgroup_id)));
    TRY(message_send_fds(mailbox_fd(keeper.link.mailbox), BARE_MESSAGE("gate"), &gate, 1));
    keeper.needs_gate = false;
    return 0;
}

static void on_second(int fd, short what, void *context)
{
    if (keeper.needs_gate && keeper.link.ready)
        BEST_EFFORT(connect_link_to_gate()); /* or else next second */
    keeper.unreported += (long long)filter_take_unreported(keeper.filter);
    if (keeper.unreported &&
        message_send(mailbox_fd(keeper.agent),
                     MESSAGE("unreported", "s:I", "count", keeper.unreported)) == 0)
        keeper.unreported = 0;
}

/* The node asks to be admitted only once nothing here can still go wrong. */
static int note_ready(struct child *child)
{
    child->ready = true;
    if (!keeper.init.ready || !keeper.link.ready)
        return 0;
    if (keeper.needs_gate && connect_link_to_gate() < 0)
        return fail_while("reaching this node's gate");
    remember("ready", json_true());
    tell_agent_state();
    return 0;
}

static int map_users(void)
{
    static const char *const maps[] = {"uid_map", "gid_map"};
    char path[64];

    FOR_EACH(map, maps) {
        TRY(text_into(path, sizeof(path), "/proc/%d/%s", keeper.init.pid, *map));
        TRY(file_write_control(AT_FDCWD, path, "0 0 4294967295"));
    }
    return message_send(mailbox_fd(keeper.init.mailbox), BARE_MESSAGE("mapped"));
}

static int hear_init(const json_t *body)
{
    tell_client(json_object_get(body, "notices"));
    if (message_is(body, "map-users") && !keeper.init.ready)
        return map_users();
    if (message_is(body, "ready") && !keeper.init.ready)
        return note_ready(&keeper.init);
    return message_is(body, "error") ? fail("%s", json_text(body, "reason")) : 0;
}

static int start_job(void)
{
    OWNED_FD ours = -1;
    OWNED_FD theirs = -1;

    TRY(unix_pair(&ours, &theirs));
    TRY(message_send_fds(mailbox_fd(keeper.init.mailbox), BARE_MESSAGE("session"), &ours, 1));
    keeper.started = true;
    return message_send_fds(mailbox_fd(keeper.client), BARE_MESSAGE("session"), &theirs, 1);
}

static int hear_link(json_t *body)
{
    static const char *const learned[] = {"request", "engine", "instructions"};

    if (message_is(body, "flow")) {
        report_flow(json_incref(body));
    } else if (message_is(body, "unreported")) {
        keeper.unreported += json_whole(body, "count") & INT32_MAX;
    } else if (message_is(body, "gate-lost")) {
        keeper.needs_gate = true;
        BEST_EFFORT(connect_link_to_gate()); /* or else next second */
    } else if (message_is(body, "ready") && !keeper.link.ready) {
        keeper.link_port = (uint16_t)json_whole(body, "port");
        FOR_EACH(key, learned)
            remember(*key, json_string(json_text(body, *key)));
        return note_ready(&keeper.link);
    } else if (message_is(body, "identified") && !keeper.started &&
               json_object_get(keeper.cell, "job")) {
        return start_job();
    }
    return message_is(body, "error") ? fail("the job's link failed: %s", json_text(body, "reason"))
                                     : 0;
}

static void record_ending(void)
{
    char name[sizeof(KEEPER_ENDINGS) + NAME_SIZE];
    char code[16];

    if (keeper.failure)
        keeper.exit_code = EXIT_BULKHEAD_FAILED;
    snprintf(code, sizeof(code), "%d", keeper.exit_code);
    /* Without it the authority records the job as lost. */
    if (json_object_get(keeper.cell, "job") &&
        text_into(name, sizeof(name), KEEPER_ENDINGS "/%s", json_text(keeper.cell, "job")) == 0)
        BEST_EFFORT(symlinkat(code, keeper.agent_folder, name));
    remember("ended", json_true());
    tell_agent_state();
}

static int reap(struct child *child)
{
    int status = 0;

    mailbox_close(&child->mailbox);
    kill_child(child); /* it has closed its socket, so it is on its way out, or misbehaves */
    waitpid(child->pid, &status, 0);
    child->pid = 0;
    if (!keeper.init.pid && !keeper.link.pid)
        loop_stop();
    return status;
}

static void on_init(void *context, struct message *message)
{
    if (message) {
        if (hear_init(message->body) < 0)
            fail_job();
        return;
    }
    keeper.exit_code = exit_code_of(reap(&keeper.init));
    if (!keeper.started) {
        error_set("the job's sandbox ended before the job began");
        fail_job();
    }
    record_ending();
    /* What the job wrote just before it ended is still on its way through the link. */
    if (keeper.started && keeper.link_port &&
        loop_after(DELIVERY_SECONDS, 0, on_overdue, &keeper.link))
        mailbox_post(keeper.link.mailbox, BARE_MESSAGE("finish"));
    else
        kill_child(&keeper.link);
}

static void on_link(void *context, struct message *message)
{
    if (message) {
        if (hear_link(message->body) < 0)
            fail_job();
        return;
    }
    int code = exit_code_of(reap(&keeper.link));

    if (keeper.init.pid) {
        error_set("the job's link ended (status %d), so the job was stopped", code);
        fail_job();
    }
}

static int pass_identity(const json_t *body)
{
    remember("renew_at", json_integer(time(NULL) + json_whole(body, "lifetime") / 2));
    TRY(message_send(mailbox_fd(keeper.link.mailbox),
                     MESSAGE("identity", "s:s, s:s, s:O*", "root", json_text(body, "root"),
                             "certificate", json_text(body, "certificate"), "members",
                             json_object_get(body, "members"))));
    tell_agent_state();
    return 0;
}

static int admit(json_t *body)
{
    OWNED_MEMBERS members = {0};

    TRY(name_check("job", json_text(body, "job")));
    remember("job", json_string(json_text(body, "job")));
    remember("name", json_string(json_text(body, "name")));
    TRY(members_read(json_object_get(body, "members"), json_text(body, "node"), &members));
    TRY(filter_admit(keeper.filter, &members, keeper.link_port));
    TRY(pass_identity(body));
    TRY(message_send(mailbox_fd(keeper.init.mailbox), json_incref(body)));
    /* With peers to reach, the job starts once the link has taken up its identity. */
    return keeper.link_port ? 0 : start_job();
}

static int stop_job(const json_t *body)
{
    OWNED(json_t) *notices = json_pack("[s+]", "the job was stopped by ", json_text(body, "by"));

    tell_client(notices);
    mailbox_post(keeper.init.mailbox, MESSAGE("signal", "s:i", "number", SIGTERM));
    return loop_after((double)json_whole(body, "grace"), 0, kill_job, NULL) ? 0 : -1;
}

static int hear_agent(struct message *message)
{
    json_t *body = message->body;

    if (!keeper.init.pid)
        return 0;
    if (message_is(body, "admitted"))
        return admit(body);
    if (message_is(body, "stop"))
        return stop_job(body);
    if (message_is(body, "renewed"))
        BEST_EFFORT(pass_identity(body)); /* it is due again when it expires */
    else if (message_is(body, "waiting"))
        mailbox_post(keeper.client, json_incref(body));
    else if (message_is(body, "session") && keeper.started) /* its client sees a failure */
        BEST_EFFORT(message_send_fds(mailbox_fd(keeper.init.mailbox), json_incref(body),
                                     message->fds, message->fd_count));
    return message_is(body, "refused") ? fail("%s", json_text(body, "reason")) : 0;
}

static void on_agent(void *context, struct message *message)
{
    if (message) {
        if (hear_agent(message) < 0)
            fail_job();
        return;
    }
    mailbox_close(&keeper.agent);
    if (!json_object_get(keeper.cell, "job")) {
        error_set("the agent stopped before the job was admitted. Run it again");
        fail_job();
    }
}

static void on_new_agent(struct evconnlistener *listener, int fd, struct sockaddr *address,
                         int size, void *context)
{
    if (keeper.agent)
        on_agent(NULL, NULL);
    keeper.agent = mailbox_open(fd, on_agent, NULL);
    tell_agent_state();
}

/* The client has nothing to say to root. Its leaving, however it came about, ends the job. */
static void on_client(void *context, struct message *message)
{
    mailbox_close(&keeper.client);
    kill_job(-1, 0, NULL);
}

static int start_child(struct child *child, const struct helper *helper, mailbox_handler *handler)
{
    int socket = -1;
    pid_t pid = helper_start(helper, &socket);

    TRY(pid);
    child->pid = pid;
    child->mailbox = mailbox_open(socket, handler, NULL);
    return child->mailbox ? 0 : -1;
}

/* The link, the sandbox and the filter are prepared side by side. No job code runs before all are.
 */
static int build_cell(json_t *setup)
{
    size_t node_count = json_array_size(json_object_get(keeper.cell, "nodes"));
    int link_fds[LINK_FD_COUNT];
    /* Held until we exit: the lock marks the cell as alive. */
    int cgroup = cgroup_claim(keeper.node_cgroup, keeper.cgroup_name, LOCK_EX);

    TRY(cgroup);
    OWNED_FD job = folder_ensure(cgroup, "job", 0700);
    OWNED_FD link = folder_ensure(cgroup, "link", 0700);

    if (job < 0 || link < 0)
        return -1;
    TRY(cgroup_id(job, &keeper.job_cgroup_id));
    TRY(start_child(&keeper.link, &(struct helper){"link", link, 0}, on_link));
    TRY(start_child(&keeper.init,
                    &(struct helper){"init", job, CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC},
                    on_init));
    TRY(message_send(mailbox_fd(keeper.init.mailbox), json_incref(setup)));

    keeper.needs_gate = node_count > 1;
    keeper.filter = filter_attach(job, link, node_count, on_filter_flow);
    if (!keeper.filter ||
        !loop_watch(filter_flows_fd(keeper.filter), EV_READ | EV_PERSIST, on_filter_readable,
                    NULL) ||
        !loop_after(1, EV_PERSIST, on_second, NULL))
        return -1;
    filter_link_fds(keeper.filter, link_fds);
    return message_send_fds(mailbox_fd(keeper.link.mailbox),
                            MESSAGE("setup", "s:s, s:I", "engine", json_text(setup, "engine"),
                                    "key_records", json_whole(setup, "key_records")),
                            link_fds, keeper.needs_gate ? LINK_FD_COUNT : 0);
}

static int take_over(struct message *setup)
{
    keeper.cell = json_incref(json_object_get(setup->body, "cell"));
    keeper.node_cgroup = message_take_fd(setup, KEEPER_FD_NODE_CGROUP);
    keeper.agent_folder = message_take_fd(setup, KEEPER_FD_AGENT_FOLDER);
    keeper.client =
        mailbox_open_to_stranger(message_take_fd(setup, KEEPER_FD_CLIENT), on_client, NULL);
    keeper.agent = mailbox_open(PARENT_FD, on_agent, NULL);
    if (keeper.node_cgroup < 0 || keeper.agent_folder < 0 || !keeper.client || !keeper.agent)
        return -1;
    const char *id = json_text(keeper.cell, "id");

    TRY(text_into(keeper.cgroup_name, sizeof(keeper.cgroup_name), CELL_CGROUP_PREFIX "%s", id));
    TRY(text_into(keeper.socket_name, sizeof(keeper.socket_name), KEEPER_SOCKETS "/%s", id));
    return loop_accept(unix_listen(keeper.agent_folder, keeper.socket_name, 0600), on_new_agent,
                       NULL)
               ? 0
               : -1;
}

static void tear_down(void)
{
    if (keeper.filter) {
        filter_read_flows(keeper.filter);
        on_second(-1, 0, NULL);
    }
    /* What cannot be removed now, the warden sweeps up. */
    if (keeper.cgroup_name[0])
        BEST_EFFORT(cgroup_destroy(keeper.node_cgroup, keeper.cgroup_name));
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    unlinkat(keeper.agent_folder, keeper.socket_name, 0);
    mailbox_close(&keeper.agent);
    mailbox_post(keeper.client, keeper.failure ? keeper.failure
                                               : MESSAGE("ended", "s:i", "code", keeper.exit_code));
}

int keeper_main(void)
{
    OWNED_MESSAGE setup = {0};

    TRY(loop_init());
    TRY(message_expect(PARENT_FD, "setup", &setup));
    if (take_over(&setup) < 0 || build_cell(setup.body) < 0 || loop_run() < 0)
        keeper.failure = message_from_error();
    tear_down();
    return 0;
}
