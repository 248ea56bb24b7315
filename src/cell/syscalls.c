#include "cell/syscalls.h"

#include "base/cleanup.h"

#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/*
 * The list below was drawn up against calls up to futex_waitv. Later ones look unimplemented, which
 * programs that run on the oldest supported kernel already expect.
 */
#define LAST_REVIEWED_CALL 449

#define REFUSE SCMP_ACT_ERRNO(EPERM)
#define SOCKET_TYPE_MASK 0xf

/* The kernel ignores the upper half of an int argument, so the filter must as well. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, (scmp_datum_t)(value))
#define HAS_BITS(index, bits) \
    SCMP_CMP(index, SCMP_CMP_MASKED_EQ, (scmp_datum_t)(bits), (scmp_datum_t)(bits))

static int refuse_outright(scmp_filter_ctx filter)
{
    // clang-format off
    static const int refused[] = {
        /* Ways out of the view. */
        SCMP_SYS(mount), SCMP_SYS(umount2), SCMP_SYS(pivot_root), SCMP_SYS(chroot), SCMP_SYS(setns),
        SCMP_SYS(fsopen), SCMP_SYS(fsconfig), SCMP_SYS(fsmount), SCMP_SYS(fspick),
        SCMP_SYS(open_tree), SCMP_SYS(move_mount), SCMP_SYS(mount_setattr),
        SCMP_SYS(open_by_handle_at), SCMP_SYS(fanotify_init),
        /* Shared with the host whatever the namespace. */
        SCMP_SYS(add_key), SCMP_SYS(request_key), SCMP_SYS(keyctl), SCMP_SYS(syslog),
        SCMP_SYS(quotactl), SCMP_SYS(quotactl_fd),
        /* Large parts of the kernel that training does not use. */
        SCMP_SYS(bpf), SCMP_SYS(perf_event_open), SCMP_SYS(userfaultfd), SCMP_SYS(kexec_load),
        SCMP_SYS(kexec_file_load), SCMP_SYS(init_module), SCMP_SYS(finit_module),
        SCMP_SYS(delete_module), SCMP_SYS(acct), SCMP_SYS(swapon), SCMP_SYS(swapoff),
        SCMP_SYS(reboot), SCMP_SYS(iopl), SCMP_SYS(ioperm), SCMP_SYS(uselib),
    };
    /* These hide their arguments from seccomp. Callers fall back when they look absent. */
    static const int absent[] = {
        SCMP_SYS(io_uring_setup), SCMP_SYS(io_uring_enter), SCMP_SYS(io_uring_register),
        SCMP_SYS(clone3),
    };
    // clang-format on
    int failed = 0;

    FOR_EACH(call, refused)
        failed |= seccomp_rule_add(filter, REFUSE, *call, 0);
    FOR_EACH(call, absent)
        failed |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), *call, 0);
    return failed;
}

static int refuse_by_argument(scmp_filter_ctx filter)
{
    /* Without a user namespace of its own, a job has the right to no other kind. */
    return seccomp_rule_add(filter, REFUSE, SCMP_SYS(unshare), 1, HAS_BITS(0, CLONE_NEWUSER)) |
           seccomp_rule_add(filter, REFUSE, SCMP_SYS(clone), 1, HAS_BITS(0, CLONE_NEWUSER)) |
           seccomp_rule_add(filter, REFUSE, SCMP_SYS(ioctl), 1, INT_IS(1, TIOCSTI)) |
           seccomp_rule_add(filter, REFUSE, SCMP_SYS(ioctl), 1, INT_IS(1, TIOCLINUX)) |
           /* Programs lower this limit and stop if they cannot, so the call only seems to work. */
           seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(setrlimit), 1,
                            INT_IS(0, RLIMIT_CORE)) |
           seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(prlimit64), 2,
                            INT_IS(1, RLIMIT_CORE), SCMP_A2(SCMP_CMP_NE, 0));
}

/*
 * Joining a group makes the kernel itself announce an address of the job's choosing. Binding to a
 * device would let a socket of the job's stand where the filter looks for a host daemon's.
 */
static int refuse_socket_options(scmp_filter_ctx filter)
{
    static const int options[][2] = {
        {IPPROTO_IP, IP_ADD_MEMBERSHIP},     {IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP},
        {IPPROTO_IP, MCAST_JOIN_GROUP},      {IPPROTO_IP, MCAST_JOIN_SOURCE_GROUP},
        {IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP}, {IPPROTO_IPV6, IPV6_JOIN_ANYCAST},
        {IPPROTO_IPV6, MCAST_JOIN_GROUP},    {IPPROTO_IPV6, MCAST_JOIN_SOURCE_GROUP},
        {SOL_SOCKET, SO_BINDTODEVICE},       {SOL_SOCKET, SO_BINDTOIFINDEX},
    };
    /* Go sets this on every UDP socket and stops if it cannot, so the call only seems to work. */
    int failed = seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(setsockopt), 2,
                                  INT_IS(1, SOL_SOCKET), INT_IS(2, SO_BROADCAST));

    FOR_EACH(option, options) {
        failed |= seccomp_rule_add(filter, REFUSE, SCMP_SYS(setsockopt), 2, INT_IS(1, (*option)[0]),
                                   INT_IS(2, (*option)[1]));
    }
    return failed;
}

/* The eBPF filter sees only the IP families, so all others are settled here. */
static int limit_socket_families(scmp_filter_ctx filter)
{
    static const int datagram_types[] = {SOCK_DGRAM, SOCK_RAW};
    int failed =
        seccomp_rule_add(filter, REFUSE, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK)) |
        seccomp_rule_add(filter, REFUSE, SCMP_SYS(socketpair), 1, SCMP_A0(SCMP_CMP_NE, AF_UNIX)) |
        seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(socket), 1,
                         SCMP_A0(SCMP_CMP_EQ, AF_UNIX)) |
        seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(ioctl), 1, INT_IS(1, SIOCGIFINDEX)) |
        seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(ioctl), 1, INT_IS(1, SIOCGIFNAME)) |
        /* Listing interfaces needs this one protocol. */
        seccomp_rule_add(filter, REFUSE, SCMP_SYS(socket), 2, SCMP_A0(SCMP_CMP_EQ, AF_NETLINK),
                         SCMP_A2(SCMP_CMP_NE, NETLINK_ROUTE));

    for (scmp_datum_t family = AF_INET + 1; family < AF_NETLINK; family++) {
        if (family != AF_INET6)
            failed |=
                seccomp_rule_add(filter, REFUSE, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_EQ, family));
    }
    /* Unlike a stream pair, a datagram pair can send to any address. */
    FOR_EACH(type, datagram_types) {
        failed |= seccomp_rule_add(
            filter, SCMP_ACT_NOTIFY, SCMP_SYS(socketpair), 2, SCMP_A0(SCMP_CMP_EQ, AF_UNIX),
            SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, (scmp_datum_t)*type));
    }
    return failed;
}

/* Returns the number of instructions written. */
static int compile(struct sock_filter *program, size_t room)
{
    OWNED_FD file = memfd_create("seccomp", MFD_CLOEXEC);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int failed =
        !filter || seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) ||
        refuse_outright(filter) || refuse_by_argument(filter) || refuse_socket_options(filter) ||
        limit_socket_families(filter) || seccomp_export_bpf(filter, file);
    ssize_t size = failed ? -1 : pread(file, program, room * sizeof(*program), 0);

    seccomp_release(filter);
    if (size <= 0 || (size_t)size >= room * sizeof(*program))
        return fail("cannot build the job's seccomp filter");
    return (int)((size_t)size / sizeof(*program));
}

int syscalls_restrict(void)
{
    /* libseccomp has no rule for a range of calls. */
    enum {
        PRELUDE = 3
    };
    struct sock_filter program[1024] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LAST_REVIEWED_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
    };
    int length = compile(program + PRELUDE, COUNT(program) - PRELUDE);

    TRY(length);
    struct sock_fprog loaded = {(unsigned short)(PRELUDE + length), program};
    /* Before Linux 5.16 a filter would otherwise turn on a mitigation that slows arithmetic. */
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                            flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &loaded);

    if (listener < 0 && errno == EINVAL) /* before Linux 5.19 */
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &loaded);
    return listener < 0 ? fail_errno("installing the job's seccomp filter") : (int)listener;
}
