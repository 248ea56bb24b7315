#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Names of jobs, nodes and namespaces fit a DNS label. */
#define NAME_SIZE 64

MUST_CHECK int name_check(const char *what, const char *name);

/* Returns a new string, or NULL. */
PRINTF_LIKE(1) char *text_format(const char *format, ...);

/* Fails rather than truncating. */
MUST_CHECK PRINTF_LIKE(3) int text_into(char *out, size_t size, const char *format, ...);

/* A new ASCII copy that is safe on a terminal and in JSON: other bytes become \xNN. */
char *text_printable(const char *text);

/* `out` holds 2 * size + 1 characters. */
void text_hex(char *out, const void *bytes, size_t size);
MUST_CHECK int text_random_hex(char *out, size_t size);

MUST_CHECK int text_to_number(const char *text, long least, long most, long *number);

/* Reads "90", "90s", "15m", "12h" or "7d". */
MUST_CHECK int text_to_seconds(const char *text, long *seconds);

/* Writes UTC in the form 2026-01-31T12:00:00Z. */
#define TIME_TEXT_SIZE 32
const char *text_time(long long unix_time, char out[TIME_TEXT_SIZE]);

bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
