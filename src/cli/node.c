/* `bulkhead node`. */
#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/services.h"
#include "cli/table.h"

#define DEFAULT_INVITATION_SECONDS 3600

static int invite(const struct invocation *invocation)
{
    OWNED(json_t) *namespaces =
        names_from_list("namespace", option_text(invocation, "namespaces", "default"));
    const char *node = invocation->operands[0];
    long lifetime = DEFAULT_INVITATION_SECONDS;
    OWNED_MESSAGE reply = {0};

    if (!namespaces || name_check("node", node) < 0 ||
        option_seconds(invocation, "expires", &lifetime) < 0)
        return usage_error();
    TRY(ask_authority(MESSAGE("node-invite", "s:s, s:O, s:I", "node", node, "namespaces",
                              namespaces, "lifetime", (json_int_t)lifetime),
                      &reply));
    puts(json_text(reply.body, "token"));
    return 0;
}

const struct command command_node_invite = {
    .name = "node invite",
    .operands = "NAME",
    .least = 1,
    .most = 1,
    .summary = "Print a one-use token with which a node joins",
    .run = invite,
    .options =
        {
            {"namespaces", "LIST", "those that the node may run (default: default)"},
            {"expires", "TIME", "how long the token lasts (default 1h)"},
        },
};

static int list(const struct invocation *invocation)
{
    static const struct column columns[] = {
        {"NAME", "name"},
        {"CONNECTED", "connected"},
        {"JOINED", "joined"},
        {"NAMESPACES", "namespaces"},
        {0},
    };
    OWNED_MESSAGE reply = {0};

    TRY(ask_authority(BARE_MESSAGE("node-list"), &reply));
    const json_t *nodes = json_object_get(reply.body, "nodes");

    return json_flag(invocation->options, "json") ? print_json(nodes, JSON_INDENT(2))
                                                  : print_table(nodes, columns);
}

const struct command command_node_list = {
    .name = "node list",
    .summary = "List the cluster's nodes",
    .run = list,
    .options = {JSON_OPTION},
};

static int remove_node(const struct invocation *invocation)
{
    OWNED_MESSAGE reply = {0};

    if (name_check("node", invocation->operands[0]) < 0)
        return usage_error();
    TRY(ask_authority(MESSAGE("node-remove", "s:s", "node", invocation->operands[0]), &reply));
    return 0;
}

const struct command command_node_remove = {
    .name = "node remove",
    .operands = "NAME",
    .least = 1,
    .most = 1,
    .summary = "Give a node no more identities, or withdraw its token",
    .run = remove_node,
};
