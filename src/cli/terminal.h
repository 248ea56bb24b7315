/*
 * Joins the user's terminal to the job's pseudo-terminal. When the job has both input and output,
 * the user's goes raw and the job's does the editing. In a pipeline, where others share it, the
 * user's stays as it is and whole lines are passed on.
 */
#pragma once

#include "base/error.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <termios.h>

struct terminal {
    int master; /* -1 when no standard stream is a terminal */
    int screen; /* the user's */
    bool has_input, interactive, raw, interrupted;
    struct termios saved;
    char typed[4096];
    size_t typed_size;
};

#define TERMINAL_SOURCES 2

MUST_CHECK int terminal_open(struct terminal *terminal, int session);

/* Fills in what to poll, and returns the time-out. */
int terminal_prepare(struct terminal *terminal, struct pollfd sources[TERMINAL_SOURCES]);
void terminal_serve(struct terminal *terminal, const struct pollfd sources[TERMINAL_SOURCES]);

void terminal_copy_size(const struct terminal *terminal);

/* Shows what the job has written, and gives the user's terminal its settings back. */
void terminal_release(struct terminal *terminal);
