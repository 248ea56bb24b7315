/* An invitation, as the operator carries it to a new node. */
#pragma once

#include "base/address.h"
#include "identity/x509.h"

#define AUTHORITY_PROTOCOL "bulkhead-authority/1"
#define TOKEN_SECRET_SIZE 65

struct token {
    char address[HOST_SIZE + sizeof("[]:65535")];
    char pin[DIGEST_TEXT_SIZE]; /* of the cluster's root certificate */
    char secret[TOKEN_SECRET_SIZE];
};

/* bh1.ADDRESS-IN-HEX.PIN.SECRET: one word that no shell or chat program takes apart. */
char *token_encode(const struct token *token);
MUST_CHECK int token_decode(const char *text, struct token *token);
