/* Keys, certificates and signing requests, and their PEM text. Keys are ECDSA P-256. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdbool.h>

DEFINE_OWNED(BIO, BIO_free)
DEFINE_OWNED(EVP_PKEY, EVP_PKEY_free)
DEFINE_OWNED(X509, X509_free)
DEFINE_OWNED(X509_REQ, X509_REQ_free)
DEFINE_OWNED(SSL, SSL_free)
DEFINE_OWNED(SSL_CTX, SSL_CTX_free)

/* Fails with `doing` and OpenSSL's reason. */
void error_set_openssl(const char *doing);
#define fail_openssl(doing) (error_set_openssl(doing), -1)

EVP_PKEY *key_generate(void);
EVP_PKEY *key_from_pem(const char *pem);
char *key_to_pem(const EVP_PKEY *key);

X509 *certificate_from_pem(const char *pem);
char *certificate_to_pem(const X509 *certificate);

/* A request carries only a key and proof of holding it. The issuer decides everything else. */
char *request_for_key(EVP_PKEY *key);
EVP_PKEY *request_verified_key(const char *pem);

/* SHA-256, in hex. */
#define DIGEST_TEXT_SIZE 65
MUST_CHECK int digest_of_text(const char *text, char out[DIGEST_TEXT_SIZE]);
MUST_CHECK int digest_of_certificate(const X509 *certificate, char out[DIGEST_TEXT_SIZE]);
MUST_CHECK int digest_of_certified_key(const X509 *certificate, char out[DIGEST_TEXT_SIZE]);
