#include "cell/layers.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "cell/etc_files.h"
#include "cell/user.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <string.h>
#include <sys/stat.h>
#include <utlist.h>

static void layer_free(struct layers *layers, struct layer *layer)
{
    DL_DELETE(layers->first, layer);
    fd_close(&layer->source);
    free(layer->path);
    free(layer);
}

void layers_release(struct layers *layers)
{
    while (layers->first)
        layer_free(layers, layers->first);
    free(MOVE(layers->working_folder));
}

static struct layer *layer_at(const struct layers *layers, const char *path)
{
    struct layer *layer;

    DL_FOREACH(layers->first, layer) {
        if (text_equal(layer->path, path))
            break;
    }
    return layer;
}

const struct layer *layers_above(const struct layers *layers, const char *path)
{
    const struct layer *deepest = NULL;
    const struct layer *layer;

    DL_FOREACH(layers->first, layer) {
        if (path_within(path, layer->path) && !text_equal(path, layer->path))
            deepest = layer;
    }
    return deepest;
}

static int shorter_path_first(const struct layer *a, const struct layer *b)
{
    return (int)strlen(a->path) - (int)strlen(b->path);
}

/* Takes over `source`. */
static int add(struct layers *layers, enum layer_kind kind, const char *path, int source,
               bool optional)
{
    OWNED_FD owned = source;
    struct layer *rival = layer_at(layers, path);

    if (rival && rival->kind >= kind)
        return 0;
    if (rival)
        layer_free(layers, rival);
    OWNED_MEMORY struct layer *layer = calloc(1, sizeof(*layer));

    if (!layer || !(layer->path = strdup(path)))
        return fail_memory();
    layer->kind = kind;
    layer->source = fd_move(&owned);
    layer->optional = optional;
    struct layer *added = MOVE(layer);

    DL_INSERT_INORDER(layers->first, added, shorter_path_first);
    return 0;
}

/* Opens a path and gives the name that the kernel has for what was opened. */
static int resolve(const json_t *encoded, char canonical[PATH_MAX], struct stat *status)
{
    OWNED_MEMORY char *path = json_to_path(encoded);
    char link[FD_PATH_SIZE];

    if (!path)
        return -1;
    OWNED_FD fd = open(path, O_PATH | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : readlink(fd_path(fd, link), canonical, PATH_MAX - 1);
    struct stat named;

    if (length < 0 || fstat(fd, status) < 0)
        return fail_errno("%s", path);
    canonical[length] = '\0';
    /* Links under /proc lead to things that have no name here, or another thing's name. */
    if (canonical[0] != '/' || stat(canonical, &named) < 0 || named.st_dev != status->st_dev ||
        named.st_ino != status->st_ino)
        return fail("%s is not reachable by its own name", path);
    return fd_move(&fd);
}

static int check_may_show(const struct layers *layers, const char *path)
{
    const struct layer *layer = layer_at(layers, path);

    if (text_equal(path, "/") || text_equal(path, "/run"))
        return fail("%s cannot be made writable. Name a folder inside it", path);
    if (!layer)
        layer = layers_above(layers, path);
    if (layer && layer->kind == LAYER_HIDDEN)
        return fail("%s is part of bulkhead's own state", path);
    if (layer && layer->kind > LAYER_WRITABLE)
        return fail("%s belongs to the kernel", path);
    return 0;
}

static int add_writable(struct layers *layers, const json_t *encoded, bool is_working_folder)
{
    char path[PATH_MAX];
    struct stat status;
    OWNED_FD source = resolve(encoded, path, &status);

    TRY(source);
    if (is_working_folder && !(layers->working_folder = strdup(path)))
        return fail_memory();
    if (is_working_folder && text_equal(path, "/"))
        return 0;
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail("%s is neither a folder nor a plain file", path);
    TRY(check_may_show(layers, path));
    return add(layers, LAYER_WRITABLE, path, fd_move(&source), false);
}

static int add_home(struct layers *layers, const json_t *encoded)
{
    char path[PATH_MAX];
    struct stat status;
    OWNED_FD source = resolve(encoded, path, &status);

    /* The layer's top folder is the user's, so over someone else's it would lift their mode. */
    if (source < 0 || !S_ISDIR(status.st_mode) || status.st_uid != getuid() ||
        check_may_show(layers, path) < 0)
        return 0;
    const struct layer *above = layers_above(layers, path);

    if (above && above->kind == LAYER_WRITABLE)
        return 0;
    return add(layers, LAYER_THROWAWAY, path, fd_move(&source), true);
}

static bool is_kernel_interface(const char *type)
{
    static const char *const types[] = {
        "autofs", "binfmt_misc", "bpf",      "cgroup",     "cgroup2",    "configfs", "debugfs",
        "devpts", "devtmpfs",    "efivarfs", "fusectl",    "hugetlbfs",  "mqueue",   "nfsd",
        "nsfs",   "proc",        "pstore",   "rpc_pipefs", "securityfs", "sysfs",    "tracefs",
    };

    FOR_EACH(known, types) {
        if (text_equal(type, *known))
            return true;
    }
    return false;
}

static int add_host_mount(struct layers *layers, const struct mntent *mount)
{
    const char *path = mount->mnt_dir;
    const struct layer *above = layers_above(layers, path);
    const struct layer *rival = layer_at(layers, path);
    struct stat status;

    if (!above || (rival && rival->kind != LAYER_SCAFFOLD) ||
        (above->kind > LAYER_THROWAWAY && above->kind != LAYER_WRITABLE) ||
        (above->kind == LAYER_ETC && etc_files_replace(path)))
        return 0;
    OWNED_FD source = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);

    if (source < 0)
        return 0; /* the user cannot get there in the view either */
    if (fstat(source, &status) < 0 || (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)))
        return add(layers, LAYER_COVERED, path, -1, true);
    if (is_kernel_interface(mount->mnt_type))
        return S_ISDIR(status.st_mode) ? add(layers, LAYER_SCAFFOLD, path, fd_move(&source), true)
                                       : 0;
    return add(layers, above->kind == LAYER_WRITABLE ? LAYER_WRITABLE : LAYER_READ_ONLY, path,
               fd_move(&source), true);
}

static int add_host_mounts(struct layers *layers)
{
    OWNED(FILE) *table = fopen("/proc/self/mounts", "re");

    if (!table)
        return fail_errno("reading the host's mounts");
    for (const struct mntent *mount; (mount = getmntent(table));)
        TRY(add_host_mount(layers, mount));
    return 0;
}

/* An overlay disarms the sockets in it. A writable folder is the real one, and does not. */
static int hide_listening_sockets(struct layers *layers)
{
    OWNED(FILE) *table = fopen("/proc/self/net/unix", "re");
    char line[512];

    if (!table)
        return fail_errno("reading the host's Unix sockets");
    while (fgets(line, sizeof(line), table)) {
        int path_at = 0;

        *strchrnul(line, '\n') = '\0';
        sscanf(line, "%*s %*s %*s %*s %*s %*s %*s %n", &path_at);
        /* The name is whatever its owner bound, links and all, and anyone can add one. */
        OWNED_MEMORY char *path = line[path_at] == '/' ? realpath(line + path_at, NULL) : NULL;
        const struct layer *above = path ? layers_above(layers, path) : NULL;
        struct stat status;

        if (above && above->kind == LAYER_WRITABLE && lstat(path, &status) == 0 &&
            S_ISSOCK(status.st_mode))
            TRY(add(layers, LAYER_COVERED, path, -1, true));
    }
    return 0;
}

static int add_fixed(struct layers *layers, const json_t *hidden)
{
    static const struct {
        const char *path;
        enum layer_kind kind;
    } fixed[] = {
        {"/", LAYER_READ_ONLY},    {"/etc", LAYER_ETC},           {"/dev", LAYER_DEV},
        {"/proc", LAYER_PROC},     {"/sys", LAYER_SYS},           {"/tmp", LAYER_TEMPORARY},
        {"/run", LAYER_TEMPORARY}, {"/dev/shm", LAYER_TEMPORARY},
    };

    FOR_EACH(entry, fixed) {
        int source = entry->kind <= LAYER_ETC ? open(entry->path, O_PATH | O_CLOEXEC) : -1;

        TRY(add(layers, entry->kind, entry->path, source, false));
    }
    for (size_t i = 0; i < json_array_size(hidden); i++) {
        char path[PATH_MAX];
        struct stat status;
        OWNED_FD reachable = resolve(json_array_get(hidden, i), path, &status);

        if (reachable >= 0)
            TRY(add(layers, LAYER_HIDDEN, path, -1, false));
    }
    return 0;
}

int layers_plan(const json_t *request, struct layers *layers)
{
    const json_t *writable = json_object_get(request, "writable");

    TRY(add_fixed(layers, json_object_get(request, "hidden")));
    if (add_writable(layers, json_object_get(request, "cwd"), true) < 0)
        return fail_while("opening the working folder as %s", user_name(getuid()));
    for (size_t i = 0; i < json_array_size(writable); i++) {
        if (add_writable(layers, json_array_get(writable, i), false) < 0)
            return fail_while("opening a --writable path as %s", user_name(getuid()));
    }
    TRY(add_home(layers, json_object_get(request, "home")));
    TRY(add_host_mounts(layers));
    return hide_listening_sockets(layers);
}
