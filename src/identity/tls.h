/* The TLS settings that every bulkhead connection shares. */
#pragma once

#include "identity/x509.h"

/*
 * TLS 1.3 with AES-256-GCM, no resumption, and the peer's certificate checked against `root`
 * alone. `protocol` is the one ALPN name spoken, and must outlive the context. The other
 * arguments may be NULL.
 */
SSL_CTX *tls_context(const char *protocol, X509 *root, X509 *certificate, EVP_PKEY *key);

/* A peer may leave ALPN out altogether, so call this after the handshake. */
MUST_CHECK int tls_check_protocol(const SSL *tls, const char *protocol);
