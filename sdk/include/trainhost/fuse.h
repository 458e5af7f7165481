/* Fusion: folding one node into another, so that a value between them need not pass through memory.
 * The SDK finds where that is safe, and a backend says which of the fused nodes it has kernels for.
 *
 * A fused node keeps its op, and has more operands. With y for the first output as it would have
 * been, a matmul or a linear gives one of:
 *     outputs[0] = y + addend, or just y where the condition is 0
 *     outputs[0] = y, and outputs[TH_FUSED_ACTIVATED] = f(y)
 *     outputs[0] = y * f'(slope_at), which is the activation's gradient
 * A norm_gradient, a sum_squares, a grouped_linear and its gradient only give the first. A matmul
 * of two matrices that has no f may also give outputs[TH_FUSED_ROW_SUMS], the `sum` of its first
 * input: a bias's gradient.
 *
 * A norm with an addend gives outputs[TH_FUSED_SUM] = x + addend, and normalises that.
 *
 * An activation with a factor is a gate, as in SwiGLU, and gives f(x) * factor. Its gradient gives
 *     outputs[0] = dy * factor * f'(x), and outputs[TH_FUSED_DFACTOR] = dy * f(x)
 *
 * An output_loss may also get an addend and a condition, which apply to TH_LOSS_DWEIGHT. That
 * output is then the addend's own memory, the state that sums the gradient over micro-batches. This
 * changes the order of that sum. */
#ifndef TRAINHOST_FUSE_H
#define TRAINHOST_FUSE_H

#include <trainhost/arena.h>
#include <trainhost/passes.h>

/* Inputs, each null if absent. All but the condition are dense, with as many elements as y. */
enum {
    TH_FUSED_FACTOR = 2,
    TH_FUSED_ADDEND = TH_MAX_INPUTS - 3, /* it may be the same memory as the output */
    TH_FUSED_CONDITION, /* a scalar: gradient accumulation starts from zero where it is 0 */
    TH_FUSED_SLOPE_AT
};

/* Outputs. */
enum { TH_FUSED_ACTIVATED = 1, TH_FUSED_SUM = 1, TH_FUSED_DFACTOR = 1, TH_FUSED_ROW_SUMS = 2 };

/* The flag of f (TH_RELU, TH_GELU...), or 0. It is kept above the op's own flags. */
#define TH_FUSED_ACTIVATION_SHIFT 16
#define TH_FUSED_ACTIVATION(node) ((node)->flags >> TH_FUSED_ACTIVATION_SHIFT)

/* Puts in the arena a program with each fusion that `accepts` takes. That is shown the fused node,
 * and should look only at its op, flags, types, shapes and strides. It must decline any operand
 * that it does not know. Plan memory for the result. */
TH_API th_status th_fuse_program(const th_program *program, th_claim_function *accepts,
                                 void *context, th_arena *arena, const th_program **result,
                                 th_error *error);

/* ---- Merging matmuls */

/* A flag of a node whose outputs are columns of one matrix, outputs[0]. The part that was output i
 * starts at column numbers[TH_JOINED_COLUMNS + i]. */
enum { TH_JOINED = 1 << 13, TH_JOINED_COLUMNS = 4 };
/* numbers[TH_UNTURNED_HEADS] of a rope: so many heads, the last, pass through unchanged. */
enum { TH_UNTURNED_HEADS = 1 };

/* Makes one matmul of the linear layers that share an input, such as q, k and v, and one of their
 * gradients for that input. Run it after fusion and the precision pass. `accepts` is shown:
 *   - the merged matmul. A `concatenate` of states makes its weight, and another its bias; a
 * backend can drop those by laying the states end to end.
 *   - each reader of a part, which now reads a slice of columns, even if it is a composite
 *   - one rope for the queries and the keys, where there were two
 *   - the node that makes the parts of a gradient, as TH_JOINED; or else, if they are as thin as an
 *     adapter's, a `concatenate` of them
 *   - where the layers' addends come from LoRA adapters: one linear for all those, and the
 *     `concatenate` and `mul` nodes that make its operands
 * Layers are merged only if it takes all of these. */
TH_API th_status th_merge_matmuls(const th_program *program, const th_job *job,
                                  th_claim_function *accepts, void *context, th_arena *arena,
                                  const th_program **result, th_error *error);

/* For a profile: such as "linear+add", or null for a node that is not fused. */
TH_API const char *th_fused_name(const th_node *node);

#endif
