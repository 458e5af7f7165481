/* Data parallelism and optimizer sharding (ZeRO), as collectives added to the update. They follow
 * from the weights' order and sizes alone, so programs for different shapes, on different
 * processes, have the same collectives in the same order. */
#include "../graph/internal.h"

#include <trainhost/private/sharing.h>

/* Large enough to hide a message's latency, and small enough that little is left at the end. */
enum { BUCKET_BYTES = 4 << 20 };

/* Where the bucket that starts at `first` ends. A large tensor travels alone, and is not packed. */
static int end_of_bucket(th_gradients gradients, int first)
{
    int end = first + 1;
    for (int64_t bytes = gradients.items[first].state->bytes; end < gradients.count; end++)
        if ((bytes += gradients.items[end].state->bytes) > BUCKET_BYTES)
            break;
    return end;
}

/* Whether its rows would cut through blocks, so that each block is taken as a row instead. */
static bool is_split_by_blocks(th_shape shape, th_sharing sharing)
{
    return sharing.keeps_blocks && th_elements(shape) % TH_QUANTIZED_BLOCK == 0 &&
           (shape.rank < 2 || shape.dims[shape.rank - 1] % TH_QUANTIZED_BLOCK != 0);
}

static th_shape as_rows(th_shape shape, th_sharing sharing)
{
    int64_t columns = shape.rank > 1 ? shape.dims[shape.rank - 1] : 1;
    columns = is_split_by_blocks(shape, sharing) ? TH_QUANTIZED_BLOCK : columns;
    return TH_SHAPE(th_elements(shape) / columns, columns);
}

static th_shape shard_of(th_shape shape, th_sharing sharing)
{
    th_shape rows = as_rows(shape, sharing);
    return TH_SHAPE(th_divide_up(rows.dims[0], sharing.count), rows.dims[1]);
}

static th_value collective(th_graph *g, th_op op, th_value x, th_shape shape, int root)
{
    return graph_node(g, (th_node){op, .inputs = {x}, .outputs = {graph_temporary(g, shape)},
                                   .numbers = {(float)root}});
}

static th_value sum_gradient(th_graph *g, th_value gradient, th_sharing sharing)
{
    if (sharing.sharding == TH_SHARD_ROWS)
        return collective(g, TH_OP_REDUCE_SCATTER,
                          th_reshape(g, gradient, as_rows(gradient->shape, sharing)),
                          shard_of(gradient->shape, sharing), 0);
    th_value sum = collective(g, TH_OP_ALL_REDUCE, gradient, gradient->shape, 0);
    /* A sum over micro-batches has a state of its own, which can hold this one as well. */
    for (int i = 0; i < g->state_count; i++)
        if (g->states[i].assigned == gradient)
            g->states[i].assigned = sum;
    return sum;
}

/* By buffer: the number of its node plus 1, or 0. */
static int *find_writers(th_graph *g)
{
    int *writers = th_arena_alloc(&g->arena, (size_t)g->buffer_count * sizeof *writers);
    for (int n = 0; writers && n < g->node_count; n++)
        for (int i = 0; i < TH_MAX_OUTPUTS; i++)
            if (g->nodes[n]->outputs[i])
                writers[g->nodes[n]->outputs[i]->buffer] = n + 1;
    return writers;
}

/* Lists the nodes anew, with each bucket straight after the last of its gradients. */
static void sum_in_buckets(th_graph *g, th_gradients shards, th_sharing sharing)
{
    const int *writers = find_writers(g);
    int count, listed = 0;
    th_node **nodes = graph_take_nodes(g, &count);
    for (int first = 0, end; first < shards.count && !graph_failed(g); first = end) {
        end = end_of_bucket(shards, first);
        for (int i = first; i < end; i++)
            for (; listed < writers[shards.items[i].gradient->buffer]; listed++)
                graph_list_node(g, nodes[listed]);
        int32_t source = g->sources++;
        for (th_weight_gradient *item = shards.items + first; item < shards.items + end; item++) {
            g->context = (struct context){th_scope_of(item->state), TH_BACKWARD, source};
            item->gradient = sum_gradient(g, item->gradient, sharing);
        }
    }
    for (; listed < count; listed++)
        graph_list_node(g, nodes[listed]);
}

/* A slice, unless the shard reaches past the end. Then it is a copy with zeros there, which every
 * update leaves so. */
static th_value own_rows(th_graph *g, th_value weight, th_sharing sharing)
{
    int64_t count = shard_of(weight->shape, sharing).dims[0], first = sharing.rank * count;
    th_value matrix = th_reshape(g, weight, as_rows(weight->shape, sharing));
    if (first + count <= th_dim(matrix, 0))
        return th_slice(g, matrix, 0, first, count);
    int32_t *rows = th_arena_alloc(&g->arena, (size_t)count * sizeof *rows);
    if (!rows)
        return graph_poison(g);
    for (int64_t i = 0; i < count; i++)
        rows[i] = (int32_t)(first + i);
    return th_gather(g, matrix, th_constant(g, TH_I32, TH_SHAPE(count), rows));
}

/* The largest weight first, each goes to the process that has least so far. */
static void choose_owners(th_graph *g, th_gradients gradients, int processes,
                          th_partition *partitions)
{
    int64_t *loads = th_arena_alloc(&g->arena, (size_t)processes * sizeof *loads);
    for (int dealt = 0; loads && dealt < gradients.count; dealt++) {
        int largest = -1, lightest = 0;
        for (int i = 0; i < gradients.count; i++)
            if (partitions[i].kind != TH_OWNED &&
                (largest < 0 ||
                 gradients.items[i].state->bytes > gradients.items[largest].state->bytes))
                largest = i;
        for (int rank = 1; rank < processes; rank++)
            lightest = loads[rank] < loads[lightest] ? rank : lightest;
        partitions[largest] = (th_partition){TH_OWNED, .owner = lightest};
        loads[lightest] += gradients.items[largest].state->bytes;
    }
}

/* The axes that as_rows flattens. */
static th_partition split_by_rows(th_shape whole, th_sharing sharing)
{
    bool keeps_last = whole.rank > 1 && !is_split_by_blocks(whole, sharing);
    return (th_partition){TH_SPLIT, .whole = whole, .axis_count = whole.rank - keeps_last};
}

th_shards shard_gradients(th_graph *g, th_gradients gradients, th_sharing sharing)
{
    size_t count = (size_t)gradients.count;
    th_gradients own = {gradients.count,
                        th_arena_copy(&g->arena, gradients.items, count * sizeof *own.items)};
    th_partition *partitions = th_arena_alloc(&g->arena, count * sizeof *partitions);
    if (sharing.count > 1 && !graph_failed(g))
        sum_in_buckets(g, own, sharing);
    if (sharing.sharding == TH_SHARD_TENSORS && !graph_failed(g))
        choose_owners(g, gradients, sharing.count, partitions);
    for (int i = 0; i < own.count && !graph_failed(g); i++) {
        th_weight_gradient *item = &own.items[i];
        g->context = (struct context){th_scope_of(item->state), TH_UPDATE, -1};
        if (sharing.sharding == TH_SHARD_ROWS) {
            partitions[i] = split_by_rows(item->weight->shape, sharing);
            item->weight = own_rows(g, item->weight, sharing);
        } else if (partitions[i].kind == TH_OWNED && partitions[i].owner != sharing.rank) {
            item->weight = NULL;
        }
    }
    g->context = (struct context){"", TH_UPDATE, -1};
    return (th_shards){graph_failed(g) ? (th_gradients){0, gradients.items} : own, partitions};
}

th_value sum_over_shards(th_graph *g, th_value sum, th_sharing sharing)
{
    return sharing.sharding == TH_SHARD_ROWS ? collective(g, TH_OP_ALL_REDUCE, sum, sum->shape, 0)
                                             : sum;
}

/* Moves each copy of own_rows to just before its first reader. It then takes the room of the
 * gradient before it, and no more than one is held beside the gradients. */
static void delay_own_rows(th_graph *g)
{
    th_node **waiting = th_arena_alloc(&g->arena, (size_t)g->buffer_count * sizeof(th_node *));
    if (graph_failed(g))
        return;
    int count;
    th_node **nodes = graph_take_nodes(g, &count);
    for (int n = 0; n < count; n++) {
        th_node *node = nodes[n];
        for (int i = 0; i < TH_MAX_INPUTS; i++) {
            th_node **copy = node->inputs[i] ? &waiting[node->inputs[i]->buffer] : NULL;
            if (copy && *copy) {
                graph_list_node(g, *copy);
                *copy = NULL;
            }
        }
        if (node->op == TH_OP_GATHER && node->phase == TH_UPDATE &&
            g->buffers[node->inputs[0]->buffer].public.space == TH_STATE)
            waiting[node->outputs[0]->buffer] = node;
        else
            graph_list_node(g, node);
    }
}

static void gather_rows(th_graph *g, th_gradients gradients, th_gradients shards,
                        th_sharing sharing)
{
    for (int first = 0, end; first < shards.count; first = end) {
        int32_t source = g->sources++;
        end = end_of_bucket(shards, first);
        for (int i = first; i < end; i++) {
            th_value weight = gradients.items[i].weight;
            g->context = (struct context){th_scope_of(shards.items[i].state), TH_UPDATE, source};
            th_value rows = collective(g, TH_OP_ALL_GATHER, shards.items[i].weight,
                                       as_rows(weight->shape, sharing), 0);
            th_assign(g, weight, th_reshape(g, rows, weight->shape));
        }
    }
    delay_own_rows(g);
}

static void broadcast_owned(th_graph *g, th_gradients gradients, th_shards shards, int processes)
{
    for (int owner = 0; owner < processes; owner++) {
        int32_t source = -1;
        int64_t bytes = BUCKET_BYTES;
        for (int i = 0; i < shards.own.count; i++) {
            const th_weight_gradient *item = &shards.own.items[i];
            if (shards.partitions[i].owner != owner)
                continue;
            if ((bytes += item->state->bytes) > BUCKET_BYTES) {
                bytes = item->state->bytes;
                source = g->sources++;
            }
            th_value weight = gradients.items[i].weight;
            g->context = (struct context){th_scope_of(item->state), TH_UPDATE, source};
            th_assign(g, weight,
                      collective(g, TH_OP_BROADCAST, item->weight ? item->weight : weight,
                                 weight->shape, owner));
        }
    }
}

void assign_shards(th_graph *g, th_gradients gradients, th_shards shards, th_sharing sharing)
{
    if (sharing.sharding == TH_SHARD_ROWS)
        gather_rows(g, gradients, shards.own, sharing);
    else if (sharing.sharding == TH_SHARD_TENSORS)
        broadcast_owned(g, gradients, shards, sharing.count);
    for (int i = 0; sharing.sharding == TH_UNSHARDED && i < shards.own.count; i++)
        th_assign(g, gradients.items[i].weight, shards.own.items[i].weight);
    g->context = (struct context){"", TH_UPDATE, -1};
}
