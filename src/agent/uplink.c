#include "agent/uplink.h"

#include "agent/cells.h"
#include "agent/clients.h"
#include "base/channel.h"
#include "base/json.h"
#include "base/log.h"
#include "base/loop.h"

#define WELCOME_SECONDS 10

static const struct agent *agent;
static struct channel *channel;
static bool welcomed;
static double dialled_at;
static char trouble[512];

static void drop(void)
{
    channel_close(&channel);
    welcomed = false;
    if (!text_equal(trouble, error_message()))
        log_line("cannot reach the authority: %s. Running jobs go on", error_message());
    snprintf(trouble, sizeof(trouble), "%s", error_message());
    clients_authority_lost();
}

static void on_message(void *context, json_t *body)
{
    if (!body || (message_is(body, "error") && !json_object_get(body, "client"))) {
        if (body)
            error_set("%s", json_text(body, "reason"));
        drop();
    } else if (message_is(body, "welcome")) {
        if (!welcomed)
            log_line("node %s is ready", agent->membership.node);
        welcomed = true;
        trouble[0] = '\0';
    } else if (json_object_get(body, "client")) {
        clients_answer(body);
    } else {
        cells_hear_authority(body);
    }
}

static int dial(void)
{
    const struct membership *membership = &agent->membership;
    struct endpoint address;

    dialled_at = clock_now();
    if (agent->options.connect_locally) {
        int fd = agent->options.connect_locally(membership->node);

        TRY(fd);
        channel = channel_accept(fd, NULL, on_message, NULL);
    } else {
        TRY(endpoint_resolve(membership->authority.address, &address));
        SSL *tls = SSL_new(membership->tls);

        channel = tls ? channel_connect(&address, tls, on_message, NULL) : NULL;
    }
    if (!channel)
        return -1;
    channel_trust(channel);
    cells_catch_up();
    return 0;
}

void uplink_tick(void)
{
    if (channel && !welcomed && clock_now() > dialled_at + WELCOME_SECONDS) {
        error_set("no answer in %d s", WELCOME_SECONDS);
        drop();
    }
    if (!channel && dial() < 0)
        drop();
}

void uplink_start(const struct agent *started)
{
    agent = started;
    uplink_tick();
}

int uplink_check(void)
{
    if (welcomed || (channel && !trouble[0]))
        return 0;
    return fail("this node cannot reach the authority at %s: %s",
                agent->membership.authority.address, trouble);
}

void uplink_send(json_t *body)
{
    channel_send(channel, body);
}

struct in6_addr uplink_local_address(void)
{
    return endpoint_local(channel ? channel_fd(channel) : -1).address;
}
