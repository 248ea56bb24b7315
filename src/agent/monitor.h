/* Flows and entries into jobs: streamed to `bulkhead monitor`, and the notable ones logged. */
#pragma once

#include "base/mailbox.h"

#include <sys/types.h>

struct watcher {
    struct watcher *prev, *next;
    const struct mailbox *mailbox;
    uid_t uid;
    json_t *request; /* NULL until it watches */
    long long missed;
};

void monitor_add(struct watcher *watcher);
void monitor_remove(struct watcher *watcher);

/* `cell` is its keeper's state, or NULL for what the gate saw, which only root may watch. */
void monitor_publish(const json_t *cell, const json_t *event);

/* Whether `reference` is the job's id, its name, or NAMESPACE/NAME. */
bool monitor_names_job(const json_t *cell, const char *reference);

/* One line for people. */
char *monitor_describe(const json_t *event);
