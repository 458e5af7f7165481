/* A learner is a model together with its objective: the `model` and `objective` sections, from the
 * choice of their plugins to a forward graph with its loss.
 *
 * Order: th_choose_learner, th_add_model_defaults for what the data gives, th_create_learner,
 * th_build_learner any number of times, and in any case th_destroy_learner. The functions that
 * return bool report every fault that they find. */
#ifndef TRAINHOST_PRIVATE_LEARNER_H
#define TRAINHOST_PRIVATE_LEARNER_H

#include <trainhost/checkpoint.h>
#include <trainhost/objective.h>
#include <trainhost/private/device.h>

/* The keys that every objective has. */
TH_API const th_key th_objective_keys[];

typedef struct th_learner {
    /* Set these first. The rest starts zeroed. */
    const th_host *host;
    th_arena *arena;
    th_config *root, *params;  /* all the params, and their `model` section */
    const th_key *common_keys; /* those that every model has */
    const th_config *earlier;  /* the params of the checkpoint that the run starts from, or null */
    /* In a training, the checkpoint or published model that it starts from, or "" if the params
     * name none. Otherwise null. */
    const char *start;

    th_config *written; /* `root` before the choice added to it */
    th_instance model;
    const th_family *origin; /* the family that the model was imported from, or null */
    /* Both null for a model with a loss of its own. The second introduces the task. */
    const th_objective_table *objective, *introducer;
    th_objective *handle;
    th_objective_info info;
    struct th_learner *others[TH_MAX_OTHER_MODELS]; /* by the objective's other_models, or null */
    th_checkpoint *source;                          /* of such an other model */
    const int *label_order; /* for each of the main model's labels, its output for it; or null */
    bool model_created, created;

    bool recognised;         /* the params did not name the model */
    const char *inferred;    /* why the objective is this one, if the params did not name it */
    th_labels first_labels;  /* those of the starting model */
    int64_t data_vocabulary; /* the ids that the training data can have; 0 if it does not say */
} th_learner;

/* ---- choosing.c */

/* Which model and task are meant: as the params say, or once they are chosen, those. */
TH_API th_wish th_learner_wish(const th_learner *l);
/* Finds both plugins, and applies any preset. `published` is null, or the keys that
 * model.pretrained gives, with the name of an installed model. */
TH_API bool th_choose_learner(th_learner *l, const th_config *published, th_error *error);
/* Puts both sections back as they were written, so that they can be chosen again. */
TH_API void th_forget_choice(th_learner *l);
/* Fills the keys that the model declares and the user left out, from a YAML map of the data's. */
TH_API void th_add_model_defaults(th_learner *l, const char *yaml, const char *origin,
                                  th_error *error);
/* The usual one of the objective or the model, or null. */
TH_API const char *th_learner_processor(const th_learner *l);
/* Whether a data processor is the usual one of another objective, which the params leave open. */
TH_API bool th_processor_implies_task(const th_learner *l, const th_plugin *processor);

/* ---- learner.c */

/* The data is unknown if it was refused, or if something stands in for it or its tokenizer. It may
 * then have set none of the model's keys, so their lack is not added to an earlier error. */
TH_API bool th_create_learner(th_learner *l, bool data_unknown, th_error *error);
TH_API void th_warn_of_spare_vocabulary(const th_learner *l);
TH_API void th_destroy_learner(th_learner *l);
/* Builds the forward graph, with LoRA if the params ask for it. `g` may be null, for no memory. */
TH_API th_status th_build_learner(const th_learner *l, th_graph *g, th_build request,
                                  th_error *error);
/* Makes the graph's only outputs its parts of each th_batch_sum, named as the inputs for those. */
TH_API void th_output_batch_sums(th_graph *g);
/* With pass 0, the loss. */
TH_API int th_pass_count(const th_learner *l);
/* What people call the model, for messages: its family, such as qwen2, if it has one. */
TH_API const char *th_learner_name(const th_learner *l);

/* ---- evaluator.c */

/* A learner with the model of `l`, which must outlive it, and the objective of this name. Messages
 * point to the section `input`. `evaluator` is left alone after a failure. */
TH_API th_status th_create_evaluator(const th_learner *l, const char *name, const th_config *input,
                                     th_learner **evaluator, th_error *error);
/* It may be null. */
TH_API void th_destroy_evaluator(th_learner *evaluator);

/* ---- origin.c: the model that a run starts from */

/* The name that checkpoints know a model by: its task's alias, or else its plugin's name. */
TH_API const char *th_saved_name(const th_model_table *model, const th_task *task);
/* The task of a checkpoint with this name and params; null if `model` has a loss of its own. */
TH_API const char *th_saved_task(const th_model_table *model, const char *name,
                                 const th_config *root);
typedef enum th_kinship { TH_UNRELATED, TH_SAME_TRUNK, TH_SAME_TASK } th_kinship;
TH_API th_kinship th_kinship_with(const th_learner *l, const char *name, const th_config *root);
/* The objective of a related checkpoint, if it is not the learner's; else null. */
TH_API const char *th_other_objective(const th_learner *l, const th_checkpoint_facts *saved);
/* Finds a plugin that the file `origin` names. A path is refused: a checkpoint or a published model
 * must not be able to run code of its own. */
TH_API th_status th_find_installed(const th_host *host, th_plugin_kind kind, const char *name,
                                   const char *origin, const th_plugin **table, th_error *error);

/* Keeps a published model's keys, family and labels as assets. */
TH_API th_status th_keep_published(const th_host *host, const th_published *published,
                                   th_arena *arena, th_error *error);
/* Keeps only how it is to be sampled. */
TH_API th_status th_keep_generation(const th_host *host, const th_published *published,
                                    th_error *error);
/* The model's family that those assets name, or null. `task` gets that of their class. */
TH_API const th_family *th_kept_family(const th_host *host, const th_model_table *model,
                                       const char **task);
/* The `model` and `objective` sections that build an open checkpoint's model again. The objective
 * is the one that introduces its task, and no key names a source. */
TH_API th_status th_saved_params(const th_host *host, th_arena *arena, const th_checkpoint *source,
                                 th_config **root, th_error *error);
/* Whether the training data has other labels than the starting model. */
TH_API bool th_has_other_labels(const th_learner *l, th_error *error);

/* ---- trainable_tokens.c. The job has the learner's weights. */

TH_API bool th_has_trainable_tokens(const th_learner *l);
/* Has lora_params train these tokens' rows, in each table that does not learn already. */
TH_API void th_train_tokens(const th_learner *l, const th_job *job, const th_ids *tokens);
/* If merging the adapters would make a tied output layer differ from the embedding, gives the job a
 * weight for it. Its base values are the embedding's. */
TH_API th_status th_untie_for_merging(const th_learner *l, th_job *job, bool *untied,
                                      th_error *error);

/* ---- other_keys.c */

/* For a learner that has been chosen: reports each key that only another objective has, and removes
 * it, so that it is not also called unknown. */
TH_API void th_refuse_other_objectives_keys(const th_learner *l, th_error *error);

/* ---- others.c */

/* Gives the device the weights of the objective's other models, and keeps their fingerprints as an
 * asset. A training that `resumes` is refused if they differ from those that it has kept. */
TH_API th_status th_load_other_models(const th_learner *l, const struct device *device,
                                      const th_job *job, bool resumes, th_error *error);

#endif
