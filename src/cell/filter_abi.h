/* What a cell's eBPF programs share with the keeper and the link. */
#pragma once

#include <linux/types.h>

/* IPv4 is v4-mapped. Ports are in host order. */
struct filter_address {
    __u32 words[4];
};

struct filter_endpoint {
    struct filter_address address;
    __u16 port;
    __u16 zero; /* spelled out, since keys are compared as bytes */
};

/* How the job reaches one address of one of its nodes. */
struct filter_route {
    struct filter_address via; /* this node's source address towards it */
    __u16 gate_port;           /* 0 for this node's own addresses */
    __u16 zero;
};

/* A connect() to another node, whose SYN is held until the link answers the ticket. */
struct filter_dial {
    __u32 ticket;
    struct filter_endpoint from, to;
};

#define FILTER_ANSWER_SLOTS 4096
#define FILTER_TICKET_MASK 0x7fffffffU
#define FILTER_ANSWER(ticket, accepted) ((ticket) << 1 | (accepted))

/* The only memory that the link can write. */
struct filter_answers {
    __u32 slots[FILTER_ANSWER_SLOTS];
};

/*
 * A socket option, set by the link before it dials the job. The filter_endpoint given is what the
 * job then sees as its peer.
 */
#define FILTER_SOCKET_LEVEL 0x6268
#define FILTER_SOCKET_ORIGIN 1

/* For both ends of the hop between job and link. Every kernel has it and lets anyone choose it. */
#define FILTER_HOP_CONGESTION "reno"

enum filter_reason {
    FILTER_SAME_CELL, /* the only reason that allows */
    FILTER_NOT_MEMBER,
    FILTER_FOREIGN_SOCKET,
    FILTER_UNENCRYPTED,
    FILTER_PROTOCOL,
};

struct filter_flow {
    struct filter_endpoint peer;
    __u16 local_port;
    __u16 protocol;
    __u8 reason;
    __u8 inbound;
    __u16 zero;
};

/* Of allowed flows and of denied ones each, so that neither can crowd the other out. */
#define FILTER_FLOWS_PER_SECOND 200
