#include "authority/authority.h"

#include "authority/operator.h"
#include "authority/peers.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/socket.h"

#include <fcntl.h>

#define AUTHORITY_FOLDER "authority"

static struct authority authority = {.lock = -1};

static int found_cluster(void *context)
{
    const char *domain =
        authority.options.trust_domain ? authority.options.trust_domain : DEFAULT_TRUST_DOMAIN;
    __attribute__((cleanup(issuer_release))) struct issuer issuer = {0};

    TRY(issuer_create(&issuer, domain));
    OWNED_MEMORY char *key = key_to_pem(issuer.key);
    OWNED_MEMORY char *certificate = certificate_to_pem(issuer.certificate);

    return store_run(authority.store, "INSERT INTO cluster VALUES (?1, ?2, ?3)",
                     VALUES("s, s, s", domain, key, certificate));
}

static int load_cluster(void)
{
    static const char query[] = "SELECT domain, key, certificate FROM cluster";
    OWNED(json_t) *rows = store_query(authority.store, query, NO_VALUES);

    if (rows && !json_array_size(rows)) {
        TRY(store_transact(authority.store, SURVIVES_POWER_LOSS, found_cluster, NULL));
        json_decref(rows);
        rows = store_query(authority.store, query, NO_VALUES);
    }
    if (!rows)
        return -1;
    const json_t *cluster = json_array_get(rows, 0);
    const char *wanted = authority.options.trust_domain;

    TRY(text_into(authority.domain, sizeof(authority.domain), "%s", json_text(cluster, "domain")));
    if (wanted && !text_equal(wanted, authority.domain))
        return fail("this cluster's trust domain is %s, and cannot be changed. Use another "
                    "BULKHEAD_DIR for a new cluster",
                    authority.domain);
    authority.issuer.key = key_from_pem(json_text(cluster, "key"));
    authority.issuer.certificate = certificate_from_pem(json_text(cluster, "certificate"));
    authority.root =
        authority.issuer.certificate ? certificate_to_pem(authority.issuer.certificate) : NULL;
    return authority.issuer.key && authority.root ? 0 : -1;
}

static int open_state(void)
{
    const char *folder_path = authority.options.state_folder;

    TRY(authority.state = folder_ensure(AT_FDCWD, folder_path, 0755));
    OWNED_FD folder = folder_ensure(authority.state, AUTHORITY_FOLDER, 0700);
    OWNED_MEMORY char *path = text_format("%s/" AUTHORITY_FOLDER "/" STORE_FILE, folder_path);

    if (folder < 0 || !path)
        return -1;
    authority.lock = folder_lock(folder);
    if (authority.lock < 0)
        return fail_while("starting an authority in %s", folder_path);
    authority.store = store_open(path);
    return authority.store ? load_cluster() : -1;
}

/* What tokens tell nodes to dial. A wildcard address is of no use to them. */
static int choose_advertised(const struct endpoint *bound)
{
    char *address = authority.invitation.address;
    size_t size = sizeof(authority.invitation.address);
    char host[HOST_SIZE] = "";
    uint16_t port;

    if (authority.options.advertise) {
        TRY(host_port_split(authority.options.advertise, host, &port));
        return text_into(address, size, "%s", authority.options.advertise);
    }
    if (!address_is_any(&bound->address))
        return text_into(address, size, "%s", endpoint_text(bound, host));
    gethostname(host, sizeof(host) - 1);
    return text_into(address, size, "%s:%u", host, bound->port);
}

static int serve_cluster(void)
{
    struct endpoint address;

    TRY(endpoint_resolve(authority.options.listen, &address));
    OWNED_FD listener = tcp_listen(&address);

    TRY(listener);
    address = endpoint_local(listener);
    TRY(choose_advertised(&address));
    TRY(digest_of_certificate(authority.issuer.certificate, authority.invitation.pin));
    TRY(peers_listen(&authority, fd_move(&listener)));
    TRY(operator_listen(&authority));
    log_line("the authority of %s is ready. Tokens send nodes to %s", authority.domain,
             authority.invitation.address);
    return 0;
}

int authority_start(const struct authority_options *options)
{
    authority.options = *options;
    TRY(open_state());
    return options->listen ? serve_cluster() : 0;
}

void authority_stop(void)
{
    if (authority.lock >= 0)
        unlinkat(authority.state, AUTHORITY_SOCKET, 0);
    store_close(MOVE(authority.store));
    fd_close(&authority.lock);
}

int authority_connect_locally(const char *node)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno("making a socket pair");
    OWNED_FD theirs = pair[1];

    TRY(peers_add_local(&authority, pair[0], node));
    return fd_move(&theirs);
}
