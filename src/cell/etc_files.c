#include "cell/etc_files.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>

bool etc_files_replace(const char *path)
{
    static const char *const ours[] = {"/etc/passwd", "/etc/group", "/etc/hosts",
                                       "/etc/resolv.conf", "/etc/nsswitch.conf"};

    FOR_EACH(file, ours) {
        if (text_equal(path, *file))
            return true;
    }
    return false;
}

static FILE *create(int folder, const char *name)
{
    OWNED_FD fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");

    if (file)
        fd_move(&fd);
    else
        error_set_errno("making the job's /etc/%s", name);
    return file;
}

static int flush(FILE *file)
{
    return fflush(file) || ferror(file) ? fail_errno("writing the job's /etc") : 0;
}

static int write_fixed(int folder, const char *name, const char *text)
{
    OWNED(FILE) *file = create(folder, name);

    if (!file)
        return -1;
    fputs(text, file);
    return flush(file);
}

/* The host's file, and the job's user if it comes from a directory service. */
static int write_passwd(int folder, const struct user *user)
{
    OWNED(FILE) *host = fopen("/etc/passwd", "re");
    OWNED(FILE) *file = create(folder, "passwd");
    const struct passwd *account;
    bool listed = false;

    if (!file)
        return -1;
    while (host && (account = fgetpwent(host))) {
        listed |= account->pw_uid == user->uid;
        putpwent(account, file);
    }
    if (!listed && (account = getpwuid(user->uid))) {
        struct passwd public = *account;

        public.pw_passwd = "x"; /* some services show root the hash */
        putpwent(&public, file);
    }
    return flush(file);
}

static int write_group(int folder, const struct user *user)
{
    OWNED(FILE) *host = fopen("/etc/group", "re");
    OWNED(FILE) *file = create(folder, "group");
    OWNED_MEMORY bool *listed = calloc(user->group_count + 1, sizeof(bool));
    const struct group *group;

    if (!file || !listed)
        return file ? fail_memory() : -1;
    while (host && (group = fgetgrent(host))) {
        for (size_t i = 0; i <= user->group_count; i++)
            listed[i] |= group->gr_gid == (i < user->group_count ? user->groups[i] : user->gid);
        putgrent(group, file);
    }
    for (size_t i = 0; i <= user->group_count; i++) {
        if (!listed[i] && (group = getgrgid(i < user->group_count ? user->groups[i] : user->gid))) {
            struct group public = *group;

            public.gr_passwd = "x";
            putgrent(&public, file);
        }
    }
    return flush(file);
}

int etc_files_write(int folder, const struct user *user, struct etc_files *files)
{
    TRY(write_passwd(folder, user));
    TRY(write_group(folder, user));
    TRY(write_fixed(folder, "nsswitch.conf",
                    "passwd: files\ngroup: files\nhosts: files\nnetworks: files\n"
                    "protocols: files\nservices: files\n"));
    /* For resolvers that ignore nsswitch.conf: their query is refused at once. */
    TRY(write_fixed(folder, "resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n"));
    files->hosts = create(folder, "hosts");
    files->host_hosts = fopen("/etc/hosts", "re");
    return files->hosts ? 0 : -1;
}

/* Sites name a node's other NICs in /etc/hosts, and scripts use those names. */
static void copy_lines_about_members(struct etc_files *files, const struct members *members)
{
    OWNED_MEMORY char *line = NULL;
    size_t capacity = 0;

    while (files->host_hosts && getline(&line, &capacity, files->host_hosts) > 0) {
        char first[64];
        struct in6_addr address;

        line[strcspn(line, "\r\n")] = '\0';
        if (sscanf(line, "%63s", first) == 1 && address_parse(first, &address) == 0 &&
            members_at(members, &address))
            fprintf(files->hosts, "%s\n", line);
    }
}

static void write_member(FILE *hosts, const struct member *member, const char *prefix)
{
    char address[ADDRESS_TEXT_SIZE] = "127.0.0.1";

    if (member->address_count)
        address_text(&member->addresses[0], address);
    if (!*prefix || strchr(address, '.'))
        fprintf(hosts, "%s%s %s %.*s %s\n", prefix, address, member->hostname,
                (int)strcspn(member->hostname, "."), member->hostname, member->node);
}

int etc_files_add_members(struct etc_files *files, const struct members *members)
{
    fputs("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n", files->hosts);
    /* This node first: should two share a host name, each must find itself under it. */
    write_member(files->hosts, members->self, "");
    for (size_t i = 0; i < members->count; i++) {
        if (&members->all[i] != members->self)
            write_member(files->hosts, &members->all[i], "");
    }
    copy_lines_about_members(files, members);
    /* PyTorch looks up its peers in this form, and warns for each that has no name. */
    for (size_t i = 0; i < members->count; i++)
        write_member(files->hosts, &members->all[i], "::ffff:");

    if (files->host_hosts)
        fclose(MOVE(files->host_hosts));
    OWNED(FILE) *hosts = MOVE(files->hosts);

    return flush(hosts);
}
