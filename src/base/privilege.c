#include "base/privilege.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <grp.h>
#include <linux/securebits.h>
#include <linux/sockios.h>
#include <pwd.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define NOBODY 65534

static struct __user_cap_header_struct this_thread(void)
{
    return (struct __user_cap_header_struct){.version = _LINUX_CAPABILITY_VERSION_3};
}

uint64_t capabilities_permitted(void)
{
    struct __user_cap_header_struct header = this_thread();
    struct __user_cap_data_struct data[2] = {0};

    syscall(SYS_capget, &header, data);
    return (uint64_t)data[1].permitted << 32 | data[0].permitted;
}

static int set_all(uint64_t effective, uint64_t permitted, uint64_t inheritable)
{
    struct __user_cap_header_struct header = this_thread();
    struct __user_cap_data_struct data[2] = {
        {(uint32_t)effective, (uint32_t)permitted, (uint32_t)inheritable},
        {(uint32_t)(effective >> 32), (uint32_t)(permitted >> 32), (uint32_t)(inheritable >> 32)},
    };

    return syscall(SYS_capset, &header, data) < 0 ? fail_errno("changing capabilities") : 0;
}

int capabilities_set(uint64_t effective, uint64_t permitted)
{
    return set_all(effective, permitted, 0);
}

int capabilities_confine(uint64_t kept)
{
    uint64_t permitted = capabilities_permitted();

    TRY(capabilities_set(permitted, permitted));
    for (int number = 0; prctl(PR_CAPBSET_READ, number) >= 0; number++) {
        if (!(kept & CAPABILITY(number)) && prctl(PR_CAPBSET_DROP, number) < 0)
            return fail_errno("dropping capability %d", number);
    }
    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno("giving up privilege");
    TRY(set_all(kept, kept, kept));
    for (int number = 0; number < 64; number++) {
        if (kept & CAPABILITY(number) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0) < 0)
            return fail_errno("keeping capability %d", number);
    }
    return 0;
}

/* Not getpwnam(), which would load every name service into the process, at every job's start. */
static const struct passwd *local_account(const char *name)
{
    OWNED(FILE) *accounts = fopen("/etc/passwd", "re");
    const struct passwd *account = NULL;

    while (accounts && (account = fgetpwent(accounts)) && !text_equal(account->pw_name, name))
        continue;
    return account;
}

int privilege_drop_to_service(void)
{
    const struct passwd *account = local_account("bulkhead");
    uid_t uid = account ? account->pw_uid : NOBODY;
    gid_t gid = account ? account->pw_gid : NOBODY;

    if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno("becoming user %u", uid);
    return capabilities_confine(0);
}

static int allow_calls(scmp_filter_ctx filter, const int *calls, size_t count)
{
    int failed = 0;

    for (size_t i = 0; i < count; i++)
        failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
    return failed;
}

static int allow_service_calls(scmp_filter_ctx filter)
{
    // clang-format off
    static const int calls[] = {
        SCMP_SYS(read), SCMP_SYS(readv), SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(pread64),
        SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(sendto), SCMP_SYS(sendmsg),
        SCMP_SYS(accept4), SCMP_SYS(shutdown), SCMP_SYS(close), SCMP_SYS(fcntl),
        SCMP_SYS(getsockopt), SCMP_SYS(setsockopt), SCMP_SYS(getsockname), SCMP_SYS(getpeername),
        SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait), SCMP_SYS(poll),
        SCMP_SYS(ppoll), SCMP_SYS(fstat), SCMP_SYS(newfstatat),
        SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex),
        SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(time), SCMP_SYS(getrandom),
        SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(sched_yield), SCMP_SYS(restart_syscall),
        SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn), SCMP_SYS(exit), SCMP_SYS(exit_group),
        SCMP_SYS(rseq), SCMP_SYS(set_robust_list), SCMP_SYS(sched_getaffinity), SCMP_SYS(sysinfo),
    };
    // clang-format on
    struct scmp_arg_cmp not_executable = SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0);

    return allow_calls(filter, calls, COUNT(calls)) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, not_executable) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), 1, not_executable) |
           seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 1,
                            SCMP_A1(SCMP_CMP_EQ, SIOCOUTQ)) |
           /* Libraries look for optional files, such as time zones, and cope without them. */
           seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(openat), 0);
}

static int allow_dialling(scmp_filter_ctx filter)
{
    static const int calls[] = {SCMP_SYS(bind), SCMP_SYS(connect)};
    static const int families[] = {AF_INET, AF_INET6};
    int failed = allow_calls(filter, calls, COUNT(calls));

    FOR_EACH(family, families) {
        failed |= seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3,
                                   SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)*family),
                                   SCMP_A1(SCMP_CMP_EQ, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC),
                                   SCMP_A2(SCMP_CMP_EQ, 0));
    }
    return failed;
}

int privilege_limit_calls(enum service_calls calls)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    int failed = !filter || seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) ||
                 allow_service_calls(filter) ||
                 (calls == SERVE_AND_DIAL_TCP && allow_dialling(filter)) || seccomp_load(filter);

    seccomp_release(filter);
    return failed ? fail("cannot install a seccomp filter") : 0;
}
