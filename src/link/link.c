#include "link/link.h"

#include "base/json.h"
#include "base/loop.h"
#include "base/mailbox.h"
#include "base/privilege.h"
#include "base/process.h"
#include "base/rate.h"
#include "link/handshake.h"
#include "link/inbound.h"
#include "link/outbound.h"
#include "link/workers.h"

#include <pthread.h>

#define FINISH_POLL_SECONDS 0.002

static struct link this_link;
static EVP_PKEY *key;
static struct mailbox *keeper;
static struct mailbox *gate;

static pthread_mutex_t report_lock = PTHREAD_MUTEX_INITIALIZER;
static struct rate report_rates[2];
static long long unreported;

void link_report(const struct flow *flow)
{
    pthread_mutex_lock(&report_lock);
    if (!rate_admits(&report_rates[flow->allowed], FILTER_FLOWS_PER_SECOND) ||
        message_send(PARENT_FD, flow_message(flow)) < 0)
        unreported++;
    pthread_mutex_unlock(&report_lock);
}

static void report_unreported(void)
{
    pthread_mutex_lock(&report_lock);
    if (unreported &&
        message_send(PARENT_FD, MESSAGE("unreported", "s:I", "count", unreported)) == 0)
        unreported = 0;
    pthread_mutex_unlock(&report_lock);
}

static void on_second(int fd, short what, void *context)
{
    static bool was_idle;
    bool idle = workers_rest() && this_link.tls;

    /* A node has a link for each job, and most have nothing to do most of the time. */
    if (idle && !was_idle)
        shed_library_pages();
    was_idle = idle;
    report_unreported();
}

static void on_gate(void *context, struct message *message)
{
    if (!message) {
        mailbox_close(&gate);
        mailbox_post(keeper, BARE_MESSAGE("gate-lost"));
    } else if (message_is(message->body, "connection") && message->fd_count) {
        inbound_accept(&this_link, message_take_fd(message, 0));
    }
}

/* Both admission and renewal. Streams have their own keys by now, so none notices. */
static int take_identity(const json_t *body)
{
    const json_t *members = json_object_get(body, "members");
    OWNED(X509) *root = certificate_from_pem(json_text(body, "root"));
    OWNED(X509) *certificate = certificate_from_pem(json_text(body, "certificate"));

    if (!root || !certificate)
        return -1;
    TRY(identity_of(certificate, &this_link.identity));
    if (!this_link.members.count)
        TRY(members_read(members, this_link.identity.node, &this_link.members));
    SSL_CTX *tls = handshake_context(root, certificate, key);

    if (!tls)
        return -1;
    SSL_CTX_free(this_link.tls);
    this_link.tls = tls;
    return members ? message_send(PARENT_FD, BARE_MESSAGE("identified")) : 0;
}

static void exit_when_drained(int fd, short what, void *context)
{
    if (!workers_stream_count())
        _exit(0);
}

static int finish(void)
{
    mailbox_close(&gate);
    inbound_cancel_all();
    outbound_finish();
    workers_finish();
    report_unreported();
    exit_when_drained(-1, 0, NULL);
    return loop_after(FINISH_POLL_SECONDS, EV_PERSIST, exit_when_drained, NULL) ? 0 : -1;
}

static int obey(struct message *message)
{
    if (message_is(message->body, "identity"))
        return take_identity(message->body);
    if (message_is(message->body, "finish"))
        return finish();
    if (message_is(message->body, "gate")) {
        mailbox_close(&gate);
        gate = mailbox_open(message_take_fd(message, 0), on_gate, NULL);
        if (!gate)
            mailbox_post(keeper, BARE_MESSAGE("gate-lost"));
    }
    return 0;
}

static void on_keeper(void *context, struct message *message)
{
    if (message && obey(message) == 0)
        return;
    mailbox_post(keeper, message_from_error());
    _exit(1);
}

/* The only step that needs root. Returns the redirect port, or 0 for a job on one node. */
static int set_up(const char **instructions)
{
    OWNED_MESSAGE setup = {0};

    TRY(message_expect(PARENT_FD, "setup", &setup));
    if (!setup.fd_count)
        return 0;
    this_link.key_limit = (uint64_t)json_whole(setup.body, "key_records");
    this_link.engine = aead_start(json_text(setup.body, "engine"), instructions);
    return this_link.engine ? outbound_start(&this_link, &setup) : -1;
}

int link_main(void)
{
    const char *instructions = "";

    TRY(loop_init());
    key = key_generate();
    OWNED_MEMORY char *request = key ? request_for_key(key) : NULL;

    if (!request)
        return -1;
    int port = set_up(&instructions);

    TRY(port);
    TRY(privilege_drop_to_service());
    TRY(helper_die_with_parent());
    if (port)
        TRY(workers_start());
    TRY(privilege_limit_calls(port ? SERVE_AND_DIAL_TCP : SERVE_OPEN_SOCKETS));
    keeper = mailbox_open(PARENT_FD, on_keeper, NULL);
    if (!keeper || !loop_after(1, EV_PERSIST, on_second, NULL))
        return -1;
    TRY(message_send(PARENT_FD, MESSAGE("ready", "s:s, s:i, s:s, s:s", "request", request, "port",
                                        port, "engine", port ? this_link.engine->name : "",
                                        "instructions", instructions)));
    return loop_run();
}
