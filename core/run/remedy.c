/* A job that does not fit: by how much, and what would make it. */
#include "fit.h"

static const char *joined(th_arena *arena, const char *first, const char *word, const char *second)
{
    return th_arena_printf(arena, "%s%s%s", first, *first && *second ? word : "", second);
}

static const char *changed_rows(const struct setup *setup, const struct input *input, bool is_auto,
                                int64_t before)
{
    if (is_auto || input->micro_batch_size == before)
        return "";
    return th_arena_printf(setup->arena, "%s.micro_batch_size to %lld", input->params->key,
                           (long long)device_rows(setup, input->micro_batch_size));
}

/* Shrinks the job with more freedom than the user gave, and adds what it took to `ways`, if that
 * fits. It leaves the job as it was. */
static th_status try_freedom(struct run *run, bool split, bool recompute, const char **ways,
                             th_error *error)
{
    struct setup *setup = &run->setup;
    th_arena *arena = setup->arena;
    struct freedom given = given_freedom(setup);
    struct freedom may = {given.split_training || (split && setup->trains),
                          given.split_evaluation || (split && setup->evaluates),
                          given.recompute || recompute};
    int64_t train = setup->train.micro_batch_size, eval = setup->eval.micro_batch_size;
    bool recomputed = run->recomputes;
    TH_TRY(shrink_to_fit(run, may, error));
    const char *way =
        joined(arena, changed_rows(setup, &setup->train, given.split_training, train), " and ",
               changed_rows(setup, &setup->eval, given.split_evaluation, eval));
    if (run->recomputes != recomputed && !given.recompute)
        way = joined(arena, way, " and ", "runconfig.recompute to true");
    if (job_fits(&run->report))
        *ways = joined(arena, *ways, ", or ", way);
    setup->train.micro_batch_size = train;
    setup->eval.micro_batch_size = eval;
    run->recomputes = recomputed;
    return compile_choice(run, setup->evaluates, error);
}

th_status find_remedy(struct run *run, th_error *error)
{
    const struct setup *setup = &run->setup;
    struct freedom given = given_freedom(setup);
    bool could_split = (!given.split_training && setup->train.micro_batch_size > 1) ||
                       (!given.split_evaluation && setup->eval.micro_batch_size > 1);
    bool could_recompute = setup->trains && !run->recomputes && !given.recompute;
    const char *ways = "";
    if (job_fits(&run->report))
        return TH_OK;
    if (could_split)
        TH_TRY(try_freedom(run, true, false, &ways, error));
    if (could_recompute)
        TH_TRY(try_freedom(run, false, true, &ways, error));
    if (could_split && could_recompute && !*ways)
        TH_TRY(try_freedom(run, true, true, &ways, error));
    if (*ways)
        run->remedy = th_arena_printf(setup->arena, "it fits if you set %s", ways);
    return TH_OK;
}

static th_path general_advice(const struct run *run)
{
    const struct setup *setup = &run->setup;
    if (th_job_state_bytes(run->job) > run->report.limit_bytes) { /* no batch is small enough */
        bool could_freeze = setup->trains && !th_config_get(setup->model.params, "lora_params");
        return th_path_of(
            "make the model smaller%s%s", could_freeze ? ", or set model.lora_params" : "",
            setup->trains ? ", or use runconfig.shard_optimizer on more replicas" : "");
    }
    bool could_shard = setup->trains && run->sharing.count > 1 && !run->sharing.sharding;
    return th_path_of("%s%smake the model smaller",
                      could_shard ? "set runconfig.shard_optimizer, or " : "",
                      setup->model.info.max_length ? "lower max_sequence_length, or " : "");
}

th_status check_run_fits(const struct run *run, th_error *error)
{
    const char *remedy = run->remedy ? run->remedy : run->report.modelled.remedy;
    return check_fit(&run->report, remedy ? remedy : general_advice(run).text, error);
}

th_status check_fit(const th_compile_report *report, const char *remedies, th_error *error)
{
    if (job_fits(report))
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "the job does not fit in memory: it needs %s, and there is %s, which is %s too "
                   "little; %s",
                   th_bytes_text(report->peak_bytes).text, th_bytes_text(report->limit_bytes).text,
                   th_bytes_text(report->peak_bytes - report->limit_bytes).text, remedies);
}
