#include "authority/store.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"

#include <sqlite3.h>
#include <string.h>

#define JSON_SUFFIX "_json"

DEFINE_OWNED(sqlite3_stmt, sqlite3_finalize)

struct store {
    sqlite3 *database;
};

/* Entry N takes the schema from version N to N + 1. Released entries never change. */
static const char *const migrations[] = {
    "CREATE TABLE cluster (domain TEXT NOT NULL, key TEXT NOT NULL, certificate TEXT NOT NULL);"
    "CREATE TABLE invites (secret_digest TEXT PRIMARY KEY, node TEXT NOT NULL UNIQUE,"
    "    namespaces_json TEXT NOT NULL, expires INTEGER NOT NULL);"
    "CREATE TABLE nodes (name TEXT PRIMARY KEY, key_digest TEXT NOT NULL,"
    "    namespaces_json TEXT NOT NULL, joined INTEGER NOT NULL);"
    "CREATE TABLE jobs (id TEXT PRIMARY KEY, namespace TEXT NOT NULL, name TEXT NOT NULL,"
    "    owner TEXT NOT NULL, labels_json TEXT NOT NULL, started INTEGER NOT NULL,"
    "    stopped_by TEXT, stop_grace INTEGER);"
    "CREATE INDEX jobs_by_name ON jobs (name);"
    "CREATE TABLE members (job TEXT NOT NULL REFERENCES jobs, node TEXT NOT NULL,"
    "    command TEXT NOT NULL, engine TEXT NOT NULL, key_digest TEXT NOT NULL,"
    "    identity_expires INTEGER NOT NULL, ended INTEGER, exit_code INTEGER,"
    "    PRIMARY KEY (job, node));"
    "CREATE INDEX running_members ON members (node) WHERE ended IS NULL;"
    "CREATE TABLE accesses (job TEXT NOT NULL REFERENCES jobs, node TEXT NOT NULL,"
    "    user TEXT NOT NULL, purpose TEXT NOT NULL, time INTEGER NOT NULL);"
    "CREATE INDEX accesses_by_job ON accesses (job);",
};

static int fail_database(const struct store *store)
{
    return fail("the authority's database: %s", sqlite3_errmsg(store->database));
}

static int execute(struct store *store, const char *statements)
{
    return sqlite3_exec(store->database, statements, NULL, NULL, NULL) == SQLITE_OK
               ? 0
               : fail_database(store);
}

static int bind_value(sqlite3_stmt *statement, int position, const json_t *value)
{
    if (json_is_null(value))
        return sqlite3_bind_null(statement, position);
    if (json_is_integer(value) || json_is_boolean(value))
        return sqlite3_bind_int64(statement, position,
                                  json_integer_value(value) + json_is_true(value));
    if (json_is_string(value))
        return sqlite3_bind_text(statement, position, json_string_value(value), -1, SQLITE_STATIC);
    return sqlite3_bind_text(statement, position, json_dumps(value, JSON_COMPACT), -1, free);
}

static int read_column(sqlite3_stmt *statement, int column, json_t *row)
{
    const char *name = sqlite3_column_name(statement, column);
    const char *suffix = strstr(name, JSON_SUFFIX);
    int type = sqlite3_column_type(statement, column);

    if (type == SQLITE_NULL)
        return json_put(row, name, json_null());
    if (type == SQLITE_INTEGER)
        return json_put(row, name, json_integer(sqlite3_column_int64(statement, column)));
    const char *text = (const char *)sqlite3_column_text(statement, column);

    if (!suffix)
        return json_put(row, name, json_string(text));
    OWNED_MEMORY char *bare = strndup(name, (size_t)(suffix - name));

    return json_put(row, bare, json_loads(text, 0, NULL));
}

static int collect_rows(struct store *store, const char *text, const json_t *values, json_t *rows)
{
    OWNED(sqlite3_stmt) *statement = NULL;
    int result = sqlite3_prepare_v2(store->database, text, -1, &statement, NULL);

    for (size_t i = 0; result == SQLITE_OK && i < json_array_size(values); i++)
        result = bind_value(statement, (int)i + 1, json_array_get(values, i));
    if (result != SQLITE_OK)
        return fail_database(store);
    while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
        json_t *row = json_object();

        TRY(json_push(rows, row));
        for (int column = 0; column < sqlite3_column_count(statement); column++)
            TRY(read_column(statement, column, row));
    }
    return result == SQLITE_DONE ? 0 : fail_database(store);
}

json_t *store_query(struct store *store, const char *statement, json_t *values)
{
    OWNED(json_t) *owned = values;
    OWNED(json_t) *rows = json_array();

    if (!owned) {
        error_set("a value cannot be stored");
        return NULL;
    }
    return collect_rows(store, statement, owned, rows) < 0 ? NULL : MOVE(rows);
}

int store_run(struct store *store, const char *statement, json_t *values)
{
    OWNED(json_t) *rows = store_query(store, statement, values);

    return rows ? 0 : -1;
}

int store_transact(struct store *store, enum durability durability, int (*work)(void *context),
                   void *context)
{
    TRY(execute(store, durability == SURVIVES_POWER_LOSS
                           ? "PRAGMA synchronous = FULL; BEGIN IMMEDIATE"
                           : "BEGIN IMMEDIATE"));
    int result = work(context) < 0 ? -1 : execute(store, "COMMIT");

    if (result < 0)
        sqlite3_exec(store->database, "ROLLBACK", NULL, NULL, NULL);
    if (durability == SURVIVES_POWER_LOSS)
        sqlite3_exec(store->database, "PRAGMA synchronous = NORMAL", NULL, NULL, NULL);
    return result;
}

static int schema_version(struct store *store)
{
    OWNED(json_t) *rows = store_query(store, "PRAGMA user_version", NO_VALUES);

    if (!rows)
        return -1;
    long long version = json_whole(json_array_get(rows, 0), "user_version");

    if (version < 0 || version > (long long)COUNT(migrations))
        return fail(
            "the database has schema version %lld, and this release knows up to %zu. Run the "
            "release that wrote it",
            version, COUNT(migrations));
    return (int)version;
}

static int migrate(void *store)
{
    char statement[64];
    int version = schema_version(store);

    TRY(version);
    for (; version < (int)COUNT(migrations); version++)
        TRY(execute(store, migrations[version]));
    snprintf(statement, sizeof(statement), "PRAGMA user_version = %d", version);
    return execute(store, statement);
}

static int prepare(struct store *store, const char *path)
{
    if (sqlite3_open(path, &store->database) != SQLITE_OK)
        return fail_database(store);
    sqlite3_busy_timeout(store->database, 5000);
    int version = schema_version(store);

    TRY(version);
    TRY(execute(
        store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON"));
    return version == COUNT(migrations)
               ? 0
               : store_transact(store, SURVIVES_POWER_LOSS, migrate, store);
}

struct store *store_open(const char *path)
{
    struct store *store = calloc(1, sizeof(*store));

    if (!store) {
        error_set("out of memory");
        return NULL;
    }
    if (prepare(store, path) == 0)
        return store;
    error_prefix("opening %s", path);
    store_close(store);
    return NULL;
}

void store_close(struct store *store)
{
    if (store)
        sqlite3_close(store->database);
    free(store);
}
