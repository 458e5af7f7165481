/* Hugging Face's model folders. */
#ifndef PLUGINS_HUB_HUGGINGFACE_HUGGINGFACE_H
#define PLUGINS_HUB_HUGGINGFACE_HUGGINGFACE_H

#include <trainhost/drafts.h>
#include <trainhost/format.h>
#include <trainhost/safetensors.h>

#define CONFIG_FILE "config.json"
#define GENERATION_FILE "generation_config.json"
#define WEIGHTS_FILE "model.safetensors"
#define INDEX_FILE WEIGHTS_FILE ".index.json"
#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_FILE "adapter_model.safetensors"
#define WRITER_KEY "trainhost_version" /* in the metadata of the weights that we write */
/* There too, after QLoRA: model.quantize, and quantize_skip_modules as JSON. */
#define QUANTIZE_KEY "trainhost_quantize"
#define SKIPPED_KEY "trainhost_quantize_skip_modules"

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

struct peft_folder;

/* Puts the values of these rows in the params, and their defaults in the config. */
void import_settings(const th_setting *const *tables, th_arena *arena, th_config *config,
                     th_config *params, th_error *error);
/* Also gives the config itself, with the defaults of the family's rows. That of a multimodal
 * folder is its text_config, which has a parent. */
th_status config_import(const th_host *host, const struct peft_folder *folder, th_wish wish,
                        th_arena *arena, th_published *published, th_config **config,
                        th_error *error);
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

/* The module that holds that parameter, without the prefix; and PEFT's wrapper of it for `at`. */
th_path experts_holder(const th_module *module, int number);
th_path experts_wrapper(const th_job *job, struct located at);

/* The embedding or the output layer. */
bool is_token_table(const th_module *module);

#define PEFT_PREFIX "base_model.model."
/* What follows the name of an adapted table, for its weight. */
#define PEFT_BASE_TABLE ".base_layer.weight"
#define PEFT_ROWS_BASE_TABLE ".token_adapter" PEFT_BASE_TABLE
/* What follows their module's name, for one of our adapters. */
const char *peft_ending(struct located at);
/* Whether PEFT has that adapter transposed. */
bool peft_transposes(struct located at);

/* PEFT's task_type for each of our tasks. The table ends with nulls. */
extern const struct peft_task {
    const char *ours, *theirs;
} peft_tasks[];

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
/* One more file, for shards that are open or zeroed. */
th_status shards_add(struct shards *shards, const char *path, th_arena *arena, th_error *error);
/* Of the start of every tensor, since reading them all could take minutes. */
th_status shards_fingerprint(const struct shards *shards, uint64_t *fingerprint, th_error *error);
void shards_close(struct shards *shards);

/* Writes tensors in order, into one file or as many as their size needs. */
struct shard_writer {
    th_drafts *drafts;
    const char *folder, *name;     /* the name is that of a single file */
    const th_safetensors *content; /* all the tensors, and each file's metadata */
    int64_t most_bytes;            /* in a file, unless one tensor alone has more */

    int count, begun; /* of files */
    int next, end;    /* the next tensor, and the first of the next file */
    FILE *stream;
    th_path path;
};

/* Counts the files, and writes the index if there are several. */
th_status shards_begin(struct shard_writer *w, th_error *error);
/* Writes the next tensors, as many as have these bytes. */
th_status shards_write(struct shard_writer *w, const void *data, int64_t bytes, th_error *error);
bool is_shard_name(const char *name);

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

/* ---- peft_folder.c */

/* A folder to import: a whole model, or a PEFT adapter with its base. */
struct peft_folder {
    th_config *config;       /* the adapter's; null for a whole model */
    struct shards weights;   /* the adapter's */
    const char *base;        /* its base's path or address */
    const char *base_folder; /* the one with the config.json */
    const char *sentence_folder;
};

bool is_peft_folder(const char *folder);
th_status peft_find_base(const char *folder, th_path *base, th_error *error);
/* Refuses each key that is not implemented. Close its weights even after a failure. */
th_status peft_open(const th_host *host, const char *folder, th_arena *arena,
                    struct peft_folder *peft, th_error *error);
/* Null if it names none. */
const char *peft_task(const struct peft_folder *peft);
/* The outputs of the head that it has saved, or 0. */
int64_t peft_label_count(const struct peft_folder *peft, const th_family *family);
/* Adds lora_params to the base's params, and the rows of any new tokens. */
th_status peft_import_config(const struct peft_folder *peft, const th_config *base_config,
                             th_arena *arena, th_published *published, th_error *error);
/* Null if there is none. `module` is their name without the prefix. */
const th_stored_tensor *peft_find(const struct peft_folder *peft, const th_family *family,
                                  const char *module, const char *ending);
const th_stored_tensor *peft_find_table(const struct peft_folder *peft, const th_family *family,
                                        const th_module *module);

/* ---- peft_tensors.c */

/* The tensor that has the weight or adapter, or null. */
const th_stored_tensor *peft_find_state(const struct peft_folder *peft, const th_family *family,
                                        const th_job *job, const th_state *state);
/* Refuses a tensor that no weight has taken, as leaving it out would change the model. */
th_status peft_check_all_used(const struct peft_folder *peft, const th_family *family,
                              const th_job *job, th_error *error);
th_shape peft_experts_shape(struct located at, th_shape ours);
th_status peft_read_experts(const th_safetensors *file, const th_stored_tensor *tensor,
                            struct located at, th_shape shape, float *values, th_error *error);

/* ---- import.c */

/* There if they were an adapter's: its base's path or address. */
#define ADAPTER_BASE_ASSET "adapter_base"
/* There if that adapter had its own copy of a frozen embedding or output layer. */
#define OWN_TABLES_ASSET "own_tables"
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

bool is_listed(const th_config *list, const char *text);
/* The tokens of a table's TH_LORA_ROWS. */
const th_config *trainable_tokens(const th_built *built, const th_module *module);
/* Whether the adapter must carry a frozen table, as the base lacks some of its rows. */
bool adapter_carries_table(const struct adapter *adapter, const th_module *module);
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
    th_drafts *drafts;
};

/* Writes the folder's safetensors, in shards if they are a large model's. An adapter that has a
 * base goes on the weights as they were published, so nothing is folded into it. */
th_status weights_write(const th_export *request, struct weights_file file, const char *folder,
                        th_error *error);

/* ---- export.c */

/* Whether trainhost wrote that file of weights in the folder. */
bool is_exported(const char *folder, const char *weights);
th_status export_write(const th_host *host, const th_export *request, th_error *error);

#endif
