#include "link/gate.h"

#include "base/ebpf.h"

#include "gate_guard.skel.h"

int gate_guard(int cgroup)
{
    ebpf_capture_log();
    struct gate_guard_bpf *guard = gate_guard_bpf__open_and_load();

    if (!guard)
        return fail_ebpf("loading the gate's guard");
    int result = ebpf_attach(guard->obj, "gate_", cgroup);

    gate_guard_bpf__destroy(guard);
    return result;
}
