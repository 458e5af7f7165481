/* Matching for epilogue fusion. It looks at ops and buffers alone, and knows no model. A fused node
 * takes the place of the later of its two nodes, and keeps the scope of the earlier. */
#include "fuser.h"

static bool is_matmul(const th_node *node)
{
    return node->op == TH_OP_MATMUL || node->op == TH_OP_LINEAR;
}

static bool is_grouped(const th_node *node)
{
    return node->op == TH_OP_GROUPED_LINEAR || node->op == TH_OP_GROUPED_LINEAR_GRADIENT;
}

const th_node *movable_writer(const struct fuser *f, th_value x, const th_node *reader)
{
    const th_node *writer = th_writer_of(f->r, x);
    th_value y = writer ? writer->outputs[0] : NULL;
    bool is_whole = y && y->buffer == x->buffer && th_is_dense(x) &&
                    th_elements(x->shape) == th_elements(y->shape);
    return is_whole && th_buffer_of(f->r, x)->space == TH_TEMPORARY &&
                   distance(writer, reader) <= REACH && th_can_delay(f->r, writer, reader)
               ? writer
               : NULL;
}

/* The movable writer of x, if `reader` can be folded into it. A fused activation still writes x, so
 * x may have other readers, but then the matmul stays where it is. */
static const th_node *find_producer(const struct fuser *f, th_value x, const th_node *reader)
{
    const th_node *node = movable_writer(f, x, reader);
    if (!node || th_fused_name(node))
        return NULL;
    bool adjacent = distance(node, reader) == 1;
    bool only_adds = node->op == TH_OP_NORM_GRADIENT || node->op == TH_OP_SUM_SQUARES;
    bool can_add = is_grouped(node) || (only_adds && adjacent);
    bool has_epilogue = is_matmul(node) || (can_add && reader->op == TH_OP_ADD);
    bool is_free = th_reader_count(f->r, x) == 1 || (reader->op == TH_OP_ACTIVATION && adjacent);
    return has_epilogue && is_free ? node : NULL;
}

/* Puts `fused` in the place of both nodes, if the backend takes it. Its output number `output` is
 * the reader's. */
static bool try_fusing(const struct fuser *f, const th_node *producer, const th_node *reader,
                       th_node fused, int output)
{
    fused.outputs[output] = th_same_view(f->r, producer->outputs[0], reader->outputs[0]);
    if (!f->accepts(f->context, &fused))
        return false;
    th_drop_node(f->r, producer);
    th_replace_node(f->r, reader, fused);
    return true;
}

static bool is_broadcast_scalar(const struct fuser *f, th_value x)
{
    return x->type == TH_F32 && th_buffer_of(f->r, x)->bytes == sizeof(float);
}

/* Gradient accumulation is select(continues, sum, 0) + gradient. Returns that select, or null. */
static const th_node *find_accumulation(const struct fuser *f, th_value addend, const th_node *add)
{
    const th_node *select = movable_writer(f, addend, add);
    if (!select || select->op != TH_OP_SELECT || th_reader_count(f->r, addend) > 1)
        return NULL;
    const float *otherwise = th_constant_data(f->r, select->inputs[2]);
    bool matches = is_broadcast_scalar(f, select->inputs[0]) && th_is_dense(select->inputs[1]) &&
                   is_broadcast_scalar(f, select->inputs[2]) && otherwise && *otherwise == 0;
    return matches ? select : NULL;
}

/* The fused node writes its result while it still reads its operands, so they must be apart. */
static bool overwrites_operand(const struct fuser *f, const th_node *producer, th_value result)
{
    const th_buffer *written = th_buffer_of(f->r, result);
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (producer->inputs[i] && th_same_state(th_buffer_of(f->r, producer->inputs[i]), written))
            return true;
    return false;
}

static bool fuse_term(const struct fuser *f, const th_node *add, int term)
{
    th_value addend = add->inputs[1 - term];
    const th_node *producer = find_producer(f, add->inputs[term], add);
    if (!producer || !th_is_dense(addend) || overwrites_operand(f, producer, add->outputs[0]))
        return false;
    th_node fused = *producer;
    const th_node *select = find_accumulation(f, addend, add);
    if (select) {
        fused.inputs[TH_FUSED_CONDITION] = select->inputs[0];
        fused.inputs[TH_FUSED_ADDEND] = select->inputs[1];
        if (try_fusing(f, producer, add, fused, 0)) {
            th_drop_node(f->r, select);
            return true;
        }
    }
    fused.inputs[TH_FUSED_CONDITION] = NULL;
    fused.inputs[TH_FUSED_ADDEND] = addend;
    return try_fusing(f, producer, add, fused, 0);
}

/* The node that writes x, if x is all of a temporary and has one reader. Else null. */
static const th_node *private_writer(const struct fuser *f, th_value x)
{
    const th_buffer *buffer = th_buffer_of(f->r, x);
    bool is_whole = th_is_dense(x) && th_bytes_of(x->type, th_elements(x->shape)) == buffer->bytes;
    return is_whole && buffer->space == TH_TEMPORARY && th_reader_count(f->r, x) == 1
               ? th_writer_of(f->r, x)
               : NULL;
}

/* Whether the add's result replaces the state that the select reads, as that state's only use. */
static bool sums_in_place(const struct fuser *f, const th_node *select, const th_node *add)
{
    const th_buffer *old = th_buffer_of(f->r, select->inputs[1]);
    const th_buffer *new = th_buffer_of(f->r, add->outputs[0]);
    return th_same_state(old, new) && th_reader_count(f->r, select->inputs[1]) == 1 &&
           !th_writer_of(f->r, select->inputs[0]);
}

/* The output layer's gradient is the largest of all, and is made when the most activations are
 * alive. If its weight is also the embedding table, it then lives through the whole backward pass,
 * until a scatter_add completes it. Both can add straight to the sum over micro-batches. */
static bool fuse_output_gradient(const struct fuser *f, const th_node *add)
{
    th_value gradient = add->inputs[1];
    const th_node *last = private_writer(f, gradient), *loss = last;
    if (last && last->op == TH_OP_SCATTER_ADD)
        loss = private_writer(f, gradient = last->inputs[0]);
    th_value made = loss && loss->op == TH_OP_OUTPUT_LOSS ? loss->outputs[TH_LOSS_DWEIGHT] : NULL;
    const th_node *select =
        made && made->buffer == gradient->buffer ? find_accumulation(f, add->inputs[0], add) : NULL;
    if (!select || !sums_in_place(f, select, add))
        return false;
    th_node fused = *loss;
    fused.inputs[TH_FUSED_CONDITION] = select->inputs[0];
    fused.inputs[TH_FUSED_ADDEND] = select->inputs[1];
    if (!f->accepts(f->context, &fused))
        return false;
    th_value sum = add->outputs[0];
    th_drop_node(f->r, select);
    th_drop_node(f->r, add);
    if (last == loss) {
        fused.outputs[TH_LOSS_DWEIGHT] = th_same_view(f->r, made, sum);
    } else {
        th_node scatter = *last;
        scatter.outputs[0] = th_same_view(f->r, scatter.outputs[0], sum);
        th_replace_node(f->r, last, scatter);
        th_move_buffer(f->r, made, TH_STATE, (int)th_buffer_of(f->r, sum)->position);
    }
    th_replace_node(f->r, loss, fused);
    return true;
}

/* As a LoRA adapter's is beside its layer's. */
static bool is_much_shallower(const th_node *a, const th_node *b)
{
    return a && b && (is_matmul(a) || a->op == TH_OP_GROUPED_LINEAR) &&
           (is_matmul(b) || b->op == TH_OP_GROUPED_LINEAR) &&
           4 * th_dim(a->inputs[0], -1) <= th_dim(b->inputs[0], -1);
}

/* The term that is made later goes first, as its node has less far to move. But a shallow matmul is
 * bound by memory, while a deep one hides the reading of an addend. */
static void fuse_add(const struct fuser *f, const th_node *add)
{
    const th_node *terms[] = {th_writer_of(f->r, add->inputs[0]),
                              th_writer_of(f->r, add->inputs[1])};
    int first = !terms[0] || (terms[1] && distance(terms[0], terms[1]) > 0);
    if (is_much_shallower(terms[first], terms[1 - first]))
        first = 1 - first;
    if (!fuse_output_gradient(f, add) && !fuse_term(f, add, first))
        fuse_term(f, add, 1 - first);
}

static void fuse_activation(const struct fuser *f, const th_node *node)
{
    bool forward = node->op == TH_OP_ACTIVATION;
    const th_node *producer = find_producer(f, node->inputs[forward ? 0 : 1], node);
    /* A state might be the activation's own operand, and the matmul's result is written first. */
    if (!producer || th_fused_name(node) ||
        th_buffer_of(f->r, node->outputs[0])->space != TH_TEMPORARY)
        return;
    th_node fused = *producer;
    fused.flags |= node->flags << TH_FUSED_ACTIVATION_SHIFT;
    fused.inputs[TH_FUSED_SLOPE_AT] = forward ? NULL : node->inputs[0];
    try_fusing(f, producer, node, fused, forward ? TH_FUSED_ACTIVATED : 0);
}

static void fuse_each(const struct fuser *f, th_op op,
                      void (*fuse_one)(const struct fuser *, const th_node *))
{
    for (const th_node *node = th_first_node(f->r); node; node = th_next_node(f->r, node))
        if (node->op == op)
            fuse_one(f, node);
}

/* Where two fusions want one node, the one that saves more goes first. */
static th_status fuse(th_rewriter *r, void *fuser, th_error *error)
{
    (void)error;
    struct fuser *f = fuser;
    f->r = r;
    fuse_each(f, TH_OP_ACTIVATION_GRADIENT, fuse_gate_gradient);
    fuse_each(f, TH_OP_MUL, fuse_gate);
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        if (node->op == TH_OP_ADD)
            fuse_add(f, node);
        else if (node->op == TH_OP_ACTIVATION || node->op == TH_OP_ACTIVATION_GRADIENT)
            fuse_activation(f, node);
    }
    fuse_each(f, TH_OP_NORM, fuse_residual);
    fuse_each(f, TH_OP_SUM, fuse_bias_gradient);
    return TH_OK;
}

th_status th_fuse_program(const th_program *program, th_claim_function *accepts, void *context,
                          th_arena *arena, const th_program **result, th_error *error)
{
    return th_rewrite_program(program, fuse, &(struct fuser){accepts, context}, arena, result,
                              error);
}

static const char *matmul_name(const th_node *node)
{
    bool linear = node->op == TH_OP_LINEAR, adds = node->inputs[TH_FUSED_ADDEND];
    if (node->outputs[TH_FUSED_ROW_SUMS])
        return adds ? "matmul+add+sum" : "matmul+sum";
    if (adds)
        return linear ? "linear+add" : "matmul+add";
    if (node->inputs[TH_FUSED_SLOPE_AT])
        return linear ? "linear+slope" : "matmul+slope";
    if (TH_FUSED_ACTIVATION(node))
        return linear ? "linear+activation" : "matmul+activation";
    return NULL;
}

const char *th_fused_name(const th_node *node)
{
    bool adds = node->inputs[TH_FUSED_ADDEND], gated = node->inputs[TH_FUSED_FACTOR];
    switch (node->op) {
    case TH_OP_MATMUL:
    case TH_OP_LINEAR:
        return matmul_name(node);
    case TH_OP_GROUPED_LINEAR:
        return adds ? "grouped_linear+add" : NULL;
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        return adds ? "grouped_linear_gradient+add" : NULL;
    case TH_OP_OUTPUT_LOSS:
        return adds ? "output_loss+add" : NULL;
    case TH_OP_NORM:
        return adds ? "add+norm" : NULL;
    case TH_OP_NORM_GRADIENT:
        return adds ? "norm_gradient+add" : NULL;
    case TH_OP_SUM_SQUARES:
        return adds ? "sum_squares+add" : NULL;
    case TH_OP_ACTIVATION:
        return gated ? "activation+mul" : NULL;
    case TH_OP_ACTIVATION_GRADIENT:
        return gated ? "activation_gradient+mul" : NULL;
    default:
        return NULL;
    }
}
