/* `bulkhead job exec`. */
#include "base/cleanup.h"
#include "base/json.h"
#include "cell/session.h"
#include "cli/attach.h"
#include "cli/command.h"

static int exec_in_job(const struct invocation *invocation)
{
    char *const *command = invocation->operands + 1;
    bool ptrace = json_flag(invocation->options, "ptrace");
    OWNED_FD session =
        attach_enter(invocation->operands[0],
                     command_summary(ptrace ? "exec --ptrace" : "exec", command), ptrace);
    struct outcome outcome;

    TRY(session);
    TRY(attach_run(session, command, &outcome));
    return outcome.known ? attach_mirror(&outcome) : fail("the job ended while the command ran");
}

const struct command command_job_exec = {
    .name = "job exec",
    .operands = "JOB -- COMMAND...",
    .least = 2,
    .most = ANY_NUMBER,
    .summary = "Run a command inside your job on this node",
    .run = exec_in_job,
    .failure_status = EXIT_BULKHEAD_FAILED,
    .options = {{"ptrace", NULL, "let it debug the job's processes even where Yama forbids that"}},
};
