/* A fused node takes the place of the later of its nodes. */
#include "fuse.h"

#include "../common/nodes/nodes.h"

/* A product is moved no further than this, since its operands must live until then. */
enum { REACH = 8 };

struct fuser {
    th_arena *arena;
    const th_program *program;
    const th_node **nodes; /* null where one has moved into another */
    int *writer, *readers; /* by buffer: its node plus 1, and how many operands it is */
};

static const th_buffer *buffer_of(const struct fuser *f, th_value x)
{
    return f->program->buffers[x->buffer];
}

static bool same_state(const struct fuser *f, th_value a, th_value b)
{
    return a && b && buffer_of(f, a)->space == TH_STATE && buffer_of(f, b)->space == TH_STATE &&
           buffer_of(f, a)->position == buffer_of(f, b)->position;
}

/* Whether nodes `from` to `to` overwrite a state that the node reads. */
static bool is_overwritten(const struct fuser *f, const th_node *node, int from, int to)
{
    for (int n = from; n <= to; n++)
        for (int o = 0; f->nodes[n] && o < TH_MAX_OUTPUTS; o++)
            for (int i = 0; i < TH_MAX_INPUTS; i++)
                if (same_state(f, node->inputs[i], f->nodes[n]->outputs[o]))
                    return true;
    return false;
}

/* The number of the nearby node whose whole result x is, as node `reader` sees it; or -1. */
static int source_of(const struct fuser *f, th_value x, int reader)
{
    int writer = f->writer[x->buffer] - 1;
    bool near = writer >= 0 && reader - writer <= REACH && f->nodes[writer];
    return near && th_is_dense(x) && buffer_of(f, x)->space == TH_TEMPORARY ? writer : -1;
}

/* The same for a product that is not yet fused, and can run as late as its only reader. */
static int movable_product(const struct fuser *f, th_value x, int reader)
{
    int n = source_of(f, x, reader);
    const th_node *node = n >= 0 ? f->nodes[n] : NULL;
    bool is_product = node && (node->op == TH_OP_LINEAR ||
                               (node->op == TH_OP_MATMUL && node->outputs[0]->shape.rank == 2));
    bool alone =
        f->readers[x->buffer] == 1 || (f->nodes[reader]->op == TH_OP_ACTIVATION && n + 1 == reader);
    return is_product && alone && !fused_name(node) && !is_overwritten(f, node, n + 1, reader) ? n
                                                                                               : -1;
}

/* Puts `fused` in the reader's place. Its output number `output` is the reader's. */
static void replace(struct fuser *f, int product, int reader, th_node fused, int output)
{
    th_tensor result = *fused.outputs[0];
    result.buffer = f->nodes[reader]->outputs[0]->buffer;
    fused.outputs[output] = th_arena_copy(f->arena, &result, sizeof result);
    f->nodes[reader] = th_arena_copy(f->arena, &fused, sizeof fused);
    f->nodes[product] = NULL;
}

static bool is_scalar(const struct fuser *f, th_value x)
{
    return buffer_of(f, x)->bytes == sizeof(float);
}

static bool is_zero(const struct fuser *f, th_value x)
{
    const th_buffer *buffer = buffer_of(f, x);
    const char *constants = f->program->constants;
    return buffer->space == TH_CONSTANT && is_scalar(f, x) &&
           *(const float *)(const void *)(constants + buffer->position) == 0;
}

/* Gradients add up over micro-batches as select(continues, sum, 0) + product. */
static void take_select(struct fuser *f, th_node *fused, int reader)
{
    th_value addend = fused->inputs[FUSED_ADDEND];
    int n = source_of(f, addend, reader);
    const th_node *select = n >= 0 && f->readers[addend->buffer] == 1 ? f->nodes[n] : NULL;
    if (select && select->op == TH_OP_SELECT && is_scalar(f, select->inputs[0]) &&
        th_is_dense(select->inputs[1]) && is_zero(f, select->inputs[2]) &&
        !is_overwritten(f, select, n + 1, reader - 1)) {
        fused->inputs[FUSED_ADDS] = select->inputs[0];
        fused->inputs[FUSED_ADDEND] = select->inputs[1];
        f->nodes[n] = NULL;
    }
}

static void fuse_add(struct fuser *f, int n)
{
    const th_value *terms = f->nodes[n]->inputs;
    int first = movable_product(f, terms[0], n), second = movable_product(f, terms[1], n);
    int product = (int)th_max(first, second);
    th_value addend = terms[first > second];
    if (product < 0 || !th_is_dense(addend))
        return;
    th_node fused = *f->nodes[product];
    fused.inputs[FUSED_ADDEND] = addend;
    take_select(f, &fused, n);
    replace(f, product, n, fused, 0);
}

static void fuse_activation(struct fuser *f, int n)
{
    const th_node *node = f->nodes[n];
    bool forward = node->op == TH_OP_ACTIVATION;
    int product = movable_product(f, node->inputs[forward ? 0 : 1], n);
    /* The product is written first, so it must not land on the slope's own operand. */
    if (product < 0 || buffer_of(f, node->outputs[0])->space != TH_TEMPORARY)
        return;
    th_node fused = *f->nodes[product];
    fused.flags = node->flags;
    fused.inputs[FUSED_SLOPE_AT] = forward ? NULL : node->inputs[0];
    replace(f, product, n, fused, forward ? FUSED_ACTIVATED : 0);
}

static void count_uses(const struct fuser *f)
{
    for (int n = 0; n < f->program->node_count; n++) {
        for (int i = 0; i < TH_MAX_INPUTS; i++)
            if (f->nodes[n]->inputs[i])
                f->readers[f->nodes[n]->inputs[i]->buffer]++;
        if (f->nodes[n]->outputs[0])
            f->writer[f->nodes[n]->outputs[0]->buffer] = n + 1;
    }
}

const th_program *fuse_program(th_arena *arena, const th_program *program)
{
    size_t by_buffer = (size_t)program->buffer_count * sizeof(int);
    struct fuser f = {arena, program,
                      th_arena_alloc(arena, (size_t)program->node_count * sizeof(th_node *)),
                      th_arena_alloc(arena, by_buffer), th_arena_alloc(arena, by_buffer)};
    th_program *fused = th_arena_copy(arena, program, sizeof *program);
    if (arena->failed)
        return NULL;
    for (int n = 0; n < program->node_count; n++)
        f.nodes[n] = program->nodes[n];
    count_uses(&f);
    for (int n = 0; n < program->node_count && !arena->failed; n++) {
        th_op op = f.nodes[n]->op;
        if (op == TH_OP_ADD)
            fuse_add(&f, n);
        else if (op == TH_OP_ACTIVATION || op == TH_OP_ACTIVATION_GRADIENT)
            fuse_activation(&f, n);
    }
    fused->nodes = f.nodes;
    fused->node_count = 0;
    for (int n = 0; n < program->node_count; n++)
        if (f.nodes[n])
            f.nodes[fused->node_count++] = f.nodes[n];
    return arena->failed ? NULL : fused;
}

const char *fused_name(const th_node *node)
{
    bool linear = node->op == TH_OP_LINEAR;
    if (!linear && node->op != TH_OP_MATMUL)
        return NULL;
    if (node->inputs[FUSED_ADDEND])
        return linear ? "linear+add" : "matmul+add";
    if (node->inputs[FUSED_SLOPE_AT])
        return linear ? "linear+slope" : "matmul+slope";
    return !node->flags ? NULL : linear ? "linear+activation" : "matmul+activation";
}
