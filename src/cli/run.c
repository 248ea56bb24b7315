/* `bulkhead run`. */
#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cell/job_request.h"
#include "cell/session.h"
#include "cell/user.h"
#include "cli/attach.h"
#include "cli/command.h"
#include "cli/services.h"

#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <string.h>

#define DEFAULT_WAIT_SECONDS 300

/* The link may go on delivering to a slow reader for much longer, and needs no client for that. */
#define CLEANUP_MILLISECONDS 3000

static json_t *read_labels(const json_t *given)
{
    OWNED(json_t) *labels = json_object();

    for (size_t i = 0; i < json_array_size(given); i++) {
        OWNED_MEMORY char *key = text_printable(json_text_at(given, i));
        char *equals = key ? strchr(key, '=') : NULL;

        if (!equals) {
            error_set("the label \"%s\" is not KEY=VALUE", json_text_at(given, i));
            return NULL;
        }
        *equals = '\0';
        if (json_object_get(labels, key)) {
            error_set("the label %s is given twice", key);
            return NULL;
        }
        if (json_put(labels, key, json_string(equals + 1)) < 0)
            return NULL;
    }
    return MOVE(labels);
}

static json_t *describe_job(const struct invocation *invocation)
{
    OWNED(json_t) *labels = read_labels(json_object_get(invocation->options, "label"));
    OWNED(json_t) *nodes =
        labels ? names_from_list("node", option_text(invocation, "nodes", "")) : NULL;
    long wait = DEFAULT_WAIT_SECONDS;

    if (!nodes || option_seconds(invocation, "wait", &wait) < 0)
        return NULL;
    OWNED(json_t) *request =
        MESSAGE("run", "s:o, s:o, s:O, s:O, s:I, s:o", "name",
                json_printable(option_text(invocation, "job", "")), "namespace",
                json_printable(option_text(invocation, "namespace", DEFAULT_NAMESPACE)), "labels",
                labels, "nodes", nodes, "wait", (json_int_t)wait, "command",
                command_summary("", invocation->operands));

    return request && job_request_check(request, NULL) == 0 ? MOVE(request) : NULL;
}

/* Root without capabilities could not even write to the sudoer's folder, so the job is theirs. */
static int add_user(json_t *request, const char *name)
{
    OWNED_USER user = {0};

    if (!name)
        return 0;
    TRY(user_named(name, &user));
    const struct passwd *account = getpwuid(user.uid);

    if (account && user.uid != getuid() &&
        (setenv("HOME", account->pw_dir, true) < 0 || setenv("USER", account->pw_name, true) < 0 ||
         setenv("LOGNAME", account->pw_name, true) < 0))
        return fail_memory();
    return json_put(request, "user", json_printable(name));
}

/* An automounter answers only in the host's mount namespace, so it is woken from here. */
static json_t *awake_path(const char *path)
{
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    fd_close(&folder);
    return json_from_path(path);
}

static int add_paths(json_t *request, const json_t *writable)
{
    OWNED_MEMORY char *here = getcwd(NULL, 0);
    OWNED(json_t) *paths = json_array();
    const char *home = getenv("HOME");

    if (!here)
        return fail_errno("finding the working folder");
    for (size_t i = 0; i < json_array_size(writable); i++) {
        const char *path = json_text_at(writable, i);
        OWNED_MEMORY char *absolute =
            *path == '/' ? strdup(path) : text_format("%s/%s", here, path);

        if (!*path)
            return fail("--writable is empty");
        TRY(absolute ? json_push(paths, awake_path(absolute)) : fail_memory());
    }
    TRY(json_put(request, "cwd", json_from_path(here)));
    TRY(json_put(request, "home", awake_path(home ? home : "")));
    return json_put(request, "writable", MOVE(paths));
}

static void show_news(const json_t *body)
{
    const json_t *notices = json_object_get(body, "notices");

    for (size_t i = 0; i < json_array_size(notices); i++)
        say("%s.", json_text_at(notices, i));
    if (message_is(body, "waiting") && isatty(STDERR_FILENO))
        say("waiting for %s.", json_text(body, "missing"));
}

/* `news` holds the keeper's first message. Returns the session. */
static int await_start(int keeper, struct message *news)
{
    while (!message_is(news->body, "session")) {
        if (message_is(news->body, "error"))
            return fail("%s", json_text(news->body, "reason"));
        show_news(news->body);
        if (message_receive(keeper, news) <= 0)
            return fail("the job's keeper was killed before the job began");
    }
    return message_take_fd(news, 0);
}

/* Returns the exit status as the keeper saw it. */
static int await_cleanup(int keeper, const struct outcome *outcome)
{
    OWNED_MESSAGE news = {0};

    while (poll(&(struct pollfd){.fd = keeper, .events = POLLIN}, 1,
                outcome->known ? CLEANUP_MILLISECONDS : -1) > 0 &&
           message_receive(keeper, &news) > 0) {
        if (message_is(news.body, "error"))
            return fail("%s", json_text(news.body, "reason"));
        if (message_is(news.body, "ended"))
            return (int)json_whole(news.body, "code");
        show_news(news.body);
    }
    return outcome->known ? 0 : fail("the job's keeper was killed, and the job with it");
}

static int run(const struct invocation *invocation)
{
    OWNED(json_t) *request = describe_job(invocation);
    OWNED_MESSAGE news = {0};
    struct outcome outcome;

    if (!request)
        return usage_error();
    TRY(add_user(request, option_text(invocation, "user", sudo_user())));
    TRY(add_paths(request, json_object_get(invocation->options, "writable")));
    OWNED_FD keeper = ask_agent(MOVE(request), &news);

    TRY(keeper);
    OWNED_FD session = await_start(keeper, &news);

    TRY(session);
    TRY(attach_run(session, invocation->operands, &outcome));
    int status = await_cleanup(keeper, &outcome);

    return status >= 0 && outcome.known ? attach_mirror(&outcome) : status;
}

const struct command command_run = {
    .name = "run",
    .operands = "-- COMMAND...",
    .least = 1,
    .most = ANY_NUMBER,
    .options_end_at_operand = true,
    .summary = "Run a command as a job, isolated and with its own identity",
    .run = run,
    .failure_status = EXIT_BULKHEAD_FAILED,
    .options =
        {
            {"job", "NAME", "the job's name (default: its id)"},
            {"namespace", "NAME", "the tenant; you must be in that Unix group"},
            {"label", "KEY=VALUE", "may be repeated", true},
            {"nodes", "A,B", "all the job's nodes; run the same job on each"},
            {"wait", "TIME", "how long to wait for the other nodes (default 5m)"},
            {"user", "USER", "for root: whom to run as (default: whoever called sudo)"},
            {"writable", "PATH", "a path the job may change; may be repeated", true},
        },
};
