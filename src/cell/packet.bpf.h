/* Addresses and packets as the cell's eBPF programs see them. */
#pragma once

#include "cell/filter_abi.h"

#include <linux/bpf.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define LOOPBACK_IFINDEX 1

struct packet {
    struct filter_endpoint from, to;
    __u32 sequence;
    __u8 protocol;
    bool syn, ack, has_data;
};

static __always_inline struct filter_address mapped(__u32 v4)
{
    return (struct filter_address){{0, 0, bpf_htonl(0xffff), v4}};
}

static __always_inline bool is_v4(const struct filter_address *address)
{
    return !(address->words[0] | address->words[1]) && address->words[2] == bpf_htonl(0xffff);
}

/* Loopback, or the unspecified address, which the kernel dials as loopback. */
static __always_inline bool is_loopback(const struct filter_address *address)
{
    __u32 last = bpf_ntohl(address->words[3]);

    if (is_v4(address))
        return last == 0 || (last >> 24 == 127 && last != 0x7fffffff /* its broadcast */);
    return !(address->words[0] | address->words[1] | address->words[2]) && last <= 1;
}

static __always_inline bool endpoint_same(const struct filter_endpoint *a,
                                          const struct filter_endpoint *b)
{
    __u32 difference = a->port ^ b->port;

    for (int i = 0; i < 4; i++)
        difference |= a->address.words[i] ^ b->address.words[i];
    return !difference;
}

/* Returns where the transport header starts, or 0. */
static __always_inline __u32 read_network_header(struct __sk_buff *skb, struct packet *packet)
{
    union {
        struct iphdr v4;
        struct ipv6hdr v6;
    } ip;

    if (bpf_skb_load_bytes(skb, 0, &ip.v4, sizeof(ip.v4)))
        return 0;
    if (ip.v4.version == 4) {
        packet->from.address = mapped(ip.v4.saddr);
        packet->to.address = mapped(ip.v4.daddr);
        packet->protocol = ip.v4.protocol;
        return ip.v4.ihl * 4;
    }
    if (bpf_skb_load_bytes(skb, 0, &ip.v6, sizeof(ip.v6)))
        return 0;
    __builtin_memcpy(&packet->from.address, &ip.v6.saddr, sizeof(ip.v6.saddr));
    __builtin_memcpy(&packet->to.address, &ip.v6.daddr, sizeof(ip.v6.daddr));
    packet->protocol = ip.v6.nexthdr;
    return sizeof(ip.v6);
}

/* False for all but TCP and UDP, and so also for IPv6 extension headers. */
static __always_inline bool read_packet(struct __sk_buff *skb, struct packet *packet)
{
    __u32 offset = read_network_header(skb, packet);
    struct tcphdr tcp = {0};

    if (!offset)
        return false;
    if (packet->protocol == IPPROTO_TCP) {
        if (bpf_skb_load_bytes(skb, offset, &tcp, sizeof(tcp)))
            return false;
    } else if (packet->protocol != IPPROTO_UDP ||
               bpf_skb_load_bytes(skb, offset, &tcp, 2 * sizeof(__be16))) {
        return false;
    }
    packet->from.port = bpf_ntohs(tcp.source);
    packet->to.port = bpf_ntohs(tcp.dest);
    packet->sequence = tcp.seq;
    packet->syn = tcp.syn;
    packet->ack = tcp.ack;
    packet->has_data = skb->len > offset + tcp.doff * 4;
    return true;
}

/* The socket in this network namespace that would receive from `from` at `to`. Release it. */
static __always_inline struct bpf_sock *socket_at(void *context, __u8 protocol,
                                                  const struct filter_endpoint *to,
                                                  const struct filter_endpoint *from)
{
    struct bpf_sock_tuple tuple = {0};

    if (is_v4(&to->address)) {
        tuple.ipv4.saddr = from->address.words[3];
        tuple.ipv4.daddr = to->address.words[3];
        tuple.ipv4.sport = bpf_htons(from->port);
        tuple.ipv4.dport = bpf_htons(to->port);
        if (protocol == IPPROTO_UDP)
            return bpf_sk_lookup_udp(context, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
        return bpf_sk_lookup_tcp(context, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
    }
    __builtin_memcpy(tuple.ipv6.saddr, &from->address, sizeof(from->address));
    __builtin_memcpy(tuple.ipv6.daddr, &to->address, sizeof(to->address));
    tuple.ipv6.sport = bpf_htons(from->port);
    tuple.ipv6.dport = bpf_htons(to->port);
    if (protocol == IPPROTO_UDP)
        return bpf_sk_lookup_udp(context, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
    return bpf_sk_lookup_tcp(context, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
}

/* The verifier lets a program touch only its own family's fields, hence a constant `v6`. */
static __always_inline struct filter_endpoint read_argument(struct bpf_sock_addr *call, bool v6)
{
    struct filter_endpoint endpoint = {.port = bpf_ntohs((__u16)call->user_port)};

    if (v6)
        endpoint.address = (struct filter_address){
            {call->user_ip6[0], call->user_ip6[1], call->user_ip6[2], call->user_ip6[3]}};
    else
        endpoint.address = mapped(call->user_ip4);
    return endpoint;
}

static __always_inline void write_argument(struct bpf_sock_addr *call, bool v6,
                                           const struct filter_address *address, __u16 port)
{
    call->user_port = bpf_htons(port);
    if (v6) {
        call->user_ip6[0] = address->words[0];
        call->user_ip6[1] = address->words[1];
        call->user_ip6[2] = address->words[2];
        call->user_ip6[3] = address->words[3];
    } else {
        call->user_ip4 = address->words[3];
    }
}
