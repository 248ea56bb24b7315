#include "agent/run_request.h"

#include "base/json.h"
#include "base/message.h"
#include "cell/job_request.h"
#include "cell/keeper.h"

#include <grp.h>

static int choose_user(const json_t *request, const struct user *caller, struct user *user)
{
    const char *wanted = json_text(request, "user");
    OWNED_USER named = {0};

    if (*wanted && caller->uid == 0)
        return user_named(wanted, user);
    if (*wanted && (user_named(wanted, &named) < 0 || named.uid != caller->uid))
        return fail("only root may run a job as another user");
    OWNED(json_t) *same = user_to_json(caller);

    return user_from_json(same, user);
}

static int check_namespace(const char *namespace, const struct user *caller)
{
    if (caller->uid == 0)
        return 0;
    errno = 0;
    const struct group *group = getgrnam(namespace);

    /* A directory service that is down must not open a namespace that has a group. */
    if (!group && text_equal(namespace, DEFAULT_NAMESPACE) && (!errno || errno == ENOENT))
        return 0;
    if (!group)
        return fail("the namespace %s is open to the Unix group of that name, and this node has no "
                    "such group",
                    namespace);
    if (!user_in_group(caller, group->gr_gid))
        return fail("the namespace %s is open only to the Unix group of that name, and you are not "
                    "in it. Ask to be added, then log in again",
                    namespace);
    return 0;
}

static json_t *describe_cell(const struct agent *agent, const json_t *request,
                             const struct user *user)
{
    const json_t *nodes = json_object_get(request, "nodes");
    char id[CELL_ID_SIZE];

    if (text_random_hex(id, sizeof(id)) < 0)
        return NULL;
    error_set("malformed request to run a job");
    return json_pack("{s:s, s:s, s:s, s:o, s:I, s:O, s:o, s:o, s:I}", "id", id, "name",
                     json_text(request, "name"), "namespace", json_text(request, "namespace"),
                     "owner", json_printable(user_name(user->uid)), "uid", (json_int_t)user->uid,
                     "labels", json_object_get(request, "labels"), "nodes",
                     json_array_size(nodes) ? json_deep_copy(nodes)
                                            : json_pack("[s]", agent->membership.node),
                     "command", json_printable(json_text(request, "command")), "wait",
                     json_whole(request, "wait"));
}

json_t *run_request_to_setup(const struct agent *agent, const json_t *request,
                             const struct user *caller)
{
    OWNED_USER user = {0};

    if (choose_user(request, caller, &user) < 0)
        return NULL;
    OWNED(json_t) *cell = describe_cell(agent, request, &user);

    if (!cell || job_request_check(cell, agent->membership.node) < 0)
        return NULL;
    if (check_namespace(json_text(cell, "namespace"), caller) < 0)
        return NULL;
    if (json_array_size(json_object_get(cell, "nodes")) > 1 && !agent->gate_port) {
        error_set("this node is in no cluster, so it cannot run with other nodes. Start its agent "
                  "with --join");
        return NULL;
    }
    error_set("malformed request to run a job");
    return MESSAGE("setup", "s:O, s:o, s:s, s:I, s:{s:s, s:s, s:O, s:[o, s]}", "cell", cell, "user",
                   user_to_json(&user), "engine", agent->options.engine, "key_records",
                   (json_int_t)agent->options.key_records, "view", "cwd", json_text(request, "cwd"),
                   "home", json_text(request, "home"), "writable",
                   json_object_get(request, "writable"), "hidden",
                   json_from_path(agent->state_path), DEFAULT_STATE_FOLDER);
}
