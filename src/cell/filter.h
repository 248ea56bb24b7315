/* Loads filter.bpf.c for one cell. It denies everything but loopback until it learns members. */
#pragma once

#include "cell/filter_abi.h"
#include "cell/members.h"

struct filter;

typedef void filter_flow_handler(const struct filter_flow *flow);

/* A job on one node has no far peers, so its link is given no network at all. */
struct filter *filter_attach(int job_cgroup, int link_cgroup, size_t node_count,
                             filter_flow_handler *handler);

MUST_CHECK int filter_admit(struct filter *filter, const struct members *members,
                            uint16_t link_port);

/* What the link needs to answer dials, in the order of enum link_filter_fd. */
enum link_filter_fd {
    LINK_FD_DIALS,
    LINK_FD_ANSWERS,
    LINK_FD_REFUSE,
    LINK_FD_COUNT,
};
void filter_link_fds(const struct filter *filter, int fds[LINK_FD_COUNT]);

/* Readable while flows wait; filter_read_flows() passes them to the handler. */
int filter_flows_fd(const struct filter *filter);
void filter_read_flows(struct filter *filter);

/* How many flows passed the rate limit unreported since the last call. */
uint64_t filter_take_unreported(struct filter *filter);
