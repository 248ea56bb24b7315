/* `bulkhead authority` and `bulkhead agent`. */
#include "agent/agent.h"
#include "authority/authority.h"
#include "base/json.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/process.h"
#include "cli/command.h"
#include "cli/services.h"
#include "link/gate.h"
#include "link/record.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define SHORTEST_SVID_LIFETIME 4
#define OWN_INVITATION_SECONDS 60

static int become_daemon(void)
{
    umask(077);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_DUMPABLE, 0); /* both hold keys */
    raise_open_file_limit();
    TRY(loop_init());
    return loop_stop_on_signals();
}

static int run_authority(const struct invocation *invocation)
{
    struct authority_options options = {
        .state_folder = state_folder(),
        .listen = option_text(invocation, "listen", NULL),
        .advertise = option_text(invocation, "advertise", NULL),
        .trust_domain = option_text(invocation, "trust-domain", NULL),
        .svid_lifetime = DEFAULT_SVID_LIFETIME,
    };
    char host[HOST_SIZE];
    uint16_t port;

    error_set("--listen ADDRESS:PORT is required");
    if (!options.listen || host_port_split(options.listen, host, &port) < 0 ||
        (options.advertise && host_port_split(options.advertise, host, &port) < 0) ||
        (options.trust_domain && spiffe_check_domain(options.trust_domain) < 0) ||
        option_seconds(invocation, "svid-lifetime", &options.svid_lifetime) < 0)
        return usage_error();
    if (options.svid_lifetime < SHORTEST_SVID_LIFETIME) {
        error_set("--svid-lifetime must be at least %ds", SHORTEST_SVID_LIFETIME);
        return usage_error();
    }
    int result = become_daemon() < 0 || authority_start(&options) < 0 ? -1 : loop_run();

    authority_stop();
    return result;
}

const struct command command_authority = {
    .name = "authority",
    .summary = "Run the cluster's authority",
    .run = run_authority,
    .options =
        {
            {"listen", "ADDRESS:PORT", "where agents connect (required)"},
            {"advertise", "HOST:PORT", "what tokens tell agents to dial, if that differs"},
            {"trust-domain", "NAME",
             "set once, at the first start (default " DEFAULT_TRUST_DOMAIN ")"},
            {"svid-lifetime", "TIME", "how long a job's certificate lasts (default 1h)"},
        },
};

static int invite_this_machine(struct message *reply)
{
    struct membership self;

    TRY(membership_alone(&self));
    return ask_authority(MESSAGE("node-invite", "s:s, s:[s], s:i", "node", self.node, "namespaces",
                                 "default", "lifetime", OWN_INVITATION_SECONDS),
                         reply);
}

/* With no token, the agent joins the authority beside it, or else brings its own. */
static int serve_as_agent(struct agent_options *options)
{
    OWNED_MESSAGE invitation = {0};

    if (geteuid() != 0)
        return fail("the agent needs root. Run it with sudo");
    TRY(become_daemon());
    if (!options->token && !node_has_joined() && authority_is_here()) {
        TRY(invite_this_machine(&invitation));
        options->token = json_text(invitation.body, "token");
    } else if (!options->token && !node_has_joined()) {
        if (authority_start(&(struct authority_options){
                .state_folder = state_folder(), .svid_lifetime = DEFAULT_SVID_LIFETIME}) < 0)
            return errno == EWOULDBLOCK ? fail("an agent is already running in %s", state_folder())
                                        : -1;
        options->connect_locally = authority_connect_locally;
        log_line("this node is in no cluster, so it is its own authority");
    }
    TRY(agent_start(options));
    return loop_run();
}

static int run_agent(const struct invocation *invocation)
{
    struct agent_options options = {
        .state_folder = state_folder(),
        .token = option_text(invocation, "join", NULL),
        .engine = option_text(invocation, "engine", "auto"),
        .key_records = RECORD_KEY_LIMIT,
        .gate_port = GATE_DEFAULT_PORT,
    };
    const char *instructions;
    struct token token;

    if ((options.token && token_decode(options.token, &token) < 0) ||
        !aead_start(options.engine, &instructions) ||
        option_number(invocation, "gate-port", 1, UINT16_MAX, &options.gate_port) < 0 ||
        option_number(invocation, "key-records", RECORD_LEAST_KEY_LIMIT, RECORD_KEY_LIMIT,
                      &options.key_records) < 0)
        return usage_error();
    int result = serve_as_agent(&options);

    agent_stop();
    authority_stop();
    return result;
}

const struct command command_agent = {
    .name = "agent",
    .summary = "Run this node's agent",
    .run = run_agent,
    .options =
        {
            {"join", "TOKEN", "join a cluster; needed only the first time"},
            {"gate-port", "PORT", "where other nodes connect (default 7441)"},
            {"engine", "NAME", "what seals records: auto, ipsec-mb or evp"},
            {"key-records", "NUMBER", "records sealed with one key (default and most 16777216)"},
        },
};
