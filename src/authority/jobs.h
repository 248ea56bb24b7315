/* A job's life in the database, from admission to its end, and the identities issued to it. */
#pragma once

#include "authority/peers.h"

/* Fails if the name is in use: by another owner anywhere, or by anyone on this node. */
MUST_CHECK int jobs_check_name(const struct peer *peer, const json_t *cell);

/* Takes a {"cell", "member"} for every node. Returns an "admitted" message for each, or none. */
json_t *jobs_admit(const struct authority *authority, const json_t *arrivals);

/* Marks as lost the node's jobs that are not in `running`, which may be NULL. */
MUST_CHECK int jobs_lose(const struct authority *authority, const char *node,
                         const json_t *running);

/* Sends the stop orders that stand for a node's jobs, or for one job on all its nodes. */
MUST_CHECK int jobs_send_stops(const struct authority *authority, const char *node,
                               const char *job);

/* An agent's requests. Each can touch only the node's own part of a job. */
MUST_CHECK int jobs_reconcile(struct peer *peer, const json_t *request);
MUST_CHECK int jobs_renew(struct peer *peer, const json_t *request);
MUST_CHECK int jobs_record_ending(struct peer *peer, const json_t *request);
MUST_CHECK int jobs_record_access(struct peer *peer, const json_t *request);
