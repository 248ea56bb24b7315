#pragma once

#include "base/error.h"

#include <pthread.h>

/*
 * Copies from one descriptor to the other in a thread, through duplicates of its own, and passes
 * on the end of the stream. With `thread` NULL nobody waits for it.
 */
MUST_CHECK int relay_start(int from, int to, pthread_t *thread);

/* The same, and at the end a socket `to` is shut for writing, for all who hold it. */
MUST_CHECK int relay_start_half(int from, int to);
