/* `bulkhead job list`, `show` and `stop`. */
#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/services.h"
#include "cli/table.h"

#define DEFAULT_GRACE_SECONDS 10
#define STOP_SLACK_SECONDS 10
#define STOP_POLL_MICROSECONDS 50000

static int list(const struct invocation *invocation)
{
    static const struct column columns[] = {
        {"ID", "id"},       {"NAMESPACE", "namespace"}, {"NAME", "name"},   {"OWNER", "owner"},
        {"STATE", "state"}, {"STARTED", "started"},     {"NODES", "nodes"}, {0},
    };
    OWNED_MESSAGE reply = {0};

    TRY(ask_about_jobs(MESSAGE("job-list", "s:b", "all", json_flag(invocation->options, "all")),
                       &reply));
    const json_t *jobs = json_object_get(reply.body, "jobs");

    return json_flag(invocation->options, "json") ? print_json(jobs, JSON_INDENT(2))
                                                  : print_table(jobs, columns);
}

const struct command command_job_list = {
    .name = "job list",
    .summary = "List running jobs",
    .run = list,
    .options = {{"all", NULL, "ended ones too, up to the last 1000"}, JSON_OPTION},
};

static int print_job(const json_t *job)
{
    static const struct column fields[] = {
        {"ID", "id"},
        {"Name", "name"},
        {"Namespace", "namespace"},
        {"Owner", "owner"},
        {"Labels", "labels"},
        {"Identity", "spiffe_id"},
        {"State", "state"},
        {"Started", "started"},
        {"Stopped by", "stopped_by"},
        {0},
    };
    static const struct column members[] = {
        {"NODE", "node"},
        {"ENGINE", "engine"},
        {"IDENTITY EXPIRES", "identity_expires"},
        {"ENDED", "ended"},
        {"EXIT", "exit_code"},
        {"COMMAND", "command"},
        {0},
    };
    static const struct column accesses[] = {
        {"ENTERED", "time"}, {"NODE", "node"}, {"BY", "user"}, {"FOR", "purpose"}, {0},
    };

    TRY(print_fields(job, fields));
    putchar('\n');
    TRY(print_table(json_object_get(job, "members"), members));
    if (!json_array_size(json_object_get(job, "accesses")))
        return 0;
    putchar('\n');
    return print_table(json_object_get(job, "accesses"), accesses);
}

static int show(const struct invocation *invocation)
{
    OWNED_MESSAGE reply = {0};

    TRY(ask_about_jobs(MESSAGE("job-show", "s:o", "job", json_printable(invocation->operands[0])),
                       &reply));
    const json_t *job = json_object_get(reply.body, "job");

    return json_flag(invocation->options, "json") ? print_json(job, JSON_INDENT(2))
                                                  : print_job(job);
}

const struct command command_job_show = {
    .name = "job show",
    .operands = "JOB",
    .least = 1,
    .most = 1,
    .summary = "Show a job, its nodes, and who has entered it",
    .run = show,
    .options = {JSON_OPTION},
};

static int stop(const struct invocation *invocation)
{
    long grace = DEFAULT_GRACE_SECONDS;
    OWNED_MESSAGE reply = {0};

    if (option_seconds(invocation, "grace", &grace) < 0)
        return usage_error();
    TRY(ask_about_jobs(MESSAGE("job-stop", "s:o, s:I", "job",
                               json_printable(invocation->operands[0]), "grace", (json_int_t)grace),
                       &reply));
    OWNED(json_t) *id = json_incref(json_object_get(json_object_get(reply.body, "job"), "id"));
    double began = clock_now();
    bool told = !isatty(STDERR_FILENO);

    while (text_equal(json_text(json_object_get(reply.body, "job"), "state"), "running")) {
        if (clock_now() > began + (double)grace + STOP_SLACK_SECONDS)
            return fail(
                "the job has not ended on every node. One that is out of reach stops it when "
                "it returns; `bulkhead job show` says which");
        if (!told && clock_now() > began + 1) {
            say("waiting for the job to end. It is killed after %ld s.", grace);
            told = true;
        }
        usleep(STOP_POLL_MICROSECONDS);
        TRY(ask_about_jobs(MESSAGE("job-show", "s:O", "job", id), &reply));
    }
    return 0;
}

const struct command command_job_stop = {
    .name = "job stop",
    .operands = "JOB",
    .least = 1,
    .most = 1,
    .summary = "Stop a job on all its nodes, and wait until it has ended",
    .run = stop,
    .options = {{"grace", "TIME", "between SIGTERM and SIGKILL (default 10s)"}},
};
