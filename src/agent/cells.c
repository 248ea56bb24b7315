#include "agent/cells.h"

#include "agent/host.h"
#include "agent/monitor.h"
#include "agent/run_request.h"
#include "agent/uplink.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/mailbox.h"
#include "base/process.h"
#include "base/socket.h"
#include "cell/keeper.h"

#include <fcntl.h>
#include <utlist.h>

#define MAX_CELLS_PER_USER 512
#define OUTAGE_SECONDS 10
#define RENEWAL_RETRY_SECONDS 5

struct cell {
    struct cell *prev, *next;
    struct mailbox *keeper;
    json_t *state; /* all that the keeper has said of it */
    double outage_began;
    double renewal_asked;
};

static const struct agent *agent;
static struct cell *cells;
static int sockets_folder = -1;
static int endings_folder = -1;

static const char *job_of(const struct cell *cell)
{
    return json_text(cell->state, "job");
}

static bool is_gathering(const struct cell *cell)
{
    return json_flag(cell->state, "ready") && !*job_of(cell) && !json_flag(cell->state, "ended");
}

static bool is_running(const struct cell *cell)
{
    return *job_of(cell) && !json_flag(cell->state, "ended");
}

static void ask_to_join(const struct cell *cell)
{
    struct in6_addr preferred = uplink_local_address();

    uplink_send(
        MESSAGE("join", "s:O, s:o", "cell", cell->state, "host", host_describe(agent, &preferred)));
}

/* Each record stays on disk until the authority confirms it. */
static void report_ending(const char *job)
{
    char text[16] = "";
    long code = -1;

    if (readlinkat(endings_folder, job, text, sizeof(text) - 1) > 0)
        BEST_EFFORT(text_to_number(text, 0, 255, &code)); /* -1 says that it is not known */
    uplink_send(MESSAGE("ended", "s:s, s:i", "job", job, "code", (int)code));
}

static void note_departure(const struct cell *cell)
{
    if (*job_of(cell)) {
        log_line("job %s ended", job_of(cell));
        report_ending(job_of(cell));
    } else {
        uplink_send(MESSAGE("leave", "s:s", "cell", json_text(cell->state, "id")));
    }
}

/* An adopted cell has only its id until its keeper has spoken. */
static bool is_unknown(const struct cell *cell)
{
    return !json_object_get(cell->state, "namespace");
}

/* The authority gives up on jobs that are not listed, so while any is unknown there is no list. */
static void say_hello(void)
{
    OWNED(json_t) *running = json_array();
    const struct cell *cell;

    DL_FOREACH(cells, cell) {
        if (is_unknown(cell) ||
            (is_running(cell) && json_push(running, json_string(job_of(cell))) < 0))
            json_decref(MOVE(running));
    }
    uplink_send(MESSAGE("hello", "s:O*", "running", running));
}

static void report_all(void)
{
    OWNED(DIR) *endings = folder_list(endings_folder);

    say_hello();
    for (const struct dirent *entry; (entry = folder_next(endings));)
        report_ending(entry->d_name);
}

static void cell_free(struct cell *cell)
{
    DL_DELETE(cells, cell);
    mailbox_close(&cell->keeper);
    json_decref(cell->state);
    free(cell);
}

static void take_state(struct cell *cell, const json_t *body)
{
    bool was_gathering = is_gathering(cell);
    bool was_unknown = is_unknown(cell);
    bool had_ended = json_flag(cell->state, "ended");

    json_object_update(cell->state, json_object_get(body, "cell"));
    if (was_unknown) {
        log_line("adopted job %s", job_of(cell));
        report_all();
    }
    if (is_gathering(cell) && !was_gathering)
        ask_to_join(cell);
    if (json_flag(cell->state, "ended") && !had_ended)
        note_departure(cell);
}

static void on_keeper(void *context, struct message *message)
{
    struct cell *cell = context;

    if (!message) {
        bool was_unknown = is_unknown(cell);

        if (!json_flag(cell->state, "ended"))
            note_departure(cell);
        unlinkat(sockets_folder, json_text(cell->state, "id"), 0);
        cell_free(cell);
        if (was_unknown)
            report_all();
        agent_note_change();
    } else if (message_is(message->body, "state")) {
        take_state(cell, message->body);
    } else if (message_is(message->body, "flow") || message_is(message->body, "unreported")) {
        monitor_publish(cell->state, message->body);
    }
}

/* Takes over `keeper`. */
static int cell_add(int keeper, json_t *state)
{
    struct cell *cell = calloc(1, sizeof(*cell));

    if (!cell) {
        close(keeper);
        return fail_memory();
    }
    DL_APPEND(cells, cell);
    cell->state = json_incref(state);
    cell->keeper = mailbox_open(keeper, on_keeper, cell);
    if (cell->keeper)
        return 0;
    cell_free(cell);
    return -1;
}

int cells_create(const json_t *request, const struct user *caller, int client)
{
    OWNED(json_t) *setup = run_request_to_setup(agent, request, caller);
    const int fds[KEEPER_FD_COUNT] = {client, agent->node_cgroup, agent->folder};
    OWNED_FD keeper = -1;
    const struct cell *cell;
    size_t owned = 0;

    if (!setup)
        return -1;
    DL_FOREACH(cells, cell)
        owned += json_whole(cell->state, "uid") == caller->uid;
    if (owned >= MAX_CELLS_PER_USER)
        return fail("you already have %d jobs on this node, which is the limit",
                    MAX_CELLS_PER_USER);
    TRY(helper_start(&(struct helper){"keeper", agent->keepers_cgroup, 0}, &keeper));
    TRY(message_send_fds(keeper, json_incref(setup), fds, COUNT(fds)));
    return cell_add(fd_move(&keeper), json_object_get(setup, "cell"));
}

static int adopt(const char *name)
{
    OWNED_FD keeper = unix_connect(sockets_folder, name);
    OWNED(json_t) *state = json_pack("{s:s}", "id", name);

    if (keeper < 0 && errno == ECONNREFUSED)
        return unlinkat(sockets_folder, name, 0) < 0 ? fail_errno("removing its socket") : 0;
    TRY(keeper);
    return cell_add(fd_move(&keeper), state);
}

int cells_start(const struct agent *started)
{
    agent = started;
    TRY(sockets_folder = folder_ensure(agent->folder, KEEPER_SOCKETS, 0700));
    TRY(endings_folder = folder_ensure(agent->folder, KEEPER_ENDINGS, 0700));
    OWNED(DIR) *listing = folder_list(sockets_folder);

    for (const struct dirent *entry; (entry = folder_next(listing));) {
        if (adopt(entry->d_name) < 0)
            log_line("cannot adopt cell %s: %s", entry->d_name, error_message());
    }
    if (agent->gate_port)
        host_learn_name();
    return 0;
}

static struct cell *find_for_caller(const char *reference, const struct user *caller)
{
    struct cell *found = NULL;
    struct cell *cell;

    error_set("no job \"%s\" is running on this node. `bulkhead job list` shows yours", reference);
    DL_FOREACH(cells, cell) {
        if (!is_running(cell) || !monitor_names_job(cell->state, reference))
            continue;
        if (caller->uid != 0 && json_whole(cell->state, "uid") != caller->uid) {
            error_set("the job \"%s\" belongs to another user", reference);
        } else if (found) {
            error_set("several jobs are called \"%s\". Give its id, or NAMESPACE/NAME", reference);
            return NULL;
        } else {
            found = cell;
        }
    }
    return found;
}

int cells_enter(const json_t *request, const struct user *caller)
{
    const struct cell *cell = find_for_caller(json_text(request, "job"), caller);
    OWNED_FD ours = -1;
    OWNED_FD theirs = -1;

    if (!cell) {
        log_line("refused %s entry to a job: %s", user_name(caller->uid), error_message());
        return -1;
    }
    OWNED(json_t) *access = MESSAGE("access", "s:s, s:o, s:o", "job", job_of(cell), "user",
                                    json_printable(user_name(caller->uid)), "purpose",
                                    json_printable(json_text(request, "purpose")));

    if (!access)
        return fail_memory();
    uplink_send(json_incref(access));
    monitor_publish(cell->state, access);
    TRY(unix_pair(&ours, &theirs));
    TRY(message_send_fds(mailbox_fd(cell->keeper),
                         MESSAGE("session", "s:b", "ptrace", json_flag(request, "ptrace")), &ours,
                         1));
    return fd_move(&theirs);
}

static bool concerns(const json_t *body, const struct cell *cell)
{
    if (json_object_get(body, "cell"))
        return is_gathering(cell) &&
               text_equal(json_text(body, "cell"), json_text(cell->state, "id"));
    return is_running(cell) && text_equal(json_text(body, "job"), job_of(cell));
}

void cells_hear_authority(json_t *body)
{
    const char *job = json_text(body, "job");
    struct cell *cell;

    if (message_is(body, "recorded")) {
        if (name_check("job", job) == 0)
            unlinkat(endings_folder, job, 0);
        return;
    }
    DL_FOREACH(cells, cell) {
        if (concerns(body, cell))
            break;
    }
    if (cell && message_is(body, "admitted")) {
        /* Known at once, so that whatever happens to the keeper next, the job's end is reported. */
        json_object_set_new(cell->state, "job", json_string(job));
        log_line("job %s (%s/%s) starts for %s", job, json_text(cell->state, "namespace"),
                 json_text(body, "name"), json_text(cell->state, "owner"));
    } else if (!cell && message_is(body, "admitted")) {
        report_ending(job);
    }
    if (cell)
        mailbox_post(cell->keeper, json_incref(body));
}

void cells_catch_up(void)
{
    const struct cell *cell;

    report_all();
    DL_FOREACH(cells, cell) {
        if (is_gathering(cell))
            ask_to_join(cell);
    }
}

static void tend(struct cell *cell, double now)
{
    long long renew_at = json_whole(cell->state, "renew_at");

    if (is_running(cell) && renew_at && time(NULL) >= renew_at &&
        now >= cell->renewal_asked + RENEWAL_RETRY_SECONDS) {
        cell->renewal_asked = now;
        uplink_send(MESSAGE("renew", "s:s, s:s", "job", job_of(cell), "request",
                            json_text(cell->state, "request")));
    } else if (time(NULL) < renew_at) {
        cell->renewal_asked = 0;
    }
    if (!is_gathering(cell) || uplink_check() == 0)
        cell->outage_began = 0;
    else if (cell->outage_began == 0)
        cell->outage_began = now;
    else if (now > cell->outage_began + OUTAGE_SECONDS)
        mailbox_post(cell->keeper,
                     MESSAGE("refused", "s:o", "reason", json_printable(error_message())));
}

void cells_tick(void)
{
    struct cell *cell;

    DL_FOREACH(cells, cell)
        tend(cell, clock_now());
}

size_t cells_count(void)
{
    const struct cell *cell;
    size_t count;

    DL_COUNT(cells, cell, count);
    return count;
}
