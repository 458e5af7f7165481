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
    bool next_sentence, tied, transform_bias, output_bias;
    uint32_t transform_activation;
    struct token_loss mlm_loss;
    double smoothing;

    /* Classifying */
    int64_t labels;
    enum problem problem;
};

/* ---- params.c */

/* Each plugin's table of keys starts with these. */
/* clang-format off */
#define ENCODER_KEYS \
    SHAPE_KEYS("30522", "512"), \
    {"encoder_nonlinearity", CHOICE, "gelu", "In the feed-forward layer. gelu is the exact form.", \
     .choices = PLAIN_ACTIVATIONS}, \
    POSITION_KEYS, \
    MUP_KEYS, \
    {"mup_scales_initializers", TH_BOOL, 0, "true", \
     .help = "False leaves the first weights as without muP, as the Model Zoo does from 2.4."}, \
    {"num_segments", TH_INTEGER, TH_KEY_NOT_NEGATIVE | TH_KEY_IDENTITY, \
     .help = "Token types; 2 if unset, or none with bert's disable_nsp.", .maximum = MAX_SIZE}, \
    {"pad_token_id", TH_INTEGER, TH_KEY_NOT_NEGATIVE, "0", \
     "Looking this token up gives its embedding no gradient.", .maximum = MAX_SIZE}, \
    {"mask_padding_in_positional_embed", SWITCH, "false", \
     .help = "Positions count from pad_token_id + 1, as in RoBERTa."}, \
    {"use_ffn_bias", SWITCH, "true", \
     .help = "Biases in the feed-forward layer, the pooler and the next-sentence head."}, \
    {"dropout_rate", RATE, "0.1", .help = "On the embeddings and each layer's output."}, \
    {"attention_dropout_rate", RATE, "0.1", .help = "On attention's probabilities."}, \
    {"use_dropout_after_attention", TH_BOOL, 0, "true", \
     .help = "False spares attention's output from dropout_rate, as DistilBERT does."}, \
    TRANSFORMER_KEYS
#define POOLER_KEY \
    {"pooler_nonlinearity", CHOICE, \
     .help = "encoder_nonlinearity if unset. Only tanh exports to Hugging Face's BERT.", \
     .choices = PLAIN_ACTIVATIONS}
/* clang-format on */

extern const th_preset bert_presets[];

/* muP scales the logits of pre-training alone. */
enum purpose { FOR_PRETRAINING, FOR_TASK };

/* Reads the encoder's keys, the pooler's and the dropouts. The caller adds its own, and the
 * family. */
th_status bert_create(const th_host *host, const th_config *params, enum purpose purpose,
                      th_model **model, th_model_info *info, th_error *error);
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

/* The weights of a task's output layer. */
struct head bert_head(th_graph *g, const th_model *is, const char *name, int64_t out);

/* ---- families.c */

extern const th_family pretraining_families[], classifier_families[], qa_families[];
/* The first three of each list are these. */
enum { BERT, ROBERTA, DISTILBERT, BERT_WITHOUT_NSP };
/* For the encoder's part. */
int nearest_kind(const th_model *is);

/* ---- aliases.c */

extern const th_alias pretraining_aliases[], task_aliases[];

#endif
