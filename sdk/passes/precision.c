/* Choosing which values are stored as bf16.
 *
 * Mixed precision lets a matmul round its operands. So a value that is on its way to a matmul, and
 * that nothing else needs exactly, may as well be rounded when it is stored. That describes the
 * activations and their gradients, and leaves out weight gradients, logits and losses, without any
 * knowledge of the model. A backward sweep finds what each value's readers need, and a forward
 * sweep then gives each operand its type. */
#include <string.h>
#include <trainhost/fuse.h>
#include <trainhost/precision.h>
#include <trainhost/rewrite.h>

/* About one of the program's original buffers. */
struct buffer {
    bool needs_fp32, needs_bf16; /* for some reader */
    bool multiplied;             /* a matmul reads it */
    bool reaches_matmul;         /* that, or one reads something made from it */
    th_value bf16;               /* its bf16 form, once there is one */
    bool lacks_fp32;             /* that is its only form */
};

struct pass {
    th_rewriter *r;
    th_precision precision;
    struct buffer *buffers;
};

static th_bf16_operands operands_of(const struct pass *p, const th_node *node)
{
    return p->precision.operands(p->precision.context, node);
}

static bool is_fp32(th_value x)
{
    return x && x->type == TH_F32;
}

static bool is_temporary(const struct pass *p, th_value x)
{
    return th_buffer_of(p->r, x)->space == TH_TEMPORARY;
}

/* ---- Frozen weights */

static bool widens_frozen_weight(const struct pass *p, const th_node *node)
{
    th_value x = node->inputs[0], y = node->outputs[0];
    if (node->op != TH_OP_COPY || x->type != TH_BF16 || !is_fp32(y) || !is_temporary(p, y))
        return false;
    const th_buffer *stored = th_buffer_of(p->r, x);
    return stored->space == TH_STATE &&
           p->precision.job->states[stored->position]->kind == TH_STATE_FROZEN && th_is_dense(x) &&
           th_bytes_of(TH_BF16, th_elements(x->shape)) == stored->bytes;
}

/* Returns whether the reader now takes the copy's input in place of its output. */
static bool bypass(const struct pass *p, const th_node *copy, const th_node *reader)
{
    th_node with = *reader;
    uint32_t changed = 0;
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        if (with.inputs[i] && with.inputs[i]->buffer == copy->outputs[0]->buffer) {
            with.inputs[i] = th_same_view(p->r, with.inputs[i], copy->inputs[0]);
            changed |= TH_OPERAND(i);
        }
    }
    th_bf16_operands can = operands_of(p, &with);
    if (changed & ~(can.may_read | (p->precision.mixed ? can.must_read : 0)))
        return false;
    th_replace_node(p->r, reader, with);
    return !th_pass_arena(p->r)->failed;
}

static void read_weights_as_stored(const struct pass *p)
{
    for (const th_node *node = th_first_node(p->r); node; node = th_next_node(p->r, node)) {
        if (!widens_frozen_weight(p, node))
            continue;
        th_value widened = node->outputs[0];
        for (int kept = 0; kept < th_reader_count(p->r, widened);)
            kept += !bypass(p, node, th_reader_of(p->r, widened, kept));
        if (th_reader_count(p->r, widened) == 0)
            th_drop_node(p->r, node);
    }
}

/* ---- What each value's readers need */

/* The inputs that mixed precision lets a node round in any case. */
static uint32_t multiplied_inputs(const th_node *node)
{
    switch (node->op) {
    case TH_OP_MATMUL:
    case TH_OP_LINEAR:
    case TH_OP_GROUPED_LINEAR:
    case TH_OP_GROUPED_LINEAR_GRADIENT:
        return TH_OPERAND(0) | TH_OPERAND(1);
    case TH_OP_OUTPUT_LOSS:
        return TH_OPERAND(TH_LOSS_X) | TH_OPERAND(TH_LOSS_WEIGHT) | TH_OPERAND(TH_LOSS_TEACHER_X) |
               TH_OPERAND(TH_LOSS_TEACHER_WEIGHT);
    case TH_OP_ATTENTION:
    case TH_OP_ATTENTION_GRADIENT:
        return TH_OPERAND(TH_ATTENTION_QUERY) | TH_OPERAND(TH_ATTENTION_KEY) |
               TH_OPERAND(TH_ATTENTION_VALUE) | TH_OPERAND(TH_ATTENTION_RESULT) |
               TH_OPERAND(TH_ATTENTION_RESULT_GRADIENT);
    default:
        return 0;
    }
}

static bool is_residual_norm(const th_node *node)
{
    return node->op == TH_OP_NORM && node->inputs[TH_FUSED_ADDEND];
}

/* The inputs whose rounding does no harm even if the result is kept in fp32: what a norm or the
 * gradient of a bias sums, and the residual stream's gradient, which ends in an embedding's. */
static uint32_t summed_inputs(const th_node *node)
{
    if (node->op == TH_OP_NORM_GRADIENT)
        return TH_OPERAND(0) | TH_OPERAND(2) | TH_OPERAND(TH_FUSED_ADDEND);
    if (is_residual_norm(node))
        return 0;
    return node->op == TH_OP_NORM || node->op == TH_OP_SUM ? TH_OPERAND(0) : 0;
}

static bool needs_fp32(const struct pass *p, th_value y)
{
    return p->buffers[y->buffer].needs_fp32 || !is_temporary(p, y);
}

static bool may_round(const struct pass *p, th_value y)
{
    return is_fp32(y) && !needs_fp32(p, y) && p->buffers[y->buffer].reaches_matmul;
}

static bool leads_to_matmul(const struct pass *p, const th_node *node)
{
    for (int o = 0; o < TH_MAX_OUTPUTS; o++)
        if (node->outputs[o] && p->buffers[node->outputs[o]->buffer].reaches_matmul)
            return true;
    return false;
}

/* An input that is neither multiplied nor summed passes its error on to the result, so it may be
 * rounded only if that may be. One that is broadcast, such as a scale, never is. */
static void note_needs(const struct pass *p, const th_node *node)
{
    th_bf16_operands can = operands_of(p, node);
    bool in_model = node->phase != TH_UPDATE, leads = leads_to_matmul(p, node);
    th_value result = node->outputs[is_residual_norm(node) ? TH_FUSED_SUM : 0];
    if (is_residual_norm(node)) /* it reads its own sum */
        p->buffers[result->buffer].reaches_matmul |= leads;
    bool rounds_result = may_round(p, result);
    uint32_t multiplied = in_model ? multiplied_inputs(node) : 0;
    uint32_t harmless = in_model ? multiplied | summed_inputs(node) : 0;
    if (rounds_result && can.may_write & TH_OPERAND(0))
        can.must_read |= can.like_result;
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        if (!is_fp32(x))
            continue;
        struct buffer *buffer = &p->buffers[x->buffer];
        bool tolerates = harmless & TH_OPERAND(i) || (rounds_result && th_is_dense(x));
        if (can.must_read & TH_OPERAND(i))
            buffer->needs_bf16 = true;
        else if (!(can.may_read & TH_OPERAND(i)) || !tolerates)
            buffer->needs_fp32 = true;
        buffer->multiplied |= (multiplied & TH_OPERAND(i)) != 0;
        buffer->reaches_matmul |= buffer->multiplied || leads;
    }
}

/* ---- Giving operands their types */

/* The same view of the buffer's bf16 form, which is made if there is none. */
static th_value as_bf16(const struct pass *p, th_value x)
{
    struct buffer *buffer = &p->buffers[x->buffer];
    if (!buffer->bf16)
        buffer->bf16 = th_new_temporary(p->r, TH_BF16, th_whole_buffer(p->r, x)->shape);
    return th_same_view(p->r, x, buffer->bf16);
}

static th_node cast(th_value from, th_value to)
{
    return (th_node){TH_OP_COPY, .inputs = {from}, .outputs = {to}};
}

/* A trained weight is thus cast once in a program, and its copy can never be stale. */
static th_value read_bf16(const struct pass *p, const th_node *node, th_value x)
{
    if (!p->buffers[x->buffer].bf16) {
        th_value whole = th_whole_buffer(p->r, x);
        th_insert_before(p->r, node, cast(whole, as_bf16(p, whole)));
    }
    return as_bf16(p, x);
}

/* Arithmetic that is spelled out in primitives, such as a softmax, may subtract numbers that nearly
 * cancel. If it starts in fp32, it stays so up to the value that a matmul reads. */
static bool continues_in_fp32(const struct pass *p, const th_node *node)
{
    if (node->op != TH_OP_ADD && node->op != TH_OP_MUL && node->op != TH_OP_COPY)
        return false;
    for (int i = 0; i < TH_MAX_INPUTS && node->inputs[i]; i++)
        if (p->buffers[node->inputs[i]->buffer].lacks_fp32)
            return false;
    return !p->buffers[node->outputs[0]->buffer].multiplied;
}

static void type_outputs(const struct pass *p, const th_node *node, th_bf16_operands can,
                         th_node *with)
{
    for (int o = 0; o < TH_MAX_OUTPUTS; o++) {
        th_value y = node->outputs[o];
        bool rounds =
            can.may_write & TH_OPERAND(o) && may_round(p, y) && !continues_in_fp32(p, node);
        if (!is_fp32(y) || !(rounds || can.must_write & TH_OPERAND(o)))
            continue;
        with->outputs[o] = as_bf16(p, y);
        p->buffers[y->buffer].lacks_fp32 = !needs_fp32(p, y);
        if (needs_fp32(p, y))
            th_insert_after(p->r, node, cast(with->outputs[o], y));
    }
    th_value first = with->outputs[0];
    if (can.bf16_copy && is_fp32(first) && p->buffers[first->buffer].needs_bf16)
        with->outputs[can.bf16_copy] = as_bf16(p, first);
}

static void type_operands(const struct pass *p, const th_node *node)
{
    th_bf16_operands can = operands_of(p, node);
    th_node with = *node;
    type_outputs(p, node, can, &with);
    if (with.outputs[0] && with.outputs[0]->type == TH_BF16)
        can.must_read |= can.like_result;
    for (int i = 0; i < TH_MAX_INPUTS; i++) {
        th_value x = node->inputs[i];
        if (is_fp32(x) && (can.must_read & TH_OPERAND(i) || p->buffers[x->buffer].lacks_fp32))
            with.inputs[i] = read_bf16(p, node, x);
    }
    if (memcmp(with.inputs, node->inputs, sizeof with.inputs) != 0 ||
        memcmp(with.outputs, node->outputs, sizeof with.outputs) != 0)
        th_replace_node(p->r, node, with);
}

static th_status run_pass(th_rewriter *r, void *context, th_error *error)
{
    size_t count = (size_t)th_original_program(r)->buffer_count;
    struct pass p = {r, *(th_precision *)context,
                     th_arena_alloc(th_pass_arena(r), count * sizeof *p.buffers)};
    (void)error;
    read_weights_as_stored(&p);
    if (!p.precision.mixed)
        return TH_OK;
    for (const th_node *node = th_last_node(r); node; node = th_previous_node(r, node))
        note_needs(&p, node);
    /* The next node is found first, to pass over the casts that are inserted. */
    for (const th_node *node = th_first_node(r), *next; node; node = next) {
        next = th_next_node(r, node);
        type_operands(&p, node);
    }
    return TH_OK;
}

th_status th_apply_precision(const th_program *program, th_precision precision, th_arena *arena,
                             const th_program **result, th_error *error)
{
    return th_rewrite_program(program, run_pass, &precision, arena, result, error);
}
