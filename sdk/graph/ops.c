/* The table of ops. `trainhost ops` prints it, as the reference for those who write kernels. */
#include <trainhost/ops.h>

#define INPUT(number) (1U << (number))
#define UNARY .inputs = {"x"}, .outputs = {"y"}, .overwrites = {INPUT(0)}
#define BINARY .inputs = {"a", "b"}, .outputs = {"y"}, .overwrites = {INPUT(0) | INPUT(1)}
#define RANDOM_INPUTS "int key[2]", "int rows[n]"
#define ATTENTION_INPUTS                                                                           \
    "query[b,q,h,d]", "key[b,k,g,d]", "value[b,k,g,d]", "int offset?", "int key_count[b]?",        \
        "int positions[q]?", "slopes[h]?", "int random_key[2]?", "int random_rows[b]?"

static const th_flag_info norm_flags[] = {{"TH_NORM_RMS", "rms", "`mean` is 0."}, {0}};

static const th_flag_info activation_flags[] = {
    {"TH_RELU", "relu", "`f(x) = x < 0 ? 0 : x`, which keeps a NaN. Its slope is 1 where `0 < x`."},
    {"TH_GELU", "gelu", "`f(x) = x * (1 + erf(x / sqrt(2))) / 2`"},
    {"TH_GELU_TANH", "gelu_tanh", "`f(x) = x * (1 + tanh(sqrt(2/pi) * (x + 0.044715 * x^3))) / 2`"},
    {"TH_SILU", "silu", "`f(x) = x / (1 + exp(-x))`"},
    {"TH_TANH", "tanh", "`f(x) = tanh(x)`"},
    {0},
};

static const th_flag_info attention_flags[] = {
    {"TH_ATTENTION_CAUSAL", "causal",
     "Query i sees only keys `j <= i + offset`. A null offset is 0."},
    {"TH_ATTENTION_DROPOUT", "dropout",
     "`p`, as `[b,h,q,k]`, goes through `dropout` at the rate `numbers[1]`, with `random_key` and "
     "`random_rows`. `log_sum` is not affected."},
    {"TH_ATTENTION_WINDOW", "window",
     "Comes with causal. Query i sees only keys `j > i + offset - numbers[2]`."},
    {"TH_ATTENTION_PACKED", "packed",
     "b is 1 and q is k: many rows lie end to end, and `positions` gives each token's place in its "
     "row. Query i sees only keys with `j - positions[j] == i - positions[i]`. `offset` and "
     "`key_count` are null. For dropout, `random_rows` is `[q]`, the draw has the shape `[q,h,k]`, "
     "and key j takes number `positions[j]` of its line."},
    {"TH_ATTENTION_ALIBI", "alibi",
     "In head t, `slopes[t] * abs(i + offset - j)` is taken off the score of query i and key j, "
     "after `numbers[0]` has scaled it."},
    {0},
};

static const th_op_info ops[TH_OP_END] = {
    [TH_OP_COPY] = {"copy",
                    {"x"},
                    {"y"},
                    "`y = x`, in the type of y. Either may be of any type that the backend has. To "
                    "bf16 it rounds to the nearest, ties to even, and a NaN stays one. To int32 it "
                    "rounds towards 0 and clamps; a NaN may give any value. From int32 to int32 it "
                    "is exact."},
    [TH_OP_GATHER] = {"gather",
                      {"table[r,c]", "int ids[n]"},
                      {"y[n,c]"},
                      "`y[i,j] = table[ids[i],j]`, or 0 if `ids[i]` is negative or not below r."},
    [TH_OP_SCATTER_ADD] = {"scatter_add",
                           {"base[r,c]", "int ids[n]", "rows[n,c]"},
                           {"y[r,c]"},
                           "`y = base`, and then `y[ids[i],j] += rows[i,j]` for i from 0 up. Ids "
                           "may repeat. One that is negative or not below r adds nothing.",
                           .overwrites = {INPUT(0)}},
    [TH_OP_MATMUL] = {"matmul",
                      {"a[...,m,k]", "b[...,k,n]"},
                      {"y[...,m,n]"},
                      "`y[...,i,j]` is the sum over l of `a[...,i,l] * b[...,l,j]`, in any fixed "
                      "order. All three have the same rank, from 2 to 6, and the same leading "
                      "axes; an operand that is shared has a stride of 0 there."},
    [TH_OP_SUM] = {"sum",
                   {"x[...,n]"},
                   {"y[...]"},
                   "The sum along the last axis, in any fixed order. y has one axis fewer."},
    [TH_OP_MAX] = {"max",
                   {"x[...,n]"},
                   {"y[...]"},
                   "The largest along the last axis, or NaN if any there is, unlike C's `fmaxf`. y "
                   "has one axis fewer."},
    [TH_OP_ADD] = {"add", BINARY, .meaning = "`y = a + b`"},
    [TH_OP_MUL] = {"mul", BINARY, .meaning = "`y = a * b`"},
    [TH_OP_DIV] = {"div", BINARY, .meaning = "`y = a / b`"},
    [TH_OP_EXP] = {"exp", UNARY, .meaning = "`y = expf(x)`"},
    [TH_OP_LOG] = {"log", UNARY, .meaning = "`y = logf(x)`: -infinity at 0, and NaN below."},
    [TH_OP_SQRT] = {"sqrt", UNARY, .meaning = "`y = sqrtf(x)`: NaN below 0."},
    [TH_OP_ERF] = {"erf", UNARY, .meaning = "`y = erff(x)`"},
    [TH_OP_LESS] = {"less", BINARY, .meaning = "`y = a < b ? 1 : 0`, as fp32. With a NaN it is 0."},
    [TH_OP_SELECT] = {"select",
                      {"condition", "a", "b"},
                      {"y"},
                      "`y = condition != 0 ? a : b`. The operand not chosen has no effect, even if "
                      "it is NaN or infinite.",
                      .overwrites = {INPUT(0) | INPUT(1) | INPUT(2)}},
    [TH_OP_RANDOM] = {"random",
                      {RANDOM_INPUTS},
                      {"y[n,...]"},
                      "Numbers in [0, 1), the same bits on every backend. y is `[n,A,B,L]`, "
                      "`[n,B,L]` with a = 0, or `[n,L]` with a = b = 0. Run Philox4x32-10 with the "
                      "key `{key[0], node->stream ^ (a * 0x9E3779B9)}` on the counter "
                      "`{l / 4, b, rows[i], key[1]}`, all as `uint32_t`. If w is word `l % 4` of "
                      "the result, `y[i,a,b,l] = (w >> 8) * 0x1p-24`. Both inputs are dense. "
                      "`random.h` has Philox's rounds, and these steps as functions for the host."},

    [TH_OP_LINEAR] = {"linear",
                      {"x[n,in]", "weight[out,in]", "bias[out]?"},
                      {"y[n,out]"},
                      "`y[i,o]` is `bias[o]` plus the sum over j of `x[i,j] * weight[o,j]`. Its "
                      "gradients are `matmul` and `sum` nodes."},
    [TH_OP_NORM] = {"norm",
                    {"x[n,c]", "gain[c]", "bias[c]?"},
                    {"y[n,c]"},
                    "In each row, `mean` is that of x, `deviation = sqrt(mean of (x - mean)^2 + "
                    "numbers[0])`, `unit = (x - mean) / deviation`, and `y = unit * gain + bias`.",
                    norm_flags},
    [TH_OP_NORM_GRADIENT] = {"norm_gradient",
                             {"x[n,c]", "gain[c]", "dy[n,c]"},
                             {"dx[n,c]", "dgain[c]", "dbias[c]"},
                             "With `unit` and `deviation` as in `norm`, and `u = dy * gain`: `dx = "
                             "(u - unit * mean of (u * unit) - mean of u) / deviation`, where rms "
                             "leaves out the last mean. `dgain` is the sum over rows of `dy * "
                             "unit`, and `dbias` that of dy.",
                             norm_flags},
    [TH_OP_ACTIVATION] = {"activation", UNARY, .meaning = "`y = f(x)`. Exactly one flag names f.",
                          .flags = activation_flags},
    [TH_OP_ACTIVATION_GRADIENT] = {"activation_gradient",
                                   {"x", "dy"},
                                   {"dx"},
                                   "`dx = dy * f'(x)`, for the f of `activation`. It is finite far "
                                   "from 0 too, as at x = -90.",
                                   activation_flags,
                                   {INPUT(0) | INPUT(1)}},
    [TH_OP_DROPOUT] = {"dropout",
                       {"x[n,...]", RANDOM_INPUTS},
                       {"y[n,...]"},
                       "With r the result of `random` for this shape: `y = r < numbers[0] ? 0 : x "
                       "/ (1 - numbers[0])`. It is its own gradient.",
                       .overwrites = {INPUT(0)}},
    [TH_OP_ATTENTION] =
        {"attention",
         {ATTENTION_INPUTS},
         {"y[b,q,h,d]", "log_sum[b,h,q]"},
         "Head t uses the keys and values of group `t / (h / g)`. The score of "
         "query i and key j is `numbers[0]` times their dot product. Over the keys "
         "that the query sees, `log_sum` is the log of the sum of `exp(score)`, "
         "`p = exp(score - log_sum)`, and y is the sum of `p * value`. It sees all "
         "keys but for the flags and `key_count`, which hides those from that "
         "number on. `key_count` and `offset` have no flag: a kernel that lacks "
         "them declines the node. A query that sees no key gives 0 in both outputs.",
         attention_flags},
    [TH_OP_ATTENTION_GRADIENT] =
        {"attention_gradient",
         {ATTENTION_INPUTS, "y[b,q,h,d]", "log_sum[b,h,q]", "dy[b,q,h,d]"},
         {"dquery[b,q,h,d]", "dkey[b,k,g,d]", "dvalue[b,k,g,d]"},
         "With p as in `attention`, `drop` its dropout, and `.` a dot "
         "product: `ds = numbers[0] * p * (drop(dy . value) - dy . y)`. "
         "`dquery` is the sum over keys of `ds * key`. `dkey` and `dvalue` "
         "are the sums of `ds * query` and of `drop(p) * dy`, over the "
         "queries and the group's heads.",
         attention_flags},
    [TH_OP_OUTPUT_LOSS] = {"output_loss",
                           {"x[n,c]", "weight[v,c]", "bias[v]?", "int labels[n]", "weights[n]"},
                           {"loss?", "correct?", "dx[n,c]?", "dweight[v,c]?", "dbias[v]?"},
                           "With `logits` the result of `linear`: `loss` is the sum over rows of "
                           "`weights[i] * (log of the sum of exp(logits[i]) - "
                           "logits[i,labels[i]])`. `correct` is the sum of the weights of the rows "
                           "whose first largest logit is the label's. The other outputs are the "
                           "gradients of `loss`. Labels are from 0 to v - 1. An output that "
                           "nothing reads is null. Whole logits need never exist."},
    [TH_OP_SUM_SQUARES] = {"sum_squares",
                           {"x"},
                           {"y"},
                           "The scalar y is the sum of the squares of all of x."},
    [TH_OP_ADAM] = {"adam",
                    {"weight", "gradient", "mean", "variance", "gradient_scale", "step_size",
                     "epsilon", "decay", "l2"},
                    {"new_weight", "new_mean", "new_variance"},
                    "The last five inputs are scalars. `numbers` holds beta1, beta2, 1 - beta1 and "
                    "1 - beta2. With `g = gradient * gradient_scale + weight * l2`: `new_mean = "
                    "beta1 * mean + (1 - beta1) * g`, `new_variance = beta2 * variance + (1 - "
                    "beta2) * g * g`, and `new_weight = weight - step_size * new_mean / "
                    "(sqrt(new_variance) + epsilon) - decay * weight`.",
                    .overwrites = {INPUT(TH_ADAM_WEIGHT), INPUT(TH_ADAM_MEAN),
                                   INPUT(TH_ADAM_VARIANCE)}},
    [TH_OP_ROPE] = {"rope",
                    {"x[b,s,h,d]", "cos[s,d/2]", "sin[s,d/2]"},
                    {"y[b,s,h,d]"},
                    "Turns pair i at position p. With `c = cos[p,i]` and `t = numbers[0] * "
                    "sin[p,i]`: `y[2i] = x[2i] * c - x[2i+1] * t` and `y[2i+1] = x[2i+1] * c + "
                    "x[2i] * t`. `numbers[0]` is 1, or -1 for the gradient.",
                    .overwrites = {INPUT(0)}},

    [TH_OP_ALL_REDUCE] = {"all_reduce", UNARY,
                          .meaning = "y is the sum of every process's x, in any fixed order, with "
                                     "the same bits in all of them."},
    [TH_OP_REDUCE_SCATTER] = {"reduce_scatter",
                              {"x[r,c]"},
                              {"y[s,c]"},
                              "`y[i,j]` is the sum of every process's `x[rank * s + i,j]`, in any "
                              "fixed order, or 0 if x has no such row."},
    [TH_OP_ALL_GATHER] = {"all_gather",
                          {"x[s,c]"},
                          {"y[r,c]"},
                          "`y[i,j]` is the `x[i % s,j]` of rank `i / s`."},
    [TH_OP_BROADCAST] =
        {"broadcast", UNARY,
         .meaning = "y is the x of rank `numbers[0]`, which is the same throughout a bucket."},
};

const th_op_info *th_describe_op(th_op op)
{
    return (unsigned)op < TH_OP_END && ops[op].name ? &ops[op] : NULL;
}

const char *th_op_name(th_op op)
{
    return th_describe_op(op) ? ops[op].name : "unknown";
}

const char *th_phase_name(th_phase phase)
{
    return phase == TH_FORWARD ? "forward" : phase == TH_BACKWARD ? "backward" : "update";
}

bool th_is_primitive(th_op op)
{
    return op <= TH_OP_RANDOM;
}

bool th_is_collective(th_op op)
{
    return op >= TH_OP_ALL_REDUCE && op <= TH_OP_BROADCAST;
}

bool th_can_reuse(const th_node *node, int output, int32_t buffer)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        if (x && x->buffer == buffer &&
            !(ops[node->op].overwrites[output] & INPUT(i) && th_is_dense(x)))
            return false;
    }
    return true;
}
