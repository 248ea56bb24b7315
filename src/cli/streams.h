/*
 * The open files that a job inherits. Pipes and plain files go in as they are. A standard stream
 * that is a socket or a device would be a way out, so the job gets a pipe and we copy.
 */
#pragma once

#include "base/message.h"

#include <pthread.h>

struct streams {
    struct message files; /* its body lists the number that each descriptor is to have */
    bool on_terminal[3];
    pthread_t writers[2];
    size_t writer_count;
};

MUST_CHECK int streams_gather(struct streams *streams);

/* Waits until all that the job wrote has been copied out. */
void streams_finish(struct streams *streams);
