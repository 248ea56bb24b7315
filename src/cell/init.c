#include "cell/init.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/message.h"
#include "base/privilege.h"
#include "base/process.h"
#include "cell/discarded.h"
#include "cell/session.h"
#include "cell/syscalls.h"
#include "cell/unix_sockets.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

struct init {
    struct view view;
    json_t *variables;
    pid_t first_session;
};

/*
 * The ids stay what they are. What matters is that root owns the namespace: the same user outside
 * then has no right to the job's memory or its view through /proc.
 */
static int enter_user_namespace(const struct user *user)
{
    OWNED_MESSAGE reply = {0};

    if (unshare(CLONE_NEWUSER) < 0)
        return fail_errno("making a user namespace (is user.max_user_namespaces 0?)");
    TRY(message_send(PARENT_FD, BARE_MESSAGE("map-users")));
    TRY(message_expect(PARENT_FD, "mapped", &reply));
    return user_become(user);
}

static int forbid_core_dumps(void)
{
    struct rlimit limit;

    /* A limit of 0 does not stop a dump that is piped to a host program. Exactly 1 does. */
    if (getrlimit(RLIMIT_CORE, &limit) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){!!limit.rlim_max, !!limit.rlim_max}) < 0)
        return fail_errno("turning off core dumps");
    return file_write_control(AT_FDCWD, "/proc/self/coredump_filter", "0");
}

static int build_sandbox(struct init *init)
{
    OWNED_MESSAGE setup = {0};
    OWNED_USER user = {0};

    TRY(message_expect(PARENT_FD, "setup", &setup));
    TRY(user_from_json(json_object_get(setup.body, "user"), &user));
    TRY(forbid_core_dumps());
    TRY(view_enter(json_object_get(setup.body, "view"), &user, &init->view));
    TRY(enter_user_namespace(&user));
    TRY(helper_die_with_parent());
    TRY(unix_sockets_prepare());
    /* Sessions need the first to drop the second, which `job exec --ptrace` keeps. */
    TRY(capabilities_set(0, CAPABILITY(CAP_SETPCAP) | CAPABILITY(CAP_SYS_PTRACE)));
    if (chdir(init->view.working_folder) < 0)
        return fail_errno("entering the working folder %s", init->view.working_folder);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno("giving up privilege");
    int listener = syscalls_restrict();

    TRY(listener);
    unix_sockets_serve(listener);
    return 0;
}

static int send_notices(struct init *init, const char *op)
{
    TRY(message_send(PARENT_FD, MESSAGE(op, "s:O", "notices", init->view.notices)));
    json_array_clear(init->view.notices);
    return 0;
}

static int await_admission(struct init *init)
{
    OWNED_MESSAGE admission = {0};
    OWNED_MEMBERS members = {0};

    TRY(send_notices(init, "ready"));
    TRY(message_expect(PARENT_FD, "admitted", &admission));
    TRY(members_read(json_object_get(admission.body, "members"), json_text(admission.body, "node"),
                     &members));
    TRY(etc_files_add_members(&init->view.etc, &members));
    init->variables =
        json_pack("{s:s, s:s, s:s}", "BULKHEAD_JOB_ID", json_text(admission.body, "job"),
                  "BULKHEAD_SPIFFE_ID", json_text(admission.body, "spiffe_id"), "BULKHEAD_NODE",
                  json_text(admission.body, "node"));
    return init->variables ? 0 : fail_memory();
}

static pid_t start_session(const struct init *init, struct message *request)
{
    OWNED_FD client = message_take_fd(request, 0);

    TRY(client);
    pid_t pid = fork();

    if (pid)
        return pid < 0 ? fail_errno("starting a session") : pid;
    close_all_but(client);
    if (capabilities_confine(json_flag(request->body, "ptrace") ? CAPABILITY(CAP_SYS_PTRACE) : 0) <
        0)
        _exit(EXIT_BULKHEAD_FAILED);
    _exit(session_serve(client, init->variables));
}

static int obey_keeper(struct init *init)
{
    OWNED_MESSAGE request = {0};

    if (message_receive(PARENT_FD, &request) <= 0)
        return fail("the keeper has gone");
    if (message_is(request.body, "signal")) {
        kill(-1, (int)json_whole(request.body, "number"));
    } else if (message_is(request.body, "session")) {
        pid_t session = start_session(init, &request);

        /* A later one that fails is its client's trouble, which sees its socket close. */
        if (!init->first_session)
            TRY(init->first_session = session);
    }
    return 0;
}

/* Returns the job's exit code. */
static int supervise(struct init *init, int signals)
{
    struct pollfd sources[] = {{PARENT_FD, POLLIN, 0}, {signals, POLLIN, 0}};
    int status;

    for (;;) {
        if (poll(sources, COUNT(sources), -1) < 0)
            continue;
        if (sources[0].revents)
            TRY(obey_keeper(init));
        BEST_EFFORT(read(signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)));
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (ended == init->first_session)
                return exit_code_of(status);
        }
    }
}

int init_main(void)
{
    struct init init = {0};
    sigset_t children;

    /* kill(-1) below must mean this cell alone. */
    if (getpid() != 1)
        return fail("a cell's init must be process 1");
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    OWNED_FD signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);

    if (signals < 0)
        return fail_errno("watching for children");
    TRY(build_sandbox(&init));
    TRY(await_admission(&init));
    int code = supervise(&init, signals);

    TRY(code);
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    if (discarded_describe(&init.view) == 0)
        BEST_EFFORT(send_notices(&init, "notices")); /* the exit code matters more */
    return code;
}
