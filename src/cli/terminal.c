#include "cli/terminal.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/message.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

/* `fg` on a running job sends no signal, nor does a pager that leaves. */
#define RECHECK_MILLISECONDS 200

/* More than a pseudo-terminal holds. A job that is still writing is not waited for. */
#define MOST_READS_TO_DRAIN 64

int terminal_open(struct terminal *terminal, int session)
{
    static const int by_preference[] = {STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO};
    OWNED_MESSAGE reply = {0};
    struct termios settings = {0};

    *terminal = (struct terminal){.master = -1, .screen = -1, .has_input = isatty(STDIN_FILENO)};
    FOR_EACH(stream, by_preference) {
        if (terminal->screen < 0 && tcgetattr(*stream, &settings) == 0)
            terminal->screen = *stream;
    }
    if (terminal->screen < 0)
        return 0;
    TRY(message_send(session, BARE_MESSAGE("terminal")));
    TRY(message_expect(session, "terminal", &reply));
    TRY(terminal->master = message_take_fd(&reply, 0));

    terminal->interactive = terminal->has_input && terminal->screen == STDOUT_FILENO;
    if (!terminal->interactive) {
        /* The user's terminal does these already. */
        settings.c_oflag &= ~(tcflag_t)OPOST;
        settings.c_lflag &= ~(tcflag_t)ECHO;
    }
    terminal->saved = settings;
    terminal_copy_size(terminal);
    if (tcsetattr(terminal->master, TCSANOW, &settings) < 0 ||
        fcntl(terminal->master, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("setting up the job's terminal");
    return 0;
}

void terminal_copy_size(const struct terminal *terminal)
{
    struct winsize size;

    if (ioctl(terminal->screen, TIOCGWINSZ, &size) == 0)
        ioctl(terminal->master, TIOCSWINSZ, &size);
}

static bool claim_input(struct terminal *terminal)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    struct termios settings;

    if ((foreground > 0 && foreground != getpgrp()) || tcgetattr(STDIN_FILENO, &settings) < 0)
        return false;
    if (!terminal->interactive)
        return settings.c_lflag & ICANON; /* otherwise a pager has it */
    if (!terminal->raw) {
        terminal->saved = settings;
        cfmakeraw(&settings);
        terminal->raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &settings) == 0;
        terminal_copy_size(terminal);
    }
    return true;
}

int terminal_prepare(struct terminal *terminal, struct pollfd sources[TERMINAL_SOURCES])
{
    bool wants_input = terminal->master >= 0 && terminal->has_input && !terminal->typed_size;
    bool may_read = wants_input && claim_input(terminal);

    sources[0] =
        (struct pollfd){terminal->master, terminal->typed_size ? POLLIN | POLLOUT : POLLIN, 0};
    sources[1] = (struct pollfd){may_read ? STDIN_FILENO : -1, POLLIN, 0};
    return wants_input && !may_read ? RECHECK_MILLISECONDS : -1;
}

static bool show_output(struct terminal *terminal)
{
    char output[16384];
    ssize_t size = read(terminal->master, output, sizeof(output));

    if (size < 0 && errno != EAGAIN)
        fd_close(&terminal->master);
    if (size > 0) /* a terminal that has hung up says so with SIGHUP */
        BEST_EFFORT(fd_write_all(terminal->screen, output, (size_t)size));
    return size > 0;
}

static void take_input(struct terminal *terminal, short events)
{
    if (!claim_input(terminal) && !(events & POLLHUP))
        return;
    ssize_t size = read(STDIN_FILENO, terminal->typed, sizeof(terminal->typed));

    if (size > 0) {
        terminal->typed_size = (size_t)size;
        terminal->interrupted |=
            !!memchr(terminal->typed, terminal->saved.c_cc[VINTR], (size_t)size);
    } else if (events & POLLHUP || (size < 0 && errno != EAGAIN)) {
        terminal->has_input = false;
    } else if (size == 0) {
        terminal->typed[terminal->typed_size++] = (char)terminal->saved.c_cc[VEOF];
    }
}

void terminal_serve(struct terminal *terminal, const struct pollfd sources[TERMINAL_SOURCES])
{
    if (sources[0].revents & ~POLLOUT)
        show_output(terminal);
    if (sources[1].revents)
        take_input(terminal, sources[1].revents);
    ssize_t sent =
        terminal->typed_size ? write(terminal->master, terminal->typed, terminal->typed_size) : 0;

    if (sent > 0) {
        terminal->typed_size -= (size_t)sent;
        memmove(terminal->typed, terminal->typed + sent, terminal->typed_size);
    }
}

void terminal_release(struct terminal *terminal)
{
    for (int reads = 0; reads < MOST_READS_TO_DRAIN && show_output(terminal); reads++)
        continue;
    if (terminal->raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
    terminal->raw = false;
}
