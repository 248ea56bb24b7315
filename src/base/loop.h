/* The event loop of a process's main thread, on libevent. */
#pragma once

#include "base/error.h"

#include <event2/event.h>
#include <event2/listener.h>

MUST_CHECK int loop_init(void);
struct event_base *loop_base(void);
MUST_CHECK int loop_run(void);
void loop_stop(void);
MUST_CHECK int loop_stop_on_signals(void);

/* Both return an event that is already armed, or NULL. */
struct event *loop_watch(int fd, short what, event_callback_fn callback, void *context);
struct event *loop_after(double seconds, short flags, event_callback_fn callback, void *context);

/* Frees an event, if there is one. */
void loop_cancel(struct event **event);

/* Takes over a listening socket. Out of descriptors, it pauses rather than spins. */
struct evconnlistener *loop_accept(int listener, evconnlistener_cb callback, void *context);

/* Monotonic seconds. */
double clock_now(void);
