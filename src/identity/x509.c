#include "identity/x509.h"

#include "base/text.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

void error_set_openssl(const char *doing)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    error_set("%s: %s", doing, reason ? reason : "OpenSSL gave no reason");
    ERR_clear_error();
}

static void *checked(void *result, const char *doing)
{
    if (!result)
        error_set_openssl(doing);
    return result;
}

static char *written_text(BIO *memory, int written)
{
    char *text = NULL;
    long size = written ? BIO_get_mem_data(memory, &text) : 0;

    return checked(size > 0 ? strndup(text, (size_t)size) : NULL, "writing PEM");
}

EVP_PKEY *key_generate(void)
{
    return checked(EVP_EC_gen("P-256"), "making a key");
}

EVP_PKEY *key_from_pem(const char *pem)
{
    OWNED(BIO) *text = BIO_new_mem_buf(pem, -1);

    return checked(PEM_read_bio_PrivateKey(text, NULL, NULL, ""), "reading a key");
}

char *key_to_pem(const EVP_PKEY *key)
{
    OWNED(BIO) *text = BIO_new(BIO_s_secmem());

    return written_text(text, PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL));
}

X509 *certificate_from_pem(const char *pem)
{
    OWNED(BIO) *text = BIO_new_mem_buf(pem, -1);

    return checked(PEM_read_bio_X509(text, NULL, NULL, ""), "reading a certificate");
}

char *certificate_to_pem(const X509 *certificate)
{
    OWNED(BIO) *text = BIO_new(BIO_s_mem());

    return written_text(text, PEM_write_bio_X509(text, certificate));
}

char *request_for_key(EVP_PKEY *key)
{
    OWNED(X509_REQ) *request = X509_REQ_new();
    OWNED(BIO) *text = BIO_new(BIO_s_mem());

    return written_text(text, request && X509_REQ_set_pubkey(request, key) &&
                                  X509_REQ_sign(request, key, EVP_sha256()) &&
                                  PEM_write_bio_X509_REQ(text, request));
}

EVP_PKEY *request_verified_key(const char *pem)
{
    OWNED(BIO) *text = BIO_new_mem_buf(pem, -1);
    OWNED(X509_REQ) *request = PEM_read_bio_X509_REQ(text, NULL, NULL, "");
    EVP_PKEY *key = request ? X509_REQ_get0_pubkey(request) : NULL;
    char curve[32];

    if (!key || !EVP_PKEY_get_group_name(key, curve, sizeof(curve), NULL) ||
        !text_equal(curve, SN_X9_62_prime256v1) || X509_REQ_verify(request, key) != 1) {
        ERR_clear_error();
        error_set("the signing request is not a valid one for a P-256 key");
        return NULL;
    }
    return X509_REQ_get_pubkey(request);
}

static int digest_text(int computed, const unsigned char *digest, char out[DIGEST_TEXT_SIZE])
{
    if (!computed)
        return fail_openssl("computing a digest");
    text_hex(out, digest, SHA256_DIGEST_LENGTH);
    return 0;
}

int digest_of_text(const char *text, char out[DIGEST_TEXT_SIZE])
{
    unsigned char digest[SHA256_DIGEST_LENGTH];

    return digest_text(EVP_Digest(text, strlen(text), digest, NULL, EVP_sha256(), NULL), digest,
                       out);
}

int digest_of_certificate(const X509 *certificate, char out[DIGEST_TEXT_SIZE])
{
    unsigned char digest[SHA256_DIGEST_LENGTH];

    return digest_text(X509_digest(certificate, EVP_sha256(), digest, NULL), digest, out);
}

int digest_of_certified_key(const X509 *certificate, char out[DIGEST_TEXT_SIZE])
{
    unsigned char digest[SHA256_DIGEST_LENGTH];

    return digest_text(X509_pubkey_digest(certificate, EVP_sha256(), digest, NULL), digest, out);
}
