/* Which rows of the embedding and the output layer LoRA trains, and what that does to tied ones. */
#include "tasks.h"

#include <trainhost/lora.h>
#include <trainhost/rewrite.h>

#define EMBEDDING_KEY "trainable_token_indices"
#define OUTPUT_KEY "trainable_output_indices"

const char *output_weight_of(const th_learner *l)
{
    return !l->introducer || l->introducer->generates ? l->model.info.output_weight : NULL;
}

bool th_has_trainable_tokens(const th_learner *l)
{
    const th_config *lora = th_config_get(l->params, "lora_params");
    return th_config_get(lora, EMBEDDING_KEY) || th_config_get(lora, OUTPUT_KEY);
}

void inherit_trainable_tokens(const th_learner *l)
{
    th_config *lora = th_config_find(l->params, "lora_params");
    const th_config *earlier = th_config_get(th_config_get(l->earlier, "model"), "lora_params");
    if (!earlier || !lora || lora->type != TH_MAP || th_has_trainable_tokens(l))
        return;
    th_config_put(lora, EMBEDDING_KEY,
                  th_config_copy(l->arena, th_config_get(earlier, EMBEDDING_KEY)));
    if (!l->introducer || l->introducer->generates)
        th_config_put(lora, OUTPUT_KEY,
                      th_config_copy(l->arena, th_config_get(earlier, OUTPUT_KEY)));
}

static bool has_state(const th_job *job, const char *layer, const char *leaf)
{
    return th_find_state(job, th_path_of("model/%s/%s", layer, leaf).text) >= 0;
}

/* Whether a table learns already, whole or through its A and B. */
static bool learns(const th_job *job, const char *layer, const char *weight)
{
    int number = th_find_state(job, weight);
    return has_state(job, layer, TH_LORA_B) ||
           (number >= 0 && job->states[number]->kind != TH_STATE_FROZEN);
}

void th_train_tokens(const th_learner *l, const th_job *job, const th_ids *tokens)
{
    th_config *lora = th_config_find(l->params, "lora_params");
    th_config *list = th_config_putf(l->arena, NULL, NULL, "[]");
    for (int64_t i = 0; list && i < tokens->count; i++)
        th_config_putf(l->arena, list, NULL, "%d", tokens->items[i]);
    const char *weight = output_weight_of(l);
    bool tied = weight && th_find_state(job, weight) == th_find_state(job, TH_EMBEDDING_WEIGHT);
    bool output = weight && !learns(job, TH_OUTPUT_LAYER, TH_OUTPUT_WEIGHT);
    /* As in PEFT, the embedding's rows would be those of a tied output layer too. */
    bool embedding = !learns(job, TH_EMBEDDING_LAYER, TH_EMBEDDING_WEIGHT) && (output || !tied);
    if (embedding)
        th_config_put(lora, EMBEDDING_KEY, th_config_copy(l->arena, list));
    if (output && !(embedding && tied))
        th_config_put(lora, OUTPUT_KEY, list);
}

th_status th_untie_for_merging(const th_learner *l, th_job *job, bool *untied, th_error *error)
{
    *untied = output_weight_of(l) && th_find_state(job, TH_OUTPUT_WEIGHT) < 0 &&
              (has_state(job, TH_EMBEDDING_LAYER, TH_LORA_B) ||
               has_state(job, TH_OUTPUT_LAYER, TH_LORA_B) ||
               has_state(job, TH_OUTPUT_LAYER, TH_LORA_ROWS));
    if (!*untied)
        return TH_OK;
    th_state output = *job->states[th_find_state(job, TH_EMBEDDING_WEIGHT)];
    output.name = TH_OUTPUT_WEIGHT;
    return th_job_put_state(job, &output) < 0 ? th_out_of_memory(error) : TH_OK;
}
