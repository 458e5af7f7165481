/* Precision, work and likeness of a program's nodes. */
#include "compiler.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Under mixed precision the card holds activations as bf16. State, gradients of weights, and all
 * that the update computes stay fp32. */
static void survey_buffers(const struct survey *s)
{
    const th_program *p = s->program;
    for (int b = 0; b < p->buffer_count; b++)
        s->buffers[b] = (struct buffer_facts){NONE, NONE};
    for (int n = 0; n < p->node_count; n++) {
        bool updates = p->nodes[n]->phase == TH_UPDATE || th_is_collective(p->nodes[n]->op);
        for (int i = 0; i < OPERANDS; i++) {
            th_value x = operand_of(p->nodes[n], i);
            if (!x)
                continue;
            struct buffer_facts *b = &s->buffers[x->buffer];
            bool narrow = s->chip->mixed_precision && x->type == TH_F32 && !updates &&
                          b->element_bytes != 4 && p->buffers[x->buffer]->space == TH_TEMPORARY;
            b->element_bytes = (int8_t)(narrow ? 2 : th_type_bytes(x->type));
            b->elements = p->buffers[x->buffer]->bytes / th_type_bytes(x->type);
            *(i < TH_MAX_INPUTS ? &b->last_reader : &b->writer) = n;
            b->gradient |= updates && b->writer >= 0 && p->nodes[b->writer]->phase == TH_BACKWARD;
        }
    }
}

static void survey_matmul(const th_node *node, struct node_facts *f)
{
    th_value x = node->inputs[0], y = node->outputs[0];
    int from_end = f->axes[0] - x->shape.rank;
    enum side cut = from_end == -1 ? DEPTH : from_end == -2 ? ROWS : BATCH;
    f->matmuls[0] = (struct matmul_work){{th_elements(y->shape) / th_dim(y, -2) / th_dim(y, -1),
                                          th_dim(y, -2), th_dim(y, -1), th_dim(x, -1)},
                                         {NONE, NONE, NONE, NONE},
                                         1};
    f->matmuls[0].loops[cut] = f->rows > 1 ? 0 : NONE;
    f->matmul_count = 1;
}

/* Every score is computed, masked or not. Packed rows are taken to be of equal length. The gradient
 * computes the scores again, and then four matmuls. Returns the number of scores. */
static double survey_attention(const th_node *node, int64_t packed_rows, struct node_facts *f)
{
    th_value query = node->inputs[TH_ATTENTION_QUERY];
    int64_t rows = node->flags & TH_ATTENTION_PACKED ? th_max(1, packed_rows) : 1;
    int64_t heads = th_dim(query, 0) * th_dim(query, 2) * rows, size = th_dim(query, 3);
    int64_t queries = th_divide_up(th_dim(query, 1), rows);
    int64_t keys = th_divide_up(th_dim(node->inputs[TH_ATTENTION_KEY], 1), rows);
    bool forward = node->op == TH_OP_ATTENTION;
    int8_t loop = f->rows > 1 ? 0 : NONE;
    f->matmuls[0] = (struct matmul_work){
        {heads, queries, keys, size}, {loop, NONE, NONE, NONE}, forward ? 1 : 2};
    f->matmuls[1] = (struct matmul_work){
        {heads, queries, size, keys}, {loop, NONE, NONE, NONE}, forward ? 1 : 3};
    f->matmul_count = 2;
    return (double)heads * (double)queries * (double)keys;
}

/* The groups are taken to be of one size. */
static void survey_grouped(const th_node *node, struct node_facts *f)
{
    th_value x = node->inputs[0];
    int64_t groups = th_min(th_dim(node->inputs[2], 0), th_dim(x, 0));
    int64_t each = th_divide_up(th_dim(x, 0), groups), width = th_dim(x, 1);
    bool sums_rows = node->op == TH_OP_GROUPED_LINEAR_GRADIENT;
    f->matmuls[0] = (struct matmul_work){
        {groups, sums_rows ? width : each, th_dim(node->outputs[0], -1), sums_rows ? each : width},
        {NONE, NONE, NONE, NONE},
        1};
    f->matmul_count = 1;
}

/* In chunks, each with three matmuls with the state and four between its tokens. The gradient
 * computes those again, and then two for each. Returns the elements of its scores and states. */
static double survey_delta_rule(const th_node *node, struct node_facts *f)
{
    enum { CHUNK = 64 };
    th_value value = node->inputs[TH_DELTA_VALUE];
    int64_t chunks = th_dim(value, 0) * th_dim(value, 2) * th_divide_up(th_dim(value, 1), CHUNK);
    int64_t key_size = th_dim(node->inputs[TH_DELTA_KEY], 3);
    int passes = node->op == TH_OP_DELTA_RULE ? 1 : 3;
    int8_t loop = f->rows > 1 ? 0 : NONE;
    f->matmuls[0] = (struct matmul_work){
        {chunks, CHUNK, th_dim(value, 3), key_size}, {loop, NONE, NONE, NONE}, 3 * passes};
    f->matmuls[1] = (struct matmul_work){
        {chunks, CHUNK, CHUNK, key_size}, {loop, NONE, NONE, NONE}, 4 * passes};
    f->matmul_count = 2;
    return (double)chunks * (double)(CHUNK * CHUNK + key_size * th_dim(value, 3));
}

static void survey_work(const struct survey *s, const th_node *node, int64_t rows,
                        struct node_facts *f)
{
    if (node->op == TH_OP_MATMUL || node->op == TH_OP_LINEAR) {
        survey_matmul(node, f);
        return;
    }
    if (is_grouped(node)) {
        survey_grouped(node, f);
        return;
    }
    bool picks = samples_table(node) || node->op == TH_OP_RANDOM;
    th_value x = picks ? node->outputs[0] : node->inputs[0];
    double elements = is_attention(node)    ? survey_attention(node, rows, f)
                      : is_delta_rule(node) ? survey_delta_rule(node, f)
                                            : (double)th_elements(x->shape);
    f->vector_bytes = vector_instructions(node) * elements * s->buffers[x->buffer].element_bytes;
}

/* Where a buffer, or a state under any of its buffers, was last an operand. */
struct sighting {
    int node, operand, buffer;
};

static int64_t distance(int from, int to)
{
    return from == NONE ? MAX_MEMBERS : to == NONE ? NONE : th_min(to - from, MAX_MEMBERS);
}

/* Buffers count by where else they appear nearby, never by their numbers. */
static uint64_t hash_node(const struct survey *s, int n, struct sighting *sightings)
{
    const th_node *node = s->program->nodes[n];
    uint64_t hash = XXH3_64bits((uint32_t[]){node->op, node->flags}, 2 * sizeof(uint32_t));
    for (int i = 0; i < OPERANDS; i++) {
        th_value x = operand_of(node, i);
        if (!x)
            continue;
        const th_buffer *buffer = s->program->buffers[x->buffer];
        const struct buffer_facts *b = &s->buffers[x->buffer];
        bool is_state = buffer->space == TH_STATE;
        struct sighting *seen =
            &sightings[is_state ? s->program->buffer_count + buffer->position : x->buffer];
        int64_t back = distance(seen->node - 1, n);
        int64_t facts[] = {i,
                           x->type,
                           x->offset,
                           buffer->space,
                           b->elements,
                           b->element_bytes,
                           back,
                           back < MAX_MEMBERS ? 2 * seen->operand + (seen->buffer == x->buffer) : 0,
                           i < TH_MAX_INPUTS ? 0 : distance(n, b->last_reader)};
        size_t axes = (size_t)x->shape.rank * sizeof(int64_t);
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
        hash = XXH3_64bits_withSeed(x->shape.dims, axes, hash);
        hash = XXH3_64bits_withSeed(x->strides, axes, hash);
        *seen = (struct sighting){n + 1, i, x->buffer};
    }
    return hash;
}

static bool is_cut(const struct division *d, int operand)
{
    return d->axes[operand] != WHOLE && d->all.operands[operand].strides[d->axes[operand]] != 0;
}

/* The slot of a strided operand holds all of its buffer, which the rows must then cover. */
static bool rows_fill_buffers(const struct survey *s, const struct division *d)
{
    for (int i = 0; i < OPERANDS; i++) {
        th_value x = &d->all.operands[i];
        if (is_cut(d, i) && !th_is_dense(x) &&
            x->strides[d->axes[i]] * d->rows != s->buffers[x->buffer].elements)
            return false;
    }
    return true;
}

bool survey_program(struct survey *s, int64_t rows, th_arena *arena)
{
    const th_program *p = s->program;
    int64_t states = 0;
    for (int b = 0; b < p->buffer_count; b++)
        if (p->buffers[b]->space == TH_STATE)
            states = th_max(states, p->buffers[b]->position + 1);
    struct sighting *sightings =
        th_arena_alloc(arena, (size_t)(p->buffer_count + states) * sizeof *sightings);
    s->nodes = th_arena_alloc(arena, (size_t)p->node_count * sizeof *s->nodes);
    s->buffers = th_arena_alloc(arena, (size_t)p->buffer_count * sizeof *s->buffers);
    if (arena->failed)
        return false;
    survey_buffers(s);
    for (int n = 0; n < p->node_count; n++) {
        struct node_facts *f = &s->nodes[n];
        struct division d = divide_node(p->nodes[n]);
        bool divides = rows_fill_buffers(s, &d);
        f->rows = divides ? d.rows : 1;
        for (int i = 0; i < OPERANDS; i++) {
            f->axes[i] = (int8_t)(divides ? d.axes[i] : WHOLE);
            f->cut[i] = divides && is_cut(&d, i);
        }
        survey_work(s, p->nodes[n], rows, f);
        f->hash = hash_node(s, n, sightings);
    }
    return true;
}
