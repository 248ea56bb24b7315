#include "agent/membership.h"

#include "base/channel.h"
#include "base/file.h"
#include "base/json.h"
#include "base/loop.h"
#include "identity/tls.h"

#include <fcntl.h>
#include <string.h>

#define MEMBERSHIP_VERSION 1
#define ENROL_SECONDS 15

static X509 *pinned_root(X509_STORE_CTX *verification, const char *pin)
{
    STACK_OF(X509) *offered = X509_STORE_CTX_get0_untrusted(verification);
    char digest[DIGEST_TEXT_SIZE];

    for (int i = 0; i < sk_X509_num(offered); i++) {
        if (digest_of_certificate(sk_X509_value(offered, i), digest) == 0 &&
            text_equal(digest, pin))
            return sk_X509_value(offered, i);
    }
    return NULL;
}

/* Jobs' and nodes' certificates chain to the same root, so the name matters as much as the pin. */
static int verify_authority(X509_STORE_CTX *verification, void *pin)
{
    X509 *root = pinned_root(verification, pin);
    struct identity identity;

    if (!root || identity_of(X509_STORE_CTX_get0_cert(verification), &identity) < 0 ||
        !text_equal(identity_path(&identity), "/authority")) {
        X509_STORE_CTX_set_error(verification, X509_V_ERR_CERT_UNTRUSTED);
        return 0;
    }
    return X509_STORE_add_cert(X509_STORE_CTX_get0_store(verification), root) &&
           X509_verify_cert(verification) > 0;
}

static SSL_CTX *context_for(struct token *authority, X509 *certificate, EVP_PKEY *key)
{
    SSL_CTX *context = tls_context(AUTHORITY_PROTOCOL, NULL, certificate, key);

    if (context)
        SSL_CTX_set_cert_verify_callback(context, verify_authority, authority->pin);
    return context;
}

static void on_reply(void *reply, json_t *body)
{
    if (!*(json_t **)reply)
        *(json_t **)reply = body ? json_incref(body) : message_from_error();
}

static void on_silence(int fd, short what, void *reply)
{
    error_set("no answer in %d s", ENROL_SECONDS);
    on_reply(reply, NULL);
}

/* The request waits in the channel until the handshake has proved the authority. */
static json_t *ask_to_enrol(struct token *token, const char *request)
{
    OWNED(SSL_CTX) *context = context_for(token, NULL, NULL);
    SSL *tls = context ? SSL_new(context) : NULL;
    struct endpoint address;
    json_t *reply = NULL;

    if (!tls || endpoint_resolve(token->address, &address) < 0) {
        SSL_free(tls);
        return NULL;
    }
    struct channel *channel = channel_connect(&address, tls, on_reply, &reply);
    struct event *timeout = loop_after(ENROL_SECONDS, 0, on_silence, &reply);

    channel_send(channel,
                 MESSAGE("enrol", "s:s, s:s", "secret", token->secret, "request", request));
    while (channel && timeout && !reply && event_base_loop(loop_base(), EVLOOP_ONCE) == 0)
        continue;
    loop_cancel(&timeout);
    channel_close(&channel);
    return reply;
}

static json_t *enrol(int folder, struct token *token, const char *token_digest)
{
    OWNED(EVP_PKEY) *key = key_generate();
    OWNED_MEMORY char *key_text = key ? key_to_pem(key) : NULL;
    OWNED_MEMORY char *request = key_text ? request_for_key(key) : NULL;
    OWNED(json_t) *reply = request ? ask_to_enrol(token, request) : NULL;

    if (!reply || message_check(reply, "enrolled") < 0) {
        error_prefix("joining the authority at %s", token->address);
        return NULL;
    }
    OWNED(json_t) *saved =
        json_pack("{s:i, s:s, s:s, s:s, s:s, s:s}", "version", MEMBERSHIP_VERSION, "authority",
                  token->address, "pin", token->pin, "token_digest", token_digest, "key", key_text,
                  "certificate", json_text(reply, "certificate"));
    OWNED_MEMORY char *text = json_dumps(saved, JSON_INDENT(2));

    if (!text)
        error_set("out of memory");
    return text && file_replace(folder, MEMBERSHIP_FILE, text) == 0 ? MOVE(saved) : NULL;
}

static json_t *load(int folder)
{
    OWNED_FD file = openat(folder, MEMBERSHIP_FILE, O_RDONLY | O_CLOEXEC);
    json_error_t problem;

    if (file < 0) {
        error_set_errno("opening " MEMBERSHIP_FILE);
        return NULL;
    }
    OWNED(json_t) *saved = json_loadfd(file, 0, &problem);

    if (!saved)
        error_set(MEMBERSHIP_FILE " is damaged at line %d. Join again with a new token",
                  problem.line);
    else if (json_whole(saved, "version") != MEMBERSHIP_VERSION)
        error_set(MEMBERSHIP_FILE " was written by a later release of bulkhead");
    else
        return MOVE(saved);
    return NULL;
}

static int adopt(const json_t *saved, struct membership *membership)
{
    struct token *authority = &membership->authority;
    OWNED(EVP_PKEY) *key = key_from_pem(json_text(saved, "key"));
    OWNED(X509) *certificate = certificate_from_pem(json_text(saved, "certificate"));
    struct identity identity;

    if (!key || !certificate)
        return fail_while("reading " MEMBERSHIP_FILE);
    TRY(identity_of(certificate, &identity));
    memcpy(membership->node, identity.node, sizeof(membership->node));
    TRY(text_into(authority->address, sizeof(authority->address), "%s",
                  json_text(saved, "authority")));
    TRY(text_into(authority->pin, sizeof(authority->pin), "%s", json_text(saved, "pin")));
    membership->tls = context_for(authority, certificate, key);
    return membership->tls ? 0 : -1;
}

int membership_open(int folder, const char *token_text, struct membership *membership)
{
    OWNED(json_t) *saved = load(folder);

    if (token_text) {
        struct token token;
        char digest[DIGEST_TEXT_SIZE];

        TRY(token_decode(token_text, &token));
        TRY(digest_of_text(token.secret, digest));
        /* A service unit passes the same token at every start. */
        if (!text_equal(json_text(saved, "token_digest"), digest)) {
            json_decref(saved);
            saved = enrol(folder, &token, digest);
        }
    }
    return saved ? adopt(saved, membership) : -1;
}

int membership_alone(struct membership *membership)
{
    char hostname[HOST_SIZE] = "";

    gethostname(hostname, sizeof(hostname) - 1);
    *strchrnul(hostname, '.') = '\0';
    return text_into(membership->node, sizeof(membership->node), "%s",
                     name_check("node", hostname) < 0 ? "local" : hostname);
}
