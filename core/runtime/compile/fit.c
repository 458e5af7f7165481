/* Choosing the micro-batches, and whether to recompute. Only shapes, the memory limit and modelled
 * times count, so the choice repeats. */
#include "fit.h"

#include "../base/log.h"

#include <math.h>
#include <trainhost/private/run_start.h>

/* Below this, recomputing costs less time than splitting further. */
enum { FEWEST_CHEAP_TOKENS = 512 };
/* A batch that is cheaper whole is split only past this many times the backend's ample_tokens. */
enum { MOST_AMPLE_KEPT_WHOLE = 4 };
/* Rollouts get a part of ample_tokens. Generating takes much of their step, so smaller
 * micro-batches cost little time, and they leave room for the KV cache. */
enum { ROLLOUTS_IN_AMPLE = 4 };

static bool explores(const struct input *input)
{
    return th_config_is(input->params, "micro_batch_size", "explore");
}

bool is_auto(const struct input *input)
{
    return th_config_is(input->params, "micro_batch_size", "auto") || explores(input);
}

/* What the params leave to `auto`. */
static struct auto_choices left_to_auto(const struct compiler *compiler)
{
    const struct settings *settings = compiler->settings;
    return (struct auto_choices){settings->trains && is_auto(&compiler->inputs->train),
                                 settings->trains &&
                                     th_config_is(settings->run, "recompute", "auto")};
}

static double row_tokens(const struct compiler *compiler, const struct input *input)
{
    if (input->rolls_out)
        return th_mean_length(input->lengths) / input->sequences;
    if (input->lengths)
        return th_mean_length(input->lengths);
    return compiler->learner->model.info.max_length ? (double)input->length : 1;
}

int64_t equal_rows(const struct input *input, int64_t most)
{
    return th_divide_up(input->share, th_divide_up(input->share, th_max(1, most)));
}

/* The devices that share each micro-batch within this process. */
static int64_t device_count(const struct compiler *compiler)
{
    const th_plugin *backend = &compiler->device.backend->plugin;
    const th_key *key = th_counting_key(backend);
    return key ? th_max(1, th_config_integer(th_config_get(compiler->settings->root, backend->name),
                                             key->name))
               : 1;
}

int64_t device_rows(const struct compiler *compiler, int64_t rows)
{
    return th_divide_up(rows, device_count(compiler));
}

/* Splitting a batch may cost a second forward pass, as it does a contrastive loss, or the
 * load-balancing loss of experts. */
static bool is_cheaper_whole(const struct input *input)
{
    if (input->sums_batch && input->share == input->batch_size)
        return true;
    return !input_needs_step(input->learner, input, input->share) &&
           input_needs_step(input->learner, input, th_divide_up(input->share, 2));
}

/* Each micro-batch that has a part of a group computes its prompt again. So that this takes less
 * time than the completions do, a long prompt needs more of them. */
static double ample_rows(const struct compiler *compiler, const struct input *input)
{
    double rows = (double)compiler->device.traits.ample_tokens / row_tokens(compiler, input);
    if (!input->rolls_out || rows == 0)
        return rows;
    int64_t prefix = rollout_prefix(input);
    return fmax(fmax(1, rows / ROLLOUTS_IN_AMPLE),
                (double)th_min(input->sequences, prefix / (input->length - prefix)));
}

int64_t first_rows(const struct compiler *compiler, const struct input *input)
{
    int64_t batches = input->training ? compiler->settings->grad_accum_steps : 1;
    int64_t batch = th_divide_up(input->share, batches);
    int64_t asked = th_config_integer(input->params, "micro_batch_size");
    double ample = ample_rows(compiler, input);
    if (!is_auto(input))
        return asked ? th_min(th_min(asked, batch) * device_count(compiler), batch) : batch;
    if (input->training && (double)batch <= MOST_AMPLE_KEPT_WHOLE * ample &&
        is_cheaper_whole(input))
        return batch;
    return ample > 0 && ample < (double)batch ? equal_rows(input, (int64_t)ample) : batch;
}

static void reset_choices(struct compiler *compiler)
{
    const struct settings *settings = compiler->settings;
    for (struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input))
        input->micro_batch_size = first_rows(compiler, input);
    compiler->recomputes = settings->trains && th_config_bool(settings->run, "recompute");
}

static bool is_unchanged(const struct compiler *compiler, const char *section, const char *key)
{
    return th_config_equal(th_saved_key(compiler->origin->source, section, key),
                           th_config_get(th_config_get(compiler->settings->root, section), key));
}

/* A resume starts from the checkpoint's choices, and so keeps the bits if those still fit. */
static bool reuse_earlier_choices(struct compiler *compiler, struct auto_choices may)
{
    const th_position *earlier = &compiler->origin->source->facts.position;
    if (!compiler->settings->trains || !compiler->origin->resumed ||
        earlier->processes != compiler->sharing.count ||
        !is_unchanged(compiler, "train_input", "batch_size") ||
        !is_unchanged(compiler, "optimizer", "grad_accum_steps") ||
        !is_unchanged(compiler, "train_input", "micro_batch_size"))
        return false;
    if (may.split_training)
        compiler->inputs->train.micro_batch_size =
            equal_rows(&compiler->inputs->train, earlier->micro_batch_size);
    if (may.recompute && is_unchanged(compiler, "runconfig", "recompute"))
        compiler->recomputes = earlier->recompute != 0;
    return true;
}

/* False if that would leave fewer tokens than `fewest`. */
static bool halve(const struct compiler *compiler, struct input *input, double fewest)
{
    int64_t rows = equal_rows(input, th_divide_up(input->micro_batch_size, 2));
    if (input->micro_batch_size <= 1 || (double)rows * row_tokens(compiler, input) < fewest)
        return false;
    input->micro_batch_size = rows;
    return true;
}

/* Takes the cheapest step that is left, if any is. */
static bool shrink_training(struct compiler *compiler, struct auto_choices may)
{
    if (may.split_training && halve(compiler, &compiler->inputs->train, FEWEST_CHEAP_TOKENS))
        return true;
    if (compiler->recomputes || !may.recompute)
        return (may.split_training && halve(compiler, &compiler->inputs->train, 0)) ||
               halve_slots(compiler, true);
    compiler->recomputes = true;
    return true;
}

static bool shrink_evaluation(struct compiler *compiler)
{
    bool shrank = halve_slots(compiler, false);
    for (struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input))
        shrank |= !input->training && is_auto(input) && halve(compiler, input, 0);
    return shrank;
}

/* Sets all that the params leave to `auto` to what takes the least memory. */
static void choose_smallest(struct compiler *compiler)
{
    reset_choices(compiler);
    while (shrink_training(compiler, left_to_auto(compiler)) || shrink_evaluation(compiler))
        continue;
}

/* Memory falls no faster than the rows do, unless they are packed: then attention may take the
 * square of them. */
int64_t most_rows_that_may_fit(const struct compiler *compiler)
{
    const struct input *input = main_input(compiler->inputs);
    double share = (double)compiler->report.limit_bytes / (double)compiler->report.peak_bytes;
    return input->lengths ? input->micro_batch_size
                          : (int64_t)(share * (double)input->micro_batch_size) + 1;
}

/* As shrink_training, but it skips the choices that the last report shows cannot fit. */
static bool shrink_enough(struct compiler *compiler, struct auto_choices may)
{
    int64_t most = most_rows_that_may_fit(compiler);
    bool recomputed = compiler->recomputes, shrank = shrink_training(compiler, may);
    for (bool more = shrank; more && compiler->recomputes == recomputed &&
                             compiler->inputs->train.micro_batch_size > most;)
        more = shrink_training(compiler, may);
    return shrank;
}

/* Packed rows have many programs. Where the largest alone does not fit, the rest are not built. */
static th_status compile_training(struct compiler *compiler, th_error *error)
{
    if (compiler->inputs->train.lengths && !compiler->largest_size_only) {
        compiler->largest_size_only = true;
        th_status status = compile_choice(compiler, false, error);
        compiler->largest_size_only = false;
        if (status != TH_OK || !th_job_fits(&compiler->report))
            return status;
    }
    return compile_choice(compiler, false, error);
}

/* For when the smallest micro-batches do not fit. A whole batch needs no sums of gradients, so
 * where the weights outweigh the activations it may take less. `whole_peak` is without recompute.
 */
static th_status try_whole_batch(struct compiler *compiler, int64_t whole_peak, th_error *error)
{
    enum { MOST_SAVED_BY_RECOMPUTE = 4 };
    struct input *train = &compiler->inputs->train;
    int64_t rows = train->micro_batch_size, peak = compiler->report.peak_bytes;
    if (rows == train->share || first_rows(compiler, train) != train->share ||
        whole_peak / MOST_SAVED_BY_RECOMPUTE > peak)
        return TH_OK;
    train->micro_batch_size = train->share;
    TH_TRY(compile_choice(compiler, compiler->settings->evaluates, error));
    if (compiler->report.peak_bytes < peak)
        return TH_OK;
    train->micro_batch_size = rows;
    return compile_choice(compiler, compiler->settings->evaluates, error);
}

/* Goes on from the choice that was compiled last, until one fits or none is left. */
static th_status shrink_to_fit(struct compiler *compiler, struct auto_choices may, th_error *error)
{
    const struct settings *settings = compiler->settings;
    if (limit_slots(compiler))
        TH_TRY(compile_choice(compiler, settings->evaluates, error));
    int64_t first_peak = compiler->report.peak_bytes;
    if (settings->trains && !th_job_fits(&compiler->report)) {
        /* Without the evaluation, so that neither shrinks for the other's sake. */
        if (settings->evaluates)
            TH_TRY(compile_training(compiler, error));
        while (!th_job_fits(&compiler->report) && shrink_enough(compiler, may))
            TH_TRY(compile_training(compiler, error));
        if (!th_job_fits(
                &compiler->report)) /* the report is to show the least that the job needs */
            choose_smallest(compiler);
        if (settings->evaluates || !th_job_fits(&compiler->report))
            TH_TRY(compile_choice(compiler, settings->evaluates, error));
    }
    while (!th_job_fits(&compiler->report) &&
           (shrink_evaluation(compiler) || shrink_training(compiler, may)))
        TH_TRY(compile_choice(compiler, settings->evaluates, error));
    return may.split_training && !th_job_fits(&compiler->report)
               ? try_whole_batch(compiler, first_peak, error)
               : TH_OK;
}

static th_status take_largest(struct compiler *compiler, struct auto_choices may, th_error *error)
{
    reset_choices(compiler);
    bool recalled = reuse_earlier_choices(compiler, may);
    TH_TRY(compile_choice(compiler, compiler->settings->evaluates, error));
    /* A modelled rate must not depend on the choices of an earlier run. */
    if (recalled && th_is_modelled(&compiler->report)) {
        reset_choices(compiler);
        TH_TRY(compile_choice(compiler, compiler->settings->evaluates, error));
    }
    return shrink_to_fit(compiler, may, error);
}

static th_status take_fastest(struct compiler *compiler, struct auto_choices may, bool lists_all,
                              th_error *error)
{
    reset_choices(compiler);
    TH_TRY(choose_fastest(compiler, may, lists_all, error));
    TH_TRY(compile_choice(compiler, compiler->settings->evaluates, error));
    return shrink_to_fit(compiler, may, error);
}

static bool compares_candidates(const struct compiler *compiler, struct auto_choices may)
{
    return compiler->device.traits.compares_speed &&
           (is_auto(main_input(compiler->inputs)) || may.recompute);
}

/* Where a backend compares candidates, the smallest micro-batch need not take the least memory. */
th_status fit_quickly(struct compiler *compiler, th_error *error)
{
    struct auto_choices may = left_to_auto(compiler);
    reset_slots(compiler);
    if (compares_candidates(compiler, may))
        return take_fastest(compiler, may, false, error);
    choose_smallest(compiler);
    return compile_choice(compiler, compiler->settings->evaluates, error);
}

th_status fit_job(struct compiler *compiler, th_error *error)
{
    const struct settings *settings = compiler->settings;
    struct auto_choices may = left_to_auto(compiler);
    bool compiles = !settings->validate_only;
    reset_slots(compiler);
    if (compiles && settings->trains && settings->evaluates && explores(&compiler->inputs->eval))
        log_line(TH_INFO, "eval_input.micro_batch_size: explore is auto, as only the training is "
                          "modelled in this mode");
    if (compiles && compares_candidates(compiler, may))
        return take_fastest(compiler, may, explores(main_input(compiler->inputs)), error);
    TH_TRY(take_largest(compiler, may, error));
    if (!compiles || !explores(main_input(compiler->inputs)) || !th_job_fits(&compiler->report))
        return TH_OK;
    if (th_is_modelled(&compiler->report))
        return take_fastest(compiler, may, true, error);
    log_line(TH_INFO, "micro_batch_size: explore is auto, as backend %s does not model its speed",
             compiler->device.backend->plugin.name);
    return TH_OK;
}
