#include "cell/job_request.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "cell/members.h"

#include <string.h>

#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/"

static bool is_label_text(const char *text)
{
    return text && strlen(text) <= JOB_MAX_LABEL_SIZE && !text[strspn(text, LABEL_CHARACTERS)];
}

static int check_labels(json_t *labels)
{
    const char *key;
    json_t *value;

    if (!json_is_object(labels) || json_dumpb(labels, NULL, 0, JSON_COMPACT) > JOB_MAX_LABELS_SIZE)
        return fail("a job's labels may take up to %d bytes in all", JOB_MAX_LABELS_SIZE);
    json_object_foreach(labels, key, value) {
        if (!*key || !is_label_text(key) || !is_label_text(json_string_value(value)))
            return fail("the label \"%.80s\" is not KEY=VALUE, each of up to %d letters, digits, "
                        "'.', '_', '-' and '/'",
                        key, JOB_MAX_LABEL_SIZE);
    }
    return 0;
}

static int check_nodes(const json_t *nodes, const char *node)
{
    OWNED(json_t) *seen = json_object();

    if (json_array_size(nodes) > JOB_MAX_NODES)
        return fail("a job may have up to %d nodes", JOB_MAX_NODES);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *name = json_text_at(nodes, i);

        TRY(name_check("node", name));
        if (json_object_get(seen, name))
            return fail("--nodes names %s twice", name);
        TRY(json_put(seen, name, json_true()));
    }
    return !node || json_object_get(seen, node) ? 0
                                                : fail("--nodes must include this node, %s", node);
}

int job_request_check(const json_t *request, const char *node)
{
    const json_t *nodes = json_object_get(request, "nodes");
    const char *name = json_text(request, "name");
    long long wait = json_whole(request, "wait");

    if (*name)
        TRY(name_check("job", name));
    else if (json_array_size(nodes) > 1)
        return fail("a job on several nodes needs a name by which they meet. Add --job NAME");
    TRY(name_check("namespace", json_text(request, "namespace")));
    TRY(check_labels(json_object_get(request, "labels")));
    TRY(check_nodes(nodes, node));
    if (wait < 1 || wait > JOB_MAX_WAIT_SECONDS)
        return fail("--wait must be from 1s to 7d");
    if (strlen(json_text(request, "command")) > JOB_MAX_COMMAND_SIZE ||
        strlen(json_text(request, "owner")) > JOB_MAX_LABEL_SIZE)
        return fail("the job's description is too long");
    return 0;
}
