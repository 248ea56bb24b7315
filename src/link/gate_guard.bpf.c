/*
 * A socket keeps the cgroup that made it. Those that the gate accepts go to links, which could
 * otherwise dissolve one and dial anywhere, beyond the reach of their own cell's filter.
 */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

SEC("cgroup/connect4")
int gate_connect4(struct bpf_sock_addr *call)
{
    return 0;
}

SEC("cgroup/connect6")
int gate_connect6(struct bpf_sock_addr *call)
{
    return 0;
}
