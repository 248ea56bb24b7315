/*
 * The one way to read untrusted bytes. A read past the end yields zeros and spoils the cursor, so
 * a parser reads like its format and checks `overrun` once. Integers are big-endian.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

static inline struct cursor cursor_over(const void *bytes, size_t size)
{
    return (struct cursor){.at = bytes, .left = size};
}

/* Splits off the next `size` bytes as a view of their own. */
static inline struct cursor cursor_take(struct cursor *cursor, size_t size)
{
    if (cursor->overrun || size > cursor->left) {
        *cursor = (struct cursor){.overrun = true};
        return *cursor;
    }
    struct cursor part = cursor_over(cursor->at, size);

    cursor->at += size;
    cursor->left -= size;
    return part;
}

static inline uint32_t cursor_number(struct cursor *cursor, size_t width)
{
    struct cursor digits = cursor_take(cursor, width);
    uint32_t number = 0;

    for (size_t i = 0; i < digits.left; i++)
        number = number << 8 | digits.at[i];
    return number;
}

/* A field that starts with its length, `width` bytes wide. */
static inline struct cursor cursor_field(struct cursor *cursor, size_t width)
{
    return cursor_take(cursor, cursor_number(cursor, width));
}
