#include "link/server_name.h"

#include "base/cursor.h"
#include "base/text.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

#define SUFFIX "bulkhead"
#define MAPPED_PREFIX "00000000000000000000ffff"
#define HEX_SIZE (2 * sizeof(struct in6_addr) + 1)

enum {
    RECORD_HANDSHAKE = 22,
    CLIENT_HELLO = 1,
    EXTENSION_SERVER_NAME = 0,
    HOST_NAME = 0,
};

static const char *address_hex(const struct in6_addr *address, char out[HEX_SIZE])
{
    text_hex(out, address, sizeof(*address));
    return address_is_v4(address) ? out + strlen(MAPPED_PREFIX) : out;
}

void server_name_write(const struct endpoint *to, const struct endpoint *from,
                       char out[SERVER_NAME_SIZE])
{
    char to_hex[HEX_SIZE];
    char from_hex[HEX_SIZE];

    snprintf(out, SERVER_NAME_SIZE, "%u-%s.%u-%s." SUFFIX, to->port,
             address_hex(&to->address, to_hex), from->port, address_hex(&from->address, from_hex));
}

static bool read_label(char *label, struct endpoint *endpoint)
{
    const char *digits = strsep(&label, "-");
    char hex[HEX_SIZE];
    long port;

    if (!label || text_to_number(digits, 1, UINT16_MAX, &port) < 0 ||
        snprintf(hex, sizeof(hex), "%s%s", strlen(label) == 8 ? MAPPED_PREFIX : "", label) !=
            HEX_SIZE - 1)
        return false;
    endpoint->port = (uint16_t)port;
    return OPENSSL_hexstr2buf_ex(endpoint->address.s6_addr, sizeof(endpoint->address), NULL, hex,
                                 '\0');
}

int server_name_read(const char *name, struct endpoint *to, struct endpoint *from)
{
    char labels[SERVER_NAME_SIZE];
    char *rest = labels;

    *from = (struct endpoint){0};
    if (!name || text_into(labels, sizeof(labels), "%s", name) < 0 ||
        !read_label(strsep(&rest, "."), to) ||
        (!text_equal(rest, SUFFIX) &&
         (!read_label(strsep(&rest, "."), from) || !text_equal(rest, SUFFIX))))
        return fail("the TLS server name is not PORT-ADDRESS." SUFFIX);
    return 0;
}

/* RFC 6066, section 3. */
static int read_extension(struct cursor extension, char out[SERVER_NAME_SIZE])
{
    struct cursor names = cursor_field(&extension, 2);
    uint32_t type = cursor_number(&names, 1);
    struct cursor name = cursor_field(&names, 2);

    if (name.overrun || type != HOST_NAME || name.left >= SERVER_NAME_SIZE)
        return fail("the TLS server name is malformed");
    snprintf(out, SERVER_NAME_SIZE, "%.*s", (int)name.left, (const char *)name.at);
    return 1;
}

/* RFC 8446, section 4.1.2. */
int server_name_from_hello(const void *bytes, size_t size, char out[SERVER_NAME_SIZE])
{
    struct cursor wire = cursor_over(bytes, size);

    if (size && cursor_number(&wire, 1) != RECORD_HANDSHAKE)
        return fail("the client does not speak TLS");
    cursor_take(&wire, 2); /* version */
    struct cursor record = cursor_field(&wire, 2);

    if (record.overrun)
        return size < CLIENT_HELLO_MAX_SIZE
                   ? 0
                   : fail("the ClientHello is longer than %d bytes", CLIENT_HELLO_MAX_SIZE);
    uint32_t type = cursor_number(&record, 1);
    struct cursor hello = cursor_field(&record, 3);

    cursor_take(&hello, 2 + 32); /* version and random */
    cursor_field(&hello, 1);     /* session id */
    cursor_field(&hello, 2);     /* cipher suites */
    cursor_field(&hello, 1);     /* compression methods */
    struct cursor extensions = cursor_field(&hello, 2);

    if (type != CLIENT_HELLO || extensions.overrun)
        return fail("the first record is not a whole ClientHello");
    while (extensions.left) {
        uint32_t extension_type = cursor_number(&extensions, 2);
        struct cursor extension = cursor_field(&extensions, 2);

        if (extension_type == EXTENSION_SERVER_NAME)
            return read_extension(extension, out);
    }
    return fail("the ClientHello has no server name");
}
