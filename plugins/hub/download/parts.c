/* Getting the files that a part needs, and no others. */
#include "parts.h"

#include "tree.h"

#include <jansson.h>
#include <string.h>
#include <trainhost/hub.h>
#include <trainhost/json.h>

#define CONFIG "config.json"
#define GENERATION "generation_config.json"
#define TOKENIZER "tokenizer.json"
#define TEMPLATES "additional_chat_templates/"
#define WEIGHTS "model.safetensors"
#define INDEX WEIGHTS ".index.json"
#define MODULES "modules.json"
#define ADAPTER_CONFIG "adapter_config.json"
#define ADAPTER "adapter_model.safetensors"

/* From a plain server, nothing but 404 is the only sign of a wrong name. */
static bool is_known_to_exist(const struct repo *repo, const char *absent_file)
{
    return (repo->pinned || repo->cache_only) && (th_is_folder(cache_snapshot(&repo->cache).text) ||
                                                  cache_is_absent(&repo->cache, absent_file, true));
}

static th_status fail_missing(const struct repo *repo, const char *file, enum presence presence,
                              th_error *error)
{
    if (presence == UNKNOWN)
        return repo_fail_offline(repo, file, error);
    if (!is_known_to_exist(repo, file))
        return repo_fail_not_found(repo, error);
    return th_fail(error, TH_NOT_FOUND, "%s: has no %s; give a model in the format of transformers",
                   repo->address, file);
}

/* ---- What sentence-transformers adds */

/* Gets a file from the folder of each module whose class has this in its name. The format reports
 * a file that is missing, or a list that is malformed, if the task needs them. */
static th_status get_of_modules(struct repo *repo, const char *class, const char *file,
                                th_error *error)
{
    enum presence found;
    json_t *modules;
    TH_TRY(repo_get(repo, MODULES, &found, error));
    if (found != PRESENT)
        return TH_OK;
    TH_TRY(th_json_read(cache_file(&repo->cache, MODULES).text, &modules, error));
    th_status status = TH_OK;
    for (size_t i = 0; status == TH_OK && i < json_array_size(modules); i++) {
        const char *type, *folder;
        if (json_unpack(json_array_get(modules, i), "{ss ss}", "type", &type, "path", &folder) != 0)
            continue;
        th_path path = th_path_of("%s/%s", folder, file);
        if (*folder && strstr(type, class) && cache_is_safe_name(path.text))
            status = repo_get(repo, path.text, &found, error);
    }
    json_decref(modules);
    return status;
}

static th_status has_sequence_head(const struct repo *repo, bool *has, th_error *error)
{
    json_t *config = NULL;
    th_path path = cache_file(&repo->cache, CONFIG);
    if (th_path_exists(path.text)) /* an adapter has none */
        TH_TRY(th_json_read(path.text, &config, error));
    const char *class =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    *has = class && strstr(class, "ForSequenceClassification");
    json_decref(config);
    return TH_OK;
}

/* The tokenizer's config has the length of an embedder or a cross-encoder. */
static th_status get_module_configs(struct repo *repo, th_error *error)
{
    static const char *const stems[] = {"bert", "roberta", "distilbert", "camembert",
                                        "xlm-roberta"};
    enum presence modules, found;
    bool may_rerank;
    TH_TRY(repo_get(repo, MODULES, &modules, error));
    TH_TRY(has_sequence_head(repo, &may_rerank, error));
    if (modules == PRESENT || may_rerank)
        TH_TRY(repo_get(repo, "tokenizer_config.json", &found, error));
    if (modules != PRESENT)
        return TH_OK;
    TH_TRY(repo_get(repo, "config_sentence_transformers.json", &found, error));
    found = ABSENT;
    for (int i = 0; found != PRESENT && i < TH_COUNT(stems); i++)
        TH_TRY(repo_get(repo, th_path_of("sentence_%s_config.json", stems[i]).text, &found, error));
    return get_of_modules(repo, "", CONFIG, error);
}

/* A cache that was filled for another task may never have asked for the list. */
static th_status get_pooling(struct repo *repo, th_error *error)
{
    enum presence found;
    TH_TRY(repo_get(repo, MODULES, &found, error));
    if (found != UNKNOWN)
        return TH_OK;
    return th_fail(error, TH_NOT_FOUND,
                   "%s: the cache at %s cannot tell whether it has a " MODULES
                   ", which says how to pool it; run once without HF_HUB_OFFLINE, or set "
                   "model.pooling",
                   repo->address, repo->client->settings.cache.text);
}

/* ---- The parts */

static th_status get_config(struct repo *repo, th_error *error)
{
    enum presence config, adapter;
    TH_TRY(repo_get(repo, CONFIG, &config, error));
    if (config == PRESENT) {
        TH_TRY(get_module_configs(repo, error));
        return repo_get(repo, GENERATION, &(enum presence){0}, error);
    }
    TH_TRY(repo_get(repo, ADAPTER_CONFIG, &adapter, error));
    if (adapter != PRESENT)
        return fail_missing(repo, CONFIG, config, error);
    /* An adapter's tensors are part of its description: they say which layers it adapts. */
    TH_TRY(get_module_configs(repo, error));
    TH_TRY(repo_get(repo, ADAPTER, &adapter, error));
    return adapter == PRESENT ? TH_OK : fail_missing(repo, ADAPTER, adapter, error);
}

/* Gives UNKNOWN if no form is there and the cache cannot rule one out. */
static th_status get_vocabulary(struct repo *repo, enum presence *found, th_error *error)
{
    static const char *const forms[][2] = {
        {TOKENIZER},         {"vocab.json", "merges.txt"}, {"vocab.txt"},
        {"tokenizer.model"}, {"sentencepiece.bpe.model"},  {"spiece.model"},
        {"spm.model"}};
    bool unsure = false;
    for (int i = 0; i < TH_COUNT(forms); i++) {
        TH_TRY(repo_get(repo, forms[i][0], found, error));
        if (*found == PRESENT && forms[i][1])
            TH_TRY(repo_get(repo, forms[i][1], found, error));
        if (*found == PRESENT)
            return TH_OK;
        unsure = unsure || *found == UNKNOWN;
    }
    *found = unsure ? UNKNOWN : ABSENT;
    return TH_OK;
}

/* Named templates may have any names, so they need the list of files. A model that has them has one
 * of these two, which is also all that a server without lists can give. */
static th_status get_templates(struct repo *repo, th_error *error)
{
    enum presence usual, for_tools;
    TH_TRY(repo_get(repo, "chat_template.jinja", &usual, error));
    TH_TRY(repo_get(repo, TEMPLATES "tool_use.jinja", &for_tools, error));
    if (usual != PRESENT && for_tools != PRESENT)
        return TH_OK;
    struct names files;
    th_error problem = {0};
    if (tree_list(repo, &files, &problem) != TH_OK && problem.status != TH_NOT_FOUND)
        return th_fail(error, problem.status, "%s", problem.message);
    for (int i = 0; i < files.count; i++)
        if (glob_matches(TEMPLATES "*.jinja", files.items[i]) && cache_is_safe_name(files.items[i]))
            TH_TRY(repo_get(repo, files.items[i], &usual, error));
    return TH_OK;
}

/* The vocabulary comes last, so a cache that has it has the rest. */
static th_status get_tokenizer(struct repo *repo, th_error *error)
{
    static const char *const extras[] = {
        CONFIG,
        GENERATION,
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.json",
    };
    enum presence found;
    for (int i = 0; i < TH_COUNT(extras); i++)
        TH_TRY(repo_get(repo, extras[i], &found, error));
    TH_TRY(get_templates(repo, error));
    TH_TRY(get_vocabulary(repo, &found, error));
    if (found == PRESENT || (found == ABSENT && is_known_to_exist(repo, TOKENIZER)))
        return TH_OK;
    return fail_missing(repo, TOKENIZER, found, error);
}

static th_status get_shards(struct repo *repo, json_t *weight_map, th_error *error)
{
    if (json_object_size(weight_map) == 0)
        return th_fail(error, TH_BAD_INPUT, "%s/" INDEX ": expected JSON with a weight_map",
                       repo->address);
    for (void *at = json_object_iter(weight_map); at; at = json_object_iter_next(weight_map, at)) {
        const char *shard = json_string_value(json_object_iter_value(at));
        const char *suffix = shard ? strrchr(shard, '.') : NULL;
        if (!suffix || strcmp(suffix, ".safetensors") != 0 || !cache_is_safe_name(shard))
            return th_fail(error, TH_BAD_INPUT,
                           "%s/" INDEX ": the weight_map may name only .safetensors files within "
                           "the model's folder",
                           repo->address);
        enum presence found;
        TH_TRY(repo_get(repo, shard, &found, error));
        if (found != PRESENT)
            return fail_missing(repo, shard, found, error);
    }
    return TH_OK;
}

static th_status refuse_pickles(struct repo *repo, th_error *error)
{
    static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
    for (int i = 0; i < TH_COUNT(pickles); i++) {
        enum presence found;
        TH_TRY(repo_has(repo, pickles[i], &found, error));
        if (found == PRESENT)
            return th_fail(error, TH_BAD_INPUT,
                           "%s: has only %s, and a pickle can run code as it is read; give a "
                           "revision with " WEIGHTS " (often @refs/pr/N), or convert the model "
                           "with save_pretrained in transformers",
                           repo->address, pickles[i]);
    }
    return TH_OK;
}

static th_status get_weights(struct repo *repo, th_error *error)
{
    enum presence whole, sharded;
    if (!th_path_exists(cache_file(&repo->cache, CONFIG).text) &&
        th_path_exists(cache_file(&repo->cache, ADAPTER).text))
        return TH_OK; /* an adapter's came with its config */
    TH_TRY(repo_get(repo, WEIGHTS, &whole, error));
    if (whole == PRESENT)
        return TH_OK;
    TH_TRY(repo_get(repo, INDEX, &sharded, error));
    if (sharded != PRESENT) {
        TH_TRY(refuse_pickles(repo, error));
        return fail_missing(repo, WEIGHTS, sharded == UNKNOWN ? UNKNOWN : whole, error);
    }
    json_t *index;
    TH_TRY(th_json_read(cache_file(&repo->cache, INDEX).text, &index, error));
    th_status status = get_shards(repo, json_object_get(index, "weight_map"), error);
    json_decref(index);
    return status;
}

th_status parts_get(struct repo *repo, unsigned parts, th_error *error)
{
    if (parts & TH_PART_CONFIG)
        TH_TRY(get_config(repo, error));
    if (parts & TH_PART_POOLING)
        TH_TRY(get_pooling(repo, error));
    if (parts & TH_PART_TOKENIZER)
        TH_TRY(get_tokenizer(repo, error));
    if (!(parts & TH_PART_WEIGHTS))
        return TH_OK;
    TH_TRY(get_weights(repo, error));
    return get_of_modules(repo, ".Dense", WEIGHTS, error);
}
