/* Generating text, for one request or for many at once. */
#include "internal.h"

static const char *name_of_weights(const th_session *s)
{
    return s->is_saved ? s->origin.source->path : s->settings.model_dir;
}

static th_status assume_tokenizer(const th_session *s, const th_open_tokenizer **tokenizer,
                                  th_error *error)
{
    TH_TRY(th_tokenizer_assumed(tokenizers(), tokenizer, error));
    int64_t vocabulary = th_config_integer(s->learner.params, "vocab_size");
    if (vocabulary > (*tokenizer)->info.vocab_size) /* its text would be nonsense */
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has no tokenizer for its %s tokens; name the one that made its data "
                       "with --tokenizer",
                       name_of_weights(s), th_count_text(vocabulary).text);
    log_line(TH_WARNING, "%s has no tokenizer, so %s is taken; --tokenizer names another",
             name_of_weights(s), (*tokenizer)->table->plugin.name);
    return TH_OK;
}

static th_status find_tokenizer(th_session *s, const void *unused, th_error *error)
{
    const th_open_tokenizer *found = NULL;
    (void)unused;
    if (s->tokenizer)
        return TH_OK;
    TH_TRY(session_model(s, error));
    TH_TRY(session_own_tokenizer(s, &found, error));
    const th_task *task = s->learner.model.task;
    if (!s->learner.model.info.decodes)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: holds a %s model%s%s, which does not generate text", name_of_weights(s),
                       th_learner_name(&s->learner), task ? " for " : "", task ? task->name : "");
    if (!found)
        TH_TRY(assume_tokenizer(s, &found, error));
    s->tokenizer = found;
    return TH_OK;
}

th_status th_session_tokenizer(th_session *session, const th_open_tokenizer **tokenizer,
                               th_error *error)
{
    TH_TRY(session_call(session, find_tokenizer, NULL, false, error));
    *tokenizer = session->tokenizer;
    return TH_OK;
}

/* One call's requests. */
struct batch_of_requests {
    th_requests requests;
    int64_t rows;
    th_completion *completions;
};

static th_status open_decoder(th_session *s, const struct weights *weights, th_decoding wanted,
                              th_error *error)
{
    if (!s->settings.root) /* a saved model's, to hold the backend's section */
        s->settings.root = th_config_new(&s->arena, TH_MAP, NULL, s->origin.source->path);
    s->decoder_device = (struct device){0};
    s->decoder = (th_decoder){&s->decoder_device, wanted};
    s->decoder_rows = wanted.slots;
    TH_TRY(open_backend(&s->decoder_device, &s->settings,
                        s->is_saved ? s->options : s->settings.run, error));
    return th_decoder_open(&s->decoder, &s->learner, s->tokenizer, weights, error);
}

static int64_t window_for(const th_session *s, const th_generation *request)
{
    int64_t positions = s->learner.model.info.max_length;
    return th_min(positions, request->cache_tokens
                                 ? request->cache_tokens
                                 : request->prompt_tokens + th_min(positions, request->max_tokens));
}

/* Compiles again only for a longer KV cache or other rows, and copies the weights again only after
 * a step. */
static th_status prepare_decoder(th_session *s, const struct batch_of_requests *batch,
                                 th_error *error)
{
    struct weights weights;
    th_decoding wanted = {th_min(batch->rows, batch->requests.count)};
    for (int64_t i = 0; i < batch->requests.count; i++)
        wanted.window = th_max(wanted.window, window_for(s, &batch->requests.items[i]));
    TH_TRY(session_weights(s, &weights, error));
    if (wanted.window <= s->decoder.decoding.window && wanted.slots <= s->decoder_rows &&
        s->decoder_rows <= batch->rows)
        return weights.step == s->decoder.step ? TH_OK
                                               : th_decoder_reload(&s->decoder, &weights, error);
    th_decoder_close(&s->decoder);
    th_status status = open_decoder(s, &weights, wanted, error);
    if (status != TH_OK)
        th_decoder_close(&s->decoder);
    return status;
}

static th_status generate(th_session *s, const void *arguments, th_error *error)
{
    const struct batch_of_requests *batch = arguments;
    const th_requests *requests = &batch->requests;
    if (requests->count < 1 || batch->rows < 1)
        return th_fail(error, TH_BAD_INPUT, "generating needs at least one request and one row");
    for (int64_t i = 0; i < requests->count; i++)
        TH_TRY(th_check_generation(&requests->items[i], error));
    TH_TRY(session_check_alone("generate", error));
    TH_TRY(find_tokenizer(s, NULL, error));
    TH_TRY(prepare_decoder(s, batch, error));
    th_arena earlier = s->completions; /* the prompts may be its tokens */
    s->completions = (th_arena){0};
    th_status status = th_scheduler_run(s->decoder.scheduler, requests, &s->completions,
                                        batch->completions, error);
    th_arena_free(&earlier);
    return status;
}

th_status th_session_generate_batch(th_session *session, const th_generation *requests,
                                    int64_t count, int64_t rows, th_completion *completions,
                                    th_error *error)
{
    struct batch_of_requests batch = {{requests, count}, rows, completions};
    return session_call(session, generate, &batch, false, error);
}

th_status th_session_generate(th_session *session, const th_generation *request, th_error *error)
{
    return th_session_generate_batch(session, request, 1, 1, &(th_completion){0}, error);
}
