/* The plan of a job's file system: what is mounted where. view.c carries it out. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

/* Where two name one path, the later kind wins. */
enum layer_kind {
    LAYER_SCAFFOLD, /* stands in for the likes of autofs, to hold what is mounted inside */
    LAYER_READ_ONLY,
    LAYER_ETC,       /* read-only, beneath the files of etc_files.c */
    LAYER_THROWAWAY, /* writes land in memory */
    LAYER_TEMPORARY, /* empty and private */
    LAYER_WRITABLE,
    LAYER_DEV,
    LAYER_PROC,
    LAYER_SYS,
    LAYER_COVERED, /* a socket, or a host mount that cannot be shown */
    LAYER_HIDDEN,  /* bulkhead's state */
};

struct layer {
    struct layer *prev, *next;
    enum layer_kind kind;
    char *path;
    int source;    /* the host's file or folder, for the kinds that show one */
    bool optional; /* a host mount that nobody asked for by name */
};

struct layers {
    struct layer *first; /* parents before children */
    char *working_folder;
};

/*
 * Plans from {"cwd", "home", "writable", "hidden"} and the host's mounts. The caller has become
 * the job's user, so nothing is reached that the user could not reach.
 */
MUST_CHECK int layers_plan(const json_t *request, struct layers *layers);
void layers_release(struct layers *layers);
#define OWNED_LAYERS __attribute__((cleanup(layers_release))) struct layers

/* The deepest layer strictly above `path`, or NULL. */
const struct layer *layers_above(const struct layers *layers, const char *path);
