#include "link/workers.h"

#include "base/file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <utlist.h>

#define MAX_WORKERS 16
#define DRAIN_POLL_MILLISECONDS 5
#define WATCHED (EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI | EPOLLET)

enum order_kind {
    ORDER_ADOPT,
    ORDER_REST,
    ORDER_FINISH,
};

struct order {
    enum order_kind kind;
    struct stream *stream;
};

struct worker {
    atomic_size_t stream_count;
    struct stream *streams;
    struct stream *due;
    struct buffers buffers;
    int epoll;
    int inbox[2];       /* a pipe of orders */
    atomic_bool worked; /* since the last call of workers_rest() */
    bool rested;
};

static struct worker workers[MAX_WORKERS];
static size_t worker_count;

static void make_due(struct worker *worker, struct stream *stream)
{
    if (!stream->due)
        LL_PREPEND2(worker->due, stream, next_due);
    stream->due = true;
}

static void drop(struct worker *worker, struct stream *stream)
{
    /* The gate may still hold a copy of the wire, which would keep it in the epoll set. */
    epoll_ctl(worker->epoll, EPOLL_CTL_DEL, stream->wire.fd, NULL);
    DL_DELETE(worker->streams, stream); // NOLINT(clang-analyzer-core.NullDereference): list shape
    stream_free(stream);
    worker->stream_count--;
}

static int watch(struct worker *worker, struct stream_socket *socket)
{
    return epoll_ctl(worker->epoll, EPOLL_CTL_ADD, socket->fd,
                     &(struct epoll_event){.events = WATCHED, .data.ptr = socket});
}

static void read_inbox(struct worker *worker)
{
    struct order order;
    struct stream *stream;

    if (read(worker->inbox[0], &order, sizeof(order)) != sizeof(order))
        return;
    switch (order.kind) {
    case ORDER_ADOPT:
        stream = order.stream;
        stream->buffers = &worker->buffers;
        DL_APPEND(worker->streams, stream);
        if (watch(worker, &stream->job) < 0 || watch(worker, &stream->wire) < 0)
            drop(worker, stream);
        break;
    case ORDER_REST:
        buffers_release(&worker->buffers);
        break;
    case ORDER_FINISH:
        DL_FOREACH(worker->streams, stream) {
            stream->job_gone = true;
            make_due(worker, stream);
        }
        break;
    }
}

/* Gives each stream that is due one turn. Returns how long the thread may then sleep. */
static int take_turns(struct worker *worker)
{
    int timeout = -1;

    for (struct stream *next = MOVE(worker->due); next;) {
        struct stream *stream = next;

        next = stream->next_due;
        stream->due = false;
        atomic_store_explicit(&worker->worked, true, memory_order_relaxed);
        enum stream_state state = stream_advance(stream);

        if (state == STREAM_OVER) {
            drop(worker, stream);
        } else if (state != STREAM_IDLE) {
            make_due(worker, stream);
            timeout = state == STREAM_BUSY || timeout == 0 ? 0 : DRAIN_POLL_MILLISECONDS;
        }
    }
    return timeout;
}

static void *work(void *context)
{
    struct worker *worker = context;
    struct epoll_event events[64];

    for (int timeout = -1;; timeout = take_turns(worker)) {
        int count = epoll_wait(worker->epoll, events, COUNT(events), timeout);

        for (int i = 0; i < count; i++) {
            struct stream_socket *socket = events[i].data.ptr;

            if (socket) {
                stream_note_events(socket, events[i].events);
                make_due(worker, socket->stream);
            } else {
                read_inbox(worker);
            }
        }
    }
    return NULL;
}

int workers_start(void)
{
    cpu_set_t cores;
    size_t wanted =
        sched_getaffinity(0, sizeof(cores), &cores) < 0 ? MAX_WORKERS : (size_t)CPU_COUNT(&cores);

    for (; worker_count < wanted && worker_count < MAX_WORKERS; worker_count++) {
        struct worker *worker = &workers[worker_count];
        pthread_t thread;

        worker->epoll = epoll_create1(EPOLL_CLOEXEC);
        if (worker->epoll < 0 || pipe2(worker->inbox, O_CLOEXEC) < 0 ||
            epoll_ctl(worker->epoll, EPOLL_CTL_ADD, worker->inbox[0],
                      &(struct epoll_event){.events = EPOLLIN}) < 0 ||
            (errno = pthread_create(&thread, NULL, work, worker)))
            return fail_errno("starting a worker thread");
    }
    return 0;
}

static int post(struct worker *worker, enum order_kind kind, struct stream *stream)
{
    return fd_write_all(worker->inbox[1], &(struct order){kind, stream}, sizeof(struct order));
}

void workers_adopt(struct stream *stream)
{
    struct worker *idlest = workers;

    for (size_t i = 1; i < worker_count; i++) {
        if (workers[i].stream_count < idlest->stream_count)
            idlest = &workers[i];
    }
    idlest->stream_count++;
    if (post(idlest, ORDER_ADOPT, stream) < 0) {
        idlest->stream_count--;
        stream_free(stream);
    }
}

bool workers_rest(void)
{
    bool all = true;

    for (struct worker *worker = workers; worker < workers + worker_count; worker++) {
        if (atomic_exchange(&worker->worked, false))
            worker->rested = false;
        else if (!worker->rested)
            worker->rested = post(worker, ORDER_REST, NULL) == 0;
        all &= worker->rested;
    }
    return all;
}

void workers_finish(void)
{
    /* A worker that does not hear this keeps its streams until the keeper ends the link. */
    for (size_t i = 0; i < worker_count; i++)
        BEST_EFFORT(post(&workers[i], ORDER_FINISH, NULL));
}

size_t workers_stream_count(void)
{
    size_t count = 0;

    for (size_t i = 0; i < worker_count; i++)
        count += workers[i].stream_count;
    return count;
}
