/* Printing for people and for programs. Every value is escaped for the terminal. */
#pragma once

#include "base/error.h"

#include <jansson.h>

struct column {
    const char *heading;
    const char *key;
};

#define MAX_COLUMNS 8

/* `columns` ends with an empty one. */
MUST_CHECK int print_table(const json_t *rows, const struct column *columns);
MUST_CHECK int print_fields(const json_t *object, const struct column *fields);

/* Returns 0. A failure to write shows when standard output is flushed. */
int print_json(const json_t *value, size_t flags);
