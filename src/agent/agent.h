/* The agent: a node's root daemon. It checks requests, starts keepers and speaks for the node. */
#pragma once

#include "agent/membership.h"

#define AGENT_SOCKET "agent.sock"
#define AGENT_FOLDER "agent"
#define DEFAULT_STATE_FOLDER "/var/lib/bulkhead"

struct agent_options {
    const char *state_folder;
    const char *token;
    const char *engine;
    long key_records;
    long gate_port;
    /* For a node in no cluster: makes a stream to an authority in this process. */
    int (*connect_locally)(const char *node);
    /* Set when the agent serves root alone, and only for as long as it has work. */
    void (*on_idle)(void);
};

struct agent {
    struct agent_options options;
    char *state_path;
    int state, folder, lock;
    int parent_cgroup, node_cgroup, keepers_cgroup;
    char cgroup_name[NAME_SIZE];
    struct membership membership;
    uint16_t gate_port;
};

/* Starts serving on the event loop. A process has one agent. */
MUST_CHECK int agent_start(const struct agent_options *options);

/*
 * Jobs run on. If there are none, this waits until the node's cgroup and helpers have gone. It
 * leaves error_message() as it was.
 */
void agent_stop(void);

bool agent_is_idle(void);

/* Tells the owner of an embedded agent if nothing is left to do. */
void agent_note_change(void);
