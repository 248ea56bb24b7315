/*
 * Where a connection is going, carried as its TLS server name:
 *
 *     PORT-ADDRESS[.PORT-ADDRESS].bulkhead
 *
 * The first pair is the destination and the second the job's own end. An address is 8 or 32 hex
 * digits, so 10.77.0.2:29500 is 29500-0a4d0002.bulkhead.
 */
#pragma once

#include "base/address.h"

#include <stddef.h>

#define SERVER_NAME_SIZE 96

/* The largest first record that the gate will wait for. */
#define CLIENT_HELLO_MAX_SIZE 4096

void server_name_write(const struct endpoint *to, const struct endpoint *from,
                       char out[SERVER_NAME_SIZE]);

/* `from` is zeroed where the name has none. */
MUST_CHECK int server_name_read(const char *name, struct endpoint *to, struct endpoint *from);

/* Finds the name in the first bytes of a connection. Returns 1, or 0 while more must come. */
MUST_CHECK int server_name_from_hello(const void *bytes, size_t size, char out[SERVER_NAME_SIZE]);
