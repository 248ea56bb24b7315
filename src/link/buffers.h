/* A worker's spare batch buffers. A stream keeps one only while a socket refuses what is in it. */
#pragma once

#include "link/record.h"

#define BATCH_SIZE ((size_t)512 * 1024)
#define BUFFER_SIZE (RECORD_SEALED_SIZE(BATCH_SIZE) + RECORD_MAX_WIRE)

struct buffers {
    struct spare_buffer *spares;
};

/* The one given back last, which is likeliest to be in the cache. */
uint8_t *buffers_take(struct buffers *buffers);

/* Empties `*buffer`, which may be NULL already. */
void buffers_give(struct buffers *buffers, uint8_t **buffer);

/* Returns the spares to the kernel, and with them the last plain text. */
void buffers_release(struct buffers *buffers);
