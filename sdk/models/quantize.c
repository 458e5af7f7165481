/* model.quantize: which of a graph's weights are stored in blocks. */
#include "tasks.h"

#include <fnmatch.h>
#include <string.h>
#include <trainhost/passes.h>

#define SKIP_KEY "quantize_skip_modules"

th_type quantized_type(const th_config *params)
{
    return th_config_is(params, "quantize", "nf4")    ? TH_NF4
           : th_config_is(params, "quantize", "int8") ? TH_Q8
                                                      : TH_F32;
}

/* As transformers reads llm_int8_skip_modules: the start of a name, its end, or whole words in it.
 * Of regular expressions, only ".*" is known. */
static bool names_module(const char *given, const char *name)
{
    th_path pattern = th_path_of("%s", given);
    for (char *any; (any = strstr(pattern.text, ".*"));)
        *any = '*';
    return fnmatch(th_path_of("%s*", pattern.text).text, name, 0) == 0 ||
           fnmatch(th_path_of("*%s", pattern.text).text, name, 0) == 0 ||
           fnmatch(th_path_of("*.%s.*", pattern.text).text, name, 0) == 0;
}

static bool is_listed(const th_config *list, const char *name)
{
    for (const th_config *item = th_config_first(list); item; item = th_config_next(list, item))
        if (names_module(item->text, name))
            return true;
    return false;
}

/* `weight` is a name within the model. The layer may be listed by our name or by the family's. */
static bool is_skipped(const th_learner *owner, const char *weight)
{
    const th_config *list = th_config_get(owner->params, SKIP_KEY);
    const char *slash = strrchr(weight, '/');
    if (!list)
        return false;
    th_path ours = th_path_of("%.*s", (int)(slash ? slash - weight : INT16_MAX), weight);
    const th_family *family = family_of(owner);
    int number;
    const th_module *module = th_find_module(family, ours.text, &number);
    if (!module)
        return is_listed(list, ours.text);
    const char *prefix = module->flags & TH_MODULE_UNPREFIXED ? "" : family->prefix;
    const char *theirs[] = {module->theirs, module->stacked};
    for (int i = 0; i < TH_COUNT(theirs) && theirs[i]; i++)
        if (is_listed(list,
                      th_path_of("%s%s", prefix, th_module_name(theirs[i], number).text).text))
            return true;
    return is_listed(list, ours.text);
}

/* An other model, such as a teacher, goes by its own key. If it has none it goes by the main
 * model's, unless that came with a quantised folder. */
static bool follows_main_key(const th_learner *l, const th_learner *other)
{
    return !th_config_get(other->params, "quantize") && th_config_written(l->params, "quantize");
}

struct model_weights {
    const th_learner *owner;
    th_path scope;
};

static bool is_chosen(const void *context, const th_state *state)
{
    const struct model_weights *model = context;
    const char *name = th_within_scope(th_scope_of(state), model->scope.text);
    return name && th_is_other_weight(state) == (*model->scope.text != '\0') &&
           !is_skipped(model->owner, name);
}

/* Returns whether the job has any quantised weight of this model. */
static bool quantize_model(th_graph *g, const th_learner *owner, th_type type)
{
    if (type == TH_F32)
        return false;
    struct model_weights model = {owner};
    if (owner->model.name)
        model.scope = th_path_of(TH_OTHER_SCOPE "%s", owner->model.name);
    th_store_frozen_where(g, type, is_chosen, &model);
    const th_job *job = th_graph_job(g);
    for (int i = 0; i < job->state_count; i++)
        if (job->states[i]->kind == TH_STATE_FROZEN && job->states[i]->type == type &&
            is_chosen(&model, job->states[i]))
            return true;
    return false;
}

static bool freezes_some(const th_learner *l, const th_job *job)
{
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++)
        if (l->others[i])
            return true;
    for (int i = 0; i < job->state_count; i++)
        if (job->states[i]->kind == TH_STATE_FROZEN)
            return true;
    return false;
}

th_status quantize_weights(const th_learner *l, th_graph *g, th_build request, th_error *error)
{
    th_type type = quantized_type(l->params);
    /* Where some weights are frozen, the others are those that were trained, and stay as they are.
     */
    if (type != TH_F32 && request.purpose != TH_TRAIN && !freezes_some(l, th_graph_job(g)))
        th_freeze(g, "");
    bool applies = quantize_model(g, l, type);
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++) {
        const th_learner *other = l->others[i];
        if (other && follows_main_key(l, other))
            applies |= quantize_model(g, other, type);
        else if (other)
            quantize_model(g, other, quantized_type(other->params));
    }
    TH_TRY(th_graph_status(g, error));
    if (type == TH_F32 || applies || request.purpose != TH_TRAIN || request.pass > 0)
        return TH_OK;
    if (th_config_get(l->params, "lora_params"))
        return th_config_fail(error, l->params, "quantize",
                              "no linear layer is left to quantise; shorten model." SKIP_KEY
                              ", or set model.quantize: none");
    return th_config_fail(error, l->params, "quantize",
                          "%s%s is for frozen weights, and this run trains them all; add "
                          "model.lora_params for QLoRA, or set model.quantize: none",
                          th_config_written(l->params, "quantize") ? "" : "the pretrained model's ",
                          th_type_name(type));
}
