#include "cli/streams.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "cell/launch.h"
#include "cli/relay.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define MOST_FILES (MESSAGE_MAX_FDS - 2)

static int add(struct streams *streams, int fd, int number)
{
    struct message *files = &streams->files;

    if (files->fd_count >= MOST_FILES)
        return fail("a job can inherit up to %d open files", MOST_FILES);
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return fail_errno("passing on descriptor %d", number);
    files->fds[files->fd_count++] = copy;
    return json_push(files->body, json_integer(number));
}

static bool same_file(int a, int b)
{
    struct stat first;
    struct stat second;

    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static int add_through_pipe(struct streams *streams, int stream)
{
    int ends[2];

    /* One pipe for both keeps their lines in order. */
    if (stream == STDERR_FILENO && streams->writer_count && same_file(STDOUT_FILENO, stream))
        return add(streams, streams->files.fds[streams->files.fd_count - 1], stream);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("making a pipe");
    OWNED_FD reading = ends[0];
    OWNED_FD writing = ends[1];

    if (stream == STDIN_FILENO) {
        TRY(relay_start(stream, writing, NULL));
        return add(streams, reading, stream);
    }
    TRY(relay_start(reading, stream, &streams->writers[streams->writer_count]));
    streams->writer_count++;
    return add(streams, writing, stream);
}

static bool is_inherited(int fd)
{
    return fcntl(fd, F_GETFD) == 0;
}

int streams_gather(struct streams *streams)
{
    OWNED(DIR) *open_files = opendir("/proc/self/fd");
    long fd;

    *streams = (struct streams){.files.body = json_array()};
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        streams->on_terminal[stream] = isatty(stream);
        if (is_inherited(stream) && !streams->on_terminal[stream])
            TRY(launch_may_inherit(stream) ? add(streams, stream, stream)
                                           : add_through_pipe(streams, stream));
    }
    /* Such as the shell's <(command). */
    for (const struct dirent *entry; (entry = folder_next(open_files));) {
        if (text_to_number(entry->d_name, STDERR_FILENO + 1, INT_MAX, &fd) == 0 &&
            is_inherited((int)fd) && launch_may_inherit((int)fd))
            TRY(add(streams, (int)fd, (int)fd));
    }
    return 0;
}

void streams_finish(struct streams *streams)
{
    message_release(&streams->files);
    while (streams->writer_count)
        pthread_join(streams->writers[--streams->writer_count], NULL);
}
