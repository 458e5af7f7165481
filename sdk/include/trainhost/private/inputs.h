/* Naming an input's data, and deriving one input's section from another's. */
#ifndef TRAINHOST_PRIVATE_INPUTS_H
#define TRAINHOST_PRIVATE_INPUTS_H

#include <trainhost/private/data_files.h>
#include <trainhost/private/learner.h>
#include <trainhost/private/order.h>

/* ---- identity.c */

/* The samples that an evaluation sees: the first `count` in `order`. */
typedef struct th_evaluated {
    const th_learner *learner;
    th_loaded_input input;
    th_dataset *dataset;
    const th_field *fields;
    int field_count;
    th_order order;
    int64_t count;
} th_evaluated;

/* Of those samples as the model gets them, and of the keys that scale their loss. */
TH_API th_status th_fingerprint_samples(th_arena *arena, th_evaluated *set, uint64_t *hash,
                                        th_error *error);
/* For reports, as in "reviews.csv, validation_split 0.1". */
TH_API th_path th_data_name(th_loaded_input input, bool synthetic);

/* ---- sections.c */

#define TH_SYNTHETIC_PROCESSOR "SyntheticDataProcessor"

/* Rewrites a section for --synthetic. `common` are the keys that every input has. */
TH_API void th_make_synthetic(th_learner *learner, const th_key *common, th_config *params,
                              th_error *error);
/* The section that evaluates on validation_split: train_input's data, and the keys of an eval_input
 * that has no data of its own, if one is `written`. It is no part of the root. Null for no memory.
 */
TH_API th_config *th_held_out_section(th_arena *arena, th_loaded_input train, th_config *written);
/* The max_sequence_length that predictions take from the `params` of a training, or null. */
TH_API const th_config *th_trained_length(const th_config *params);
/* Adds to a section for predictions what the `params` of the training said of how its data is read.
 * Messages name their `origin`. */
TH_API th_status th_inherit_from_training(const th_host *host, th_arena *arena,
                                          const th_config *params, const char *origin,
                                          th_config *input, th_error *error);
/* The same once a language model's file has turned out to hold prompts, and not choices. `trained`
 * is the training's section, or null. */
TH_API void th_inherit_for_prompts(th_arena *arena, const th_plugin *processor,
                                   const th_config *trained, th_config *input);

#endif
