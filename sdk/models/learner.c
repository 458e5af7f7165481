/* Creating a model and its objective, and building their graph. */
#include "../graph/internal.h"
#include "tasks.h"

#include <string.h>
#include <trainhost/lora.h>
#include <trainhost/passes.h>
#include <trainhost/private/reference.h>

/* A model is only near to a family if it has another kind of norm or of positions. */
static bool is_of_family(const th_learner *l, const th_family *family)
{
    const th_config *fixed = th_config_putf(l->arena, NULL, NULL, "%s", family->fixed);
    for (const th_config *value = fixed ? fixed->first : NULL; value; value = value->next) {
        const th_config *own = th_config_get(l->params, value->key);
        bool is_choice = value->type == TH_STRING && strcmp(value->key, "name") != 0;
        if (is_choice && own && !th_config_equal(own, value))
            return false;
    }
    return true;
}

const th_family *family_of(const th_learner *l)
{
    return l->origin ? l->origin : l->model.info.family;
}

const char *th_learner_name(const th_learner *l)
{
    const th_family *family = family_of(l);
    const char *written = th_config_string(l->params, "name");
    if (!family || !is_of_family(l, family) ||
        strcmp(family->model_type, l->model.table->plugin.name) == 0)
        return written;
    return family->model_type;
}

bool create_model(th_learner *l, th_error *error)
{
    th_instance *model = &l->model;
    inherit_trainable_tokens(l);
    if (!th_config_check(l->arena, l->params, (const th_key *[]){l->common_keys, model->keys, NULL},
                         error))
        return false;
    th_create_model *create =
        model->task && model->task->create ? model->task->create : model->table->create;
    th_error problem = {0}; /* a plugin may judge by an error that is empty at the start */
    th_status status = create(l->host, l->params, &model->model, &model->info, &problem);
    if (status != TH_OK) {
        th_fail(error, status, "%s", problem.message);
        model->info = (th_model_info){0};
        return false;
    }
    model->info.family = class_for(l, model->info.family);
    model->info.decodes &= !l->introducer || l->introducer->generates;
    return l->model_created = true;
}

static bool create_objective(th_learner *l, bool data_unknown, th_error *error)
{
    th_objective_request request = {th_config_get(l->root, "objective"), &l->model};
    if (!create_others(l, data_unknown, error))
        return false;
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++)
        request.others[i] = l->others[i] ? &l->others[i]->model : NULL;
    th_error problem = {0};
    th_status status = l->objective->create(l->host, &request, &l->handle, &l->info, &problem);
    if (status != TH_OK)
        th_fail(error, status, "%s", problem.message);
    if (status != TH_OK || l->objective == l->introducer || check_shared_task(l, error))
        return status == TH_OK;
    l->objective->destroy(l->handle);
    return false;
}

/* Ids that never occur still cost memory, and time in the output layer. */
void th_warn_of_spare_vocabulary(const th_learner *l)
{
    const th_config *params = l->params;
    int64_t own = th_config_integer(params, "vocab_size"), needed = l->data_vocabulary;
    if (th_config_get(params, "preset") && !th_config_written(params, "vocab_size") && needed > 0 &&
        own / 2 >= needed)
        l->host->log(TH_WARNING,
                     "The preset %s has a vocabulary of %s tokens, but the tokenizer has only %s; "
                     "set model.vocab_size: %lld for a smaller and faster model, or give "
                     "train_input.tokenizer",
                     th_config_string(params, "preset"), th_count_text(own).text,
                     th_count_text(needed).text, (long long)needed);
}

static bool lacks_required_key(const th_learner *l)
{
    for (const th_key *key = l->model.keys; key->name; key++)
        if (key->flags & TH_KEY_REQUIRED && !th_config_get(l->params, key->name))
            return true;
    return false;
}

bool th_create_learner(th_learner *l, bool data_unknown, th_error *error)
{
    const th_key *tables[] = {th_objective_keys, l->objective ? l->objective->plugin.keys : NULL,
                              NULL};
    bool sound = !l->objective ||
                 th_config_check(l->arena, th_config_find(l->root, "objective"), tables, error);
    sound &= !(error->status != TH_OK && data_unknown && lacks_required_key(l)) &&
             create_model(l, error);
    l->origin = imported_class(l);
    l->created = sound && (!l->objective || create_objective(l, data_unknown, error));
    if (l->recognised)
        l->host->log(TH_INFO, "model.name is not set; recognised %s from the model's keys",
                     th_learner_name(l));
    if (l->inferred && l->objective)
        l->host->log(TH_INFO, "objective.name is not set; it is %s, as %s",
                     l->objective->plugin.name, l->inferred);
    if (l->created && l->objective && l->others[0] && !l->objective->task &&
        !th_config_written(th_config_get(l->root, "objective"), "task"))
        l->host->log(TH_INFO,
                     "objective.task is not set; it is %s, as objective.%s is trained for that",
                     l->model.task->name, l->others[0]->model.name);
    return l->created;
}

void th_destroy_learner(th_learner *l)
{
    if (l->created && l->objective)
        l->objective->destroy(l->handle);
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++)
        if (l->others[i])
            th_destroy_learner(l->others[i]);
    if (l->model_created)
        l->model.table->destroy(l->model.model);
    if (l->source)
        th_checkpoint_close(l->source);
    l->created = l->model_created = false;
}

/* A prompt of several tokens only fills the KV cache. */
static void build_decoder(const th_instance *model, th_graph *g, th_build request)
{
    th_tokens tokens = th_read_tokens(g, model, request);
    th_value hidden = th_forward(g, model, &tokens);
    if (request.tokens > 1)
        return;
    th_output_layer layer = th_vocabulary_layer(g, model, hidden);
    th_enter(g, "head");
    th_output(g, TH_DECODE_LOGITS, th_leave(g, th_logits(g, layer.x, layer.weight, layer.bias)));
}

static void build_forward(const th_learner *l, th_graph *g, th_build request)
{
    if (request.sequences == 0)
        request.sequences = request.purpose == TH_DECODE ? 1 : (int)th_max(1, l->info.sequences);
    if (!l->objective)
        l->model.table->build(l->model.model, g, request);
    else if (request.purpose == TH_DECODE)
        build_decoder(&l->model, g, request);
    else
        l->objective->build(l->handle, g, request);
}

static void check_rows(th_graph *g, const struct port *ports, int count, int64_t rows)
{
    for (int i = 0; i < count; i++) {
        const struct port *port = &ports[i];
        const th_shape *shape = &port->public.shape;
        if (port->public.axis == TH_PER_SAMPLE && (shape->rank < 1 || shape->dims[0] != rows))
            th_graph_fail(g, "the field %s is %s, but the batch has %lld rows", port->public.name,
                          th_shape_text(*shape).text, (long long)rows);
    }
}

/* Such a pass has no micro-batch, so these ports would hold zeros. */
static void refuse_rows(th_graph *g, const struct port *ports, int count, const char *pass)
{
    for (const struct port *port = ports; port < ports + count; port++)
        if (port->public.axis != TH_NO_AXIS)
            th_graph_fail(g,
                          "the pass %s runs once, so %s cannot have a part for each sample; "
                          "declare it with th_input or th_output, with request.batch_rows rows",
                          pass, port->public.name);
}

/* Only an objective's `step` can bind such an input, so it would hold whatever was in memory. */
static void refuse_unbound_inputs(th_graph *g)
{
    for (const struct port *port = g->inputs; port < g->inputs + g->input_count; port++)
        if (port->public.source == TH_FROM_CALLER)
            th_graph_fail(g,
                          "nothing fills the input %s; declare it as a field of the batch with "
                          "th_batch_field, or bind it in the `step` of an objective",
                          port->public.name);
}

/* A pass need not run every model. A null scope means the main one. */
static bool has_weights(const th_graph *g, const char *scope)
{
    for (int i = 0; i < g->state_count; i++) {
        const th_state *state = g->job->states[i];
        if (g->states[i].old &&
            (scope ? th_is_weight(state) && th_within_scope(th_scope_of(state), scope)
                   : th_is_own_weight(state)))
            return true;
    }
    return false;
}

static bool trains_anything(const th_job *job)
{
    for (int i = 0; i < job->state_count; i++)
        if (th_is_weight(job->states[i]) && job->states[i]->kind != TH_STATE_FROZEN)
            return true;
    return false;
}

int th_pass_count(const th_learner *l)
{
    int count = 1;
    while (l->info.passes && count < TH_MAX_PASSES && l->info.passes[count - 1].name)
        count++;
    return count;
}

th_status th_build_learner(const th_learner *l, th_graph *g, th_build request, th_error *error)
{
    if (!g)
        return th_out_of_memory(error);
    g->dropout_off = l->info.no_dropout;
    build_forward(l, g, request);
    const th_step_pass *pass = request.pass > 0 ? &l->info.passes[request.pass - 1] : NULL;
    if (pass && pass->once) {
        refuse_rows(g, g->inputs, g->input_count, pass->name);
        refuse_rows(g, g->outputs, g->output_count, pass->name);
    }
    bool has_step = l->objective && l->objective->step;
    if (has_step && th_reference_pass(l))
        th_graph_fail(g, "an objective with a pass on_starting_weights cannot have a `step`");
    if (request.purpose != TH_DECODE && !has_step && (pass || !th_reference_pass(l)))
        refuse_unbound_inputs(g);
    check_rows(g, g->inputs, g->input_count, request.rows);
    check_rows(g, g->outputs, g->output_count, request.rows);
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++) {
        th_path scope =
            th_path_of(TH_OTHER_SCOPE "%s", l->others[i] ? l->others[i]->model.name : "");
        if (l->others[i] && has_weights(g, scope.text))
            th_freeze(g, scope.text);
    }
    th_lora lora = {.params = th_config_get(l->params, "lora_params"),
                    .family = family_of(l),
                    .training = request.purpose == TH_TRAIN,
                    .head = l->info.head,
                    .output_weight = output_weight_of(l)};
    if (lora.params && (request.pass == 0 || has_weights(g, NULL)))
        TH_TRY(th_add_adapters(g, lora, error));
    if (request.purpose == TH_TRAIN && request.pass == 0 && !trains_anything(g->job))
        th_graph_fail(g, "every weight is frozen, so there is nothing to train");
    TH_TRY(quantize_weights(l, g, request, error));
    /* Widening every weight for each token would make decoding several times as slow. A quantised
     * model has only its embeddings and output layer left, and memory is what it lacks. A run's job
     * has the one copy that its other programs read. */
    if (th_config_bool(l->params, "mixed_precision") &&
        (request.purpose != TH_DECODE || g->job->mixed_precision ||
         quantized_type(l->params) != TH_F32))
        th_store_frozen(g, "", TH_BF16);
    return th_graph_status(g, error);
}
