/* CPU kernels. Each runs on one thread, on any slice of memory, and knows no graph. The sources in
 * vector/ are compiled once for each instruction set. */
#ifndef BACKENDS_COMMON_KERNELS_KERNELS_H
#define BACKENDS_COMMON_KERNELS_KERNELS_H

#include <trainhost/ops.h>
#include <trainhost/random.h>

/* Numbers to read, or to write, that are stored as TH_F32 or TH_BF16. Arithmetic is in fp32. */
struct source {
    const void *data;
    th_type type;
};

struct sink {
    void *data;
    th_type type;
};

static inline int64_t element_bytes(th_type type)
{
    return type == TH_BF16 ? 2 : 4;
}

/* From element `index` on. An absent operand stays null. */

/* For an operand that is never left out, which the analyzer cannot tell from one that may be. */
#define ASSUME_PRESENT(data) ((data) ? (void)0 : __builtin_unreachable())

static inline struct source source_at(struct source x, int64_t index)
{
    return (struct source){x.data ? (const char *)x.data + index * element_bytes(x.type) : NULL,
                           x.type};
}

static inline struct sink sink_at(struct sink y, int64_t index)
{
    return (struct sink){y.data ? (char *)y.data + index * element_bytes(y.type) : NULL, y.type};
}

/* The elements of a TH_Q8 or TH_NF4 tensor from `first` on, which may lie inside a block. */
struct quantized {
    const void *blocks;
    th_type type;
    int64_t first;
};

static inline struct quantized quantized_at(struct quantized x, int64_t index)
{
    x.first += index;
    return x;
}

/* Rows of a norm. The gradient adds to dgain and dbias. */
struct norm_rows {
    int64_t rows, width;
    float epsilon;
    bool rms;
    const float *x, *gain, *bias, *dy;
    float *y, *dx, *dgain, *dbias;
};

enum { ATTENTION_BLOCK = 24 }; /* queries at a time */

/* One head's learned bias, as TH_ATTENTION_BIAS defines it. */
struct attention_bias {
    const int32_t *buckets; /* of the distance 0, with `reach` on either side; null for no bias */
    int64_t reach, count;
    const float *query, *key; /* [queries, count] and [keys, count]; the second may be null */
    float *dquery, *dkey;     /* each may be null */
};

/* One head, in one row of the batch. Pointers are to its position 0. */
struct attention_head {
    int64_t queries, keys, size;
    int64_t query_stride, key_stride; /* between positions; the first is dkey's and dvalue's too */
    int64_t part, parts;  /* only every `parts`th block of queries, from block `part` on */
    int64_t skipped_keys; /* the head's keys before these, which dropout and distances count */
    int64_t visible_keys;
    int64_t first_end; /* query i sees keys below first_end + i, and below visible_keys */
    int64_t window;    /* and of the former, only this many, the last */
    int64_t offset;    /* the first query's place among the head's keys */
    /* The first `prefix` keys are an earlier row's, and lie `gap` tokens before their places. Their
     * gradients are fp32, and are added to. */
    int64_t prefix, gap;
    float scale, dropout, slope;
    float cap; /* a soft cap on the scores, or 0 */
    struct attention_bias bias;
    const struct kernels *kernels; /* for dropout */
    const int32_t *random_key;
    uint32_t stream;
    const int32_t *random_rows; /* one, or if packed, one for each query */
    bool packed;
    int64_t head;
    struct source query, key, value;
    struct source saved_result, dresult; /* the gradient's inputs, with saved_log_sum */
    const float *saved_log_sum;
    float *log_sum;
    struct sink result;
    struct sink dquery, dkey, dvalue; /* the first may be null, or the other two */
};

/* Leaves out the head's first keys, a multiple of 4. */
static inline void skip_keys(struct attention_head *a, int64_t count)
{
    a->skipped_keys += count;
    a->keys -= count;
    a->visible_keys -= count;
    a->first_end -= count;
    a->prefix = th_max(0, a->prefix - count);
    a->key = source_at(a->key, count * a->key_stride);
    a->value = source_at(a->value, count * a->key_stride);
    a->dkey = sink_at(a->dkey, count * a->query_stride);
    a->dvalue = sink_at(a->dvalue, count * a->query_stride);
    if (a->bias.key)
        a->bias.key += count * a->bias.count;
    if (a->bias.dkey)
        a->bias.dkey += count * a->bias.count;
}

struct attention_kernels {
    void (*forward)(const struct attention_head *head, float *workspace);
    void (*gradient)(const struct attention_head *head, float *workspace);
};

/* Some heads of one query, and the keys of a KV cache that it sees. */
struct cached_row {
    int64_t first_head, heads, heads_in_group, size;
    int64_t keys, key_stride;
    int64_t place; /* the query's among those keys */
    float scale, cap;
    const float *slopes;      /* of all the heads; or null */
    const float *key, *value; /* the first, with all its groups */
    const float *query;       /* from the first head on, as are the next two */
    float *result, *log_sum;
};

/* Some channels of a causal convolution, over all tokens. Pointers are to the first of them. */
struct conv_strip {
    int64_t tokens, length; /* in all, and in a row of the batch */
    int64_t width, stride;  /* the strip's channels, and all */
    int64_t taps;
    uint32_t activation;      /* or 0 */
    const int32_t *positions; /* if rows are packed */
    const float *x, *weight, *dy;
    float *y, *dx, *dweight; /* either gradient may be null */
};

/* One head of the delta rule, in one sequence. Pointers are to its first token. */
struct delta_head {
    int64_t length, key_size, value_size;
    int64_t key_stride, value_stride, gate_stride; /* between tokens */
    const float *query, *key, *value, *log_decay, *beta;
    const float *first_state;   /* null for zeros */
    float *result, *last_state; /* either may be null */
    const float *dresult;
    float *dquery, *dkey, *dvalue, *dlog_decay, *dbeta;
    bool adds; /* to dquery and dkey, which an earlier head of its group has set */
};

struct row_loss {
    float cross_entropy;
    bool correct;
};

/* One row's logits, after their soft caps, for the divergence of TH_LOSS_TEACHER. */
struct row_pair {
    const float *student;
    float *teacher; /* is overwritten; if `gradient`, with that of weight * divergence */
    int64_t count;
    float weight, temperature, beta;
    float cap; /* the student's, which the gradient passes through; or 0 */
    bool gradient;
};

struct adam_step {
    float beta1, beta2, rest1, rest2; /* rest = 1 - beta */
    float gradient_scale, step_size, epsilon, decay, l2;
    const float *weight, *gradient;
    float *new_weight;
    /* With a dither, the moments are th_q8_block, and a kernel takes whole blocks. Else floats. */
    const float *dither;
    const void *mean, *variance;
    void *new_mean, *new_variance;
};

/* An elementwise kernel's output may be one of its inputs. */
struct kernels {
    const char *name;
    /* A copy, which rounds to the nearest if y is bf16. */
    void (*convert)(struct sink y, struct source x, int64_t count);
    void (*map)(th_op op, float *y, const float *const *x, int64_t count);
    float (*sum)(const float *x, int64_t count);
    float (*sum_squares)(const float *x, int64_t count);
    float (*largest)(const float *x, int64_t count);
    /* sums[c] += x[r * stride + c], over all rows */
    void (*add_rows)(float *sums, struct source x, int64_t rows, int64_t stride, int64_t width);
    void (*activation)(uint32_t kind, float *y, const float *x, int64_t count);
    void (*activation_gradient)(uint32_t kind, float *dx, const float *x, const float *dy,
                                int64_t count);
    void (*norm)(const struct norm_rows *rows);
    void (*norm_gradient)(const struct norm_rows *rows);
    /* Takes the run's numbers from `first` on, a multiple of 4. A null x stands for ones. */
    void (*dropout)(th_random_run run, int64_t first, float rate, float *y, const float *x,
                    int64_t count);
    /* The heads of one position, each of `pairs` pairs. */
    void (*rope)(float *y, const float *x, const float *cos, const float *sin, float direction,
                 int64_t heads, int64_t pairs);
    /* The floats of workspace that any attention kernel needs. */
    int64_t (*attention_workspace)(int64_t keys, int64_t size);
    const struct attention_kernels *attention;
    /* The workspace has a row of the keys for each head, rounded up to 16. */
    void (*cached_attention)(const struct cached_row *row, float *workspace);
    /* The workspace is 2 * taps + 1 rows of the strip. */
    void (*causal_conv)(const struct conv_strip *strip, float *workspace);
    void (*causal_conv_gradient)(const struct conv_strip *strip, float *workspace);
    /* In floats, from the sizes alone. */
    int64_t (*delta_rule_workspace)(const struct delta_head *longest, bool gradient);
    void (*delta_rule)(const struct delta_head *head, float *workspace);
    void (*delta_rule_gradient)(const struct delta_head *head, float *workspace);
    void (*soft_cap)(float *logits, int64_t count, float cap);
    float (*entropy)(const float *logits, int64_t count);
    float (*divergence)(const struct row_pair *row);
    /* Overwrites the logits; if `gradient`, with that of weight * cross-entropy. `cap` is the soft
     * cap that they have been through, or 0. */
    struct row_loss (*cross_entropy)(float *logits, int64_t count, int32_t label, float weight,
                                     float cap, bool gradient);
    void (*adam)(const struct adam_step *step, int64_t first, int64_t count);
    /* y[i] = x . rows[i] + bias[i] + addend[i], where the last two may be null. */
    void (*dot_rows)(float *y, const float *x, struct source rows, int64_t count, int64_t stride,
                     int64_t width, const float *bias, const float *addend);
    /* The same for quantised rows that lie end to end. */
    void (*dot_quantized)(float *y, const float *x, struct quantized rows, int64_t count,
                          int64_t width, const float *bias, const float *addend);
    /* Gives the bits that th_to_floats does. */
    void (*dequantize)(float *y, struct quantized x, int64_t count);
    /* Matmuls in fp32; and of operands rounded to bf16, as bf16 hardware would give them. */
    const struct multiplier *multiplier, *rounding;
};

/* Most kernels know only fp32. A bf16 operand passes through a buffer that stays in the first-level
 * cache, usually of this many floats, while an fp32 one is used where it lies. */
enum { BUFFER_FLOATS = 1024 };

static inline const float *read_floats(const struct kernels *kernels, struct source x,
                                       int64_t count, float *buffer)
{
    if (x.type == TH_F32)
        return x.data;
    kernels->convert((struct sink){buffer}, x, count);
    return buffer;
}

/* Where to compute y. Pass the result to write_floats. */
static inline float *floats_for(struct sink y, float *buffer)
{
    return y.type == TH_F32 ? y.data : buffer;
}

static inline void write_floats(const struct kernels *kernels, struct sink y, const float *values,
                                int64_t count)
{
    if (y.data != values)
        kernels->convert(y, (struct source){values}, count);
}

/* The kernels for "avx512", "avx2" or "portable", or for "auto" the best that this processor has.
 * Null if it lacks the one named. */
const struct kernels *kernels_named(const char *name);

extern const struct kernels portable_kernels, avx2_kernels, avx512_kernels;

#endif
