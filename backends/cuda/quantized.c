/* Layers whose weights are int8 or NF4 blocks.
 *
 * With few rows, as in decoding, the time goes on reading the weight, so a kernel multiplies by the
 * blocks themselves. With many it goes on arithmetic, so the weight is expanded into a temporary
 * just before an ordinary matmul, which is then fused and merged as any other is. */
#include "kernels/quantized.h"
#include "device.h"

#include <string.h>

static bool reads_blocks_directly(const th_node *node)
{
    th_value x = node->inputs[0];
    bool few_rows =
        is_grouped(node) ? grouped_has_few_rows(node) : th_dim(x, 0) <= MOST_DIRECT_ROWS;
    return few_rows && node->flags == TH_LINEAR_QUANTIZED && th_dim(x, 1) % OCTET == 0 &&
           !node->inputs[TH_FUSED_CONDITION];
}

static void expand_weight(const th_device *d, th_rewriter *r, const th_node *node)
{
    th_node with = *node;
    with.flags &= ~(uint32_t)TH_LINEAR_QUANTIZED;
    if (node->op == TH_OP_LINEAR && node->flags & TH_LINEAR_TRANSPOSED) {
        with.op = TH_OP_MATMUL;
        with.flags &= ~(uint32_t)TH_LINEAR_TRANSPOSED;
    }
    bool is_bf16 =
        is_grouped(node) ? grouped_has_tensor_cores(d, &with) : uses_tensor_cores(d, &with);
    with.inputs[1] = th_new_temporary(r, is_bf16 ? TH_BF16 : TH_F32, node->inputs[1]->shape);
    th_insert_before(
        r, node, (th_node){TH_OP_COPY, .inputs = {node->inputs[1]}, .outputs = {with.inputs[1]}});
    th_replace_node(r, node, with);
}

th_status expand_quantized_weights(th_rewriter *r, void *device, th_error *error)
{
    (void)error;
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node))
        if (is_quantized_layer(node) && !reads_blocks_directly(node))
            expand_weight(device, r, node);
    return TH_OK;
}

/* ---- Running */

static struct blocks blocks_of(const struct call *call, int input)
{
    struct blocks x = {call->at.inputs[input], call->node->inputs[input]->type};
    memcpy(x.nf4_values, th_nf4_values, sizeof x.nf4_values);
    return x;
}

void queue_expansion(const struct call *call, int input, int64_t first)
{
    struct blocks x = blocks_of(call, input);
    launch_expand(call->device->stream, &x, th_elements(call->node->inputs[input]->shape),
                  target_of(call, 0), first);
}

void queue_quantized_copy(const struct call *call)
{
    th_value x = call->node->inputs[0], y = call->node->outputs[0];
    int64_t count = th_elements(x->shape);
    if (x->type == y->type) {
        th_tensor words = th_dense_tensor(TH_I32, TH_SHAPE(th_bytes_of(x->type, count) / 4));
        launch_convert(call->device->stream, call->at.inputs[0], &words, call->at.outputs[0],
                       TH_I32);
    } else if (th_is_quantized(x->type)) {
        queue_expansion(call, 0, 0);
    } else {
        launch_quantize(call->device->stream, call->at.inputs[0], count, call->at.outputs[0]);
    }
}

void queue_quantized_layer(const struct call *call)
{
    const th_node *node = call->node;
    bool grouped = is_grouped(node);
    launch_direct_matmul(call->device->stream,
                         &(struct direct_matmul){
                             .x = source_of(call, 0),
                             .addend = source_of(call, TH_FUSED_ADDEND),
                             .weight = blocks_of(call, 1),
                             .bias = grouped ? NULL : call->at.inputs[2],
                             .ends = grouped ? call->at.inputs[2] : NULL,
                             .y = target_of(call, 0),
                             .rows = (int)th_dim(node->inputs[0], 0),
                             .groups = grouped ? (int)th_dim(node->inputs[2], 0) : 1,
                             .depth = (int)th_dim(node->inputs[0], 1),
                             .columns = (int)th_dim(node->outputs[0], 1),
                         });
}
