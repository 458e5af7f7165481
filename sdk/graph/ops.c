/* The table of ops. */
#include <trainhost/ops.h>

#define INPUT(number) (1U << (number))

static const struct {
    const char *name;
    unsigned overwrites[TH_MAX_OUTPUTS]; /* the inputs whose memory each output may take */
} ops[TH_OP_END] = {
    [TH_OP_COPY] = {"copy", {0}},
    [TH_OP_GATHER] = {"gather", {0}},
    [TH_OP_SCATTER_ADD] = {"scatter_add", {INPUT(0)}},
    [TH_OP_MATMUL] = {"matmul", {0}},
    [TH_OP_SUM] = {"sum", {0}},
    [TH_OP_MAX] = {"max", {0}},
    [TH_OP_ADD] = {"add", {INPUT(0) | INPUT(1)}},
    [TH_OP_MUL] = {"mul", {INPUT(0) | INPUT(1)}},
    [TH_OP_DIV] = {"div", {INPUT(0) | INPUT(1)}},
    [TH_OP_EXP] = {"exp", {INPUT(0)}},
    [TH_OP_LOG] = {"log", {INPUT(0)}},
    [TH_OP_SQRT] = {"sqrt", {INPUT(0)}},
    [TH_OP_ERF] = {"erf", {INPUT(0)}},
    [TH_OP_LESS] = {"less", {INPUT(0) | INPUT(1)}},
    [TH_OP_SELECT] = {"select", {INPUT(0) | INPUT(1) | INPUT(2)}},
    [TH_OP_RANDOM] = {"random", {0}},
    [TH_OP_LINEAR] = {"linear", {0}},
    [TH_OP_NORM] = {"norm", {0}},
    [TH_OP_NORM_GRADIENT] = {"norm_gradient", {0}},
    [TH_OP_ACTIVATION] = {"activation", {INPUT(0)}},
    [TH_OP_ACTIVATION_GRADIENT] = {"activation_gradient", {INPUT(0) | INPUT(1)}},
    [TH_OP_DROPOUT] = {"dropout", {INPUT(0)}},
    [TH_OP_ATTENTION] = {"attention", {0}},
    [TH_OP_ATTENTION_GRADIENT] = {"attention_gradient", {0}},
    [TH_OP_OUTPUT_LOSS] = {"output_loss", {0}},
    [TH_OP_SUM_SQUARES] = {"sum_squares", {0}},
    [TH_OP_ROPE] = {"rope", {INPUT(0)}},
    [TH_OP_ADAM] = {"adam", {INPUT(TH_ADAM_WEIGHT), INPUT(TH_ADAM_MEAN), INPUT(TH_ADAM_VARIANCE)}},
};

const char *th_op_name(th_op op)
{
    return op < TH_OP_END && ops[op].name ? ops[op].name : "unknown";
}

bool th_is_primitive(th_op op)
{
    return op <= TH_OP_RANDOM;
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
