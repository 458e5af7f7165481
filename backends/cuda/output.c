/* The output layer with its cross-entropy, a chunk of rows at a time. In bf16 the classes are
 * padded with zero weights, since the fastest matmuls need rows of a round length, and 50,257 is
 * none. A weight that is a state has those rows after it, and any other is copied. */
#include "device.h"

enum { CLASS_UNIT = 64, ALIGNED_CLASSES = 8, ROW_UNIT = 64 };
/* A chunk has rows enough for its dx to keep every multiprocessor busy, and no more. */
enum { FEWEST_ROWS = 4096, MOST_ROWS = 16384, AMPLE_DX_ELEMENTS = MOST_ROWS * 768 };
#define MOST_LOGIT_BYTES (INT64_C(2) << 30)

/* The sizes, and where each part of the workspace starts. */
struct layout {
    int64_t rows, width, classes, pitch, chunk, chunks;
    bool bf16, bf16_logits, copies_weight, learns;
    int64_t weight, logits, dlogits, losses, correct, bias_parts, scratch, bytes;
};

static int64_t reserve(struct layout *l, int64_t bytes)
{
    int64_t start = l->bytes;
    l->bytes += th_round_up(bytes, ALIGNMENT);
    return start;
}

static void reserve_parts(struct layout *l, const th_node *node)
{
    int64_t table = l->pitch * l->width, logits = l->chunk * l->pitch;
    bool biased = node->outputs[TH_LOSS_DBIAS];
    l->weight = reserve(l, l->copies_weight ? 2 * table : 0);
    l->dlogits = l->logits = reserve(l, (l->bf16_logits ? 2 : 4) * logits);
    if (l->learns && l->bf16 && !l->bf16_logits)
        l->dlogits = reserve(l, 2 * logits);
    l->losses = reserve(l, 4 * l->rows);
    l->correct = reserve(l, 4 * l->rows);
    l->bias_parts = reserve(l, biased ? 4 * l->chunks * th_round_up(l->classes, 4) : 0);
    int64_t scratch = reduce_scratch(matrix(1, l->rows, 0, 1));
    if (biased)
        scratch = th_max(
            scratch, reduce_scratch(matrix(l->classes, th_max(l->chunk, l->chunks), 1, l->pitch)));
    l->scratch = reserve(l, 4 * scratch);
}

static int64_t padded_classes(const th_node *node)
{
    int64_t classes = th_dim(node->inputs[1], 0);
    bool pads = node->inputs[0]->type == TH_BF16 && classes % ALIGNED_CLASSES != 0;
    return pads ? th_round_up(classes, CLASS_UNIT) : classes;
}

int64_t padded_output_weight_bytes(const th_node *node)
{
    return th_bytes_of(TH_BF16, padded_classes(node) * th_dim(node->inputs[1], 1));
}

/* Logits are rounded only on their way to a gradient. Evaluation and accuracy get all their bits.
 */
static struct layout lay_out(const th_node *node)
{
    const th_value *out = node->outputs;
    struct layout l = {th_dim(node->inputs[0], 0), th_dim(node->inputs[0], 1),
                       th_dim(node->inputs[1], 0), .bf16 = node->inputs[0]->type == TH_BF16,
                       .learns = out[TH_LOSS_DX] || out[TH_LOSS_DWEIGHT] || out[TH_LOSS_DBIAS]};
    l.bf16_logits = l.bf16 && l.learns && !out[TH_LOSS_CORRECT];
    l.pitch = padded_classes(node);
    l.copies_weight = l.pitch > l.classes && !(node->flags & PADDED_WEIGHT);
    int64_t ample = th_min(MOST_ROWS, th_max(FEWEST_ROWS, AMPLE_DX_ELEMENTS / l.width));
    int64_t most = th_min(ample, MOST_LOGIT_BYTES / (l.pitch * (l.bf16_logits ? 2 : 4)) + 1);
    int64_t even = th_divide_up(l.rows, th_divide_up(l.rows, most));
    l.chunk = th_min(l.rows, th_round_up(even, ROW_UNIT));
    l.chunks = th_divide_up(l.rows, l.chunk);
    reserve_parts(&l, node);
    return l;
}

int64_t output_loss_workspace(const th_node *node)
{
    return lay_out(node).bytes;
}

static void *part(const struct call *call, int64_t start)
{
    return (char *)call->device->workspace + start;
}

static struct target target_at(void *data, bool bf16)
{
    return bf16 ? (struct target){NULL, data} : (struct target){data, NULL};
}

/* Some rows, and the two factors of their logits. */
struct chunk {
    int64_t first, rows;
    struct source x, weight;
};

static th_status queue_forward(const struct call *call, const struct layout *l, struct chunk c,
                               th_error *error)
{
    struct gemm logits = {c.x, c.weight, .a_layout = matrix(c.rows, l->width, l->width, 1),
                          .b_layout = matrix(l->width, l->pitch, 1, l->width),
                          .y = target_at(part(call, l->logits), l->bf16_logits)};
    TH_TRY(queue_gemm(call->device, logits, error));
    struct cross_entropy loss = {
        .logits = {part(call, l->logits), l->bf16_logits},
        .bias = call->at.inputs[2],
        .labels = (const int32_t *)call->at.inputs[3] + c.first,
        .weights = (const float *)call->at.inputs[4] + c.first,
        .rows = c.rows,
        .classes = l->classes,
        .pitch = l->pitch,
        .cap = call->node->flags & TH_LOSS_SOFT_CAP ? call->node->numbers[0] : 0,
        .losses = (float *)part(call, l->losses) + c.first,
        .correct =
            call->at.outputs[TH_LOSS_CORRECT] ? (float *)part(call, l->correct) + c.first : NULL,
        .gradient = target_at(l->learns ? part(call, l->dlogits) : NULL, l->bf16)};
    launch_cross_entropy(call->device->stream, &loss);
    return TH_OK;
}

/* The weight's gradient has no padding. So the few classes past the last round number have a matmul
 * of their own, and the rest keep the fast one. */
static int64_t next_classes(const struct layout *l, int64_t first)
{
    int64_t round = l->classes / ALIGNED_CLASSES * ALIGNED_CLASSES;
    return l->bf16 && first < round ? round : l->classes - first;
}

static th_status queue_weight_gradient(const struct call *call, const struct layout *l,
                                       struct chunk c, th_error *error)
{
    bool adds = c.first > 0 || call->at.inputs[TH_FUSED_ADDEND];
    for (int64_t first = 0, count; first < l->classes; first += count) {
        count = next_classes(l, first);
        float *dweight = (float *)call->at.outputs[TH_LOSS_DWEIGHT] + first * l->width;
        struct source dlogits = {part(call, l->dlogits + first * (l->bf16 ? 2 : 4)), l->bf16};
        TH_TRY(
            queue_gemm(call->device,
                       (struct gemm){dlogits, c.x, .a_layout = matrix(count, c.rows, 1, l->pitch),
                                     .b_layout = matrix(c.rows, l->width, l->width, 1),
                                     .addend = adds ? dweight : NULL, .y = {dweight}},
                       error));
    }
    return TH_OK;
}

static th_status queue_backward(const struct call *call, const struct layout *l, struct chunk c,
                                th_error *error)
{
    struct source dlogits = {part(call, l->dlogits), l->bf16};
    th_value dx = call->node->outputs[TH_LOSS_DX];
    if (dx) {
        char *rows = call->at.outputs[TH_LOSS_DX];
        rows += th_bytes_of(dx->type, c.first * l->width);
        TH_TRY(queue_gemm(call->device,
                          (struct gemm){dlogits, c.weight,
                                        .a_layout = matrix(c.rows, l->pitch, l->pitch, 1),
                                        .b_layout = matrix(l->pitch, l->width, l->width, 1),
                                        .y = target_at(rows, dx->type == TH_BF16)},
                          error));
    }
    if (call->at.outputs[TH_LOSS_DWEIGHT])
        TH_TRY(queue_weight_gradient(call, l, c, error));
    if (call->at.outputs[TH_LOSS_DBIAS])
        launch_reduce(
            call->device->stream, TH_OP_SUM, dlogits, matrix(l->classes, c.rows, 1, l->pitch),
            (float *)part(call, l->bias_parts) + c.first / l->chunk * th_round_up(l->classes, 4),
            part(call, l->scratch));
    return TH_OK;
}

static th_status copy_weight(const struct call *call, const struct layout *l, th_error *error)
{
    uint16_t *copy = part(call, l->weight);
    int64_t count = l->classes * l->width, padding = l->pitch * l->width - count;
    queue_copy(call->device, source_of(call, 1), target_at(copy, true), count);
    if (padding > 0 && !is_dry_run(call->device))
        CUDA_TRY(
            cudaMemsetAsync(copy + count, 0, (size_t)padding * sizeof *copy, call->device->stream));
    return TH_OK;
}

static void sum_into(const struct call *call, const struct layout *l, int output, int64_t start,
                     th_tensor terms)
{
    if (call->at.outputs[output])
        launch_reduce(call->device->stream, TH_OP_SUM, (struct source){part(call, start)}, terms,
                      call->at.outputs[output], part(call, l->scratch));
}

th_status queue_output_loss(const struct call *call, th_error *error)
{
    struct layout l = lay_out(call->node);
    struct chunk c = {.weight = source_of(call, 1)};
    if (l.copies_weight) {
        TH_TRY(copy_weight(call, &l, error));
        c.weight = (struct source){part(call, l.weight), true};
    }
    if (call->at.inputs[TH_FUSED_CONDITION])
        launch_keep_or_clear(call->device->stream, call->at.inputs[TH_FUSED_CONDITION],
                             call->at.inputs[TH_FUSED_ADDEND], call->at.outputs[TH_LOSS_DWEIGHT],
                             l.classes * l.width);
    for (; c.first < l.rows; c.first += l.chunk) {
        c.rows = th_min(l.chunk, l.rows - c.first);
        c.x = (struct source){
            (const char *)call->at.inputs[0] + c.first * l.width * (l.bf16 ? 2 : 4), l.bf16};
        TH_TRY(queue_forward(call, &l, c, error));
        TH_TRY(queue_backward(call, &l, c, error));
    }
    sum_into(call, &l, TH_LOSS_SUM, l.losses, matrix(1, l.rows, 0, 1));
    sum_into(call, &l, TH_LOSS_CORRECT, l.correct, matrix(1, l.rows, 0, 1));
    sum_into(call, &l, TH_LOSS_DBIAS, l.bias_parts,
             matrix(l.classes, l.chunks, 1, th_round_up(l.classes, 4)));
    return TH_OK;
}

/* ---- Costs */

static void count_chunk(const th_node *node, const struct layout *l, int64_t first,
                        struct costs *costs)
{
    int64_t rows = th_min(l->chunk, l->rows - first), each = l->bf16 ? 2 : 4;
    double logits = (double)(rows * l->pitch), table = (double)(l->pitch * l->width);
    double x = (double)(rows * l->width), flops = 2 * logits * (double)l->width;
    double weight = table * (double)th_type_bytes(node->inputs[1]->type);
    double written = logits * (l->bf16_logits ? 2 : 4), dlogits = logits * (double)each;
    const char *name = "output_loss: matmuls";
    add_cost(costs, name, (struct cost){1, flops, x * (double)each + weight + written});
    add_cost(costs, "output_loss: cross-entropy",
             (struct cost){1, 0, written + (l->learns ? dlogits : 0)});
    if (node->outputs[TH_LOSS_DX])
        add_cost(costs, name,
                 (struct cost){1, flops,
                               dlogits + weight +
                                   x * (double)th_type_bytes(node->outputs[TH_LOSS_DX]->type)});
    double launches = next_classes(l, 0) < l->classes ? 2 : 1;
    double passes = first > 0 || node->inputs[TH_FUSED_ADDEND] ? 2 : 1;
    if (node->outputs[TH_LOSS_DWEIGHT])
        add_cost(costs, name,
                 (struct cost){launches, flops,
                               dlogits + launches * x * (double)each + passes * 4 * table});
    if (node->outputs[TH_LOSS_DBIAS])
        add_cost(costs, "sum", reduction_cost(matrix(l->classes, rows, 1, l->pitch), each));
}

void count_output_loss(const th_node *node, struct costs *costs)
{
    struct layout l = lay_out(node);
    double table = (double)(l.classes * l.width);
    if (l.copies_weight)
        add_cost(costs, "copy", (struct cost){1, 0, 4 * table});
    if (node->inputs[TH_FUSED_CONDITION])
        count_clearing(costs, node->outputs[TH_LOSS_DWEIGHT]);
    for (int64_t first = 0; first < l.rows; first += l.chunk)
        count_chunk(node, &l, first, costs);
    for (int o = TH_LOSS_SUM; o <= TH_LOSS_CORRECT; o++)
        if (node->outputs[o])
            add_cost(costs, "sum", reduction_cost(matrix(1, l.rows, 0, 1), 4));
    if (node->outputs[TH_LOSS_DBIAS])
        add_cost(costs, "sum",
                 reduction_cost(matrix(l.classes, l.chunks, 1, th_round_up(l.classes, 4)), 4));
}
