/* The trials of attention and of its gradient. */
#include "ops.h"

#include <math.h>

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the tables below fill it in order */
struct attention {
    int64_t batch, queries, keys, heads, groups, size;
    int window;
    bool counted, offset;
    double scale; /* or 0 for the usual */
    bool opposed; /* every score is so far below 0 that its exp is 0, even as a double */
    double cap;   /* or 0 for one that bends most scores */
};

enum { SLOTS = 3 }; /* of a KV cache */

/* Rows of 3, 1 and 37 tokens, over and over. */
static th_value packed_positions(struct check *c, int64_t count)
{
    double positions[41] = {0, 1, 2, 0};
    for (int i = 4; i < TH_COUNT(positions); i++)
        positions[i] = i - 4;
    return cycle(c, TH_I32, TH_SHAPE(count), positions, TH_COUNT(positions), 1);
}

/* Rows that share the start of an earlier one: twice near it, once far from it and, if there are
 * tokens enough, so far that whole tiles lie between. */
static void share_prefixes(struct check *c, th_node *node, int64_t count)
{
    static const struct {
        int length, start, shared;
    } rows[] = {{2}, {7}, {3, 2, 5}, {1, 2, 5}, {22}, {40, 13, 18}, {4, 2, 6}, {120}, {70, 13, 21}};
    enum { MOST = 300 };
    double positions[MOST], prefixes[2 * MOST];
    int64_t token = 0;
    for (int r = 0; token < MOST; r = (r + 1) % TH_COUNT(rows)) {
        for (int i = 0; i < rows[r].length && token < MOST; i++, token++) {
            positions[token] = rows[r].shared + i;
            prefixes[2 * token] = rows[r].start;
            prefixes[2 * token + 1] = rows[r].shared;
        }
    }
    node->inputs[TH_ATTENTION_POSITIONS] = cycle(c, TH_I32, TH_SHAPE(count), positions, MOST, 1);
    node->inputs[TH_ATTENTION_PREFIXES] =
        cycle(c, TH_I32, TH_SHAPE(count, 2), prefixes, 2 * MOST, 1);
}

/* Long rows reach past the buckets, which are out of order, and of which one is unused. An even
 * number of heads has a bias for the keys too. */
static void add_bias(struct check *c, th_node *node, struct attention a)
{
    enum { REACH = 34, DISTANCES = 2 * REACH + 1, BUCKETS = 11 };
    static const int ends[] = {-REACH, -20, -3, -1, 0, 1, 2, 9, REACH - 1, REACH};
    double buckets[DISTANCES];
    for (int i = 0, run = 0; i < DISTANCES; i++) {
        run += i - REACH > ends[run];
        buckets[i] = 4 * run % BUCKETS;
    }
    node->inputs[TH_ATTENTION_BUCKETS] =
        cycle(c, TH_I32, TH_SHAPE(DISTANCES), buckets, DISTANCES, 1);
    node->inputs[TH_ATTENTION_QUERY_BIAS] =
        noise(c, TH_SHAPE(a.batch, a.heads, a.queries, BUCKETS), 2);
    if (a.heads % 2 == 0)
        node->inputs[TH_ATTENTION_KEY_BIAS] =
            noise(c, TH_SHAPE(a.batch, a.heads, a.keys, BUCKETS), 2);
}

/* The rows take the slots backwards, and are at different places. The third and the fifth have no
 * slot, and the fourth reaches past its slot's end, as padding may. */
static void use_slots(struct check *c, th_node *node, struct attention a)
{
    double last = fmax(0, (double)(a.keys - a.queries));
    const double offsets[] = {last, floor(last / 3), 1, (double)a.keys - 1, 0, 0};
    const double slots[] = {SLOTS - 1, 1, -1, 0, SLOTS, 1};
    node->inputs[TH_ATTENTION_OFFSET] =
        cycle(c, TH_I32, TH_SHAPE(a.batch), offsets, TH_COUNT(offsets), 1);
    node->inputs[TH_ATTENTION_SLOTS] =
        cycle(c, TH_I32, TH_SHAPE(a.batch), slots, TH_COUNT(slots), 1);
}

/* With counts, the batch's second row sees no key, and its third has a count past the end. */
static th_node attention_node(struct check *c, uint32_t flags, struct attention a)
{
    bool packed = flags & TH_ATTENTION_PACKED, cached = flags & TH_ATTENTION_CACHED;
    if (packed)
        a = (struct attention){
            1,        a.batch * a.queries, a.batch * a.queries, a.heads, a.groups, a.size,
            a.window, .scale = a.scale,    .opposed = a.opposed};
    th_node node = {TH_OP_ATTENTION, flags,
                    .numbers = {(float)(a.scale ? a.scale : 1 / sqrt((double)a.size))}};
    th_value *in = node.inputs;
    double keys = (double)a.keys, offset = fmax(0, keys - (double)a.queries - 1);
    in[TH_ATTENTION_QUERY] = noise(c, TH_SHAPE(a.batch, a.queries, a.heads, a.size), 2);
    for (int i = TH_ATTENTION_KEY; i <= TH_ATTENTION_VALUE; i++)
        in[i] = noise(c, TH_SHAPE(cached ? SLOTS : a.batch, a.keys, a.groups, a.size), 2);
    for (int i = TH_ATTENTION_QUERY; a.opposed && i <= TH_ATTENTION_KEY; i++) {
        double low = i == TH_ATTENTION_KEY ? -2 : 1;
        in[i] = rounded(draw(c, TH_F32, in[i]->shape, DENSE, low, low + 1), 0.125F);
    }
    if (cached)
        use_slots(c, &node, a);
    else if (a.offset)
        in[TH_ATTENTION_OFFSET] = cycle(c, TH_I32, TH_SCALAR, &offset, 1, 1);
    if (a.counted)
        in[TH_ATTENTION_KEY_COUNT] =
            cycle(c, TH_I32, TH_SHAPE(a.batch), (double[]){keys * 0.6, 0, keys + 1}, 3, 1);
    if (flags & TH_ATTENTION_SHARED_PREFIX)
        share_prefixes(c, &node, a.queries);
    else if (packed)
        in[TH_ATTENTION_POSITIONS] = packed_positions(c, a.queries);
    if (flags &
        TH_ATTENTION_ALIBI) /* long rows get gentle slopes, or rounding would hide the scores */
        in[TH_ATTENTION_SLOPES] = draw(c, TH_F32, TH_SHAPE(a.heads), DENSE, 0,
                                       fmin(0.5, 16 / fmax(keys, (double)a.queries)));
    if (flags & TH_ATTENTION_BIAS)
        add_bias(c, &node, a);
    if (flags & TH_ATTENTION_DROPOUT) {
        node.numbers[1] = 0.25F;
        in[TH_ATTENTION_RANDOM_KEY] = random_key(c);
        in[TH_ATTENTION_RANDOM_ROWS] = random_rows(c, packed ? a.queries : a.batch);
    }
    node.numbers[2] = flags & TH_ATTENTION_WINDOW ? (float)a.window : 0;
    node.numbers[3] = !(flags & TH_ATTENTION_SOFT_CAP) ? 0 : a.cap ? (float)a.cap : 1.5F;
    node.outputs[0] = like(c, in[TH_ATTENTION_QUERY]);
    node.outputs[1] = result(c, TH_F32, TH_SHAPE(a.batch, a.heads, a.queries));
    return scoped(c, node);
}

/* It is given the forward node's results, which are left as zeros unless they will be used. */
static th_node attention_gradient_node(struct check *c, th_node forward, bool used)
{
    th_node node = forward;
    node.op = TH_OP_ATTENTION_GRADIENT;
    node.inputs[TH_ATTENTION_RESULT] = forward.outputs[0];
    node.inputs[TH_ATTENTION_LOG_SUM] = forward.outputs[1];
    node.inputs[TH_ATTENTION_RESULT_GRADIENT] = noise(c, forward.outputs[0]->shape, 2);
    for (int i = 0; i < 3; i++)
        node.outputs[i] = like(c, node.inputs[i]);
    bool frozen = th_dim(node.inputs[TH_ATTENTION_QUERY], 1) == 5; /* one of the sizes below */
    for (int i = 0; i < 2 && !frozen && node.inputs[TH_ATTENTION_QUERY_BIAS + i]; i++)
        node.outputs[TH_ATTENTION_DQUERY_BIAS + i] =
            like(c, node.inputs[TH_ATTENTION_QUERY_BIAS + i]);
    if (used || th_device_claims(&c->device, &node))
        expect(c, &forward, false);
    /* Mixed precision may round y and dy, which the allowances leave out of dy . y. A bucket may
     * hold one score alone, with nothing to hide that, so here both are exact in bf16. */
    if (node.outputs[TH_ATTENTION_DQUERY_BIAS]) {
        rounded(node.inputs[TH_ATTENTION_RESULT], 0x1p-6F);
        rounded(node.inputs[TH_ATTENTION_RESULT_GRADIENT], 0x1p-6F);
    }
    return node;
}

static void add_attention(struct check *c, uint32_t flags, struct attention sizes)
{
    th_node node = attention_node(c, flags, sizes);
    add_trial(c, c->which->op == TH_OP_ATTENTION ? node : attention_gradient_node(c, node, false));
}

static const struct attention attentions[] = {
    {1, 1, 1, 1, 1, 1, 1},
    {2, 7, 7, 2, 2, 17, 2},
    {3, 9, 13, 4, 2, 8, 2, .counted = true, .offset = true},
    {2, 1, 70, 6, 2, 64, 33, .offset = true},
    {1, 20, 6, 3, 1, 5, 3},
    {1, 32, 32, 2, 2, 32, 16, .scale = 9}, /* exp overflows, unless the largest is taken off */
    {1, 5, 5, 1, 1, 130, 1},
    {1, 67, 67, 2, 1, 37, 40, .counted = true},
    {1, 150, 150, 1, 1, 12, 70},
    {1, 9, 9, 2, 1, 16, 4, .scale = 64, .opposed = true},
    /* Tensor cores take heads in multiples of 8, and have a kernel for each range of sizes. */
    {1, 140, 140, 2, 1, 40, 135},
    {1, 70, 70, 1, 1, 96, 37, .counted = true},
    {1, 35, 35, 1, 1, 200, 19},
    {1, 1, 110, 2, 1, 80, 37, .offset = true}, /* decoding, far past the window */
    {1, 5, 110, 1, 1, 80, 37, .offset = true},
    {1, 2, 2, LONG, 1, 1, 2},
    {1, 2, 2, LONG, LONG, 1, 2},
    {1, 2, 2, 1, 1, LONG, 2},
};

/* Packed, these would be long in both keys and queries, and take too long. */
static const struct attention long_attentions[] = {
    {LONG, 1, 2, 1, 1, 1, 2},
    {1, LONG, 3, 1, 1, 2, LONG},
    {1, 2, LONG, 1, 1, 4, LONG - 99, .offset = true},
};

/* A backend may lack these options, so mixed_attention leaves them out. */
static void add_with_the_rest(struct check *c, uint32_t flags)
{
    flags |= TH_ATTENTION_DROPOUT | TH_ATTENTION_WINDOW | TH_ATTENTION_ALIBI;
    add_attention(c, flags, attentions[2]);
    add_attention(c, flags | TH_ATTENTION_PACKED, (struct attention){1, 70, 70, 2, 1, 8, 25});
    add_attention(c, c->which->option, (struct attention){1, 290, 290, 1, 1, 8, 70});
}

/* Packed with dropout, as encoders train; in a window that leaves whole tiles out; and with all the
 * other options. */
static void add_with_a_bias(struct check *c, uint32_t flags)
{
    enum { WINDOW = TH_ATTENTION_WINDOW | TH_ATTENTION_TWO_SIDED };
    add_attention(c, flags | TH_ATTENTION_PACKED | TH_ATTENTION_DROPOUT, attentions[10]);
    add_attention(c, flags | WINDOW | TH_ATTENTION_DROPOUT,
                  (struct attention){1, 200, 200, 2, 2, 8, 40});
    add_attention(c, flags | WINDOW | TH_ATTENTION_ALIBI | TH_ATTENTION_DROPOUT, attentions[2]);
    add_attention(c, flags | TH_ATTENTION_CAUSAL | TH_ATTENTION_PACKED | TH_ATTENTION_SHARED_PREFIX,
                  attentions[10]);
}

void attention(struct check *c)
{
    uint32_t flags = c->which->option;
    for (int i = 0; i < TH_COUNT(attentions); i++)
        add_attention(c, flags, attentions[i]);
    if (!(flags & TH_ATTENTION_PACKED))
        for (int i = 0; i < TH_COUNT(long_attentions); i++)
            add_attention(c, flags, long_attentions[i]);
    if (flags && !(flags & (TH_ATTENTION_CAUSAL | TH_ATTENTION_TWO_SIDED)))
        for (int i = 1; i < 4; i++)
            add_attention(c, flags | TH_ATTENTION_CAUSAL, attentions[i]);
    if (flags & (TH_ATTENTION_TWO_SIDED | TH_ATTENTION_SHARED_PREFIX))
        add_with_the_rest(c, flags);
    if (flags & TH_ATTENTION_BIAS)
        add_with_a_bias(c, flags);
    if (flags & TH_ATTENTION_SOFT_CAP) {
        add_with_the_rest(c, flags | TH_ATTENTION_CAUSAL);
        for (int i = 0; i < 2; i++) /* Gemma 2's, and one that a tanh exact only near 1 fails */
            add_attention(c, flags, (struct attention){1, 9, 9, 2, 1, 16, .cap = i ? 1e8 : 50});
    }
    judge_trials(c);
}

/* Steps of one query a row, and prefills of several. */
void cached_attention(struct check *c)
{
    static const struct attention sizes[] = {
        {1, 1, 1, 1, 1, 1, 1},    {6, 1, 150, 6, 2, 64, 33},       {6, 1, 70, 2, 2, 17, 2},
        {2, 1, 90, 7, 1, 80, 37}, {2, 1, 40, 2, 1, 128, 9},        {2, 1, 40, 1, 1, 256, 9},
        {2, 1, 9, 1, 1, 260, 3},  {6, 5, 70, 4, 2, 8, 20},         {1, 70, 150, 2, 1, 40, 35},
        {LONG, 1, 2, 1, 1, 1, 2}, {1, 1, LONG, 1, 1, 4, LONG - 99}};
    enum { THE_REST = TH_ATTENTION_WINDOW | TH_ATTENTION_ALIBI | TH_ATTENTION_SOFT_CAP };
    for (int i = 0; i < 2 * TH_COUNT(sizes); i++)
        add_attention(c, c->which->option | (i % 2 ? THE_REST : 0), sizes[i / 2]);
    add_attention(c, c->which->option,
                  (struct attention){2, 1, 40, 2, 1, 16, .scale = 64, .opposed = true});
    judge_trials(c);
}

/* The sets of flags that the other cases leave out. */
void mixed_attention(struct check *c)
{
    enum {
        WINDOW = TH_ATTENTION_CAUSAL | TH_ATTENTION_WINDOW,
        BOTH = TH_ATTENTION_DROPOUT | TH_ATTENTION_PACKED
    };
    static const uint32_t mixtures[] = {WINDOW | TH_ATTENTION_DROPOUT,
                                        WINDOW | TH_ATTENTION_PACKED,
                                        BOTH,
                                        BOTH | TH_ATTENTION_CAUSAL,
                                        BOTH | WINDOW,
                                        WINDOW | TH_ATTENTION_ALIBI,
                                        BOTH | TH_ATTENTION_ALIBI};
    for (int i = 0; i < 2 * TH_COUNT(mixtures); i++)
        add_attention(c, mixtures[i / 2], attentions[i % 2 ? 7 : 2]);
    judge_trials(c);
}

void add_busiest_attention(struct check *c)
{
    enum {
        EVERYTHING =
            TH_ATTENTION_CAUSAL | TH_ATTENTION_DROPOUT | TH_ATTENTION_WINDOW | TH_ATTENTION_ALIBI
    };
    for (uint32_t packed = 0; packed <= TH_ATTENTION_PACKED; packed += TH_ATTENTION_PACKED) {
        add_trial(c, attention_node(c, EVERYTHING | packed, attentions[2]));
        add_trial(c, attention_gradient_node(c, c->last_trial->node, true));
    }
}

th_node realistic_attention(struct check *c)
{
    th_node node =
        attention_node(c, c->which->option, (struct attention){2, 256, 256, 12, 12, 64, 128});
    return c->which->op == TH_OP_ATTENTION ? node : attention_gradient_node(c, node, false);
}
