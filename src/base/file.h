#pragma once

#include "base/error.h"

#include <dirent.h>
#include <stdbool.h>
#include <sys/types.h>

MUST_CHECK int fd_write_all(int fd, const void *bytes, size_t size);

/* Writes to a file that exists, in one call, as the kernel's control files want. */
MUST_CHECK int file_write_control(int folder, const char *name, const char *text);

/* Replaces a private file atomically, and durably. */
MUST_CHECK int file_replace(int folder, const char *name, const char *text);

/* Opens a folder, first making it with exactly `mode` if it is missing. */
MUST_CHECK int folder_ensure(int parent, const char *name, mode_t mode);

/* Returns a descriptor that holds the folder's lock, or fails with EWOULDBLOCK. */
MUST_CHECK int folder_lock(int folder);

/* Lists a held folder without disturbing the descriptor, its offset or its locks. */
DIR *folder_list(int folder);

/* The next entry other than "." and "..". */
struct dirent *folder_next(DIR *listing);

/* A path by which the kernel reaches what `fd` holds. */
#define FD_PATH_SIZE 32
const char *fd_path(int fd, char out[FD_PATH_SIZE]);

/* Whether `path` is `folder` or lies beneath it. Both are absolute and canonical. */
bool path_within(const char *path, const char *folder);
