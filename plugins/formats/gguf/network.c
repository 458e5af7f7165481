/* Choosing the architecture, checking the model's keys against it, and the metadata of its shape.
 */
#include "network.h"

#include <stdlib.h>
#include <string.h>

enum { CONTEXT_STEP = 256, MAX_LAYERS = 512 }; /* llama.cpp's */

/* Those that are written, folded into the weights, or checked on their own. */
static const char handled_keys[] =
    "vocab_size|max_position_embeddings|hidden_size|num_hidden_layers|num_heads|filter_size|"
    "attention_module|extra_attention_params|attention_inner_dim|share_embedding_weights|use_vsl|"
    "use_projection_bias_in_attention|use_ffn_bias_in_attention|use_ffn_bias|dense_bias|"
    "zero_centered_gamma|logits_scaling|attention_type|mup_base_hidden_size|mup_base_filter_size|"
    "embeddings_scale|scale_qk_dot_by_d|attention_logits_alpha|output_logits_alpha|"
    "scale_output_logits_by_d|output_logits_scale|rotary_dim|rope_theta|pos_scaling_type|"
    "pos_scaling_factor|pos_scaling_extra_args|attention_sliding_window_length|layer_types|"
    "no_rope_layers";

bool has(const struct network *n, unsigned feature)
{
    return n->is->features & feature;
}

const char *key_of(const struct network *n, const char *name)
{
    return th_arena_printf(n->arena, "%s.%s", n->is->name, name);
}

void refuse(const struct network *n, const th_config *map, const char *key, const char *format, ...)
{
    char needs[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(needs, sizeof needs, format, arguments);
    va_end(arguments);
    th_config_fail(n->error, map, key, "llama.cpp's %s needs %s; export to a folder instead",
                   n->is->name, needs);
}

/* llama.cpp rounds a context up, so the file's must be a whole number of steps. */
void limit_context(struct network *n, int64_t length, const char *key, const char *why)
{
    if (length >= n->context)
        return;
    if (length < CONTEXT_STEP) {
        refuse(n, n->params, key, "a length of at least %d, not %lld, since %s", CONTEXT_STEP,
               (long long)length, why);
        return;
    }
    n->context = length / CONTEXT_STEP * CONTEXT_STEP;
    n->shortened = why;
}

/* list: "a|b" */
static bool is_among(const char *word, const char *list)
{
    return strstr(th_path_of("|%s|", list).text, th_path_of("|%s|", word).text);
}

/* `allowed` is one value, a list of them, or null for an unset key. */
static void require(const struct network *n, const char *key, const th_config *allowed)
{
    const th_config *value = th_config_get(n->params, key), *item = th_config_first(allowed);
    const char *list = item ? "" : "it unset";
    for (; item; item = th_config_next(allowed, item)) {
        if (th_config_equal(value, item))
            return;
        list = th_arena_printf(n->arena, "%s%s%s", list, *list ? " or " : "", item->text);
    }
    if (value || allowed)
        refuse(n, n->params, key, "%s, not %s", list, th_config_json(n->arena, value));
}

static void check_keys(const struct network *n)
{
    const th_config *fixed = th_config_putf(n->arena, NULL, NULL, "%s", n->is->fixed);
    for (const th_key *key = n->request->built.instance->keys; key->name; key++) {
        if (!(key->flags & TH_KEY_IDENTITY) || is_among(key->name, handled_keys) ||
            is_among(key->name, n->is->free))
            continue;
        const th_config *allowed = th_config_get(fixed, key->name);
        if (!allowed && key->fallback)
            allowed = th_config_putf(n->arena, NULL, NULL, "%s", key->fallback);
        require(n, key->name, allowed);
    }
}

static void check_biases(const struct network *n)
{
    static const struct {
        const char *key;
        unsigned feature;
    } biases[] = {{"use_projection_bias_in_attention", QKV_BIAS},
                  {"use_ffn_bias_in_attention", OUTPUT_BIAS},
                  {"use_ffn_bias", FFN_BIAS}};
    for (int i = 0; i < TH_COUNT(biases); i++)
        if (th_config_bool(n->params, biases[i].key) && !has(n, biases[i].feature))
            refuse(n, n->params, biases[i].key, "false, as it adds no such bias");
}

static void describe_shape(struct network *n)
{
    struct metadata *m = &n->metadata;
    const th_config *groups = th_config_get(n->params, "extra_attention_params");
    bool shared = th_config_is(n->params, "attention_module", "multiquery_attention");
    if (n->layers >= MAX_LAYERS)
        refuse(n, n->params, "num_hidden_layers", "fewer than %d", MAX_LAYERS);
    if (n->heads * n->info->head_size != n->hidden && !has(n, FREE_HEAD_SIZE))
        refuse(n, n->params, "attention_inner_dim", "it to be hidden_size");
    put_uint32(m, key_of(n, "vocab_size"), n->info->vocabulary);
    put_uint32(m, key_of(n, "embedding_length"), n->hidden);
    put_uint32(m, key_of(n, "attention.head_count"), n->heads);
    put_uint32(m, key_of(n, "attention.head_count_kv"),
               shared ? th_max(1, th_config_integer(groups, "num_kv_groups")) : n->heads);
    put_uint32(m, key_of(n, "attention.key_length"), n->info->head_size);
    put_uint32(m, key_of(n, "attention.value_length"), n->info->head_size);
    if (has(n, PARALLEL_RESIDUAL))
        put_bool(m, key_of(n, "use_parallel_residual"),
                 th_config_bool(n->params, "use_parallel_residual"));
}

static void describe_norms(struct network *n)
{
    double epsilon = th_config_number(n->params, "layer_norm_epsilon");
    bool rms = th_config_is(n->params, "norm_type", "rmsnorm");
    if (th_config_get(n->params, "attention_qk_norm_layer") &&
        th_config_number(n->params, "attention_qk_norm_eps") != epsilon)
        refuse(n, n->params, "attention_qk_norm_eps", "it to be layer_norm_epsilon");
    put_float32(
        &n->metadata,
        key_of(n, rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon"),
        epsilon);
}

static void describe_pooling(struct network *n)
{
    static const char *const poolings[] = {"mean", "cls", "last"}; /* llama.cpp's 1 to 3 */
    const char *pooling = th_config_string(n->params, "pooling");
    if (!pooling)
        pooling = has(n, ENCODER) ? "mean" : "last";
    int number = TH_COUNT(poolings);
    while (number > 0 && strcmp(pooling, poolings[number - 1]) != 0)
        number--;
    if (number == 0)
        refuse(n, n->params, "pooling", "mean, cls or last, not %s", pooling);
    if (!th_config_bool(n->params, "pool_prompt") &&
        th_config_length(th_config_get(n->params, "prompts")) > 0)
        refuse(n, n->params, "pool_prompt", "true");
    if (th_config_bool(n->params, "lower_case"))
        refuse(n, n->params, "lower_case", "false");
    put_uint32(&n->metadata, key_of(n, "pooling_type"), number);
    put_bool(&n->metadata, key_of(n, "normalize_embeddings"),
             th_config_bool(n->params, "normalize"));
    if (has(n, ENCODER))
        put_bool(&n->metadata, key_of(n, "attention.causal"), false);
}

static th_status describe_as(const th_export *request, const struct architecture *is,
                             th_arena *arena, struct network *n, th_error *error)
{
    const th_instance *model = request->built.instance;
    *n = (struct network){request,
                          is,
                          arena,
                          error,
                          model->params,
                          &model->info,
                          th_config_integer(model->params, "hidden_size"),
                          th_config_integer(model->params, "num_hidden_layers"),
                          th_config_integer(model->params, "num_heads"),
                          .generates = strcmp(model->task->name, "causal_lm") == 0,
                          .context = model->info.max_length};
    check_keys(n);
    check_biases(n);
    describe_shape(n);
    describe_norms(n);
    describe_layers(n);
    describe_rotary(n);
    describe_factors(n);
    if (!n->generates)
        describe_pooling(n);
    put_uint32(&n->metadata, key_of(n, "context_length"), n->context);
    if (error->status == TH_OK)
        list_tensors(n);
    return arena->failed || n->metadata.failed ? th_out_of_memory(error) : error->status;
}

static th_status find_architecture(const th_export *request, const struct architecture **found,
                                   th_error *error)
{
    const th_instance *model = request->built.instance;
    const th_family *family = request->family ? request->family : model->info.family;
    for (*found = architectures; family && (*found)->name; ++*found)
        if (is_among(family->model_type, (*found)->families))
            break;
    if (!family || !(*found)->name || model->info.score_factor == 0)
        return th_fail(error, TH_BAD_INPUT, "GGUF export has no architecture for a %s model; %s",
                       family && !(*found)->name ? family->model_type : model->table->plugin.name,
                       family ? "export to a folder instead"
                              : "its checkpoint is a safetensors file, so read the weights there");
    if (!is_among(model->task->name, "causal_lm|embed"))
        return th_fail(error, TH_BAD_INPUT,
                       "GGUF export takes the objectives causal_lm and embed, not %s; export to a "
                       "folder instead",
                       model->task->name);
    return TH_OK;
}

th_status describe_network(const th_export *request, th_arena *arena, struct network *n,
                           th_error *error)
{
    const struct architecture *own;
    TH_TRY(find_architecture(request, &own, error));
    th_error problem = {0};
    th_status status = describe_as(request, own, arena, n, &problem);
    for (const struct architecture *other = architectures; other->name && status == TH_BAD_INPUT;
         other++) {
        free(n->metadata.bytes);
        n->metadata = (struct metadata){0};
        if ((other->features & ENCODER) == (own->features & ENCODER) &&
            describe_as(request, other, arena, n, &(th_error){0}) == TH_OK)
            status = TH_OK;
    }
    n->error = error;
    return status == TH_OK ? TH_OK : th_fail(error, status, "%s", problem.message);
}
