/* What a graph takes from a batch, and the losses and metrics that it gives back.
 *
 * A batch has samples. A sample has one sequence of tokens, or several, such as a query and a
 * passage. Every field declares its axis, so the core never guesses a layout from a size. */
#ifndef TRAINHOST_FIELDS_H
#define TRAINHOST_FIELDS_H

#include <trainhost/graph.h>

typedef enum th_purpose {
    TH_TRAIN,    /* declares fields and th_loss terms */
    TH_EVALUATE, /* the same without dropout, and metrics */
    TH_DECODE    /* the next tokens of some rows; see model.h */
} th_purpose;

/* What one graph is for, and its sizes. */
typedef struct th_build {
    th_purpose purpose;
    int64_t rows;   /* the samples of a micro-batch */
    int64_t length; /* of each sequence; when decoding, of the whole context */
    /* When decoding, how many tokens each row is fed. Otherwise 0, or if the sequences are packed
     * end to end, how many tokens hold them all. That is more than there are sequences. */
    int64_t tokens;
    int sequences;      /* in each sample; 0 counts as 1 */
    int pass;           /* which of the objective's passes; 0 is its loss */
    int64_t batch_rows; /* the samples of a full batch, over all micro-batches and processes */
    const char *form;   /* of the samples, as in th_data_info; or null */
    int64_t slots;      /* when decoding, how many contexts the cache holds; see model.h */
    /* With packed sequences: a sample's shared prefix is there only once, in its first sequence. */
    bool shared_prefixes;
    TH_RESERVED(5);
} th_build;

/* The sequences of a micro-batch. Those of one sample are neighbours. */
static inline int64_t th_sequence_count(th_build request)
{
    return request.rows * th_max(1, request.sequences);
}

/* ---- Fields. Padding is zero in every field. */

typedef struct th_field {
    const char *name;
    th_role role; /* ids are int32; features and weights are fp32 */
    /* An objective gives the shape of one sample's or one token's part. A data processor is told
     * that of a whole sample, so for TH_PER_TOKEN [length, ...] or [sequences, length, ...]. */
    th_shape shape;
    int64_t limit; /* ids are below this */
    th_axis axis;  /* TH_PER_SAMPLE or TH_PER_TOKEN */
    bool optional; /* in an offer to th_match_fields: the model need not take it */
    TH_RESERVED(4);
} th_field;

/* The shape of a value for each token: [sequences, length], or [tokens, 1] if they are packed. */
TH_API th_shape th_token_shape(th_build request);
/* Declares a field. The result is [rows, ...], or else the token shape and then [...]. */
TH_API th_value th_batch_field(th_graph *g, th_build request, th_field field);

/* Shorthands for fields with one number for each token. */
TH_API th_value th_token_ids(th_graph *g, th_build request, const char *name, int64_t limit);
TH_API th_value th_token_weights(th_graph *g, th_build request, const char *name);

/* Shorthands for TH_PER_SAMPLE, which is never packed. These shapes start with the rows. */
TH_API th_value th_features_field(th_graph *g, const char *name, th_shape shape);
TH_API th_value th_ids_field(th_graph *g, const char *name, th_shape shape, int64_t limit);
TH_API th_value th_weights_field(th_graph *g, const char *name, th_shape shape);

/* A weights field [rows] that the core itself fills: 1 for a sample, 0 for padding. */
#define TH_SAMPLE_WEIGHT "sample_weight"

/* int32 [tokens]: each packed token's place in its sequence. A token of padding is a sequence of
 * its own. */
TH_API th_value th_packed_positions(th_graph *g, int64_t tokens);
#define TH_POSITIONS_INPUT "packed/positions"
/* Inputs, int32 [sequences]: each packed sequence's first token, and its length; 0 for padding.
 * Both leave out a prefix that it shares with an earlier one. Its positions start after that. */
#define TH_STARTS_INPUT "packed/starts"
#define TH_LENGTHS_INPUT "packed/lengths"
/* An input, int32 [tokens, 2], as th_attention_options.prefixes. */
#define TH_PREFIXES_INPUT "packed/prefixes"

/* ---- Values with a part for each sample, [rows, ...], that are not the data's */

/* An fp32 input that the objective's step binds; see objective.h. */
TH_API th_value th_sample_input(th_graph *g, const char *name, th_shape shape);
TH_API void th_sample_output(th_graph *g, const char *name, th_value value);

/* An optional output [rows, ...] of an evaluation, which the data processor scores. */
#define TH_LOGITS_OUTPUT "logits"
/* An optional output [layers, experts] of a training, which becomes th_progress.expert_load. */
#define TH_EXPERT_LOAD_OUTPUT "expert_load"

/* ---- Losses and metrics are means over a weights field across the global batch, however that is
 * split. So each is a sum over the rows at hand, times th_share of the field. */

TH_API th_value th_share(th_graph *g, const char *field);
/* The sum of x over the global batch, with no gradient, for a loss that is no plain mean. Unless
 * one micro-batch holds the whole batch, the core first runs the graph on each of them as far as x.
 * Only for pass 0 of TH_TRAIN, and x must not depend on another such sum. */
TH_API th_value th_batch_sum(th_graph *g, th_build request, th_value x);
/* Adds a scalar term to the loss. */
TH_API void th_loss(th_graph *g, th_value term, const char *field);
/* role: TH_ROLE_MEAN or TH_ROLE_EXP_MEAN. */
TH_API void th_metric(th_graph *g, const char *name, th_role role, th_value part,
                      const char *field);

#endif
