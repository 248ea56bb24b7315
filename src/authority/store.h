/* The authority's state in SQLite. Values are always bound, never spliced into a statement. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define STORE_FILE "state.db"

struct store;

/* Creates the database, or brings an older one up to date. A newer one is refused untouched. */
struct store *store_open(const char *path);
void store_close(struct store *store);

/*
 * Runs one statement and returns its rows as objects. `values` is an array for ?1, ?2 and so on,
 * and is consumed. Arrays and objects in it are stored as JSON, and columns named NAME_json come
 * back decoded as NAME.
 */
json_t *store_query(struct store *store, const char *statement, json_t *values);
MUST_CHECK int store_run(struct store *store, const char *statement, json_t *values);

#define VALUES(kinds, ...) json_pack("[" kinds "]", __VA_ARGS__)
#define NO_VALUES json_array()

/* A column of Unix time, as UTC text. */
#define STORE_TIME(column) "strftime('%Y-%m-%dT%H:%M:%SZ', " column ", 'unixepoch')"

enum durability {
    SURVIVES_CRASH,      /* a power cut may lose the last moments, which agents then report again */
    SURVIVES_POWER_LOSS, /* waits for the disk */
};

/* Commits what `work` does, or rolls it back if it fails. */
MUST_CHECK int store_transact(struct store *store, enum durability durability,
                              int (*work)(void *context), void *context);
