#include "identity/token.h"

#include "base/text.h"

#include <string.h>

#define HEX "[0-9a-f]"

char *token_encode(const struct token *token)
{
    char address[2 * sizeof(token->address)];

    text_hex(address, token->address, strlen(token->address));
    return text_format("bh1.%s.%s.%s", address, token->pin, token->secret);
}

int token_decode(const char *text, struct token *token)
{
    char address[513];
    char host[HOST_SIZE];
    uint16_t port;
    int end = 0;

    *token = (struct token){0};
    if (sscanf(text, " bh1.%512" HEX ".%64" HEX ".%64" HEX " %n", address, token->pin,
               token->secret, &end) != 3 ||
        text[end] || strlen(token->pin) != DIGEST_TEXT_SIZE - 1 ||
        strlen(token->secret) != TOKEN_SECRET_SIZE - 1 ||
        !OPENSSL_hexstr2buf_ex((unsigned char *)token->address, sizeof(token->address) - 1, NULL,
                               address, '\0') ||
        host_port_split(token->address, host, &port) < 0)
        return fail("that is not a whole token. Copy all that `bulkhead node invite` printed");
    return 0;
}
