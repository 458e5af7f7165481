/* Writing the log. */
#include "log.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const struct {
    const char *name;
    th_level level;
} levels[] = {{"TRACE", TH_TRACE},      {"DEBUG", TH_DEBUG},     {"VERBOSE", TH_VERBOSE},
              {"INFO", TH_INFO},        {"WARNING", TH_WARNING}, {"ERROR", TH_ERROR},
              {"CRITICAL", TH_CRITICAL}};

struct log {
    pthread_mutex_t lock;
    _Atomic int64_t threshold;
    bool plain, muted;
    bool is_worker;      /* a rank other than 0 */
    bool has_rank_level; /* the params give this rank a level of its own */
    char rank_mark[32];
    th_path hidden_path, shown_name;
    th_path folder; /* run.log's, from model_dir */
    /* Until run.log opens, `file` gathers its first lines in `early`. */
    FILE *file;
    char *early;
    size_t early_length;
};

struct log *log_create(void)
{
    struct log *log = malloc(sizeof *log);
    if (log)
        *log = (struct log){PTHREAD_MUTEX_INITIALIZER, TH_INFO};
    return log;
}

void log_destroy(struct log *log)
{
    if (!log)
        return;
    if (log->file)
        fclose(log->file);
    free(log->early);
    free(log);
}

static struct log *own_log(void)
{
    return context()->shared->log;
}

static struct log *lock(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    return log;
}

static void unlock(struct log *log)
{
    pthread_mutex_unlock(&log->lock);
}

/* ---- Settings */

static bool take_level(struct log *log, const th_config *section, const char *key)
{
    const th_config *value = th_config_get(section, key);
    if (value && value->type == TH_INTEGER)
        log->threshold = value->integer;
    for (int i = 0; i < TH_COUNT(levels); i++)
        if (th_config_is(section, key, levels[i].name))
            log->threshold = levels[i].level;
    return value != NULL;
}

void th_set_log_level(const th_host *of, const th_config *section)
{
    struct log *log = of->context->shared->log;
    take_level(log, section, "logging");
    log->has_rank_level =
        take_level(log, section, log->is_worker ? "streamer_logging_level" : "chief_logging_level");
}

void log_set_rank(int rank, int count, bool plain, const th_config *section)
{
    struct log *log = own_log();
    snprintf(log->rank_mark, sizeof log->rank_mark, "[%d/%d] ", rank, count);
    log->is_worker = rank > 0;
    log->plain = plain;
    th_set_log_level(host(), section);
}

void log_mute(bool repeats)
{
    struct log *log = lock(own_log());
    log->muted = repeats && !(log->is_worker && log->has_rank_level);
    if (log->is_worker && !log->has_rank_level)
        log->threshold = th_max(log->threshold, TH_WARNING);
    unlock(log);
}

void th_log_path_as(const th_host *of, const char *path, const char *name)
{
    struct log *log = lock(of->context->shared->log);
    log->hidden_path = th_path_of("%s", path);
    log->shown_name = th_path_of("%s", name);
    unlock(log);
}

/* ---- Lines */

static th_text prefix_for(th_level level)
{
    th_text prefix = {""};
    if (level == TH_INFO && getenv("USE_SHORT_INFO_LOGGING"))
        return prefix;
    int named = TH_COUNT(levels) - 1;
    while (named > 0 && levels[named].level > level)
        named--;
    struct timespec now;
    struct tm local;
    char when[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(when, sizeof when, "%Y-%m-%d %H:%M:%S", localtime_r(&now.tv_sec, &local));
    snprintf(prefix.text, sizeof prefix.text, "%s,%03ld %s:   ", when, now.tv_nsec / 1000000,
             levels[named].name);
    return prefix;
}

/* It needs no allocation, so that a lack of memory can be reported. */
struct lines {
    char text[16384];
    size_t length;
};

static void append(struct lines *lines, const char *text, size_t bytes)
{
    size_t room = sizeof lines->text - sizeof "\n" - lines->length;
    bytes = bytes < room ? bytes : room;
    memcpy(lines->text + lines->length, text, bytes);
    lines->length += bytes;
}

/* Messages quote users' files, whose control characters must not reach a terminal. */
static void append_safely(struct lines *lines, const char *text, size_t bytes, const char *mark)
{
    for (const char *end = text + bytes; text < end; text++) {
        int control = *text == '\n' ? 0 : th_control_bytes(text);
        append(lines, control ? "?" : text, 1);
        text += control == 2;
        if (*text == '\n')
            append(lines, mark, strlen(mark));
    }
}

static void compose(const struct log *log, const char *text, struct lines *lines)
{
    const char *hidden = log->hidden_path.text, *name = log->shown_name.text;
    lines->length = 0;
    append(lines, log->rank_mark, strlen(log->rank_mark));
    for (const char *found; *hidden && (found = strstr(text, hidden));
         text = found + strlen(hidden)) {
        append_safely(lines, text, (size_t)(found - text), log->rank_mark);
        append_safely(lines, name, strlen(name), log->rank_mark);
    }
    append_safely(lines, text, strlen(text), log->rank_mark);
    memcpy(lines->text + lines->length, "\n", sizeof "\n");
}

/* Every line goes to run.log, with its time and level. */
enum console { NOT_SHOWN, SHOWN_BARE, SHOWN_WITH_PREFIX };

static void emit(const struct shared *shared, th_level level, const char *text,
                 enum console console)
{
    struct log *log = lock(shared->log);
    th_text prefix = prefix_for(level);
    struct lines lines;
    compose(log, text, &lines);
    if (console != NOT_SHOWN && (!log->muted || level >= TH_ERROR)) {
        char whole[sizeof prefix.text + sizeof lines.text];
        snprintf(whole, sizeof whole, "%s%s", console == SHOWN_WITH_PREFIX ? prefix.text : "",
                 lines.text);
        if (shared->client.show)
            shared->client.show(shared->client.data, level, whole);
        else
            fputs(whole, stderr);
    }
    if (!log->file && !log->is_worker)
        log->file = open_memstream(&log->early, &log->early_length);
    if (log->file) {
        fprintf(log->file, "%s%s", prefix.text, lines.text);
        fflush(log->file);
    }
    unlock(log);
}

void log_line(th_level level, const char *format, ...)
{
    if (level < (context() ? own_log()->threshold : TH_INFO))
        return;
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (context()) {
        emit(context()->shared, level, text, SHOWN_WITH_PREFIX);
        return;
    }
    struct lines lines;
    compose(&(struct log){0}, text, &lines);
    fprintf(stderr, "%s%s", prefix_for(level).text, lines.text);
}

void log_record(const char *line)
{
    if (context() && TH_INFO >= own_log()->threshold)
        emit(context()->shared, TH_INFO, line, NOT_SHOWN);
}

void log_record_failure(const th_error *error)
{
    emit(context()->shared, TH_ERROR, error->message, NOT_SHOWN);
}

static void show_status(const struct shared *shared, const char *line)
{
    lock(shared->log);
    if (shared->client.show_status)
        shared->client.show_status(shared->client.data, line);
    unlock(shared->log);
}

void th_log_failure(const th_host *of, const th_error *error)
{
    show_status(of->context->shared, "");
    emit(of->context->shared, TH_ERROR, error->message, SHOWN_BARE);
}

void log_show_status(const char *line)
{
    if (context())
        show_status(context()->shared, line);
}

int log_terminal_width(void)
{
    const struct shared *shared = context() ? context()->shared : NULL;
    if (!shared || !shared->client.terminal_width)
        return 0;
    struct log *log = lock(shared->log);
    bool shows_status = log->threshold <= TH_INFO && !log->is_worker && !log->plain;
    int width = shows_status ? shared->client.terminal_width(shared->client.data) : 0;
    unlock(log);
    return width;
}

/* ---- run.log */

th_status log_open(const char *model_dir, const char *mode, th_error *error)
{
    th_path folder;
    TH_TRY(th_make_dated_folder(th_path_of("%s/logs/%s", model_dir, mode).text, &folder, error));
    th_path path = th_path_of("%s/run.log", folder.text);
    FILE *opened = fopen(path.text, "we");
    if (!opened)
        return th_fail_errno(error, TH_FAILED, path.text, "create");
    struct log *log = lock(own_log());
    if (log->file && fclose(log->file) == 0 && log->early)
        fputs(log->early, opened);
    log->file = opened;
    log->folder = th_path_of("%s", folder.text + strlen(model_dir) + 1);
    unlock(log);
    return TH_OK;
}

const char *log_folder(void)
{
    return own_log()->folder.text;
}

/* Links are a convenience that some file systems lack, so a failure passes. Anything else of that
 * name stays. */
static void point_link(const char *model_dir, const char *name, const char *target)
{
    th_path link = th_path_of("%s/%s", model_dir, name);
    char old;
    if (readlink(link.text, &old, 1) >= 0)
        unlink(link.text);
    if (symlink(target, link.text) != 0)
        log_line(TH_DEBUG, "cannot make the link %s", link.text);
}

void log_link(const char *model_dir)
{
    point_link(model_dir, "logs/latest", log_folder() + strlen("logs/"));
    point_link(model_dir, "latest_run.log", th_path_of("%s/run.log", log_folder()).text);
    point_link(model_dir, "cerebras_logs", "logs");
}

void log_limit_readers(const char *const *paths, int count)
{
    th_readers readers = th_readers_of(paths, count);
    struct log *log = lock(own_log());
    if (log->file && fileno(log->file) >= 0)
        th_limit_readers(fileno(log->file), readers);
    unlock(log);
}
