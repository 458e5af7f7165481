/* Our names, and those of sentence-transformers. */
#include "sentence.h"

#include <string.h>

bool is_embedder(const th_family *family)
{
    return strcmp(family->task, "embed") == 0;
}

bool is_reranker(const th_family *family)
{
    return strcmp(family->task, "rerank") == 0;
}

bool is_sentence_key(const th_family *family, const char *key)
{
    const char *keys = is_embedder(family)
                           ? "|pooling|pool_prompt|dense_sizes|dense_activations|dense_bias|"
                             "normalize|prompts|default_prompt|lower_case|similarity|"
                             "max_text_length|"
                       : is_reranker(family) ? "|score_activation|max_text_length|"
                                             : "";
    return strstr(keys, th_path_of("|%s|", key).text);
}

const struct choice poolings[] = {
    {"cls", "cls", "pooling_mode_cls_token"},
    {"mean", "mean", "pooling_mode_mean_tokens"},
    {"max", "max", "pooling_mode_max_tokens"},
    {"mean_sqrt_length", "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weighted_mean", "weightedmean", "pooling_mode_weightedmean_tokens"},
    {"last", "lasttoken", "pooling_mode_lasttoken"},
    {0},
};

#define ACTIVATION "torch.nn.modules.activation."
#define IDENTITY "torch.nn.modules.linear.Identity"

const struct choice dense_activations[] = {
    {"linear", IDENTITY},
    {"tanh", ACTIVATION "Tanh"},
    {"relu", ACTIVATION "ReLU"},
    {"relu6", ACTIVATION "ReLU6"},
    {"leaky_relu", ACTIVATION "LeakyReLU"},
    {"gelu", ACTIVATION "GELU"},
    {"silu", ACTIVATION "SiLU"},
    {"swish", ACTIVATION "SiLU"},
    {"mish", ACTIVATION "Mish"},
    {"sigmoid", ACTIVATION "Sigmoid"},
    {0},
};

const struct choice score_activations[] = {
    {"linear", IDENTITY}, {"sigmoid", ACTIVATION "Sigmoid"}, {0}};

const struct choice *choice_of_ours(const struct choice *table, const char *name)
{
    for (; name && table->ours; table++)
        if (strcmp(table->ours, name) == 0)
            return table;
    return NULL;
}

/* torch.nn.Tanh and torch.nn.modules.activation.Tanh are one class. */
static const char *short_name(const char *name)
{
    return strncmp(name, "torch.", strlen("torch.")) == 0 ? strrchr(name, '.') : name;
}

const struct choice *choice_of_theirs(const struct choice *table, const char *name)
{
    for (; name && table->ours; table++)
        if (strcmp(short_name(table->theirs), short_name(name)) == 0)
            return table;
    return NULL;
}

static const th_module dense_modules[] = {{"dense/#", "linear", 0, "bias"}, {0}};

const th_family dense_family = {
    .prefix = "", .modules = TH_MODULES(dense_modules), .architecture = "Dense", .task = "embed"};

int dense_number(const th_state *state)
{
    struct located at = locate(&dense_family, state);
    return at.module ? at.number : -1;
}
