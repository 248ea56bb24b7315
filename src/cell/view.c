#include "cell/view.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/privilege.h"
#include "cell/layers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <utlist.h>

/* The view is put together on a tmpfs here, once every host path that it needs is held open. */
#define STAGE "/tmp"

#define SAFE (MS_NOSUID | MS_NODEV)
#define MOUNT_ONLY CAPABILITY(CAP_SYS_ADMIN)
#define COPY_UP                                                                      \
    (CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_FOWNER) | \
     CAPABILITY(CAP_MKNOD))

static int use_capabilities(uint64_t effective)
{
    return capabilities_set(effective, capabilities_permitted());
}

/* Follows no link and never leaves the view, whatever the user has changed meanwhile. */
static int open_in_view(const char *path)
{
    OWNED_FD root = open(STAGE "/root", O_PATH | O_CLOEXEC);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS};
    long fd;

    /* EAGAIN means that something was mounted or renamed, anywhere on the host. */
    while ((fd = syscall(SYS_openat2, root, path, &how, sizeof(how))) < 0 && errno == EAGAIN)
        continue;
    return fd < 0 ? fail_errno("finding it in the job's view") : (int)fd;
}

static bool is_folder(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
}

/* Inside a private tmpfs the place to mount on has to be made. Nobody else can write there yet. */
static int make_mount_point(const struct layer *layer, const struct layer *above)
{
    OWNED_MEMORY char *steps = strdup(layer->path + strlen(above->path) + 1);
    OWNED_FD folder = open_in_view(above->path);

    if (!steps)
        return fail_memory();
    for (char *rest = steps; rest;) {
        const char *name = strsep(&rest, "/");

        if (!rest && !is_folder(layer->source))
            return mknodat(folder, name, S_IFREG | 0644, 0) < 0
                       ? fail_errno("making a place for it")
                       : 0;
        OWNED_FD parent = folder;

        folder = folder_ensure(parent, name, 0755);
        TRY(folder);
    }
    return 0;
}

static int mount_at(int target, const char *type, unsigned long flags, const char *options)
{
    char path[FD_PATH_SIZE];

    if (mount(type, fd_path(target, path), type, flags, options) < 0)
        return fail_errno("mounting %s", type);
    return 0;
}

static int bind_at(int target, int source, const char *name, uint64_t attributes)
{
    OWNED_FD copy = open_tree(source, name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    struct mount_attr change = {.attr_set = attributes | MOUNT_ATTR_NOSUID};

    if (copy < 0 || mount_setattr(copy, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0 ||
        move_mount(copy, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return fail_errno("binding");
    return 0;
}

static int bind_read_only(int target, int source, const char *name)
{
    return bind_at(target, source, name, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV);
}

/*
 * A read-only mount stops neither connect() to a socket file nor writes to a FIFO. An overlay has
 * inodes of its own, which no daemon listens on. It reads its source with the rights of whoever
 * mounted it, so that is the user, which is also what a root-squashed NFS server wants.
 */
static int show_read_only(const struct layer *layer, int target)
{
    char source[FD_PATH_SIZE];
    char options[128];
    struct statfs status;

    /* Overlays refuse FAT, which can hold no socket or FIFO anyway. */
    if (!is_folder(layer->source) ||
        (fstatfs(layer->source, &status) == 0 &&
         (status.f_type == MSDOS_SUPER_MAGIC || status.f_type == EXFAT_SUPER_MAGIC)))
        return bind_read_only(target, layer->source, "");
    snprintf(options, sizeof(options),
             layer->kind == LAYER_ETC ? "lowerdir=" STAGE "/etc:%s" : "lowerdir=%s:" STAGE "/empty",
             fd_path(layer->source, source));
    return mount_at(target, "overlay", SAFE | MS_RDONLY, options);
}

static int show_throwaway(const struct layer *layer, int target, struct view *view)
{
    char source[FD_PATH_SIZE];
    char options[128];

    snprintf(options, sizeof(options),
             "lowerdir=%s,upperdir=" STAGE "/home,workdir=" STAGE "/work,redirect_dir=on",
             fd_path(layer->source, source));
    TRY(use_capabilities(MOUNT_ONLY | (COPY_UP & capabilities_permitted())));
    TRY(mount_at(target, "overlay", SAFE, options));
    view->home = strdup(layer->path);
    view->home_changes = open(STAGE "/home", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return view->home && view->home_changes >= 0 ? 0 : fail_errno("watching the layer");
}

static int show_dev(int target)
{
    TRY(bind_at(target, AT_FDCWD, STAGE "/dev", MOUNT_ATTR_RDONLY));
    OWNED_FD terminals = open_in_view("/dev/pts");
    OWNED_FD queues = open_in_view("/dev/mqueue");

    TRY(mount_at(terminals, "devpts", MS_NOSUID | MS_NOEXEC,
                 "newinstance,ptmxmode=0666,mode=0600"));
    return mount_at(queues, "mqueue", SAFE | MS_NOEXEC, NULL);
}

/* Many files in /proc obey uid 0 with no capability, so a job of root's may write only its own. */
static int show_proc(int target)
{
    TRY(mount_at(target, "proc", SAFE | MS_NOEXEC, NULL));
    if (getuid() != 0)
        return 0;
    OWNED_FD proc = open_in_view("/proc");
    OWNED(DIR) *listing = folder_list(proc);

    if (!listing)
        return -1;
    for (const struct dirent *entry; (entry = folder_next(listing));) {
        if (entry->d_type == DT_LNK || text_equal(entry->d_name, "1"))
            continue;
        OWNED_FD file = openat(proc, entry->d_name, O_PATH | O_CLOEXEC);

        TRY(bind_read_only(file, file, ""));
    }
    return 0;
}

static int cover(const char *path)
{
    OWNED_FD target = open_in_view(path);

    if (target < 0) /* what the job cannot get to needs no cover */
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES ? 0 : -1;
    return bind_read_only(target, AT_FDCWD, is_folder(target) ? STAGE "/empty" : STAGE "/blank");
}

static int show(const struct layers *layers, const struct layer *layer, struct view *view)
{
    const struct layer *above = layers_above(layers, layer->path);

    if (layer->kind >= LAYER_COVERED)
        return cover(layer->path);
    if (above && (above->kind == LAYER_TEMPORARY || above->kind == LAYER_SCAFFOLD))
        TRY(make_mount_point(layer, above));
    OWNED_FD target = open_in_view(layer->path);

    TRY(target);
    switch (layer->kind) {
    case LAYER_SCAFFOLD:
        return mount_at(target, "tmpfs", SAFE, "mode=0755");
    case LAYER_READ_ONLY:
    case LAYER_ETC:
        return show_read_only(layer, target);
    case LAYER_THROWAWAY:
        return show_throwaway(layer, target, view);
    case LAYER_TEMPORARY:
        return mount_at(target, "tmpfs", SAFE, "mode=1777");
    case LAYER_WRITABLE:
        return bind_at(target, layer->source, "", MOUNT_ATTR_NODEV);
    case LAYER_DEV:
        return show_dev(target);
    case LAYER_PROC:
        return show_proc(target);
    case LAYER_SYS:
        return mount_at(target, "sysfs", SAFE | MS_NOEXEC | MS_RDONLY, NULL);
    case LAYER_COVERED:
    case LAYER_HIDDEN:
        break;
    }
    return fail("unknown layer");
}

static int notice(struct view *view, const char *path, const char *what)
{
    OWNED_MEMORY char *text = text_format("%s %s", path, what);

    return text ? json_push(view->notices, json_printable(text)) : -1;
}

static int show_all(const struct layers *layers, struct view *view)
{
    const struct layer *layer;

    DL_FOREACH(layers->first, layer) {
        TRY(use_capabilities(MOUNT_ONLY));
        if (show(layers, layer, view) < 0) {
            if (!layer->optional || layer->source < 0)
                return fail_while("preparing %s for the job", layer->path);
            error_prefix("is left out of the job's view");
            TRY(notice(view, layer->path, error_message()));
            /* Otherwise what the host has mounted over would show. */
            if (layer->kind != LAYER_THROWAWAY)
                TRY(cover(layer->path));
        }
        if (layer->kind == LAYER_WRITABLE &&
            (text_equal(layer->path, "/tmp") || text_equal(layer->path, "/dev/shm")))
            TRY(notice(view, layer->path,
                       "is the working folder or --writable, so the job shares the host's"));
    }
    return 0;
}

static int seal_scaffolds(const struct layers *layers)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    const struct layer *layer;

    DL_FOREACH(layers->first, layer) {
        OWNED_FD scaffold = layer->kind == LAYER_SCAFFOLD ? open_in_view(layer->path) : -1;

        if (scaffold >= 0 &&
            mount_setattr(scaffold, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
            return fail_errno("making %s read-only", layer->path);
    }
    return 0;
}

static int stage_dev(void)
{
    static const struct {
        const char *name;
        unsigned major, minor;
    } devices[] = {{"null", 1, 3},   {"zero", 1, 5},    {"full", 1, 7},
                   {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0}};
    static const char *const links[][2] = {
        {"fd", "/proc/self/fd"}, {"stdin", "fd/0"},    {"stdout", "fd/1"},
        {"stderr", "fd/2"},      {"ptmx", "pts/ptmx"},
    };
    OWNED_FD dev = folder_ensure(AT_FDCWD, STAGE "/dev", 0755);
    int failed =
        mkdirat(dev, "pts", 0755) | mkdirat(dev, "shm", 0755) | mkdirat(dev, "mqueue", 0755);

    FOR_EACH(device, devices)
        failed |= mknodat(dev, device->name, S_IFCHR | 0666, makedev(device->major, device->minor));
    FOR_EACH(link, links)
        failed |= symlinkat((*link)[1], dev, (*link)[0]);
    return failed ? fail_errno("making the job's /dev") : 0;
}

static int stage(const struct user *user, struct view *view)
{
    if (mount("tmpfs", STAGE, "tmpfs", MS_NOSUID, "mode=0755") < 0 ||
        mkdir(STAGE "/root", 0755) < 0 || mkdir(STAGE "/empty", 0555) < 0 ||
        mknod(STAGE "/blank", S_IFREG, 0) < 0 || mkdir(STAGE "/work", 0700) < 0 ||
        mkdir(STAGE "/home", 0700) < 0 || chown(STAGE "/home", user->uid, user->gid) < 0)
        return fail_errno("staging the job's file system");
    OWNED_FD etc = folder_ensure(AT_FDCWD, STAGE "/etc", 0755);

    TRY(etc);
    TRY(etc_files_write(etc, user, &view->etc));
    return stage_dev();
}

int view_enter(const json_t *request, const struct user *user, struct view *view)
{
    static const struct user root = {0};
    OWNED_LAYERS layers = {0};

    *view = (struct view){.home_changes = -1, .notices = json_array()};
    umask(0);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail_errno("detaching from the host's mounts");
    TRY(user_become(user));
    TRY(use_capabilities(0));
    TRY(layers_plan(request, &layers));

    TRY(user_become(&root));
    TRY(stage(user, view));

    TRY(user_become(user));
    TRY(show_all(&layers, view));
    TRY(seal_scaffolds(&layers));
    if (chdir(STAGE "/root") < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
        umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno("entering the job's file system");
    view->working_folder = MOVE(layers.working_folder);
    return user_become(&root);
}
