/*
 * TLS 1.3 records after the handshake (RFC 8446, section 5), for TLS_AES_256_GCM_SHA384. It does
 * no I/O and takes many records at a call, so that one system call moves a whole batch.
 */
#pragma once

#include "base/cursor.h"
#include "link/aead.h"

#define RECORD_SECRET_SIZE 48
#define RECORD_HEADER_SIZE 5
#define RECORD_MAX_PLAIN 16384
#define RECORD_MAX_WIRE (RECORD_HEADER_SIZE + RECORD_MAX_PLAIN + 256)
#define RECORD_OVERHEAD (RECORD_HEADER_SIZE + 1 + AEAD_TAG_SIZE)

/* Section 5.5 allows one key 2^24.5 records. */
#define RECORD_KEY_LIMIT (1L << 24)
#define RECORD_LEAST_KEY_LIMIT 2

/* Room for sealing `size` bytes, even if every record needs a KeyUpdate before it. */
#define RECORD_SEALED_SIZE(size) \
    ((size) + ((size) / RECORD_MAX_PLAIN + 1) * (2 * RECORD_OVERHEAD + 8))

struct record_direction {
    uint8_t secret[RECORD_SECRET_SIZE];
    bool has_secret;
    uint8_t iv[AEAD_NONCE_SIZE];
    uint64_t sequence;
    void *key;
};

struct records {
    const struct aead_engine *engine;
    uint64_t key_limit;
    bool update_owed;
    struct record_direction out, in;
};

enum record_end {
    RECORD_OPEN,
    RECORD_CLOSED, /* close_notify */
    RECORD_RESET,  /* any other alert */
};

/* Derives the keys, once the caller has filled in the engine, limit, secrets and sequences. */
MUST_CHECK int records_start(struct records *records);
void records_wipe(struct records *records);

/* Both add to `*wire_size`. */
MUST_CHECK int records_seal(struct records *records, const uint8_t *plain, size_t size,
                            uint8_t *wire, size_t *wire_size);
MUST_CHECK int records_seal_end(struct records *records, enum record_end end, uint8_t *wire,
                                size_t *wire_size);

/*
 * Opens the whole records in `wire` and leaves the cursor at what remains. `plain` has room for as
 * many bytes as `wire` holds. Returns an enum record_end; `*plain_size` counts authentic bytes
 * even on failure.
 */
MUST_CHECK int records_open(struct records *records, struct cursor *wire, uint8_t *plain,
                            size_t *plain_size);
