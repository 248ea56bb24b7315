#include "cell/filter.h"

#include "base/cleanup.h"
#include "base/ebpf.h"
#include "base/socket.h"
#include "cell/cgroup.h"

#include "filter.skel.h"

struct filter {
    struct filter_bpf *loaded;
    struct ring_buffer *flows;
    filter_flow_handler *handler;
};

static int on_flow(void *context, void *flow, size_t size)
{
    ((struct filter *)context)->handler(flow);
    return 0;
}

/* Verifying a program takes time at every job's start, and these serve only between nodes. */
static void leave_out_link_programs(struct filter_bpf *loaded)
{
    struct bpf_program *unused[] = {
        loaded->progs.job_peer4,     loaded->progs.job_peer6,    loaded->progs.link_connect4,
        loaded->progs.link_connect6, loaded->progs.link_ingress, loaded->progs.link_option,
        loaded->progs.link_egress,   loaded->progs.refuse_syn,
    };

    FOR_EACH(program, unused)
        bpf_program__set_autoload(*program, false);
    bpf_map__set_max_entries(loaded->maps.arrivals, 1);
    bpf_map__set_max_entries(loaded->maps.refused, 1);
}

static int load(struct filter *filter, int job_cgroup, int link_cgroup, size_t node_count)
{
    uint64_t job_id;
    uint64_t link_id;

    TRY(cgroup_id(job_cgroup, &job_id));
    TRY(cgroup_id(link_cgroup, &link_id));
    ebpf_capture_log();
    struct filter_bpf *loaded = filter->loaded = filter_bpf__open();

    if (!loaded)
        return fail_ebpf("opening the network filter");
    loaded->rodata->job_cgroup = job_id;
    loaded->rodata->link_cgroup = link_id;
    loaded->rodata->has_peers = node_count > 1;
    if (node_count == 1)
        leave_out_link_programs(loaded);
    if (bpf_map__set_max_entries(loaded->maps.routes, (__u32)node_count * NODE_MAX_ADDRESSES) < 0 ||
        filter_bpf__load(loaded) < 0 ||
        !(filter->flows = ring_buffer__new(bpf_map__fd(loaded->maps.flows), on_flow, filter, NULL)))
        return fail_ebpf("loading the network filter");
    TRY(ebpf_attach(loaded->obj, "job_", job_cgroup));
    return ebpf_attach(loaded->obj, "link_", link_cgroup);
}

struct filter *filter_attach(int job_cgroup, int link_cgroup, size_t node_count,
                             filter_flow_handler *handler)
{
    OWNED_MEMORY struct filter *filter = calloc(1, sizeof(*filter));

    if (!filter) {
        error_set("out of memory");
        return NULL;
    }
    filter->handler = handler;
    if (load(filter, job_cgroup, link_cgroup, node_count) == 0)
        return MOVE(filter);
    ring_buffer__free(filter->flows);
    filter_bpf__destroy(filter->loaded);
    return NULL;
}

/* Returns whether the job can reach the address. */
static int add_route(struct filter *filter, const struct members *members,
                     const struct member *member, const struct in6_addr *address)
{
    struct filter_route route = {0};
    struct in6_addr via;

    if (members_at(members, address) != member)
        return false;
    if (member != members->self) {
        if (!member->gate_port || route_source(address, &via) < 0 ||
            !member_has(members->self, &via))
            return false;
        memcpy(&route.via, &via, sizeof(via));
        route.gate_port = member->gate_port;
    }
    if (bpf_map__update_elem(filter->loaded->maps.routes, address, sizeof(*address), &route,
                             sizeof(route), BPF_ANY) < 0)
        return fail_errno("adding node %s to the network filter", member->node);
    return true;
}

int filter_admit(struct filter *filter, const struct members *members, uint16_t link_port)
{
    filter->loaded->bss->link_port = link_port;
    for (const struct member *member = members->all; member < members->all + members->count;
         member++) {
        bool reachable = member == members->self;

        for (size_t i = 0; i < member->address_count; i++) {
            int added = add_route(filter, members, member, &member->addresses[i]);

            TRY(added);
            reachable |= added;
        }
        if (!reachable)
            return fail("node %s has no address of its own that node %s has a route to",
                        member->node, members->self->node);
    }
    return 0;
}

void filter_link_fds(const struct filter *filter, int fds[LINK_FD_COUNT])
{
    fds[LINK_FD_DIALS] = bpf_map__fd(filter->loaded->maps.dials);
    fds[LINK_FD_ANSWERS] = bpf_map__fd(filter->loaded->maps.answers);
    fds[LINK_FD_REFUSE] = bpf_program__fd(filter->loaded->progs.refuse_syn);
}

int filter_flows_fd(const struct filter *filter)
{
    return bpf_map__fd(filter->loaded->maps.flows);
}

void filter_read_flows(struct filter *filter)
{
    ring_buffer__consume(filter->flows);
}

uint64_t filter_take_unreported(struct filter *filter)
{
    return __atomic_exchange_n(&filter->loaded->bss->flows_unreported, 0, __ATOMIC_RELAXED);
}
