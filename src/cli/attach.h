/* The client's end of a session (cell/session.h): it stands in for the command that runs there. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

struct outcome {
    bool known; /* false if the session was killed before it could tell */
    int wait_status;
    bool interrupted_at_terminal;
};

/* Starts the command and passes on terminal, streams and signals until it ends. */
MUST_CHECK int attach_run(int session, char *const *command, struct outcome *outcome);

/* Returns the command's exit status, or dies of the signal that it died of. */
int attach_mirror(const struct outcome *outcome);

/* Asks the agent for a session in a running job. Consumes `purpose`, which is logged. */
MUST_CHECK int attach_enter(const char *job, json_t *purpose, bool ptrace);

/* A command as one line for people, cut to a length that a job may carry. */
json_t *command_summary(const char *prefix, char *const *command);

/* The uid of whoever called sudo, if we are root through it. */
const char *sudo_user(void);
