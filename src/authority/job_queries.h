/* `job list`, `job show` and `job stop`. */
#pragma once

#include "authority/authority.h"

/* Which jobs the asker may see and stop. */
struct job_scope {
    const char *node; /* only jobs with a part there; NULL for all */
    const char *user;
    bool any_owner;
};

json_t *job_queries_answer(const struct authority *authority, const struct job_scope *scope,
                           const json_t *request);
