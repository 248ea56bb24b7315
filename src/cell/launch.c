#include "cell/launch.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define MEMORY_DEVICES_MAJOR 1

static json_t *encode_strings(char *const *strings)
{
    OWNED(json_t) *encoded = json_array();

    for (; *strings; strings++) {
        if (json_push(encoded, json_from_path(*strings)) < 0)
            return NULL;
    }
    return MOVE(encoded);
}

/* Nothing is freed, since the next step is execve or exit. */
static char **decode_strings(const json_t *encoded)
{
    char **strings = calloc(json_array_size(encoded) + 1, sizeof(*strings));

    for (size_t i = 0; strings && i < json_array_size(encoded); i++)
        strings[i] = json_to_path(json_array_get(encoded, i));
    return strings;
}

json_t *launch_capture(char *const *command)
{
    OWNED(json_t) *limits = json_array();
    OWNED(json_t) *ignored = json_array();
    OWNED(json_t) *cores = json_array();
    mode_t mask = umask(0);
    struct sigaction action;
    struct rlimit limit;
    cpu_set_t allowed;
    int failed = 0;

    umask(mask);
    for (unsigned resource = 0; resource < RLIMIT_NLIMITS && getrlimit(resource, &limit) == 0;
         resource++)
        failed |= json_push(
            limits, json_pack("[I, I]", (json_int_t)limit.rlim_cur, (json_int_t)limit.rlim_max));
    for (int number = 1; number < SIGRTMIN; number++) {
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            failed |= json_push(ignored, json_integer(number));
    }
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
        for (size_t core = 0; core < CPU_SETSIZE; core++)
            failed |=
                CPU_ISSET(core, &allowed) ? json_push(cores, json_integer((json_int_t)core)) : 0;
    }
    return failed ? NULL
                  : json_pack("{s:o, s:o, s:i, s:i, s:O, s:O, s:O}", "command",
                              encode_strings(command), "environment", encode_strings(environ),
                              "umask", mask, "nice", getpriority(PRIO_PROCESS, 0), "limits", limits,
                              "ignored", ignored, "cores", cores);
}

static int number_at(const json_t *array, size_t index)
{
    return (int)json_integer_value(json_array_get(array, index));
}

/* Each is granted as far as the agent's own hard limit allows. */
static void apply_limits(const json_t *limits)
{
    for (unsigned resource = 0; resource < json_array_size(limits); resource++) {
        json_int_t soft;
        json_int_t hard;
        struct rlimit limit;

        if (json_unpack(json_array_get(limits, resource), "[I, I]", &soft, &hard) < 0 ||
            getrlimit(resource, &limit) < 0)
            continue;
        if ((rlim_t)hard < limit.rlim_max)
            limit.rlim_max = (rlim_t)hard;
        limit.rlim_cur = (rlim_t)soft < limit.rlim_max ? (rlim_t)soft : limit.rlim_max;
        setrlimit(resource, &limit);
    }
}

static void apply_scheduling(const json_t *launch)
{
    const json_t *cores = json_object_get(launch, "cores");
    cpu_set_t allowed;

    CPU_ZERO(&allowed);
    for (size_t i = 0; i < json_array_size(cores); i++)
        CPU_SET((size_t)number_at(cores, i), &allowed);
    sched_setaffinity(0, sizeof(allowed), &allowed);
    setpriority(PRIO_PROCESS, 0, (int)json_whole(launch, "nice"));
}

static void apply_signals(const json_t *ignored)
{
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    for (size_t i = 0; i < json_array_size(ignored); i++)
        signal(number_at(ignored, i), SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static void adapt_environment(const json_t *variables)
{
    static const char *const scratch_folders[] = {"TMPDIR", "XDG_RUNTIME_DIR"};
    const char *name;
    json_t *value;

    json_object_foreach((json_t *)variables, name, value)
        setenv(name, json_string_value(value), true);
    /* With no way out, Hugging Face's libraries retry for most of a minute for each cached file. */
    setenv("HF_HUB_OFFLINE", "1", false);
    FOR_EACH(variable, scratch_folders) {
        const char *folder = getenv(*variable);

        if (folder && access(folder, W_OK) < 0)
            unsetenv(*variable);
    }
}

int launch_exec(const json_t *launch, const json_t *variables)
{
    OWNED_MEMORY char **command = decode_strings(json_object_get(launch, "command"));

    environ = decode_strings(json_object_get(launch, "environment"));
    if (!command || !command[0] || !environ)
        return fail("there is no command to run");
    adapt_environment(variables);
    umask((mode_t)json_whole(launch, "umask"));
    apply_scheduling(launch);
    apply_limits(json_object_get(launch, "limits"));
    apply_signals(json_object_get(launch, "ignored"));
    execvp(command[0], command);
    if (errno == ENOENT && text_starts_with(command[0], "/tmp/"))
        return fail("running %s: the job has a /tmp of its own. Add --writable for that folder",
                    command[0]);
    return fail_errno("running %s", command[0]);
}

bool launch_may_inherit(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 &&
           (S_ISFIFO(status.st_mode) || S_ISREG(status.st_mode) ||
            (S_ISCHR(status.st_mode) && major(status.st_rdev) == MEMORY_DEVICES_MAJOR));
}
