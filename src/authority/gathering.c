#include "authority/gathering.h"

#include "authority/jobs.h"
#include "authority/nodes.h"
#include "base/json.h"
#include "base/loop.h"
#include "cell/job_request.h"
#include "cell/members.h"

#include <utlist.h>

#define MOST_NAMED 16
#define MAX_SEATS_PER_NODE 4096

struct gathering {
    struct gathering *prev, *next;
    struct seat *seats;
    size_t seat_count;
};

struct seat {
    struct seat *prev, *next;
    struct seat *prev_of_peer, *next_of_peer;
    struct gathering *gathering;
    struct peer *peer;
    json_t *cell, *member;
    struct event *expiry;
};

static struct gathering *gatherings;

/* The first arrival's request stands for all, since each later one has matched it. */
static const json_t *terms_of(const struct gathering *gathering)
{
    return gathering->seats->cell;
}

static const json_t *nodes_of(const json_t *cell)
{
    return json_object_get(cell, "nodes");
}

static void seat_free(struct seat *seat)
{
    struct gathering *gathering = seat->gathering;

    DL_DELETE(gathering->seats, seat);
    DL_DELETE2(seat->peer->seats, seat, prev_of_peer, next_of_peer);
    if (--gathering->seat_count == 0) {
        DL_DELETE(gatherings, gathering);
        free(gathering);
    }
    loop_cancel(&seat->expiry);
    json_decref(seat->cell);
    json_decref(seat->member);
    free(seat);
}

static void refuse(struct peer *peer, const json_t *cell)
{
    channel_send(peer->channel, MESSAGE("refused", "s:s, s:o", "cell", json_text(cell, "id"),
                                        "reason", json_printable(error_message())));
}

static bool is_seated(const struct gathering *gathering, const char *node)
{
    const struct seat *seat;

    DL_FOREACH(gathering->seats, seat) {
        if (text_equal(seat->peer->node, node))
            return true;
    }
    return false;
}

static char *name_missing(const struct gathering *gathering)
{
    const json_t *nodes = nodes_of(terms_of(gathering));
    size_t missing = json_array_size(nodes) - gathering->seat_count;
    OWNED(json_t) *names = json_array();

    for (size_t i = 0; i < json_array_size(nodes) && json_array_size(names) < MOST_NAMED; i++) {
        const char *node = json_text_at(nodes, i);

        if (!is_seated(gathering, node))
            json_array_append_new(
                names, json_sprintf("%s%s", node,
                                    peers_find(node) ? "" : " (its agent is not connected)"));
    }
    if (missing > MOST_NAMED)
        json_array_append_new(names, json_sprintf("and %zu more", missing - MOST_NAMED));
    return json_join(names, ", ");
}

static void on_expiry(int fd, short what, void *context)
{
    struct seat *seat = context;
    OWNED_MEMORY char *missing = name_missing(seat->gathering);

    error_set("job %s did not form within %lld s. Missing: %s. Run the same job on each node, or "
              "raise --wait",
              json_text(seat->cell, "name"), json_whole(seat->cell, "wait"),
              missing ? missing : "");
    refuse(seat->peer, seat->cell);
    seat_free(seat);
}

static bool same_nodes(const json_t *a, const json_t *b)
{
    if (json_equal(a, b))
        return true;
    for (size_t i = 0; i < json_array_size(a); i++) {
        if (!json_lists(b, json_text_at(a, i)))
            return false;
    }
    return json_array_size(a) == json_array_size(b);
}

static int check_agreement(const struct gathering *gathering, const struct peer *peer,
                           const json_t *cell)
{
    const json_t *terms = terms_of(gathering);
    const char *name = json_text(cell, "name");
    const char *first = gathering->seats->peer->node;

    if (!text_equal(json_text(terms, "owner"), json_text(cell, "owner")))
        return fail("job %s belongs to %s. Choose another name", name, json_text(terms, "owner"));
    if (is_seated(gathering, peer->node))
        return fail("job %s is already waiting on this node", name);
    if (!same_nodes(nodes_of(terms), nodes_of(cell)))
        return fail("job %s was started on node %s with other --nodes", name, first);
    if (!json_equal(json_object_get(terms, "labels"), json_object_get(cell, "labels")))
        return fail("job %s was started on node %s with other labels", name, first);
    return 0;
}

/* The first to arrive learns at once if any node could never come. */
static int check_nodes(const struct peer *peer, const json_t *cell, bool first)
{
    const json_t *nodes = nodes_of(cell);

    for (size_t i = 0; peer->namespaces && i < json_array_size(nodes); i++) {
        const char *node = json_text_at(nodes, i);

        if (first || text_equal(node, peer->node))
            TRY(nodes_check_namespace(peer->authority, node, json_text(cell, "namespace")));
    }
    return 0;
}

static struct gathering *find(const json_t *cell)
{
    struct gathering *gathering;

    DL_FOREACH(gatherings, gathering) {
        if (text_equal(json_text(terms_of(gathering), "name"), json_text(cell, "name")) &&
            text_equal(json_text(terms_of(gathering), "namespace"), json_text(cell, "namespace")))
            break;
    }
    return gathering;
}

static int check(struct peer *peer, const json_t *cell, json_t *member,
                 const struct gathering *gathering)
{
    __attribute__((cleanup(member_release))) struct member parsed = {0};
    const struct seat *seat;
    size_t seats;

    DL_COUNT2(peer->seats, seat, seats, next_of_peer);
    if (seats >= MAX_SEATS_PER_NODE)
        return fail("node %s has too many jobs waiting", peer->node);
    TRY(job_request_check(cell, peer->node));
    TRY(json_put(member, "node", json_string(peer->node)));
    TRY(member_read(member, &parsed));
    TRY(check_nodes(peer, cell, !gathering));
    TRY(jobs_check_name(peer, cell));
    return gathering ? check_agreement(gathering, peer, cell) : 0;
}

static struct seat *take_seat(struct peer *peer, json_t *cell, json_t *member)
{
    struct gathering *gathering = find(cell);

    if (check(peer, cell, member, gathering) < 0)
        return NULL;
    OWNED_MEMORY struct seat *fresh = calloc(1, sizeof(*fresh));

    if (fresh && !gathering && (gathering = calloc(1, sizeof(*gathering))))
        DL_APPEND(gatherings, gathering);
    if (!fresh || !gathering) {
        error_set("out of memory");
        return NULL;
    }
    struct seat *seat = MOVE(fresh);

    *seat = (struct seat){.gathering = gathering,
                          .peer = peer,
                          .cell = json_incref(cell),
                          .member = json_incref(member)};
    DL_APPEND(gathering->seats, seat);
    DL_APPEND2(peer->seats, seat, prev_of_peer, next_of_peer);
    gathering->seat_count++;
    seat->expiry = loop_after((double)json_whole(cell, "wait"), 0, on_expiry, seat);
    if (seat->expiry)
        return seat;
    seat_free(seat);
    return NULL;
}

static void admit_all(struct gathering *gathering)
{
    OWNED(json_t) *arrivals = json_array();
    struct seat *seat;
    struct seat *next;
    size_t index = 0;

    DL_FOREACH(gathering->seats, seat)
        json_array_append_new(arrivals,
                              json_pack("{s:O, s:O}", "cell", seat->cell, "member", seat->member));
    OWNED(json_t) *admissions = json_array_size(arrivals) == gathering->seat_count
                                    ? jobs_admit(gathering->seats->peer->authority, arrivals)
                                    : NULL;

    DL_FOREACH_SAFE(gathering->seats, seat, next) {
        if (admissions)
            channel_send(seat->peer->channel, json_incref(json_array_get(admissions, index++)));
        else
            refuse(seat->peer, seat->cell);
        seat_free(seat);
    }
}

int gathering_join(struct peer *peer, const json_t *request)
{
    json_t *cell = json_object_get(request, "cell");
    const struct seat *seat = take_seat(peer, cell, json_object_get(request, "host"));

    if (!seat) {
        refuse(peer, cell);
        return -1;
    }
    if (seat->gathering->seat_count == json_array_size(nodes_of(cell))) {
        admit_all(seat->gathering);
        return 0;
    }
    OWNED_MEMORY char *missing = name_missing(seat->gathering);

    channel_send(peer->channel,
                 MESSAGE("waiting", "s:s, s:s", "cell", json_text(cell, "id"), "missing", missing));
    return 0;
}

void gathering_leave(struct peer *peer, const char *cell)
{
    struct seat *seat;
    struct seat *next;

    DL_FOREACH_SAFE2(peer->seats, seat, next, next_of_peer)
    {
        if (!cell || text_equal(json_text(seat->cell, "id"), cell))
            seat_free(seat);
    }
}
