#include "authority/peers.h"

#include "authority/gathering.h"
#include "authority/job_queries.h"
#include "authority/jobs.h"
#include "authority/nodes.h"
#include "base/json.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/rate.h"
#include "base/socket.h"
#include "identity/tls.h"

#include <string.h>
#include <utlist.h>

#define MAX_STRANGERS 1024
#define STRANGER_SECONDS 10
#define FAREWELL_SECONDS 1
#define LOGGED_REFUSALS_PER_SECOND 20

static struct peer *strangers, *nodes;
static SSL_CTX *server;

static struct peer **list_of(const struct peer *peer)
{
    return peer->node[0] ? &nodes : &strangers;
}

static void peer_free(struct peer *peer)
{
    struct peer **list = list_of(peer);

    gathering_leave(peer, NULL);
    DL_DELETE(*list, peer);
    loop_cancel(&peer->expiry);
    channel_close(&peer->channel);
    json_decref(peer->namespaces);
    free(peer);
}

static void log_refusal(struct peer *peer)
{
    static struct rate rate;
    struct endpoint remote = endpoint_remote(channel_fd(peer->channel));
    char text[ENDPOINT_TEXT_SIZE];

    if (rate_admits(&rate, LOGGED_REFUSALS_PER_SECOND))
        log_line("refused %s: %s", endpoint_text(&remote, text), error_message());
}

static void on_expiry(int fd, short what, void *peer)
{
    peer_free(peer);
}

/* A stranger gets one request. The channel stays just long enough to carry the answer. */
static void dismiss(struct peer *peer, json_t *answer)
{
    channel_send(peer->channel, answer);
    peer->dismissed = true;
    loop_cancel(&peer->expiry);
    peer->expiry = loop_after(FAREWELL_SECONDS, 0, on_expiry, peer);
    if (!peer->expiry)
        peer_free(peer);
}

static void promote(struct peer *peer, const char *node)
{
    peers_disconnect(node); /* an earlier connection that has not yet been seen to fail */
    DL_DELETE(strangers, peer);
    snprintf(peer->node, sizeof(peer->node), "%s", node);
    DL_APPEND(nodes, peer);
    loop_cancel(&peer->expiry);
    channel_trust(peer->channel);
}

/* Returns whether the peer is now a node, whose message is still to be served. */
static bool greet(struct peer *peer, const json_t *body)
{
    SSL *tls = channel_tls(peer->channel);
    json_t *answer = NULL;
    struct identity identity;

    if (tls_check_protocol(tls, AUTHORITY_PROTOCOL) == 0) {
        if (message_is(body, "enrol"))
            answer = nodes_enrol(peer->authority, body);
        else
            peer->namespaces =
                nodes_recognise(peer->authority, SSL_get0_peer_certificate(tls), &identity);
    }
    if (peer->namespaces) {
        promote(peer, identity.node);
        log_line("node %s connected", peer->node);
        return true;
    }
    if (!answer)
        log_refusal(peer);
    dismiss(peer, answer ? answer : message_from_error());
    return false;
}

static int answer_question(struct peer *peer, const json_t *body)
{
    const struct job_scope scope = {
        .node = peer->node, .user = json_text(body, "user"), .any_owner = json_flag(body, "root")};
    json_t *answer = job_queries_answer(peer->authority, &scope, body);

    /* Any user can ask, and must not be able to overrun the node's one channel. */
    if (answer && !channel_has_room(peer->channel, json_dumpb(answer, NULL, 0, JSON_COMPACT))) {
        json_decref(MOVE(answer));
        error_set("the answer is too long to send now. Try again, or ask about fewer jobs");
    }
    if (!answer)
        answer = message_from_error();
    json_object_set(answer, "client", json_object_get(body, "client"));
    channel_send(peer->channel, answer);
    return 0;
}

static int leave(struct peer *peer, const json_t *body)
{
    gathering_leave(peer, json_text(body, "cell"));
    return 0;
}

static int serve(struct peer *peer, const json_t *body)
{
    static const struct {
        const char *op;
        int (*serve)(struct peer *peer, const json_t *body);
    } menu[] = {
        {"hello", jobs_reconcile},
        {"join", gathering_join},
        {"leave", leave},
        {"renew", jobs_renew},
        {"ended", jobs_record_ending},
        {"access", jobs_record_access},
        {"job-list", answer_question},
        {"job-show", answer_question},
        {"job-stop", answer_question},
    };

    FOR_EACH(item, menu) {
        if (message_is(body, item->op))
            return item->serve(peer, body);
    }
    return fail("unknown request");
}

static void on_message(void *context, json_t *body)
{
    struct peer *peer = context;

    if (!body) {
        if (peer->node[0])
            log_line("node %s disconnected: %s", peer->node, error_message());
        else if (!peer->dismissed)
            log_refusal(peer);
        peer_free(peer);
    } else if (!peer->dismissed && (peer->node[0] || greet(peer, body)) && serve(peer, body) < 0) {
        log_line("node %s, \"%.20s\": %s", peer->node, json_text(body, "op"), error_message());
    }
}

/* Takes over `fd` and `tls`. */
static struct peer *peer_new(const struct authority *authority, int fd, SSL *tls)
{
    struct peer *peer = calloc(1, sizeof(*peer));

    if (!peer) {
        close(fd);
        SSL_free(tls);
        error_set("out of memory");
        return NULL;
    }
    DL_APPEND(strangers, peer);
    peer->authority = authority;
    peer->channel = channel_accept(fd, tls, on_message, peer);
    peer->expiry = loop_after(STRANGER_SECONDS, 0, on_expiry, peer);
    if (peer->channel && peer->expiry)
        return peer;
    peer_free(peer);
    return NULL;
}

static void on_connection(struct evconnlistener *listener, int fd, struct sockaddr *address,
                          int size, void *authority)
{
    const struct peer *stranger;
    size_t count;

    DL_COUNT(strangers, stranger, count);
    if (count >= MAX_STRANGERS)
        peer_free(strangers);
    SSL *tls = tcp_tune_for_peer(fd) < 0 ? NULL : SSL_new(server);

    if (tls)
        peer_new(authority, fd, tls);
    else
        close(fd);
}

int peers_listen(const struct authority *authority, int listener)
{
    OWNED_FD owned = listener;
    struct identity identity = {0};
    OWNED(EVP_PKEY) *key = key_generate();

    TRY(text_into(identity.id, sizeof(identity.id), SPIFFE_AUTHORITY_ID, authority->domain));
    OWNED(X509) *certificate =
        key ? issuer_sign(&authority->issuer, key, &identity, ISSUER_LIFETIME) : NULL;

    if (!certificate || !(server = tls_context(AUTHORITY_PROTOCOL, authority->issuer.certificate,
                                               certificate, key)))
        return -1;
    /* A node that is enrolling has no certificate yet, and knows the root only by its digest. */
    SSL_CTX_set_verify(server, SSL_VERIFY_PEER, NULL);
    if (!SSL_CTX_add1_chain_cert(server, authority->issuer.certificate))
        return fail_openssl("setting up TLS");
    return loop_accept(fd_move(&owned), on_connection, (void *)authority) ? 0 : -1;
}

int peers_add_local(const struct authority *authority, int fd, const char *node)
{
    struct peer *peer = peer_new(authority, fd, NULL);

    if (!peer)
        return -1;
    promote(peer, node);
    return 0;
}

struct peer *peers_find(const char *node)
{
    struct peer *peer;

    DL_FOREACH(nodes, peer) {
        if (text_equal(peer->node, node))
            break;
    }
    return peer;
}

void peers_disconnect(const char *node)
{
    struct peer *peer = peers_find(node);

    if (peer)
        peer_free(peer);
}
