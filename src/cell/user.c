#include "cell/user.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "base/privilege.h"
#include "base/text.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

void user_release(struct user *user)
{
    free(MOVE(user->groups));
}

static int make_room_for_groups(struct user *user, size_t count)
{
    user->groups = calloc(count + 1, sizeof(gid_t));
    user->group_count = count;
    return user->groups ? 0 : fail_memory();
}

int user_of_peer(int socket, struct user *user)
{
    struct ucred peer;
    socklen_t size = 0;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
        (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE))
        return fail_errno("identifying the caller");
    *user = (struct user){.uid = peer.uid, .gid = peer.gid};
    TRY(make_room_for_groups(user, size / sizeof(gid_t)));
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, user->groups, &size) < 0)
        return fail_errno("reading the caller's groups");
    return 0;
}

int user_named(const char *name, struct user *user)
{
    const struct passwd *account = getpwnam(name);
    long number;
    int count = 0;

    if (!account && text_to_number(name, 0, UINT_MAX - 1, &number) == 0)
        account = getpwuid((uid_t)number);
    if (!account)
        return fail("there is no user \"%s\" on this node", name);
    *user = (struct user){.uid = account->pw_uid, .gid = account->pw_gid};
    getgrouplist(account->pw_name, user->gid, NULL, &count);
    TRY(make_room_for_groups(user, (size_t)count));
    if (getgrouplist(account->pw_name, user->gid, user->groups, &count) < 0)
        return fail("the groups of %s changed while they were read", name);
    user->group_count = (size_t)count;
    return 0;
}

const char *user_name(uid_t uid)
{
    static char number[16];
    const struct passwd *account = getpwuid(uid);

    snprintf(number, sizeof(number), "%u", uid);
    return account ? account->pw_name : number;
}

bool user_in_group(const struct user *user, gid_t group)
{
    for (size_t i = 0; i < user->group_count; i++) {
        if (user->groups[i] == group)
            return true;
    }
    return user->gid == group;
}

json_t *user_to_json(const struct user *user)
{
    OWNED(json_t) *groups = json_array();

    for (size_t i = 0; i < user->group_count; i++) {
        if (json_push(groups, json_integer(user->groups[i])) < 0)
            return NULL;
    }
    return json_pack("{s:I, s:I, s:O}", "uid", (json_int_t)user->uid, "gid", (json_int_t)user->gid,
                     "groups", groups);
}

int user_from_json(const json_t *description, struct user *user)
{
    json_int_t uid;
    json_int_t gid;
    json_t *groups;

    /* Strictly, since a missing number would mean root. */
    if (json_unpack((json_t *)description, "{s:I, s:I, s:o}", "uid", &uid, "gid", &gid, "groups",
                    &groups) < 0)
        return fail("the job's user is malformed");
    *user = (struct user){.uid = (uid_t)uid, .gid = (gid_t)gid};
    TRY(make_room_for_groups(user, json_array_size(groups)));
    for (size_t i = 0; i < user->group_count; i++)
        user->groups[i] = (gid_t)json_integer_value(json_array_get(groups, i));
    return 0;
}

int user_become(const struct user *user)
{
    uint64_t permitted = capabilities_permitted();

    TRY(capabilities_set(permitted, permitted));
    if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(user->group_count, user->groups) < 0 ||
        setresgid(user->gid, user->gid, user->gid) < 0 ||
        setresuid(user->uid, user->uid, user->uid) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno("becoming user %u", user->uid);
    return capabilities_set(permitted, permitted);
}
