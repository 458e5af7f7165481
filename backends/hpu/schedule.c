/* From a sliced bundle to its tasks. At each beat every stage takes its next slice, and waits only
 * for the tasks that wrote what it reads, or still read what it overwrites. */
#include "compiler.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = STAGES + 1, SHAPES = 1 << LOOPS };

static int64_t box_bytes(const struct bundle *b, const struct slot *slot, int64_t slice)
{
    struct box box = box_of(b, slot, slice);
    return box.rows.count * box.columns.count * slot->element_bytes;
}

static int32_t period_of(const struct bundle *b, const struct slot *slot)
{
    int64_t period = 1;
    for (int loop = LOOPS - 1; loop >= 0; period *= b->loops[loop--].count)
        if (b->loops[loop].count > 1 && (loop == slot->down || loop == slot->across))
            break;
    return (int32_t)period;
}

bool slice_draft(struct draft *draft, const int64_t each[LOOPS])
{
    struct bundle *b = &draft->bundle;
    for (int i = 0; i < LOOPS; i++)
        b->loops[i] =
            (struct loop){b->loops[i].units, each[i], th_divide_up(b->loops[i].units, each[i])};
    b->sram_bytes = b->register_bytes = 0;
    for (int i = 0; i < b->slot_count; i++) {
        struct slot *slot = &b->slots[i];
        const struct traffic *t = &draft->traffic[i];
        slot->period = period_of(b, slot);
        slot->depth =
            (int8_t)th_min(slice_count(b) / slot->period, t->last_beat - t->first_beat + 1);
        slot->bytes = slot->home == IN_HBM ? 0 : th_round_up(box_bytes(b, slot, 0), ALIGNMENT);
        int64_t *used = slot->home == IN_SRAM ? &b->sram_bytes : &b->register_bytes;
        slot->address = *used;
        *used += slot->depth * slot->bytes;
    }
    return b->sram_bytes <= draft->chip->sram_bytes;
}

static double transfer_seconds(const struct chip *chip, double bytes)
{
    return chip->dma_start + bytes / chip->hbm_rate;
}

static double multiply_seconds(const struct draft *d, int64_t slice)
{
    double seconds = 0;
    for (const struct matmul_work *p = d->matmuls; p < d->matmuls + d->matmul_count; p++) {
        int64_t sides[SIDES];
        for (int side = 0; side < SIDES; side++)
            sides[side] = range_of(&d->bundle, p->loops[side], slice, p->sides[side]).count;
        seconds += p->repeats * matmul_seconds(d->chip, sides);
    }
    return seconds;
}

/* An engine stands still while it reads or writes HBM itself, unless it reads ahead. */
static double run_seconds(const struct draft *d, int stage, int64_t slice)
{
    const struct bundle *b = &d->bundle;
    int64_t units = b->loops[0].units;
    double share = (double)range_of(b, 0, slice, units).count / (double)units;
    double stalls = share * d->sampled_bytes[stage] / d->chip->hbm_rate, touched = 0;
    for (int i = 0; i < b->slot_count; i++) {
        const struct traffic *t = &d->traffic[i];
        if (b->slots[i].home == IN_REGISTERS || t->sampled ||
            !(t->writer == stage || t->readers >> stage & 1))
            continue;
        double bytes = (double)box_bytes(b, &b->slots[i], slice);
        touched += bytes;
        stalls += b->slots[i].home == IN_HBM ? transfer_seconds(d->chip, bytes) : 0;
    }
    double working = stage == MULTIPLY ? multiply_seconds(d, slice)
                                       : later(share * d->vector_bytes[stage] / d->chip->tpc_bytes,
                                               touched / d->chip->sram_rate);
    bool overlaps = d->reads_ahead && b->member_count == 1;
    return d->chip->slice_start + (overlaps ? later(stalls, working) : stalls + working);
}

/* Slices differ only in which loops are at a short last step: a bit for each. */
static int shape_of(const struct bundle *b, int64_t slice)
{
    int shape = 0;
    for (int i = LOOPS - 1; i >= 0; slice /= b->loops[i--].count) {
        const struct loop *l = &b->loops[i];
        shape |= (l->units % l->each && slice % l->count == l->count - 1) << i;
    }
    return shape;
}

/* How many slices have the shape, and one that does. */
static int64_t count_shape(const struct bundle *b, int shape, int64_t *example)
{
    int64_t count = 1;
    *example = 0;
    for (int i = 0; i < LOOPS; i++) {
        const struct loop *l = &b->loops[i];
        count *= shape >> i & 1 ? l->units % l->each != 0 : l->units / l->each;
        *example = *example * l->count + (shape >> i & 1 ? l->count - 1 : 0);
    }
    return count;
}

static double buffer_bytes(const struct slot *slot)
{
    return (double)slot->height * (double)slot->width * slot->element_bytes;
}

static double moving_seconds(const struct draft *d, const struct slot *slot)
{
    const struct bundle *b = &d->bundle;
    int64_t moves = slice_count(b) / slot->period;
    int64_t boxes = (slot->down == NONE ? 1 : b->loops[slot->down].count) *
                    (slot->across == NONE ? 1 : b->loops[slot->across].count);
    return (double)moves * transfer_seconds(d->chip, buffer_bytes(slot) / (double)boxes);
}

/* Bounds are shaved, so that rounding cannot lift one above the time itself. */
#define SHAVED (1 - 1e-9)

double least_seconds(const struct draft *d)
{
    const struct bundle *b = &d->bundle;
    double busy[NIC] = {0}, filling = 0;
    for (int i = 0; i < b->slot_count; i++) {
        const struct slot *slot = &b->slots[i];
        if (slot->loaded || slot->stored)
            busy[DMA] += moving_seconds(d, slot);
        if (slot->loaded && d->traffic[i].first_beat == 0)
            filling += transfer_seconds(d->chip, (double)box_bytes(b, slot, 0));
        if (slot->stored && b->tiled)
            filling += transfer_seconds(d->chip, (double)box_bytes(b, slot, slice_count(b) - 1));
    }
    for (int shape = 0; shape < SHAPES; shape++) {
        int64_t example, count = count_shape(b, shape, &example);
        for (int stage = 0; count && stage < STAGES; stage++)
            if (d->beats[stage] != NONE)
                busy[engine_of(stage)] += (double)count * run_seconds(d, stage, example);
    }
    busy[d->beats[FEED] != NONE ? TPC : MME] += filling;
    return SHAVED * later(busy[DMA], later(busy[MME], busy[TPC]));
}

double least_multiplying(const struct draft *d)
{
    const struct tile *tile = &d->chip->tiles[0];
    double multiplications = 0;
    for (const struct matmul_work *p = d->matmuls; p < d->matmuls + d->matmul_count; p++)
        multiplications += p->repeats * (double)p->sides[BATCH] * (double)p->sides[ROWS] *
                           (double)p->sides[COLUMNS] * (double)p->sides[DEPTH];
    return SHAVED * multiplications / (double)(tile->rows * tile->columns) / d->chip->mme_cycles;
}

double least_seconds_unsliced(const struct draft *d)
{
    double moving = 0;
    for (const struct slot *s = d->bundle.slots; s < d->bundle.slots + d->bundle.slot_count; s++)
        moving += s->loaded || s->stored ? transfer_seconds(d->chip, buffer_bytes(s)) : 0;
    double vectors = (d->vector_bytes[FEED] + d->vector_bytes[FINISH]) / d->chip->tpc_bytes;
    return SHAVED * later(moving, d->chip->slice_start + later(least_multiplying(d), vectors));
}

/* By engine, the last tasks that used a place, counted from 1. */
struct users {
    int32_t wrote[NIC], touched[NIC];
};

struct scheduler {
    const struct draft *draft;
    struct task *tasks;
    int32_t count;
    double seconds[SHAPES][STAGES];
    int32_t multiplied[2]; /* the MME's tasks for the last even and odd slices */
    struct users users[MAX_SLOTS][MAX_DEPTH];
};

static struct task *add_task(struct scheduler *s, enum action action, int item, int64_t slice)
{
    struct task *task = memset(&s->tasks[s->count++], 0, sizeof *task);
    task->action = (int8_t)action;
    task->engine = (int8_t)(action == RUN ? engine_of(item) : DMA);
    task->item = (int8_t)item;
    task->slice = (int32_t)slice;
    return task;
}

/* The newest task reads or writes its box of the slot. */
static void use(struct scheduler *s, int slot, bool writes)
{
    struct task *task = &s->tasks[s->count - 1];
    struct users *users = &s->users[slot][turn_of(&s->draft->bundle.slots[slot], task->slice)];
    const int32_t *earlier = writes ? users->touched : users->wrote;
    for (int engine = 0; engine < NIC; engine++)
        if (engine != task->engine && earlier[engine] > task->waits[engine])
            task->waits[engine] = earlier[engine];
    users->touched[task->engine] = s->count;
    if (writes)
        users->wrote[task->engine] = s->count;
}

static void add_transfers(struct scheduler *s, enum action action, int64_t beat)
{
    const struct bundle *b = &s->draft->bundle;
    for (int i = 0; i < b->slot_count; i++) {
        const struct slot *slot = &b->slots[i];
        int64_t slice = beat - s->draft->traffic[i].first_beat - (action == STORE);
        if (!(action == LOAD ? slot->loaded : slot->stored) || slice < 0 ||
            slice >= slice_count(b) || (slice + (action == STORE)) % slot->period != 0)
            continue;
        add_task(s, action, i, slice)->seconds =
            transfer_seconds(s->draft->chip, (double)box_bytes(b, slot, slice));
        use(s, i, action == LOAD);
    }
}

static void add_run(struct scheduler *s, int stage, int64_t slice)
{
    const struct draft *d = s->draft;
    double *seconds = &s->seconds[shape_of(&d->bundle, slice)][stage];
    struct task *task = add_task(s, RUN, stage, slice);
    task->seconds = *seconds = *seconds > 0 ? *seconds : run_seconds(d, stage, slice);
    if (stage == MULTIPLY)
        s->multiplied[slice % 2] = s->count;
    if (stage == FINISH) /* attention's scores pass between them in no slot */
        task->waits[MME] = s->multiplied[slice % 2];
    for (int i = 0; i < d->bundle.slot_count; i++)
        if (d->traffic[i].writer == stage || d->traffic[i].readers >> stage & 1)
            use(s, i, d->traffic[i].writer == stage);
}

static bool make_room(struct schedule *schedule, const struct bundle *b)
{
    size_t most = (size_t)(slice_count(b) * STAGES);
    for (const struct slot *slot = b->slots; slot < b->slots + b->slot_count; slot++)
        most += (size_t)(slice_count(b) / slot->period);
    if (most <= schedule->capacity)
        return true;
    free(schedule->tasks);
    free(schedule->ends);
    schedule->tasks = malloc(most * sizeof *schedule->tasks);
    schedule->ends = malloc(most * sizeof *schedule->ends);
    schedule->capacity = schedule->tasks && schedule->ends ? most : 0;
    return schedule->capacity > 0;
}

bool schedule_draft(struct draft *draft, struct schedule *schedule)
{
    struct bundle *b = &draft->bundle;
    if (!make_room(schedule, b))
        return false;
    struct scheduler s = {draft, schedule->tasks};
    for (int64_t beat = 0, slices = slice_count(b); beat <= slices + STAGES; beat++) {
        add_transfers(&s, LOAD, beat);
        for (int stage = 0; stage < STAGES; stage++) {
            int64_t slice = beat - draft->beats[stage];
            if (draft->beats[stage] != NONE && slice >= 0 && slice < slices)
                add_run(&s, stage, slice);
        }
        add_transfers(&s, STORE, beat);
    }
    struct clock clock = time_tasks(schedule->tasks, b->task_count = s.count, schedule->ends);
    b->seconds = clock_end(&clock);
    memcpy(b->busy, clock.busy, sizeof b->busy);
    return true;
}
