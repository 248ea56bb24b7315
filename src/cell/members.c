#include "cell/members.h"

#include "base/cleanup.h"
#include "base/json.h"

#include <string.h>

int hostname_check(const char *hostname)
{
    char labels[HOST_SIZE];
    char *rest = labels;

    TRY(text_into(labels, sizeof(labels), "%s", hostname));
    for (const char *label; (label = strsep(&rest, "."));)
        TRY(name_check("host", label));
    return 0;
}

static bool is_unicast_of_a_node(const struct in6_addr *address)
{
    bool multicast =
        address_is_v4(address) ? address->s6_addr[12] >> 4 == 0xe : IN6_IS_ADDR_MULTICAST(address);

    return !multicast && !address_is_any(address) && !address_is_loopback(address);
}

int member_read(const json_t *description, struct member *member)
{
    const json_t *listed = json_object_get(description, "addresses");
    size_t count = json_array_size(listed);
    long long port = json_whole(description, "gate_port");

    *member = (struct member){.gate_port = (uint16_t)port};
    TRY(name_check("node", json_text(description, "node")));
    TRY(hostname_check(json_text(description, "hostname")));
    TRY(text_into(member->node, sizeof(member->node), "%s", json_text(description, "node")));
    TRY(text_into(member->hostname, sizeof(member->hostname), "%s",
                  json_text(description, "hostname")));
    if (port < 0 || port > UINT16_MAX || count > NODE_MAX_ADDRESSES)
        return fail("node %s has a bad gate port or more than %d addresses", member->node,
                    NODE_MAX_ADDRESSES);

    OWNED_MEMORY struct in6_addr *addresses = calloc(count + 1, sizeof(*addresses));

    if (!addresses)
        return fail_memory();
    for (size_t i = 0; i < count; i++) {
        TRY(address_parse(json_text_at(listed, i), &addresses[i]));
        if (!is_unicast_of_a_node(&addresses[i]))
            return fail("%s cannot be an address of node %s", json_text_at(listed, i),
                        member->node);
    }
    member->addresses = MOVE(addresses);
    member->address_count = count;
    return 0;
}

void member_release(struct member *member)
{
    free(MOVE(member->addresses));
}

bool member_has(const struct member *member, const struct in6_addr *address)
{
    for (size_t i = 0; i < member->address_count; i++) {
        if (address_equal(&member->addresses[i], address))
            return true;
    }
    return false;
}

int members_read(const json_t *descriptions, const char *self, struct members *members)
{
    OWNED_MEMBERS read = {.all = calloc(json_array_size(descriptions) + 1, sizeof(*read.all))};

    if (!read.all)
        return fail_memory();
    for (; read.count < json_array_size(descriptions); read.count++)
        TRY(member_read(json_array_get(descriptions, read.count), &read.all[read.count]));
    read.self = members_named(&read, self);
    if (!read.self)
        return fail("node %s is not among the job's nodes", self);
    *members = read;
    read = (struct members){0};
    return 0;
}

void members_release(struct members *members)
{
    while (members->count)
        member_release(&members->all[--members->count]);
    free(MOVE(members->all));
}

const struct member *members_named(const struct members *members, const char *node)
{
    for (size_t i = 0; i < members->count; i++) {
        if (text_equal(members->all[i].node, node))
            return &members->all[i];
    }
    return NULL;
}

const struct member *members_at(const struct members *members, const struct in6_addr *address)
{
    const struct member *found = NULL;

    if (members->self && member_has(members->self, address))
        return members->self;
    for (size_t i = 0; i < members->count; i++) {
        if (!member_has(&members->all[i], address))
            continue;
        if (found)
            return NULL;
        found = &members->all[i];
    }
    return found;
}
