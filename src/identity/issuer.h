/* The cluster's certificate authority. */
#pragma once

#include "identity/spiffe.h"

#define ISSUER_LIFETIME (20L * 365 * 24 * 3600)

struct issuer {
    EVP_PKEY *key;
    X509 *certificate;
};

MUST_CHECK int issuer_create(struct issuer *issuer, const char *domain);
void issuer_release(struct issuer *issuer);

/* An X509-SVID for `key`, good for clients and servers. */
X509 *issuer_sign(const struct issuer *issuer, EVP_PKEY *key, const struct identity *identity,
                  long lifetime);
