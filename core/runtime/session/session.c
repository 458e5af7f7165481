/* Creating and closing a session, and what every call of its interface goes through. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

th_status session_create(th_session **session, const th_host *parent, th_checkpoint *source,
                         th_error *error)
{
    th_session *s = *session = parent ? calloc(1, sizeof *s) : NULL;
    if (!s || !(s->context = context_create(parent->context))) {
        free(s);
        *session = NULL;
        return th_out_of_memory(error);
    }
    s->settings.arena = &s->arena;
    s->origin = (struct origin){&s->settings, source ? source : &s->opened};
    s->inputs = (struct inputs){&s->settings, &s->origin, &s->learner};
    s->compiler = (struct compiler){&s->settings, &s->origin, &s->learner, &s->inputs};
    s->start = (struct start){&s->settings, &s->origin,   &s->learner,
                              &s->inputs,   &s->compiler, &s->progress};
    s->loop = (struct loop){&s->settings, &s->origin,   &s->learner, &s->inputs,
                            &s->compiler, &s->progress, &s->dir};
    s->trainer = (struct trainer){&s->loop, {&s->loop}};
    return TH_OK;
}

th_status session_call(th_session *session, session_work *work, const void *arguments,
                       bool is_fatal, th_error *error)
{
    if (session->failure.status != TH_OK)
        return th_fail(error, TH_FAILED, "the session has failed, and can only be closed");
    struct caller caller = context_enter(session->context);
    th_error problem = {0}; /* the caller's may hold an earlier failure */
    th_status status = work(session, arguments, &problem);
    if (status != TH_OK) {
        th_fail(error, status, "%s", problem.message);
        if (is_fatal)
            th_fail(&session->failure, status, "%s", problem.message);
        if (session->own_host)
            log_record_failure(&problem);
    }
    return context_leave(caller, status);
}

/* ---- Opening for a program that uses the library */

struct opening {
    const char *path;
    const char *const *flags;
};

/* The path and the flags, as the words of a command line. Null for no memory. */
static char **copy_words(th_arena *arena, const struct opening *opening)
{
    size_t count = 0;
    while (opening->flags && opening->flags[count])
        count++;
    char **words = th_arena_alloc(arena, (count + 2) * sizeof *words);
    for (size_t i = 0; words && i <= count; i++) {
        const char *word = i == 0 ? opening->path : opening->flags[i - 1];
        words[i] = th_arena_copy(arena, word, strlen(word) + 1);
    }
    return arena->failed ? NULL : words;
}

static th_status open_params(th_session *session, const void *opening, th_error *error)
{
    th_command_line line = {copy_words(&session->arena, opening), .file_first = true};
    if (!line.arguments)
        return th_out_of_memory(error);
    TH_TRY(th_read_command_line(host(), &session->arena, &line, error));
    if (line.runs->next)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has several stages, and a session runs one; choose it with --stage",
                       line.path);
    session->settings.root = line.runs->root;
    session->settings.translation = line.runs;
    TH_TRY(session_prepare(session, error));
    if (session->processes.count == 0)
        return TH_OK;
    return th_config_fail(error, session->settings.run, "num_replicas",
                          "a session starts no processes; start your program with trainhost "
                          "launch --nproc_per_node %d",
                          session->processes.count);
}

static th_status open_model(th_session *session, const void *opening, th_error *error)
{
    static const th_key keys[] = {
        {TH_BACKEND_FLAG},
        {TH_BACKEND_SETTINGS_FLAG},
        {TH_HOST_OPS_FLAG},
        {TH_QUANTIZE_FLAG},
        {TH_TOKENIZER_FLAG},
        {TH_LOGGING_FLAG("INFO")},
        {"generate", TH_BOOL,
         .help = "Open a decoder as a language model, even if it is an embedder."},
        {0}};
    th_flag_rules rules = {(const th_key *[]){keys, NULL}, .operand = "the model"};
    char **words = copy_words(&session->arena, opening);
    const char *path;
    th_config *options;
    if (!words)
        return th_out_of_memory(error);
    TH_TRY(th_flags_read(&session->arena, words, &rules, &path, &options, error));
    th_set_log_level(host(), options);
    session->is_saved = true;
    session->options = options;
    TH_TRY(th_check_backend_for(host(), path, options, false, error));
    TH_TRY(th_config_bool(options, "generate")
               ? th_open_to_generate(host(), &session->opened, path, error)
               : th_checkpoint_open_any(host(), &session->opened, path, error));
    return session_model(session, error);
}

static th_status open_with_own_host(th_session **session, session_work *open,
                                    struct opening opening, const th_client *client,
                                    th_error *error)
{
    const th_host *own = th_host_create(client);
    th_status status = session_create(session, own, NULL, error);
    if (*session) {
        (*session)->own_host = own;
        return session_call(*session, open, &opening, true, error);
    }
    if (own)
        th_host_destroy(own);
    return status;
}

th_status th_session_open(th_session **session, const char *params, const char *const *flags,
                          const th_client *client, th_error *error)
{
    return open_with_own_host(session, open_params, (struct opening){params, flags}, client, error);
}

th_status th_session_open_model(th_session **session, const char *path, const char *const *flags,
                                const th_client *client, th_error *error)
{
    return open_with_own_host(session, open_model, (struct opening){path, flags}, client, error);
}

/* ---- Closing */

static th_status end(th_session *session, const void *unused, th_error *error)
{
    (void)unused;
    return session_end(session, error);
}

/* After a failure, errors in closing are dropped, as they would most likely repeat it. */
static th_status close_parts(th_session *s, th_error *error)
{
    th_error ignored = {0};
    trainer_close(&s->trainer, &ignored);
    th_status status = reporters_close(&s->loop.reporters, s->failure.status ? &ignored : error);
    if (s->failure.status != TH_OK)
        replicas_leave(s->failure.status, &s->failure);
    else
        status = replicas_leave(status, error);
    th_checkpoint_unmatch(s->origin.source);
    th_checkpoint_close(&s->opened);
    output_dir_close(&s->dir);
    th_decoder_close(&s->decoder);
    th_arena_free(&s->completions);
    compiler_close(&s->compiler);
    inputs_destroy(&s->inputs);
    th_destroy_learner(&s->learner);
    queue_free(s->loop.queue);
    th_job_destroy(s->weights);
    th_arena_free(&s->loop.results);
    return s->failure.status != TH_OK ? TH_OK : status;
}

th_status th_session_close(th_session *session, th_error *error)
{
    if (!session)
        return TH_OK;
    th_status ended =
        session->failure.status == TH_OK ? session_call(session, end, NULL, true, error) : TH_OK;
    struct caller caller = context_enter(session->context);
    th_status closed = context_leave(caller, close_parts(session, error));
    th_host_destroy(&session->context->host);
    if (session->own_host)
        th_host_destroy(session->own_host);
    th_arena_free(&session->arena);
    free(session);
    return ended != TH_OK ? ended : closed;
}
