/* Running a case in a child process, so that a crash or a hang costs one case. The parent never
 * opens a device: drivers do not survive a fork. */
#include "kit.h"

#include <errno.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <trainhost/system.h>
#include <unistd.h>

/* After what the case itself has said, if it had failed already. */
static TH_PRINTF(2, 3) void add_failure(struct outcome *outcome, const char *format, ...)
{
    size_t used = outcome->verdict == FAILED ? strnlen(outcome->text, sizeof outcome->text / 2) : 0;
    if (used)
        outcome->text[used++] = '\n';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome->text + used, sizeof outcome->text - used, format, arguments);
    va_end(arguments);
    outcome->verdict = FAILED;
}

static void await_child(pid_t child, double timeout, struct outcome *outcome)
{
    int status = 0;
    for (double deadline = th_seconds() + timeout; waitpid(child, &status, WNOHANG) == 0;) {
        if (th_seconds() > deadline) {
            kill(child, SIGKILL);
            waitpid(child, &status, 0);
            add_failure(outcome, "timed out after %g s; --timeout allows more", timeout);
            return;
        }
        usleep(2000);
    }
    if (WIFSIGNALED(status))
        add_failure(outcome, "crashed: %s; add --no_fork to use a debugger",
                    strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) != 0 || !outcome->closed)
        add_failure(outcome, "the process exited with status %d", WEXITSTATUS(status));
}

static void run_forked(const struct options *options, const struct test_case *which,
                       const char *folder, struct outcome *outcome)
{
    struct outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        add_failure(outcome, "cannot map memory: %s", strerror(errno));
        return;
    }
    fflush(stdout);
    signal(SIGCHLD, SIG_DFL); /* if it was ignored, there would be no status to wait for */
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(STDERR_FILENO, STDOUT_FILENO); /* what a driver prints must not spoil the report */
        run_case(options, which, folder, shared);
        exit(0);
    }
    if (child < 0)
        add_failure(shared, "cannot fork: %s", strerror(errno));
    else
        await_child(child, options->timeout, shared);
    *outcome = *shared;
    munmap(shared, sizeof *shared);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

struct outcome run_isolated(const struct options *options, const struct test_case *which)
{
    struct outcome outcome = {FAILED};
    const char *parent = getenv("TMPDIR");
    th_path folder = th_path_of("%s/trainhost-conformance-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(folder.text)) {
        add_failure(&outcome, "cannot create %s: %s; set TMPDIR", folder.text, strerror(errno));
        return outcome;
    }
    /* Thousands of tiny programs would push the user's own out of a compile cache. */
    if (th_key_find((const th_key *[]){options->backend->plugin.keys, NULL}, "compile_dir"))
        setenv("XDG_CACHE_HOME", folder.text, 1);
    if (options->no_fork)
        run_case(options, which, folder.text, &outcome);
    else
        run_forked(options, which, folder.text, &outcome);
    nftw(folder.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return outcome;
}
