/* The ops in brief. `trainhost ops` prints their exact meanings.
 *
 * Outputs are dense. A primitive's inputs may have any strides; a composite's are dense. A name in
 * brackets is optional, and null in the node when absent. Values are fp32 unless marked int. */
#ifndef TRAINHOST_OPS_H
#define TRAINHOST_OPS_H

#include <trainhost/tensor.h>

typedef enum th_op {
    /* ---- Primitives: all that a backend must run. Elementwise ones have operands of one shape. */

    TH_OP_COPY,        /* x -> x in the output's type; to int, rounded towards 0 and clamped */
    TH_OP_GATHER,      /* table[r,c], int ids[n] -> [n,c]; an id out of range gives zeros */
    TH_OP_SCATTER_ADD, /* base[r,c], int ids[n], rows[n,c] -> base with rows[i] added to row
                          ids[i], in any fixed order; an id out of range adds nothing */
    TH_OP_MATMUL,      /* a[...,m,k], b[...,k,n] -> [...,m,n] */
    TH_OP_SUM,         /* x[...,n] -> [...] */
    TH_OP_MAX,         /* x[...,n] -> [...]; NaN if any element is */
    TH_OP_ADD,
    TH_OP_MUL,
    TH_OP_DIV,
    TH_OP_EXP,
    TH_OP_LOG,
    TH_OP_SQRT,
    TH_OP_ERF,
    TH_OP_LESS,   /* a, b -> 1 where a < b, else 0 */
    TH_OP_SELECT, /* condition, a, b -> a where the condition is not 0, else b */
    TH_OP_RANDOM, /* int key[2], int rows[n] -> [n,...] in [0, 1), rank 2 to 4; see random.h */

    /* ---- Composites: optional. Each is defined by its lowering to primitives. */

    /* x[n,in], weight[out,in], [bias[out]] -> x weight' + bias */
    TH_OP_LINEAR = 32,
    /* x[n,c], gain[c], [bias[c]] -> each row normalised. numbers[0] is epsilon. */
    TH_OP_NORM,
    /* x, gain, dy -> dx, dgain, dbias */
    TH_OP_NORM_GRADIENT,
    /* x -> f(x), where one flag names f */
    TH_OP_ACTIVATION,
    /* x, dy -> dx */
    TH_OP_ACTIVATION_GRADIENT,
    /* x, int key, int rows -> 0 where TH_OP_RANDOM < numbers[0], else x / (1 - numbers[0]) */
    TH_OP_DROPOUT,
    /* See th_attention_input. -> y[b,q,h,d], log_sum[b,h,q]. Scores are scaled by numbers[0];
     * numbers[1] is the dropout rate, and numbers[2] the window. A query that sees no key gives
     * zeros in both outputs. */
    TH_OP_ATTENTION,
    /* -> dq, dk, dv, and see th_attention_gradient_output */
    TH_OP_ATTENTION_GRADIENT,
    /* th_loss_input -> th_loss_output. The output layer and its cross-entropy in one op, so that
     * whole logits need never exist. */
    TH_OP_OUTPUT_LOSS,
    /* x -> the sum of its squares */
    TH_OP_SUM_SQUARES,
    /* See th_adam_input. -> weight, mean, variance. numbers: beta1, beta2, 1 - beta1, 1 - beta2.
     *     g = gradient * gradient_scale + weight * l2
     *     mean = beta1 * mean + (1 - beta1) * g
     *     variance = beta2 * variance + (1 - beta2) * g * g
     *     weight -= step_size * mean / (sqrt(variance) + epsilon) + decay * weight */
    TH_OP_ADAM,
    /* x[b,s,h,d], cos[s,d/2], sin[s,d/2] -> x with each pair (2i, 2i + 1) turned by its angle.
     * numbers[0] is 1, or -1 to turn back, which is the gradient. */
    TH_OP_ROPE,
    /* Never a node of a program. Claiming it says that inputs may be slices. */
    TH_OP_SLICE,
    /* a[n,i], b[n,j], [c[n,k]]... -> [n,i+j+k...] */
    TH_OP_CONCATENATE,
    /* x[b,s,c], weight[c,w], [int positions[s]] -> y[b,s,c]: a causal depthwise convolution.
     *     y[t] = the sum over i of weight[w - 1 - i] * x[t - i]
     * leaving out the x from before the sequence's start. With positions, b is 1 and holds packed
     * rows, as in attention. */
    TH_OP_CAUSAL_CONV,
    /* x, weight, [positions], dy -> dx, [dweight] */
    TH_OP_CAUSAL_CONV_GRADIENT,
    /* See th_delta_input. -> [y[b,s,h,e]], [the last state[b,h,d,e]]. The gated delta rule: in each
     * head, for each token in turn, with a state S[d,e] that is 0 at a sequence's start:
     *     S *= exp(log_decay);  S += beta * key' (value - key S);  y = query S */
    TH_OP_DELTA_RULE,
    /* -> dquery, dkey, dvalue, dlog_decay, dbeta. It has no first state. */
    TH_OP_DELTA_RULE_GRADIENT,
    /* scores[n,e] -> see th_route_output. Each of n tokens chooses the k experts with the highest
     * scores, and the m = n * k choices are sorted by expert, and then by token. */
    TH_OP_ROUTE,
    /* table[r,c], int ids[n,k], int inverse[r,j] -> y[n,c], where y[i] is the sum of the rows
     * ids[i], in order. Every id is in range. inverse[l] lists the i that take row l, and a kernel
     * need not read it: the gradient is this op with the two swapped. */
    TH_OP_GATHER_SUM,
    /* x[m,in], weight[e,out,in], int ends[e] -> y[m,out]. The rows from ends[g - 1], or 0, up to
     * ends[g] are a group, and give x weight[g]'. A group may be empty, and the last ends at m.
     * numbers[0] is how many rows each token has. With TH_LINEAR_TRANSPOSED, x[m,out] -> x
     * weight[g], which is the gradient of x. */
    TH_OP_GROUPED_LINEAR,
    /* dy[m,out], x[m,in], int ends[e] -> dweight[e,out,in]: each group's dy' x, or zeros. */
    TH_OP_GROUPED_LINEAR_GRADIENT,
    /* base[r,c], int ids[n], rows[n,c] -> base with rows[i] in place of row ids[i]. An id out of
     * range writes nothing, and no other repeats. */
    TH_OP_SCATTER,

    /* ---- Collectives: optional, and only in a job of several processes. The core runs those that
     * a backend does not claim. Operands are dense. With N processes, s is r / N, rounded up. */

    TH_OP_ALL_REDUCE = 64, /* x -> the sum of every process's x */
    TH_OP_REDUCE_SCATTER,  /* x[r,c] -> [s,c]: that sum from row rank * s on; zeros past its end */
    TH_OP_ALL_GATHER,      /* x[s,c] -> [r,c]: the first rows of every process's x, end to end */
    TH_OP_BROADCAST,       /* x -> the x of rank numbers[0] */

    TH_OP_END
} th_op;

/* Options of composites. A node with a flag that its backend does not list is lowered. */
enum {
    TH_LINEAR_QUANTIZED = 1 << 0,  /* the weight is TH_Q8 or TH_NF4 */
    TH_LINEAR_TRANSPOSED = 1 << 1, /* x[n,out] -> x weight, the gradient of a quantised layer */

    TH_NORM_RMS = 1 << 0, /* no mean is taken off */

    TH_RELU = 1 << 0,
    TH_GELU = 1 << 1, /* the exact form, with erf */
    TH_GELU_TANH = 1 << 2,
    TH_SILU = 1 << 3,
    TH_TANH = 1 << 4,

    TH_ATTENTION_CAUSAL = 1 << 0,  /* query i sees keys 0 to i + offset */
    TH_ATTENTION_DROPOUT = 1 << 1, /* on the probabilities [b,h,q,k], as TH_OP_DROPOUT */
    TH_ATTENTION_WINDOW = 1 << 2,  /* of its causal keys, a query sees only that many, the last */
    /* b is 1, and holds many rows end to end; a query sees only its own row's keys. The random rows
     * are [q], and the numbers those of [q,h,k], where a key counts from its row's start. */
    TH_ATTENTION_PACKED = 1 << 3,
    TH_ATTENTION_ALIBI = 1 << 4,     /* a score falls by its head's slope times |i + offset - j| */
    TH_ATTENTION_TWO_SIDED = 1 << 5, /* the window reaches as far ahead as back; not causal */
    /* Packed and causal: a row may go on from the first tokens of an earlier one, and see them. */
    TH_ATTENTION_SHARED_PREFIX = 1 << 6,
    /* A score gains a learned bias, which goes by the bucket of the key's distance from the query:
     * the query's own number for that bucket, and perhaps the key's. */
    TH_ATTENTION_BIAS = 1 << 7,
    /* A scaled dot product s becomes c * tanh(s / c), where c is numbers[3]. Never with a bias. */
    TH_ATTENTION_SOFT_CAP = 1 << 8,
    /* Causal, for decoding: keys and values are [slots,k,g,d], and each row has its own slot and
     * offset. A row whose slot is out of range sees no key. */
    TH_ATTENTION_CACHED = 1 << 9,

    /* The moments are TH_Q8, in whole blocks: the mean's signed square root, and the variance's
     * fourth root. A new code is floor(127 * |root| / scale + dither), and at least 1 for a
     * variance above 0. The weight's step uses the moments before they are rounded. */
    TH_ADAM_8BIT = 1 << 0,

    TH_CONV_SILU = 1 << 0, /* y goes through SiLU */

    TH_LOSS_SOFT_CAP = 1 << 0, /* as in attention, on the logits, where c is numbers[0] */
    TH_LOSS_BY_ROW = 1 << 1,   /* TH_LOSS_SUM is [n], the terms of the sum. Never with a teacher. */
    /* The loss gains each row's divergence from a teacher's logits; see th_loss_number. */
    TH_LOSS_TEACHER = 1 << 2
};

enum th_attention_input {
    TH_ATTENTION_QUERY,     /* [b,q,h,d] */
    TH_ATTENTION_KEY,       /* [b,k,g,d]; head i uses group i / (h / g) */
    TH_ATTENTION_VALUE,     /* [b,k,g,d] */
    TH_ATTENTION_OFFSET,    /* optional int scalar: the position of the first query */
    TH_ATTENTION_KEY_COUNT, /* optional int [b]: keys from this one on are unseen */
    TH_ATTENTION_POSITIONS, /* if packed, int [q]: each token's place in its row, from 0 */
    TH_ATTENTION_SLOPES,    /* with ALiBi, [h] */
    TH_ATTENTION_RANDOM_KEY,
    TH_ATTENTION_RANDOM_ROWS,
    TH_ATTENTION_PREFIXES,   /* int [q,2]: the first token and the length of a shared prefix */
    TH_ATTENTION_BUCKETS,    /* with a bias, int [2r+1]: those of the distances from -r to r */
    TH_ATTENTION_QUERY_BIAS, /* with a bias, [b,h,q,n], for n buckets */
    TH_ATTENTION_KEY_BIAS,   /* optional with a bias, [b,h,k,n] */
    TH_ATTENTION_SLOTS,      /* if cached, int [b]; the offset is then [b] too */
    TH_ATTENTION_RESULT,     /* from here on, the gradient's alone */
    TH_ATTENTION_LOG_SUM,
    TH_ATTENTION_RESULT_GRADIENT
};

/* After dq, dk and dv. Both are null if neither bias is learned. */
enum th_attention_gradient_output { TH_ATTENTION_DQUERY_BIAS = 3, TH_ATTENTION_DKEY_BIAS };

enum th_delta_input {
    TH_DELTA_QUERY,          /* [b,s,g,d]; head i uses group i / (h / g) */
    TH_DELTA_KEY,            /* [b,s,g,d], each of length at most 1 */
    TH_DELTA_VALUE,          /* [b,s,h,e] */
    TH_DELTA_LOG_DECAY,      /* [b,s,h], at most 0 */
    TH_DELTA_BETA,           /* [b,s,h], from 0 to 1 */
    TH_DELTA_POSITIONS,      /* optional int [s]: b is 1, and a sequence starts at each 0 */
    TH_DELTA_STATE,          /* optional [b,h,d,e]: S before the first token; not with positions */
    TH_DELTA_RESULT_GRADIENT /* the gradient's alone */
};

/* All are int, and none is null. Of equal scores the first is chosen; NaN counts as -infinity. */
enum th_route_output {
    TH_ROUTE_EXPERTS, /* [n,k]: each token's choices, the best first */
    TH_ROUTE_ROWS,    /* [n,k]: each choice's place among the sorted ones */
    TH_ROUTE_TOKENS,  /* [m,1]: the token of each sorted choice */
    TH_ROUTE_ENDS     /* [e]: how many choices are of this expert or of an earlier one */
};

enum th_loss_input {
    TH_LOSS_X,                  /* [n,c] */
    TH_LOSS_WEIGHT,             /* [v,c] */
    TH_LOSS_BIAS,               /* optional [v] */
    TH_LOSS_LABELS,             /* int [n] */
    TH_LOSS_ROW_WEIGHTS,        /* [n], of the cross-entropies */
    TH_LOSS_TEACHER_X,          /* [n,d]; from here on, only with a teacher */
    TH_LOSS_TEACHER_WEIGHT,     /* [u,d] */
    TH_LOSS_TEACHER_BIAS,       /* optional [u] */
    TH_LOSS_TEACHER_ROW_WEIGHTS /* [n], of the divergences */
};

/* All but the first come with a teacher, and mean what they do in th_distillation. */
enum th_loss_number {
    TH_LOSS_CAP,
    TH_LOSS_TEACHER_CAP, /* or 0 for none */
    TH_LOSS_TEMPERATURE,
    TH_LOSS_BETA,
    TH_LOSS_SHARED_CLASSES /* from 1 to the smaller of v and u */
};

/* An output that nothing reads is null. */
enum th_loss_output {
    TH_LOSS_SUM,     /* the sum over rows of weight * cross-entropy */
    TH_LOSS_CORRECT, /* the sum of the weights of rows whose first largest logit is the label's */
    TH_LOSS_DX,      /* the gradients of TH_LOSS_SUM */
    TH_LOSS_DWEIGHT,
    TH_LOSS_DBIAS,
    TH_LOSS_ENTROPY,       /* by row, [n]: weight * the entropy of the softmax */
    TH_LOSS_CROSS_ENTROPY, /* with a teacher, the two parts of TH_LOSS_SUM */
    TH_LOSS_DIVERGENCE
};

enum th_adam_input {
    TH_ADAM_WEIGHT,
    TH_ADAM_GRADIENT,
    TH_ADAM_MEAN,
    TH_ADAM_VARIANCE,
    TH_ADAM_GRADIENT_SCALE, /* from here on, scalars */
    TH_ADAM_STEP_SIZE,
    TH_ADAM_EPSILON,
    TH_ADAM_DECAY,
    TH_ADAM_L2,
    TH_ADAM_DITHER /* with TH_ADAM_8BIT: from 0 to 1 - 2^-13 */
};

typedef enum th_phase { TH_FORWARD, TH_BACKWARD, TH_UPDATE } th_phase;

#define TH_MAX_INPUTS 20
#define TH_MAX_OUTPUTS 8

typedef struct th_node {
    th_op op;
    uint32_t flags;
    th_value inputs[TH_MAX_INPUTS];
    th_value outputs[TH_MAX_OUTPUTS];
    float numbers[8];
    uint32_t stream;   /* for random numbers: a hash of the scope */
    const char *scope; /* "block/3/attention" */
    th_phase phase;
    int32_t source; /* shared by a node, its gradient's nodes and their lowerings */
    TH_RESERVED(2);
} th_node;

typedef struct th_flag_info {
    const char *constant, *name, *meaning;
} th_flag_info;

/* An op's row in the table. Texts are Markdown. */
typedef struct th_op_info {
    const char *name;
    /* Such as "int ids[n]", with a "?" after one that may be null. */
    const char *inputs[TH_MAX_INPUTS], *outputs[TH_MAX_OUTPUTS];
    const char *meaning;
    const th_flag_info *flags;           /* from bit 0 on, ending with a null name; or null */
    uint32_t overwrites[TH_MAX_OUTPUTS]; /* a bit for each input whose memory the output may take */
} th_op_info;

/* Null for a number that is no op. */
TH_API const th_op_info *th_describe_op(th_op op);
TH_API const char *th_op_name(th_op op);
TH_API const char *th_phase_name(th_phase phase);
TH_API bool th_is_primitive(th_op op);
TH_API bool th_is_collective(th_op op);

/* Whether an output may be given the memory of a buffer that the node reads. Kernels must allow
 * for it on the dense operands that the op's `overwrites` lists. The two buffers must also be of
 * one size, which the node alone does not show. */
TH_API bool th_can_reuse(const th_node *node, int output, int32_t buffer);

/* The work that a node's result needs, however a kernel goes about it. */
typedef struct th_cost {
    double flops; /* of its matmuls; 0 for an op that has none */
    double bytes; /* of its operands, each element once */
    TH_RESERVED(2);
} th_cost;

TH_API th_cost th_node_cost(const th_node *node);

#endif
