/* Choosing the micro-batches, and whether to recompute. Only shapes and the memory limit count, so
 * the choice repeats. */
#include "run.h"

/* Below this, recomputing costs less time than splitting further. */
enum { FEWEST_CHEAP_TOKENS = 512 };

static bool is_auto(const struct input *input)
{
    return th_config_is(input->params, "micro_batch_size", "auto");
}

static bool may_recompute(const struct setup *setup)
{
    return th_config_is(setup->run, "recompute", "auto");
}

static double row_tokens(const struct setup *setup, const struct input *input)
{
    if (input->lengths)
        return lengths_mean(input);
    return setup->model.info.max_length ? (double)input->length : 1;
}

/* The rows in each of the fewest equal micro-batches of at most `most` rows. */
static int64_t equal_rows(const struct input *input, int64_t most)
{
    return th_divide_up(input->share, th_divide_up(input->share, th_max(1, most)));
}

static int64_t first_rows(const struct setup *setup, const struct input *input)
{
    int64_t batches = input->training ? th_config_integer(setup->optimizer, "grad_accum_steps") : 1;
    int64_t batch = th_divide_up(input->share, batches);
    int64_t asked = th_config_integer(input->params, "micro_batch_size");
    double ample = (double)setup->device.traits.ample_tokens / row_tokens(setup, input);
    if (!is_auto(input))
        return asked ? th_min(asked, batch) : batch;
    return ample > 0 && ample < (double)batch ? equal_rows(input, (int64_t)ample) : batch;
}

static bool is_unchanged(const struct run *run, const char *section, const char *key)
{
    return th_config_equal(th_config_get(th_config_get(run->source.facts.params, section), key),
                           th_config_get(th_config_get(run->setup.root, section), key));
}

/* A resume starts from the checkpoint's choices, and so keeps the bits if those still fit. */
static void start_training(struct run *run)
{
    struct setup *setup = &run->setup;
    const struct position *earlier = &run->source.facts.position;
    setup->train.micro_batch_size = first_rows(setup, &setup->train);
    run->recomputes = th_config_bool(setup->run, "recompute");
    if (!run->resumed || th_max(1, earlier->processes) != run->sharing.count ||
        !is_unchanged(run, "train_input", "batch_size") ||
        !is_unchanged(run, "optimizer", "grad_accum_steps") ||
        !is_unchanged(run, "train_input", "micro_batch_size"))
        return;
    if (is_auto(&setup->train))
        setup->train.micro_batch_size = equal_rows(&setup->train, earlier->micro_batch_size);
    if (may_recompute(setup) && is_unchanged(run, "runconfig", "recompute"))
        run->recomputes = earlier->recompute != 0;
}

/* False if it may not, or would leave fewer tokens than `fewest`. */
static bool halve(const struct setup *setup, struct input *input, double fewest)
{
    if (!is_auto(input) || input->micro_batch_size <= 1)
        return false;
    int64_t rows = equal_rows(input, th_divide_up(input->micro_batch_size, 2));
    if ((double)rows * row_tokens(setup, input) < fewest)
        return false;
    input->micro_batch_size = rows;
    return true;
}

/* Takes the cheapest step that is left, if any is. */
static bool shrink_training(struct run *run)
{
    struct setup *setup = &run->setup;
    if (!setup->trains)
        return false;
    if (halve(setup, &setup->train, FEWEST_CHEAP_TOKENS))
        return true;
    if (run->recomputes || !may_recompute(setup))
        return halve(setup, &setup->train, 0);
    run->recomputes = true;
    return true;
}

static bool shrink_evaluation(struct setup *setup)
{
    return setup->evaluates && halve(setup, &setup->eval, 0);
}

/* Without the evaluation, so that neither shrinks for the other's sake. */
static th_status fit_training(struct run *run, th_error *error)
{
    do
        TH_TRY(compile_choice(run, false, error));
    while (!job_fits(&run->report) && shrink_training(run));
    return TH_OK;
}

th_status fit_job(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    if (setup->trains)
        start_training(run);
    if (setup->evaluates)
        setup->eval.micro_batch_size = first_rows(setup, &setup->eval);
    TH_TRY(compile_choice(run, setup->evaluates, error));
    bool can_fit = true;
    if (!job_fits(&run->report) && setup->trains && setup->evaluates) {
        TH_TRY(fit_training(run, error));
        can_fit = job_fits(&run->report);
        TH_TRY(compile_choice(run, true, error));
    }
    while (can_fit && !job_fits(&run->report) && (shrink_evaluation(setup) || shrink_training(run)))
        TH_TRY(compile_choice(run, setup->evaluates, error));
    return TH_OK;
}

static bool could_split(const struct input *input)
{
    return !is_auto(input) && input->micro_batch_size > 1;
}

th_status check_run_fits(const struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;

    bool could_shard = setup->trains && run->sharing.count > 1 && !run->sharing.sharding;
    if (th_job_state_bytes(run->job) > run->report.limit_bytes) { /* no batch is small enough */
        bool could_freeze = setup->trains && !th_config_get(setup->model.params, "lora_params");
        th_path ways = th_path_of(
            "make the model smaller%s%s", could_freeze ? ", or set model.lora_params" : "",
            setup->trains ? ", or use runconfig.shard_optimizer on more replicas" : "");
        return check_fit(&run->report, ways.text, error);
    }
    bool could_recompute = setup->trains && !run->recomputes && !may_recompute(setup);
    th_path remedies = th_path_of(
        "%s%s%s%s%smake the model smaller",
        could_split(&setup->train) ? "set train_input.micro_batch_size to auto, or " : "",
        could_split(&setup->eval) ? "set eval_input.micro_batch_size to auto, or " : "",
        could_recompute ? "set runconfig.recompute to auto, or " : "",
        could_shard ? "set runconfig.shard_optimizer, or " : "",
        setup->model.info.max_length ? "lower max_sequence_length, or " : "");
    return check_fit(&run->report, remedies.text, error);
}

th_status check_fit(const th_compile_report *report, const char *remedies, th_error *error)
{
    if (job_fits(report))
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT, "the job does not fit in memory: it needs %s, and there is %s; %s",
        th_bytes_text(report->peak_bytes).text, th_bytes_text(report->limit_bytes).text, remedies);
}
