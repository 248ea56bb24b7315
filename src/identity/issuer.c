#include "identity/issuer.h"

/* A node whose clock is this far behind the authority's can still use a new certificate. */
#define CLOCK_SKEW 300
#define SERIAL_BITS 127

DEFINE_OWNED(BIGNUM, BN_free)
DEFINE_OWNED(X509_EXTENSION, X509_EXTENSION_free)

struct extension {
    int nid;
    const char *value;
};

static bool add_subject(X509 *certificate, const char *field, const char *value)
{
    return !*value ||
           X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_UTF8,
                                      (const unsigned char *)value, -1, -1, 0);
}

static bool add_extension(X509 *certificate, X509 *signer, const struct extension *wanted)
{
    X509V3_CTX context = {0};

    X509V3_set_ctx(&context, signer, certificate, NULL, NULL, 0);
    OWNED(X509_EXTENSION) *extension =
        X509V3_EXT_nconf_nid(NULL, &context, wanted->nid, wanted->value);

    return extension && X509_add_ext(certificate, extension, -1);
}

/* Signs a leaf, or the root itself while the issuer has no certificate yet. */
static X509 *sign(const struct issuer *issuer, EVP_PKEY *key, const struct identity *identity,
                  long lifetime)
{
    bool root = !issuer->certificate;
    OWNED(X509) *made = X509_new();
    OWNED(BIGNUM) *serial = BN_new();
    OWNED_MEMORY char *uri = text_format("URI:%s", identity->id);
    X509 *signer = root ? made : issuer->certificate;
    const struct extension extensions[] = {
        {NID_basic_constraints, root ? "critical,CA:TRUE" : "critical,CA:FALSE"},
        {NID_key_usage, root ? "critical,keyCertSign,cRLSign" : "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth,clientAuth"},
        {NID_subject_alt_name, uri},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
    };
    bool ok = made && serial && uri && X509_set_version(made, X509_VERSION_3) &&
              BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(made)) &&
              X509_gmtime_adj(X509_getm_notBefore(made), -CLOCK_SKEW) &&
              X509_gmtime_adj(X509_getm_notAfter(made), lifetime) && X509_set_pubkey(made, key) &&
              add_subject(made, "O", root ? "bulkhead CA" : "bulkhead") &&
              add_subject(made, "OU", identity->node) &&
              X509_set_issuer_name(made, X509_get_subject_name(signer));

    FOR_EACH(extension, extensions)
        ok = ok && add_extension(made, signer, extension);
    if (ok && X509_sign(made, issuer->key, EVP_sha256()))
        return MOVE(made);
    error_set_openssl("signing a certificate");
    return NULL;
}

int issuer_create(struct issuer *issuer, const char *domain)
{
    struct identity identity = {0};

    TRY(spiffe_check_domain(domain));
    TRY(text_into(identity.id, sizeof(identity.id), "spiffe://%s", domain));
    *issuer = (struct issuer){.key = key_generate()};
    if (issuer->key)
        issuer->certificate = sign(issuer, issuer->key, &identity, ISSUER_LIFETIME);
    return issuer->certificate ? 0 : -1;
}

void issuer_release(struct issuer *issuer)
{
    EVP_PKEY_free(MOVE(issuer->key));
    X509_free(MOVE(issuer->certificate));
}

X509 *issuer_sign(const struct issuer *issuer, EVP_PKEY *key, const struct identity *identity,
                  long lifetime)
{
    return sign(issuer, key, identity, lifetime);
}
