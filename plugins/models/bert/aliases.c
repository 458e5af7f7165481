/* What the Model Zoo calls BERT's weights. Its encoder has one name in pre-training, and another
 * under the head of a task. */
#include "bert.h"

#define LAYER "transformer_encoder.layers.#."

/* clang-format off */
#define ENCODER(name) \
    {"embedding/tokens", name "embedding_layer.word_embeddings.weight"}, \
    {"embedding/positions", name "embedding_layer.position_embeddings.embed.weight"}, \
    {"embedding/segments", name "embedding_layer.segment_embeddings.weight"}, \
    {"embedding/norm", name "embed_ln_f"}, \
    {"block/#/attention/query", name LAYER "self_attn.proj_q_dense_layer"}, \
    {"block/#/attention/key", name LAYER "self_attn.proj_k_dense_layer"}, \
    {"block/#/attention/value", name LAYER "self_attn.proj_v_dense_layer"}, \
    {"block/#/attention/output", name LAYER "self_attn.proj_output_dense_layer"}, \
    {"block/#/attention_norm", name LAYER "norm1"}, \
    {"block/#/ffn/up", name LAYER "ffn.ffn.0.linear_layer"}, \
    {"block/#/ffn/down", name LAYER "ffn.ffn.1.linear_layer"}, \
    {"block/#/ffn_norm", name LAYER "norm2"}, \
    {"pooler", name "pooler.pooler.ffn.0.linear_layer"}
/* clang-format on */

#define MLM "model.bert_mlm_head."

const th_alias pretraining_aliases[] = {
    ENCODER("model.bert_encoder."),
    {"mlm/transform", MLM "mlm_transform.ffn.ffn.0.linear_layer"},
    {"mlm/norm", MLM "mlm_transform.ln"},
    {"mlm/head", MLM "classifier.ffn.0.linear_layer"},
    {"nsp", "model.bert_cls_head.classifier.ffn.0.linear_layer"},
    {0},
};

const th_alias task_aliases[] = {
    ENCODER("model.bert."),
    {"classifier", "model.classifier"},
    {"qa", "model.classifier"},
    {0},
};
