/* What the files that choose and create a learner share. */
#ifndef SDK_MODELS_TASKS_H
#define SDK_MODELS_TASKS_H

#include <trainhost/private/learner.h>

/* Each gives null if there is none. `task` and `keys` may be null. */
const th_objective_table *introducer_of(const th_host *host, const th_task *task);
const char *usual_processor(const th_host *host, const th_model_table *model, const th_task *task);
const th_preset *preset_named(const th_model_table *model, const char *name);
const th_key *key_in(const th_key *keys, const char *name);

/* By its name or one of its aliases. */
bool is_called(const th_plugin *plugin, const char *name);

/* How much of a `model` section, or of an input's, suits this model and task. */
int model_evidence(const th_host *host, const th_model_table *model, const th_task *task,
                   const th_config *params);
int data_evidence(const th_host *host, const th_model_table *model, const th_task *task,
                  const th_config *input);

/* The family, joined with its class for the model's task; null if it has none. */
const th_family *class_for(const th_learner *l, const th_family *family);
/* The same for the family that the model was imported from. */
const th_family *imported_class(const th_learner *l);
/* The latter, or else the one that the model is nearest to; or null. */
const th_family *family_of(const th_learner *l);

/* What a `model` section's `quantize` asks for; TH_F32 for none. */
th_type quantized_type(const th_config *params);
/* Applies that key, once the graph's weights are frozen. Refuses it if it has no effect. */
th_status quantize_weights(const th_learner *l, th_graph *g, th_build request, th_error *error);

bool create_model(th_learner *l, th_error *error);
/* Unknown data has not given the main model its real tokenizer and labels, so the others are then
 * not compared with it. */
bool create_others(th_learner *l, bool data_unknown, th_error *error);
/* The task that the objective's first other model is trained for; null if that cannot be read. */
const char *task_of_others(const th_learner *l, const th_objective_table *objective);
/* Refuses an other model whose tokens or labels are not those of the main one, and sets its
 * label_order. `names` is null, or the params' list of what its outputs stand for. */
th_status check_agreement(const th_learner *l, th_learner *other, const th_config *names,
                          th_error *error);
/* For a created objective that does not introduce its task. Gives it the task's head, if it names
 * none. */
bool check_shared_task(th_learner *l, th_error *error);

/* trainable_tokens.c. The model's output_weight, if its task runs that layer; else null. */
const char *output_weight_of(const th_learner *l);
/* Gives lora_params the tokens that the starting checkpoint trains, unless they list their own. */
void inherit_trainable_tokens(const th_learner *l);

#endif
