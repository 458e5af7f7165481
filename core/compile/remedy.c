/* A job that does not fit: by how much, and what would make it. */
#include "fit.h"

static const char *joined(th_arena *arena, const char *first, const char *word, const char *second)
{
    return th_arena_printf(arena, "%s%s%s", first, *first && *second ? word : "", second);
}

/* Goes through the inputs: the training's, then each of the evaluation's. */
static struct input *next_input(struct setup *setup, const struct input *input)
{
    return input == &setup->train ? &setup->eval : input->next;
}

static const char *changed_rows(const struct setup *setup, const struct input *input,
                                int64_t before)
{
    if (is_auto(input) || input->micro_batch_size == before)
        return "";
    return th_arena_printf(setup->arena, "%s.micro_batch_size to %lld",
                           th_config_path(input->params).text,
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
    int64_t *before = NULL;
    int count = 0;
    for (struct input *input = &setup->train; input; input = next_input(setup, input)) {
        if (!(before = th_arena_grow(arena, before, count, sizeof *before)))
            return th_out_of_memory(error);
        before[count++] = input->micro_batch_size;
    }
    bool recomputed = run->recomputes;
    TH_TRY(shrink_to_fit(run, may, error));
    const char *way = "";
    for (struct input *input = &setup->train; input; input = next_input(setup, input)) {
        way = joined(arena, way, " and ", changed_rows(setup, input, *before));
        input->micro_batch_size = *before++;
    }
    if (run->recomputes != recomputed && !given.recompute)
        way = joined(arena, way, " and ", "runconfig.recompute to true");
    if (job_fits(&run->report))
        *ways = joined(arena, *ways, ", or ", way);
    run->recomputes = recomputed;
    return compile_choice(run, setup->evaluates, error);
}

th_status find_remedy(struct run *run, th_error *error)
{
    struct setup *setup = &run->setup;
    struct freedom given = given_freedom(setup);
    bool could_recompute = setup->trains && !run->recomputes && !given.recompute;
    bool could_split = false;
    for (struct input *input = &setup->train; input; input = next_input(setup, input))
        could_split |= !is_auto(input) && input->micro_batch_size > 1;
    const char *ways = "";
    if (job_fits(&run->report))
        return TH_OK;
    if (run->report.modelled.remedy) /* before the backend sees choices that the user ruled out */
        run->remedy = th_arena_printf(setup->arena, "%s", run->report.modelled.remedy);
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
