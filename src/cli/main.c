#include "agent/warden.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "cell/init.h"
#include "cell/keeper.h"
#include "cell/session.h"
#include "cli/command.h"
#include "cli/embedded.h"
#include "link/gate.h"
#include "link/link.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

static const struct command *const commands[] = {
    &command_run,         &command_job_list,    &command_job_show,  &command_job_exec,
    &command_job_forward, &command_job_stop,    &command_monitor,   &command_authority,
    &command_agent,       &command_node_invite, &command_node_list, &command_node_remove,
};

/* Roles in which bulkhead starts itself: see base/process.h. */
static int run_helper(const char *role)
{
    static const struct {
        const char *role;
        int (*main)(void);
    } helpers[] = {
        {"keeper", keeper_main}, {"init", init_main},     {"link", link_main},
        {"gate", gate_main},     {"warden", warden_main}, {"embedded", embedded_main},
    };
    char title[16];

    FOR_EACH(helper, helpers) {
        if (!text_equal(role, helper->role))
            continue;
        snprintf(title, sizeof(title), "bulkhead-%s", role);
        prctl(PR_SET_NAME, title);
        signal(SIGPIPE, SIG_IGN);
        signal(SIGCHLD, SIG_DFL);
        raise_open_file_limit();
        OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
        int status = helper->main();

        if (status >= 0)
            return status;
        if (message_send(PARENT_FD, message_from_error()) < 0)
            say("helpers are started by bulkhead itself.");
        return EXIT_BULKHEAD_FAILED;
    }
    return EXIT_USAGE;
}

/* With `group`, only the commands that start with that word. Returns whether there were any. */
static bool print_commands(FILE *out, const char *group)
{
    bool any = false;

    FOR_EACH(command, commands) {
        const char *name = (*command)->name;

        if (group && !(text_starts_with(name, group) && name[strlen(group)] == ' '))
            continue;
        if (!any)
            fputs("Usage: bulkhead COMMAND [OPTION]...\n\n", out);
        fprintf(out, "  %-13s %s\n", name, (*command)->summary);
        any = true;
    }
    if (any)
        fputs("\n`bulkhead COMMAND --help` lists a command's options.\n", out);
    return any;
}

static bool asks_for_help(const char *word)
{
    return text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help");
}

/* Returns how many words of the command line name the command, or 0. */
static int words_matched(const char *name, char **words)
{
    size_t first = strcspn(name, " ");

    if (strlen(words[0]) != first || strncmp(name, words[0], first) != 0)
        return 0;
    if (!name[first])
        return 1;
    return text_equal(name + first + 1, words[1]) ? 2 : 0;
}

int main(int count, char **arguments)
{
    /* A closed standard stream must not become one of our sockets. A job still finds it closed. */
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) < 0)
            return EXIT_FAILURE;
    }
    if (count < 2 || asks_for_help(arguments[1])) {
        print_commands(count < 2 ? stderr : stdout, NULL);
        return count < 2 ? EXIT_USAGE : EXIT_SUCCESS;
    }
    if (text_equal(arguments[1], "--version"))
        return puts("bulkhead " BULKHEAD_VERSION) < 0;
    if (text_equal(arguments[1], "helper"))
        return run_helper(arguments[2]);
    FOR_EACH(command, commands) {
        int words = words_matched((*command)->name, arguments + 1);

        if (words)
            return command_execute(*command, count - words, arguments + words);
    }
    if (asks_for_help(arguments[2]) && print_commands(stdout, arguments[1]))
        return EXIT_SUCCESS;
    if (!print_commands(stderr, arguments[1]))
        say("\"%s\" is not a command. See `bulkhead --help`.", arguments[1]);
    return EXIT_USAGE;
}
