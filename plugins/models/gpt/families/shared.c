/* Heads, activations and muP's factors, which all the families of decoders treat alike. */
#include "shared.h"

#include <math.h>
#include <string.h>

const th_module lm_head[] = {
    {"head", "lm_head", TH_MODULE_TABLE | TH_MODULE_UNPREFIXED, .twin = "embedding/tokens"},
    {0},
};

const th_module score_head[] = {
    {"classifier", "score", TH_MODULE_UNPREFIXED | TH_MODULE_TASK},
    {0},
};

const th_module tag_head[] = {
    {"classifier", "score", TH_MODULE_UNPREFIXED | TH_MODULE_TASK, ""},
    {0},
};

const th_module classifier_head[] = {
    {"classifier", "classifier", TH_MODULE_UNPREFIXED | TH_MODULE_TASK, ""},
    {0},
};

const th_setting tag_settings[] = {
    {"classifier_dropout", "task_dropout", "0.1"},
    {"token_classification_bias", NULL, "true"},
    {0},
};

static const char *const activations[][3] = {
    /* theirs, ours, ours with a gate */
    {"gelu", "gelu", "geglu"},
    {"gelu_new", "gelu_new"},
    {"gelu_fast", "gelu_fast"},
    {"relu", "relu", "reglu"},
    {"gelu_pytorch_tanh", "gelu_new", "geglu_tanh"},
    {"gelu_new", NULL, "geglu_tanh"},
    {"silu", "silu", "swiglu"},
    {"swish", "silu", "swiglu"},
    {"swish", "swish"},
    {"linear", "linear", "liglu"},
    {"quick_gelu", "quick_gelu"},
    {"relu6", "relu6"},
    {"leaky_relu", "leaky_relu"},
    {"mish", "mish"},
    {"tanh", "tanh"},
    {"sigmoid", "sigmoid"},
    {"relu2", "squared_relu"}};

void read_activation(th_arena *arena, const th_config *config, const char *key, bool gated,
                     th_config *params, th_error *error)
{
    for (int i = 0; i < TH_COUNT(activations); i++)
        if (th_config_is(config, key, activations[i][0]) && activations[i][1 + gated])
            th_config_putf(arena, params, "nonlinearity", "%s", activations[i][1 + gated]);
    if (th_config_get(config, key) && !th_config_get(params, "nonlinearity"))
        th_config_fail(error, config, key, "%s is not implemented; silu, gelu and relu are",
                       th_config_json(arena, th_config_get(config, key)));
}

void write_activation(const th_family *family, const th_config *params, bool gated, th_arena *arena,
                      th_config *config, const char *key, th_error *error)
{
    for (int i = TH_COUNT(activations) - 1; i >= 0; i--)
        if (activations[i][1 + gated] &&
            th_config_is(params, "nonlinearity", activations[i][1 + gated]))
            th_config_putf(arena, config, key, "%s", activations[i][0]);
    if (!th_config_get(config, key))
        th_config_fail(error, params, "nonlinearity", "%s, which has %s gate, cannot express %s",
                       family->architecture, gated ? "a" : "no",
                       th_config_string(params, "nonlinearity"));
}

bool is_attention(const th_module *module, const char *name)
{
    return strcmp(module->ours, th_path_of("block/#/attention/%s", name).text) == 0;
}

void read_rate(th_arena *arena, double rate, th_config *params, const char *ours)
{
    if (rate != th_config_number(params, "dropout_rate"))
        th_config_putf(arena, params, ours, "%.17g", rate);
}

void require_dividing_heads(const th_family *family, const th_model *is, const th_config *params,
                            th_error *error)
{
    if (is->hidden % is->attention.heads != 0)
        th_config_fail(error, params, "num_heads", "%s needs it to divide hidden_size",
                       family->architecture);
}

void require_usual_heads(const th_family *family, const th_model *is, const th_config *params,
                         th_error *error)
{
    if (is->attention.heads * is->attention.head_size != is->hidden)
        th_config_fail(error, params, "attention_inner_dim", "%s needs it to be hidden_size",
                       family->architecture);
}

/* A tied head takes on the embeddings' factor, so the final norm makes up for it. */
th_fold fold_beyond(const th_family *family, const th_model *is, const th_module *module,
                    double embeddings, double scores)
{
    bool tied = is->tied && th_find_module(family, "head", &(int){0});
    const char *last_word = strrchr(module->ours, '_');
    th_fold fold = {.scale = 1, .repeats = 1};
    if (is_attention(module, is->attention.head_norm.epsilon > 0 ? "query_norm" : "query"))
        fold.scale = is->mup.scores / scores;
    else if (strcmp(module->ours, "final_norm") == 0)
        fold.scale = is->mup.logits / (tied ? is->mup.embeddings / embeddings : 1);
    else if (strstr(module->ours, "embedding/"))
        fold.scale = is->mup.embeddings / embeddings;
    if (fabs(fold.scale - 1) < 1e-12) /* the same factor, rounded in another order */
        fold.scale = 1;
    if (last_word && strcmp(last_word, "_norm") == 0)
        fold.shift = (is->norm.zero_centered ? fold.scale : 0) -
                     (strstr(family->fixed, "zero_centered_gamma: true") ? 1 : 0);
    return fold;
}

th_fold fold_factors(const th_family *family, const th_model *is, const th_module *module)
{
    return fold_beyond(family, is, module, 1, 1 / sqrt((double)is->attention.head_size));
}

th_fold fold_and_repeat(const th_family *family, const th_model *is, const th_module *module)
{
    th_fold fold = fold_factors(family, is, module);
    if (is_attention(module, "key") || is_attention(module, "value"))
        fold.repeats = is->attention.heads / is->attention.key_groups;
    return fold;
}
