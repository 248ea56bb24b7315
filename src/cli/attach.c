#include "cli/attach.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/process.h"
#include "cell/job_request.h"
#include "cell/launch.h"
#include "cli/embedded.h"
#include "cli/services.h"
#include "cli/streams.h"
#include "cli/terminal.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

static int catch_signals(void)
{
    /* Our own faults and children, and what the terminal says to us. */
    static const int ours[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGCHLD, SIGTTIN, SIGTTOU};
    sigset_t set;

    sigfillset(&set);
    FOR_EACH(number, ours)
        sigdelset(&set, *number);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int signals = signalfd(-1, &set, SFD_CLOEXEC);

    return signals < 0 ? fail_errno("catching signals") : signals;
}

static void send_signal(int session, int number, bool to_group)
{
    /* If the session has gone, the next poll says so. */
    BEST_EFFORT(
        message_send(session, MESSAGE("signal", "s:i, s:b", "number", number, "group", to_group)));
}

static void pass_signal(int session, int signals, const struct terminal *terminal)
{
    struct signalfd_siginfo caught;

    if (read(signals, &caught, sizeof(caught)) != sizeof(caught) || caught.ssi_signo == SIGPIPE)
        return;
    int number = (int)caught.ssi_signo;

    /* What a terminal or a shell's job control sends would have reached the whole group. */
    if (number == SIGWINCH)
        terminal_copy_size(terminal);
    else
        send_signal(session, number,
                    caught.ssi_code == SI_KERNEL || number == SIGTSTP || number == SIGCONT ||
                        number == SIGHUP);
}

/* With `to_group`, to those who would have had it from the terminal had we not made that raw. */
static void take_signal(int number, bool to_group)
{
    sigset_t only;
    sigset_t before;

    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    kill(to_group ? 0 : getpid(), number);
    sigprocmask(SIG_UNBLOCK, &only, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static void follow_stop(int session, struct terminal *terminal, int number)
{
    bool was_raw = terminal->raw;

    /* Whoever sends the command SIGSTOP will wake the command, and not us. */
    if (number == SIGSTOP)
        return;
    terminal_release(terminal);
    take_signal(SIGTSTP, was_raw);
    send_signal(session, SIGCONT, true);
}

static int follow(int session, int signals, struct terminal *terminal, struct outcome *outcome)
{
    for (;;) {
        struct pollfd sources[2 + TERMINAL_SOURCES] = {{session, POLLIN, 0}, {signals, POLLIN, 0}};
        OWNED_MESSAGE news = {0};

        if (poll(sources, COUNT(sources), terminal_prepare(terminal, sources + 2)) < 0)
            continue;
        terminal_serve(terminal, sources + 2);
        if (sources[1].revents)
            pass_signal(session, signals, terminal);
        if (!sources[0].revents)
            continue;
        int received = message_receive(session, &news);

        if (received <= 0)
            return received;
        outcome->wait_status = (int)json_whole(news.body, "status");
        if (message_is(news.body, "stopped")) {
            follow_stop(session, terminal, WSTOPSIG(outcome->wait_status));
            continue;
        }
        TRY(message_check(news.body, "exited"));
        outcome->known = true;
        outcome->interrupted_at_terminal = terminal->raw && terminal->interrupted;
        return 0;
    }
}

static int send_start(int session, json_t *launch, struct streams *streams)
{
    const bool *on_terminal = streams->on_terminal;

    TRY(message_send_fds(session,
                         MESSAGE("start", "s:O, s:O, s:[b, b, b]", "launch", launch, "files",
                                 streams->files.body, "on_terminal", on_terminal[0], on_terminal[1],
                                 on_terminal[2]),
                         streams->files.fds, streams->files.fd_count));
    message_release(&streams->files);
    return 0;
}

int attach_run(int session, char *const *command, struct outcome *outcome)
{
    OWNED(json_t) *launch = launch_capture(command);
    OWNED_FD signals = catch_signals();
    __attribute__((cleanup(streams_finish))) struct streams streams = {0};
    __attribute__((cleanup(terminal_release))) struct terminal terminal = {.master = -1};

    *outcome = (struct outcome){0};
    TRY(signals);
    TRY(streams_gather(&streams));
    TRY(terminal_open(&terminal, session));
    TRY(send_start(session, launch, &streams));
    return follow(session, signals, &terminal, outcome);
}

int attach_mirror(const struct outcome *outcome)
{
    if (WIFSIGNALED(outcome->wait_status)) {
        int number = WTERMSIG(outcome->wait_status);

        embedded_release();
        prctl(PR_SET_DUMPABLE, 0); /* it was not we who crashed */
        take_signal(number, number == SIGINT && outcome->interrupted_at_terminal);
    }
    return exit_code_of(outcome->wait_status);
}

int attach_enter(const char *job, json_t *purpose, bool ptrace)
{
    OWNED_MESSAGE reply = {0};
    OWNED_FD agent = ask_agent(MESSAGE("enter", "s:o, s:o, s:b", "job", json_printable(job),
                                       "purpose", purpose, "ptrace", ptrace),
                               &reply);

    TRY(agent);
    return message_take_fd(&reply, 0);
}

json_t *command_summary(const char *prefix, char *const *command)
{
    /* Escaping can make it four times as long. */
    char line[JOB_MAX_COMMAND_SIZE / 4] = "";
    size_t length = (size_t)snprintf(line, sizeof(line), "%s", prefix);

    for (; *command && length < sizeof(line); command++) {
        const char *quote = **command && !strpbrk(*command, " \t\n") ? "" : "'";

        length += (size_t)snprintf(line + length, sizeof(line) - length, "%s%s%s%s",
                                   length ? " " : "", quote, *command, quote);
    }
    if (length >= sizeof(line))
        memcpy(line + sizeof(line) - sizeof("..."), "...", sizeof("..."));
    return json_printable(line);
}

const char *sudo_user(void)
{
    return getuid() == 0 ? getenv("SUDO_UID") : NULL;
}
