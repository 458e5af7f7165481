/* Checking a recipe by playing it through without numbers. It shares nothing with the passes that
 * made it: what a task reads and writes is taken from the nodes. */
#include "recipe.h"

#include "../common/sim/extents.h"

#include <string.h>

static th_status fault(th_error *error, const th_node *node, const char *what)
{
    return th_fail(error, TH_FAILED,
                   "the hpu compiler made a faulty recipe at the %s of %s: %s; please report this",
                   th_op_name(node->op), node->scope, what);
}

/* ---- Within a bundle */

/* What a place holds. Tasks count from 1. */
struct content {
    int64_t box; /* by its first slice, plus 1 */
    int64_t terms;
    int32_t writer, readers[NIC];
};

struct player {
    const struct bundle *bundle;
    const th_program *program;
    const th_node *const *nodes;
    const struct task *tasks;
    int32_t (*after)[NIC]; /* by task and engine: the last task sure to have ended before it */
    int32_t now;
    struct content places[MAX_SLOTS][STAGES + 1];
    int64_t stored[MAX_SLOTS]; /* the slices whose results are in HBM */
    int64_t ran[STAGES];
};

static bool has_ended(const struct player *p, int32_t task)
{
    return task == 0 || task == p->now + 1 || p->after[p->now][p->tasks[task - 1].engine] >= task;
}

static bool find_order(struct player *p, int32_t last[NIC])
{
    const struct task *task = &p->tasks[p->now];
    for (int engine = 0; engine < NIC; engine++) {
        int32_t before = engine == task->engine ? last[engine] : task->waits[engine];
        if (before > p->now || (before && p->tasks[before - 1].engine != engine))
            return false;
        int32_t *after = p->after[p->now];
        for (int other = 0; before && other < NIC; other++)
            after[other] = (int32_t)th_max(after[other], p->after[before - 1][other]);
        after[engine] = (int32_t)th_max(after[engine], before);
    }
    last[task->engine] = p->now + 1;
    return true;
}

/* Each returns the fault, or null. */

static const char *read_slot(struct player *p, int i)
{
    const struct slot *slot = &p->bundle->slots[i];
    const struct task *task = &p->tasks[p->now];
    struct content *c = &p->places[i][turn_of(slot, task->slice)];
    if (slot->home == IN_HBM)
        return NULL;
    if (c->box != task->slice / slot->period * slot->period + 1 || c->terms != slot->period ||
        !has_ended(p, c->writer))
        return "a slice is read before it is written";
    c->readers[task->engine] = p->now + 1;
    return NULL;
}

static const char *write_slot(struct player *p, int i, int64_t terms)
{
    const struct slot *slot = &p->bundle->slots[i];
    int64_t slice = p->tasks[p->now].slice, box = slice / slot->period * slot->period + 1;
    struct content *c = &p->places[i][turn_of(slot, slice)];
    bool free = has_ended(p, c->writer);
    for (int engine = 0; engine < NIC; engine++)
        free &= has_ended(p, c->readers[engine]);
    *c = (struct content){box, terms + (c->box == box ? c->terms : 0), p->now + 1};
    return free ? NULL : "a slice is overwritten while it is in use";
}

static const char *load(struct player *p, int i)
{
    const struct bundle *b = p->bundle;
    const th_buffer *old = p->program->buffers[slot_value(&b->slots[i], p->nodes)->buffer];
    for (int other = 0; old->space == TH_STATE && other < b->slot_count; other++) {
        const th_buffer *fresh =
            p->program->buffers[slot_value(&b->slots[other], p->nodes)->buffer];
        if (p->stored[other] > p->tasks[p->now].slice && fresh->space == TH_STATE &&
            fresh->position == old->position)
            return "a state is loaded after its new value is stored";
    }
    return write_slot(p, i, b->slots[i].period);
}

static const char *store(struct player *p, int i)
{
    p->stored[i] += p->bundle->slots[i].period;
    return p->stored[i] == p->tasks[p->now].slice + 1 ? read_slot(p, i) : "a slice is not stored";
}

/* The MME reads the operands of attention and of the delta rule too. */
static const char *run(struct player *p, int stage)
{
    const char *found = p->ran[stage]++ == p->tasks[p->now].slice ? NULL : "a slice is skipped";
    for (int m = 0; m < p->bundle->member_count; m++) {
        const struct member *member = &p->bundle->members[m];
        bool helps = stage == MULTIPLY && (is_attention(p->nodes[m]) || is_delta_rule(p->nodes[m]));
        int operands = member->stage == stage ? OPERANDS : helps ? TH_MAX_INPUTS : 0;
        for (int i = 0; i < operands && !found; i++)
            if (member->slots[i] != NONE)
                found = i < TH_MAX_INPUTS ? read_slot(p, member->slots[i])
                                          : write_slot(p, member->slots[i], 1);
    }
    return found;
}

static const char *play(struct player *p)
{
    const struct bundle *b = p->bundle;
    int32_t last[NIC] = {0};
    const char *found = NULL;
    for (; p->now < b->task_count && !found; p->now++) {
        const struct task *task = &p->tasks[p->now];
        found = !find_order(p, last)    ? "a task waits for a later one"
                : task->action == LOAD  ? load(p, task->item)
                : task->action == STORE ? store(p, task->item)
                                        : run(p, task->item);
    }
    for (int m = 0; m < b->member_count && !found; m++)
        found = p->ran[b->members[m].stage] == slice_count(b) ? NULL : "a slice is skipped";
    for (int i = 0; i < b->slot_count && !found; i++)
        found =
            !b->slots[i].stored || p->stored[i] == slice_count(b) ? NULL : "a slice is not stored";
    return found;
}

static const char *check_slots(const struct chip *chip, const struct bundle *b)
{
    for (const struct slot *s = b->slots; s < b->slots + b->slot_count; s++) {
        struct box box = box_of(b, s, 0);
        int64_t end = s->address + s->depth * s->bytes;
        int64_t size =
            s->home == IN_SRAM ? th_min(b->sram_bytes, chip->sram_bytes) : b->register_bytes;
        if (s->home == IN_HBM)
            continue;
        if (s->address < 0 || end > size ||
            box.rows.count * box.columns.count * s->element_bytes > s->bytes)
            return "a slot reaches past its memory";
        for (const struct slot *t = b->slots; t < s; t++)
            if (t->home == s->home && t->address < end &&
                s->address < t->address + t->depth * t->bytes)
                return "two slots overlap";
    }
    return NULL;
}

/* ---- From step to step */

/* A buffer's time in HBM, in steps counted from 1. */
struct life {
    int first, last;
    int sent;     /* the collective that writes it, counted from 1 */
    bool written; /* by some node */
};

struct walker {
    const th_program *program;
    const struct recipe *recipe;
    struct life *lives;
    int *listed, listed_count; /* temporaries, by their first step */
    struct extent *extents;    /* room for theirs */
};

static const char *touch(struct walker *w, int step, int32_t buffer, bool writes)
{
    struct life *life = &w->lives[buffer];
    const struct place *place = &w->recipe->places[buffer];
    if (writes && w->program->buffers[buffer]->space == TH_TEMPORARY) {
        if (place->bytes <= 0 || place->address < 0 ||
            place->address + place->bytes > w->recipe->sizes.arena_bytes)
            return "a buffer reaches past its memory";
        w->listed[w->listed_count++] = buffer;
    }
    life->first = writes ? step + 1 : life->first;
    life->last = (int)th_max(life->last, step + 1);
    bool there = !life->written || (life->first && w->recipe->steps[step].awaits >= life->sent);
    return there ? NULL : "a buffer is read before it is written";
}

static const char *walk_bundle(struct walker *w, int step)
{
    const struct bundle *b = &w->recipe->bundles[w->recipe->steps[step].bundle];
    const th_node *const *nodes = w->program->nodes + w->recipe->steps[step].node;
    const char *found = NULL;
    for (int m = 0; m < b->member_count; m++) {
        for (int i = 0; i < OPERANDS && !found; i++) {
            th_value x = operand_of(nodes[m], i);
            const struct slot *s =
                x && b->members[m].slots[i] != NONE ? &b->slots[b->members[m].slots[i]] : NULL;
            if (x && (!s || slot_value(s, nodes)->buffer != x->buffer))
                found = "an operand is in another's slot";
            else if (x && (s->home == IN_HBM || (i < TH_MAX_INPUTS ? s->loaded : s->stored)))
                found = touch(w, step, x->buffer, i >= TH_MAX_INPUTS);
        }
    }
    return found;
}

/* One that cannot work in place keeps its input until it is awaited. */
static const char *walk_collective(struct walker *w, int step, int sent)
{
    const th_node *node = w->program->nodes[w->recipe->steps[step].node];
    const char *found = touch(w, step, node->inputs[0]->buffer, false);
    found = found ? found : touch(w, step, node->outputs[0]->buffer, true);
    w->lives[node->outputs[0]->buffer].sent = sent;
    int end = step + 1;
    while (end < w->recipe->sizes.steps && w->recipe->steps[end].awaits < sent)
        end++;
    if (!th_describe_op(node->op)->overwrites[0])
        w->lives[node->inputs[0]->buffer].last = end;
    return found;
}

/* A collective that works in place ends its input's life a step early. */
static void hand_over(const struct walker *w, int32_t to)
{
    const struct step *step = &w->recipe->steps[w->lives[to].first - 1];
    const th_node *node = w->program->nodes[step->node];
    if (step->bundle != NONE)
        return;
    int32_t from = node->inputs[0]->buffer;
    if (w->lives[from].last == w->lives[to].first && th_can_reuse(node, 0, from) &&
        w->recipe->places[from].address == w->recipe->places[to].address)
        w->lives[from].last--;
}

static th_status check_overlaps(const struct walker *w, th_error *error)
{
    for (int i = 0; i < w->listed_count; i++)
        hand_over(w, w->listed[i]);
    for (int i = 0; i < w->listed_count; i++) {
        struct place place = w->recipe->places[w->listed[i]];
        struct life life = w->lives[w->listed[i]];
        w->extents[i] = (struct extent){place.address, place.bytes, life.first, life.last};
    }
    int found;
    TH_TRY(extents_find_overlap(w->extents, w->listed_count, &found, error));
    if (found < 0)
        return TH_OK;
    const struct step *step = &w->recipe->steps[w->extents[found].first - 1];
    return fault(error, w->program->nodes[step->node], "two live buffers overlap");
}

static th_status verify_steps(struct walker *w, th_error *error)
{
    const th_program *p = w->program;
    const struct recipe *r = w->recipe;
    for (int n = 0; n < p->node_count; n++)
        for (int i = 0; i < TH_MAX_OUTPUTS; i++)
            if (p->nodes[n]->outputs[i])
                w->lives[p->nodes[n]->outputs[i]->buffer].written = true;
    int next = 0;
    for (int i = 0, sent = 0; i < r->sizes.steps; i++) {
        const struct step *step = &r->steps[i];
        const char *found = step->node != next     ? "a node is skipped"
                            : step->bundle == NONE ? walk_collective(w, i, ++sent)
                                                   : walk_bundle(w, i);
        if (found)
            return fault(error, p->nodes[next], found);
        next += step->bundle == NONE ? 1 : r->bundles[step->bundle].member_count;
    }
    for (int b = 0; b < p->buffer_count; b++)
        if (next != p->node_count ||
            (w->lives[b].written && !w->lives[b].first && p->buffers[b]->space != TH_TEMPORARY))
            return fault(error, p->nodes[p->node_count - 1], "a result is never stored");
    return check_overlaps(w, error);
}

/* Bundles are numbered in the order of their first steps. */
static th_status verify_bundles(const struct chip *chip, const th_program *program,
                                const struct recipe *r, th_error *error)
{
    for (int i = 0, next = 0; i < r->sizes.steps; i++) {
        if (r->steps[i].bundle < next)
            continue;
        const struct bundle *b = &r->bundles[next++];
        th_arena arena = {0};
        struct player p = {b, program, program->nodes + r->steps[i].node, r->tasks + b->first_task,
                           th_arena_alloc(&arena, (size_t)b->task_count * sizeof *p.after)};
        if (!p.after)
            return th_out_of_memory(error);
        const char *found = check_slots(chip, b);
        found = found ? found : play(&p);
        th_arena_free(&arena);
        if (found)
            return fault(error, p.nodes[0], found);
    }
    return TH_OK;
}

th_status recipe_verify(const struct chip *chip, const th_program *program,
                        const struct recipe *recipe, th_error *error)
{
    th_arena arena = {0};
    size_t buffers = (size_t)program->buffer_count;
    struct walker w = {program, recipe, th_arena_alloc(&arena, buffers * sizeof *w.lives),
                       th_arena_alloc(&arena, buffers * sizeof *w.listed),
                       .extents = th_arena_alloc(&arena, buffers * sizeof *w.extents)};
    th_status status = arena.failed ? th_out_of_memory(error) : verify_steps(&w, error);
    th_arena_free(&arena);
    return status == TH_OK ? verify_bundles(chip, program, recipe, error) : status;
}
