#include "cell/discarded.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"

#include <fcntl.h>

#define MOST_NAMED 20
#define DEEPEST 32

struct tally {
    json_t *names;
    size_t count;
};

static bool is_cache(const char *name)
{
    static const char *const caches[] = {".cache", ".triton", ".nv", ".cupy", "__pycache__"};

    FOR_EACH(cache, caches) {
        if (text_equal(name, *cache))
            return true;
    }
    return false;
}

static int walk(int folder, const char *path, int depth, struct tally *tally)
{
    OWNED(DIR) *listing = folder_list(folder);

    for (const struct dirent *entry; (entry = folder_next(listing));) {
        if (is_cache(entry->d_name))
            continue;
        OWNED_MEMORY char *name = text_format("%s/%s", path, entry->d_name);
        OWNED_FD inner = entry->d_type == DT_DIR && depth < DEEPEST
                             ? openat(folder, entry->d_name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)
                             : -1;

        if (!name)
            return -1;
        if (inner >= 0)
            TRY(walk(inner, name, depth + 1, tally));
        else if (tally->count++ < MOST_NAMED)
            TRY(json_push(tally->names, json_printable(name)));
    }
    return 0;
}

int discarded_describe(struct view *view)
{
    OWNED(json_t) *names = json_array();
    struct tally tally = {.names = names};

    if (view->home)
        TRY(walk(view->home_changes, view->home, 0, &tally));
    for (size_t i = 0; i < json_array_size(names); i++)
        TRY(json_push(view->notices,
                      json_sprintf("discarded the change to %s", json_text_at(names, i))));
    if (tally.count > MOST_NAMED)
        TRY(json_push(view->notices, json_sprintf("discarded %zu more", tally.count - MOST_NAMED)));
    if (tally.count)
        TRY(json_push(view->notices,
                      json_string("a job's home folder is a throwaway layer. Save results in the "
                                  "working folder, or name their folder with --writable")));
    return 0;
}
