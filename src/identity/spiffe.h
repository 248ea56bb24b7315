/*
 * Who a certificate names. The SPIFFE ID is its one URI name:
 *
 *     spiffe://DOMAIN/authority
 *     spiffe://DOMAIN/node/NAME
 *     spiffe://DOMAIN/ns/NAMESPACE/job/ID
 *
 * An X509-SVID may have no second URI, so the node that holds it is the subject's OU.
 */
#pragma once

#include "base/text.h"
#include "identity/x509.h"

#define SPIFFE_ID_SIZE 256
#define SPIFFE_AUTHORITY_ID "spiffe://%s/authority"
#define SPIFFE_NODE_ID "spiffe://%s/node/%s"
#define SPIFFE_JOB_ID "spiffe://%s/ns/%s/job/%s"

struct identity {
    char id[SPIFFE_ID_SIZE];
    char node[NAME_SIZE]; /* empty for the authority */
};

MUST_CHECK int spiffe_check_domain(const char *domain);

/* Reads the names only. Whether the certificate is genuine is for the caller to know. */
MUST_CHECK int identity_of(const X509 *certificate, struct identity *identity);

/* The part after the trust domain, such as "/authority". */
const char *identity_path(const struct identity *identity);
