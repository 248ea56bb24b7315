/*
 * The network and device filter of one cell. Programs named job_* attach to the job's cgroup and
 * link_* to its link's. Every cell loads its own copy, so no map is shared between tenants.
 *
 * The packet programs enforce: a job's packet travels only over the loopback device, and only
 * between sockets of its cell. The connect programs add the detour through the link, and turn
 * what would be a silent drop into an error.
 */
#include "cell/packet.bpf.h"

#define DENY 0
#define ALLOW 1

#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define AF_INET6 10
#define SOL_SOCKET 1
#define SO_REUSEADDR 2
#define SO_REUSEPORT 15
#define NANOSECONDS 1000000000ULL

/* A held SYN is offered again after one timer tick, then ever more slowly, for some minutes. */
#define HELD_SYN_TICKS 1
#define HELD_SYN_TRIES 17

struct socket_note {
    struct filter_endpoint peer; /* what getpeername shows; for UDP, the last peer reported */
    __u32 ticket;                /* 0 unless the socket dials through the link */
    bool announced;
    bool listens;
};

struct arrival {
    struct filter_endpoint from;
    __u32 to_port;
};

struct syn {
    __u32 port;
    __u32 sequence;
};

const volatile __u64 job_cgroup;
const volatile __u64 link_cgroup;
const volatile bool
    has_peers; /* where false, the verifier skips the link's paths, and loads faster */

__u16 link_port;
__u32 last_ticket;
__u64 flows_unreported;

struct {
    __u64 second;
    __u32 used;
} flow_budget[2];

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1); /* sized by the loader */
    __type(key, struct filter_address);
    __type(value, struct filter_route);
} routes SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_SK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct socket_note);
} notes SEC(".maps");

/* Carries the true peer from the link's SYN to the socket that the handshake creates. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, struct arrival);
    __type(value, struct filter_endpoint);
} arrivals SEC(".maps");

/* SYNs on their way to the link's listener that must meet a closed port there. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, struct syn);
    __type(value, bool);
} refused SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct filter_answers);
} answers SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 65536);
} dials SEC(".maps"), flows SEC(".maps");

static int judge(enum filter_reason reason, __u16 protocol, const struct filter_endpoint *peer,
                 __u16 local_port, bool inbound)
{
    struct filter_flow flow = {*peer, local_port, protocol, reason, inbound};
    int verdict = reason == FILTER_SAME_CELL ? ALLOW : DENY;
    __u64 second = bpf_ktime_get_ns() / NANOSECONDS;
    __typeof__(&flow_budget[0]) budget = verdict == ALLOW ? &flow_budget[1] : &flow_budget[0];

    if (budget->second != second) {
        budget->second = second;
        budget->used = 0;
    }
    if (budget->used++ >= FILTER_FLOWS_PER_SECOND ||
        bpf_ringbuf_output(&flows, &flow, sizeof(flow), 0))
        __sync_fetch_and_add(&flows_unreported, 1);
    return verdict;
}

static __always_inline struct socket_note *note_of(void *socket)
{
    return bpf_sk_storage_get(&notes, socket, NULL, 0);
}

static __always_inline struct socket_note *note_for(void *socket)
{
    return bpf_sk_storage_get(&notes, socket, NULL, BPF_SK_STORAGE_GET_F_CREATE);
}

static __always_inline struct bpf_sock *socket_of(struct __sk_buff *skb)
{
    struct bpf_sock *socket = skb->sk;

    return socket ? bpf_sk_fullsock(socket) : NULL;
}

static __always_inline bool is_this_node(const struct filter_address *address)
{
    const struct filter_route *route = bpf_map_lookup_elem(&routes, address);

    return route ? !route->gate_port : is_loopback(address);
}

/* The cgroup of the socket at `to`, or 0 for none; and its note's peer, if asked. */
static __u64 cgroup_at(struct __sk_buff *skb, __u8 protocol, const struct filter_endpoint *to,
                       const struct filter_endpoint *from, struct filter_endpoint *noted)
{
    struct bpf_sock *socket = socket_at(skb, protocol, to, from);

    if (!socket)
        return 0;
    __u64 cgroup = bpf_sk_cgroup_id(socket);
    const struct socket_note *note = has_peers && noted ? note_of(socket) : NULL;

    if (note)
        *noted = note->peer;
    bpf_sk_release(socket);
    return cgroup;
}

/*
 * A source address does not prove who sent a packet: a socket bound to a device, or a datagram with
 * a chosen source, can pass for another. So the cell's own packets are stamped as they leave.
 * Loopback makes no use of the priority, and setting one this high takes a capability.
 */
static __always_inline __u32 stamp(void)
{
    return (__u32)job_cgroup | 1U << 31;
}

/* Only a judged handshake makes a socket established, so its later packets need no look. */
static __always_inline bool is_established_locally(struct __sk_buff *skb, struct bpf_sock *socket)
{
    return skb->ifindex == LOOPBACK_IFINDEX && socket && socket->protocol == IPPROTO_TCP &&
           socket->state == BPF_TCP_ESTABLISHED;
}

SEC("cgroup/sock_create")
int job_socket(struct bpf_sock *socket)
{
    if ((socket->type == SOCK_STREAM && socket->protocol == IPPROTO_TCP) ||
        (socket->type == SOCK_DGRAM && socket->protocol == IPPROTO_UDP))
        return ALLOW;
    return judge(FILTER_PROTOCOL, (__u16)socket->protocol, &(struct filter_endpoint){0}, 0, false);
}

/*
 * IPv4 loops a copy of each multicast or broadcast datagram back to this host's sockets, and that
 * copy never meets job_egress. Broadcast needs a socket option, which seccomp withholds.
 */
static __always_inline int refuse_multicast(const struct filter_endpoint *to)
{
    if (is_v4(&to->address) && IN_MULTICAST(bpf_ntohl(to->address.words[3])))
        return judge(FILTER_NOT_MEMBER, IPPROTO_UDP, to, 0, false);
    return ALLOW;
}

/* Also runs for a v4-mapped address. */
SEC("cgroup/sendmsg4")
int job_send4(struct bpf_sock_addr *call)
{
    struct filter_endpoint to = read_argument(call, false);

    return refuse_multicast(&to);
}

static __always_inline int connect_locally(struct bpf_sock_addr *call,
                                           const struct filter_endpoint *to)
{
    struct bpf_sock *listener = socket_at(call, IPPROTO_TCP, to, &(struct filter_endpoint){0});

    if (!listener)
        return ALLOW; /* the kernel refuses it, as for any closed port */
    const struct socket_note *note = note_of(listener);
    bool ours = note && note->listens;

    bpf_sk_release(listener);
    return ours ? ALLOW : judge(FILTER_FOREIGN_SOCKET, IPPROTO_TCP, to, 0, false);
}

static __always_inline int job_connect(struct bpf_sock_addr *call, bool v6)
{
    struct filter_endpoint to = read_argument(call, v6);

    /* Programs connect a UDP socket to learn their own address. Sending is what is judged. */
    if (call->protocol != IPPROTO_TCP)
        return refuse_multicast(&to);
    const struct filter_route *route = bpf_map_lookup_elem(&routes, &to.address);

    bpf_sk_storage_delete(&notes, call->sk); /* a socket can be dissolved and used again */
    if (!route && !is_loopback(&to.address))
        return judge(FILTER_NOT_MEMBER, IPPROTO_TCP, &to, 0, false);
    if (!has_peers || !route || !route->gate_port)
        return connect_locally(call, &to);

    struct socket_note *note = note_for(call->sk);

    if (!note)
        return DENY;
    note->peer = to;
    note->ticket = __sync_fetch_and_add(&last_ticket, 1) % FILTER_TICKET_MASK + 1;
    /* Dialling the would-be source address leaves getsockname true with no further help. */
    write_argument(call, v6, &route->via, link_port);
    return ALLOW;
}

SEC("cgroup/connect4")
int job_connect4(struct bpf_sock_addr *call)
{
    return job_connect(call, false);
}

SEC("cgroup/connect6")
int job_connect6(struct bpf_sock_addr *call)
{
    return job_connect(call, true);
}

static __always_inline int job_peer(struct bpf_sock_addr *call, bool v6)
{
    const struct socket_note *note = note_of(call->sk);

    if (call->protocol == IPPROTO_TCP && note && note->peer.port)
        write_argument(call, v6, &note->peer.address, note->peer.port);
    return ALLOW;
}

SEC("cgroup/getpeername4")
int job_peer4(struct bpf_sock_addr *call)
{
    return job_peer(call, false);
}

SEC("cgroup/getpeername6")
int job_peer6(struct bpf_sock_addr *call)
{
    return job_peer(call, true);
}

/* The hop to the link has no congestion, and a pacing algorithm such as BBR costs timers there. */
static __always_inline void skip_pacing(struct bpf_sock_ops *event)
{
    char algorithm[] = FILTER_HOP_CONGESTION;

    bpf_setsockopt(event, IPPROTO_TCP, TCP_CONGESTION, algorithm, sizeof(algorithm));
}

static __always_inline void adopt_arrival(struct bpf_sock_ops *event, struct bpf_sock *socket)
{
    struct arrival key = {{mapped(socket->dst_ip4), bpf_ntohs((__u16)socket->dst_port)},
                          socket->src_port};

    barrier(); /* or the compiler picks between the fields by pointer, which the verifier forbids */
    if (socket->family == AF_INET6) {
        key.from.address = (struct filter_address){
            {socket->dst_ip6[0], socket->dst_ip6[1], socket->dst_ip6[2], socket->dst_ip6[3]}};
    }
    const struct filter_endpoint *origin = bpf_map_lookup_elem(&arrivals, &key);
    struct socket_note *note = origin ? note_for(socket) : NULL;

    if (note) {
        note->peer = *origin;
        bpf_map_delete_elem(&arrivals, &key);
        skip_pacing(event);
    }
}

SEC("sockops")
int job_tcp_event(struct bpf_sock_ops *event)
{
    struct bpf_sock *socket = event->sk;
    __u32 op = event->op;
    struct socket_note *note;

    event->reply = (__u32)-1; /* no opinion */
    if (!socket)
        return ALLOW;
    if (has_peers && op == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB) {
        adopt_arrival(event, socket);
    } else if (op == BPF_SOCK_OPS_TCP_LISTEN_CB && (note = note_for(socket))) {
        *note = (struct socket_note){.listens = true};
    } else if (has_peers && op == BPF_SOCK_OPS_TIMEOUT_INIT && (note = note_of(socket)) &&
               note->ticket) {
        bpf_setsockopt(event, IPPROTO_TCP, TCP_SYNCNT, &(int){HELD_SYN_TRIES}, sizeof(int));
        skip_pacing(event);
        event->reply = HELD_SYN_TICKS;
    }
    return ALLOW;
}

/* Dropping the SYN until the far node has answered lets connect() itself succeed or fail. */
static __always_inline int hold_syn(struct socket_note *note, const struct packet *syn)
{
    const struct filter_answers *table = bpf_map_lookup_elem(&answers, &(__u32){0});
    __u32 ticket = note->ticket;
    __u32 answer = table ? table->slots[ticket % FILTER_ANSWER_SLOTS] : 0;

    if (answer == FILTER_ANSWER(ticket, true))
        return ALLOW;
    if (answer == FILTER_ANSWER(ticket, false)) {
        struct syn key = {syn->from.port, syn->sequence};

        return bpf_map_update_elem(&refused, &key, &(bool){true}, BPF_ANY) ? DENY : ALLOW;
    }
    if (!note->announced) {
        struct filter_dial dial = {ticket, syn->from, note->peer};

        note->announced = !bpf_ringbuf_output(&dials, &dial, sizeof(dial), 0);
    }
    return DENY;
}

static __always_inline int send_syn(struct __sk_buff *skb, struct bpf_sock *socket,
                                    const struct packet *syn)
{
    struct socket_note *note = note_of(socket);

    if (syn->has_data)
        return DENY; /* Fast Open: the kernel falls back to a bare SYN */
    if (has_peers && note && note->ticket)
        return hold_syn(note, syn);
    __u64 listener = cgroup_at(skb, IPPROTO_TCP, &syn->to, &syn->from, NULL);

    if (!listener)
        return ALLOW; /* should one appear meanwhile, its SYN-ACK is judged */
    return judge(listener == job_cgroup ? FILTER_SAME_CELL : FILTER_FOREIGN_SOCKET, IPPROTO_TCP,
                 &syn->to, syn->from.port, false);
}

static __always_inline int send_datagram(struct __sk_buff *skb, struct bpf_sock *socket,
                                         const struct packet *datagram)
{
    if (cgroup_at(skb, IPPROTO_UDP, &datagram->to, &datagram->from, NULL) != job_cgroup)
        return judge(FILTER_FOREIGN_SOCKET, IPPROTO_UDP, &datagram->to, datagram->from.port, false);
    struct socket_note *note = note_for(socket);

    if (!note || endpoint_same(&note->peer, &datagram->to))
        return ALLOW;
    note->peer = datagram->to;
    return judge(FILTER_SAME_CELL, IPPROTO_UDP, &datagram->to, datagram->from.port, false);
}

static __always_inline enum filter_reason why_not_direct(const struct filter_address *peer)
{
    return bpf_map_lookup_elem(&routes, peer) ? FILTER_UNENCRYPTED : FILTER_NOT_MEMBER;
}

SEC("cgroup_skb/egress")
int job_egress(struct __sk_buff *skb)
{
    struct bpf_sock *socket = socket_of(skb);

    if (is_established_locally(skb, socket))
        return ALLOW;
    struct packet packet = {0};

    if (!read_packet(skb, &packet))
        return judge(FILTER_PROTOCOL, packet.protocol, &packet.to, 0, false);
    /* The address matters too: multicast can be routed over loopback, and reaches many sockets. */
    if (skb->ifindex != LOOPBACK_IFINDEX || !is_this_node(&packet.to.address))
        return judge(why_not_direct(&packet.to.address), packet.protocol, &packet.to,
                     packet.from.port, false);
    skb->priority = stamp();
    if (packet.protocol == IPPROTO_UDP)
        return socket ? send_datagram(skb, socket, &packet) : DENY;
    if (packet.syn && !packet.ack)
        return socket ? send_syn(skb, socket, &packet) : DENY;
    return ALLOW;
}

SEC("cgroup_skb/ingress")
int job_ingress(struct __sk_buff *skb)
{
    if (is_established_locally(skb, socket_of(skb)))
        return ALLOW;
    struct packet packet = {0};
    struct filter_endpoint origin = {0};

    if (!read_packet(skb, &packet))
        return judge(FILTER_PROTOCOL, packet.protocol, &packet.from, 0, true);
    if (skb->ifindex != LOOPBACK_IFINDEX)
        return judge(why_not_direct(&packet.from.address), packet.protocol, &packet.from,
                     packet.to.port, true);
    if (packet.protocol == IPPROTO_TCP && !packet.syn)
        return ALLOW;

    __u64 sender = cgroup_at(skb, packet.protocol, &packet.from, &packet.to, &origin);

    /* Before Linux 6.5 an IPv6 SYN-ACK skips the egress hook, so it has no stamp. */
    if ((sender != job_cgroup && sender != link_cgroup) ||
        (!packet.ack && skb->priority != stamp()))
        return judge(FILTER_FOREIGN_SOCKET, packet.protocol, &packet.from, packet.to.port, true);
    if (has_peers && packet.syn && !packet.ack) {
        struct arrival key = {packet.from, packet.to.port};

        if (sender == link_cgroup)
            return bpf_map_update_elem(&arrivals, &key, &origin, BPF_ANY) ? DENY : ALLOW;
        bpf_map_delete_elem(&arrivals, &key);
    }
    return ALLOW;
}

/* Sharing a UDP port with a host daemon would let the job's socket be the daemon's decoy. */
SEC("cgroup/setsockopt")
int job_option(struct bpf_sockopt *option)
{
    bool shares_port = option->level == SOL_SOCKET &&
                       (option->optname == SO_REUSEADDR || option->optname == SO_REUSEPORT);

    /* -1 reports success and does nothing. 0 has the kernel use the caller's own argument. */
    option->optlen = shares_port && option->sk->protocol == IPPROTO_UDP ? -1 : 0;
    return ALLOW;
}

SEC("cgroup/dev")
int job_device(struct bpf_cgroup_dev_ctx *device)
{
    const __u32 null_zero_full_random_urandom = 1 << 3 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 9;

    if ((device->access_type & 0xffff) != BPF_DEVCG_DEV_CHAR)
        return DENY;
    switch (device->major) {
    case 1:
        return device->minor < 32 && null_zero_full_random_urandom >> device->minor & 1;
    case 5: /* tty and ptmx, but not the console between them */
        return device->minor == 0 || device->minor == 2;
    case 136: /* pseudo-terminals */
        return ALLOW;
    default:
        return DENY;
    }
}

/* The link may dial the gates of the job's nodes, and this node, where link_ingress judges. */
static __always_inline int link_connect(struct bpf_sock_addr *call, bool v6)
{
    struct filter_endpoint to = read_argument(call, v6);
    const struct filter_route *route = bpf_map_lookup_elem(&routes, &to.address);

    return route && (!route->gate_port || route->gate_port == to.port);
}

SEC("cgroup/connect4")
int link_connect4(struct bpf_sock_addr *call)
{
    return link_connect(call, false);
}

SEC("cgroup/connect6")
int link_connect6(struct bpf_sock_addr *call)
{
    return link_connect(call, true);
}

SEC("cgroup_skb/egress")
int link_egress(struct __sk_buff *skb)
{
    if (skb->ifindex == LOOPBACK_IFINDEX)
        skb->priority = stamp();
    return ALLOW;
}

/* On this node the link shakes hands only with its job, and its listener hears nobody else. */
SEC("cgroup_skb/ingress")
int link_ingress(struct __sk_buff *skb)
{
    struct bpf_sock *socket = socket_of(skb);

    if (!socket)
        return DENY;
    if (socket->state != BPF_TCP_LISTEN && socket->state != BPF_TCP_SYN_SENT)
        return ALLOW;
    if (skb->ifindex != LOOPBACK_IFINDEX)
        return socket->state == BPF_TCP_SYN_SENT;
    struct packet packet = {0};

    if (!read_packet(skb, &packet))
        return DENY;
    return !packet.syn ||
           ((packet.ack || skb->priority == stamp()) &&
            cgroup_at(skb, IPPROTO_TCP, &packet.from, &packet.to, NULL) == job_cgroup);
}

SEC("cgroup/setsockopt")
int link_option(struct bpf_sockopt *option)
{
    if (option->level != FILTER_SOCKET_LEVEL || option->optname != FILTER_SOCKET_ORIGIN)
        return ALLOW;
    const struct filter_endpoint *origin = option->optval;
    struct socket_note *note = note_for(option->sk);

    if (!note || (void *)(origin + 1) > option->optval_end)
        return DENY;
    note->peer = *origin;
    option->optlen = -1; /* handled */
    return ALLOW;
}

/* Runs on the link's listener. Selecting no socket makes the kernel answer with a reset. */
SEC("sk_reuseport")
int refuse_syn(struct sk_reuseport_md *segment)
{
    struct tcphdr tcp;

    if (bpf_skb_load_bytes(segment, 0, &tcp, sizeof(tcp)))
        return SK_DROP;
    struct syn key = {bpf_ntohs(tcp.source), tcp.seq};

    return bpf_map_delete_elem(&refused, &key) ? SK_PASS : SK_DROP;
}
