/* From a node to the kernels that compute it. */
#include "device.h"

#include <math.h>
#include <string.h>

/* ---- Primitives */

void queue_copy(const th_device *d, struct source x, struct target y, int64_t count)
{
    launch_map(d->stream, &(struct map){TH_OP_COPY, {x}, {{.shape = TH_SHAPE(count), {1}}}, y});
}

static void queue_map(const struct call *call, th_op op, int inputs)
{
    struct map map = {op, .y = target_of(call, 0)};
    for (int i = 0; i < inputs; i++) {
        map.inputs[i] = source_of(call, i);
        map.layouts[i] = *call->node->inputs[i];
    }
    merge_axes(map.layouts, inputs, 0);
    launch_map(call->device->stream, &map);
}

static void queue_elementwise(const struct call *call)
{
    const th_node *node = call->node;
    th_tensor x = *node->inputs[0];
    if (th_is_quantized(x.type) || th_is_quantized(node->outputs[0]->type)) {
        queue_quantized_copy(call);
        return;
    }
    if (x.type != TH_I32 && node->outputs[0]->type != TH_I32) {
        queue_map(call, node->op, node->inputs[2] ? 3 : node->inputs[1] ? 2 : 1);
        return;
    }
    merge_axes(&x, 1, 0);
    launch_convert(call->device->stream, call->at.inputs[0], &x, call->at.outputs[0],
                   node->outputs[0]->type);
}

static struct lookup lookup_of(const struct call *call, int from)
{
    const th_value *in = call->node->inputs;
    return (struct lookup){call->at.inputs[1],   th_dim(in[1], 0),     in[1]->strides[0],
                           th_dim(in[0], 0),     th_dim(in[0], 1),     source_of(call, from),
                           in[from]->strides[0], in[from]->strides[1], target_of(call, 0)};
}

static void queue_gather(const struct call *call)
{
    struct lookup lookup = lookup_of(call, 0);
    launch_gather(call->device->stream, &lookup);
}

static void queue_scatter(const struct call *call)
{
    struct lookup lookup = lookup_of(call, 2);
    if (call->at.inputs[0] != call->at.outputs[0])
        queue_map(call, TH_OP_COPY, 1);
    if (call->node->op == TH_OP_SCATTER)
        launch_scatter(call->device->stream, &lookup);
    else
        launch_scatter_add(call->device->stream, &lookup, call->device->workspace);
}

static struct epilogue epilogue_of(const struct call *call)
{
    if (call->node->outputs[TH_FUSED_ROW_SUMS])
        return (struct epilogue){ROW_SUMS_EPILOGUE,
                                 .row_sums = call->at.outputs[TH_FUSED_ROW_SUMS]};
    if (call->node->inputs[TH_FUSED_SLOPE_AT])
        return (struct epilogue){GELU_GRADIENT_EPILOGUE, call->at.inputs[TH_FUSED_SLOPE_AT]};
    if (TH_FUSED_ACTIVATION(call->node))
        return (struct epilogue){GELU_EPILOGUE, call->at.outputs[0]};
    return (struct epilogue){NO_EPILOGUE};
}

/* In a pass of its own, after the matmul. */
static void queue_epilogue(const struct call *call, struct epilogue epilogue)
{
    const th_device *d = call->device;
    if (epilogue.kind == ROW_SUMS_EPILOGUE) {
        launch_reduce(d->stream, TH_OP_SUM, source_of(call, 0), terms_of(call->node),
                      epilogue.row_sums, d->workspace);
        return;
    }
    bool forward = epilogue.kind == GELU_EPILOGUE;
    launch_activation(d->stream,
                      &(struct activation){TH_GELU_TANH, .x = {epilogue.gelu_input, true},
                                           .dy = {forward ? NULL : call->at.outputs[0], true},
                                           .y = target_of(call, forward ? TH_FUSED_ACTIVATED : 0),
                                           .rows = 1,
                                           .columns = th_elements(call->node->outputs[0]->shape)});
}

static th_status queue_with_epilogue(const struct call *call, struct gemm gemm, th_error *error)
{
    struct epilogue epilogue = epilogue_of(call);
    struct gemm fused = gemm;
    if (epilogue.kind == GELU_EPILOGUE)
        fused.y = target_of(call, TH_FUSED_ACTIVATED);
    bool taken = false;
    if (epilogue.kind != NO_EPILOGUE)
        TH_TRY(offer_gemm(call->device, fused, epilogue, &taken, error));
    if (taken)
        return TH_OK;
    TH_TRY(queue_gemm(call->device, gemm, error));
    if (epilogue.kind != NO_EPILOGUE)
        queue_epilogue(call, epilogue);
    return TH_OK;
}

static th_status queue_matmul(const struct call *call, th_error *error)
{
    th_value b = call->node->inputs[1];
    bool linear = call->node->op == TH_OP_LINEAR;
    struct gemm gemm = {source_of(call, 0),
                        source_of(call, 1),
                        source_of(call, 2),
                        *call->node->inputs[0],
                        linear ? matrix(th_dim(b, 1), th_dim(b, 0), 1, th_dim(b, 1)) : *b,
                        call->at.inputs[TH_FUSED_ADDEND],
                        target_of(call, 0),
                        call->node->numbers[MATMUL_SCALE]};
    /* cuBLASLt's beta is fixed when a CUDA graph is captured, so the condition is applied first. */
    const float *condition = call->at.inputs[TH_FUSED_CONDITION];
    if (condition) {
        launch_keep_or_clear(call->device->stream, condition, gemm.addend, gemm.y.fp32,
                             th_elements(call->node->outputs[0]->shape));
        gemm.addend = gemm.y.fp32;
    }
    return queue_with_epilogue(call, gemm, error);
}

/* ---- Outputs that are sums over rows. A node's kernel leaves partial sums in the workspace, and
 * a reduction finishes each. */

static bool is_summed(const th_node *node, int output)
{
    return node->outputs[output] && (output == COLUMN_SUMS || (node->op == TH_OP_NORM_GRADIENT &&
                                                               (output == 1 || output == 2)));
}

/* The partial sums of one output, as launch_reduce takes them. */
static th_tensor parts_layout(const th_node *node)
{
    int64_t columns = th_dim(node->outputs[0], -1);
    int64_t rows = th_elements(node->outputs[0]->shape) / columns;
    return matrix(columns, node->op == TH_OP_NORM_GRADIENT ? norm_parts(rows) : column_parts(rows),
                  1, columns);
}

/* Where an output's partial sums start, in floats. The reductions' scratch follows them all. */
static int64_t parts_start(const th_node *node, int output)
{
    int64_t start = 0;
    for (int o = 0; o < output; o++)
        start += is_summed(node, o) ? th_round_up(th_elements(parts_layout(node).shape), 4) : 0;
    return start;
}

static int64_t parts_workspace(const th_node *node) /* in floats */
{
    int64_t parts = parts_start(node, TH_MAX_OUTPUTS);
    return parts ? parts + reduce_scratch(parts_layout(node)) : 0;
}

/* Null for an output that is absent. */
static float *parts_of(const struct call *call, int output)
{
    float *workspace = call->device->workspace;
    return is_summed(call->node, output) ? workspace + parts_start(call->node, output) : NULL;
}

static void finish_sums(const struct call *call)
{
    float *workspace = call->device->workspace;
    for (int o = 0; o < TH_MAX_OUTPUTS; o++)
        if (is_summed(call->node, o))
            launch_reduce(call->device->stream, TH_OP_SUM, (struct source){parts_of(call, o)},
                          parts_layout(call->node), call->at.outputs[o],
                          workspace + parts_start(call->node, TH_MAX_OUTPUTS));
}

/* ---- Composites */

static struct draw draw_of(const struct call *call, int key, float rate)
{
    return (struct draw){call->at.inputs[key], call->at.inputs[key + 1], call->node->stream, rate};
}

static void queue_norm(const struct call *call)
{
    const th_node *node = call->node;
    cudaStream_t stream = call->device->stream;
    struct norm_rows norm = {.x = source_of(call, 0),
                             .gain = call->at.inputs[1],
                             .addend = source_of(call, TH_FUSED_ADDEND),
                             .y = target_of(call, 0),
                             .rows = th_dim(node->inputs[0], 0),
                             .columns = th_dim(node->inputs[0], 1),
                             .epsilon = node->numbers[0],
                             .rms = node->flags & TH_NORM_RMS};
    if (node->op == TH_OP_NORM) {
        norm.bias = call->at.inputs[2];
        norm.sum = target_of(call, TH_FUSED_SUM);
        launch_norm(stream, &norm);
        return;
    }
    norm.dy = source_of(call, 2);
    launch_norm_gradient(
        stream, &norm,
        (struct norm_sums){parts_of(call, 1), parts_of(call, 2), parts_of(call, COLUMN_SUMS)});
}

static void queue_concatenate(const struct call *call)
{
    const th_value *parts = call->node->inputs;
    for (int64_t i = 0, first = 0; parts[i]; first += th_dim(parts[i++], 1)) {
        if (th_is_quantized(parts[i]->type)) /* a merged matmul's weights, as one row */
            queue_expansion(call, (int)i, first);
        else
            launch_place_columns(call->device->stream, source_of(call, (int)i), parts[i]->shape,
                                 target_of(call, 0), first, th_dim(call->node->outputs[0], 1));
    }
}

/* Operands may be columns of a merged matmul's. If none is, and no sums are wanted, all is one row.
 */
static void queue_activation(const struct call *call)
{
    const th_node *node = call->node;
    th_value operands[] = {node->inputs[0], node->inputs[TH_FUSED_FACTOR], node->inputs[1],
                           node->outputs[0]};
    struct activation a = {node->flags,
                           source_of(call, 0),
                           source_of(call, TH_FUSED_FACTOR),
                           source_of(call, 1),
                           target_of(call, 0),
                           target_of(call, TH_FUSED_DFACTOR),
                           .rows = 1,
                           .columns = th_elements(operands[0]->shape),
                           .sum_parts = parts_of(call, COLUMN_SUMS)};
    bool dense = true;
    for (int i = 0; i < TH_COUNT(operands); i++) {
        dense &= !operands[i] || th_is_dense(operands[i]);
        a.pitches[i] = operands[i] && operands[i]->shape.rank > 0 ? row_pitch(operands[i], 1) : 0;
    }
    if (!dense || a.sum_parts) {
        a.rows = a.columns / th_dim(operands[0], -1);
        a.columns /= a.rows;
    }
    launch_activation(call->device->stream, &a);
}

/* For a node that needs no library. */
static void queue_kernels(const struct call *call)
{
    const th_node *node = call->node;
    cudaStream_t stream = call->device->stream;
    struct source x = source_of(call, 0);
    struct target y = target_of(call, 0);
    switch (node->op) {
    case TH_OP_GATHER:
        queue_gather(call);
        break;
    case TH_OP_SCATTER_ADD:
    case TH_OP_SCATTER:
        queue_scatter(call);
        break;
    case TH_OP_SUM:
    case TH_OP_MAX:
        launch_reduce(stream, node->op, x, terms_of(node), y.fp32, call->device->workspace);
        break;
    case TH_OP_SUM_SQUARES:
        queue_sum_squares(call);
        break;
    case TH_OP_RANDOM:
        launch_dropout(stream, draw_of(call, 0, 0), (struct source){0}, y, node->outputs[0]->shape,
                       NULL);
        break;
    case TH_OP_DROPOUT:
        launch_dropout(stream, draw_of(call, 1, node->numbers[0]), x, y, node->outputs[0]->shape,
                       parts_of(call, COLUMN_SUMS));
        break;
    case TH_OP_NORM:
    case TH_OP_NORM_GRADIENT:
        queue_norm(call);
        break;
    case TH_OP_ACTIVATION:
    case TH_OP_ACTIVATION_GRADIENT:
        queue_activation(call);
        break;
    case TH_OP_ATTENTION:
    case TH_OP_ATTENTION_GRADIENT:
        queue_own_attention(call);
        break;
    case TH_OP_ROPE:
        launch_rope(stream, x, call->at.inputs[1], call->at.inputs[2], node->numbers[0], y,
                    node->outputs[0]->shape, (int64_t)node->numbers[TH_UNTURNED_HEADS]);
        break;
    case TH_OP_CONCATENATE:
        queue_concatenate(call);
        break;
    case TH_OP_ADAM:
        queue_adam(call);
        break;
    case TH_OP_ROUTE:
        queue_route(call);
        break;
    case TH_OP_GATHER_SUM:
        queue_gather_sum(call);
        break;
    case TH_OP_GROUPED_LINEAR:
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        queue_grouped_linear(call);
        break;
    case TH_OP_CAUSAL_CONV:
    case TH_OP_CAUSAL_CONV_GRADIENT:
        queue_causal_conv(call);
        break;
    case TH_OP_DELTA_RULE:
    case TH_OP_DELTA_RULE_GRADIENT:
        queue_delta_rule(call);
        break;
    default:
        queue_elementwise(call);
    }
    finish_sums(call);
}

th_status queue_node(const struct call *call, th_error *error)
{
    const th_node *node = call->node;
    if (is_quantized_layer(node))
        queue_quantized_layer(call);
    else if (is_matmul(node))
        TH_TRY(queue_matmul(call, error));
    else if (node->op == TH_OP_OUTPUT_LOSS)
        TH_TRY(queue_output_loss(call, error));
    else if (has_fused_attention(call->device, node))
        TH_TRY(queue_fused_attention(call, error));
    else
        queue_kernels(call);
    return runtime_status(cudaGetLastError(), th_op_name(node->op), error);
}

int64_t node_workspace(const th_device *d, const th_node *node)
{
    const int64_t each = sizeof(float);
    switch (node->op) {
    case TH_OP_SCATTER_ADD:
        return scatter_add_scratch(th_dim(node->inputs[1], 0), th_dim(node->inputs[0], 1));
    case TH_OP_SUM:
    case TH_OP_MAX:
        return each * reduce_scratch(terms_of(node));
    case TH_OP_MATMUL:
        return node->outputs[TH_FUSED_ROW_SUMS] ? each * reduce_scratch(terms_of(node)) : 0;
    case TH_OP_SUM_SQUARES:
        return each * SQUARES_SCRATCH;
    case TH_OP_ATTENTION:
    case TH_OP_ATTENTION_GRADIENT:
        return th_max(own_attention_workspace(node), fused_attention_workspace(d, node));
    case TH_OP_OUTPUT_LOSS:
        return output_loss_workspace(node);
    case TH_OP_ROUTE:
        return route_workspace(node);
    case TH_OP_CAUSAL_CONV:
    case TH_OP_CAUSAL_CONV_GRADIENT:
    case TH_OP_DELTA_RULE:
    case TH_OP_DELTA_RULE_GRADIENT:
        return hybrid_workspace(node);
    default:
        return each * parts_workspace(node);
    }
}

/* ---- Costs. Those of a library's call are its operands, in one launch. */

static const char *cost_name(const th_node *node)
{
    bool copies = node->op == TH_OP_COPY || node->op == TH_OP_CONCATENATE;
    if (copies && th_is_quantized(node->inputs[0]->type))
        return "dequantize";
    return th_fused_name(node) ? th_fused_name(node) : th_op_name(node->op);
}

static double bytes_of(th_value x)
{
    return (double)th_bytes_of(x->type, th_elements(x->shape));
}

/* At worst, each row goes to another row of the table, which is read and written. */
static void count_scatter_add(const th_node *node, bool in_place, struct costs *costs)
{
    th_value table = node->outputs[0];
    int64_t ids = th_dim(node->inputs[1], 0), columns = th_dim(table, 1);
    int64_t changed = 8 * th_min(ids, th_dim(table, 0)) * columns;
    if (!in_place)
        add_cost(costs, "copy", (struct cost){1, 0, 2 * bytes_of(table)});
    add_cost(costs, "scatter_add",
             (struct cost){scatter_add_launches(ids), 0,
                           bytes_of(node->inputs[2]) +
                               (double)(changed + 2 * scatter_add_scratch(ids, columns))});
}

void count_node(const th_node *node, bool in_place, struct costs *costs)
{
    struct cost cost = operand_cost(costs, node);
    for (int o = 0; o < TH_MAX_OUTPUTS; o++) {
        if (!is_summed(node, o))
            continue;
        cost.bytes += 4 * (double)th_elements(parts_layout(node).shape);
        add_cost(costs, "sum", reduction_cost(parts_layout(node), 4));
    }
    switch (node->op) {
    case TH_OP_OUTPUT_LOSS:
        count_output_loss(node, costs);
        return;
    case TH_OP_SUM:
    case TH_OP_MAX:
        cost = reduction_cost(terms_of(node), th_type_bytes(node->inputs[0]->type));
        break;
    case TH_OP_SUM_SQUARES:
    case TH_OP_ADAM:
        cost.launches = node->flags & JOINS_NEXT ? 0 : node->op == TH_OP_ADAM ? 1 : 2;
        break;
    case TH_OP_SCATTER_ADD:
        count_scatter_add(node, in_place, costs);
        return;
    case TH_OP_SCATTER:
        if (!in_place)
            add_cost(costs, "copy", (struct cost){1, 0, 2 * bytes_of(node->outputs[0])});
        cost.bytes = 2 * bytes_of(node->inputs[2]);
        break;
    case TH_OP_ATTENTION:
        cost.launches = 2;
        break;
    case TH_OP_ATTENTION_GRADIENT:
        cost.launches = 4;
        for (int o = TH_ATTENTION_DQUERY_BIAS; o <= TH_ATTENTION_DKEY_BIAS; o++)
            if (node->outputs[o]) /* it is cleared first */
                add_cost(costs, "clear", (struct cost){1, 0, bytes_of(node->outputs[o])});
        break;
    case TH_OP_ROPE:
        if (in_place)
            cost.bytes -= 2 * bytes_of(node->inputs[0]) * node->numbers[TH_UNTURNED_HEADS] /
                          (double)th_dim(node->inputs[0], 2);
        break;
    case TH_OP_CONCATENATE:
        for (int i = 1; node->inputs[i]; i++)
            cost.launches++;
        break;
    case TH_OP_ROUTE:
        cost = route_cost(node);
        break;
    case TH_OP_GROUPED_LINEAR:
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        /* it reads the condition itself, and so needs no clearing */
        break;
    case TH_OP_CAUSAL_CONV:
    case TH_OP_CAUSAL_CONV_GRADIENT:
    case TH_OP_DELTA_RULE:
    case TH_OP_DELTA_RULE_GRADIENT:
        cost = hybrid_cost(node);
        break;
    default:
        if (node->inputs[TH_FUSED_CONDITION])
            count_clearing(costs, node->outputs[0]);
    }
    add_cost(costs, cost_name(node), cost);
}
