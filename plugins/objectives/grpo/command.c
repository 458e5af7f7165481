/* Running a reward command. One loop feeds its input and drains both of its outputs, so no pipe can
 * fill up and block either side. */
#include "command.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <trainhost/files.h>
#include <trainhost/group.h>
#include <trainhost/json.h>
#include <trainhost/system.h>
#include <trainhost/tokenizer.h>
#include <unistd.h>

#define LARGEST_REWARD 1e15 /* so that sums and squares stay finite in fp32 */
#define SECONDS_TO_EXIT 2.0 /* for one that was kept running, once its input is closed */

enum { STREAMS = 3, LIFELINE = STREAMS, PIPES };
enum { LONGEST_LINE = 1 << 20, KEPT_ERROR_BYTES = 2000, QUOTED_BYTES = 120 };

struct command {
    const th_host *host;
    const th_config *params;
    pid_t pid;        /* also that of its process group; 0 unless it has been started */
    int pipes[PIPES]; /* our ends, by its descriptors; -1 once closed */
    bool exited;
    siginfo_t ending;

    /* The present batch. */
    const char *unsent;
    size_t unsent_bytes;
    double *rewards;
    int64_t wanted, answered;
    th_path fault; /* what it did wrong, or empty */

    size_t line_bytes, error_bytes;
    char errors[KEPT_ERROR_BYTES]; /* the end of its standard error */
    char line[LONGEST_LINE];       /* of its output, so far */
};

/* ---- The process */

static void close_pipe(struct command *c, int stream)
{
    if (c->pipes[stream] >= 0)
        close(c->pipes[stream]);
    c->pipes[stream] = -1;
}

/* It gets a process group of its own: Ctrl-C then lets it finish the step, and a timeout ends its
 * children too. Returns an errno. */
static int spawn(struct command *c, char *const *arguments, const int *theirs)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, ignored;
    sigemptyset(&none);
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    sigaddset(&ignored, SIGXFSZ);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    int cause = 0;
    for (int stream = 0; stream < PIPES && !cause; stream++)
        cause = posix_spawn_file_actions_adddup2(&files, theirs[stream], stream);
    pid_t pid = 0;
    if (!cause)
        cause = posix_spawnp(&pid, arguments[0], &files, &attributes, arguments, environ);
    c->pid = cause ? 0 : pid;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

static int open_pipes(struct command *c, int *theirs)
{
    for (int stream = 0; stream < PIPES; stream++) {
        int ends[2];
        bool we_write = stream == STDIN_FILENO || stream == LIFELINE;
        if (pipe2(ends, O_CLOEXEC) != 0)
            return errno;
        c->pipes[stream] = ends[we_write];
        theirs[stream] = ends[!we_write];
        if (fcntl(c->pipes[stream], F_SETFL, O_NONBLOCK) != 0)
            return errno;
    }
    return 0;
}

/* Nothing is ever written to this pipe. When our end closes, the kernel kills the command's process
 * group, so a command that hangs does not outlive a run that is killed. */
static void arm_lifeline(int their_end, pid_t group)
{
    if (fcntl(their_end, F_SETSIG, SIGKILL) == 0 && fcntl(their_end, F_SETOWN, -group) == 0)
        fcntl(their_end, F_SETFL, O_ASYNC);
}

static th_status start(struct command *c, th_error *error)
{
    const th_config *words = th_config_get(c->params, "command"), *word = th_config_first(words);
    const char *program = word->text;
    char **arguments = calloc((size_t)th_config_length(words) + 2, sizeof *arguments);
    if (!arguments)
        return th_out_of_memory(error);
    for (int i = 0; word; word = th_config_next(words, word))
        memcpy(&arguments[i++], &word->text, sizeof *arguments); /* exec only reads them */
    int theirs[PIPES] = {-1, -1, -1, -1}, cause = open_pipes(c, theirs);
    if (!cause)
        cause = spawn(c, arguments, theirs);
    if (!cause)
        arm_lifeline(theirs[LIFELINE], c->pid);
    for (int stream = 0; stream < PIPES; stream++)
        if (theirs[stream] >= 0)
            close(theirs[stream]);
    free(arguments);
    c->exited = false;
    if (!cause)
        return TH_OK;
    return th_config_fail(error, c->params, "command",
                          "cannot run %s: %s; name a program on the PATH, or give the path of an "
                          "executable file, as in [python3, reward.py] or [./reward]",
                          program, strerror(cause));
}

/* It is not reaped yet, so that its group's number cannot be reused before `stop`. */
static void look_for_exit(struct command *c)
{
    c->ending = (siginfo_t){0};
    if (waitid(P_PID, (id_t)c->pid, &c->ending, WEXITED | WNOHANG | WNOWAIT) == 0) {
        c->exited = c->ending.si_pid != 0;
    } else if (errno == ECHILD) { /* the program that links the library ignores SIGCHLD */
        c->exited = true;
        c->pid = 0;
    }
}

static void stop(struct command *c)
{
    if (c->pid) {
        kill(-c->pid, SIGKILL);
        kill(c->pid, SIGKILL); /* it may have left its group */
        while (waitpid(c->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    c->pid = 0;
    for (int stream = 0; stream < PIPES; stream++)
        close_pipe(c, stream);
}

/* ---- What it writes */

/* It may repeat the model's text, so nothing in the result can steer a terminal, or pass for a line
 * of the log. */
static th_path printable(const char *text, size_t bytes)
{
    th_path shown = {""};
    char *to = shown.text;
    const char *end = text + bytes, *valid_end = text;
    while (end > text && end[-1] == '\n')
        end--;
    for (; text < end && to < shown.text + sizeof shown.text - sizeof "\n  | "; text++) {
        if (text >= valid_end)
            valid_end = text + th_utf8_length(text, end - text);
        int hidden = text == valid_end || !*text ? 1 : th_control_bytes(text);
        to = *text == '\n' ? stpcpy(to, "\n  | ") : mempcpy(to, hidden ? "?" : text, 1);
        text += hidden == 2;
    }
    return shown;
}

static bool parse_reward(const char *line, size_t bytes, double *reward)
{
    json_t *root = th_json_parse(line, bytes,
                                 JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    const json_t *value = json_is_object(root) ? json_object_get(root, "reward") : root;
    *reward = json_number_value(value);
    bool sound = json_is_number(value) && fabs(*reward) <= LARGEST_REWARD;
    json_decref(root);
    return sound;
}

static void end_line(struct command *c)
{
    size_t bytes = c->line_bytes;
    c->line_bytes = 0;
    if (*c->fault.text || bytes == 0 || (bytes == 1 && c->line[0] == '\r'))
        return;
    bool is_extra = c->answered == c->wanted;
    if (!is_extra && parse_reward(c->line, bytes, &c->rewards[c->answered++]))
        return;
    th_path quoted = printable(c->line, (size_t)th_min((int64_t)bytes, QUOTED_BYTES));
    if (is_extra)
        c->fault = th_path_of("wrote more lines than it was sent: %s; write one for each "
                              "completion, and all else to standard error",
                              quoted.text);
    else
        c->fault = th_path_of("gave no reward in line %lld of its output: %s; write a finite "
                              "number or {\"reward\": number}, and all else to standard error",
                              (long long)c->answered, quoted.text);
}

static void take_output(struct command *c, const char *data, size_t bytes)
{
    for (size_t i = 0; i < bytes && !*c->fault.text; i++) {
        if (data[i] == '\n')
            end_line(c);
        else if (c->line_bytes == LONGEST_LINE)
            c->fault = th_path_of("wrote a line of over %s; write a short one for each completion",
                                  th_bytes_text(LONGEST_LINE).text);
        else
            c->line[c->line_bytes++] = data[i];
    }
}

static void take_errors(struct command *c, const char *data, size_t bytes)
{
    size_t fresh = bytes < KEPT_ERROR_BYTES ? bytes : KEPT_ERROR_BYTES;
    size_t old = (size_t)th_min((int64_t)c->error_bytes, (int64_t)(KEPT_ERROR_BYTES - fresh));
    memmove(c->errors, c->errors + c->error_bytes - old, old);
    memcpy(c->errors + old, data + bytes - fresh, fresh);
    c->error_bytes = old + fresh;
}

/* False if there was nothing to read. */
static bool receive(struct command *c, int stream)
{
    char data[16384];
    ssize_t bytes = c->pipes[stream] < 0 ? -1 : read(c->pipes[stream], data, sizeof data);
    if (bytes == 0)
        close_pipe(c, stream);
    else if (bytes > 0)
        (stream == STDOUT_FILENO ? take_output : take_errors)(c, data, (size_t)bytes);
    return bytes > 0;
}

/* Takes what the pipes hold, but does not follow a process that goes on writing. */
static void drain(struct command *c)
{
    enum { READS = 64 }; /* as much as the largest pipe holds */
    for (int stream = STDOUT_FILENO; stream < STREAMS; stream++)
        for (int i = 0; i < READS && receive(c, stream); i++)
            continue;
}

/* ---- A batch */

/* A write to a command that has stopped reading must not kill this process. */
static ssize_t write_without_signal(int file, const char *data, size_t bytes)
{
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    ssize_t written = write(file, data, bytes);
    int cause = errno;
    if (written < (ssize_t)bytes)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return written;
}

static bool keeps_running(const struct command *c)
{
    return th_config_bool(c->params, "keep_running");
}

static void send_more(struct command *c)
{
    ssize_t written = write_without_signal(c->pipes[STDIN_FILENO], c->unsent, c->unsent_bytes);
    bool refused = written < 0 && errno != EAGAIN && errno != EINTR;
    size_t done = refused ? c->unsent_bytes : (size_t)th_max(0, written);
    c->unsent += done;
    c->unsent_bytes -= done;
    if (refused || (c->unsent_bytes == 0 && !keeps_running(c)))
        close_pipe(c, STDIN_FILENO);
}

/* The wait is short, since a child of the command may hold the pipes open after it has exited. */
static void move_data(struct command *c)
{
    struct pollfd watched[STREAMS] = {{c->unsent_bytes ? c->pipes[STDIN_FILENO] : -1, POLLOUT},
                                      {c->pipes[STDOUT_FILENO], POLLIN},
                                      {c->pipes[STDERR_FILENO], POLLIN}};
    poll(watched, STREAMS, c->pipes[STDOUT_FILENO] < 0 ? 1 : 50);
    if (watched[STDIN_FILENO].revents)
        send_more(c);
    for (int stream = STDOUT_FILENO; stream < STREAMS; stream++)
        if (watched[stream].revents)
            receive(c, stream);
    look_for_exit(c);
}

static bool has_finished(const struct command *c)
{
    bool is_idle = keeps_running(c) && c->pipes[STDIN_FILENO] >= 0 && c->answered == c->wanted &&
                   c->unsent_bytes == 0;
    return c->exited || *c->fault.text || is_idle;
}

/* False after a timeout. Time for which this process was suspended does not count. */
static bool run_for(struct command *c, double seconds)
{
    for (double before = th_seconds(); !has_finished(c) && seconds > 0;) {
        move_data(c);
        double now = th_seconds();
        seconds -= fmin(now - before, 1);
        before = now;
    }
    bool finished = has_finished(c);
    drain(c);
    if (c->exited)
        end_line(c);
    return finished;
}

static th_path describe_ending(const struct command *c, bool in_time)
{
    int code = c->ending.si_status;
    th_path progress =
        th_path_of("%lld of %lld rewards", (long long)c->answered, (long long)c->wanted);
    if (!in_time)
        return th_path_of("did not finish in %g s, and gave %s; %s, or raise its timeout",
                          th_config_number(c->params, "timeout"), progress.text,
                          keeps_running(c) ? "flush its output after each line"
                                           : "make it exit at the end of its input");
    if (c->exited && code && c->ending.si_code != CLD_EXITED)
        return th_path_of("was killed by signal %d (%s), after %s", code, strsignal(code),
                          progress.text);
    if (c->exited && code)
        return th_path_of("exited with status %d, after %s", code, progress.text);
    if (c->answered < c->wanted)
        return th_path_of("gave only %s; write a line for each line that it reads", progress.text);
    return (th_path){""};
}

static th_status report(const struct command *c, th_error *error)
{
    th_path errors = printable(c->errors, c->error_bytes);
    if (!*c->fault.text) {
        if (*errors.text)
            c->host->record(th_path_of("The reward command wrote:\n  | %s", errors.text).text);
        return TH_OK;
    }
    th_error placed = {0};
    th_config_fail(&placed, c->params, "command", "%s", c->fault.text);
    return th_fail(error, TH_FAILED, "%s%s%s", placed.message,
                   *errors.text ? "\nIts standard error ends:\n  | " : "", errors.text);
}

th_status command_score(struct command *c, const char *lines, size_t bytes, int64_t count,
                        double *rewards, th_error *error)
{
    c->fault = (th_path){""};
    if (c->pid) { /* whatever it has written already would spoil this batch's lines */
        drain(c);
        end_line(c);
    } else {
        c->line_bytes = 0;
        TH_TRY(start(c, error));
    }
    c->unsent = lines;
    c->unsent_bytes = bytes;
    c->rewards = rewards;
    c->wanted = count;
    c->answered = 0;
    bool in_time = run_for(c, th_config_number(c->params, "timeout"));
    if (!*c->fault.text)
        c->fault = describe_ending(c, in_time);
    if (c->exited || *c->fault.text)
        stop(c);
    th_status status = report(c, error);
    c->error_bytes = 0;
    return status;
}

/* ---- Whether it can be run */

static bool is_executable(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISREG(about.st_mode) && access(path, X_OK) == 0;
}

/* Looks where posix_spawnp does. Empty if it is not there. */
static th_path find_on_path(const char *program)
{
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        int bytes = (int)strcspn(at, ":");
        th_path path = th_path_of("%.*s%s%s", bytes, at, bytes ? "/" : "", program);
        if (is_executable(path.text))
            return path;
        if (!*(at += bytes))
            return (th_path){""};
    }
}

/* The kernel blames a script for its interpreter's absence. Empty if nothing is wrong. */
static th_path fault_of_script(const char *path)
{
    char start[256] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return (th_path){""};
    size_t bytes = fread(start, 1, sizeof start - 1, file);
    fclose(file);
    if (strncmp(start, "#!", 2) != 0)
        return strlen(start) < bytes
                   ? (th_path){""}
                   : th_path_of("it has no #! line; add one, or put its interpreter first, as in "
                                "[python3, %s]",
                                path);
    if (memmem(start, strcspn(start, "\n"), "\r", 1))
        return th_path_of("its #! line has a Windows line end; convert the file with dos2unix");
    char *interpreter = start + 2 + strspn(start + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    return is_executable(interpreter)
               ? (th_path){""}
               : th_path_of("its #! line names %s, which is no program here; correct that line",
                            printable(interpreter, strlen(interpreter)).text);
}

static th_path fault_of_program(const char *program)
{
    bool is_path = strchr(program, '/');
    th_path path = is_path ? th_path_of("%s", program) : find_on_path(program);
    if (is_executable(path.text))
        return fault_of_script(path.text);
    if (!th_path_exists(program))
        return th_path_of(is_path
                              ? "there is no such file; give its path from the working directory"
                              : "it is not on the PATH; install it, or give its path");
    if (is_path)
        return th_path_of("it is not an executable file; put its interpreter first, as in "
                          "[python3, %s], or use chmod +x",
                          program);
    return th_path_of("a bare name is looked for on the PATH, not in the working directory; write "
                      "[python3, %s], or [./%s] if it is executable",
                      program, program);
}

/* ---- Its life */

th_status command_create(const th_host *host, const th_config *params, struct command **command,
                         th_error *error)
{
    const th_config *words = th_config_get(params, "command"), *first = th_config_first(words);
    if (!first || !*first->text)
        return th_config_fail(error, params, "command",
                              "is empty; give a program and its arguments, as in [python3, "
                              "reward.py]");
    if (strchr(first->text, ' ') && !th_path_exists(first->text))
        return th_config_fail(error, params, "command",
                              "runs without a shell, so \"%s\" would be the program's name; write "
                              "each word on its own, as in [python3, reward.py]",
                              first->text);
    bool runs_here = !host->group() || host->group()->rank == 0;
    th_path fault = runs_here ? fault_of_program(first->text) : (th_path){""};
    if (*fault.text)
        return th_config_fail(error, params, "command", "cannot run %s: %s", first->text,
                              fault.text);
    struct command *c = *command = calloc(1, sizeof *c);
    if (!c)
        return th_out_of_memory(error);
    c->host = host;
    c->params = params;
    for (int stream = 0; stream < PIPES; stream++)
        c->pipes[stream] = -1;
    return TH_OK;
}

void command_destroy(struct command *c)
{
    if (!c)
        return;
    close_pipe(c, STDIN_FILENO);
    if (c->pid)
        run_for(c, SECONDS_TO_EXIT);
    stop(c);
    free(c);
}
