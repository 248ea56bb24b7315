/*
 * What a command would have inherited had the user started it directly: arguments, environment,
 * umask, limits, priority, CPU affinity and ignored signals. The client captures it and a process
 * in the cell, with the user's rights and no more, applies it. Root never reads it.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

json_t *launch_capture(char *const *command);

/* Returns only on failure, with errno as execvp left it. `variables` are the cell's own. */
MUST_CHECK int launch_exec(const json_t *launch, const json_t *variables);

/* Pipes, plain files and the likes of /dev/null. A socket, folder or other device is a way out. */
bool launch_may_inherit(int fd);
