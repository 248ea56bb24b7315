/* `bulkhead monitor`. */
#include "agent/monitor.h"
#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/services.h"
#include "cli/table.h"

static int print_event(json_t *event, bool as_json)
{
    if (as_json) {
        json_object_set(event, "event", json_object_get(event, "op"));
        json_object_del(event, "op");
        json_object_del(event, "version");
        print_json(event, JSON_COMPACT);
    } else {
        OWNED_MEMORY char *line = monitor_describe(event);
        OWNED_MEMORY char *shown = line ? text_printable(line) : NULL;

        if (!shown)
            return -1;
        printf("%s %s\n", json_text(event, "time"), shown);
    }
    return fflush(stdout) ? fail_errno("writing to standard output") : 0;
}

static int monitor(const struct invocation *invocation)
{
    OWNED_MESSAGE event = {0};
    OWNED_FD agent = ask_agent(MESSAGE("monitor", "s:o, s:b", "job",
                                       json_printable(option_text(invocation, "job", "")), "denied",
                                       json_flag(invocation->options, "denied")),
                               &event);

    TRY(agent);
    say("watching this node's flows.");
    while (message_receive(agent, &event) > 0)
        TRY(print_event(event.body, json_flag(invocation->options, "json")));
    return fail("the agent has stopped. Running jobs stay confined");
}

const struct command command_monitor = {
    .name = "monitor",
    .summary = "Stream this node's allowed and denied flows",
    .run = monitor,
    .options =
        {
            {"job", "JOB", "only this job's"},
            {"denied", NULL, "only refusals"},
            {"json", NULL, "print one JSON object a line"},
        },
};
