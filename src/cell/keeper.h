/*
 * The keeper: the root process that owns one cell from its first cgroup to its removal. It lives
 * outside the agent's cgroup, so a job runs on and is cleaned up whatever happens to the agent.
 * A new agent finds it by its socket and is told all that the last one knew.
 */
#pragma once

/* Folders in the agent's own. */
#define KEEPER_SOCKETS "cells"
#define KEEPER_ENDINGS "ended" /* symbolic links from a job's id to its exit code */

#define CELL_ID_SIZE 17

/* The descriptors that come with "setup". */
enum keeper_fd {
    KEEPER_FD_CLIENT,
    KEEPER_FD_NODE_CGROUP,
    KEEPER_FD_AGENT_FOLDER,
    KEEPER_FD_COUNT,
};

int keeper_main(void);
