#include "link/record.h"

#include "identity/x509.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <string.h>

enum content_type {
    ALERT = 21,
    HANDSHAKE = 22,
    APPLICATION_DATA = 23,
};

enum {
    KEY_UPDATE = 24,
    ALERT_WARNING = 1,
    ALERT_FATAL = 2,
    CLOSE_NOTIFY = 0,
    INTERNAL_ERROR = 80,
};

DEFINE_OWNED(EVP_KDF, EVP_KDF_free)
DEFINE_OWNED(EVP_KDF_CTX, EVP_KDF_CTX_free)

/* HKDF-Expand-Label with an empty context: section 7.1. */
static bool expand(const uint8_t *secret, const char *label, uint8_t *out, size_t size)
{
    OWNED(EVP_KDF) *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_TLS1_3_KDF, NULL);
    OWNED(EVP_KDF_CTX) *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA384", 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret, RECORD_SECRET_SIZE),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_PREFIX, "tls13 ", strlen("tls13 ")),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_LABEL, (void *)label, strlen(label)),
        OSSL_PARAM_construct_end(),
    };

    return context && EVP_KDF_derive(context, out, size, parameters) > 0;
}

static void drop_key(const struct records *records, struct record_direction *direction)
{
    if (direction->key)
        records->engine->key_free(MOVE(direction->key));
}

static int derive_key(struct records *records, struct record_direction *direction)
{
    uint8_t key[AEAD_KEY_SIZE];

    drop_key(records, direction);
    if (expand(direction->secret, "key", key, sizeof(key)) &&
        expand(direction->secret, "iv", direction->iv, sizeof(direction->iv)))
        direction->key = records->engine->key_new(key, direction == &records->out);
    OPENSSL_cleanse(key, sizeof(key));
    return direction->key ? 0 : fail_openssl("deriving a record key");
}

/* Section 7.2. A failure leaves no key, so that no nonce can be used twice. */
static int advance_key(struct records *records, struct record_direction *direction)
{
    uint8_t next[RECORD_SECRET_SIZE];

    drop_key(records, direction);
    if (!expand(direction->secret, "traffic upd", next, sizeof(next)))
        return fail_openssl("updating a record key");
    memcpy(direction->secret, next, sizeof(next));
    OPENSSL_cleanse(next, sizeof(next));
    direction->sequence = 0;
    return derive_key(records, direction);
}

int records_start(struct records *records)
{
    if (!records->out.has_secret || !records->in.has_secret)
        return fail("the handshake gave no traffic secrets");
    TRY(derive_key(records, &records->out));
    return derive_key(records, &records->in);
}

void records_wipe(struct records *records)
{
    drop_key(records, &records->out);
    drop_key(records, &records->in);
    OPENSSL_cleanse(records, sizeof(*records));
}

/* Section 5.3. */
static void take_nonce(struct record_direction *direction, uint8_t nonce[AEAD_NONCE_SIZE])
{
    uint64_t sequence = direction->sequence++;

    for (size_t i = AEAD_NONCE_SIZE; i-- > 0; sequence >>= 8)
        nonce[i] = direction->iv[i] ^ (uint8_t)sequence;
}

static int seal_record(struct records *records, enum content_type type, const uint8_t *content,
                       size_t size, uint8_t *wire, size_t *wire_size)
{
    size_t length = size + 1 + AEAD_TAG_SIZE;
    const uint8_t header[] = {APPLICATION_DATA, 3, 3, (uint8_t)(length >> 8), (uint8_t)length};
    uint8_t *record = wire + *wire_size;
    struct aead_job job = {.header = header,
                           .header_size = sizeof(header),
                           .in = content,
                           .out = record + sizeof(header),
                           .size = size};

    memcpy(record, header, sizeof(header));
    take_nonce(&records->out, job.nonce);
    if (!records->out.key || !records->engine->seal(records->out.key, &job, (uint8_t)type))
        return fail("cannot seal a record");
    *wire_size += sizeof(header) + length;
    return 0;
}

/* A key's last record is the KeyUpdate that retires it. */
static int seal_with_fresh_key(struct records *records, enum content_type type,
                               const uint8_t *content, size_t size, uint8_t *wire,
                               size_t *wire_size)
{
    static const uint8_t key_update[] = {KEY_UPDATE, 0, 0, 1, false};

    if (records->update_owed || records->out.sequence + 1 >= records->key_limit) {
        TRY(seal_record(records, HANDSHAKE, key_update, sizeof(key_update), wire, wire_size));
        TRY(advance_key(records, &records->out));
        records->update_owed = false;
    }
    return seal_record(records, type, content, size, wire, wire_size);
}

int records_seal(struct records *records, const uint8_t *plain, size_t size, uint8_t *wire,
                 size_t *wire_size)
{
    for (size_t done = 0; done < size; done += RECORD_MAX_PLAIN) {
        size_t part = size - done < RECORD_MAX_PLAIN ? size - done : RECORD_MAX_PLAIN;

        TRY(seal_with_fresh_key(records, APPLICATION_DATA, plain + done, part, wire, wire_size));
    }
    return 0;
}

int records_seal_end(struct records *records, enum record_end end, uint8_t *wire, size_t *wire_size)
{
    static const uint8_t closed[] = {ALERT_WARNING, CLOSE_NOTIFY};
    static const uint8_t reset[] = {ALERT_FATAL, INTERNAL_ERROR};

    return seal_with_fresh_key(records, ALERT, end == RECORD_CLOSED ? closed : reset,
                               sizeof(closed), wire, wire_size);
}

static int read_alert(struct cursor alert)
{
    cursor_number(&alert, 1); /* the level, which TLS 1.3 ignores */
    uint32_t description = cursor_number(&alert, 1);

    if (alert.overrun || alert.left)
        return fail("the peer sent a malformed alert");
    return description == CLOSE_NOTIFY ? RECORD_CLOSED : RECORD_RESET;
}

/* Section 4.6.3. With tickets and late authentication off, no other message can follow. */
static int read_key_update(struct records *records, struct cursor message)
{
    uint32_t type = cursor_number(&message, 1);
    struct cursor body = cursor_field(&message, 3);
    uint32_t requested = cursor_number(&body, 1);

    if (type != KEY_UPDATE || message.left || body.overrun || body.left || requested > 1)
        return fail("the peer sent a handshake message other than KeyUpdate");
    records->update_owed |= requested;
    TRY(advance_key(records, &records->in));
    return RECORD_OPEN;
}

static int open_record(struct records *records, const uint8_t *header, struct cursor sealed,
                       uint8_t *plain, size_t *plain_size)
{
    size_t size = sealed.left - AEAD_TAG_SIZE;
    uint8_t *content = plain + *plain_size;
    struct aead_job job = {.header = header,
                           .header_size = RECORD_HEADER_SIZE,
                           .in = sealed.at,
                           .out = content,
                           .size = size};

    take_nonce(&records->in, job.nonce);
    if (!records->in.key || !records->engine->open(records->in.key, &job))
        return fail("a record failed authentication: the stream was changed on the way");
    if (size > RECORD_MAX_PLAIN + 1)
        return fail("the peer sent too long a record");
    while (size && !content[size - 1])
        size--; /* padding */

    switch (size ? content[--size] : 0) {
    case APPLICATION_DATA:
        *plain_size += size;
        return RECORD_OPEN;
    case ALERT:
        return read_alert(cursor_over(content, size));
    case HANDSHAKE:
        return read_key_update(records, cursor_over(content, size));
    default:
        return fail("the peer sent a record of an unknown type");
    }
}

int records_open(struct records *records, struct cursor *wire, uint8_t *plain, size_t *plain_size)
{
    int end = RECORD_OPEN;

    while (end == RECORD_OPEN && wire->left >= RECORD_HEADER_SIZE) {
        struct cursor rest = *wire;
        uint32_t type = cursor_number(&rest, 1);

        cursor_number(&rest, 2); /* the legacy version, which the tag covers */
        size_t length = cursor_number(&rest, 2);
        struct cursor sealed = cursor_take(&rest, length);

        if (type != APPLICATION_DATA || length <= AEAD_TAG_SIZE ||
            length > RECORD_MAX_WIRE - RECORD_HEADER_SIZE)
            return fail("a record has a bad header: the stream was changed on the way");
        if (sealed.overrun)
            break;
        end = open_record(records, wire->at, sealed, plain, plain_size);
        *wire = rest;
    }
    return end;
}
