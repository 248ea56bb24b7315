#include "base/socket_owner.h"

#include <libmnl/libmnl.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>

struct search {
    bool listener;
    bool found;
    struct socket_owner owner;
};

int socket_owner_open(void)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    return fd < 0 ? fail_errno("opening the kernel's socket table") : fd;
}

static int read_attribute(const struct nlattr *attribute, void *context)
{
    struct socket_owner *owner = context;

    if (mnl_attr_get_type(attribute) == INET_DIAG_CGROUP_ID)
        owner->cgroup = mnl_attr_get_u64(attribute);
    return MNL_CB_OK;
}

static int read_socket(const struct nlmsghdr *reply, void *context)
{
    struct search *search = context;
    const struct inet_diag_msg *found = mnl_nlmsg_get_payload(reply);

    /* A closed socket reports uid 0, and a look-up that finds no connection finds the listener. */
    search->found = found->idiag_inode && (found->idiag_state == TCP_LISTEN) == search->listener;
    search->owner.uid = found->idiag_uid;
    return mnl_attr_parse(reply, sizeof(*found), read_attribute, &search->owner);
}

static void put_address(__be32 out[4], const struct in6_addr *address, bool v4)
{
    if (v4)
        out[0] = address->s6_addr32[3];
    else
        memcpy(out, address, sizeof(*address));
}

int socket_owner_find(int netlink, const struct endpoint *to, const struct endpoint *from,
                      struct socket_owner *owner)
{
    _Alignas(struct nlmsghdr) char buffer[4096];
    struct search search = {.listener = !from};
    struct nlmsghdr *header = mnl_nlmsg_put_header(buffer);
    struct inet_diag_req_v2 *request = mnl_nlmsg_put_extra_header(header, sizeof(*request));
    bool v4 = address_is_v4(&to->address);

    header->nlmsg_type = SOCK_DIAG_BY_FAMILY;
    header->nlmsg_flags = NLM_F_REQUEST;
    request->sdiag_family = v4 ? AF_INET : AF_INET6;
    request->sdiag_protocol = IPPROTO_TCP;
    request->id.idiag_cookie[0] = request->id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
    request->id.idiag_sport = htons(to->port);
    put_address(request->id.idiag_src, &to->address, v4);
    if (from) {
        request->id.idiag_dport = htons(from->port);
        put_address(request->id.idiag_dst, &from->address, v4);
    }
    if (send(netlink, header, header->nlmsg_len, 0) < 0)
        return fail_errno("asking the kernel's socket table");
    ssize_t size = recv(netlink, buffer, sizeof(buffer), MSG_DONTWAIT);

    if (size < 0 || mnl_cb_run(buffer, (size_t)size, 0, 0, read_socket, &search) < 0 ||
        !search.found)
        return fail("no such socket");
    *owner = search.owner;
    return 0;
}
