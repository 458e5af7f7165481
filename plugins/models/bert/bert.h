/* BERT's encoder, as the Model Zoo defines it. Three plugins put their heads on it. */
#ifndef PLUGINS_MODELS_BERT_BERT_H
#define PLUGINS_MODELS_BERT_BERT_H

#include "../common/activations.h"
#include "../common/mup.h"
#include "../common/positions.h"

enum problem { SINGLE_LABEL, MULTI_LABEL, REGRESSION };

struct bert_dropouts {
    double embeddings, hidden, attention, after_attention, before_pooler, task;
};

struct th_model {
    int64_t vocabulary, first_position, segments, padding;
    int64_t hidden, layers, heads, filter;
    bool projection_bias, attention_output_bias, ffn_bias;
    uint32_t activation, pooler_activation;
    struct norm norm;
    struct bert_dropouts dropouts;
    struct positions positions;
    struct mup mup;
    th_rate_group rate_groups[6];
    th_initializer first; /* of the weights outside the blocks and the pooler */
    struct block_initializers blocks_first;

    /* Pre-training */
    bool next_sentence, tied, transform_bias, output_bias, loss_per_token;
    uint32_t transform_activation;
    double mlm_weight, smoothing;

    /* Classifying */
    int64_t labels;
    enum problem problem;
};

/* ---- params.c */

/* Each plugin's table of keys starts with these. */
/* clang-format off */
#define ENCODER_KEYS \
    {"vocab_size", SIZE, "30522", "The tokenizer's, if the data has one.", .maximum = MAX_SIZE}, \
    {"max_position_embeddings", SIZE, "512", "The longest sequence.", .maximum = MAX_SIZE}, \
    {"hidden_size", SIZE, "768", "The width.", .maximum = MAX_SIZE}, \
    {"num_hidden_layers", SIZE, "12", "The depth.", .maximum = 4096}, \
    {"num_heads", SIZE, "12", "Must divide hidden_size.", .maximum = MAX_SIZE}, \
    {"filter_size", SIZE, "3072", "The width inside the feed-forward layer.", \
     .maximum = MAX_SIZE}, \
    {"encoder_nonlinearity", CHOICE, "gelu", "gelu is the exact form.", \
     .choices = PLAIN_ACTIVATIONS}, \
    POSITION_KEYS, \
    MUP_KEYS, \
    {"mup_scales_initializers", TH_BOOL, 0, "true", \
     .help = "False leaves the first weights as without muP, as the Model Zoo does from 2.4."}, \
    {"layer_norm_epsilon", TH_NUMBER, TH_KEY_POSITIVE, "1e-5", .help = "Added to the variance."}, \
    {"num_segments", TH_INTEGER, TH_KEY_NOT_NEGATIVE | TH_KEY_IDENTITY, \
     .help = "Token types; if unset 2, or none with disable_nsp.", .maximum = MAX_SIZE}, \
    {"pad_token_id", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "0", \
     "Looking this token up gives its embedding no gradient.", .maximum = MAX_SIZE}, \
    {"mask_padding_in_positional_embed", SWITCH, "false", \
     .help = "Positions count from pad_token_id + 1, as in RoBERTa."}, \
    {"use_projection_bias_in_attention", SWITCH, "true", \
     .help = "Biases for query, key and value."}, \
    {"use_ffn_bias_in_attention", SWITCH, "true", .help = "A bias for attention's output."}, \
    {"use_ffn_bias", SWITCH, "true", .help = "Biases in the feed-forward layer."}, \
    {"dropout_rate", RATE, "0.1", .help = "On the embeddings and each layer's output."}, \
    {"attention_dropout_rate", RATE, "0.1", .help = "On the probabilities."}, \
    {"attention_output_dropout", TH_BOOL, 0, "true", \
     .help = "False spares attention's output, as DistilBERT does."}, \
    {"initializer_range", TH_NUMBER, TH_KEY_POSITIVE, "0.02", \
     .help = "The deviation of the truncated normal that weights start from."}, \
    {"attention_softmax_fp32", TH_BOOL, .help = "No effect: it always is."}, \
    {"compute_eval_metrics", TH_BOOL, .help = "No effect: they always are."}
#define POOLER_KEY \
    {"pooler_nonlinearity", CHOICE, \
     .help = "encoder_nonlinearity if unset. Only tanh exports to Hugging Face's BERT.", \
     .choices = PLAIN_ACTIVATIONS}
/* clang-format on */

extern const th_preset bert_presets[];

/* Reads the encoder's keys, the pooler's and task_dropout. The caller adds its own, and the family.
 */
th_status bert_create(const th_host *host, const th_config *params, th_model **model,
                      th_model_info *info, th_error *error);
void bert_destroy(th_model *model);

/* ---- encoder.c */

/* A model, and what one graph of it is for. */
struct bert {
    const th_model *is;
    th_build request;
    struct bert_dropouts dropouts; /* zero unless training */
    th_value positions;            /* int [tokens], if they are packed */
    th_value starts, lengths;      /* int [rows], counting through all the tokens */
    struct distances distances;
    th_value x; /* the encoder's output: the token shape, and [hidden] */
};

/* Declares the fields input_ids, attention_mask and token_type_ids. */
struct bert bert_encode(th_graph *g, const th_model *is, th_build request);
th_value bert_token_table(th_graph *g, const th_model *is);
/* Each row's first token through the pooler. -> [rows, hidden] */
th_value bert_pool(th_graph *g, const struct bert *m);

struct head {
    th_value weight, bias;
};

/* The weights of a task's output layer. */
struct head bert_head(th_graph *g, const th_model *is, const char *name, int64_t out);

/* ---- families.c */

extern const th_family pretraining_families[], classifier_families[], qa_families[];
extern const th_alias pretraining_aliases[], task_aliases[];
/* The first three of each list are these. */
enum { BERT, ROBERTA, DISTILBERT, BERT_WITHOUT_NSP };
/* For the encoder's part. */
int nearest_kind(const th_model *is);

#endif
