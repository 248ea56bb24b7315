#include "cell/cgroup.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/text.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define DESTROY_SECONDS 10
#define DESTROY_POLL_MICROSECONDS 500
#define CLAIM_ATTEMPTS 5

static int open_if_cgroup2(const char *path)
{
    OWNED_FD fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs status;

    if (fd < 0 || fstatfs(fd, &status) < 0 || status.f_type != CGROUP2_SUPER_MAGIC)
        return -1;
    return fd_move(&fd);
}

int cgroup_open_parent(void)
{
    /* `ip netns exec` hides the tree behind a new /sys, but process 1 still sees it. */
    static const char *const usual[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified",
                                        "/proc/1/root/sys/fs/cgroup",
                                        "/proc/1/root/sys/fs/cgroup/unified"};
    const char *chosen = getenv("BULKHEAD_CGROUP");

    if (chosen) {
        int fd = open_if_cgroup2(chosen);

        return fd < 0 ? fail("BULKHEAD_CGROUP=%s is not a cgroup v2 folder", chosen) : fd;
    }
    FOR_EACH(path, usual) {
        int fd = open_if_cgroup2(*path);

        if (fd >= 0)
            return fd;
    }
    return fail("cgroup v2 is not mounted under /sys/fs/cgroup. Mount it, or name a folder in it "
                "with BULKHEAD_CGROUP");
}

int cgroup_claim(int parent, const char *name, int lock)
{
    for (int attempt = 0; attempt < CLAIM_ATTEMPTS; attempt++) {
        OWNED_FD fd = folder_ensure(parent, name, 0700);

        if (fd < 0 && errno != ENOENT)
            return fail_while("making a cgroup");
        if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, lock)) < 0)
            return fail_errno("locking the cgroup %s", name);
        /* Until we held the lock it looked like garbage, and may have been swept. */
        if (fd >= 0 && faccessat(fd, "cgroup.procs", F_OK, 0) == 0)
            return fd_move(&fd);
    }
    return fail("the cgroup %s keeps being removed", name);
}

int cgroup_id(int cgroup, uint64_t *id)
{
    struct stat status;

    if (fstat(cgroup, &status) < 0)
        return fail_errno("identifying a cgroup");
    *id = status.st_ino;
    return 0;
}

static int remove_tree(int parent, const char *name)
{
    OWNED_FD fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    OWNED(DIR) *listing = fd < 0 ? NULL : folder_list(fd);

    for (const struct dirent *entry; (entry = folder_next(listing));) {
        if (entry->d_type == DT_DIR)
            TRY(remove_tree(fd, entry->d_name));
    }
    if (unlinkat(parent, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return fail_errno("removing the cgroup %s", name);
    return 0;
}

int cgroup_destroy(int parent, const char *name)
{
    OWNED_FD fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    double deadline = clock_now() + DESTROY_SECONDS;

    if (fd < 0)
        return errno == ENOENT ? 0 : fail_errno("opening the cgroup %s", name);
    TRY(file_write_control(fd, "cgroup.kill", "1"));
    while (remove_tree(parent, name) < 0) {
        if (clock_now() > deadline)
            return -1;
        usleep(DESTROY_POLL_MICROSECONDS);
    }
    return 0;
}

void cgroup_sweep_cells(int node)
{
    OWNED(DIR) *listing = folder_list(node);

    for (const struct dirent *entry; (entry = folder_next(listing));) {
        if (!text_starts_with(entry->d_name, CELL_CGROUP_PREFIX))
            continue;
        OWNED_FD cell = openat(node, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        /* One that will not die yet is still filtered, and the next sweep tries again. */
        if (cell >= 0 && flock(cell, LOCK_EX | LOCK_NB) == 0)
            BEST_EFFORT(cgroup_destroy(node, entry->d_name));
    }
}
