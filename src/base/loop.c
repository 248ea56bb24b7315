#include "base/loop.h"

#include "base/cleanup.h"

#include <signal.h>
#include <time.h>

#define ACCEPT_PAUSE_MICROSECONDS 100000

static struct event_base *base;

int loop_init(void)
{
    base = event_base_new();
    return base ? 0 : fail("cannot make an event loop");
}

struct event_base *loop_base(void)
{
    return base;
}

int loop_run(void)
{
    return event_base_dispatch(base) < 0 ? fail("the event loop failed") : 0;
}

void loop_stop(void)
{
    event_base_loopexit(base, NULL);
}

static void on_stop_signal(int number, short what, void *context)
{
    loop_stop();
}

int loop_stop_on_signals(void)
{
    if (!loop_watch(SIGINT, EV_SIGNAL, on_stop_signal, NULL) ||
        !loop_watch(SIGTERM, EV_SIGNAL, on_stop_signal, NULL))
        return -1;
    return 0;
}

static struct event *arm(struct event *event, const struct timeval *timeout)
{
    if (event && event_add(event, timeout) == 0)
        return event;
    loop_cancel(&event);
    error_set_errno("waiting for an event");
    return NULL;
}

struct event *loop_watch(int fd, short what, event_callback_fn callback, void *context)
{
    return arm(event_new(base, fd, what, callback, context), NULL);
}

struct event *loop_after(double seconds, short flags, event_callback_fn callback, void *context)
{
    long microseconds = (long)(seconds * 1e6);

    return arm(event_new(base, -1, flags, callback, context),
               &(struct timeval){microseconds / 1000000, microseconds % 1000000});
}

void loop_cancel(struct event **event)
{
    if (*event)
        event_free(MOVE(*event));
}

static void resume_accepting(int fd, short what, void *listener)
{
    evconnlistener_enable(listener);
}

static void pause_accepting(struct evconnlistener *listener, void *context)
{
    if (event_base_once(base, -1, EV_TIMEOUT, resume_accepting, listener,
                        &(struct timeval){.tv_usec = ACCEPT_PAUSE_MICROSECONDS}) == 0)
        evconnlistener_disable(listener);
}

struct evconnlistener *loop_accept(int listener, evconnlistener_cb callback, void *context)
{
    if (listener < 0)
        return NULL;
    struct evconnlistener *accepting = evconnlistener_new(
        base, callback, context, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, listener);

    if (!accepting) {
        close(listener);
        error_set("cannot wait for connections");
        return NULL;
    }
    evconnlistener_set_error_cb(accepting, pause_accepting);
    return accepting;
}

double clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
