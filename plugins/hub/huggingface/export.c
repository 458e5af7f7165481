/* The files of an export: weights, config, tokenizer, chat templates and sampling settings. */
#include "sentence/sentence.h"

#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/json.h>
#include <unistd.h>

#define TEMPLATES_FOLDER "additional_chat_templates"

/* What transformers and sentence-transformers read from a folder. Any that an export does not write
 * would be stale. */
static const char *const model_files[] = {WEIGHTS_FILE,
                                          (INDEX_FILE),
                                          CONFIG_FILE,
                                          ADAPTER_FILE,
                                          ADAPTER_CONFIG_FILE,
                                          GENERATION_FILE,
                                          MODULES_FILE,
                                          SENTENCE_FILE,
                                          TRANSFORMER_FILE,
                                          "tokenizer.json",
                                          "tokenizer_config.json",
                                          "chat_template.jinja",
                                          "chat_template.json",
                                          "special_tokens_map.json",
                                          "added_tokens.json"};

struct exporter {
    const th_host *host;
    const th_export *request;
    th_arena arena;
    const th_family *family;
    th_config *config;
    th_drafts drafts;
};

static th_path path_of(const struct exporter *e, const char *file)
{
    return th_path_of("%s/%s", e->request->path, file);
}

static th_status write_text(struct exporter *e, const char *file, const char *text, th_error *error)
{
    FILE *stream;
    if (e->arena.failed || !text)
        return th_out_of_memory(error);
    TH_TRY(th_drafts_add(&e->drafts, path_of(e, file).text, &stream, error));
    fputs(text, stream);
    return TH_OK;
}

/* A folder that does not exist has no names. */
static th_status list_names(struct exporter *e, const char *folder, const char ***names, int *count,
                            th_error *error)
{
    *count = 0;
    return th_is_folder(folder) ? th_list_folder(&e->arena, folder, names, count, error) : TH_OK;
}

static th_status write_map(struct exporter *e, const char *file, const th_config *map,
                           th_error *error)
{
    const char *text = "{";
    for (const th_config *value = map ? map->first : NULL; value; value = value->next)
        text = th_arena_printf(&e->arena, "%s\n  \"%s\": %s%s", text, value->key,
                               th_config_json(&e->arena, value), value->next ? "," : "\n}\n");
    return write_text(e, file, text, error);
}

static th_status write_sentence_files(struct exporter *e, const th_config *files, th_error *error)
{
    if (is_embedder(e->family))
        TH_TRY(sentence_write_dense(e->request, &e->drafts, &e->arena, error));
    for (const th_config *file = files->first; file; file = file->next)
        TH_TRY(file->type == TH_MAP
                   ? write_map(e, file->key, file, error)
                   : write_text(e, file->key,
                                th_arena_printf(&e->arena, "%s\n", th_config_json(&e->arena, file)),
                                error));
    return TH_OK;
}

/* Whether the folder has the weights that this model was tuned from, under whatever path. */
static th_status holds_ancestor(struct exporter *e, bool *holds, th_error *error)
{
    static const char *const assets[] = {TH_BASE_ASSET, TH_ANCESTORS_ASSET};
    struct shards shards;
    uint64_t fingerprint = 0;
    th_error problem = {0};
    if (shards_open(&shards, e->request->path, &e->arena, &problem) == TH_OK)
        shards_fingerprint(&shards, &fingerprint, &problem);
    shards_close(&shards);
    *holds = false;
    for (int i = 0; problem.status == TH_OK && i < TH_COUNT(assets); i++) {
        const char *known = e->host->asset(assets[i], &(size_t){0});
        *holds |=
            known && strstr(known, th_path_of("%016llx", (unsigned long long)fingerprint).text);
    }
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}

bool is_exported(const char *folder, const char *weights)
{
    th_safetensors file;
    th_path path = th_path_of("%s/%s", folder, weights);
    bool ours = th_safetensors_open(&file, path.text, &(th_error){0}) == TH_OK &&
                th_safetensors_metadata(&file, WRITER_KEY);
    th_safetensors_close(&file);
    return ours;
}

static th_status refuse_file(const struct exporter *e, const char *file, th_error *error)
{
    return th_fail(error, TH_BAD_INPUT,
                   "%s: already has a %s, and not from an export like this one; choose another "
                   "folder, or add --overwrite",
                   e->request->path, file);
}

/* Sets `*ours` if there are shards, all of them from an export. */
static th_status check_shards(struct exporter *e, bool *ours, th_error *error)
{
    const char **names;
    int count;
    TH_TRY(list_names(e, e->request->path, &names, &count, error));
    for (int i = 0; i < count; i++) {
        if (!is_shard_name(names[i]))
            continue;
        if (e->request->adapter || !is_exported(e->request->path, names[i]))
            return refuse_file(e, names[i], error);
        *ours = true;
    }
    return TH_OK;
}

/* Another export of the same kind is replaced; anything else might be someone's only copy. */
static th_status check_folder(struct exporter *e, th_error *error)
{
    const char *folder = e->request->path;
    bool adapter = e->request->adapter, is_base;
    if (th_path_exists(folder) && !th_is_folder(folder))
        return th_fail(error, TH_BAD_INPUT, "%s: is a file; give --to a folder", folder);
    if (e->request->overwrite)
        return TH_OK;
    TH_TRY(holds_ancestor(e, &is_base, error));
    if (is_base)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is the model that this one was tuned from; choose another folder, or "
                       "add --overwrite",
                       folder);
    const char *other_kind = adapter ? WEIGHTS_FILE : ADAPTER_FILE;
    const char *same_kind = adapter ? ADAPTER_FILE : WEIGHTS_FILE;
    bool ours = false;
    TH_TRY(check_shards(e, &ours, error));
    if (th_path_exists(path_of(e, same_kind).text))
        ours = is_exported(folder, same_kind);
    for (int i = 0; i < TH_COUNT(model_files); i++)
        if ((!ours || strcmp(model_files[i], other_kind) == 0) &&
            th_path_exists(path_of(e, model_files[i]).text))
            return refuse_file(e, model_files[i], error);
    return TH_OK;
}

/* The family that the model came from, unless its params have since outgrown that. */
static th_status choose_family(struct exporter *e, th_error *error)
{
    const th_built *built = &e->request->built;
    th_error problem = {0};
    e->family = e->request->family;
    if (e->family && config_export(built, e->family, &e->arena, &e->config, &problem) == TH_OK)
        return TH_OK;
    if (!(e->family = built->instance->info.family))
        return th_fail(error, TH_BAD_INPUT,
                       "Hugging Face has no class for a %s model; its checkpoint is a safetensors "
                       "file, so read the weights from that",
                       built->instance->table->plugin.name);
    return config_export(built, e->family, &e->arena, &e->config, error);
}

/* An adapter for a multimodal base goes on its language model. An embedder's class is the bare
 * trunk, whose tensors lack the family's prefix. */
static th_status choose_prefix(struct exporter *e, th_error *error)
{
    th_family *family = th_arena_copy(&e->arena, e->family, sizeof *family);
    if (!family)
        return th_out_of_memory(error);
    if (e->request->adapter && adapter_is_multimodal(e->host, family))
        family->prefix = family->multimodal_prefix;
    if (is_embedder(family))
        family->prefix += strlen(e->family->prefix);
    e->family = family;
    return TH_OK;
}

static bool is_decoder(const struct exporter *e)
{
    const th_instance *model = e->request->built.instance;
    return model->table->causal || model->info.decodes;
}

/* The id of a token's text, or -1. */
static int32_t id_of(const struct exporter *e, const char *text, size_t bytes)
{
    const th_open_tokenizer *tokenizer = e->request->tokenizer;
    th_ids ids = {0};
    if (text)
        tokenizer->table->encode(tokenizer->handle, text, (int64_t)bytes, 0, &ids, &(th_error){0});
    int32_t id = ids.count == 1 ? ids.items[0] : -1;
    free(ids.items);
    return id;
}

/* A decoder's classifier finds a row's last token by the padding, so transformers cannot batch
 * without a pad token that the config and the tokenizer agree on. The end token stands in. */
static th_status choose_padding(struct exporter *e, json_t *settings, th_error *error)
{
    const th_open_tokenizer *tokenizer = e->request->tokenizer;
    const json_t *own = json_object_get(settings, "pad_token");
    own = json_is_object(own) ? json_object_get(own, "content") : own;
    int32_t id = id_of(e, json_string_value(own), json_string_length(own));
    if (id < 0 && (id = tokenizer->info.end) >= 0) {
        int64_t bytes = 0;
        const char *text = tokenizer->table->decode(tokenizer->handle, id, &bytes);
        if (json_object_set_new(settings, "pad_token", json_stringn(text, (size_t)bytes)) != 0)
            return th_out_of_memory(error);
    }
    if (id >= 0)
        th_config_putf(&e->arena, e->config, "pad_token_id", "%d", id);
    return TH_OK;
}

static void put_token_ids(struct exporter *e, th_config *config)
{
    const th_open_tokenizer *tokenizer = e->request->tokenizer;
    const th_tokenizer_info *info = tokenizer ? &tokenizer->info : &(th_tokenizer_info){0};
    const char *stops = "";
    int32_t begin = id_of(e, info->bos_token, info->bos_token ? strlen(info->bos_token) : 0);
    th_config_putf(&e->arena, config, "bos_token_id", begin >= 0 ? "%d" : "null", begin);
    for (int i = 0; i < info->stop_count; i++)
        stops = th_arena_printf(&e->arena, "%s%s%d", stops, i ? ", " : "", info->stops[i]);
    th_config_putf(&e->arena, config, "eos_token_id", info->stop_count > 1 ? "[%s]" : "%s",
                   *stops ? stops : "null");
}

/* Raw bytes have a frame only for an encoder, so their definition has no post-processor of its own.
 */
static const char *framed_definition(struct exporter *e, const th_tokenizer_info *info)
{
    th_frame frame = info->frame;
    if (!info->raw_bytes || is_decoder(e))
        return info->definition;
    return th_arena_printf(&e->arena,
                           "{\"post_processor\":{\"type\":\"BertProcessing\",\"cls\":[\"\\u%04x\",%"
                           "d],\"sep\":[\"\\u%04x\",%d]},%s",
                           frame.open, frame.open, frame.separator, frame.separator,
                           info->definition + 1);
}

static bool adds_prefix_space(const struct exporter *e)
{
    return is_tagger(e->family) && e->host->asset(TH_PREFIX_SPACE_ASSET, &(size_t){0});
}

/* The post-processor must know of the space too, or it would shift the first token's offset. */
static th_status write_prefixed_definition(struct exporter *e, const char *text, th_error *error)
{
    static const char *const stages[] = {"pre_tokenizer", "post_processor"};
    json_t *definition = json_loads(text, JSON_ALLOW_NUL, NULL);
    for (int i = 0; i < TH_COUNT(stages); i++) {
        json_t *stage = json_object_get(definition, stages[i]);
        json_object_iter_set(stage, json_object_iter_at(stage, "add_prefix_space"), json_true());
    }
    char *changed = th_json_text(definition, JSON_INDENT(2));
    th_status status = write_text(e, "tokenizer.json", changed, error);
    free(changed);
    json_decref(definition);
    return status;
}

/* Older programs read the list in tokenizer_config.json, and newer ones these files. */
static th_status write_named_templates(struct exporter *e, const json_t *list, th_error *error)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name, *text;
        if (json_unpack(json_array_get(list, i), "{ss ss}", "name", &name, "template", &text) ||
            strchr(name, '/'))
            return th_fail(error, TH_BAD_INPUT,
                           "the name of chat template %zu cannot be a file's; rename it in "
                           "tokenizer_config.json, and give that folder as --tokenizer",
                           i + 1);
        if (strcmp(name, "default") == 0)
            continue;
        TH_TRY(write_text(e, th_path_of(TEMPLATES_FOLDER "/%s.jinja", name).text, text, error));
    }
    return TH_OK;
}

/* The generic class follows tokenizer.json, where a model's own may rebuild parts of it. */
static th_status write_tokenizer(struct exporter *e, const th_tokenizer_info *info, th_error *error)
{
    if (!info->definition)
        return th_fail(error, TH_BAD_INPUT, "the tokenizer %s has no tokenizer.json to export",
                       e->request->tokenizer->table->plugin.name);
    TH_TRY(adds_prefix_space(e)
               ? write_prefixed_definition(e, info->definition, error)
               : write_text(e, "tokenizer.json", framed_definition(e, info), error));
    if (info->chat_template)
        TH_TRY(write_text(e, "chat_template.jinja", info->chat_template, error));
    json_t *settings = json_loads(info->settings ? info->settings : "{}", JSON_ALLOW_NUL, NULL);
    json_t *inputs = th_config_integer(e->config, "type_vocab_size") > 1
                         ? json_pack("[sss]", "input_ids", "token_type_ids", "attention_mask")
                         : json_pack("[ss]", "input_ids", "attention_mask");
    json_t *added = json_pack("{s:s, s:b, s:o}", "tokenizer_class", "PreTrainedTokenizerFast",
                              "clean_up_tokenization_spaces", false, "model_input_names", inputs);
    json_object_del(settings, "stop_token_ids");
    bool has_modules = is_embedder(e->family) || is_reranker(e->family);
    int failed = is_decoder(e) &&
                 (is_classifier(e->family) || is_tagger(e->family) || has_modules) &&
                 choose_padding(e, settings, &(th_error){0}) != TH_OK;
    if (adds_prefix_space(e))
        failed |= json_object_set_new(settings, "add_prefix_space", json_true());
    if (!e->request->built.instance->info.decodes) /* pipelines truncate to it */
        failed |= json_object_set_new(added, "model_max_length",
                                      json_integer(e->request->built.instance->info.max_length));
    if (has_modules)
        failed |= json_object_set_new(settings, "model_max_length",
                                      json_integer(sentence_length(e->request)));
    char *text = !failed && json_object_update_missing(settings, added) == 0
                     ? th_json_text(settings, JSON_INDENT(2) | JSON_SORT_KEYS)
                     : NULL;
    th_status status = write_text(e, "tokenizer_config.json", text, error);
    if (status == TH_OK)
        status = write_named_templates(e, json_object_get(settings, "chat_template"), error);
    free(text);
    json_decref(added);
    json_decref(settings);
    return status;
}

static th_status put_labels(struct exporter *e, th_error *error)
{
    th_labels outputs, labels;
    TH_TRY(th_labels_of_model(e->host, e->request->built.instance->params, &outputs, error));
    th_config_putf(&e->arena, e->config, "num_labels", "%d", outputs.count);
    if (!is_tagger(e->family))
        th_config_putf(&e->arena, e->config, "problem_type", "%s", outputs.problem_type);
    TH_TRY(th_labels_get(e->host, &e->arena, &labels, error));
    if (labels.count != outputs.count)
        return TH_OK;
    th_config *names = th_config_putf(&e->arena, e->config, "id2label", "{}");
    th_config *numbers = th_config_putf(&e->arena, e->config, "label2id", "{}");
    for (int i = 0; i < labels.count; i++) {
        th_config_put(names, th_arena_printf(&e->arena, "%d", i),
                      th_config_new(&e->arena, TH_STRING, labels.names[i], NULL));
        th_config_putf(&e->arena, numbers, labels.names[i], "%d", i);
    }
    return TH_OK;
}

static th_status write_generation(struct exporter *e, th_error *error)
{
    th_config *token_ids = th_config_putf(&e->arena, NULL, NULL, "{}");
    put_token_ids(e, token_ids);
    return write_text(e, GENERATION_FILE, generation_export(e->host, token_ids, &e->arena), error);
}

static th_status write_config(struct exporter *e, th_error *error)
{
    th_config_putf(&e->arena, e->config, "torch_dtype", "%s", e->request->dtype);
    /* The major release that exports are for. Without one, or with an earlier one for a Mistral,
     * transformers takes a large tokenizer for a faulty one, and advises changing its ids. */
    th_config_putf(&e->arena, e->config, "transformers_version", "\"5.0.0\"");
    if (is_classifier(e->family) || is_tagger(e->family))
        TH_TRY(put_labels(e, error));
    if (is_decoder(e))
        put_token_ids(e, e->config);
    return write_map(e, CONFIG_FILE, e->config, error);
}

/* What an earlier model left and this one does not replace, transformers would take for its. */
static th_status remove_stale_files(struct exporter *e, th_error *error)
{
    const char **names;
    int count;
    for (int i = 0; i < TH_COUNT(model_files); i++)
        TH_TRY(th_drafts_remove(&e->drafts, path_of(e, model_files[i]).text, error));
    TH_TRY(list_names(e, e->request->path, &names, &count, error));
    for (int i = 0; i < count; i++)
        if (is_shard_name(names[i]))
            TH_TRY(th_drafts_remove(&e->drafts, path_of(e, names[i]).text, error));
    th_path templates = path_of(e, TEMPLATES_FOLDER);
    TH_TRY(list_names(e, templates.text, &names, &count, error));
    for (int i = 0; i < count; i++)
        if (fnmatch("*.jinja", names[i], 0) == 0)
            TH_TRY(th_drafts_remove(&e->drafts, th_path_of("%s/%s", templates.text, names[i]).text,
                                    error));
    return TH_OK;
}

static th_status write_folder(struct exporter *e, th_error *error)
{
    const th_export *request = e->request;
    bool adapted = th_config_get(request->built.instance->params, "lora_params");
    th_config *sentence_files;
    if (request->adapter && request->shard_bytes)
        return th_fail(error, TH_BAD_INPUT,
                       "--max_shard_size: PEFT reads an adapter from one file; leave the flag out");
    if (request->adapter && !adapted)
        return th_fail(
            error, TH_BAD_INPUT,
            "--adapter: the model was trained without model.lora_params; leave the flag out");
    TH_TRY(choose_family(e, error));
    TH_TRY(choose_prefix(e, error));
    TH_TRY(sentence_export(request, e->family, &e->arena, e->config, &sentence_files, error));
    TH_TRY(check_folder(e, error));
    struct adapter adapter = {e->host, request, e->family, &e->arena};
    if (request->adapter)
        TH_TRY(adapter_find_base(&adapter, error));
    struct weights_file weights = {e->family, e->config, request->adapter ? &adapter : NULL, -1,
                                   &e->drafts};
    TH_TRY(weights_write(request, weights, request->path, error));
    TH_TRY(write_sentence_files(e, sentence_files, error));
    if (request->tokenizer)
        TH_TRY(write_tokenizer(e, &request->tokenizer->info, error));
    else
        e->host->log(TH_WARNING,
                     "The checkpoint has no tokenizer, so none is written; --tokenizer adds one");
    if (request->built.instance->info.decodes)
        TH_TRY(write_generation(e, error));
    TH_TRY(request->adapter ? write_map(e, ADAPTER_CONFIG_FILE, adapter_config(&adapter), error)
                            : write_config(e, error));
    TH_TRY(remove_stale_files(e, error));
    TH_TRY(th_drafts_commit(&e->drafts, error));
    rmdir(path_of(e, TEMPLATES_FOLDER).text); /* if it is empty */
    e->host->log(TH_INFO, "Exported %s%s in %s%s to %s",
                 request->adapter ? "a PEFT adapter for " : "", e->family->architecture,
                 request->dtype, adapted && !request->adapter ? ", with LoRA merged," : "",
                 request->path);
    return TH_OK;
}

th_status export_write(const th_host *host, const th_export *request, th_error *error)
{
    struct exporter e = {host, request};
    th_status status = write_folder(&e, error);
    th_drafts_discard(&e.drafts);
    th_arena_free(&e.arena);
    return status;
}
