/* The limits on what a job may be called and carry. Agent and authority each hold to them. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define DEFAULT_NAMESPACE "default"

#define JOB_MAX_LABELS_SIZE 4096
#define JOB_MAX_LABEL_SIZE 253
#define JOB_MAX_COMMAND_SIZE 4096
#define JOB_MAX_WAIT_SECONDS (7L * 24 * 3600)

/* Checks {"name", "namespace", "owner", "labels", "nodes", "command", "wait"}, as sent by `node`.
 */
MUST_CHECK int job_request_check(const json_t *request, const char *node);
