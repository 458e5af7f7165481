/* The output layer with its loss, a chunk of rows at a time. In bf16 the classes are
 * padded with zero weights, since the fastest matmuls need rows of a round length, and 50,257 is
 * none. A weight that is a state has those rows after it, and any other is copied. */
#include "device.h"

enum { CLASS_UNIT = 64, ALIGNED_CLASSES = 8, ROW_UNIT = 64 };
/* A chunk has rows enough for its dx to keep every multiprocessor busy, and no more. */
enum { FEWEST_ROWS = 4096, MOST_ROWS = 16384, AMPLE_DX_ELEMENTS = MOST_ROWS * 768 };
#define MOST_LOGIT_BYTES (INT64_C(2) << 30)

/* The model's output layer, or its teacher's. */
struct layer {
    int input; /* the number of its x; the weight and the bias follow */
    int64_t width, classes, pitch;
    bool bf16_logits, copies_weight;
    int64_t weight, logits; /* where they start in the workspace */
};

/* The sizes, and where each part of the workspace starts. */
struct layout {
    struct layer model, teacher; /* the second is zeros if there is none */
    int64_t rows, chunk, chunks;
    bool bf16, learns;
    int64_t dlogits, losses, correct, divergences, totals, bias_parts, scratch, bytes;
};

static int64_t reserve(struct layout *l, int64_t bytes)
{
    int64_t start = l->bytes;
    l->bytes += th_round_up(bytes, ALIGNMENT);
    return start;
}

static int64_t logit_row_bytes(const struct layer *layer)
{
    return layer->pitch * (layer->bf16_logits ? 2 : 4);
}

static void reserve_layer(struct layout *l, struct layer *layer)
{
    layer->weight = reserve(l, layer->copies_weight ? 2 * layer->pitch * layer->width : 0);
    layer->logits = reserve(l, l->chunk * logit_row_bytes(layer));
}

static void reserve_parts(struct layout *l, const th_node *node)
{
    const struct layer *m = &l->model;
    bool biased = node->outputs[TH_LOSS_DBIAS];
    reserve_layer(l, &l->model);
    reserve_layer(l, &l->teacher);
    l->dlogits = m->logits;
    if (l->learns && l->bf16 && !m->bf16_logits)
        l->dlogits = reserve(l, 2 * l->chunk * m->pitch);
    l->losses = reserve(l, 4 * l->rows);
    l->correct = reserve(l, 4 * l->rows);
    l->divergences = reserve(l, l->teacher.classes ? 4 * l->rows : 0);
    l->totals = l->teacher.classes ? reserve(l, 4 * l->rows) : l->losses;
    l->bias_parts = reserve(l, biased ? 4 * l->chunks * th_round_up(m->classes, 4) : 0);
    int64_t scratch = reduce_scratch(matrix(1, l->rows, 0, 1));
    if (biased)
        scratch = th_max(
            scratch, reduce_scratch(matrix(m->classes, th_max(l->chunk, l->chunks), 1, m->pitch)));
    l->scratch = reserve(l, 4 * scratch);
}

static int64_t padded_classes(th_value weight)
{
    int64_t classes = th_dim(weight, 0);
    return classes % ALIGNED_CLASSES != 0 ? th_round_up(classes, CLASS_UNIT) : classes;
}

int64_t padded_output_weight_bytes(th_value weight)
{
    return th_bytes_of(TH_BF16, padded_classes(weight) * th_dim(weight, 1));
}

static struct layer layer_of(const th_node *node, int input, uint32_t padded)
{
    th_value weight = node->inputs[input + 1];
    struct layer layer = {input, th_dim(weight, 1), th_dim(weight, 0)};
    layer.pitch = node->inputs[input]->type == TH_BF16 ? padded_classes(weight) : layer.classes;
    layer.copies_weight = layer.pitch > layer.classes && !(node->flags & padded);
    return layer;
}

/* Logits are rounded only on their way to a gradient. Evaluation and accuracy get all their bits,
 * and so do the losses that are compared with another model's. */
static bool needs_exact_logits(const th_node *node)
{
    return node->outputs[TH_LOSS_CORRECT] || node->flags & TH_LOSS_TEACHER ||
           (node->flags & TH_LOSS_BY_ROW && node->outputs[TH_LOSS_SUM]);
}

static struct layout lay_out(const th_node *node)
{
    const th_value *out = node->outputs;
    struct layout l = {layer_of(node, TH_LOSS_X, PADDED_WEIGHT),
                       .rows = th_dim(node->inputs[TH_LOSS_X], 0),
                       .bf16 = node->inputs[TH_LOSS_X]->type == TH_BF16,
                       .learns = out[TH_LOSS_DX] || out[TH_LOSS_DWEIGHT] || out[TH_LOSS_DBIAS]};
    if (node->flags & TH_LOSS_TEACHER)
        l.teacher = layer_of(node, TH_LOSS_TEACHER_X, PADDED_TEACHER_WEIGHT);
    l.model.bf16_logits = l.bf16 && l.learns && !needs_exact_logits(node);
    int64_t ample = th_min(MOST_ROWS, th_max(FEWEST_ROWS, AMPLE_DX_ELEMENTS / l.model.width));
    int64_t row_bytes = logit_row_bytes(&l.model) + logit_row_bytes(&l.teacher);
    int64_t most = th_min(ample, MOST_LOGIT_BYTES / row_bytes + 1);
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

/* Some of the rows. */
struct chunk {
    int64_t first, rows;
};

static struct source rows_of(const struct call *call, const struct layer *layer, struct chunk c)
{
    th_type type = call->node->inputs[layer->input]->type;
    const char *x = call->at.inputs[layer->input];
    return (struct source){x + th_bytes_of(type, c.first * layer->width), type == TH_BF16};
}

static struct source weight_of(const struct call *call, const struct layer *layer)
{
    return layer->copies_weight ? (struct source){part(call, layer->weight), true}
                                : source_of(call, layer->input + 1);
}

static th_status queue_logits(const struct call *call, const struct layer *layer, struct chunk c,
                              th_error *error)
{
    struct gemm logits = {rows_of(call, layer, c), weight_of(call, layer),
                          .a_layout = matrix(c.rows, layer->width, layer->width, 1),
                          .b_layout = matrix(layer->width, layer->pitch, 1, layer->width),
                          .y = target_at(part(call, layer->logits), layer->bf16_logits)};
    return queue_gemm(call->device, logits, error);
}

static struct logit_rows logits_of(const struct call *call, const struct layer *layer, float cap)
{
    return (struct logit_rows){{part(call, layer->logits), layer->bf16_logits},
                               call->at.inputs[layer->input + 2],
                               layer->classes,
                               layer->pitch,
                               cap};
}

/* Leaves the divergence and its gradient where the cross-entropy will add them. */
static void queue_divergence(const struct call *call, const struct layout *l, struct chunk c,
                             struct cross_entropy *loss)
{
    const float *numbers = call->node->numbers;
    struct divergence d = {.student = loss->logits,
                           .teacher = logits_of(call, &l->teacher, numbers[TH_LOSS_TEACHER_CAP]),
                           .weights = (const float *)call->at.inputs[TH_LOSS_TEACHER_ROW_WEIGHTS] +
                                      c.first,
                           .rows = c.rows,
                           .temperature = numbers[TH_LOSS_TEMPERATURE],
                           .beta = numbers[TH_LOSS_BETA],
                           .losses = (float *)part(call, l->divergences) + c.first,
                           .gradient = l->learns ? part(call, l->teacher.logits) : NULL};
    d.student.classes = d.teacher.classes = (int64_t)numbers[TH_LOSS_SHARED_CLASSES];
    launch_divergence(call->device->stream, &d);
    loss->other_gradient = d.teacher;
    loss->other_losses = d.losses;
    loss->totals = (float *)part(call, l->totals) + c.first;
}

static th_status queue_forward(const struct call *call, const struct layout *l, struct chunk c,
                               th_error *error)
{
    const th_node *node = call->node;
    float *by_row = node->flags & TH_LOSS_BY_ROW ? call->at.outputs[TH_LOSS_SUM] : NULL;
    float *entropies = call->at.outputs[TH_LOSS_ENTROPY];
    float cap = node->flags & TH_LOSS_SOFT_CAP ? node->numbers[TH_LOSS_CAP] : 0;
    struct cross_entropy loss = {
        .logits = logits_of(call, &l->model, cap),
        .labels = (const int32_t *)call->at.inputs[TH_LOSS_LABELS] + c.first,
        .weights = (const float *)call->at.inputs[TH_LOSS_ROW_WEIGHTS] + c.first,
        .rows = c.rows,
        .losses = (by_row ? by_row : (float *)part(call, l->losses)) + c.first,
        .correct =
            call->at.outputs[TH_LOSS_CORRECT] ? (float *)part(call, l->correct) + c.first : NULL,
        .entropies = entropies ? entropies + c.first : NULL,
        .gradient = target_at(l->learns ? part(call, l->dlogits) : NULL, l->bf16)};
    TH_TRY(queue_logits(call, &l->model, c, error));
    if (l->teacher.classes) {
        TH_TRY(queue_logits(call, &l->teacher, c, error));
        queue_divergence(call, l, c, &loss);
    }
    launch_cross_entropy(call->device->stream, &loss);
    return TH_OK;
}

/* The weight's gradient has no padding. So the few classes past the last round number have a matmul
 * of their own, and the rest keep the fast one. */
static int64_t next_classes(const struct layout *l, int64_t first)
{
    int64_t round = l->model.classes / ALIGNED_CLASSES * ALIGNED_CLASSES;
    return l->bf16 && first < round ? round : l->model.classes - first;
}

static th_status queue_weight_gradient(const struct call *call, const struct layout *l,
                                       struct chunk c, th_error *error)
{
    bool adds = c.first > 0 || call->at.inputs[TH_FUSED_ADDEND];
    for (int64_t first = 0, count; first < l->model.classes; first += count) {
        count = next_classes(l, first);
        float *dweight = (float *)call->at.outputs[TH_LOSS_DWEIGHT] + first * l->model.width;
        struct source dlogits = {part(call, l->dlogits + first * (l->bf16 ? 2 : 4)), l->bf16};
        TH_TRY(
            queue_gemm(call->device,
                       (struct gemm){dlogits, rows_of(call, &l->model, c),
                                     .a_layout = matrix(count, c.rows, 1, l->model.pitch),
                                     .b_layout = matrix(c.rows, l->model.width, l->model.width, 1),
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
        rows += th_bytes_of(dx->type, c.first * l->model.width);
        TH_TRY(queue_gemm(
            call->device,
            (struct gemm){dlogits, weight_of(call, &l->model),
                          .a_layout = matrix(c.rows, l->model.pitch, l->model.pitch, 1),
                          .b_layout = matrix(l->model.pitch, l->model.width, l->model.width, 1),
                          .y = target_at(rows, dx->type == TH_BF16)},
            error));
    }
    if (call->at.outputs[TH_LOSS_DWEIGHT])
        TH_TRY(queue_weight_gradient(call, l, c, error));
    if (call->at.outputs[TH_LOSS_DBIAS])
        launch_reduce(call->device->stream, TH_OP_SUM, dlogits,
                      matrix(l->model.classes, c.rows, 1, l->model.pitch),
                      (float *)part(call, l->bias_parts) +
                          c.first / l->chunk * th_round_up(l->model.classes, 4),
                      part(call, l->scratch));
    return TH_OK;
}

static th_status copy_weight(const struct call *call, const struct layer *layer, th_error *error)
{
    if (!layer->copies_weight)
        return TH_OK;
    uint16_t *copy = part(call, layer->weight);
    int64_t count = layer->classes * layer->width, padding = layer->pitch * layer->width - count;
    queue_copy(call->device, source_of(call, layer->input + 1), target_at(copy, true), count);
    if (!is_dry_run(call->device))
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
    TH_TRY(copy_weight(call, &l.model, error));
    TH_TRY(copy_weight(call, &l.teacher, error));
    if (call->at.inputs[TH_FUSED_CONDITION])
        launch_keep_or_clear(call->device->stream, call->at.inputs[TH_FUSED_CONDITION],
                             call->at.inputs[TH_FUSED_ADDEND], call->at.outputs[TH_LOSS_DWEIGHT],
                             l.model.classes * l.model.width);
    for (int64_t first = 0; first < l.rows; first += l.chunk) {
        struct chunk c = {first, th_min(l.chunk, l.rows - first)};
        TH_TRY(queue_forward(call, &l, c, error));
        TH_TRY(queue_backward(call, &l, c, error));
    }
    th_tensor rows = matrix(1, l.rows, 0, 1);
    if (!(call->node->flags & TH_LOSS_BY_ROW))
        sum_into(call, &l, TH_LOSS_SUM, l.totals, rows);
    sum_into(call, &l, TH_LOSS_CORRECT, l.correct, rows);
    sum_into(call, &l, TH_LOSS_CROSS_ENTROPY, l.losses, rows);
    sum_into(call, &l, TH_LOSS_DIVERGENCE, l.divergences, rows);
    sum_into(call, &l, TH_LOSS_DBIAS, l.bias_parts,
             matrix(l.model.classes, l.chunks, 1, th_round_up(l.model.classes, 4)));
    return TH_OK;
}

/* ---- Costs */

static void count_chunk(const th_node *node, const struct layout *l, int64_t first,
                        struct costs *costs)
{
    int64_t rows = th_min(l->chunk, l->rows - first), each = l->bf16 ? 2 : 4;
    double logits = (double)(rows * l->model.pitch),
           table = (double)(l->model.pitch * l->model.width);
    double x = (double)(rows * l->model.width), flops = 2 * logits * (double)l->model.width;
    double weight = table * (double)th_type_bytes(node->inputs[1]->type);
    double written = logits * (l->model.bf16_logits ? 2 : 4), dlogits = logits * (double)each;
    const char *name = "output_loss: matmuls";
    add_cost(costs, name, (struct cost){1, flops, x * (double)each + weight + written});
    add_cost(costs, "output_loss: cross-entropy",
             (struct cost){1, 0, written + (l->learns ? dlogits : 0)});
    if (node->outputs[TH_LOSS_DX])
        add_cost(costs, name,
                 (struct cost){1, flops,
                               dlogits + weight +
                                   x * (double)th_type_bytes(node->outputs[TH_LOSS_DX]->type)});
    double launches = next_classes(l, 0) < l->model.classes ? 2 : 1;
    double passes = first > 0 || node->inputs[TH_FUSED_ADDEND] ? 2 : 1;
    if (node->outputs[TH_LOSS_DWEIGHT])
        add_cost(costs, name,
                 (struct cost){launches, flops,
                               dlogits + launches * x * (double)each + passes * 4 * table});
    if (node->outputs[TH_LOSS_DBIAS])
        add_cost(costs, "sum",
                 reduction_cost(matrix(l->model.classes, rows, 1, l->model.pitch), each));
}

/* Its logits are written and read. Their gradient is too, by this kernel and the next. */
static void count_teacher(const th_node *node, const struct layout *l, int64_t first,
                          struct costs *costs)
{
    const struct layer *t = &l->teacher;
    int64_t rows = th_min(l->chunk, l->rows - first);
    double logits = (double)(rows * t->pitch);
    int64_t factors = th_bytes_of(node->inputs[TH_LOSS_TEACHER_X]->type, rows * t->width) +
                      th_bytes_of(node->inputs[TH_LOSS_TEACHER_WEIGHT]->type, t->pitch * t->width);
    add_cost(costs, "output_loss: matmuls",
             (struct cost){1, 2 * logits * (double)t->width, (double)factors + 4 * logits});
    add_cost(costs, "output_loss: divergence", (struct cost){1, 0, (l->learns ? 16 : 8) * logits});
}

static void count_copy(const struct layer *layer, struct costs *costs)
{
    if (layer->copies_weight)
        add_cost(costs, "copy", (struct cost){1, 0, 4 * (double)(layer->classes * layer->width)});
}

void count_output_loss(const th_node *node, struct costs *costs)
{
    struct layout l = lay_out(node);
    count_copy(&l.model, costs);
    count_copy(&l.teacher, costs);
    if (node->inputs[TH_FUSED_CONDITION])
        count_clearing(costs, node->outputs[TH_LOSS_DWEIGHT]);
    for (int64_t first = 0; first < l.rows; first += l.chunk) {
        count_chunk(node, &l, first, costs);
        if (l.teacher.classes)
            count_teacher(node, &l, first, costs);
    }
    for (int o = 0; o < TH_MAX_OUTPUTS; o++)
        if (node->outputs[o] && node->outputs[o]->shape.rank == 0)
            add_cost(costs, "sum", reduction_cost(matrix(1, l.rows, 0, 1), 4));
    if (node->outputs[TH_LOSS_DBIAS])
        add_cost(costs, "sum",
                 reduction_cost(
                     matrix(l.model.classes, l.chunks, 1, th_round_up(l.model.classes, 4)), 4));
}
