#include "authority/job_queries.h"

#include "authority/jobs.h"
#include "base/json.h"
#include "base/log.h"

#define MOST_LISTED "1000"

/* ?1 is the node, ?2 the owner, ?3 whether ended jobs count, and ?4 an id or name. */
// clang-format off
static const char select_jobs[] =
    "SELECT id, namespace, name, owner, labels_json, json_group_array(node) AS nodes_json,"
    "    CASE WHEN count(ended) < count(*) THEN 'running'"
    "         WHEN stopped_by IS NOT NULL THEN 'stopped'"
    "         WHEN max(exit_code) > 0 THEN 'failed'"
    "         WHEN count(exit_code) < count(*) THEN 'lost'"
    "         ELSE 'succeeded' END AS state,"
    "    " STORE_TIME("started") " AS started, stopped_by"
    " FROM jobs JOIN members ON job = id"
    " WHERE (?1 IS NULL OR id IN (SELECT job FROM members WHERE node = ?1))"
    "    AND (?2 IS NULL OR owner = ?2)"
    "    AND (?3 OR id IN (SELECT job FROM members WHERE ended IS NULL))"
    "    AND (?4 IS NULL OR ?4 IN (id, name, namespace || '/' || name))"
    " GROUP BY id ORDER BY state = 'running' DESC, jobs.rowid DESC LIMIT " MOST_LISTED;
// clang-format on

static json_t *select_in_scope(const struct authority *authority, const struct job_scope *scope,
                               bool with_ended, const char *reference)
{
    return store_query(authority->store, select_jobs,
                       VALUES("s?, s?, b, s?", scope->node, scope->any_owner ? NULL : scope->user,
                              with_ended, reference));
}

static bool is_running(const json_t *job)
{
    return text_equal(json_text(job, "state"), "running");
}

/* A name means the job that runs under it, or else the last that did. */
static json_t *find(const struct authority *authority, const struct job_scope *scope,
                    const char *reference)
{
    OWNED(json_t) *jobs = select_in_scope(authority, scope, true, reference);

    if (jobs && !json_array_size(jobs))
        error_set("you have no job \"%.200s\". `bulkhead job list --all` shows yours", reference);
    if (is_running(json_array_get(jobs, 1))) {
        error_set("several running jobs are called \"%s\". Give its id", reference);
        return NULL;
    }
    return json_incref(json_array_get(jobs, 0));
}

static json_t *show(const struct authority *authority, json_t *job)
{
    const char *id = json_text(job, "id");
    // clang-format off
    OWNED(json_t) *members = store_query(authority->store,
        "SELECT node, command, engine, exit_code, " STORE_TIME("ended") " AS ended, "
        STORE_TIME("identity_expires") " AS identity_expires FROM members WHERE job = ?1 ORDER BY node",
        VALUES("s", id));
    OWNED(json_t) *accesses = store_query(authority->store,
        "SELECT " STORE_TIME("time") " AS time, node, user, purpose FROM accesses WHERE job = ?1"
        " ORDER BY rowid DESC LIMIT " MOST_LISTED,
        VALUES("s", id));
    // clang-format on

    if (!members || !accesses || json_put(job, "members", MOVE(members)) < 0 ||
        json_put(job, "accesses", MOVE(accesses)) < 0 ||
        json_put(job, "spiffe_id",
                 json_sprintf(SPIFFE_JOB_ID, authority->domain, json_text(job, "namespace"), id)) <
            0)
        return NULL;
    return MESSAGE("job", "s:O", "job", job);
}

/* The order is stored, so a node that is away gets it when it returns. */
static json_t *stop(const struct authority *authority, const struct job_scope *scope, json_t *job,
                    long long grace)
{
    const char *id = json_text(job, "id");

    if (!is_running(job)) {
        error_set("job %s has already ended", json_text(job, "name"));
        return NULL;
    }
    if (store_run(authority->store,
                  "UPDATE jobs SET stopped_by = substr(?1, 1, 256), stop_grace = max(0, min(?2, "
                  "86400)) WHERE id = ?3",
                  VALUES("s, I, s", scope->user, grace, id)) < 0 ||
        jobs_send_stops(authority, NULL, id) < 0)
        return NULL;
    log_line("%s stopped job %s", scope->user, id);
    return MESSAGE("job", "s:O", "job", job);
}

json_t *job_queries_answer(const struct authority *authority, const struct job_scope *scope,
                           const json_t *request)
{
    if (message_is(request, "job-list")) {
        OWNED(json_t) *jobs = select_in_scope(authority, scope, json_flag(request, "all"), NULL);

        return jobs ? MESSAGE("jobs", "s:O", "jobs", jobs) : NULL;
    }
    OWNED(json_t) *job = find(authority, scope, json_text(request, "job"));

    if (!job)
        return NULL;
    return message_is(request, "job-stop")
               ? stop(authority, scope, job, json_whole(request, "grace"))
               : show(authority, job);
}
