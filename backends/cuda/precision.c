/* Which operands each kernel takes as bf16. Tensor cores need both factors so, while our own
 * kernels take either type. */
#include "device.h"

/* With fewer rows, as in decoding, casting a weight would take longer than the matmul. */
enum { FEWEST_ROWS = 8 };

#define FIRST TH_OPERAND(0)
#define SECOND TH_OPERAND(1)
#define ADDEND TH_OPERAND(TH_FUSED_ADDEND)

/* The gradient of a LoRA adapter has as few rows as its rank, but reads whole activations. */
bool uses_tensor_cores(const th_device *d, const th_node *node)
{
    if (is_attention(node) && node->flags & TH_ATTENTION_CACHED)
        return false; /* it would cast the whole KV cache */
    bool many_rows = th_dim(node->inputs[0], is_attention(node) ? 1 : -2) >= FEWEST_ROWS;
    bool gradient = node->op == TH_OP_MATMUL && node->phase == TH_BACKWARD;
    return d->job->mixed_precision && (many_rows || gradient || node->inputs[1]->type == TH_BF16);
}

/* Without tensor cores, our own matmul kernel reads a bf16 weight beside an fp32 input. */
static th_bf16_operands stored_weight(const th_node *node)
{
    return (th_bf16_operands){.may_read = node->inputs[1]->type == TH_BF16 ? SECOND : 0};
}

/* cuBLASLt wants all of an epilogue's operands in the result's type, and a bias's gradient is fp32.
 */
static th_bf16_operands matmul_operands(const th_node *node)
{
    if (TH_FUSED_ACTIVATION(node))
        return (th_bf16_operands){.must_read = FIRST | SECOND | TH_OPERAND(2) |
                                               TH_OPERAND(TH_FUSED_SLOPE_AT),
                                  .must_write = FIRST | TH_OPERAND(TH_FUSED_ACTIVATED)};
    bool fp32 = node->inputs[TH_FUSED_CONDITION] || node->outputs[TH_FUSED_ROW_SUMS];
    return (th_bf16_operands){.must_read = FIRST | SECOND,
                              .may_write = fp32 ? 0 : FIRST,
                              .like_result = TH_OPERAND(2) | ADDEND};
}

/* cuDNN's are bf16 alone. */
static th_bf16_operands attention_operands(const th_node *node)
{
    return (th_bf16_operands){
        .must_read = ~(TH_OPERAND(TH_ATTENTION_LOG_SUM) | TH_OPERAND(TH_ATTENTION_SLOPES) |
                       TH_OPERAND(TH_ATTENTION_QUERY_BIAS) | TH_OPERAND(TH_ATTENTION_KEY_BIAS)),
        .must_write = node->op == TH_OP_ATTENTION ? FIRST : FIRST | SECOND | TH_OPERAND(2)};
}

static th_bf16_operands output_loss_operands(const th_device *d, const th_node *node)
{
    const uint32_t teacher_weight = TH_OPERAND(TH_LOSS_TEACHER_WEIGHT);
    if (uses_tensor_cores(d, node))
        return (th_bf16_operands){.must_read = FIRST | SECOND | TH_OPERAND(TH_LOSS_TEACHER_X) |
                                               teacher_weight,
                                  .may_write = TH_OPERAND(TH_LOSS_DX)};
    th_value teacher = node->inputs[TH_LOSS_TEACHER_WEIGHT];
    th_bf16_operands can = stored_weight(node);
    can.may_read |= teacher && teacher->type == TH_BF16 ? teacher_weight : 0;
    return can;
}

static th_bf16_operands streaming(uint32_t inputs, uint32_t outputs)
{
    return (th_bf16_operands){.may_read = inputs, .may_write = outputs, .bf16_copy = BF16_COPY};
}

static th_bf16_operands grouped_operands(const th_device *d, const th_node *node)
{
    th_bf16_operands can = streaming(FIRST | SECOND | ADDEND, FIRST);
    if (grouped_has_tensor_cores(d, node))
        can.must_read = FIRST | SECOND;
    return can;
}

/* The gradients of queries and keys are summed over the heads that share them, and so are fp32. */
static th_bf16_operands chunked_delta_operands(const th_node *node)
{
    return (th_bf16_operands){
        .must_read = TH_OPERAND(TH_DELTA_QUERY) | TH_OPERAND(TH_DELTA_KEY) |
                     TH_OPERAND(TH_DELTA_VALUE) | TH_OPERAND(TH_DELTA_RESULT_GRADIENT),
        .must_write = node->op == TH_OP_DELTA_RULE ? FIRST : TH_OPERAND(TH_DELTA_VALUE)};
}

th_bf16_operands bf16_operands(void *device, const th_node *node)
{
    switch (node->op) {
    case TH_OP_MATMUL:
    case TH_OP_LINEAR:
        return uses_tensor_cores(device, node) ? matmul_operands(node) : stored_weight(node);
    case TH_OP_OUTPUT_LOSS:
        return output_loss_operands(device, node);
    case TH_OP_ATTENTION:
    case TH_OP_ATTENTION_GRADIENT:
        return uses_tensor_cores(device, node) ? attention_operands(node) : (th_bf16_operands){0};
    case TH_OP_GROUPED_LINEAR:
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        return grouped_operands(device, node);
    case TH_OP_DELTA_RULE:
    case TH_OP_DELTA_RULE_GRADIENT:
        return delta_has_tensor_cores(device, node) ? chunked_delta_operands(node)
                                                    : (th_bf16_operands){0};
    case TH_OP_CAUSAL_CONV:
    case TH_OP_CAUSAL_CONV_GRADIENT:
        return streaming(FIRST | TH_OPERAND(3), FIRST);
    case TH_OP_ADD:
    case TH_OP_MUL:
        return streaming(FIRST | SECOND, FIRST);
    case TH_OP_ACTIVATION:
    case TH_OP_ACTIVATION_GRADIENT:
        return streaming(FIRST | SECOND | TH_OPERAND(TH_FUSED_FACTOR),
                         FIRST | TH_OPERAND(TH_FUSED_DFACTOR));
    case TH_OP_COPY:
        return node->inputs[0]->type == TH_F32 && !th_is_quantized(node->outputs[0]->type)
                   ? streaming(FIRST, FIRST)
                   : (th_bf16_operands){0};
    case TH_OP_GATHER:
    case TH_OP_GATHER_SUM:
    case TH_OP_DROPOUT:
    case TH_OP_ROPE:
        return streaming(FIRST, FIRST);
    case TH_OP_CONCATENATE:
        return streaming(~0U, FIRST);
    case TH_OP_NORM:
        return streaming(FIRST | ADDEND, FIRST | TH_OPERAND(TH_FUSED_SUM));
    case TH_OP_NORM_GRADIENT:
        return streaming(FIRST | TH_OPERAND(2) | ADDEND, FIRST);
    case TH_OP_SUM:
        return (th_bf16_operands){.may_read = FIRST};
    default:
        return (th_bf16_operands){0};
    }
}
