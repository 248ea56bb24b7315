/* Builds the file system that a job sees, and makes it the caller's root. */
#pragma once

#include "cell/etc_files.h"

struct view {
    struct etc_files etc;
    char *working_folder;
    char *home;       /* NULL without a throwaway layer */
    int home_changes; /* what the job has written into that layer */
    json_t *notices;  /* things the user should hear about */
};

/* The caller is root in new mount, PID and IPC namespaces, and is root again afterwards. */
MUST_CHECK int view_enter(const json_t *request, const struct user *user, struct view *view);
