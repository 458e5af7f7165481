/* The keys that all of BERT's heads share. */
#include "bert.h"

#include <stdlib.h>
#include <string.h>

#define PUBLISHED                                                                                  \
    "vocab_size: 30522, max_position_embeddings: 512, layer_norm_epsilon: 1e-12, "                 \
    "pooler_nonlinearity: tanh, "

const th_preset bert_presets[] = {
    {"bert-mini",
     "{" PUBLISHED "hidden_size: 256, num_hidden_layers: 4, num_heads: 4, filter_size: 1024}"},
    {"bert-base",
     "{" PUBLISHED "hidden_size: 768, num_hidden_layers: 12, num_heads: 12, filter_size: 3072}"},
    {"bert-large",
     "{" PUBLISHED "hidden_size: 1024, num_hidden_layers: 24, num_heads: 16, filter_size: 4096}"},
    {0},
};

static struct bert_dropouts read_dropouts(const th_config *params)
{
    double rate = th_config_number(params, "dropout_rate");
    double task = th_config_number_or(params, "task_dropout", rate);
    return (struct bert_dropouts){
        .embeddings = th_config_number_or(params, "embedding_dropout_rate", rate),
        .hidden = rate,
        .attention = th_config_number(params, "attention_dropout_rate"),
        .after_attention = th_config_bool(params, "use_dropout_after_attention") ? rate : 0,
        .before_pooler = th_config_bool(params, "use_dropout_before_pooler") ? task : 0,
        .task = task,
    };
}

static th_model read_keys(const th_config *params)
{
    int64_t padding = th_config_integer(params, "pad_token_id");
    const char *activation = th_config_string(params, "encoder_nonlinearity");
    const char *pooler = th_config_string(params, "pooler_nonlinearity");
    return (th_model){
        .vocabulary = th_config_integer(params, "vocab_size"),
        .first_position =
            th_config_bool(params, "mask_padding_in_positional_embed") ? padding + 1 : 0,
        .segments = (int64_t)th_config_number_or(params, "num_segments",
                                                 th_config_bool(params, "disable_nsp") ? 0 : 2),
        .padding = padding,
        .hidden = th_config_integer(params, "hidden_size"),
        .layers = th_config_integer(params, "num_hidden_layers"),
        .heads = th_config_integer(params, "num_heads"),
        .filter = th_config_integer(params, "filter_size"),
        .projection_bias = th_config_bool(params, "use_projection_bias_in_attention"),
        .attention_output_bias = th_config_bool(params, "use_ffn_bias_in_attention"),
        .ffn_bias = th_config_bool(params, "use_ffn_bias"),
        .activation = activation_named(activation, NULL),
        .pooler_activation = activation_named(pooler ? pooler : activation, NULL),
        .norm = {false, th_config_number(params, "layer_norm_epsilon")},
        .dropouts = read_dropouts(params),
        .first = th_truncated_normal(th_config_number(params, "initializer_range")),
    };
}

static void apply_mup(const th_host *host, const th_config *params, enum purpose purpose,
                      th_model *m, th_error *error)
{
    m->mup = mup_read(host, params, m->hidden / m->heads, purpose == FOR_PRETRAINING, error);
    m->blocks_first = (struct block_initializers){m->first, m->first, m->first, m->first};
    if (m->mup.on && th_config_bool(params, "mup_scales_initializers"))
        mup_narrow(&m->mup, m->layers, &m->blocks_first);
    const th_rate_group groups[TH_COUNT(m->rate_groups)] = {
        {"embedding", "*embedding_layer*weight", 1},
        {"encoder_attention", "*transformer_encoder*attn*dense*weight", 1 / m->mup.hidden},
        {"encoder_input_ffn", "*transformer_encoder*ffn.ffn.[!1]*weight", 1 / m->mup.hidden},
        {"encoder_output_ffn", "*transformer_encoder*ffn.ffn.[1]*weight", 1 / m->mup.filter},
        {"pooler", "*pooler*weight", 1 / m->mup.hidden},
    };
    memcpy(m->rate_groups, groups, sizeof groups);
}

th_status bert_create(const th_host *host, const th_config *params, enum purpose purpose,
                      th_model **model, th_model_info *info, th_error *error)
{
    th_model m = read_keys(params);
    if (m.hidden % m.heads != 0)
        return th_config_fail(
            error, params, th_config_written(params, "num_heads") ? "num_heads" : "hidden_size",
            "num_heads (%lld) does not divide hidden_size (%lld); change one of them",
            (long long)m.heads, (long long)m.hidden);
    if (m.padding >= m.vocabulary)
        return th_config_fail(error, params, "pad_token_id",
                              "is past the vocabulary of %lld; give the tokenizer's",
                              (long long)m.vocabulary);
    positions_read(host, params, m.heads, m.hidden / m.heads, &m.positions, error);
    if (m.first_position && m.positions.kind != LEARNED)
        th_config_fail(error, params, "mask_padding_in_positional_embed",
                       "needs position_embedding_type: learned");
    m.positions.count += m.first_position;
    apply_mup(host, params, purpose, &m, error);
    TH_TRY(error->status);
    if (!(*model = malloc(sizeof m)))
        return th_out_of_memory(error);
    **model = m;
    *info = (th_model_info){.max_length = m.positions.count - m.first_position,
                            .packs = true,
                            .head_size = m.hidden / m.heads,
                            .rate_groups = (*model)->rate_groups};
    return TH_OK;
}

void bert_destroy(th_model *model)
{
    free(model);
}
