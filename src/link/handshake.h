/* OpenSSL's part of a link connection, and the hand-over from it to the record layer. */
#pragma once

#include "identity/x509.h"
#include "link/record.h"

#define LINK_PROTOCOL "bulkhead/1"
#define NOTHING_LISTENS "no job listens on that port"

/* The one byte that the far link sends first, before any of the job's data. */
enum link_answer {
    ANSWER_ACCEPTED = 'A',
    ANSWER_CLOSED = 'C', /* nothing of the job listens there */
    ANSWER_DENIED = 'D',
};

SSL_CTX *handshake_context(X509 *root, X509 *certificate, EVP_PKEY *key);

/* A client where `server_name` is given, else a server. `records` receives the secrets. */
SSL *handshake_new(SSL_CTX *context, int fd, const char *server_name, struct records *records);

/*
 * Each returns 0 when done, or the event to wait for before calling again: EV_READ or EV_WRITE.
 * A TLS 1.3 client finishes before the server has judged it, so only the answer tells.
 */
MUST_CHECK int handshake_continue(SSL *tls);
MUST_CHECK int handshake_read_answer(SSL *tls, char *answer);

/* It fits any socket buffer, so it does not wait. */
MUST_CHECK int handshake_send_answer(SSL *tls, enum link_answer answer);
