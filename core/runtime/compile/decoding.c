/* The programs with which a run generates, and the size of their KV cache. */
#include "../base/log.h"
#include "fit.h"

/* Decoding reads all the weights for a few tokens, so it gains from more rows only until the
 * arithmetic takes as long as that. */
enum { AMPLE_TOKENS_PER_SLOT = 64, MOST_SLOTS = 256 };

static bool training_generates(const struct compiler *compiler)
{
    return compiler->settings->trains && compiler->inputs->train.rolls_out;
}

static int64_t asked_slots(const struct compiler *compiler)
{
    return th_config_integer(compiler->settings->run, "generation_batch_size");
}

/* The sequences that one process is given to generate at a time. */
static int64_t requests_of(const struct compiler *compiler, const struct input *input)
{
    if (input->rolls_out)
        return input->share;
    int64_t samples = input->info.samples ? evaluated_samples(compiler->settings, input)
                                          : input->batch_size; /* a dry run may lack the data */
    return th_divide_up(samples, compiler->sharing.count);
}

/* A training that generates decides alone, so that its bits do not depend on the evaluations. */
void reset_slots(struct compiler *compiler)
{
    int64_t ample = compiler->device.traits.ample_tokens, most = asked_slots(compiler), wanted = 0;
    if (!most)
        most = ample ? th_max(1, th_min(MOST_SLOTS, ample / AMPLE_TOKENS_PER_SLOT)) : MOST_SLOTS;
    for (const struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input))
        if (has_prompts(input) && (input->training || !training_generates(compiler)))
            wanted = th_max(wanted, requests_of(compiler, input));
    compiler->slots = th_min(wanted, most);
}

bool halve_slots(struct compiler *compiler, bool for_training)
{
    if (compiler->slots <= 1 || asked_slots(compiler) ||
        for_training != training_generates(compiler))
        return false;
    compiler->slots = th_divide_up(compiler->slots, 2);
    return true;
}

bool limit_slots(struct compiler *compiler)
{
    const th_job *job = compiler->job;
    int64_t room = compiler->report.limit_bytes, before = compiler->slots;
    for (int i = 0; i < job->state_count; i++)
        room -= job->states[i]->kind == TH_STATE_SCRATCH ? 0 : job->states[i]->bytes;
    for (bool halved = compiler->cache_bytes > 0 && !compiler->settings->validate_only;
         halved && compiler->cache_bytes / before * compiler->slots > room / 2;)
        halved = halve_slots(compiler, true);
    return compiler->slots < before;
}

th_status add_decoding(struct compiler *compiler, bool with_evaluation, th_job *job,
                       th_error *error)
{
    th_decoding *decoding = &compiler->inputs->decoding;
    *decoding = (th_decoding){.slots = compiler->slots};
    for (const struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input))
        if (has_prompts(input) && (input->training || with_evaluation))
            decoding->window = th_max(decoding->window, input->length);
    compiler->cache_bytes = 0;
    if (!decoding->window)
        return TH_OK;
    int first = job->state_count;
    TH_TRY(th_add_decoding_programs(compiler->learner, &compiler->device, job, decoding, error));
    for (int i = first; i < job->state_count; i++)
        if (job->states[i]->kind == TH_STATE_SCRATCH)
            compiler->cache_bytes += job->states[i]->bytes;
    return TH_OK;
}

void log_decoding(const struct compiler *compiler)
{
    const th_decoding *decoding = &compiler->inputs->decoding;
    if (decoding->program_count == 0)
        return;
    log_line(TH_INFO,
             "It generates %lld sequence(s) at once, of up to %lld tokens, in a KV cache of %s%s",
             (long long)decoding->slots, (long long)decoding->window,
             th_bytes_text(compiler->cache_bytes).text,
             training_generates(compiler) && th_is_modelled(&compiler->report)
                 ? "; the modelled speed leaves that out"
                 : "");
}
