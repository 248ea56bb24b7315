#include "identity/tls.h"

#include "base/cursor.h"

#include <string.h>

#define LONGEST_CHAIN_BYTES 8192

static bool names(struct cursor name, const char *protocol)
{
    return name.at && name.left == strlen(protocol) && memcmp(name.at, protocol, name.left) == 0;
}

static int select_protocol(SSL *tls, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offer, unsigned offer_size, void *protocol)
{
    for (struct cursor offered = cursor_over(offer, offer_size); offered.left;) {
        struct cursor name = cursor_field(&offered, 1);

        if (names(name, protocol)) {
            *chosen = name.at;
            *chosen_size = (unsigned char)name.left;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *tls_context(const char *protocol, X509 *root, X509 *certificate, EVP_PKEY *key)
{
    OWNED(SSL_CTX) *context = SSL_CTX_new(TLS_method());
    char offer[64];
    int offer_size = snprintf(offer, sizeof(offer), "%c%s", (int)strlen(protocol), protocol);

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_256_GCM_SHA384") ||
        !SSL_CTX_set_num_tickets(context, 0) ||
        SSL_CTX_set_alpn_protos(context, (unsigned char *)offer, (unsigned)offer_size) != 0 ||
        (root && !X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root)) ||
        (certificate && !SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1))) {
        error_set_openssl("setting up TLS");
        return NULL;
    }
    SSL_CTX_set_alpn_select_cb(context, select_protocol, (void *)protocol);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_max_cert_list(context, LONGEST_CHAIN_BYTES);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return MOVE(context);
}

int tls_check_protocol(const SSL *tls, const char *protocol)
{
    const unsigned char *chosen;
    unsigned size;

    SSL_get0_alpn_selected(tls, &chosen, &size);
    return names(cursor_over(chosen, size), protocol)
               ? 0
               : fail("the peer does not speak %s", protocol);
}
