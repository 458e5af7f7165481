/* Building a run's programs, and having the backend compile them. */
#include "compile.h"
#include "../base/log.h"
#include "../replicas/replicas.h"

#include <trainhost/print.h>
#include <trainhost/private/optimizer.h>
#include <trainhost/private/reference.h>
#include <trainhost/private/rollouts.h>

/* The last two run before the loss, and have no backward pass. COUNT is the loss's own graph as far
 * as its th_batch_sum, and a PASS is the objective's. */
enum program_kind { ACCUMULATE, UPDATE, EVALUATE, COUNT, PASS };

/* How many micro-batches rollouts take is not known until they have been made. */
static bool is_split(const struct input *input)
{
    return input->rolls_out || input->micro_batch_size < input->share;
}

/* With pass 0. */
static int pass_count(const th_learner *learner, const struct input *input)
{
    return th_reference_pass(learner) || input_needs_step(learner, input, input->micro_batch_size)
               ? th_pass_count(learner)
               : 1;
}

/* A job being built, and which composites it keeps. */
struct builder {
    struct compiler *compiler;
    th_job *job;
    th_claim_function *claims;
};

static th_status add_program(const struct builder *b, const struct input *input,
                             enum program_kind kind, int pass, struct size *size, th_error *error)
{
    static const char *const names[] = {"accumulate", "update", "evaluate", "count"};
    struct compiler *compiler = b->compiler;
    th_graph *g = th_graph_create(b->job);
    th_build request = input_request(input, input->micro_batch_size);
    request.tokens = size->tokens;
    request.pass = pass;
    bool learns = kind == ACCUMULATE || kind == UPDATE;
    const char *name = kind == PASS ? input->learner->info.passes[pass - 1].name : names[kind];
    th_status status = th_build_learner(input->learner, g, request, error);
    th_gradients gradients = {0};
    if (status == TH_OK && learns)
        gradients = th_differentiate(g, is_split(input));
    if (status == TH_OK && kind == COUNT)
        th_output_batch_sums(g);
    if (status == TH_OK && kind < COUNT)
        size->flops = th_model_flops(g, gradients);
    if (status == TH_OK && learns && compiler->recomputes)
        th_recompute(g, gradients);
    if (status == TH_OK && kind == UPDATE)
        status =
            th_optimizer_build(g, compiler->settings->optimizer, &compiler->learner->model.info,
                               gradients, compiler->sharing, error);
    if (status == TH_OK)
        status = th_finish_program(g, name, b->claims, &compiler->device, error);
    th_graph_destroy(g);
    return status;
}

/* The tokens of each size of its programs. Returns their count. */
static int list_sizes(const struct input *input, int64_t tokens[MAX_SIZES])
{
    if (only_generates(input))
        return 0;
    if (input->rolls_out)
        return th_rollout_sizes(rollout_tokens(input, input->micro_batch_size),
                                input->batch_size * input->sequences, tokens);
    bool buckets = input->training && th_config_get(input->params, "buckets");
    return input->lengths
               ? th_packed_sizes(input->lengths, input->micro_batch_size, buckets, tokens)
               : 1;
}

static th_status add_programs(const struct builder *b, struct input *input, th_error *error)
{
    const th_learner *learner = input->learner;
    int64_t tokens[MAX_SIZES] = {0};
    int count = list_sizes(input, tokens);
    input->size_count = b->compiler->largest_size_only ? (int)th_min(1, count) : count;
    for (struct size *size = input->sizes; size < input->sizes + input->size_count; size++) {
        *size = (struct size){tokens[size - input->sizes]};
        size->program = size->early_program = b->job->program_count;
        TH_TRY(add_program(b, input, input->training ? UPDATE : EVALUATE, 0, size, error));
        if (input->training && is_split(input)) {
            size->early_program = b->job->program_count;
            TH_TRY(add_program(b, input, ACCUMULATE, 0, size, error));
        }
        if (takes_batch_sum(b->job->programs[size->program])) {
            size->passes[0] = b->job->program_count;
            TH_TRY(add_program(b, input, COUNT, 0, size, error));
        }
        for (int pass = 1; pass < pass_count(learner, input); pass++) {
            bool is_built = size > input->sizes && learner->info.passes[pass - 1].once;
            size->passes[pass] = is_built ? size[-1].passes[pass] : b->job->program_count;
            if (!is_built)
                TH_TRY(add_program(b, input, PASS, pass, size, error));
        }
    }
    return TH_OK;
}

static void set_rows(th_duty *duties, const struct input *input)
{
    int64_t rows = input_request(input, input->micro_batch_size).rows;
    for (const struct size *size = input->sizes; size < input->sizes + input->size_count; size++) {
        duties[size->program].rows = duties[size->early_program].rows = rows;
        for (int pass = 0; pass < TH_MAX_PASSES; pass++)
            if (size->passes[pass])
                duties[size->passes[pass]].rows = rows;
    }
}

/* Tells a backend that models its speed how often each program runs in a batch. */
static th_status describe_workload(const struct compiler *compiler, bool with_evaluation,
                                   th_job *job, th_error *error)
{
    const struct settings *settings = compiler->settings;
    const struct input *input = main_input(compiler->inputs);
    if (only_generates(input))
        return TH_OK;
    th_duty *duties = th_arena_alloc(settings->arena, (size_t)job->program_count * sizeof *duties);
    if (!duties)
        return th_out_of_memory(error);
    double mean = input->lengths ? th_mean_length(input->lengths) : 0;
    const struct size *size = smallest_size(input, mean * (double)input->micro_batch_size);
    int64_t micro_batches = th_divide_up(input->share, input->micro_batch_size);
    duties[size->early_program].runs = micro_batches - 1;
    duties[size->program].runs++;
    if (size->passes[0])
        duties[size->passes[0]].runs = micro_batches;
    for (int pass = 1; pass < pass_count(input->learner, input); pass++)
        duties[size->passes[pass]].runs =
            input->learner->info.passes[pass - 1].once ? 1 : micro_batches;
    job->workload = (th_workload){input->batch_size, settings->trains, compiler->recomputes,
                                  compiler->sharing.sharding != TH_UNSHARDED, duties};
    for (; input; input = next_input(compiler->inputs, input))
        if (input->training || with_evaluation)
            set_rows(duties, input);
    return TH_OK;
}

static th_status build_job(struct compiler *compiler, bool with_evaluation,
                           th_claim_function *claims, th_job **job, th_error *error)
{
    struct builder b = {compiler, *job = th_job_create(), claims};
    if (!b.job)
        return th_out_of_memory(error);
    b.job->copies = compiler->copies;
    b.job->mixed_precision = th_config_bool(compiler->learner->params, "mixed_precision");
    for (struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input))
        if (input->training || with_evaluation)
            TH_TRY(add_programs(&b, input, error));
    TH_TRY(add_decoding(compiler, with_evaluation, b.job, error));
    return describe_workload(compiler, with_evaluation, b.job, error);
}

static th_status dump_if_asked(struct compiler *compiler, bool with_evaluation, th_error *error)
{
    const struct settings *settings = compiler->settings;
    if (!settings->dump_graph || !is_chief())
        return TH_OK;
    th_job *unlowered;
    th_status status = build_job(compiler, with_evaluation, th_claims_all, &unlowered, error);
    if (status == TH_OK)
        status =
            th_dump_job(settings->dump_graph, settings->dump_scope ? settings->dump_scope : "",
                        unlowered, compiler->job, compiler->device.backend->plugin.name, error);
    th_job_destroy(unlowered);
    return status;
}

th_status compile_choice(struct compiler *compiler, bool with_evaluation, th_error *error)
{
    th_job *previous = compiler->job; /* the backend may hold it until it has compiled the next */
    th_status status =
        build_job(compiler, with_evaluation, th_device_claims, &compiler->job, error);
    if (status == TH_OK) /* now, as the backend may yet refuse the job */
        status = dump_if_asked(compiler, with_evaluation, error);
    if (status == TH_OK && !compiler->settings->validate_only)
        status = th_device_compile(&compiler->device, compiler->job, &compiler->report, error);
    if (status != TH_OK)
        th_device_close(&compiler->device);
    th_job_destroy(previous);
    return status;
}

/* Lowers a choice to the least that any process has made. */
static th_status take_least(th_arena *arena, int64_t *choice, bool *changed, th_error *error)
{
    int64_t *all = th_arena_alloc(arena, (size_t)host_group.count * sizeof *all);
    if (!all)
        return th_out_of_memory(error);
    all[host_group.rank] = *choice;
    TH_TRY(replicas_all_gather(all, sizeof *all, error));
    for (int rank = 0; rank < host_group.count; rank++)
        *choice = th_min(*choice, all[rank]);
    *changed |= *choice != all[host_group.rank];
    return TH_OK;
}

/* All must run as many micro-batches, so all take the choice that needs the least memory. */
static th_status agree_on_fit(struct compiler *compiler, th_error *error)
{
    const struct settings *settings = compiler->settings;
    int64_t keeps_activations = !compiler->recomputes;
    bool changed = false;
    TH_TRY(take_least(settings->arena, &keeps_activations, &changed, error));
    TH_TRY(take_least(settings->arena, &compiler->slots, &changed, error));
    for (struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input))
        TH_TRY(take_least(settings->arena, &input->micro_batch_size, &changed, error));
    compiler->recomputes = !keeps_activations;
    return changed ? compile_choice(compiler, settings->evaluates, error) : TH_OK;
}

void share_batches(struct compiler *compiler)
{
    for (struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input)) {
        int64_t all = input->batch_size * (input->rolls_out ? input->sequences : 1);
        input->share = only_generates(input) ? 1 : th_divide_up(all, compiler->sharing.count);
    }
}

th_status compile_job(struct compiler *compiler, th_error *error)
{
    const struct settings *settings = compiler->settings;
    if (!settings->validate_only)
        log_line(TH_INFO, "Compiling %s for backend %s", th_learner_name(compiler->learner),
                 compiler->device.backend->plugin.name);
    share_batches(compiler);
    TH_TRY(fit_job(compiler, error));
    if (replicas_joined())
        TH_TRY(agree_on_fit(compiler, error));
    TH_TRY(find_remedy(compiler, error));
    if (!(compiler->whole = th_whole_states(compiler->job)))
        return th_out_of_memory(error);
    if (settings->dump_graph)
        log_line(TH_INFO, "Wrote the graph to %s", settings->dump_graph);
    return log_compilation(compiler, error);
}
