/* Which stage runs each node of a bundle, and which slot holds each operand. */
#include "compiler.h"

#include <string.h>

struct drafter {
    const struct survey *survey;
    const th_node *const *nodes;
    const struct node_facts *facts;
    int end; /* the number of the node after the last */
    struct draft *draft;
    int32_t buffers[MAX_SLOTS];
};

static void begin(struct drafter *d, const struct survey *survey, int first, int count,
                  struct draft *draft)
{
    *d = (struct drafter){survey, survey->program->nodes + first, survey->nodes + first,
                          first + count, draft};
    memset(draft, 0, sizeof *draft); /* its padding too, which goes to disk */
    draft->chip = survey->chip;
    draft->bundle.member_count = count;
    for (int i = 0; i < LOOPS; i++)
        draft->bundle.loops[i].units = 1;
    memset(draft->bundle.members, NONE, sizeof draft->bundle.members);
}

/* The slot that sees the operand's buffer in this way. It is NONE if there are too many, or if the
 * bundle writes the buffer in other pieces. */
static int8_t slot_for(struct drafter *d, struct slot wanted, bool sampled)
{
    struct bundle *b = &d->draft->bundle;
    th_value x = slot_value(&wanted, d->nodes);
    int32_t buffer = x->buffer;
    for (int i = 0; i < b->slot_count; i++) {
        const struct slot *slot = &b->slots[i];
        if (d->buffers[i] != buffer)
            continue;
        if (slot->down == wanted.down && slot->across == wanted.across &&
            slot_start(slot_value(slot, d->nodes)) == slot_start(x) &&
            slot->width == wanted.width && d->draft->traffic[i].sampled == sampled &&
            (slot->across != NONE || b->loops[0].units == 1 || d->draft->traffic[i].writer == NONE))
            return (int8_t)i;
        if (d->draft->traffic[i].writer != NONE)
            return NONE;
    }
    if (b->slot_count == MAX_SLOTS)
        return NONE;
    wanted.element_bytes = d->survey->buffers[buffer].element_bytes;
    d->buffers[b->slot_count] = buffer;
    d->draft->traffic[b->slot_count] = (struct traffic){.writer = NONE, .sampled = sampled};
    b->slots[b->slot_count] = wanted;
    return (int8_t)b->slot_count++;
}

/* Attention has work for both engines, and is done when the TPC's part is. */
static bool assign_stage(const struct drafter *d, int m)
{
    struct draft *draft = d->draft;
    struct member *member = &draft->bundle.members[m];
    const struct node_facts *f = &d->facts[m];
    int ready = FEED;
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        if (member->slots[i] != NONE)
            ready = (int)th_max(ready, draft->traffic[member->slots[i]].writer);
    if (f->matmul_count && ready > MULTIPLY)
        return false;
    enum stage stage = f->vector_bytes == 0              ? MULTIPLY
                       : ready > FEED || f->matmul_count ? FINISH
                                                         : FEED;
    member->stage = (int8_t)stage;
    for (int i = 0; i < OPERANDS; i++) {
        if (member->slots[i] == NONE)
            continue;
        struct traffic *t = &draft->traffic[member->slots[i]];
        if (i < TH_MAX_INPUTS)
            t->readers |= 1U << member->stage | (f->matmul_count ? 1U << MULTIPLY : 0);
        else
            t->writer = (int)stage;
    }
    draft->vector_bytes[member->stage] += f->vector_bytes;
    for (int i = 0; i < f->matmul_count; i++)
        draft->matmuls[draft->matmul_count++] = f->matmuls[i];
    return true;
}

static void assign_beats(struct draft *draft)
{
    for (int stage = 0, beat = 1; stage < STAGES; stage++) {
        bool works = stage == MULTIPLY ? draft->matmul_count > 0 : draft->vector_bytes[stage] > 0;
        draft->beats[stage] = works ? beat++ : NONE;
    }
}

static void assign_home(const struct drafter *d, int i)
{
    struct slot *slot = &d->draft->bundle.slots[i];
    struct traffic *t = &d->draft->traffic[i];
    const int *beats = d->draft->beats;
    bool outlives = d->survey->program->buffers[d->buffers[i]]->space != TH_TEMPORARY ||
                    d->survey->buffers[d->buffers[i]].last_reader >= d->end;
    slot->loaded = t->writer == NONE && !t->sampled;
    slot->stored = t->writer != NONE && outlives;
    t->first_beat = t->writer == NONE ? beats[__builtin_ctz(t->readers)] - 1 : beats[t->writer];
    t->last_beat = t->first_beat + slot->stored;
    for (int stage = 0; stage < STAGES; stage++)
        if (t->readers >> stage & 1)
            t->last_beat = (int)th_max(t->last_beat, beats[stage]);
    bool fused = t->last_beat == t->first_beat && t->writer != MULTIPLY;
    slot->home = (int8_t)(t->sampled ? IN_HBM : fused ? IN_REGISTERS : IN_SRAM);
}

/* A state's new value lands on its old one, which must be loaded by then. */
static bool spares_old_state(const struct drafter *d, int stored)
{
    const th_buffer *const *buffers = d->survey->program->buffers;
    const th_buffer *fresh = buffers[d->buffers[stored]];
    const struct draft *draft = d->draft;
    for (int i = 0; fresh->space == TH_STATE && i < draft->bundle.slot_count; i++) {
        const th_buffer *old = buffers[d->buffers[i]];
        const struct slot *slot = &draft->bundle.slots[i];
        if (i != stored && old->space == TH_STATE && old->position == fresh->position &&
            (!slot->loaded || slot->width != draft->bundle.slots[stored].width ||
             draft->traffic[i].first_beat > draft->traffic[stored].first_beat + 1))
            return false;
    }
    return true;
}

static bool finish(const struct drafter *d)
{
    const struct bundle *b = &d->draft->bundle;
    assign_beats(d->draft);
    for (int i = 0; i < b->slot_count; i++)
        assign_home(d, i);
    for (int i = 0; i < b->slot_count; i++)
        if (b->slots[i].stored && !spares_old_state(d, i))
            return false;
    return true;
}

static bool add_rows_member(struct drafter *d, int8_t m, bool sliced)
{
    const th_node *node = d->nodes[m];
    struct member *member = &d->draft->bundle.members[m];
    for (int i = 0; i < OPERANDS; i++) {
        th_value x = operand_of(node, i);
        if (!x)
            continue;
        bool cut = sliced && d->facts[m].cut[i];
        struct slot slot = {1,
                            th_is_dense(x) ? th_elements(x->shape)
                                           : d->survey->buffers[x->buffer].elements,
                            .member = m,
                            .operand = (int8_t)i,
                            .down = NONE,
                            .across = cut ? 0 : NONE};
        member->axes[i][0] = (int8_t)(sliced ? d->facts[m].axes[i] : NONE);
        if ((member->slots[i] = slot_for(d, slot, samples_table(node) && i == 0)) == NONE)
            return false;
    }
    if (th_is_collective(node->op) || !assign_stage(d, m))
        return false;
    d->draft->reads_ahead = is_grouped(node) || is_convolution(node) || is_delta_rule(node);
    if (samples_table(node))
        d->draft->sampled_bytes[member->stage] +=
            (double)th_elements(node->inputs[1]->shape) * (double)th_dim(node->inputs[0], 1) *
            d->survey->buffers[node->inputs[0]->buffer].element_bytes;
    return true;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

bool draft_rows(const struct survey *survey, int first, int count, bool sliced, struct draft *draft)
{
    struct drafter d;
    int64_t units = sliced ? 0 : 1;
    for (int n = first; n < first + count; n++)
        units = common_divisor(survey->nodes[n].rows, units);
    if (sliced && units == 1)
        return false;
    begin(&d, survey, first, count, draft);
    draft->bundle.loops[0].units = units;
    for (int m = 0; m < count; m++)
        if (!add_rows_member(&d, (int8_t)m, sliced))
            return false;
    return finish(&d);
}

/* The operand is a matrix whose axes are these sides of the matmul. */
static bool add_matrix(struct drafter *d, int8_t operand, enum side first, enum side second)
{
    th_value x = operand_of(d->nodes[0], operand);
    th_tensor turned = {.shape = TH_SHAPE(th_dim(x, 1), th_dim(x, 0)),
                        .strides = {x->strides[1], x->strides[0]}};
    if (x->shape.rank != 2 || x->offset != slot_start(x) ||
        !(th_is_dense(x) || th_is_dense(&turned)))
        return false;
    const int8_t *side_loops = d->draft->matmuls[0].loops;
    int8_t loops[] = {side_loops[first], side_loops[second]};
    int outer = !th_is_dense(x);
    struct member *member = &d->draft->bundle.members[0];
    member->axes[operand][loops[0]] = 0;
    member->axes[operand][loops[1]] = 1;
    member->slots[operand] =
        slot_for(d,
                 (struct slot){th_dim(x, outer), th_dim(x, !outer), .operand = operand,
                               .down = loops[outer], .across = loops[!outer]},
                 false);
    return true;
}

bool draft_tiles(const struct survey *survey, int node, bool columns_first, struct draft *draft)
{
    enum { BIAS = 2 };
    const th_node *matmul = survey->program->nodes[node];
    bool linear = matmul->op == TH_OP_LINEAR;
    if (!linear && matmul->op != TH_OP_MATMUL)
        return false;
    struct drafter d;
    struct matmul_work work = {.loops = {NONE, (int8_t)columns_first, (int8_t)!columns_first, 2},
                               .repeats = 1};
    begin(&d, survey, node, 1, draft);
    memcpy(work.sides, d.facts->matmuls[0].sides, sizeof work.sides);
    draft->matmuls[0] = work;
    draft->bundle.tiled = true;
    for (int side = ROWS; side < SIDES; side++)
        draft->bundle.loops[work.loops[side]].units = work.sides[side];
    if (!add_matrix(&d, 0, ROWS, DEPTH) ||
        !add_matrix(&d, 1, linear ? COLUMNS : DEPTH, linear ? DEPTH : COLUMNS) ||
        !add_matrix(&d, TH_MAX_INPUTS, ROWS, COLUMNS))
        return false;
    if (matmul->inputs[BIAS]) {
        struct slot bias = {1, work.sides[COLUMNS], .operand = BIAS, .down = NONE,
                            .across = work.loops[COLUMNS]};
        draft->bundle.members[0].axes[BIAS][bias.across] = 0;
        draft->bundle.members[0].slots[BIAS] = slot_for(&d, bias, false);
    }
    assign_stage(&d, 0);
    draft->matmuls[0] = work;
    return finish(&d);
}
