/* A folder that PEFT has saved: its base model, and its config as model.lora_params. */
#include "sentence/sentence.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/hub.h>
#include <trainhost/lora.h>

/* The keys that are read, and those that cannot change what a trained adapter computes. */
#define KNOWN_KEYS                                                                                 \
    "@(r|lora_alpha|lora_dropout|use_dora|use_rslora|target_modules|target_parameters|"            \
    "exclude_modules|layers_to_transform|layers_pattern|modules_to_save|trainable_token_indices|"  \
    "task_type|base_model_name_or_path|revision|auto_mapping|peft_version|inference_mode|"         \
    "fan_in_fan_out|runtime_config|megatron_core|qalora_group_size|eva_config)"

static bool matches(const char *pattern, const char *text)
{
    return text && fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

bool is_peft_folder(const char *folder)
{
    return !th_path_exists(th_path_of("%s/" CONFIG_FILE, folder).text) &&
           th_path_exists(th_path_of("%s/" ADAPTER_CONFIG_FILE, folder).text);
}

/* ---- The config */

static bool is_off(const th_config *value)
{
    return value->type == TH_NULL || (value->type == TH_BOOL && !value->integer) ||
           (value->type & (TH_LIST | TH_MAP) && !value->first);
}

static bool is_implemented(const th_config *value)
{
    static const char *const choices[][2] = {
        {"peft_type", "LORA"},
        {"bias", "none"},
        /* The others, such as pissa, also change the base's weights. */
        {"init_lora_weights", "@(true|false|gaussian|eva|orthogonal)"}};
    for (int i = 0; i < TH_COUNT(choices); i++)
        if (strcmp(value->key, choices[i][0]) == 0)
            return matches(choices[i][1], value->text);
    return matches(KNOWN_KEYS, value->key) || is_off(value);
}

static th_status read_config(const char *folder, th_arena *arena, th_config **config,
                             th_error *error)
{
    const char *path = th_arena_printf(arena, "%s/" ADAPTER_CONFIG_FILE, folder);
    TH_TRY(config_read(arena, path, config, error));
    if ((*config)->type != TH_MAP || !th_config_get(*config, "peft_type"))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: expected a JSON object with a peft_type; get the file again", path);
    bool is_lora = is_implemented(th_config_get(*config, "peft_type"));
    th_status status = TH_OK;
    for (const th_config *value = (*config)->first; value; value = value->next)
        if (!is_implemented(value) && (is_lora || strcmp(value->key, "peft_type") == 0))
            status = th_config_fail(error, *config, value->key,
                                    "%s is not implemented; merge the adapter into its base model "
                                    "first, with PEFT's merge_and_unload()",
                                    th_config_json(arena, value));
    return status;
}

/* As in transformers, a name that is no folder here is one on the hub. */
static th_status base_of(const th_config *config, th_path *base, th_error *error)
{
    const char *key = "base_model_name_or_path", *name = th_config_string(config, key);
    const char *revision = th_config_string(config, "revision");
    if (!name || !*name)
        return th_config_fail(error, config, key,
                              "is missing; set it to the base model's folder or name on the hub");
    *base = th_path_of("%s", name);
    if (th_is_folder(name))
        return TH_OK;
    if (!matches("[!./]*([!/])?(/+([!/]))", name))
        return th_config_fail(error, config, key,
                              "%s is not there; set it to the base model's folder or name on the "
                              "hub",
                              name);
    *base = th_path_of("hf://%s%s%s", name, revision ? "@" : "", revision ? revision : "");
    return TH_OK;
}

th_status peft_find_base(const char *folder, th_path *base, th_error *error)
{
    *base = (th_path){""};
    if (!is_peft_folder(folder))
        return TH_OK;
    th_arena arena = {0};
    th_config *config;
    th_status status = read_config(folder, &arena, &config, error);
    if (status == TH_OK)
        status = base_of(config, base, error);
    th_arena_free(&arena);
    return status;
}

static th_status open_weights(struct peft_folder *peft, const char *folder, th_arena *arena,
                              th_error *error)
{
    th_path path = th_path_of("%s/" ADAPTER_FILE, folder);
    if (!th_path_exists(path.text))
        return th_path_exists(th_path_of("%s/adapter_model.bin", folder).text)
                   ? th_fail(error, TH_BAD_INPUT,
                             "%s/adapter_model.bin: is a Python pickle, which trainhost does not "
                             "read; load it in PEFT and call save_pretrained, which writes %s",
                             folder, ADAPTER_FILE)
                   : th_fail(error, TH_NOT_FOUND, "%s: has no %s; add it", folder, ADAPTER_FILE);
    return shards_add(&peft->weights, path.text, arena, error);
}

th_status peft_open(const th_host *host, const char *folder, th_arena *arena,
                    struct peft_folder *peft, th_error *error)
{
    *peft = (struct peft_folder){.base_folder = folder, .sentence_folder = folder};
    if (!is_peft_folder(folder))
        return TH_OK;
    th_path base, fetched;
    th_error problem = {0};
    TH_TRY(read_config(folder, arena, &peft->config, error));
    TH_TRY(base_of(peft->config, &base, error));
    TH_TRY(open_weights(peft, folder, arena, error));
    if (th_fetch(host, base.text, TH_PART_CONFIG, &fetched, &problem) != TH_OK)
        return th_fail(error, problem.status, "%s: is an adapter for %s", folder, problem.message);
    if (!th_path_exists(th_path_of("%s/" CONFIG_FILE, fetched.text).text))
        return th_config_fail(error, peft->config, "base_model_name_or_path",
                              "%s has no " CONFIG_FILE "; name a whole model", base.text);
    peft->base = th_arena_printf(arena, "%s", base.text);
    peft->base_folder = th_arena_printf(arena, "%s", fetched.text);
    if (!th_path_exists(th_path_of("%s/" MODULES_FILE, folder).text))
        peft->sentence_folder = peft->base_folder;
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

const char *peft_task(const struct peft_folder *peft)
{
    const char *type = th_config_string(peft->config, "task_type");
    for (const struct peft_task *each = peft_tasks; type && each->ours; each++)
        if (strcmp(type, each->theirs) == 0)
            return each->ours;
    return NULL;
}

/* ---- Its tensors' names */

/* A bare trunk has no prefix, and a multimodal model its own. */
static const char *prefix_number(const th_family *family, int number)
{
    return number == 0 ? family->multimodal_prefix : number == 1 ? family->prefix : "";
}

const th_stored_tensor *peft_find(const struct peft_folder *peft, const th_family *family,
                                  const char *module, const char *ending)
{
    const th_stored_tensor *found = NULL;
    for (int i = 0; !found && i < 3; i++)
        if (prefix_number(family, i))
            found = th_safetensors_find(
                &peft->weights.items->file,
                th_path_of(PEFT_PREFIX "%s%s%s", prefix_number(family, i), module, ending).text);
    return found;
}

static const char *without_prefix(const th_family *family, const char *name)
{
    for (int i = 0; i < 2; i++) {
        const char *prefix = prefix_number(family, i);
        if (prefix && strncmp(name, prefix, strlen(prefix)) == 0)
            return name + strlen(prefix);
    }
    return name;
}

/* ---- As params */

struct translation {
    const struct peft_folder *peft;
    const th_family *family;
    th_arena *arena;
    th_config *lora;
};

static void add_name(const struct translation *t, const char *key, const char *name)
{
    th_config *list = th_config_find(t->lora, key);
    if (!list)
        list = th_config_putf(t->arena, t->lora, key, "[]");
    if (list && !is_listed(list, name))
        th_config_put(list, NULL, th_config_new(t->arena, TH_STRING, name, NULL));
}

static bool wraps_experts(const th_family *family, const char *module)
{
    for (const th_module *const *table = family->modules; *table; table++)
        for (const th_module *each = *table; each->ours; each++) {
            const char *layer = strpbrk(module, "0123456789");
            int number = layer ? (int)strtol(layer, NULL, 10) : 0;
            th_path holder = each->stacked ? experts_holder(each, number) : (th_path){""};
            if (each->stacked && matches(th_path_of("%s*(.base_layer)", holder.text).text, module))
                return true;
        }
    return false;
}

/* The tensors say which modules are targets, so patterns and lists of layers need no reading. */
static void put_targets(const struct translation *t)
{
    const th_config *config = t->peft->config, *given = th_config_get(config, "target_modules");
    const th_config *parameters = th_config_get(config, "target_parameters");
    const th_safetensors *file = &t->peft->weights.items->file;
    bool is_plain = given && given->type == TH_LIST && !th_config_get(config, "exclude_modules") &&
                    !th_config_get(config, "layers_to_transform");
    for (int i = 0; i < file->tensor_count; i++) {
        const char *name = file->tensors[i].name;
        if (!matches(PEFT_PREFIX "*.lora_@(A.weight|embedding_A)", name))
            continue;
        name = without_prefix(t->family, name + strlen(PEFT_PREFIX));
        th_path module = th_path_of("%s", name);
        char *end = strstr(module.text, ".lora_");
        if (end)
            *end = '\0';
        const char *dot = strrchr(module.text, '.');
        if (!wraps_experts(t->family, module.text))
            add_name(t, "target_modules",
                     dot && is_plain && is_listed(given, dot + 1) ? dot + 1 : module.text);
    }
    for (const th_config *item = th_config_first(parameters); item && item->text;
         item = th_config_next(parameters, item))
        add_name(t, "target_modules", without_prefix(t->family, item->text));
}

/* "a.b.weight" gives "b". The name has at least two dots. */
static th_path last_module(const char *name)
{
    th_path module = th_path_of("%.*s", (int)(strrchr(name, '.') - name), name);
    return th_path_of("%s", strrchr(module.text, '.') + 1);
}

/* PEFT also lists the usual names of heads, whether or not the model has them. Its older versions
 * match the end of a word too, so that "norm" has saved each input_layernorm. */
static void put_saved(const struct translation *t)
{
    const th_config *saved = th_config_get(t->peft->config, "modules_to_save");
    const th_safetensors *file = &t->peft->weights.items->file;
    for (const th_config *item = th_config_first(saved); item && item->text;
         item = th_config_next(saved, item))
        for (int i = 0; i < file->tensor_count; i++) {
            const char *name = file->tensors[i].name;
            if (strstr(name, th_path_of(".%s.", item->text).text))
                add_name(t, "modules_to_save", without_prefix(t->family, item->text));
            else if (matches(th_path_of(PEFT_PREFIX "*%s.weight", item->text).text, name) &&
                     !strstr(name, ".lora_") && !strstr(name, ".base_layer."))
                add_name(t, "modules_to_save", last_module(name).text);
        }
}

static const th_module *module_of(const struct translation *t, const char *layer)
{
    return th_find_module(t->family, layer, &(int){0});
}

static bool names_layer(const struct translation *t, const char *name, const char *layer)
{
    const th_module *module = module_of(t, layer);
    return module &&
           matches(th_path_of("?(*.)%s", without_prefix(t->family, name)).text, module->theirs);
}

static void put_tokens(const struct translation *t, bool tied, th_error *error)
{
    const th_config *given = th_config_get(t->peft->config, "trainable_token_indices");
    const th_config *embedding = given && given->type != TH_MAP ? given : NULL, *output = NULL;
    for (const th_config *item = given && !embedding ? given->first : NULL; item; item = item->next)
        if (names_layer(t, item->key, TH_EMBEDDING_LAYER))
            embedding = item;
        else if (names_layer(t, item->key, TH_OUTPUT_LAYER))
            output = item;
        else
            th_config_fail(error, item, NULL,
                           "is not implemented; only the embedding and the output layer are");
    if (embedding)
        th_config_put(t->lora, "trainable_token_indices", th_config_copy(t->arena, embedding));
    if (output && !(tied && th_config_equal(embedding, output)))
        th_config_put(t->lora, "trainable_output_indices", th_config_copy(t->arena, output));
}

/* PEFT leaves it to the user to resize the base's tables, and does not say by how much. */
static int64_t rows_needed(const struct translation *t)
{
    static const char *const layers[] = {TH_EMBEDDING_LAYER, TH_OUTPUT_LAYER};
    static const char *const keys[] = {"trainable_token_indices", "trainable_output_indices"};
    int64_t rows = 0;
    for (int i = 0; i < TH_COUNT(layers); i++) {
        const th_module *module = module_of(t, layers[i]);
        const th_stored_tensor *table = module ? peft_find_table(t->peft, t->family, module) : NULL;
        const th_config *ids = th_config_get(t->lora, keys[i]);
        if (table && table->shape.rank == 2)
            rows = th_max(rows, table->shape.dims[0]);
        for (const th_config *id = th_config_first(ids); id; id = th_config_next(ids, id))
            rows = th_max(rows, th_min(id->integer, INT32_MAX) + 1);
    }
    return rows;
}

/* Resizing to the tokenizer also shrinks a table that had spare rows, as Qwen's have. */
static bool has_table(const struct translation *t)
{
    static const char *const layers[] = {TH_EMBEDDING_LAYER, TH_OUTPUT_LAYER};
    for (int i = 0; i < TH_COUNT(layers); i++) {
        const th_module *module = module_of(t, layers[i]);
        const th_stored_tensor *table = module ? peft_find_table(t->peft, t->family, module) : NULL;
        if (table && table->shape.rank == 2)
            return true;
    }
    return false;
}

const th_stored_tensor *peft_find_table(const struct peft_folder *peft, const th_family *family,
                                        const th_module *module)
{
    static const char *const endings[] = {".weight", PEFT_BASE_TABLE, PEFT_ROWS_BASE_TABLE};
    const th_stored_tensor *found = NULL;
    for (int i = 0; !found && i < TH_COUNT(endings); i++)
        found = peft_find(peft, family, module->theirs, endings[i]);
    return found;
}

int64_t peft_label_count(const struct peft_folder *peft, const th_family *family)
{
    int64_t count = 0;
    for (const th_module *const *table = family->modules; *table; table++)
        for (const th_module *module = *table; module->ours; module++) {
            const th_stored_tensor *weight =
                module->flags & TH_MODULE_TASK ? peft_find(peft, family, module->theirs, ".weight")
                                               : NULL;
            /* Of a head of several layers, the narrowest gives the labels. */
            if (weight && weight->shape.rank == 2 && (!count || weight->shape.dims[0] < count))
                count = weight->shape.dims[0];
        }
    return count;
}

/* An adapter from QLoRA has also learned to offset its base's rounding, so it needs that base. */
static void put_quantization(const th_safetensors *file, th_arena *arena, th_config *params,
                             th_error *error)
{
    const char *kind = th_safetensors_metadata(file, QUANTIZE_KEY);
    const char *list = th_safetensors_metadata(file, SKIPPED_KEY);
    th_config *skipped = NULL;
    if (!kind || (list && th_config_parse(arena, list, file->path, &skipped, error) != TH_OK))
        return;
    th_config_put(params, "quantize", th_config_new(arena, TH_STRING, kind, NULL));
    th_config_put(params, "quantize_skip_modules", skipped);
}

th_status peft_import_config(const struct peft_folder *peft, const th_config *base_config,
                             th_arena *arena, th_published *published, th_error *error)
{
    static const char *const keys[][2] = {{"r", "r"},
                                          {"lora_alpha", "alpha"},
                                          {"lora_dropout", "dropout"},
                                          {"use_dora", "use_dora"},
                                          {"use_rslora", "use_rslora"}};
    th_config *params = published->params;
    struct translation t = {peft, published->family, arena,
                            th_config_putf(arena, params, "lora_params", "{}")};
    for (int i = 0; i < TH_COUNT(keys); i++)
        th_config_put(t.lora, keys[i][1],
                      th_config_copy(arena, th_config_get(peft->config, keys[i][0])));
    put_quantization(&peft->weights.items->file, arena, params, error);
    put_targets(&t);
    put_saved(&t);
    put_tokens(&t, th_config_bool(base_config, "tie_word_embeddings"), error);
    if (!arena->failed && !th_config_get(t.lora, "target_modules"))
        th_fail(error, TH_BAD_INPUT, "%s: has no LoRA tensor under the names that PEFT gives them",
                peft->weights.items->file.path);
    if (error->status == TH_OK)
        th_config_check(arena, t.lora, (const th_key *[]){th_lora_keys, NULL}, error);
    if (rows_needed(&t) > th_config_integer(params, "vocab_size") || has_table(&t))
        th_config_putf(arena, params, "vocab_size", "%lld", (long long)rows_needed(&t));
    return arena->failed ? th_out_of_memory(error) : error->status;
}
