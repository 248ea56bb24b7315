/* The threads that carry streams. A stream stays with one, so it needs no lock. */
#pragma once

#include "link/stream.h"

MUST_CHECK int workers_start(void);

/* Hands the stream to the thread that has the fewest. */
void workers_adopt(struct stream *stream);

/* Threads that had no work since the last call give up their buffers. Returns whether all did. */
bool workers_rest(void);

/* The job has ended: streams deliver what it wrote and then close. */
void workers_finish(void);

size_t workers_stream_count(void);
