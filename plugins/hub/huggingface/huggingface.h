/* Hugging Face's model folders. */
#ifndef PLUGINS_HUB_HUGGINGFACE_HUGGINGFACE_H
#define PLUGINS_HUB_HUGGINGFACE_HUGGINGFACE_H

#include <trainhost/format.h>
#include <trainhost/safetensors.h>

#define CONFIG_FILE "config.json"
#define GENERATION_FILE "generation_config.json"
#define WEIGHTS_FILE "model.safetensors"
#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_FILE "adapter_model.safetensors"
#define WRITER_KEY "trainhost_version" /* in the metadata of the weights that we write */

/* ---- json.c */

/* `path` must last as long as the tree. */
th_status config_read(th_arena *arena, const char *path, th_config **config, th_error *error);
/* The same for a folder's tokenizer_config.json, whose integers may pass 64 bits: each is given as
 * a number. Null if there is none. */
th_status tokenizer_config_read(th_arena *arena, const char *folder, th_config **config,
                                th_error *error);

/* ---- checks.c */

void check_imported_config(const th_host *host, const th_published *published, th_arena *arena,
                           const th_config *config, th_error *error);

/* ---- config.c */

/* Puts the values of these rows in the params, and their defaults in the config. */
void import_settings(const th_setting *const *tables, th_arena *arena, th_config *config,
                     th_config *params, th_error *error);
/* Also gives the config itself, with the defaults of the family's rows. That of a multimodal
 * folder is its text_config, which has a parent. */
th_status config_import(const th_host *host, const char *folder, th_wish wish, th_arena *arena,
                        th_published *published, th_config **config, th_error *error);
/* Refuses each key that the family cannot express. */
th_status config_export(const th_built *built, const th_family *family, th_arena *arena,
                        th_config **config, th_error *error);

/* Whether the config's class is a ...ForSequenceClassification. */
bool has_sequence_head(const th_config *config);
bool is_classifier(const th_family *family);
bool is_tagger(const th_family *family);
/* Whether a model key is one that a classifier's config has from its labels. */
bool is_label_key(const char *key);

/* ---- generation.c */

/* A folder's sampling settings as JSON, or null if it has none. */
th_status generation_import(const char *folder, th_arena *arena, const char **text,
                            th_error *error);
/* The base's settings with a map of our token ids over them. Null if memory has run out. */
const char *generation_export(const th_host *host, const th_config *token_ids, th_arena *arena);

/* ---- layout.c */

/* One of our weights, in a family's tables. */
struct located {
    const th_module *module; /* null if the family has no such weight */
    int number;
    const char *leaf; /* "weight", "bias", "lora_a"... */
};

struct located locate(const th_family *family, const th_state *state);
/* Ours, such as "model/block/3/ffn/up/bias". */
th_path our_name(const th_module *module, int number, const char *leaf);
/* Their module's, with the prefix. */
th_path their_module(const th_family *family, const th_module *module, int number);

/* And one of its tensors'. */
th_path their_name(const th_family *family, const th_module *module, int number, const char *leaf);

/* Whether their files have a tensor for each of a module's experts; and the module of one. Its name
 * is kept in `name`. */
bool has_tensor_per_expert(const th_module *module);
th_module expert_module(const th_module *module, int expert, th_path *name);
/* The module as transformers 5 has it, with the experts stacked in one parameter. */
th_module stacked_module(const th_module *module);

struct matrix {
    float *values;
    int64_t rows, columns;
};

/* Reorders the rows that rotate in each head: from halves to neighbouring pairs, or back. */
th_status reorder_heads(struct matrix m, const th_module *module, const th_model_info *model,
                        bool to_pairs, th_error *error);
/* From `parts` matrices, one after the other, to a head of each in turn. */
th_status interleave_heads(struct matrix m, int parts, int64_t head_size, th_error *error);
/* to[c, r] = from[r * stride + c], for `to` of that shape. */
void transpose(struct matrix to, const float *from, int64_t stride);

/* ---- shards.c */

struct shard {
    th_safetensors file;
    bool *used;             /* by tensor */
    struct packed **packed; /* by tensor, for those in 4 bits; or null if there are none */
};

struct shards {
    struct shard *items;
    int count;
};

/* Close even after a failure. */
th_status shards_open(struct shards *shards, const char *folder, th_arena *arena, th_error *error);
/* Of the start of every tensor, since reading them all could take minutes. */
th_status shards_fingerprint(const struct shards *shards, uint64_t *fingerprint, th_error *error);
void shards_close(struct shards *shards);

/* ---- bitsandbytes.c */

/* Turns any quantization_config into model keys, or refuses it by name. */
void import_quantization(const th_config *config, const th_family *family, th_arena *arena,
                         th_config *params, th_error *error);
/* Finds the tensors that are in 4 bits, and gives each its real shape, [out, in]. */
th_status shards_find_packed(const struct shards *shards, th_arena *arena, th_error *error);
bool is_packed(const struct shard *shard, const th_stored_tensor *tensor);
/* As th_safetensors_read_floats, for those too. */
th_status shard_read(const struct shard *shard, const th_stored_tensor *tensor, int64_t first,
                     int64_t count, float *values, th_error *error);

/* ---- import.c */

/* There if the imported weights had a tensor under a name that transformers does not load: which.
 */
#define RENAMED_ASSET "renamed_tensor"
/* There if they were the language model of a multimodal folder: its model_type. */
#define MULTIMODAL_ASSET "multimodal_type"

th_status import_open(const th_host *host, const char *folder, const th_built *built, bool whole,
                      th_import **opened, uint64_t *fingerprint, th_error *error);
th_status import_read(const th_import *opened, const th_state *state, float *values,
                      int64_t *filled, th_error *error);
void import_close(th_import *opened);

/* ---- adapter.c */

struct adapter {
    const th_host *host;
    const th_export *request;
    const th_family *family;
    th_arena *arena;
    const char *base; /* model.pretrained, if the frozen weights are that one's */
};

/* Sets the base. Refuses params that have changed its architecture. */
th_status adapter_find_base(struct adapter *adapter, th_error *error);
/* Whether the base's class has other models beside the family's, under names like its own. */
bool adapter_is_multimodal(const th_host *host, const th_family *family);
th_config *adapter_config(struct adapter *adapter);
/* Whether the adapter has all of a module, with any LoRA merged: PEFT's modules_to_save. */
bool adapter_saves(const struct adapter *adapter, struct located at);

/* ---- weights.c */

struct weights_file {
    const th_family *family;
    const th_config *config;
    const struct adapter *adapter; /* null for whole weights */
    int dense;                     /* the one dense layer of an embedder that it holds, or -1 */
};

/* Writes one safetensors file into the folder. An adapter that has a base goes on the weights as
 * they were published, so nothing is folded into it. */
th_status weights_write(const th_export *request, struct weights_file file, const char *folder,
                        th_error *error);

/* ---- export.c */

/* Whether trainhost wrote that file of weights in the folder. */
bool is_exported(const char *folder, const char *weights);
th_status export_write(const th_host *host, const th_export *request, th_error *error);

#endif
