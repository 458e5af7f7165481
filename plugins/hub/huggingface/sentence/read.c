/* From a folder's modules to model keys, in the layouts of all releases of sentence-transformers.
 */
#include "sentence.h"

#include <string.h>

#define LIBRARY "sentence_transformers."
#define TRUNK_ALONE "to use the transformer alone, for another task, set objective.name"

/* Of the first module, for each task and then for both. */
static const th_setting embedder_settings[] = {
    {"transformer_task", NULL, "feature-extraction"},
    {"module_output_name", NULL, "token_embeddings"},
    {"modality_config", NULL, "{text: {method: forward, method_output_name: last_hidden_state}}"},
    {"do_lower_case", "lower_case", "false"},
    {0},
};

static const th_setting reranker_settings[] = {
    {"transformer_task", NULL, "sequence-classification"},
    {"module_output_name", NULL, "scores"},
    {"modality_config", NULL, "{text: {method: forward, method_output_name: logits}}"},
    {"do_lower_case", NULL, "false"},
    {0},
};

static const th_setting transformer_settings[] = {
    {"max_seq_length", "max_text_length", "null"},
    {"unpad_inputs", TH_CONVERTED, "null"}, /* changes only the speed */
    {"query_length", NULL, "null"},
    {"document_length", NULL, "null"},
    {"query_expansion", NULL, "null"},
    {"tokenizer_name_or_path", NULL, "null"},
    {"processing_kwargs", NULL, "{}"},
    {"model_args", NULL, "{}"},
    {"model_kwargs", NULL, "{}"},
    {"tokenizer_args", NULL, "{}"},
    {"processor_kwargs", NULL, "{}"},
    {"config_args", NULL, "{}"},
    {"config_kwargs", NULL, "{}"},
    {0},
};

static const th_setting pooling_settings[] = {
    {"word_embedding_dimension", TH_CONVERTED, "null"},
    {"embedding_dimension", TH_CONVERTED, "null"},
    {"pooling_mode", TH_CONVERTED, "null"},
    {"include_prompt", "pool_prompt", "true"},
    {0},
};

static const th_setting dense_settings[] = {
    {"in_features", TH_CONVERTED, "null"}, /* the weight's shape is checked */
    {"out_features", TH_CONVERTED, "null"},
    {"bias", TH_CONVERTED, "true"},
    {"activation_function", TH_CONVERTED, "torch.nn.Tanh"},
    {"use_residual", NULL, "false"},
    {0},
};

/* Of the modules after the pooling. */
static const th_setting wiring_settings[] = {
    {"module_input_name", NULL, "sentence_embedding"},
    {"module_output_name", NULL, "sentence_embedding"},
    {0},
};

/* Of the whole model. */
static const th_setting model_settings[] = {
    {"__version__", TH_CONVERTED, "null"},
    {"requirements", TH_CONVERTED, "null"},
    {"model_type", TH_CONVERTED, "null"},
    {"prompts", TH_CONVERTED, "{}"},
    {0},
};

static const th_setting embedder_model_settings[] = {
    {"default_prompt_name", "default_prompt", "null"},
    {"similarity_fn_name", TH_CONVERTED, "cosine"},
    {"truncate_dim", NULL, "null"},
    {0},
};

static const th_setting reranker_model_settings[] = {
    {"default_prompt_name", NULL, "null"},
    {"activation_fn", TH_CONVERTED, "null"},
    {"keep_in_fp32_modules", TH_CONVERTED, "null"},
    {0},
};

struct importer {
    const struct sentence_files *files;
    th_arena *arena;
    th_config *params;
    th_error *error;
};

/* ---- Files */

/* Null if the file is not there. */
static th_status read_optional(th_arena *arena, const char *path, unsigned type,
                               th_config **content, th_error *error)
{
    *content = NULL;
    if (!th_path_exists(path))
        return TH_OK;
    TH_TRY(config_read(arena, th_arena_printf(arena, "%s", path), content, error));
    if ((*content)->type == type)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT, "%s: expected a JSON %s; get the file again", path,
                   type == TH_MAP ? "object" : "array");
}

th_status sentence_open(const char *folder, th_arena *arena, struct sentence_files *files,
                        th_error *error)
{
    *files = (struct sentence_files){folder};
    TH_TRY(read_optional(arena, th_path_of("%s/" MODULES_FILE, folder).text, TH_LIST,
                         &files->modules, error));
    return files->modules ? read_optional(arena, th_path_of("%s/" SENTENCE_FILE, folder).text,
                                          TH_MAP, &files->settings, error)
                          : TH_OK;
}

/* Whether the folder has modules, for this class of theirs. */
static bool is_saved_as(const struct sentence_files *files, const char *class)
{
    const char *type = th_config_string(files->settings, "model_type");
    return files->modules && strcmp(type ? type : "SentenceTransformer", class) == 0;
}

/* Where a CrossEncoder names its activation, newest first; or null. */
static const th_config *score_activation(const struct sentence_files *files,
                                         const th_config *config)
{
    const th_config *name = th_config_get(files->settings, "activation_fn");
    if (!name)
        name = th_config_get(th_config_get(config, "sentence_transformers"), "activation_fn");
    return name ? name : th_config_get(config, "sbert_ce_default_activation_function");
}

const char *sentence_task(const struct sentence_files *files, const th_config *config)
{
    const th_config *names = th_config_get(config, "id2label");
    bool one_score =
        (names ? th_config_length(names) : th_config_integer(config, "num_labels")) == 1;
    if (is_saved_as(files, "SentenceTransformer"))
        return "embed";
    return one_score && (is_saved_as(files, "CrossEncoder") || score_activation(files, config))
               ? "rerank"
               : NULL;
}

/* The library has moved its classes from package to package. */
static bool is_module(const th_config *module, const char *class)
{
    const char *type = th_config_string(module, "type");
    return type && strncmp(type, LIBRARY, strlen(LIBRARY)) == 0 &&
           strcmp(strrchr(type, '.') + 1, class) == 0;
}

static const char *path_of(const th_config *module)
{
    const char *path = th_config_string(module, "path");
    return path ? path : "";
}

static th_status refuse_module(const th_config *module, const char *implemented, th_error *error)
{
    const char *type = th_config_string(module, "type");
    return th_fail(error, TH_BAD_INPUT,
                   "%s: the module %s is not implemented in that place; %s; " TRUNK_ALONE,
                   module->file, type ? type : "with no type", implemented);
}

static th_status check_first_module(const struct sentence_files *files, th_error *error)
{
    const th_config *first = files->modules->first;
    const char *type = th_config_string(first, "type");
    if (!first)
        return th_fail(error, TH_BAD_INPUT, "%s: lists no module; get the file again",
                       files->modules->file);
    if (!is_module(first, "Transformer"))
        return th_config_fail(error, first, "type",
                              "%s is not implemented; choose a model whose first module is a "
                              "Transformer",
                              type ? type : "a module with no type");
    if (*path_of(first))
        return th_config_fail(error, first, "path",
                              "a Transformer in the folder %s is not implemented; load the model "
                              "in sentence-transformers, and save it again",
                              path_of(first));
    return TH_OK;
}

th_status sentence_refuse(const struct sentence_files *files, th_error *error)
{
    TH_TRY(check_first_module(files, error));
    return th_fail(error, TH_BAD_INPUT, "%s: has no " CONFIG_FILE "; get the folder again",
                   files->folder);
}

/* An empty map if the module needs no config and has none. */
static th_status read_module(const struct importer *im, const th_config *module, bool needed,
                             th_config **config)
{
    th_path path = th_path_of("%s/%s/" CONFIG_FILE, im->files->folder, path_of(module));
    *config = NULL;
    if (!*path_of(module) || strstr(th_path_of("/%s/", path_of(module)).text, "/../"))
        return th_config_fail(im->error, module, "path",
                              "must name a folder within the model's; get the file again");
    TH_TRY(read_optional(im->arena, path.text, TH_MAP, config, im->error));
    if (!*config && needed)
        return th_fail(im->error, TH_BAD_INPUT,
                       "%s: is missing, though " MODULES_FILE " lists it; get the folder again",
                       path.text);
    if (!*config && !(*config = th_config_new(im->arena, TH_MAP, NULL, NULL)))
        return th_out_of_memory(im->error);
    return TH_OK;
}

/* Takes a config by these tables, and refuses any key that is in none. */
static th_status take(const struct importer *im, th_config *config, const th_setting *const *tables)
{
    const th_family known = {.settings = tables};
    for (const th_config *value = config ? config->first : NULL; value; value = value->next)
        if (!th_find_setting(&known, value->key, NULL))
            th_config_fail(im->error, value, NULL, "this option is not implemented; " TRUNK_ALONE);
    if (config)
        import_settings(tables, im->arena, config, im->params, im->error);
    return im->error->status;
}

/* Gives our name for one of their choices, or null after refusing it. */
static const char *take_choice(const struct importer *im, const struct choice *table,
                               const th_config *map, const char *key)
{
    const th_config *value = th_config_get(map, key);
    const th_config *only = th_config_length(value) == 1 ? th_config_first(value) : value;
    const struct choice *found = choice_of_theirs(table, only ? only->text : NULL);
    const char *known = "";
    if (found)
        return found->ours;
    for (; table->ours; table++)
        if (!strstr(known, table->theirs) || table->flag)
            known = th_arena_printf(im->arena, "%s%s%s", known, *known ? ", " : "", table->theirs);
    th_config_fail(im->error, map, key, "%s is not implemented; one of these is: %s",
                   th_config_json(im->arena, value), known);
    return NULL;
}

/* ---- Modules */

/* From release 6, the length is in the tokenizer's config alone. It may be 1e30. */
static th_status take_tokenizer_length(const struct importer *im)
{
    th_config *config;
    if (!th_config_get(im->params, "max_text_length")) {
        TH_TRY(tokenizer_config_read(im->arena, im->files->folder, &config, im->error));
        th_config_put(im->params, "max_text_length",
                      th_config_copy(im->arena, th_config_get(config, "model_max_length")));
    }
    const th_config *length = th_config_get(im->params, "max_text_length");
    if (length && length->number >= th_config_number(im->params, "max_position_embeddings"))
        th_config_put(im->params, "max_text_length", NULL);
    else if (length && length->type == TH_NUMBER)
        th_config_putf(im->arena, im->params, "max_text_length", "%.17g", length->number);
    return TH_OK;
}

static th_status take_transformer(const struct importer *im, const th_setting *of_task)
{
    static const char *const stems[] = {"bert", "roberta", "distilbert", "camembert",
                                        "xlm-roberta"};
    th_config *config = NULL;
    TH_TRY(check_first_module(im->files, im->error));
    for (int i = 0; !config && i < TH_COUNT(stems); i++) {
        th_path path = th_path_of("%s/sentence_%s_config.json", im->files->folder, stems[i]);
        TH_TRY(read_optional(im->arena, path.text, TH_MAP, &config, im->error));
    }
    return take(im, config, TH_SETTINGS(of_task, transformer_settings));
}

static th_status take_pooling(const struct importer *im, const th_config *module)
{
    th_config *config, *flagged = th_config_new(im->arena, TH_LIST, NULL, NULL);
    TH_TRY(read_module(im, module, true, &config));
    for (const struct choice *mode = poolings; flagged && mode->ours; mode++) {
        if (th_config_bool(config, mode->flag))
            th_config_putf(im->arena, flagged, NULL, "%s", mode->theirs);
        th_config_put(config, mode->flag, NULL);
    }
    if (flagged && config && !th_config_get(config, "pooling_mode")) {
        if (!flagged->first)
            th_config_putf(im->arena, flagged, NULL, "mean");
        flagged->file = config->file;
        th_config_put(config, "pooling_mode", flagged);
    }
    const char *mode = take_choice(im, poolings, config, "pooling_mode");
    if (mode)
        th_config_putf(im->arena, im->params, "pooling", "%s", mode);
    return take(im, config, TH_SETTINGS(pooling_settings));
}

static th_status take_dense(const struct importer *im, const th_config *module)
{
    th_config *config, *params = im->params;
    TH_TRY(read_module(im, module, true, &config));
    TH_TRY(take(im, config, TH_SETTINGS(dense_settings, wiring_settings)));
    const char *activation = take_choice(im, dense_activations, config, "activation_function");
    bool bias = th_config_bool(config, "bias");
    int64_t size = th_config_integer(config, "out_features");
    if (!activation)
        return im->error->status;
    if (size < 1)
        return th_config_fail(im->error, config, "out_features",
                              "expected an integer above 0; get the file again");
    if (!th_config_get(params, "dense_sizes")) {
        th_config_putf(im->arena, params, "dense_sizes", "[]");
        th_config_putf(im->arena, params, "dense_activations", "[]");
        th_config_putf(im->arena, params, "dense_bias", bias ? "true" : "false");
    }
    if (bias != th_config_bool(params, "dense_bias") && !im->arena->failed)
        return th_config_fail(im->error, config, "bias",
                              "a bias in only some of the dense layers is not implemented");
    th_config_putf(im->arena, th_config_find(params, "dense_sizes"), NULL, "%lld", (long long)size);
    th_config_putf(im->arena, th_config_find(params, "dense_activations"), NULL, "%s", activation);
    return TH_OK;
}

/* Release 6 saves empty prompts for every model. */
static th_status take_prompts(const struct importer *im)
{
    const th_config *given = th_config_get(im->files->settings, "prompts");
    th_config *prompts = th_config_new(im->arena, TH_MAP, NULL, NULL);
    bool any = th_config_get(im->params, "default_prompt");
    if (given && given->type != TH_MAP)
        return th_config_fail(im->error, given, NULL, "expected an object; get the file again");
    for (const th_config *prompt = given ? given->first : NULL; prompt; prompt = prompt->next) {
        const char *text = prompt->type == TH_NULL ? "" : prompt->text;
        if (!(prompt->type & (TH_STRING | TH_NULL)))
            return th_config_fail(im->error, prompt, NULL, "expected a text; get the file again");
        th_config_put(prompts, prompt->key, th_config_new(im->arena, TH_STRING, text, NULL));
        any |= *text != '\0';
    }
    if (any)
        th_config_put(im->params, "prompts", prompts);
    return TH_OK;
}

static th_status take_embedder_settings(const struct importer *im)
{
    static const struct choice similarities[] = {
        {"cosine", "cosine"}, {"dot", "dot"}, {"dot", "dot_product"}, {0}};
    th_config *settings = im->files->settings;
    TH_TRY(take(im, settings, TH_SETTINGS(model_settings, embedder_model_settings)));
    const char *similarity = th_config_get(settings, "similarity_fn_name")
                                 ? take_choice(im, similarities, settings, "similarity_fn_name")
                                 : "cosine";
    if (!similarity)
        return im->error->status;
    th_config_putf(im->arena, im->params, "similarity", "%s", similarity);
    return take_prompts(im);
}

static th_status take_embedder(const struct importer *im)
{
    static const char order[] =
        "trainhost takes a Transformer, a Pooling, any Dense ones, and then a Normalize or none";
    TH_TRY(take_transformer(im, embedder_settings));
    const th_config *module = im->files->modules->first->next;
    if (!module)
        return th_fail(im->error, TH_BAD_INPUT, "%s: lists no Pooling; %s; " TRUNK_ALONE,
                       im->files->modules->file, order);
    if (!is_module(module, "Pooling"))
        return refuse_module(module, order, im->error);
    TH_TRY(take_pooling(im, module));
    for (module = module->next; is_module(module, "Dense"); module = module->next)
        TH_TRY(take_dense(im, module));
    bool normalizes = is_module(module, "Normalize");
    th_config_putf(im->arena, im->params, "normalize", normalizes ? "true" : "false");
    if (normalizes) {
        th_config *config;
        TH_TRY(read_module(im, module, false, &config));
        TH_TRY(take(im, config, TH_SETTINGS(wiring_settings)));
        module = module->next;
    }
    if (module)
        return refuse_module(module, order, im->error);
    TH_TRY(take_embedder_settings(im));
    return take_tokenizer_length(im);
}

static th_status take_reranker(const struct importer *im, const th_config *config)
{
    const struct sentence_files *files = im->files;
    const th_config *activation = score_activation(files, config);
    if (is_saved_as(files, "CrossEncoder")) {
        const th_config *first = files->modules->first;
        if (first && first->next)
            return refuse_module(first->next, "a CrossEncoder must be a Transformer alone",
                                 im->error);
        TH_TRY(take_transformer(im, reranker_settings));
        TH_TRY(take(im, files->settings, TH_SETTINGS(model_settings, reranker_model_settings)));
    }
    if (!has_sequence_head(config))
        return TH_OK;
    const char *name = activation && sentence_task(files, config)
                           ? take_choice(im, score_activations, activation->parent, activation->key)
                           : NULL;
    if (name)
        th_config_putf(im->arena, im->params, "score_activation", "%s", name);
    return take_tokenizer_length(im);
}

th_status sentence_import(const struct sentence_files *files, const th_config *config,
                          th_arena *arena, const th_published *published, th_error *error)
{
    const struct importer im = {files, arena, published->params, error};
    if (is_reranker(published->family))
        return take_reranker(&im, config);
    if (!is_embedder(published->family) || !files->modules || is_saved_as(files, "CrossEncoder"))
        return TH_OK;
    if (!is_saved_as(files, "SentenceTransformer"))
        return th_config_fail(error, files->settings, "model_type",
                              "%s is not implemented; " TRUNK_ALONE,
                              th_config_string(files->settings, "model_type"));
    return take_embedder(&im);
}

const char *sentence_dense_folder(const struct sentence_files *files, int number, th_arena *arena)
{
    if (!is_saved_as(files, "SentenceTransformer"))
        return NULL;
    for (const th_config *module = files->modules->first; module; module = module->next)
        if (is_module(module, "Dense") && number-- == 0)
            return th_arena_printf(arena, "%s/%s", files->folder, path_of(module));
    return NULL;
}
