#include "base/file.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

int fd_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)bytes + done, size - done);

        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return fail_errno("writing");
    }
    return 0;
}

int file_write_control(int folder, const char *name, const char *text)
{
    OWNED_FD fd = openat(folder, name, O_WRONLY | O_CLOEXEC);

    if (fd < 0 || write(fd, text, strlen(text)) < 0)
        return fail_errno("writing %s", name);
    return 0;
}

int file_replace(int folder, const char *name, const char *text)
{
    char draft[NAME_MAX + 1];

    TRY(text_into(draft, sizeof(draft), ".%s.new", name));
    OWNED_FD fd =
        openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

    if (fd < 0 || fd_write_all(fd, text, strlen(text)) < 0 || fsync(fd) < 0 ||
        renameat(folder, draft, folder, name) < 0 || fsync(folder) < 0)
        return fail_errno("saving %s", name);
    return 0;
}

int folder_ensure(int parent, const char *name, mode_t mode)
{
    bool made = mkdirat(parent, name, mode) == 0;

    if (!made && errno != EEXIST)
        return fail_errno("making the folder %s", name);
    OWNED_FD fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || (made && fchmod(fd, mode) < 0))
        return fail_errno("opening the folder %s", name);
    return fd_move(&fd);
}

DIR *folder_list(int folder)
{
    OWNED_FD fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    if (listing)
        fd_move(&fd);
    else
        error_set_errno("listing a folder");
    return listing;
}

struct dirent *folder_next(DIR *listing)
{
    struct dirent *entry = NULL;

    while (listing && (entry = readdir(listing))) {
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            break;
    }
    return entry;
}

const char *fd_path(int fd, char out[FD_PATH_SIZE])
{
    snprintf(out, FD_PATH_SIZE, "/proc/self/fd/%d", fd);
    return out;
}

bool path_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);

    return text_starts_with(path, folder) && (length == 1 || !path[length] || path[length] == '/');
}

int folder_lock(int folder)
{
    OWNED_FD fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd_move(&fd);
    return errno == EWOULDBLOCK ? fail("another one is already running there")
                                : fail_errno("locking it");
}
