/* The gated delta rule (Gated DeltaNet), and its gradient.
 *
 * The lowering cuts the tokens into chunks. Take one with the queries Q, keys K and values V, and
 * the state S before it. Let D[i,j] be the decay from token j to token i, p the decay from S to
 * each token, and r that from each token to the chunk's end. With L the part of K K' * D below the
 * diagonal, and B = diag(beta):
 *
 *     E = (I + L B)^-1 (V - p K S)      each value, less what the state predicts of it
 *     U = B E                           what is written to the state
 *     Y = p Q S + (Q K' * D) U
 *     next S = p[last] S + (r K)' U
 *
 * The last line is linear in S, so a parallel scan gives the states of all chunks, in a number of
 * nodes that grows as the logarithm of the length. Nothing is ever divided by a decay. */
#include "op.h"

enum { CHUNK = 64 };

#define FORGETS (-200.0) /* a log decay whose exp is 0 in fp32 */

th_value th_delta_rule(th_graph *g, const th_value *inputs, th_value *last_state)
{
    static const char *const names[] = {"the query", "the key",   "the value", "the log decay",
                                        "beta",      "positions", "the state"};
    th_value key = inputs[TH_DELTA_KEY], value = inputs[TH_DELTA_VALUE];
    int64_t batch = th_dim(key, 0), length = th_dim(key, 1), heads = th_dim(value, 2);
    th_shape keys = TH_SHAPE(batch, length, th_dim(key, 2), th_dim(key, 3));
    th_shape gates = TH_SHAPE(batch, length, heads);
    const th_shape shapes[] = {keys,
                               keys,
                               TH_SHAPE(batch, length, heads, th_dim(value, 3)),
                               gates,
                               gates,
                               TH_SHAPE(length),
                               TH_SHAPE(batch, heads, th_dim(key, 3), th_dim(value, 3))};
    th_node node = {.op = TH_OP_DELTA_RULE};
    for (int i = 0; i <= TH_DELTA_STATE; i++)
        node.inputs[i] = (i < TH_DELTA_POSITIONS ? dense_operand : optional_operand)(
            g, node.op, names[i], inputs[i], i == TH_DELTA_POSITIONS ? TH_I32 : TH_F32, shapes[i]);
    if (heads % th_dim(key, 2) != 0)
        th_graph_fail(g, "delta_rule: %lld groups of keys do not divide %lld heads",
                      (long long)th_dim(key, 2), (long long)heads);
    if (inputs[TH_DELTA_POSITIONS] && (batch > 1 || inputs[TH_DELTA_STATE] || last_state))
        th_graph_fail(g, "delta_rule: packed rows are a batch of 1, with no first or last state");
    node.outputs[0] = graph_temporary(g, shapes[TH_DELTA_VALUE]);
    if (last_state)
        *last_state = node.outputs[1] = graph_temporary(g, shapes[TH_DELTA_STATE]);
    return graph_node(g, node);
}

static void differentiate(const struct backward *b, const th_node *node, th_value dy)
{
    if (node->inputs[TH_DELTA_STATE] || node->outputs[1]) {
        th_graph_fail(b->g, "delta_rule: there is no gradient with a first or last state");
        return;
    }
    th_node backward = *node;
    backward.op = TH_OP_DELTA_RULE_GRADIENT;
    backward.inputs[TH_DELTA_RESULT_GRADIENT] = dy;
    add_gradient_node(b, node, backward, TH_DELTA_POSITIONS);
}

/* ---- The lowerings work on [chunk, batch * head, token in the chunk, size]. */

/* int [count]: first, first + step... */
static th_value series(th_graph *g, int64_t count, int64_t first, int64_t step)
{
    th_value numbers = th_scale(g, th_iota(g, count), (double)step);
    return th_copy(g, th_shift(g, numbers, (double)first), TH_I32);
}

static th_value flattened(th_graph *g, th_value x)
{
    return th_reshape(g, x, TH_SHAPE(th_dim(x, 0), th_elements(x->shape) / th_dim(x, 0)));
}

/* Along the first axis. An id out of range gives zeros. */
static th_value picked(th_graph *g, th_value x, th_value ids)
{
    th_shape shape = x->shape;
    shape.dims[0] = th_dim(ids, 0);
    return th_reshape(g, th_gather(g, flattened(g, x), ids), shape);
}

/* x is an operand, [b,s,groups,size] or [b,s,h]. The last chunk is filled up with zeros, which
 * leave the state as it is. */
static th_value into_chunks(th_graph *g, const th_node *node, th_value x)
{
    int64_t batch = th_dim(x, 0), length = th_dim(x, 1), groups = th_dim(x, 2);
    int64_t heads = th_dim(node->inputs[TH_DELTA_VALUE], 2);
    int64_t size = x->shape.rank == 4 ? th_dim(x, 3) : 1;
    int64_t tokens = th_min(CHUNK, length), chunks = th_divide_up(length, tokens);
    x = th_reshape(g, x, TH_SHAPE(batch, length, groups * size));
    x = picked(g, th_permute(g, x, TH_SHAPE(1, 0, 2)), series(g, chunks * tokens, 0, 1));
    x = th_reshape(g, x, TH_SHAPE(chunks, tokens, batch * groups, 1, size));
    x = th_broadcast(g, th_permute(g, x, TH_SHAPE(0, 2, 3, 1, 4)),
                     TH_SHAPE(chunks, batch * groups, heads / groups, tokens, size));
    return th_reshape(g, x, TH_SHAPE(chunks, batch * heads, tokens, size));
}

/* The reverse, for an operand like `like`. The heads of a group are summed. */
static th_value from_chunks(th_graph *g, th_value x, th_value like)
{
    int64_t batch = th_dim(like, 0), groups = batch * th_dim(like, 2), size = th_dim(x, 3);
    int64_t chunks = th_dim(x, 0), shared = th_dim(x, 1) / groups, tokens = th_dim(x, 2);
    x = th_reshape(g, x, TH_SHAPE(chunks, groups, shared, tokens, size));
    x = th_permute(g, shared > 1 ? th_sum(g, x, 2) : x, TH_SHAPE(0, 3, 1, 2, 4));
    x = th_reshape(g, x, TH_SHAPE(chunks * tokens, batch, groups / batch * size));
    return th_permute(g, picked(g, x, series(g, th_dim(like, 1), 0, 1)), TH_SHAPE(1, 0, 2));
}

static th_value transposed_times(th_graph *g, th_value a, th_value b)
{
    return th_matmul(g, th_transpose(g, a), b);
}

static th_value times_transposed(th_graph *g, th_value a, th_value b)
{
    return th_matmul(g, a, th_transpose(g, b));
}

static th_value row_dots(th_graph *g, th_value a, th_value b)
{
    return th_sum(g, th_mul(g, a, b), -1);
}

/* [size, size]: 1 where the column is less than the row plus `diagonals`. */
static th_value triangle(th_graph *g, int64_t size, int diagonals)
{
    th_value places = th_iota(g, size);
    return th_less(g, places, th_reshape(g, th_shift(g, places, diagonals), TH_SHAPE(size, 1)));
}

static th_value identity(th_graph *g, int64_t size)
{
    return th_sub(g, triangle(g, size, 1), triangle(g, size, 0));
}

/* (I + m)^-1, where m is 0 from the diagonal on. Each round joins neighbouring blocks along the
 * diagonal, whose inverses are known. A power series would be shorter, but it cancels. */
static th_value unit_triangle_inverse(th_graph *g, th_value m)
{
    int64_t size = th_dim(m, -1);
    th_value inverse = identity(g, size);
    for (int64_t block = 1; block < size; block *= 2) {
        float joins[CHUNK * CHUNK];
        for (int64_t i = 0; i < size * size; i++)
            joins[i] = ((i / size / block) ^ (i % size / block)) == 1 ? 1.0F : 0.0F;
        th_value between = th_mul(g, m, th_constant(g, TH_F32, TH_SHAPE(size, size), joins));
        inverse = th_sub(g, inverse, th_matmul(g, th_matmul(g, inverse, between), inverse));
    }
    return inverse;
}

/* The states before each chunk, where a chunk makes `transition` S + `addend` of S. */
static th_value scan(th_graph *g, th_value transition, th_value addend, th_value first)
{
    int64_t count = th_dim(addend, 0), pairs = th_divide_up(count, 2);
    if (count == 1)
        return first ? th_reshape(g, first, addend->shape) : th_zeros(g, addend->shape);
    th_value evens = series(g, pairs, 0, 2), odds = series(g, pairs, 1, 2);
    th_value even = picked(g, transition, evens), even_addend = picked(g, addend, evens);
    th_value odd = picked(g, transition, odds);
    th_value pair_addend = th_add(g, th_matmul(g, odd, even_addend), picked(g, addend, odds));
    th_value before_even = scan(g, th_matmul(g, odd, even), pair_addend, first);
    th_value before_odd = th_add(g, th_matmul(g, even, before_even), even_addend);
    th_value states = th_zeros(g, flattened(g, addend)->shape);
    states = th_scatter_add(g, states, evens, flattened(g, before_even));
    return th_reshape(g, th_scatter_add(g, states, odds, flattened(g, before_odd)), addend->shape);
}

/* The letters are those at the top of the file. */
struct chunks {
    th_value query, key, value, beta;
    th_value decay, from_start, to_end, across; /* D, p, r and p[last] */
    th_value overlap, scores;                   /* L, and Q K' * D */
    th_value inverse;                           /* (I + L B)^-1 */
    th_value reading, writing;                  /* p K and r K */
    th_value transition, addend;                /* next S = transition S + addend */
    th_value state, error, written;             /* S, E and U */
};

/* Each log decay is a sum of its own terms: the difference of two running sums would lose a weak
 * decay that follows a strong one. */
static void find_decays(th_graph *g, const th_node *node, struct chunks *c)
{
    th_value logs = node->inputs[TH_DELTA_LOG_DECAY], forgets = th_scalar(g, FORGETS);
    th_value positions = node->inputs[TH_DELTA_POSITIONS];
    logs = th_select(g, th_less(g, logs, forgets), forgets, logs);
    if (positions) {
        th_shape column = TH_SHAPE(th_dim(positions, 0), 1);
        logs = th_select(g, th_reshape(g, th_copy(g, positions, TH_F32), column), logs, forgets);
    }
    logs = into_chunks(g, node, logs);
    th_value up_to = triangle(g, th_dim(logs, 2), 1), before = triangle(g, th_dim(logs, 2), 0);
    c->decay = th_mul(g, th_exp(g, th_matmul(g, up_to, th_mul(g, logs, before))), up_to);
    c->from_start = th_exp(g, th_matmul(g, up_to, logs));
    c->to_end = th_exp(g, transposed_times(g, before, logs));
    c->across = th_exp(g, th_sum(g, logs, 2));
}

static struct chunks run_chunks(th_graph *g, const th_node *node)
{
    const th_value *in = node->inputs;
    struct chunks c = {.query = into_chunks(g, node, in[TH_DELTA_QUERY])};
    c.key = into_chunks(g, node, in[TH_DELTA_KEY]);
    c.value = into_chunks(g, node, in[TH_DELTA_VALUE]);
    c.beta = into_chunks(g, node, in[TH_DELTA_BETA]);
    find_decays(g, node, &c);
    c.scores = th_mul(g, times_transposed(g, c.query, c.key), c.decay);
    c.overlap = th_mul(g, times_transposed(g, c.key, c.key), c.decay);
    c.overlap = th_mul(g, c.overlap, triangle(g, th_dim(c.key, 2), 0));
    c.inverse = unit_triangle_inverse(g, th_mul(g, c.overlap, th_transpose(g, c.beta)));
    c.reading = th_mul(g, c.key, c.from_start);
    c.writing = th_mul(g, c.key, c.to_end);

    th_value write = transposed_times(g, th_mul(g, c.writing, c.beta), c.inverse);
    c.transition = th_mul(g, c.across, identity(g, th_dim(c.key, 3)));
    c.transition = th_sub(g, c.transition, th_matmul(g, write, c.reading));
    c.addend = th_matmul(g, write, c.value);
    c.state = scan(g, c.transition, c.addend, in[TH_DELTA_STATE]);
    c.error = th_matmul(g, c.inverse, th_sub(g, c.value, th_matmul(g, c.reading, c.state)));
    c.written = th_mul(g, c.error, c.beta);
    return c;
}

static void lower_delta_rule(th_graph *g, const th_node *node, th_value *results)
{
    struct chunks c = run_chunks(g, node);
    th_value y = th_mul(g, th_matmul(g, c.query, c.state), c.from_start);
    y = th_add(g, y, th_matmul(g, c.scores, c.written));
    results[0] = from_chunks(g, y, node->inputs[TH_DELTA_VALUE]);
    th_value next = th_mul(g, c.state, c.across);
    next = th_add(g, next, transposed_times(g, c.writing, c.written));
    results[1] = picked(g, next, series(g, 1, th_dim(next, 0) - 1, 1));
}

/* The gradient of V - p K S, given that of U. */
static th_value through_inverse(th_graph *g, const struct chunks *c, th_value dwritten)
{
    return transposed_times(g, c->inverse, th_mul(g, dwritten, c->beta));
}

/* The gradient of the state after each chunk: the same scan, from the end. */
static th_value scan_back(th_graph *g, const struct chunks *c, th_value dy, th_value dwritten)
{
    th_value addend = transposed_times(g, th_mul(g, c->query, c->from_start), dy);
    addend = th_sub(g, addend, transposed_times(g, c->reading, through_inverse(g, c, dwritten)));
    th_value reverse = series(g, th_dim(dy, 0), th_dim(dy, 0) - 1, -1);
    th_value transition = th_transpose(g, picked(g, c->transition, reverse));
    return picked(g, scan(g, transition, picked(g, addend, reverse), NULL), reverse);
}

/* Given the gradients of the logs of D, p, r and p[last]. A token's decay is a factor of each that
 * spans it. */
static th_value log_decay_gradient(th_graph *g, th_value ddecay, th_value dfrom_start,
                                   th_value dto_end, th_value dacross)
{
    th_value up_to = triangle(g, th_dim(ddecay, 2), 1), before = triangle(g, th_dim(ddecay, 2), 0);
    th_value sum = row_dots(g, transposed_times(g, up_to, ddecay), before);
    sum = th_add(g, sum, transposed_times(g, up_to, dfrom_start));
    return th_add(g, th_add(g, sum, th_matmul(g, before, dto_end)), dacross);
}

static void lower_delta_rule_gradient(th_graph *g, const th_node *node, th_value *results)
{
    struct chunks c = run_chunks(g, node);
    th_value dy = into_chunks(g, node, node->inputs[TH_DELTA_RESULT_GRADIENT]);
    th_value dwritten = transposed_times(g, c.scores, dy), dnext = scan_back(g, &c, dy, dwritten);
    dwritten = th_add(g, dwritten, th_matmul(g, c.writing, dnext));
    th_value dvalue = through_inverse(g, &c, dwritten);
    th_value dbeta = th_sub(g, dwritten, transposed_times(g, c.overlap, dvalue));
    dbeta = row_dots(g, dbeta, c.error);

    th_value dscores = times_transposed(g, dy, c.written);
    th_value doverlap = th_scale(g, triangle(g, th_dim(dy, 2), 0), -1);
    doverlap = th_mul(g, times_transposed(g, dvalue, c.written), doverlap);
    th_value dquery = th_mul(g, times_transposed(g, dy, c.state), c.from_start);
    th_value dread = th_mul(g, times_transposed(g, dvalue, c.state), c.from_start);
    th_value dwrite = th_mul(g, times_transposed(g, c.written, dnext), c.to_end);
    th_value ddecay = th_mul(g, dscores, c.scores), dfrom_start = row_dots(g, dquery, c.query);
    ddecay = th_add(g, ddecay, th_mul(g, doverlap, c.overlap));
    dfrom_start = th_sub(g, dfrom_start, row_dots(g, dread, c.key));
    th_value dacross = th_mul(g, th_sum(g, row_dots(g, dnext, c.state), 2), c.across);
    th_value dlogs =
        log_decay_gradient(g, ddecay, dfrom_start, row_dots(g, dwrite, c.key), dacross);

    dscores = th_mul(g, dscores, c.decay);
    doverlap = th_mul(g, doverlap, c.decay);
    dquery = th_add(g, dquery, th_matmul(g, dscores, c.key));
    th_value dkey = th_matmul(g, th_add(g, doverlap, th_transpose(g, doverlap)), c.key);
    dkey = th_add(g, dkey, transposed_times(g, dscores, c.query));
    dkey = th_add(g, dkey, th_sub(g, dwrite, dread));
    const th_value gradients[] = {dquery, dkey, dvalue, dlogs, dbeta};
    for (int i = 0; i < TH_COUNT(gradients); i++)
        results[i] = from_chunks(g, gradients[i], node->inputs[i]);
}

/* For each token, the state is read with the key, written, and read with the query. */
static double multiplications(const th_node *node)
{
    int matmuls = node->op == TH_OP_DELTA_RULE ? 3 : 6;
    return matmuls * elements(node->inputs[TH_DELTA_VALUE]) *
           (double)th_dim(node->inputs[TH_DELTA_KEY], 3);
}

#define DELTA_INPUTS                                                                               \
    "query[b,s,g,d]", "key[b,s,g,d]", "value[b,s,h,e]", "log_decay[b,s,h]", "beta[b,s,h]",         \
        "int positions[s]?", "state[b,h,d,e]?"

const struct op delta_rule_op = {
    .info = {"delta_rule",
             {DELTA_INPUTS},
             {"y[b,s,h,e]?", "last_state[b,h,d,e]?"},
             "Head t uses the queries and keys of group `t / (h / g)`. Its state `S[d,e]` starts "
             "as `state`, or as 0 if that is null. For each token in turn: `S *= exp(log_decay)`, "
             "then `S += beta * key' (value - key S)`, then `y = query S`. With `positions`, b is "
             "1, both states are null, and S is set to 0 before each token at position 0. A key's "
             "length is at most 1, and beta is from 0 to 1. `log_decay` is at most 0, and its exp "
             "may be 0. An output that nothing reads is null.",
             .overwrites = {0, INPUT(TH_DELTA_STATE)}},
    .gradient = differentiate,
    .lower = lower_delta_rule,
    .multiplications = multiplications,
    .optional_outputs = true,
};

const struct op delta_rule_gradient_op = {
    .info = {"delta_rule_gradient",
             {DELTA_INPUTS, "dy[b,s,h,e]"},
             {"dquery[b,s,g,d]", "dkey[b,s,g,d]", "dvalue[b,s,h,e]", "dlog_decay[b,s,h]",
              "dbeta[b,s,h]"},
             "The gradients of `delta_rule`, whose states it computes again. `state` is null."},
    .lower = lower_delta_rule_gradient,
    .multiplications = multiplications,
};
