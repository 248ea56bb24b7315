#include "cli/embedded.h"

#include "agent/agent.h"
#include "authority/authority.h"
#include "base/file.h"
#include "base/json.h"
#include "base/loop.h"
#include "base/mailbox.h"
#include "base/process.h"
#include "base/socket.h"
#include "cli/services.h"
#include "link/record.h"

#include <fcntl.h>
#include <sys/wait.h>

/* Long enough for the authority to hear of the last job's end. */
#define FAREWELL_SECONDS 0.002

static int lifeline = -1;
static pid_t helper;

int embedded_start(void)
{
    OWNED_FD state = folder_ensure(AT_FDCWD, state_folder(), 0755);
    OWNED_MEMORY char *path = state < 0 ? NULL : realpath(state_folder(), NULL);
    const char *cgroup = getenv("BULKHEAD_CGROUP");
    OWNED_MESSAGE reply = {0};

    if (!path)
        return fail_errno("%s", state_folder());
    embedded_release();
    TRY(helper = helper_start(&(struct helper){"embedded", -1, 0}, &lifeline));
    TRY(message_send(lifeline, MESSAGE("setup", "s:o, s:o", "folder", json_from_path(path),
                                       "cgroup", json_from_path(cgroup ? cgroup : ""))));
    TRY(message_expect(lifeline, "ready", &reply));
    return !json_flag(reply.body, "busy");
}

void embedded_release(void)
{
    OWNED_MESSAGE staying = {0};

    if (lifeline < 0)
        return;
    shutdown(lifeline, SHUT_WR);
    if (message_receive(lifeline, &staying) == 0)
        waitpid(helper, NULL, 0);
    fd_close(&lifeline);
}

static struct event *starter;

static void leave_if_still_idle(int fd, short what, void *context)
{
    if (agent_is_idle())
        loop_stop();
    else
        BEST_EFFORT(message_send(PARENT_FD, BARE_MESSAGE("staying"))); /* it may have been killed */
}

static void on_idle(void)
{
    if (!starter)
        event_base_once(loop_base(), -1, EV_TIMEOUT, leave_if_still_idle, NULL,
                        &(struct timeval){.tv_usec = (long)(FAREWELL_SECONDS * 1e6)});
}

static void on_released(int fd, short what, void *context)
{
    loop_cancel(&starter);
    on_idle();
}

static int serve(const char *folder)
{
    const struct authority_options authority = {.state_folder = folder,
                                                .svid_lifetime = DEFAULT_SVID_LIFETIME};
    const struct agent_options agent = {.state_folder = folder,
                                        .engine = "auto",
                                        .key_records = RECORD_KEY_LIMIT,
                                        .connect_locally = authority_connect_locally,
                                        .on_idle = on_idle};

    TRY(loop_init());
    TRY(loop_stop_on_signals());
    if (!(starter = loop_watch(PARENT_FD, EV_READ, on_released, NULL)))
        return -1;
    if (authority_start(&authority) < 0 || agent_start(&agent) < 0)
        return errno == EWOULDBLOCK ? message_send(PARENT_FD, MESSAGE("ready", "s:b", "busy", true))
                                    : -1;
    TRY(message_send(PARENT_FD, BARE_MESSAGE("ready")));
    return loop_run();
}

int embedded_main(void)
{
    OWNED_MESSAGE setup = {0};

    TRY(message_expect(PARENT_FD, "setup", &setup));
    OWNED_MEMORY char *folder = json_to_path(json_object_get(setup.body, "folder"));
    OWNED_MEMORY char *cgroup = json_to_path(json_object_get(setup.body, "cgroup"));

    if (!folder || !cgroup || (*cgroup && setenv("BULKHEAD_CGROUP", cgroup, true) < 0))
        return fail_memory();
    int result = serve(folder);

    agent_stop();
    authority_stop();
    return result;
}
