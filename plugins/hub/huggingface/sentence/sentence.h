/* The files that sentence-transformers adds to a model's folder. modules.json lists the steps from
 * a text to its embedding, and each has a config. They map to the model keys of `embed`, or for a
 * CrossEncoder to those of `rerank`. */
#ifndef PLUGINS_HUB_HUGGINGFACE_SENTENCE_SENTENCE_H
#define PLUGINS_HUB_HUGGINGFACE_SENTENCE_SENTENCE_H

#include "../huggingface.h"

#define MODULES_FILE "modules.json"
#define SENTENCE_FILE "config_sentence_transformers.json"
#define TRANSFORMER_FILE "sentence_bert_config.json"

/* ---- names.c */

bool is_embedder(const th_family *family);
bool is_reranker(const th_family *family);
/* Whether these files, and not config.json, hold a key of the family's model. */
bool is_sentence_key(const th_family *family, const char *key);

/* Our name for a choice, and theirs. A table ends with a null `ours`. */
struct choice {
    const char *ours, *theirs;
    const char *flag; /* a pooling mode's key before sentence-transformers 6 */
};

extern const struct choice poolings[], dense_activations[], score_activations[];

/* Each gives null if there is none. Their classes are matched by the last word. */
const struct choice *choice_of_ours(const struct choice *table, const char *name);
const struct choice *choice_of_theirs(const struct choice *table, const char *name);

/* Each dense layer has a file of weights to itself, and this names the tensors there. */
extern const th_family dense_family;
/* The number of the dense layer that has this state, or -1. */
int dense_number(const th_state *state);

/* ---- read.c */

/* What a folder has of those files. Each may be null. */
struct sentence_files {
    const char *folder;
    th_config *modules, *settings;
};

th_status sentence_open(const char *folder, th_arena *arena, struct sentence_files *files,
                        th_error *error);
/* The task that the folder was published for, if it is one of the two; else null. `config` is its
 * config.json. */
const char *sentence_task(const struct sentence_files *files, const th_config *config);
/* Adds to the params what the files say, if the family has one of the two tasks. Refuses each
 * module and option that is not implemented. */
th_status sentence_import(const struct sentence_files *files, const th_config *config,
                          th_arena *arena, const th_published *published, th_error *error);
/* Refuses the modules of a folder that has no config.json. */
th_status sentence_refuse(const struct sentence_files *files, th_error *error);
/* The folder of an embedder's dense layer, or null if it has no more. */
const char *sentence_dense_folder(const struct sentence_files *files, int number, th_arena *arena);

/* ---- write.c */

/* The files of an export, as a map from each one's path to its content; empty for any other task.
 * Adds to `config` what goes in config.json. */
th_status sentence_export(const th_export *request, const th_family *family, th_arena *arena,
                          th_config *config, th_config **files, th_error *error);
th_status sentence_write_dense(const th_export *request, th_drafts *drafts, th_arena *arena,
                               th_error *error);
/* The tokens at which the model's texts are cut. */
int64_t sentence_length(const th_export *request);

#endif
