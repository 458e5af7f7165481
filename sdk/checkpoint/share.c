/* Runs from one base share the bytes of their frozen weights: by a reflink, or else a hard link.
 * Each run has the file under its own name, so there is no store that could outlive the runs. The
 * user's cache has only symbolic links, which say where the runs' files are. */
#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

enum {
    WRITE_BITS = S_IWUSR | S_IWGRP | S_IWOTH,
    /* Another run's write is awaited for as long as a slow disk would need. */
    SLOW_BYTES_PER_SECOND = 100 << 20,
    LEAST_WAIT_SECONDS = 5,
    TRIES_PER_SECOND = 50
};

static const char *name_in(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* ---- Sharing one file */

static bool keep_if_good(const char *path)
{
    bool good = frozen_is_good(path);
    if (!good)
        unlink(path);
    return good;
}

static bool has_access_list(int file)
{
    return fgetxattr(file, "system.posix_acl_access", NULL, 0) > 0;
}

/* Hard links have one mode and group, which must be those that a new file would have here. */
static bool has_same_readers(int a, int b)
{
    struct stat x, y;
    return fstat(a, &x) == 0 && fstat(b, &y) == 0 && x.st_gid == y.st_gid &&
           ((x.st_mode ^ y.st_mode) & ~(mode_t)WRITE_BITS) == 0 && !has_access_list(a) &&
           !has_access_list(b);
}

/* The link is never made under a draft's name, as opening a draft empties the file that is there.
 * It becomes read-only, so that writing over one run's file cannot reach the others. */
static bool link_to(int twin, mode_t mode, const char *path)
{
    if (linkat(AT_FDCWD, th_path_of("/proc/self/fd/%d", twin).text, AT_FDCWD, path,
               AT_SYMLINK_FOLLOW) != 0 ||
        !keep_if_good(path))
        return false;
    if (fchmod(twin, mode & ACCESSPERMS & ~(mode_t)WRITE_BITS) == 0)
        return true;
    unlink(path);
    return false;
}

/* Only this user's own files are taken: another user could change theirs afterwards. */
static bool share_open(int twin, const char *path)
{
    struct stat about;
    th_draft draft;
    if (fstat(twin, &about) != 0 || !S_ISREG(about.st_mode) || about.st_uid != geteuid() ||
        th_draft_open(&draft, path, &(th_error){0}) != TH_OK)
        return false;
    if (ioctl(fileno(draft.stream), FICLONE, twin) == 0)
        return th_draft_commit(&draft, &(th_error){0}) == TH_OK && keep_if_good(path);
    bool may_link = has_same_readers(twin, fileno(draft.stream));
    th_draft_discard(&draft);
    return may_link && link_to(twin, about.st_mode, path);
}

static bool share(const char *other, const char *path)
{
    int twin = open(other, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (twin < 0)
        return false;
    bool shared = share_open(twin, path);
    close(twin);
    return shared;
}

/* ---- Finding the others. A failure here costs only a copy. */

/* Empty if there can be none. */
static th_path index_folder(void)
{
    th_path folder = th_cache_folder("frozen"), parent = folder;
    if (folder.text[0] && th_make_folder(dirname(parent.text), &(th_error){0}) == TH_OK &&
        (mkdir(folder.text, S_IRWXU) == 0 || errno == EEXIST))
        return folder;
    return (th_path){""};
}

/* Also drops the entries of runs that are gone. */
static bool share_with_indexed(const char *path)
{
    th_arena arena = {0};
    th_path index = index_folder();
    const char **names;
    int count;
    bool shared = false;
    if (th_list_folder(&arena, index.text, &names, &count, &(th_error){0}) != TH_OK)
        count = 0;
    for (int i = 0; i < count; i++) {
        th_path entry = th_path_of("%s/%s", index.text, names[i]), other = {""};
        if (readlink(entry.text, other.text, sizeof other.text - 1) < 0)
            continue;
        if (!th_path_exists(other.text))
            unlink(entry.text);
        else if (!shared && strcmp(name_in(other.text), name_in(path)) == 0)
            shared = share(other.text, path);
    }
    th_arena_free(&arena);
    return shared;
}

/* The runs beside this one are found even if the cache has been emptied. */
static bool share_with_siblings(const char *path)
{
    th_arena arena = {0};
    th_path parent = th_path_of("%.*s..", (int)(name_in(path) - path), path);
    const char **names;
    int count;
    bool shared = false;
    if (th_list_folder(&arena, parent.text, &names, &count, &(th_error){0}) != TH_OK)
        count = 0;
    for (int i = 0; i < count && !shared; i++)
        shared = share(th_path_of("%s/%s/%s", parent.text, names[i], name_in(path)).text, path);
    th_arena_free(&arena);
    return shared;
}

bool frozen_share(const char *path)
{
    return !th_path_exists(path) && (share_with_indexed(path) || share_with_siblings(path));
}

void frozen_offer(const char *path)
{
    th_path index = index_folder(), real;
    if (!index.text[0] || !realpath(path, real.text))
        return;
    th_text name = th_checksum_text(XXH3_64bits(real.text, strlen(real.text)));
    if (symlink(real.text, th_path_of("%s/%s", index.text, name.text).text) != 0)
        return; /* it is there already, or cannot be */
}

int frozen_take_turn(const char *path, int64_t bytes)
{
    th_path index = index_folder();
    if (!index.text[0])
        return -1;
    int lock = open(th_path_of("%s/.lock", index.text).text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    /* Each content has its own byte of the file. */
    struct flock range = {.l_type = F_WRLCK,
                          .l_start = (uint32_t)XXH3_64bits(name_in(path), strlen(name_in(path))),
                          .l_len = 1};
    int64_t tries = (LEAST_WAIT_SECONDS + bytes / SLOW_BYTES_PER_SECOND) * TRIES_PER_SECOND;
    while (lock >= 0 && fcntl(lock, F_OFD_SETLK, &range) != 0 && errno == EAGAIN && tries-- > 0)
        nanosleep(&(struct timespec){0, 1000000000 / TRIES_PER_SECOND}, NULL);
    return lock;
}
