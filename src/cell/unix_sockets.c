#include "cell/unix_sockets.h"

#include "base/cleanup.h"
#include "base/privilege.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static pthread_barrier_t in_step;
static int start_error;
static int listener = -1;
static int host_socket = -1;

/* Returns the descriptor's number in the caller. */
static int inject(const struct seccomp_notif *call, int fd, unsigned flags)
{
    struct seccomp_notif_addfd addition = {
        .id = call->id,
        .flags = flags,
        .srcfd = (__u32)fd,
        .newfd_flags = call->data.args[1] & SOCK_CLOEXEC ? O_CLOEXEC : 0,
    };

    return ioctl(listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
}

static void reply(const struct seccomp_notif *call, int error)
{
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){.id = call->id, .error = -error});
}

static void make_socket(const struct seccomp_notif *call)
{
    OWNED_FD fd = socket(AF_UNIX, (int)call->data.args[1] | SOCK_CLOEXEC, (int)call->data.args[2]);

    if (fd < 0 || inject(call, fd, SECCOMP_ADDFD_FLAG_SEND) < 0)
        reply(call, errno);
}

/* This thread can reach no process but the job's own, so a stale pid costs nobody else. */
static ssize_t copy_argument(const struct seccomp_notif *call, int index, struct iovec ours,
                             bool back)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    struct iovec theirs = {(void *)(uintptr_t)call->data.args[index], ours.iov_len};

    return (back ? process_vm_writev : process_vm_readv)((pid_t)call->pid, &ours, 1, &theirs, 1, 0);
}

static void make_pair(const struct seccomp_notif *call)
{
    int pair[2] = {-1, -1};
    int made =
        socketpair(AF_UNIX, (int)call->data.args[1] | SOCK_CLOEXEC, (int)call->data.args[2], pair);
    OWNED_FD first = pair[0];
    OWNED_FD second = pair[1];
    bool failed = made < 0 || (pair[0] = inject(call, first, 0)) < 0 ||
                  (pair[1] = inject(call, second, 0)) < 0 ||
                  copy_argument(call, 3, (struct iovec){pair, sizeof(pair)}, true) < 0;

    reply(call, failed ? errno : 0);
}

/* The C library's if_nametoindex() and its inverse ask a Unix socket, which here knows no NIC. */
static void name_interface(const struct seccomp_notif *call)
{
    struct ifreq interface = {0};
    struct iovec argument = {&interface, sizeof(interface)};
    unsigned long request =
        (uint32_t)call->data.args[1] == SIOCGIFNAME ? SIOCGIFNAME : SIOCGIFINDEX;
    bool failed = copy_argument(call, 2, argument, false) < 0 ||
                  ioctl(host_socket, request, &interface) < 0 ||
                  copy_argument(call, 2, argument, true) < 0;

    reply(call, failed ? errno : 0);
}

static void *serve(void *unused)
{
    /* The capability holds within the cell only, and reaches callers that are not dumpable. */
    if (unshare(CLONE_NEWNET) < 0 || capabilities_confine(CAPABILITY(CAP_SYS_PTRACE)) < 0)
        start_error = errno;
    pthread_barrier_wait(&in_step);
    pthread_barrier_wait(&in_step);
    for (;;) {
        struct seccomp_notif call = {0};

        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
            if (errno != EINTR && errno != ENOENT)
                abort(); /* takes the job with it, rather than leave it hanging */
        } else if (call.data.nr == SYS_socket) {
            make_socket(&call);
        } else if (call.data.nr == SYS_socketpair) {
            make_pair(&call);
        } else {
            name_interface(&call);
        }
    }
    return NULL;
}

int unix_sockets_prepare(void)
{
    pthread_t thread;

    host_socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (host_socket < 0 || (errno = pthread_barrier_init(&in_step, NULL, 2)) ||
        (errno = pthread_create(&thread, NULL, serve, NULL)))
        return fail_errno("starting a thread");
    pthread_barrier_wait(&in_step);
    errno = start_error;
    return start_error ? fail_errno("making a namespace for the job's Unix sockets") : 0;
}

void unix_sockets_serve(int seccomp_listener)
{
    listener = seccomp_listener;
    pthread_barrier_wait(&in_step);
}
