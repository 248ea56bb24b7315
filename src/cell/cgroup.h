/*
 * A node's cgroups:
 *
 *     bulkhead-HASH/keepers            the warden and each cell's keeper
 *                  /gate
 *                  /cell-ID/{job,link}
 *
 * Whoever depends on a cgroup holds a lock on its folder. The kernel drops the lock however the
 * holder dies, so a free lock is proof that the cgroup is garbage.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define CELL_CGROUP_PREFIX "cell-"

/* $BULKHEAD_CGROUP, or else the root of the cgroup v2 tree. */
MUST_CHECK int cgroup_open_parent(void);

/* Makes the cgroup if need be, and locks it with flock's `lock`. */
MUST_CHECK int cgroup_claim(int parent, const char *name, int lock);

MUST_CHECK int cgroup_id(int cgroup, uint64_t *id);

/* Kills everything in and beneath a cgroup, and removes it. One that is absent is no failure. */
MUST_CHECK int cgroup_destroy(int parent, const char *name);

/* Destroys the cells that no keeper holds. */
void cgroup_sweep_cells(int node);
