/* Replacing several files together. A commit moves all the old files aside before it names any new
 * one, so even a power cut leaves no mixture of the two. */
#include "draft.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <trainhost/drafts.h>
#include <unistd.h>

struct th_drafted_file {
    th_draft draft; /* without a stream, the file is only removed */
    bool unnamed, set_aside, placed;
    struct th_drafted_file *next;
};

#define EACH_FILE(file, drafts)                                                                    \
    for (struct th_drafted_file * (file) = (drafts)->first; (file); (file) = (file)->next)

static th_path folder_of(const char *path)
{
    return th_path_of("%s", dirname(th_path_of("%s", path).text));
}

static th_path descriptor_path(int file)
{
    return th_path_of("/proc/self/fd/%d", file);
}

static th_path aside_path(const struct th_drafted_file *file)
{
    return th_path_of("%s.%d.old", file->draft.path.text, (int)getpid());
}

/* The entry for a path, which is new if there was none. Null if memory has run out. */
static struct th_drafted_file *entry_for(th_drafts *drafts, const char *path)
{
    struct th_drafted_file **at = &drafts->first;
    while (*at && strcmp((*at)->draft.path.text, path) != 0)
        at = &(*at)->next;
    if (!*at && (*at = calloc(1, sizeof **at)))
        (*at)->draft.path = th_path_of("%s", path);
    return *at;
}

/* A file in the nearest folder above the path that exists; or -1. */
static int open_unnamed(const char *path)
{
    th_path folder = folder_of(path);
    while (strlen(folder.text) > 1 && access(folder.text, F_OK) != 0 && errno == ENOENT)
        folder = folder_of(folder.text);
    int file = open(folder.text, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file < 0 || th_path_exists(descriptor_path(file).text))
        return file;
    close(file); /* without /proc, it could not be given a name */
    return -1;
}

th_status th_drafts_add(th_drafts *drafts, const char *path, FILE **stream, th_error *error)
{
    if (th_is_folder(path))
        return th_fail(error, TH_BAD_INPUT, "%s: is a folder; move it, or choose another name",
                       path);
    struct th_drafted_file *file = entry_for(drafts, path);
    if (!file)
        return th_out_of_memory(error);
    if (file->draft.stream)
        return th_fail(error, TH_FAILED, "%s: would be written twice", path);
    int unnamed = open_unnamed(path);
    file->unnamed = unnamed >= 0;
    if (!file->unnamed) {
        TH_TRY(th_make_folder(folder_of(path).text, error));
        TH_TRY(th_draft_open(&file->draft, path, error));
    } else if (!(file->draft.stream = fdopen(unnamed, "wb"))) {
        close(unnamed);
        return th_out_of_memory(error);
    }
    *stream = file->draft.stream;
    return TH_OK;
}

th_status th_drafts_remove(th_drafts *drafts, const char *path, th_error *error)
{
    return th_is_folder(path) || entry_for(drafts, path) ? TH_OK : th_out_of_memory(error);
}

static th_status failure(const struct th_drafted_file *file, th_error *error)
{
    return th_fail_errno(error, TH_FAILED, file->draft.path.text, "write");
}

static th_status prepare(const th_drafts *drafts, th_error *error)
{
    EACH_FILE (file, drafts) {
        FILE *stream = file->draft.stream;
        if (stream && (fflush(stream) != 0 || ferror(stream) || fsync(fileno(stream)) != 0))
            return failure(file, error);
    }
    EACH_FILE (file, drafts)
        if (file->draft.stream)
            TH_TRY(th_make_folder(folder_of(file->draft.path.text).text, error));
    return TH_OK;
}

static bool place(const struct th_drafted_file *file)
{
    const th_draft *draft = &file->draft;
    if (!file->unnamed)
        return rename(draft_temporary_path(draft).text, draft->path.text) == 0;
    return linkat(AT_FDCWD, descriptor_path(fileno(draft->stream)).text, AT_FDCWD, draft->path.text,
                  AT_SYMLINK_FOLLOW) == 0;
}

static th_status replace(const th_drafts *drafts, th_error *error)
{
    EACH_FILE (file, drafts) {
        file->set_aside = rename(file->draft.path.text, aside_path(file).text) == 0;
        if (!file->set_aside && errno != ENOENT && errno != ENOTDIR)
            return failure(file, error);
    }
    EACH_FILE (file, drafts)
        if (file->draft.stream && !(file->placed = place(file)))
            return failure(file, error);
    EACH_FILE (file, drafts)
        if (file->placed && !sync_folder_of(file->draft.path))
            return failure(file, error);
    return TH_OK;
}

static void put_back(const th_drafts *drafts)
{
    EACH_FILE (file, drafts)
        if (file->placed)
            unlink(file->draft.path.text);
    EACH_FILE (file, drafts)
        if (file->set_aside)
            rename(aside_path(file).text, file->draft.path.text);
}

/* Signals wait until it is over, and so does another process's commit in the same folder. */
static th_status replace_undisturbed(const th_drafts *drafts, th_error *error)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    th_draft lock; /* not the folder's own, which a training holds for as long as it runs */
    th_path path = th_path_of("%s/.replacing", folder_of(drafts->first->draft.path.text).text);
    bool locked = th_draft_open(&lock, path.text, &(th_error){0}) == TH_OK;
    th_status status = replace(drafts, error);
    if (status != TH_OK)
        put_back(drafts);
    EACH_FILE (file, drafts)
        if (status == TH_OK && file->set_aside)
            unlink(aside_path(file).text);
    if (locked)
        th_draft_discard(&lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

th_status th_drafts_commit(th_drafts *drafts, th_error *error)
{
    th_status status = prepare(drafts, error);
    if (status == TH_OK && drafts->first)
        status = replace_undisturbed(drafts, error);
    th_drafts_discard(drafts);
    return status;
}

void th_drafts_discard(th_drafts *drafts)
{
    for (struct th_drafted_file *file; (file = drafts->first); free(file)) {
        drafts->first = file->next;
        if (file->draft.stream && (file->unnamed || file->placed))
            fclose(file->draft.stream);
        else if (file->draft.stream)
            th_draft_discard(&file->draft);
    }
}
