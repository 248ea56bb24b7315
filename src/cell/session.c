#include "cell/session.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "base/socket.h"
#include "cell/launch.h"

#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

typedef struct addrinfo addrinfo_list;
DEFINE_OWNED(addrinfo_list, freeaddrinfo)

struct session {
    int client;
    int terminal;
    pid_t command;
    const json_t *variables;
};

/* The job never holds the user's own terminal, where it could linger and read keystrokes. */
static int open_terminal(struct session *session)
{
    OWNED_FD master = -1;

    if (session->terminal >= 0 || openpty(&master, &session->terminal, NULL, NULL, NULL) < 0 ||
        ioctl(session->terminal, TIOCSCTTY, 0) < 0)
        return fail_errno("making a terminal for the job");
    return message_send_fds(session->client, BARE_MESSAGE("terminal"), &master, 1);
}

/* Puts each file at its number, and closes everything else on execve. */
static int place_files(const struct session *session, struct message *start)
{
    const json_t *numbers = json_object_get(start->body, "files");
    const json_t *on_terminal = json_object_get(start->body, "on_terminal");
    int highest = STDERR_FILENO;

    for (size_t i = 0; i < start->fd_count; i++) {
        int number = (int)json_integer_value(json_array_get(numbers, i));

        highest = number > highest ? number : highest;
    }
    int terminal = fcntl(session->terminal, F_DUPFD_CLOEXEC, highest + 1);

    for (size_t i = 0; i < start->fd_count; i++)
        start->fds[i] = fcntl(start->fds[i], F_DUPFD_CLOEXEC, highest + 1);
    if (close_range(0, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail_errno("closing files");
    for (size_t i = 0; i < start->fd_count; i++) {
        if (dup2(start->fds[i], (int)json_integer_value(json_array_get(numbers, i))) < 0)
            return fail_errno("passing on an open file");
    }
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        if (json_is_true(json_array_get(on_terminal, (size_t)stream)) && dup2(terminal, stream) < 0)
            return fail_errno("attaching the terminal");
    }
    return 0;
}

static _Noreturn void become_command(const struct session *session, struct message *start)
{
    /* A group of its own, with a parent outside it, is what lets Ctrl-Z stop it. */
    setpgid(0, 0);
    if (session->terminal >= 0)
        tcsetpgrp(session->terminal, getpid());
    int code = EXIT_BULKHEAD_FAILED;

    if (place_files(session, start) == 0 &&
        launch_exec(json_object_get(start->body, "launch"), session->variables) < 0)
        code = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    say("%s", error_message());
    _exit(code);
}

static int start_command(struct session *session, struct message *start)
{
    if (session->command ||
        json_array_size(json_object_get(start->body, "files")) != start->fd_count)
        return fail("malformed request to start a command");
    for (size_t i = 0; i < start->fd_count; i++) {
        if (!launch_may_inherit(start->fds[i]))
            return fail("only pipes and plain files may be passed into a job");
    }
    pid_t pid = fork();

    if (pid < 0)
        return fail_errno("starting the command");
    if (pid == 0)
        become_command(session, start);
    setpgid(pid, pid); /* whichever of us runs first, a signal finds the group */
    session->command = pid;
    return 0;
}

static void pass_signal(const struct session *session, const json_t *request)
{
    if (session->command)
        kill(json_flag(request, "group") ? -session->command : session->command,
             (int)json_whole(request, "number"));
}

static int dial_name(const char *name, uint16_t port)
{
    OWNED(addrinfo_list) *found = NULL;

    errno = ECONNREFUSED;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return -1;
    for (const struct addrinfo *option = found; option; option = option->ai_next) {
        struct endpoint to = {endpoint_from_socket_address(option->ai_addr).address, port};
        OWNED_FD fd = tcp_socket(&to.address);

        if (fd >= 0 && tcp_start_connect(fd, &to) == 0 &&
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1) == 1 &&
            !(errno = socket_error(fd)))
            return fd_move(&fd);
    }
    return -1;
}

static int dial(const struct session *session, const json_t *request)
{
    uint16_t port = (uint16_t)json_whole(request, "port");
    char hostname[HOST_NAME_MAX + 1] = "";
    OWNED_FD fd = dial_name("localhost", port);

    if (fd < 0 && gethostname(hostname, sizeof(hostname) - 1) == 0)
        fd = dial_name(hostname, port);
    if (fd >= 0)
        return message_send_fds(session->client, BARE_MESSAGE("dialled"), &fd, 1);
    error_set("the job does not listen on port %u", port);
    return message_send(session->client, message_from_error());
}

/* Returns 0 once the client has gone. */
static int serve_request(struct session *session)
{
    OWNED_MESSAGE request = {0};
    int received = message_receive(session->client, &request);

    if (received <= 0)
        return received;
    if (message_is(request.body, "terminal"))
        TRY(open_terminal(session));
    else if (message_is(request.body, "start"))
        TRY(start_command(session, &request));
    else if (message_is(request.body, "dial"))
        TRY(dial(session, request.body));
    else if (message_is(request.body, "signal"))
        pass_signal(session, request.body);
    return 1;
}

static int serve(struct session *session)
{
    sigset_t blocked;
    int status;

    /* Nothing but SIGKILL ends a session before its command, whoever the job signals. */
    sigfillset(&blocked);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    OWNED_FD signals = signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK);
    struct pollfd sources[] = {{session->client, POLLIN, 0}, {signals, POLLIN, 0}};

    if (signals < 0 || setsid() < 0)
        return fail_errno("starting a session");
    for (;;) {
        if (poll(sources, COUNT(sources), -1) < 0)
            continue;
        if (sources[0].revents) {
            int served = serve_request(session);

            if (served <= 0)
                return served < 0 ? -1 : 128 + SIGKILL;
        }
        BEST_EFFORT(read(signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)));
        if (!session->command || waitpid(session->command, &status, WNOHANG | WUNTRACED) <= 0)
            continue;
        /* If the client has gone, the next poll says so. */
        BEST_EFFORT(message_send(session->client, MESSAGE(WIFSTOPPED(status) ? "stopped" : "exited",
                                                          "s:i", "status", status)));
        if (!WIFSTOPPED(status)) {
            session->command = 0;
            return exit_code_of(status);
        }
    }
}

int session_serve(int client, const json_t *variables)
{
    struct session session = {.client = client, .terminal = -1, .variables = variables};
    int code = serve(&session);

    if (session.command)
        kill(-session.command, SIGKILL);
    if (code >= 0)
        return code;
    BEST_EFFORT(message_send(client, message_from_error())); /* it may be why we are here */
    return EXIT_BULKHEAD_FAILED;
}
