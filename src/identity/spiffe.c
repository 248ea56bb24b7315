#include "identity/spiffe.h"

#include <string.h>

#define SCHEME "spiffe://"

DEFINE_OWNED(GENERAL_NAMES, GENERAL_NAMES_free)

int spiffe_check_domain(const char *domain)
{
    size_t length = strlen(domain);

    if (!length || length >= NAME_SIZE ||
        strspn(domain, "abcdefghijklmnopqrstuvwxyz0123456789._-") != length)
        return fail("\"%s\" is not a trust domain. Use up to %d lower-case letters, digits, '.', "
                    "'_' and '-'",
                    domain, NAME_SIZE - 1);
    return 0;
}

static int copy_name(const ASN1_STRING *name, char *out, size_t size)
{
    int length = ASN1_STRING_length(name);

    TRY(text_into(out, size, "%.*s", length, (const char *)ASN1_STRING_get0_data(name)));
    return strlen(out) == (size_t)length ? 0 : fail("a name in the certificate has a NUL byte");
}

int identity_of(const X509 *certificate, struct identity *identity)
{
    *identity = (struct identity){0};
    if (!certificate)
        return fail("no certificate was presented");
    OWNED(GENERAL_NAMES) *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    int uris = 0;

    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);

        if (name->type == GEN_URI && uris++ == 0)
            TRY(copy_name(name->d.uniformResourceIdentifier, identity->id, sizeof(identity->id)));
    }
    if (uris != 1 || !text_starts_with(identity->id, SCHEME))
        return fail("the certificate does not have exactly one SPIFFE ID");

    const X509_NAME *subject = X509_get_subject_name(certificate);
    int unit = X509_NAME_get_index_by_NID(subject, NID_organizationalUnitName, -1);

    if (unit < 0)
        return 0;
    return copy_name(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, unit)), identity->node,
                     sizeof(identity->node));
}

const char *identity_path(const struct identity *identity)
{
    return strchrnul(identity->id + strlen(SCHEME), '/');
}
