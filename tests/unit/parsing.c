/* Everything that reads bytes or text from someone else. */
#include "base/cursor.h"
#include "base/file.h"
#include "base/json.h"
#include "base/message.h"
#include "base/socket.h"
#include "cell/members.h"
#include "identity/tls.h"
#include "identity/token.h"
#include "link/server_name.h"

#include "unit.h"

static void a_cursor_stays_spoilt(void **state)
{
    struct cursor cursor = cursor_over("\x00\x02\xab\xcd\x05z", 6);
    struct cursor field = cursor_field(&cursor, 2);

    assert_int_equal(cursor_number(&field, 2), 0xabcd);
    assert_false(cursor.overrun);
    assert_true(cursor_field(&cursor, 1).overrun);
    assert_int_equal(cursor_number(&cursor, 1), 0);
    assert_true(cursor.overrun);
}

static void server_names_round_trip(void **state)
{
    static const char *const pairs[][2] = {{"10.77.0.2:29500", "10.0.0.1:1"},
                                           {"[fd77::2]:65535", "[fd77::3]:65535"}};

    FOR_EACH(pair, pairs) {
        struct endpoint given[2];
        struct endpoint read[2];
        char name[SERVER_NAME_SIZE];

        assert_ok(endpoint_resolve((*pair)[0], &given[0]));
        assert_ok(endpoint_resolve((*pair)[1], &given[1]));
        server_name_write(&given[0], &given[1], name);
        assert_ok(server_name_read(name, &read[0], &read[1]));
        assert_true(endpoint_equal(&given[0], &read[0]) && endpoint_equal(&given[1], &read[1]));
    }
}

static void bad_server_names_are_refused(void **state)
{
    static const char *const bad[] = {
        "",
        "bulkhead",
        "80-0a4d0002",
        "0-0a4d0002.bulkhead",
        "65536-0a4d0002.bulkhead",
        "80-0a4d002.bulkhead",
        "80-0a4d000g.bulkhead",
        "80-0a4d0002.bulkhead.x",
        "80-0a4d0002..bulkhead",
        "+80-0a4d0002.bulkhead",
        "1-0a4d0002.1-0a4d0002.1-0a4d0002.bulkhead",
        NULL,
    };
    struct endpoint to;
    struct endpoint from;

    assert_ok(server_name_read("80-0a4d0002.bulkhead", &to, &from));
    FOR_EACH(name, bad)
        assert_fails(server_name_read(*name, &to, &from), "server name");
}

static size_t client_hello(const char *name, uint8_t hello[CLIENT_HELLO_MAX_SIZE])
{
    OWNED(SSL_CTX) *context = tls_context("test", NULL, NULL, NULL);
    OWNED(SSL) *tls = SSL_new(context);

    SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_tlsext_host_name(tls, name);
    SSL_connect(tls);
    return (size_t)BIO_read(SSL_get_wbio(tls), hello, CLIENT_HELLO_MAX_SIZE);
}

static void a_hello_gives_its_name_once_it_is_whole(void **state)
{
    uint8_t hello[CLIENT_HELLO_MAX_SIZE];
    char name[SERVER_NAME_SIZE];
    size_t size = client_hello("80-0a4d0002.bulkhead", hello);

    for (size_t part = 0; part < size; part++)
        assert_int_equal(server_name_from_hello(hello, part, name), 0);
    assert_int_equal(server_name_from_hello(hello, size, name), 1);
    assert_string_equal(name, "80-0a4d0002.bulkhead");
    assert_fails(server_name_from_hello(hello, client_hello(NULL, hello), name), "no server name");
    assert_fails(server_name_from_hello("GET / HTTP/1.1", 14, name), "does not speak TLS");
}

static void a_damaged_hello_is_read_within_bounds(void **state)
{
    uint8_t hello[CLIENT_HELLO_MAX_SIZE];
    size_t size = client_hello("80-0a4d0002.bulkhead", hello);
    OWNED_MEMORY uint8_t *exact = malloc(size);

    for (size_t at = 0; at < size; at++) {
        for (int value = 0; value < 256; value++) {
            char name[SERVER_NAME_SIZE];

            memcpy(exact, hello, size);
            exact[at] = (uint8_t)value;
            if (server_name_from_hello(exact, size, name) == 1)
                assert_non_null(memchr(name, '\0', sizeof(name)));
        }
    }
}

static void a_token_survives_pasting_but_not_cutting(void **state)
{
    struct token given = {.address = "[fd00::1]:7440"};
    struct token read;

    assert_ok(text_random_hex(given.pin, sizeof(given.pin)));
    assert_ok(text_random_hex(given.secret, sizeof(given.secret)));
    OWNED_MEMORY char *text = token_encode(&given);
    OWNED_MEMORY char *pasted = text_format("  %s\r\n", text);

    assert_ok(token_decode(pasted, &read));
    assert_memory_equal(&given, &read, sizeof(given));
    for (size_t length = strlen(text); length-- > 0;) {
        text[length] = '\0';
        assert_fails(token_decode(text, &read), "not a whole token");
    }
}

static void text_is_made_safe(void **state)
{
    OWNED_MEMORY char *shown = text_printable("a\033[2J\n\xff");
    OWNED(json_t) *encoded = json_from_path("/a b/%41\xff");
    OWNED_MEMORY char *path = json_to_path(encoded);

    assert_string_equal(shown, "a\\x1b[2J\\x0a\\xff");
    assert_string_equal(path, "/a b/%41\xff");
    assert_true(path_within("/a/b", "/a") && path_within("/a", "/a") && path_within("/a", "/"));
    assert_false(path_within("/ab", "/a"));
}

static void durations_have_units_and_bounds(void **state)
{
    static const char *const bad[] = {"",    "0", "-5",   "1.5h",
                                      "5 m", "h", "367d", "99999999999999999999"};
    long seconds;

    assert_ok(text_to_seconds("15m", &seconds));
    assert_int_equal(seconds, 900);
    FOR_EACH(text, bad)
        assert_fails(text_to_seconds(*text, &seconds), "not a duration");
}

static json_t *member(const char *node, const char *hostname, const char *first, const char *second)
{
    return json_pack("{s:s, s:s, s:i, s:[s, s*]}", "node", node, "hostname", hostname, "gate_port",
                     1, "addresses", first, second);
}

static const struct member *member_at(const struct members *members, const char *text)
{
    struct in6_addr address;

    assert_ok(address_parse(text, &address));
    return members_at(members, &address);
}

static void a_repeated_address_is_ours_or_nobodys(void **state)
{
    OWNED(json_t) *nodes = json_pack("[o, o, o, o]", member("a", "a", "10.0.0.1", "172.17.0.1"),
                                     member("b", "b", "10.0.0.2", "172.17.0.1"),
                                     member("c", "c", "10.0.0.3", "172.18.0.1"),
                                     member("d", "d", "10.0.0.4", "172.18.0.1"));
    OWNED_MEMBERS members = {0};

    assert_ok(members_read(nodes, "b", &members));
    assert_string_equal(member_at(&members, "::ffff:10.0.0.3")->node, "c");
    assert_ptr_equal(member_at(&members, "172.17.0.1"), members.self);
    assert_null(member_at(&members, "172.18.0.1"));
}

static void a_node_cannot_claim_odd_names_or_addresses(void **state)
{
    static const char *const claims[][3] = {
        {"a.example", "10.0.0.1", NULL},
        {"a\n1.2.3.4 b", "10.0.0.1", "not a host name"},
        {"a", "127.0.0.1", "cannot be an address"},
        {"a", "224.0.0.1", "cannot be an address"},
        {"a", "::", "cannot be an address"},
    };

    FOR_EACH(claim, claims) {
        OWNED(json_t) *described = member("a", (*claim)[0], (*claim)[1], NULL);
        struct member read;

        if ((*claim)[2])
            assert_fails(member_read(described, &read), (*claim)[2]);
        else
            assert_ok(member_read(described, &read));
        member_release(&read);
    }
}

static void long_messages_cross_except_from_strangers(void **state)
{
    static char long_text[100000];
    OWNED_FD ours = -1;
    OWNED_FD theirs = -1;
    OWNED_MESSAGE message = {0};

    memset(long_text, 'x', sizeof(long_text) - 1);
    assert_ok(unix_pair(&ours, &theirs));
    assert_ok(message_send_fds(ours, MESSAGE("long", "s:s", "text", long_text), &ours, 1));
    assert_ok(message_expect(theirs, "long", &message));
    assert_string_equal(json_text(message.body, "text"), long_text);
    assert_int_equal(message.fd_count, 1);

    assert_ok(message_send_fds(ours, BARE_MESSAGE("short"), &ours, 1));
    assert_int_equal(message_receive_from_stranger(theirs, &message), 1);
    assert_int_equal(message.fd_count, 0);
    assert_ok(message_send(ours, MESSAGE("long", "s:s", "text", long_text)));
    assert_fails(message_receive_from_stranger(theirs, &message), "limited to");
    assert_ok(fd_write_all(ours, "{\"version\":2}", 13));
    assert_fails(message_receive(theirs, &message), "has version 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cursor_stays_spoilt),
        cmocka_unit_test(server_names_round_trip),
        cmocka_unit_test(bad_server_names_are_refused),
        cmocka_unit_test(a_hello_gives_its_name_once_it_is_whole),
        cmocka_unit_test(a_damaged_hello_is_read_within_bounds),
        cmocka_unit_test(a_token_survives_pasting_but_not_cutting),
        cmocka_unit_test(text_is_made_safe),
        cmocka_unit_test(durations_have_units_and_bounds),
        cmocka_unit_test(a_repeated_address_is_ours_or_nobodys),
        cmocka_unit_test(a_node_cannot_claim_odd_names_or_addresses),
        cmocka_unit_test(long_messages_cross_except_from_strangers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
