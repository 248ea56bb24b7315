#include "authority/nodes.h"

#include "authority/jobs.h"
#include "authority/peers.h"
#include "base/json.h"
#include "base/log.h"

#include <time.h>

#define MAX_NAMESPACES 1024

struct exchange {
    const struct authority *authority;
    const json_t *request;
    json_t *reply;
};

/* Who may join must not change back after a power cut. */
static json_t *transact(const struct authority *authority, const json_t *request,
                        int (*work)(void *))
{
    struct exchange exchange = {authority, request, NULL};

    if (store_transact(authority->store, SURVIVES_POWER_LOSS, work, &exchange) == 0)
        return exchange.reply;
    json_decref(exchange.reply);
    return NULL;
}

static int invite(void *context)
{
    struct exchange *exchange = context;
    const json_t *namespaces = json_object_get(exchange->request, "namespaces");
    const char *node = json_text(exchange->request, "node");
    struct token token = exchange->authority->invitation;
    char digest[DIGEST_TEXT_SIZE];

    TRY(name_check("node", node));
    if (!json_array_size(namespaces) || json_array_size(namespaces) > MAX_NAMESPACES)
        return fail("a node may run from 1 to %d namespaces", MAX_NAMESPACES);
    for (size_t i = 0; i < json_array_size(namespaces); i++)
        TRY(name_check("namespace", json_text_at(namespaces, i)));
    TRY(text_random_hex(token.secret, sizeof(token.secret)));
    TRY(digest_of_text(token.secret, digest));
    TRY(store_run(exchange->authority->store,
                  "INSERT OR REPLACE INTO invites VALUES (?1, ?2, ?3, ?4)",
                  VALUES("s, s, O, I", digest, node, namespaces,
                         time(NULL) + json_whole(exchange->request, "lifetime"))));
    OWNED_MEMORY char *text = token_encode(&token);

    exchange->reply = MESSAGE("token", "s:s", "token", text);
    log_line("invited node %s", node);
    return exchange->reply ? 0 : fail_memory();
}

json_t *nodes_invite(const struct authority *authority, const json_t *request)
{
    return transact(authority, request, invite);
}

static int certify(struct exchange *exchange, const json_t *invitation)
{
    const struct authority *authority = exchange->authority;
    const char *node = json_text(invitation, "node");
    OWNED(EVP_PKEY) *key = request_verified_key(json_text(exchange->request, "request"));
    struct identity identity;
    char digest[DIGEST_TEXT_SIZE];

    TRY(text_into(identity.id, sizeof(identity.id), SPIFFE_NODE_ID, authority->domain, node));
    TRY(text_into(identity.node, sizeof(identity.node), "%s", node));
    /* It is long-lived because it counts only while the nodes table has its key. */
    OWNED(X509) *certificate =
        key ? issuer_sign(&authority->issuer, key, &identity, ISSUER_LIFETIME) : NULL;
    OWNED_MEMORY char *text = certificate ? certificate_to_pem(certificate) : NULL;

    if (!text)
        return -1;
    TRY(digest_of_certified_key(certificate, digest));
    TRY(store_run(authority->store, "INSERT OR REPLACE INTO nodes VALUES (?1, ?2, ?3, ?4)",
                  VALUES("s, s, O, I", node, digest, json_object_get(invitation, "namespaces"),
                         (json_int_t)time(NULL))));
    exchange->reply = MESSAGE("enrolled", "s:s, s:s", "node", node, "certificate", text);
    return exchange->reply ? 0 : fail_memory();
}

static int enrol(void *context)
{
    struct exchange *exchange = context;
    char digest[DIGEST_TEXT_SIZE];
    char when[TIME_TEXT_SIZE];

    TRY(digest_of_text(json_text(exchange->request, "secret"), digest));
    OWNED(json_t) *rows = store_query(
        exchange->authority->store,
        "DELETE FROM invites WHERE secret_digest = ?1 RETURNING node, namespaces_json, expires",
        VALUES("s", digest));
    const json_t *invitation = json_array_get(rows, 0);

    if (!rows)
        return -1;
    if (!invitation)
        return fail("the token has been used, or replaced by a later one. Invite the node again");
    if (json_whole(invitation, "expires") <= time(NULL))
        return fail("the token expired at %s. Invite the node again",
                    text_time(json_whole(invitation, "expires"), when));
    return certify(exchange, invitation);
}

json_t *nodes_enrol(const struct authority *authority, const json_t *request)
{
    json_t *reply = transact(authority, request, enrol);

    if (reply) {
        peers_disconnect(json_text(reply, "node")); /* whoever had the name before */
        log_line("node %s joined", json_text(reply, "node"));
    }
    return reply;
}

static json_t *find(const struct authority *authority, const char *node)
{
    OWNED(json_t) *rows = store_query(
        authority->store, "SELECT key_digest, namespaces_json FROM nodes WHERE name = ?1",
        VALUES("s", node));

    if (rows && !json_array_size(rows))
        error_set("node %s is not in the cluster. `bulkhead node invite` adds one", node);
    return json_incref(json_array_get(rows, 0));
}

json_t *nodes_recognise(const struct authority *authority, const X509 *certificate,
                        struct identity *identity)
{
    char digest[DIGEST_TEXT_SIZE];

    if (identity_of(certificate, identity) < 0 || digest_of_certified_key(certificate, digest) < 0)
        return NULL;
    if (!text_starts_with(identity_path(identity), "/node/")) {
        error_set("%s is not a node", identity->id);
        return NULL;
    }
    OWNED(json_t) *node = find(authority, identity->node);

    if (node && !text_equal(json_text(node, "key_digest"), digest)) {
        error_set("another machine has since joined as node %s", identity->node);
        return NULL;
    }
    return json_incref(json_object_get(node, "namespaces"));
}

int nodes_check_namespace(const struct authority *authority, const char *name,
                          const char *namespace)
{
    OWNED(json_t) *node = find(authority, name);

    if (!node)
        return -1;
    if (!json_lists(json_object_get(node, "namespaces"), namespace))
        return fail("node %s may not run the namespace %s. The operator grants that with `bulkhead "
                    "node invite %s --namespaces`",
                    name, namespace, name);
    return 0;
}

json_t *nodes_list(const struct authority *authority, const json_t *request)
{
    OWNED(json_t) *rows = store_query(
        authority->store,
        "SELECT name, namespaces_json, " STORE_TIME("joined") " AS joined"
                                                              " FROM nodes ORDER BY name",
        NO_VALUES);
    size_t index;
    json_t *node;

    json_array_foreach(rows, index, node) {
        if (json_put(node, "connected", json_boolean(peers_find(json_text(node, "name")))) < 0)
            return NULL;
    }
    return rows ? MESSAGE("nodes", "s:O", "nodes", rows) : NULL;
}

static int remove_node(void *context)
{
    struct exchange *exchange = context;
    struct store *store = exchange->authority->store;
    const char *node = json_text(exchange->request, "node");
    OWNED(json_t) *joined =
        store_query(store, "DELETE FROM nodes WHERE name = ?1 RETURNING name", VALUES("s", node));
    OWNED(json_t) *invited =
        store_query(store, "DELETE FROM invites WHERE node = ?1 RETURNING node", VALUES("s", node));

    if (!joined || !invited)
        return -1;
    if (!json_array_size(joined) && !json_array_size(invited))
        return fail("there is no node %s. `bulkhead node list` shows them", node);
    exchange->reply = BARE_MESSAGE("removed");
    return jobs_lose(exchange->authority, node, NULL);
}

json_t *nodes_remove(const struct authority *authority, const json_t *request)
{
    json_t *reply = transact(authority, request, remove_node);

    if (reply) {
        peers_disconnect(json_text(request, "node"));
        log_line("removed node %s", json_text(request, "node"));
    }
    return reply;
}
