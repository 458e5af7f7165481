/* Generating text, one token at a time. */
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

static th_status open_decoder(th_session *s, const struct weights *weights, int64_t window,
                              th_error *error)
{
    if (!s->settings.root) /* a saved model's, to hold the backend's section */
        s->settings.root = th_config_new(&s->arena, TH_MAP, NULL, s->origin.source->path);
    TH_TRY(open_backend(&s->decoder.device, &s->settings,
                        s->is_saved ? s->options : s->settings.run, error));
    return th_decoder_open(&s->decoder, &s->learner, weights, window, error);
}

/* Compiles again only for a larger KV cache, and copies the weights again only after a step. */
static th_status prepare_decoder(th_session *s, const th_generation *request, th_error *error)
{
    struct weights weights;
    int64_t positions = s->learner.model.info.max_length;
    int64_t window =
        th_min(positions, request->cache_tokens
                              ? request->cache_tokens
                              : request->prompt_tokens + th_min(positions, request->max_tokens));
    TH_TRY(session_weights(s, &weights, error));
    if (window <= s->decoder.window)
        return weights.step == s->decoder.step ? TH_OK
                                               : th_decoder_reload(&s->decoder, &weights, error);
    th_decoder_close(&s->decoder);
    th_status status = open_decoder(s, &weights, window, error);
    if (status != TH_OK)
        th_decoder_close(&s->decoder);
    return status;
}

static bool ends_text(const th_tokenizer_info *info, int32_t token)
{
    for (int i = 0; i < info->stop_count; i++)
        if (info->stops[i] == token)
            return true;
    return false;
}

static th_status generate(th_session *s, const void *arguments, th_error *error)
{
    const th_generation *request = arguments;
    th_decoder *decoder = &s->decoder;
    if (request->prompt_tokens < 1 || request->max_tokens < 0 || request->cache_tokens < 0)
        return th_fail(error, TH_BAD_INPUT, "generating needs a prompt, and no negative count");
    const th_sampling *sampling = &request->sampling;
    if (!(sampling->temperature >= 0 && sampling->top_k >= 0 && sampling->top_p >= 0 &&
          sampling->top_p <= 1 && sampling->repetition_penalty >= 0))
        return th_fail(error, TH_BAD_INPUT,
                       "no sampling setting may be negative, and top_p is at most 1");
    TH_TRY(session_check_alone("generate", error));
    TH_TRY(find_tokenizer(s, NULL, error));
    TH_TRY(prepare_decoder(s, request, error));
    TH_TRY(th_decoder_set(decoder, request->prompt, request->prompt_tokens, error));
    const th_tokenizer_info *info = &s->tokenizer->info;
    for (int64_t i = 0; i < request->max_tokens; i++) {
        const float *logits;
        int32_t token;
        TH_TRY(th_decoder_logits(decoder, &logits, error));
        TH_TRY(th_sample_token(&request->sampling, request->first_draw + i, logits,
                               th_min(decoder->vocabulary, info->vocab_size),
                               decoder->context.items, decoder->context.count, &token, error));
        if (ends_text(info, token) && !request->ignore_eos)
            break;
        TH_TRY(th_decoder_add(decoder, token, error));
        if (request->take && !request->take(request->data, token))
            break;
    }
    return TH_OK;
}

th_status th_session_generate(th_session *session, const th_generation *request, th_error *error)
{
    return session_call(session, generate, request, false, error);
}
