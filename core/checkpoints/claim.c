/* One training at a time in a model_dir. */
#include "model_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

static th_path lock_path(const char *model_dir)
{
    return th_path_of("%s/.training", model_dir);
}

static th_status refuse_second(const char *model_dir, int lock, th_error *error)
{
    char owner[512] = "";
    bool known = read(lock, owner, sizeof owner - 1) > 0;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: another trainhost is training here%s%.*s; wait for it, or choose another "
                   "folder with -o",
                   model_dir, known ? ": " : "", (int)strcspn(owner, "\n"), owner);
}

/* The lock is the kernel's, so it ends with its process. The file only says whose it is. */
static th_status take_lock(const char *model_dir, int *lock, th_error *error)
{
    th_path path = lock_path(model_dir);
    for (bool current = false; !current;) {
        int file = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (file < 0)
            return th_fail_errno(error, TH_FAILED, model_dir, "write");
        /* Any other failure is a file system without locks, where the run goes on unguarded. */
        if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
            th_status status = refuse_second(model_dir, file, error);
            close(file);
            return status;
        }
        if ((current = th_is_same_file(file, path.text))) /* else its last owner has removed it */
            *lock = file;
        else
            close(file);
    }
    char name[256] = "", date[32];
    time_t now = time(NULL);
    gethostname(name, sizeof name - 1);
    strftime(date, sizeof date, "%F %T", localtime_r(&now, &(struct tm){0}));
    if (ftruncate(*lock, 0) == 0)
        dprintf(*lock, "process %d on %s, since %s\n", getpid(), name, date);
    return TH_OK;
}

/* Those that no living process is writing. */
static void remove_drafts(const char *model_dir)
{
    static const char *const patterns[] = {
        "checkpoint_*.mdl",        (FROZEN_PREFIX "*"),   ".*_owed",
        "metrics.jsonl",           "compile_report.json", "report.html",
        "performance/*.json",      "*/params_*.yaml",     "stream/*.npy",
        "replaced/*/metrics.jsonl"};
    th_path escaped = {""};
    for (size_t from = 0, to = 0; model_dir[from] && to + 2 < sizeof escaped.text; from++) {
        if (strchr("*?[\\", model_dir[from]))
            escaped.text[to++] = '\\';
        escaped.text[to++] = model_dir[from];
    }
    for (int i = 0; i < TH_COUNT(patterns); i++) {
        glob_t found;
        int failed = glob(th_path_of("%s/%s.tmp", escaped.text, patterns[i]).text, 0, NULL, &found);
        for (size_t n = 0; !failed && n < found.gl_pathc; n++) {
            int file = open(found.gl_pathv[n], O_WRONLY | O_NONBLOCK | O_CLOEXEC);
            if (file < 0)
                continue;
            if ((flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
                th_is_same_file(file, found.gl_pathv[n]))
                unlink(found.gl_pathv[n]);
            close(file);
        }
        globfree(&found);
    }
}

th_status claim_model_dir(const char *model_dir, int *lock, th_error *error)
{
    TH_TRY(th_make_folder(model_dir, error));
    TH_TRY(take_lock(model_dir, lock, error));
    remove_drafts(model_dir);
    return TH_OK;
}

void release_model_dir(const char *model_dir, int lock)
{
    th_path path = lock_path(model_dir);
    if (th_is_same_file(lock, path.text))
        unlink(path.text);
    close(lock);
}
