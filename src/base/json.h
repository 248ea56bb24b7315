/* Look-ups that treat a missing or mistyped member as empty, so no caller meets a NULL string. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

const char *json_text(const json_t *object, const char *key);
const char *json_text_at(const json_t *array, size_t index);
long long json_whole(const json_t *object, const char *key);
bool json_flag(const json_t *object, const char *key);
bool json_lists(const json_t *array, const char *text);

/* Sets a member, consuming `value`. */
MUST_CHECK int json_put(json_t *object, const char *key, json_t *value);
MUST_CHECK int json_push(json_t *array, json_t *value);

/* JSON strings are UTF-8 and paths are any bytes, so paths travel percent-encoded. */
json_t *json_from_path(const char *path);
char *json_to_path(const json_t *value);

/* A string for people, made safe with text_printable(). */
json_t *json_printable(const char *text);

/* The strings of an array as a new "a,b,c". */
char *json_join(const json_t *array, const char *separator);
