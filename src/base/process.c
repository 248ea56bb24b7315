#include "base/process.h"

#include "base/cleanup.h"
#include "base/socket.h"

#include <fcntl.h>
#include <link.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static _Noreturn void become_helper(const char *role, int socket)
{
    char *arguments[] = {"bulkhead", "helper", (char *)role, NULL};
    sigset_t none;
    /* Helpers outlive their parent, so they must not hold its terminal or its pipes open. */
    int null = open("/dev/null", O_RDWR);

    sigemptyset(&none);
    umask(077);
    if (null >= 0 && dup2(null, 0) == 0 && dup2(null, 1) == 1 && dup2(null, 2) == 2 &&
        dup2(socket, PARENT_FD) == PARENT_FD && fcntl(PARENT_FD, F_SETFD, 0) == 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0 && setsid() >= 0 && chdir("/") == 0) {
        close_all_but(PARENT_FD);
        execve("/proc/self/exe", arguments, (char *[]){NULL});
    }
    _exit(127);
}

pid_t helper_start(const struct helper *helper, int *socket)
{
    OWNED_FD ours = -1;
    OWNED_FD theirs = -1;
    struct clone_args how = {.flags = helper->namespaces, .exit_signal = SIGCHLD};

    TRY(unix_pair(&ours, &theirs));
    if (helper->cgroup >= 0) {
        how.flags = helper->namespaces | CLONE_INTO_CGROUP;
        how.cgroup = (unsigned)helper->cgroup;
    }
    pid_t pid = (pid_t)syscall(SYS_clone3, &how, sizeof(how));

    if (pid < 0)
        return fail_errno("starting the %s", helper->role);
    if (pid == 0)
        become_helper(helper->role, theirs);
    *socket = fd_move(&ours);
    return pid;
}

int helper_die_with_parent(void)
{
    struct pollfd parent = {.fd = PARENT_FD};

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || poll(&parent, 1, 0) != 0)
        return fail("the parent process has gone");
    return 0;
}

void close_all_but(int kept)
{
    if (kept > 3)
        close_range(3, (unsigned)kept - 1, 0);
    close_range((unsigned)kept + 1, ~0U, 0);
}

void raise_open_file_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static int shed_library(struct dl_phdr_info *library, size_t size, void *context)
{
    uintptr_t page_mask = (uintptr_t)getpagesize() - 1;

    for (size_t i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        uintptr_t end = (start + segment->p_memsz) & ~page_mask;

        start = (start + page_mask) & ~page_mask;
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) && start < end)
            madvise((void *)start, end - start, MADV_DONTNEED); // NOLINT(performance-no-int-to-ptr)
    }
    return 0;
}

void shed_library_pages(void)
{
    dl_iterate_phdr(shed_library, NULL);
}

int exit_code_of(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
