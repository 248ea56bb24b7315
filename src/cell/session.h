/*
 * A session is the process in a cell that serves one client: `run`, `job exec` or `job forward`.
 * It has the job's rights and no others. The client talks to it directly, so the agent can come
 * and go meanwhile.
 *
 *     terminal              -> terminal, with the master of a new pseudo-terminal
 *     start, with files     -> stopped, any number of times, then exited
 *     signal
 *     dial                  -> dialled, with a socket connected to the job's port
 */
#pragma once

#include <jansson.h>

#define EXIT_BULKHEAD_FAILED 125

/* Returns the command's exit code. SIGCHLD must be blocked. */
int session_serve(int client, const json_t *variables);
