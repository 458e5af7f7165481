/* Which operands run_node takes as bf16. It never insists, as it can round while it packs. */
#include "nodes.h"

#define FIRST TH_OPERAND(0)
#define SECOND TH_OPERAND(1)

/* One row, as in decoding, is bound by the weights. Its own values are few, and stay fp32. */
static th_bf16_operands matmul_operands(const struct multiplier *multiplier, const th_node *node)
{
    if (node->op == TH_OP_LINEAR && th_dim(node->inputs[0], 0) == 1)
        return (th_bf16_operands){.may_read = node->inputs[1]->type == TH_BF16 ? SECOND : 0};
    if (multiplier == &openblas_multiplier)
        return (th_bf16_operands){0};
    return (th_bf16_operands){FIRST | SECOND | TH_OPERAND(TH_FUSED_ADDEND) |
                                  TH_OPERAND(TH_FUSED_SLOPE_AT),
                              FIRST | TH_OPERAND(TH_FUSED_ACTIVATED)};
}

/* One token's rows, as in decoding, are one for each of its experts, and stay fp32 likewise. */
static th_bf16_operands grouped_operands(const struct multiplier *multiplier, const th_node *node)
{
    if (multiplier == &openblas_multiplier)
        return (th_bf16_operands){0};
    if (node->op == TH_OP_GROUPED_LINEAR_GRADIENT)
        return (th_bf16_operands){.may_read = FIRST | SECOND};
    if (is_one_token(node))
        return (th_bf16_operands){.may_read = node->inputs[1]->type == TH_BF16 ? SECOND : 0};
    return (th_bf16_operands){FIRST | SECOND | TH_OPERAND(TH_FUSED_ADDEND), FIRST};
}

static th_bf16_operands output_loss_operands(const struct multiplier *multiplier)
{
    uint32_t reads = TH_OPERAND(TH_LOSS_X) | TH_OPERAND(TH_LOSS_TEACHER_X);
    if (multiplier != &openblas_multiplier)
        reads |= TH_OPERAND(TH_LOSS_WEIGHT) | TH_OPERAND(TH_LOSS_TEACHER_WEIGHT);
    return (th_bf16_operands){reads, TH_OPERAND(TH_LOSS_DX)};
}

static th_bf16_operands attention_operands(const th_node *node)
{
    const uint32_t fp32 = TH_OPERAND(TH_ATTENTION_LOG_SUM) | TH_OPERAND(TH_ATTENTION_SLOPES) |
                          TH_OPERAND(TH_ATTENTION_QUERY_BIAS) | TH_OPERAND(TH_ATTENTION_KEY_BIAS);
    if (th_dim(node->inputs[TH_ATTENTION_QUERY], 1) == 1)
        return (th_bf16_operands){0};
    return (th_bf16_operands){~fp32,
                              node->op == TH_OP_ATTENTION ? FIRST : FIRST | SECOND | TH_OPERAND(2)};
}

th_bf16_operands node_bf16_operands(void *team, const th_node *node)
{
    const struct multiplier *multiplier = ((const struct team *)team)->multiplier;
    switch (node->op) {
    case TH_OP_MATMUL:
    case TH_OP_LINEAR:
        return matmul_operands(multiplier, node);
    case TH_OP_GROUPED_LINEAR:
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        return grouped_operands(multiplier, node);
    case TH_OP_OUTPUT_LOSS:
        return output_loss_operands(multiplier);
    case TH_OP_ATTENTION:
    case TH_OP_ATTENTION_GRADIENT:
        return attention_operands(node);
    case TH_OP_ADD:
    case TH_OP_MUL:
        return (th_bf16_operands){FIRST | SECOND, FIRST};
    case TH_OP_ACTIVATION:
    case TH_OP_ACTIVATION_GRADIENT:
        return (th_bf16_operands){FIRST | SECOND | TH_OPERAND(TH_FUSED_FACTOR),
                                  FIRST | TH_OPERAND(TH_FUSED_DFACTOR)};
    case TH_OP_COPY:
        return (th_bf16_operands){FIRST, node->inputs[0]->type == TH_F32 ? FIRST : 0};
    case TH_OP_GATHER:
    case TH_OP_GATHER_SUM:
    case TH_OP_NORM:
    case TH_OP_DROPOUT:
    case TH_OP_ROPE:
        return (th_bf16_operands){FIRST, FIRST};
    case TH_OP_NORM_GRADIENT:
        return (th_bf16_operands){FIRST | TH_OPERAND(2), FIRST};
    case TH_OP_SUM:
        return (th_bf16_operands){.may_read = sums_rows(node) ? FIRST : 0};
    default:
        return (th_bf16_operands){0};
    }
}
