#include "link/handshake.h"

#include "base/text.h"
#include "identity/tls.h"

#include <event2/event.h>
#include <openssl/err.h>
#include <string.h>

/* OpenSSL gives out traffic secrets only as key log lines: "LABEL CLIENT-RANDOM SECRET". */
static void take_secret(const SSL *tls, const char *line)
{
    struct records *records = SSL_get_app_data(tls);
    bool from_client = text_starts_with(line, "CLIENT_TRAFFIC_SECRET_0 ");

    if (!from_client && !text_starts_with(line, "SERVER_TRAFFIC_SECRET_0 "))
        return;
    struct record_direction *direction =
        from_client == !SSL_is_server(tls) ? &records->out : &records->in;
    size_t size = 0;

    direction->has_secret = OPENSSL_hexstr2buf_ex(direction->secret, sizeof(direction->secret),
                                                  &size, strrchr(line, ' ') + 1, '\0') &&
                            size == sizeof(direction->secret);
    /* The answer is the server's record 0, and OpenSSL carries it. */
    direction->sequence = from_client ? 0 : 1;
}

SSL_CTX *handshake_context(X509 *root, X509 *certificate, EVP_PKEY *key)
{
    SSL_CTX *context = tls_context(LINK_PROTOCOL, root, certificate, key);

    if (context) {
        SSL_CTX_set_keylog_callback(context, take_secret);
        /* What OpenSSL read beyond its last record would be lost to the record layer. */
        SSL_CTX_set_read_ahead(context, 0);
    }
    return context;
}

SSL *handshake_new(SSL_CTX *context, int fd, const char *server_name, struct records *records)
{
    OWNED(SSL) *tls = SSL_new(context);

    if (!tls || !SSL_set_fd(tls, fd) || !SSL_set_app_data(tls, records) ||
        (server_name && !SSL_set_tlsext_host_name(tls, server_name))) {
        error_set_openssl("starting a handshake");
        return NULL;
    }
    if (server_name)
        SSL_set_connect_state(tls);
    else
        SSL_set_accept_state(tls);
    return MOVE(tls);
}

static int interpret(SSL *tls, int result)
{
    int saved = errno;
    int problem = SSL_get_error(tls, result);
    int reason = ERR_GET_REASON(ERR_peek_error());

    if (problem == SSL_ERROR_NONE)
        return 0;
    if (problem == SSL_ERROR_WANT_READ || problem == SSL_ERROR_WANT_WRITE)
        return problem == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE;
    if (SSL_get_verify_result(tls) != X509_V_OK)
        return fail("the peer's certificate was refused: %s",
                    X509_verify_cert_error_string(SSL_get_verify_result(tls)));
    if (reason == SSL_R_TLSV1_UNRECOGNIZED_NAME)
        return fail(NOTHING_LISTENS);
    if (problem == SSL_ERROR_SYSCALL && saved)
        return fail("the connection between the nodes failed: %s", strerror(saved));
    return fail_openssl("the handshake failed");
}

int handshake_continue(SSL *tls)
{
    ERR_clear_error();
    int waiting = interpret(tls, SSL_do_handshake(tls));

    return waiting ? waiting : tls_check_protocol(tls, LINK_PROTOCOL);
}

int handshake_read_answer(SSL *tls, char *answer)
{
    ERR_clear_error();
    int waiting = interpret(tls, SSL_read(tls, answer, 1));

    return waiting || !SSL_has_pending(tls) ? waiting : fail("the peer's answer is malformed");
}

int handshake_send_answer(SSL *tls, enum link_answer answer)
{
    ERR_clear_error();
    int waiting = interpret(tls, SSL_write(tls, &(char){(char)answer}, 1));

    return waiting > 0 ? fail("the peer does not take an answer") : waiting;
}
