/* Paths, folders and drafts. */
#include "draft.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <trainhost/files.h>
#include <unistd.h>

th_path th_path_of(const char *format, ...)
{
    th_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

bool th_path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool th_is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool th_is_same_file(int open_file, const char *path)
{
    struct stat a, b;
    return fstat(open_file, &a) == 0 && stat(path, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

th_status th_fail_errno(th_error *error, th_status status, const char *path, const char *action)
{
    return th_fail(error, errno == ENOMEM ? TH_FAILED : status, "%s: cannot %s: %s", path, action,
                   strerror(errno));
}

th_path th_cache_folder(const char *name)
{
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && *caches)
        return th_path_of("%s/trainhost/%s", caches, name);
    return home && *home ? th_path_of("%s/.cache/trainhost/%s", home, name) : (th_path){""};
}

th_status th_make_folder(const char *path, th_error *error)
{
    th_path part = th_path_of("%s/", path);
    for (char *slash = strchr(part.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(part.text, 0777) != 0) {
            int cause = errno == EEXIST ? ENOTDIR : errno;
            if (!th_is_folder(part.text)) {
                errno = cause;
                return th_fail_errno(error, TH_FAILED, part.text, "create the folder");
            }
        }
        *slash = '/';
    }
    return TH_OK;
}

th_status th_make_dated_folder(const char *parent, th_path *folder, th_error *error)
{
    TH_TRY(th_make_folder(parent, error));
    time_t now = time(NULL);
    struct tm local;
    char date[32];
    strftime(date, sizeof date, "%Y%m%d_%H%M%S", localtime_r(&now, &local));
    *folder = th_path_of("%s/%s", parent, date);
    for (int number = 2; mkdir(folder->text, 0777) != 0; number++) {
        if (errno != EEXIST)
            return th_fail_errno(error, TH_FAILED, folder->text, "create the folder");
        *folder = th_path_of("%s/%s_%d", parent, date, number);
    }
    return TH_OK;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

th_status th_list_folder(th_arena *arena, const char *path, const char ***names, int *count,
                         th_error *error)
{
    *names = NULL;
    *count = 0;
    DIR *folder = opendir(path);
    if (!folder)
        return th_fail_errno(error, errno == ENOENT ? TH_NOT_FOUND : TH_BAD_INPUT, path,
                             "list the folder");
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        const char **grown = th_arena_grow(arena, *names, *count, sizeof *grown);
        if (!grown)
            break;
        *names = grown;
        grown[(*count)++] = th_arena_printf(arena, "%s", entry->d_name);
    }
    closedir(folder);
    if (arena->failed)
        return th_out_of_memory(error);
    if (*names)
        qsort(*names, (size_t)*count, sizeof **names, by_name);
    return TH_OK;
}

th_status th_read_at(int file, const char *path, void *data, int64_t bytes, int64_t offset,
                     th_error *error)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(file, (char *)data + done, (size_t)(bytes - done), offset + done);
        if (got == 0)
            return th_fail(error, TH_FAILED, "%s: became shorter while it was in use", path);
        if (got < 0 && errno != EINTR)
            return th_fail_errno(error, TH_FAILED, path, "read");
        done += got > 0 ? got : 0;
    }
    return TH_OK;
}

th_status th_read_file(th_arena *arena, const char *path, const char **text, int64_t *bytes,
                       th_error *error)
{
    enum { MOST_BYTES = 256 << 20 };
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block */
    if (file < 0)
        return th_fail_errno(error, errno == ENOENT ? TH_NOT_FOUND : TH_BAD_INPUT, path, "open");
    struct stat about;
    char *data = NULL;
    th_status status = TH_OK;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode))
        status = th_fail(error, TH_BAD_INPUT, "%s: is not a file", path);
    else if (about.st_size > MOST_BYTES)
        status = th_fail(error, TH_BAD_INPUT,
                         "%s: is over %d MiB, which no file of its kind is; check the path", path,
                         MOST_BYTES >> 20);
    else if (!(data = th_arena_alloc(arena, (size_t)about.st_size + 1)))
        status = th_out_of_memory(error);
    else
        status = th_read_at(file, path, data, *bytes = about.st_size, 0, error);
    close(file);
    *text = data;
    return status;
}

th_path draft_temporary_path(const th_draft *draft)
{
    return th_path_of("%s.tmp", draft->path.text);
}

/* Another process may be drafting the same file. Once its lock is ours, its temporary file may have
 * become the real one, and then we start again. */
static int open_exclusively(const char *path, mode_t mode)
{
    for (;;) {
        int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, mode);
        if (file < 0 || flock(file, LOCK_EX) != 0 || th_is_same_file(file, path))
            return file;
        close(file);
    }
}

/* A temporary file that was left behind is replaced, since others may have it open. The new one
 * stands whatever its mode: some file systems give all files the same. */
static int open_privately(const char *path)
{
    struct stat about;
    int file = open_exclusively(path, 0600);
    if (file < 0 ||
        (fstat(file, &about) == 0 && about.st_uid == geteuid() && !(about.st_mode & 0077)))
        return file;
    bool removed = unlink(path) == 0;
    close(file);
    return removed ? open_exclusively(path, 0600) : -1;
}

static th_status open_draft(th_draft *draft, const char *path, bool is_private, th_error *error)
{
    draft->path = th_path_of("%s", path);
    th_path temporary = draft_temporary_path(draft);
    int file = is_private ? open_privately(temporary.text) : open_exclusively(temporary.text, 0666);
    draft->stream = file >= 0 && ftruncate(file, 0) == 0 ? fdopen(file, "wb") : NULL;
    if (draft->stream)
        return TH_OK;
    th_fail_errno(error, TH_FAILED, path, "create");
    if (file >= 0) {
        unlink(draft_temporary_path(draft).text);
        close(file);
    }
    return TH_FAILED;
}

th_status th_draft_open(th_draft *draft, const char *path, th_error *error)
{
    return open_draft(draft, path, false, error);
}

th_status draft_open_private(th_draft *draft, const char *path, th_error *error)
{
    return open_draft(draft, path, true, error);
}

bool sync_folder_of(th_path path)
{
    int folder = open(dirname(path.text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    bool synced = fsync(folder) == 0 || errno == EINVAL; /* some file systems cannot */
    int cause = errno;
    close(folder);
    errno = cause;
    return synced;
}

th_status th_draft_commit(th_draft *draft, th_error *error)
{
    FILE *stream = draft->stream;
    if (fflush(stream) != 0 || ferror(stream) || fsync(fileno(stream)) != 0 ||
        rename(draft_temporary_path(draft).text, draft->path.text) != 0) {
        th_fail_errno(error, TH_FAILED, draft->path.text, "write");
        th_draft_discard(draft);
        return TH_FAILED;
    }
    bool done = fclose(stream) == 0 && sync_folder_of(draft->path);
    return done ? TH_OK : th_fail_errno(error, TH_FAILED, draft->path.text, "write");
}

void th_draft_discard(th_draft *draft)
{
    unlink(draft_temporary_path(draft).text);
    fclose(draft->stream);
}
