/* The record layer against stock OpenSSL: each engine, as client and as server. */
#include "identity/issuer.h"
#include "identity/tls.h"
#include "link/handshake.h"

#include <sys/socket.h>

#include "unit.h"

#define MOST ((size_t)100000)

struct pair {
    const char *engine;
    bool we_serve;
    int sockets[2];
    struct records records;
    SSL *stock;
    int key_updates_received;
};

static uint8_t text[MOST];
static uint8_t plain[4 * MOST];
static uint8_t wire[4 * MOST];

static void count_key_updates(int sent, int version, int type, const void *message, size_t size,
                              SSL *tls, void *pair)
{
    if (!sent && type == SSL3_RT_HANDSHAKE && *(const uint8_t *)message == SSL3_MT_KEY_UPDATE)
        ((struct pair *)pair)->key_updates_received++;
}

static void shake_hands(struct pair *pair, SSL *ours)
{
    char answer = ANSWER_ACCEPTED;

    for (int flight = 0; flight < 3; flight++) {
        assert_ok(handshake_continue(ours));
        SSL_do_handshake(pair->stock);
    }
    if (pair->we_serve) {
        assert_ok(handshake_send_answer(ours, ANSWER_ACCEPTED));
        assert_int_equal(SSL_read(pair->stock, &answer, 1), 1);
    } else {
        assert_int_equal(SSL_write(pair->stock, &answer, 1), 1);
        assert_int_equal(handshake_read_answer(ours, &answer), 0);
    }
    assert_int_equal(answer, ANSWER_ACCEPTED);
}

static int connect_pair(void **state)
{
    struct pair *pair = *state;
    struct issuer issuer;
    const char *instructions;
    OWNED(EVP_PKEY) *key = key_generate();

    assert_ok(issuer_create(&issuer, "test"));
    OWNED(X509) *certificate =
        issuer_sign(&issuer, key, &(struct identity){"spiffe://test/job", "n"}, 60);
    OWNED(SSL_CTX) *our_context = handshake_context(issuer.certificate, certificate, key);
    OWNED(SSL_CTX) *stock_context =
        tls_context(LINK_PROTOCOL, issuer.certificate, certificate, key);

    issuer_release(&issuer);
    pair->records = (struct records){.engine = aead_start(pair->engine, &instructions),
                                     .key_limit = RECORD_KEY_LIMIT};
    assert_non_null(pair->records.engine);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair->sockets), 0);
    OWNED(SSL) *ours = handshake_new(our_context, pair->sockets[0], pair->we_serve ? NULL : "name",
                                     &pair->records);

    pair->stock = SSL_new(stock_context);
    pair->key_updates_received = 0;
    SSL_set_fd(pair->stock, pair->sockets[1]);
    SSL_set_msg_callback(pair->stock, count_key_updates);
    SSL_set_msg_callback_arg(pair->stock, pair);
    (pair->we_serve ? SSL_set_connect_state : SSL_set_accept_state)(pair->stock);
    shake_hands(pair, ours);
    assert_ok(records_start(&pair->records));
    return 0;
}

static int close_pair(void **state)
{
    struct pair *pair = *state;

    SSL_free(pair->stock);
    records_wipe(&pair->records);
    return close(pair->sockets[0]) | close(pair->sockets[1]);
}

static void send_to_stock(struct pair *pair, size_t size)
{
    size_t sealed = 0;

    assert_ok(records_seal(&pair->records, text, size, wire, &sealed));
    assert_true(sealed <= RECORD_SEALED_SIZE(size));
    assert_int_equal(write(pair->sockets[0], wire, sealed), sealed);
    for (size_t got = 0, part = 0; got < size; got += part)
        assert_true(SSL_read_ex(pair->stock, plain + got, size - got, &part));
    assert_memory_equal(plain, text, size);
}

static struct cursor written_by_stock(struct pair *pair, size_t size)
{
    if (size)
        assert_int_equal(SSL_write(pair->stock, text, (int)size), size);
    ssize_t received = read(pair->sockets[0], wire, sizeof(wire));

    assert_true(received > 0);
    return cursor_over(wire, (size_t)received);
}

static void receive_from_stock(struct pair *pair, size_t size)
{
    struct cursor records = written_by_stock(pair, size);
    size_t opened = 0;

    assert_int_equal(records_open(&pair->records, &records, plain, &opened), RECORD_OPEN);
    assert_int_equal(records.left, 0);
    assert_int_equal(opened, size);
    assert_memory_equal(plain, text, size);
}

static void every_size_crosses_both_ways(void **state)
{
    static const size_t large[] = {4095, 16383, 16384, 16385, 32768, 32769, MOST};

    for (size_t size = 1; size < 600; size++) {
        send_to_stock(*state, size);
        receive_from_stock(*state, size);
    }
    FOR_EACH(size, large) {
        send_to_stock(*state, *size);
        receive_from_stock(*state, *size);
    }
}

static void records_may_arrive_a_byte_at_a_time(void **state)
{
    struct pair *pair = *state;
    size_t total = written_by_stock(pair, 20000).left;
    size_t consumed = 0;
    size_t opened = 0;

    for (size_t arrived = 1; arrived <= total; arrived++) {
        struct cursor records = cursor_over(wire + consumed, arrived - consumed);

        assert_int_equal(records_open(&pair->records, &records, plain, &opened), RECORD_OPEN);
        consumed = arrived - records.left;
    }
    assert_int_equal(opened, 20000);
    assert_memory_equal(plain, text, opened);
}

static void padding_is_removed(void **state)
{
    SSL_set_block_padding(((struct pair *)*state)->stock, 512);
    receive_from_stock(*state, 7);
    receive_from_stock(*state, 16000);
}

static void no_key_seals_more_than_its_limit(void **state)
{
    struct pair *pair = *state;

    for (uint64_t limit = 5; limit >= RECORD_LEAST_KEY_LIMIT; limit--) {
        int before = pair->key_updates_received;

        pair->records.key_limit = limit;
        for (int round = 0; round < 4; round++) {
            send_to_stock(pair, MOST);
            assert_true(pair->records.out.sequence < limit);
        }
        assert_true(pair->key_updates_received - before >=
                    (int)(4 * MOST / RECORD_MAX_PLAIN / limit));
    }
}

static void the_peer_may_update_keys_and_ask_us_to(void **state)
{
    struct pair *pair = *state;

    assert_true(SSL_key_update(pair->stock, SSL_KEY_UPDATE_NOT_REQUESTED));
    receive_from_stock(pair, 100);
    send_to_stock(pair, 100);
    assert_int_equal(pair->key_updates_received, 0);
    assert_true(SSL_key_update(pair->stock, SSL_KEY_UPDATE_REQUESTED));
    receive_from_stock(pair, 100);
    send_to_stock(pair, 100);
    assert_int_equal(pair->key_updates_received, 1);
}

static void any_changed_bit_is_refused(void **state)
{
    struct pair *pair = *state;
    size_t size = written_by_stock(pair, 40).left;
    uint64_t sequence = pair->records.in.sequence;
    size_t opened = 0;

    for (size_t bit = 0; bit < 8 * size; bit++) {
        /* With more behind it, so that a longer length does not merely wait. */
        struct cursor records = cursor_over(wire, sizeof(wire));

        wire[bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_fails(records_open(&pair->records, &records, plain, &opened), "changed on the way");
        assert_int_equal(opened, 0);
        wire[bit / 8] ^= (uint8_t)(1 << bit % 8);
        pair->records.in.sequence = sequence;
    }
    assert_int_equal(records_open(&pair->records, &(struct cursor){wire, size}, plain, &opened),
                     RECORD_OPEN);
    assert_int_equal(opened, 40);
    assert_fails(records_open(&pair->records, &(struct cursor){wire, size}, plain, &opened),
                 "authentication");
}

static int end_seen_by_stock(struct pair *pair, enum record_end end)
{
    size_t sealed = 0;

    assert_ok(records_seal_end(&pair->records, end, wire, &sealed));
    assert_int_equal(write(pair->sockets[0], wire, sealed), sealed);
    return SSL_get_error(pair->stock, SSL_read(pair->stock, plain, 1));
}

static void a_close_is_a_close_both_ways(void **state)
{
    struct pair *pair = *state;
    size_t opened = 0;

    assert_int_equal(end_seen_by_stock(pair, RECORD_CLOSED), SSL_ERROR_ZERO_RETURN);
    receive_from_stock(pair, 10);
    SSL_shutdown(pair->stock);
    struct cursor records = written_by_stock(pair, 0);

    assert_int_equal(records_open(&pair->records, &records, plain, &opened), RECORD_CLOSED);
}

static void a_reset_is_not_a_close(void **state)
{
    assert_int_equal(end_seen_by_stock(*state, RECORD_RESET), SSL_ERROR_SSL);
}

int main(int count, char **arguments)
{
    struct pair pair = {.engine = count > 1 ? arguments[1] : "auto"};
    int failed = 0;

    for (size_t i = 0; i < sizeof(text); i++)
        text[i] = (uint8_t)(i * i >> 3);
#define TEST(name) cmocka_unit_test_prestate_setup_teardown(name, connect_pair, close_pair, &pair)
    const struct CMUnitTest tests[] = {
        TEST(every_size_crosses_both_ways),
        TEST(records_may_arrive_a_byte_at_a_time),
        TEST(padding_is_removed),
        TEST(no_key_seals_more_than_its_limit),
        TEST(the_peer_may_update_keys_and_ask_us_to),
        TEST(any_changed_bit_is_refused),
        TEST(a_close_is_a_close_both_ways),
        TEST(a_reset_is_not_a_close),
    };

    failed += cmocka_run_group_tests_name("as client", tests, NULL, NULL);
    pair.we_serve = true;
    return failed + cmocka_run_group_tests_name("as server", tests, NULL, NULL);
}
