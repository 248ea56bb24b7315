#include "authority/jobs.h"

#include "base/json.h"
#include "base/log.h"

#include <string.h>
#include <time.h>

#define JOB_ID_SIZE 17

struct admission {
    const struct authority *authority;
    const json_t *arrivals;
    char job[JOB_ID_SIZE];
    const char *name;
    json_t *members, *messages;
};

int jobs_check_name(const struct peer *peer, const json_t *cell)
{
    const char *name = json_text(cell, "name");
    OWNED(json_t) *rows = store_query(peer->authority->store,
                                      "SELECT owner FROM jobs JOIN members ON job = id"
                                      " WHERE name = ?1 AND namespace = ?2 AND ended IS NULL AND "
                                      "(owner != ?3 OR node = ?4) LIMIT 1",
                                      VALUES("s, s, s, s", name, json_text(cell, "namespace"),
                                             json_text(cell, "owner"), peer->node));

    if (!rows)
        return -1;
    if (json_array_size(rows))
        return fail("job %s is already running, and belongs to %s. Choose another name, or stop it",
                    name, json_text(json_array_get(rows, 0), "owner"));
    return 0;
}

/* Returns a message with the certificate, and gives the digest of the certified key. */
static json_t *issue(const struct authority *authority, const char *op, const char *namespace,
                     const char *job, const char *node, const char *request,
                     char key_digest[DIGEST_TEXT_SIZE])
{
    long lifetime = authority->options.svid_lifetime;
    OWNED(EVP_PKEY) *key = request_verified_key(request);
    struct identity identity;

    if (!key ||
        text_into(identity.id, sizeof(identity.id), SPIFFE_JOB_ID, authority->domain, namespace,
                  job) < 0 ||
        text_into(identity.node, sizeof(identity.node), "%s", node) < 0)
        return NULL;
    OWNED(X509) *certificate = issuer_sign(&authority->issuer, key, &identity, lifetime);
    OWNED_MEMORY char *text = certificate ? certificate_to_pem(certificate) : NULL;

    if (!text || digest_of_certified_key(certificate, key_digest) < 0)
        return NULL;
    return MESSAGE(op, "s:s, s:s, s:s, s:s, s:s, s:I", "job", job, "node", node, "spiffe_id",
                   identity.id, "certificate", text, "root", authority->root, "lifetime",
                   (json_int_t)lifetime);
}

static int admit_member(struct admission *admission, const json_t *arrival)
{
    const struct authority *authority = admission->authority;
    const json_t *cell = json_object_get(arrival, "cell");
    json_t *member = json_object_get(arrival, "member");
    const char *node = json_text(member, "node");
    char digest[DIGEST_TEXT_SIZE];
    json_t *message = issue(authority, "admitted", json_text(cell, "namespace"), admission->job,
                            node, json_text(cell, "request"), digest);

    if (!message)
        return fail_while("admitting node %s", node);
    TRY(json_push(admission->messages, message));
    TRY(json_push(admission->members, json_incref(member)));
    TRY(json_put(message, "cell", json_string(json_text(cell, "id"))));
    TRY(json_put(message, "name", json_string(admission->name)));
    TRY(json_put(message, "members", json_incref(admission->members)));
    return store_run(
        authority->store, "INSERT INTO members VALUES (?1, ?2, ?3, ?4, ?5, ?6, NULL, NULL)",
        VALUES("s, s, s, s#, s, I", admission->job, node, json_text(cell, "command"),
               json_text(cell, "engine"), (int)strnlen(json_text(cell, "engine"), NAME_SIZE),
               digest, (json_int_t)time(NULL) + authority->options.svid_lifetime));
}

static int admit(void *context)
{
    struct admission *admission = context;
    const json_t *terms = json_object_get(json_array_get(admission->arrivals, 0), "cell");

    TRY(text_random_hex(admission->job, sizeof(admission->job)));
    admission->name = *json_text(terms, "name") ? json_text(terms, "name") : admission->job;
    TRY(store_run(admission->authority->store,
                  "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, NULL, NULL)",
                  VALUES("s, s, s, s, O, I", admission->job, json_text(terms, "namespace"),
                         admission->name, json_text(terms, "owner"),
                         json_object_get(terms, "labels"), (json_int_t)time(NULL))));
    for (size_t i = 0; i < json_array_size(admission->arrivals); i++)
        TRY(admit_member(admission, json_array_get(admission->arrivals, i)));
    return 0;
}

json_t *jobs_admit(const struct authority *authority, const json_t *arrivals)
{
    OWNED(json_t) *members = json_array();
    OWNED(json_t) *messages = json_array();
    struct admission admission = {
        .authority = authority, .arrivals = arrivals, .members = members, .messages = messages};
    /* A lost job cannot renew its identity, which matters once it has peers. */
    enum durability durability =
        json_array_size(arrivals) > 1 ? SURVIVES_POWER_LOSS : SURVIVES_CRASH;

    return store_transact(authority->store, durability, admit, &admission) < 0 ? NULL
                                                                               : MOVE(messages);
}

int jobs_lose(const struct authority *authority, const char *node, const json_t *running)
{
    return store_run(authority->store,
                     "UPDATE members SET ended = ?1 WHERE node = ?2 AND ended IS NULL"
                     " AND job NOT IN (SELECT value FROM json_each(?3) WHERE type = 'text')",
                     VALUES("I, s, O?", (json_int_t)time(NULL), node, running));
}

int jobs_send_stops(const struct authority *authority, const char *node, const char *job)
{
    OWNED(json_t) *rows =
        store_query(authority->store,
                    "SELECT job, node, stopped_by, stop_grace FROM members JOIN jobs ON job = id"
                    " WHERE ended IS NULL AND stopped_by IS NOT NULL AND (node = ?1 OR job = ?2)",
                    VALUES("s?, s?", node, job));
    size_t index;
    json_t *row;

    json_array_foreach(rows, index, row) {
        const struct peer *peer = peers_find(json_text(row, "node"));

        if (peer)
            channel_send(peer->channel,
                         MESSAGE("stop", "s:s, s:s, s:I", "job", json_text(row, "job"), "by",
                                 json_text(row, "stopped_by"), "grace",
                                 json_whole(row, "stop_grace")));
    }
    return rows ? 0 : -1;
}

int jobs_reconcile(struct peer *peer, const json_t *request)
{
    const json_t *running = json_object_get(request, "running");

    if (running)
        TRY(jobs_lose(peer->authority, peer->node, running));
    channel_send(peer->channel, BARE_MESSAGE("welcome"));
    return jobs_send_stops(peer->authority, peer->node, NULL);
}

int jobs_renew(struct peer *peer, const json_t *request)
{
    const struct authority *authority = peer->authority;
    const char *job = json_text(request, "job");
    OWNED(json_t) *rows =
        store_query(authority->store,
                    "SELECT namespace, key_digest FROM members JOIN jobs ON job = id"
                    " WHERE job = ?1 AND node = ?2 AND ended IS NULL",
                    VALUES("s, s", job, peer->node));
    const json_t *member = json_array_get(rows, 0);
    const char *namespace = json_text(member, "namespace");
    char digest[DIGEST_TEXT_SIZE];

    if (!member)
        return rows ? fail("job %.40s is not running on that node", job) : -1;
    if (peer->namespaces && !json_lists(peer->namespaces, namespace))
        return fail("the node may no longer run the namespace %s", namespace);
    OWNED(json_t) *message = issue(authority, "renewed", namespace, job, peer->node,
                                   json_text(request, "request"), digest);

    if (!message)
        return -1;
    if (!text_equal(digest, json_text(member, "key_digest")))
        return fail("that is not the key with which job %s was admitted", job);
    channel_send(peer->channel, MOVE(message));
    return store_run(authority->store,
                     "UPDATE members SET identity_expires = ?1 WHERE job = ?2 AND node = ?3",
                     VALUES("I, s, s", (json_int_t)time(NULL) + authority->options.svid_lifetime,
                            job, peer->node));
}

int jobs_record_ending(struct peer *peer, const json_t *request)
{
    const char *job = json_text(request, "job");

    TRY(store_run(peer->authority->store,
                  "UPDATE members SET ended = coalesce(ended, ?1), exit_code = nullif(?2, -1)"
                  " WHERE job = ?3 AND node = ?4 AND exit_code IS NULL",
                  VALUES("I, I, s, s", (json_int_t)time(NULL), json_whole(request, "code"), job,
                         peer->node)));
    channel_send(peer->channel, MESSAGE("recorded", "s:s", "job", job));
    return 0;
}

int jobs_record_access(struct peer *peer, const json_t *request)
{
    return store_run(
        peer->authority->store,
        "INSERT INTO accesses SELECT job, node, substr(?1, 1, 256), substr(?2, 1, 1024), ?3"
        " FROM members WHERE job = ?4 AND node = ?5",
        VALUES("s, s, I, s, s", json_text(request, "user"), json_text(request, "purpose"),
               (json_int_t)time(NULL), json_text(request, "job"), peer->node));
}
