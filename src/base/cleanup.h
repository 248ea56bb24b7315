/* Owning locals carry their destructor; a move empties its source. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FOR_EACH(item, array) \
    for (__typeof__(&(array)[0]) item = (array); item < (array) + COUNT(array); item++)

#define DEFINE_OWNED(type, destroy)                 \
    static inline void release_##type(type **owner) \
    {                                               \
        if (*owner)                                 \
            destroy(*owner);                        \
    }
#define OWNED(type) __attribute__((cleanup(release_##type))) type
#define OWNED_MEMORY __attribute__((cleanup(release_memory)))
#define OWNED_FD __attribute__((cleanup(fd_close))) int

#define MOVE(pointer)                          \
    __extension__({                            \
        __typeof__(pointer) moved = (pointer); \
        (pointer) = NULL;                      \
        moved;                                 \
    })

DEFINE_OWNED(FILE, fclose)
DEFINE_OWNED(DIR, closedir)
DEFINE_OWNED(json_t, json_decref)

static inline void release_memory(void *owner)
{
    free(*(void **)owner);
}

static inline int fd_move(int *fd)
{
    int moved = *fd;

    *fd = -1;
    return moved;
}

static inline void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(fd_move(fd));
    errno = saved;
}
