/*
 * One connection of a job: plain bytes on the job's socket, records on the wire. It passes on what
 * TCP would: data, back-pressure, a close in either direction, and resets. A stream that is cut or
 * changed on the way reaches the job as a reset, never as an end of file.
 */
#pragma once

#include "cell/flow.h"
#include "identity/spiffe.h"
#include "link/buffers.h"

struct stream_socket {
    struct stream *stream;
    int fd;
    bool readable;
    bool read_to_end; /* a short read does not mean that nothing more is waiting */
    bool writable;
    bool shut;
    bool failed;
    enum record_end end; /* how reading from it ended */
    uint8_t *unsent;
    size_t unsent_from, unsent_to;
};

struct stream {
    struct stream_socket job, wire;
    struct records records;
    uint8_t *partial; /* the start of a record whose rest has not arrived */
    size_t partial_size;
    bool job_aborted;
    bool job_gone;   /* its processes have ended, so nobody is left to read */
    double deadline; /* 0 until a reset is due */

    struct flow flow; /* for reporting a fault */
    char peer_id[SPIFFE_ID_SIZE];
    void (*report)(const struct flow *flow);

    /* The worker's. */
    struct buffers *buffers;
    struct stream *prev, *next, *next_due;
    bool due;
};

enum stream_state {
    STREAM_IDLE,     /* until a socket has news */
    STREAM_BUSY,     /* has more to move at once */
    STREAM_DRAINING, /* waits for acknowledgements, of which the kernel gives no notice */
    STREAM_OVER,
};

/* Takes over both sockets and the records. */
struct stream *stream_new(int job, int wire, struct records *records);
void stream_free(struct stream *stream);

void stream_note_events(struct stream_socket *socket, uint32_t epoll_events);

/* Nothing more can be sent to the socket, but what it received before is still there to read. */
void stream_note_error(struct stream_socket *socket, int error);

/* Moves at most one batch each way. */
enum stream_state stream_advance(struct stream *stream);
