/* For a job that does not fit: compiling the variants that the SDK's search for a remedy asks for.
 * Neither the run nor its device is touched, and nothing is logged. */
#include "../loader/host.h"
#include "fit.h"

#include <math.h>
#include <stdlib.h>
#include <trainhost/lora.h>

/* It shares the run's model and data, and has params and a device of its own. */
struct variant {
    struct settings settings;
    th_learner learner;
    struct inputs inputs;
    struct compiler compiler;
    th_arena arena;
};

static const th_learner *copy_evaluator(struct variant *v, const th_learner *from)
{
    th_learner copy = *from;
    copy.arena = &v->arena;
    copy.root = v->learner.root;
    copy.params = v->learner.params;
    return th_arena_copy(&v->arena, &copy, sizeof copy);
}

static void copy_compiler(struct variant *v, const struct compiler *from)
{
    struct settings *copy = &v->settings;
    *copy = *from->settings;
    copy->arena = &v->arena;
    copy->root = th_config_copy(&v->arena, copy->root);
    copy->run = th_config_find(copy->root, "runconfig");
    th_config_put(copy->run, "dump_graph", NULL);
    copy->optimizer = th_config_find(copy->root, "optimizer");
    v->learner = *from->learner;
    v->learner.arena = &v->arena;
    v->learner.root = copy->root;
    v->learner.params = th_config_find(copy->root, "model");
    v->inputs = *from->inputs;
    v->inputs.settings = copy;
    v->inputs.learner = &v->learner;
    for (struct input *set = &v->inputs.eval; set && set->next; set = set->next)
        set->next = th_arena_copy(&v->arena, set->next, sizeof *set);
    v->inputs.train.learner = &v->learner;
    for (struct input *set = &v->inputs.eval; set; set = set->next)
        set->learner = set->evaluator ? copy_evaluator(v, set->evaluator) : &v->learner;
    v->compiler = (struct compiler){copy,
                                    from->origin,
                                    &v->learner,
                                    &v->inputs,
                                    .device = {from->device.backend},
                                    .launched = from->launched};
}

static void limit_input(struct variant *v, struct input *input, const th_variant *limits)
{
    int64_t rows = input->training ? limits->train_rows : limits->eval_rows;
    if (longest_row(input) > limits->length) {
        input->length = limits->length;
        if (input->lengths)
            input->lengths = th_cut_lengths(&v->arena, input->lengths, limits->length);
    }
    if (is_auto(input) || device_rows(&v->compiler, input->micro_batch_size) <= rows)
        return;
    input->params = th_config_copy(&v->arena, input->params);
    th_config_putf(&v->arena, input->params, "micro_batch_size", "%lld", (long long)rows);
}

static th_status apply_changes(struct variant *v, const th_variant *changes, th_error *error)
{
    if (v->arena.failed)
        return th_out_of_memory(error);
    for (struct input *input = main_input(&v->inputs); input; input = next_input(&v->inputs, input))
        limit_input(v, input, changes);
    for (const th_config *key = changes->keys->first; key; key = key->next)
        TH_TRY(th_config_set(&v->arena, v->settings.root, key->key, th_config_copy(&v->arena, key),
                             error));
    if (th_config_get(changes->keys,
                      "model.lora_params.r")) /* for the defaults of its other keys */
        th_config_check(&v->arena, th_config_find(v->learner.params, "lora_params"),
                        (const th_key *[]){th_lora_keys, NULL}, error);
    settings_refresh(&v->settings);
    v->compiler.largest_size_only = changes->rough;
    return v->arena.failed ? th_out_of_memory(error) : error->status;
}

static th_status compile_variant(struct variant *v, const struct compiler *original,
                                 const th_variant *changes, th_error *error)
{
    copy_compiler(v, original);
    TH_TRY(apply_changes(v, changes, error));
    struct device *device = &v->compiler.device;
    const th_backend *backend = device->backend;
    th_config *section;
    TH_TRY(backend_section(&v->settings, &backend->plugin, &section, error));
    TH_TRY(th_device_open(&context()->silent, device, backend, section, error));
    device->allow_host_ops = original->device.allow_host_ops;
    TH_TRY(plan_sharing(&v->compiler, error));
    if (v->compiler.sharing.count != original->sharing.count)
        host_group.count = host_group.local_count = v->compiler.sharing.count;
    share_batches(&v->compiler);
    return fit_quickly(&v->compiler, error);
}

/* It has a context of its own, since it may plan for another number of processes. */
static double variant_fullness(const th_misfit *job, const th_variant *changes)
{
    struct variant *v = calloc(1, sizeof *v);
    struct th_context *own = v ? context_create(context()) : NULL;
    double fullness = HUGE_VAL;
    if (own) {
        own->assets = context()->assets;
        own->group = host_group;
        own->group.dry = true;
        struct caller caller = context_enter(own);
        if (compile_variant(v, job->context, changes, &(th_error){0}) == TH_OK)
            fullness = th_job_fullness(&v->compiler.report);
        compiler_close(&v->compiler);
        th_arena_free(&v->arena);
        context_leave(caller, TH_OK);
        th_host_destroy(&own->host);
    }
    free(v);
    return fullness;
}

/* A validation_split beside other evaluations has no section, and follows the training's. */
static th_input_size size_of(const struct compiler *compiler, const struct input *input)
{
    return (th_input_size){
        .section = input->held_out && input->next ? (th_text){"train_input"}
                                                  : th_config_path(input->params),
        .training = input->training,
        .fixed_rows = is_auto(input) ? 0 : device_rows(compiler, input->micro_batch_size),
        .longest = longest_row(input),
        .is_pretokenized = !input->tokenizer && th_config_get(input->params, "data_dir"),
        .lengths = input->lengths};
}

th_status find_remedy(struct compiler *compiler, th_error *error)
{
    const struct settings *settings = compiler->settings;
    const th_config *model = compiler->learner->params;
    if (th_job_fits(&compiler->report))
        return TH_OK;
    th_input_size *sizes = NULL;
    int count = 0;
    for (struct input *input = main_input(compiler->inputs); input;
         input = next_input(compiler->inputs, input)) {
        if (!(sizes = th_arena_grow(settings->arena, sizes, count, sizeof *sizes)))
            return th_out_of_memory(error);
        sizes[count++] = size_of(compiler, input);
    }
    bool has_weights = compiler->origin->source->open || settings->checkpoint_path ||
                       th_config_get(model, "pretrained");
    bool loads_moments = compiler->origin->source->open && !compiler->origin->source->foreign &&
                         settings->states_to_load & STATE_OPTIMIZER;
    th_misfit job = {&compiler->report, settings->root, sizes, count, compiler->sharing,
                     settings->trains, compiler->recomputes, .has_params_file = !settings->predicts,
                     .may_shorten = compiler->learner->model.info.max_length > 0,
                     /* The replicas of a backend that counts its own devices share one device. */
                     .may_add_replicas = !th_counting_key(&compiler->device.backend->plugin) &&
                                         !settings->check_against,
                     /* A training that has begun cannot gain adapters. */
                     .may_add_lora = has_weights && !th_config_get(model, "lora_params") &&
                                     !compiler->origin->resumed,
                     .may_quantize = !compiler->origin->resumed,
                     .may_change_state_bits = !compiler->origin->resumed && !loads_moments,
                     .fullness = variant_fullness, .context = compiler};
    compiler->remedy = th_find_remedy(settings->arena, &job);
    return settings->arena->failed ? th_out_of_memory(error) : TH_OK;
}
