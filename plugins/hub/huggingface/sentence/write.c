/* From model keys to a folder's modules, in the old layout, which every release reads. */
#include "sentence.h"

struct planner {
    const th_export *request;
    const th_config *params;
    th_arena *arena;
    th_config *files, *modules;
};

int64_t sentence_length(const th_export *request)
{
    const th_instance *model = request->built.instance;
    int64_t length =
        request->length ? request->length : th_config_integer(model->params, "max_text_length");
    return length ? th_min(length, model->info.max_length) : model->info.max_length;
}

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

static th_path module_folder(int number, const char *class)
{
    return number ? th_path_of("%d_%s", number, class) : (th_path){""};
}

/* Lists the next module, and gives the path of its config. */
static const char *add_module(const struct planner *p, const char *class)
{
    int number = th_config_length(p->modules);
    th_path folder = module_folder(number, class);
    th_config_putf(p->arena, p->modules, NULL,
                   "{idx: %d, name: '%d', path: '%s', type: sentence_transformers.models.%s}",
                   number, number, folder.text, class);
    return number ? th_arena_printf(p->arena, "%s/" CONFIG_FILE, folder.text) : TRANSFORMER_FILE;
}

static const th_state *dense_weight(const th_export *request, int number)
{
    const th_job *job = request->built.job;
    int found = th_find_state(job, our_name(*dense_family.modules, number, "weight").text);
    return found < 0 ? NULL : job->states[found];
}

static void add_pooling(const struct planner *p)
{
    const char *mode = th_config_string(p->params, "pooling");
    if (!mode)
        mode = p->request->built.instance->table->causal ? "last" : "mean";
    th_config *config = th_config_putf(p->arena, p->files, add_module(p, "Pooling"),
                                       "{word_embedding_dimension: %lld}",
                                       (long long)th_config_integer(p->params, "hidden_size"));
    for (const struct choice *each = poolings; each->ours; each++)
        th_config_putf(p->arena, config, each->flag, "%s",
                       truth(each == choice_of_ours(poolings, mode)));
    th_config_putf(p->arena, config, "include_prompt", "%s",
                   truth(th_config_bool(p->params, "pool_prompt")));
}

static th_status add_dense(const struct planner *p, th_error *error)
{
    const th_config *names = th_config_get(p->params, "dense_activations");
    const th_config *name = th_config_first(names);
    const th_state *weight;
    for (int i = 0; (weight = dense_weight(p->request, i)); i++) {
        const struct choice *activation =
            choice_of_ours(dense_activations, name ? name->text : "tanh");
        if (!activation)
            return th_config_fail(error, p->params, "dense_activations",
                                  "sentence-transformers cannot express %s",
                                  name ? name->text : "");
        th_config_putf(p->arena, p->files, add_module(p, "Dense"),
                       "{in_features: %lld, out_features: %lld, bias: %s, activation_function: %s}",
                       (long long)weight->shape.dims[1], (long long)weight->shape.dims[0],
                       truth(th_config_bool(p->params, "dense_bias")), activation->theirs);
        name = name ? th_config_next(names, name) : NULL;
    }
    return TH_OK;
}

static th_status add_embedder(const struct planner *p, th_error *error)
{
    static const char *const keys[][2] = {{"prompts", "prompts"},
                                          {"default_prompt_name", "default_prompt"},
                                          {"similarity_fn_name", "similarity"}};
    th_config_putf(p->arena, p->files, add_module(p, "Transformer"),
                   "{max_seq_length: %lld, do_lower_case: %s}",
                   (long long)sentence_length(p->request),
                   truth(th_config_bool(p->params, "lower_case")));
    add_pooling(p);
    TH_TRY(add_dense(p, error));
    if (th_config_bool(p->params, "normalize"))
        add_module(p, "Normalize");
    th_config *settings =
        th_config_putf(p->arena, p->files, SENTENCE_FILE, "{model_type: SentenceTransformer}");
    for (int i = 0; i < TH_COUNT(keys); i++)
        th_config_put(settings, keys[i][0],
                      th_config_copy(p->arena, th_config_get(p->params, keys[i][1])));
    return TH_OK;
}

/* Without modules, release 6 would put each pair through any chat template. Releases 3 and 4 each
 * have a key of config.json for the activation. */
static void add_reranker(const struct planner *p, th_config *config)
{
    const char *activation =
        choice_of_ours(score_activations, th_config_string(p->params, "score_activation"))->theirs;
    th_config_putf(p->arena, p->files, add_module(p, "Transformer"),
                   "{transformer_task: sequence-classification, max_seq_length: %lld}",
                   (long long)sentence_length(p->request));
    th_config_putf(p->arena, p->files, SENTENCE_FILE,
                   "{model_type: CrossEncoder, activation_fn: %s}", activation);
    th_config_putf(p->arena, config, "id2label", "{'0': LABEL_0}");
    th_config_putf(p->arena, config, "label2id", "{LABEL_0: 0}");
    th_config_putf(p->arena, config, "sbert_ce_default_activation_function", "%s", activation);
    th_config_putf(p->arena, config, "sentence_transformers", "{activation_fn: %s}", activation);
}

th_status sentence_export(const th_export *request, const th_family *family, th_arena *arena,
                          th_config *config, th_config **files, th_error *error)
{
    const struct planner p = {request, request->built.instance->params, arena,
                              th_config_new(arena, TH_MAP, NULL, NULL),
                              th_config_new(arena, TH_LIST, NULL, NULL)};
    *files = p.files;
    if (is_embedder(family))
        TH_TRY(add_embedder(&p, error));
    if (is_reranker(family))
        add_reranker(&p, config);
    if (th_config_length(p.modules) > 0)
        th_config_put(p.files, MODULES_FILE, p.modules);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status sentence_write_dense(const th_export *request, th_drafts *drafts, th_arena *arena,
                               th_error *error)
{
    enum { MODULES_BEFORE = 2 };
    const th_config *config =
        th_config_putf(arena, NULL, NULL, "{bias: %s}",
                       truth(th_config_bool(request->built.instance->params, "dense_bias")));
    if (!config)
        return th_out_of_memory(error);
    for (int i = 0; dense_weight(request, i); i++) {
        th_path folder =
            th_path_of("%s/%s", request->path, module_folder(MODULES_BEFORE + i, "Dense").text);
        TH_TRY(weights_write(
            request, (struct weights_file){&dense_family, config, .dense = i, .drafts = drafts},
            folder.text, error));
    }
    return TH_OK;
}
