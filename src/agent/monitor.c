#include "agent/monitor.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

#include <time.h>
#include <utlist.h>

static struct watcher *watchers;

void monitor_add(struct watcher *watcher)
{
    DL_APPEND(watchers, watcher);
}

void monitor_remove(struct watcher *watcher)
{
    DL_DELETE(watchers, watcher);
}

bool monitor_names_job(const json_t *cell, const char *reference)
{
    OWNED_MEMORY char *full =
        text_format("%s/%s", json_text(cell, "namespace"), json_text(cell, "name"));

    return text_equal(reference, json_text(cell, "job")) ||
           text_equal(reference, json_text(cell, "name")) || text_equal(reference, full);
}

char *monitor_describe(const json_t *event)
{
    const char *peer_id = json_text(event, "peer_id");
    char job[2 * NAME_SIZE] = "gate";
    char port[32] = "";

    if (*json_text(event, "job"))
        snprintf(job, sizeof(job), "%s/%s", json_text(event, "namespace"),
                 json_text(event, "name"));
    if (message_is(event, "access"))
        return text_format("entered %s by %s: %s", job, json_text(event, "user"),
                           json_text(event, "purpose"));
    if (message_is(event, "unreported"))
        return text_format("%lld more flows of %s came too fast to list",
                           json_whole(event, "count"), job);
    if (message_is(event, "missed"))
        return text_format("%lld events were dropped because this monitor fell behind",
                           json_whole(event, "count"));
    bool inbound = text_equal(json_text(event, "direction"), "in");

    if (inbound)
        snprintf(port, sizeof(port), " on port %lld", json_whole(event, "local_port"));
    return text_format("%-7s %s %s %s %s%s%s%s: %s", json_text(event, "verdict"), job,
                       json_text(event, "protocol"), inbound ? "from" : "to",
                       *json_text(event, "peer") ? json_text(event, "peer") : "anywhere",
                       *peer_id ? " " : "", peer_id, port, json_text(event, "reason"));
}

static bool wants(const struct watcher *watcher, const json_t *cell, const json_t *event)
{
    const char *job = json_text(watcher->request, "job");

    return (watcher->uid == 0 || (cell && json_whole(cell, "uid") == watcher->uid)) &&
           (!*job || (cell && monitor_names_job(cell, job))) &&
           (!json_flag(watcher->request, "denied") || message_is(event, "unreported") ||
            text_equal(json_text(event, "verdict"), "denied"));
}

static void deliver(struct watcher *watcher, json_t *event)
{
    int socket = mailbox_fd(watcher->mailbox);

    if (watcher->missed &&
        message_send(socket, MESSAGE("missed", "s:I", "count", watcher->missed)) == 0)
        watcher->missed = 0;
    if (watcher->missed || message_send(socket, json_incref(event)) < 0)
        watcher->missed++;
}

void monitor_publish(const json_t *cell, const json_t *event)
{
    char now[TIME_TEXT_SIZE];
    /* Set last, so that a link cannot speak in another job's name. */
    OWNED(json_t) *origin = json_pack(
        "{s:s, s:s, s:s, s:s}", "time", text_time(time(NULL), now), "job", json_text(cell, "job"),
        "namespace", json_text(cell, "namespace"), "name", json_text(cell, "name"));
    OWNED(json_t) *stamped = json_deep_copy(event);
    struct watcher *watcher;

    if (json_object_update(stamped, origin) < 0)
        return;
    if (!text_equal(json_text(stamped, "verdict"), "allowed")) {
        OWNED_MEMORY char *line = monitor_describe(stamped);

        log_line("%s", line ? line : error_message());
    }
    DL_FOREACH(watchers, watcher) {
        if (wants(watcher, cell, stamped))
            deliver(watcher, stamped);
    }
}
