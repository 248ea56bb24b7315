/* AES-256-GCM from whichever library is fastest here. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AEAD_KEY_SIZE 32
#define AEAD_NONCE_SIZE 12
#define AEAD_TAG_SIZE 16

/* One TLS record's worth of work. `in` and `out` do not overlap. */
struct aead_job {
    uint8_t nonce[AEAD_NONCE_SIZE];
    const uint8_t *header;
    size_t header_size;
    const uint8_t *in;
    uint8_t *out;
    size_t size;
};

struct aead_engine {
    const char *name;
    /* Readies the library. Returns the instructions that it will use, or NULL if it cannot run. */
    const char *(*start)(void);
    void *(*key_new)(const uint8_t key[AEAD_KEY_SIZE], bool sealing);
    void (*key_free)(void *key);
    /* Writes the sealed input, then `last` sealed, then the tag. */
    bool (*seal)(void *key, const struct aead_job *job, uint8_t last);
    /* The tag follows the input. On failure the output holds bytes that must not be used. */
    bool (*open)(void *key, const struct aead_job *job);
};

extern const struct aead_engine aead_evp;
extern const struct aead_engine aead_ipsec_mb;

/* Starts an engine by name; "auto" takes the fastest. Call it before starting threads. */
const struct aead_engine *aead_start(const char *name, const char **instructions);
