/* A recipe is a program as the card runs it. It holds no pointer into the program, so it can be
 * kept on disk.
 *
 * It is a list of steps, each a collective or a bundle. A bundle is a run of nodes that are cut
 * into the same slices, which go through SRAM in a pipeline:
 *
 *     DMA loads -> TPC feeds -> MME multiplies -> TPC finishes -> DMA stores
 *
 * Steps with the same nodes, as those of repeated layers have, share one bundle. */
#ifndef BACKENDS_HPU_RECIPE_H
#define BACKENDS_HPU_RECIPE_H

#include "../common/sim/clock.h"
#include "../common/sim/division.h"
#include "../common/sim/kinds.h"
#include "chip.h"

#include <trainhost/program.h>

enum engine { DMA, MME, TPC, NIC, ENGINES };
enum stage { FEED, MULTIPLY, FINISH, STAGES };
enum { MAX_MEMBERS = 24, MAX_SLOTS = 96, LOOPS = 3, NONE = -1, ALIGNMENT = 128 };

/* Slices come from nested loops, the last innermost. Each takes `each` of its units at a time. */
struct loop {
    int64_t units, each, count;
};

/* Registers hold what stays within one fused chain of the TPC. What lies in HBM is used there. */
enum home { IN_SRAM, IN_REGISTERS, IN_HBM };

/* Where a bundle holds a buffer. It sees that as a matrix, of which each slice needs a box. Boxes
 * take turns in `depth` places, so that one can arrive while another is in use. */
struct slot {
    int64_t height, width;
    int64_t address, bytes; /* of the first place, and of each */
    int32_t period;         /* the slices in a row with one box; a result is their sum */
    int8_t member, operand; /* that name the buffer */
    int8_t down, across;    /* the loops that cut the matrix, or NONE */
    int8_t home, depth, element_bytes;
    bool loaded, stored;
};

/* A node of a bundle. */
struct member {
    int8_t stage;
    int8_t slots[OPERANDS];
    int8_t axes[OPERANDS][LOOPS]; /* that each loop cuts, or NONE */
};

enum action { LOAD, RUN, STORE };

/* An engine does its tasks in order. */
struct task {
    double seconds;
    int32_t slice;
    int32_t waits[NIC]; /* by engine: the task that must have ended, counted from 1; or 0 */
    int8_t action, engine;
    int8_t item; /* a slot, or the stage to run */
};

struct bundle {
    struct loop loops[LOOPS];
    bool tiled; /* one matmul, cut along all its sides; else nodes are cut by their divisions */
    int32_t member_count, slot_count, first_task, task_count;
    int64_t sram_bytes, register_bytes;
    double seconds, busy[NIC];
    struct member members[MAX_MEMBERS];
    struct slot slots[MAX_SLOTS];
};

struct step {
    int32_t node;   /* its first */
    int32_t bundle; /* NONE for a collective */
    int32_t awaits; /* how many of the collectives must have ended before it */
};

/* A temporary's, in the arena. It has no bytes if it never leaves the chip. */
struct place {
    int64_t address, bytes;
};

struct recipe_sizes {
    int64_t steps, bundles, tasks, places;
    int64_t arena_bytes;
    int64_t gradient_bytes; /* of the arena, when it is fullest */
};

struct recipe {
    struct recipe_sizes sizes;
    struct step *steps;
    struct bundle *bundles;
    struct task *tasks;
    struct place *places; /* by buffer */
};

/* ---- recipe.c: reading one */

static inline enum engine engine_of(int stage)
{
    return stage == MULTIPLY ? MME : TPC;
}

static inline int64_t slice_count(const struct bundle *b)
{
    return b->loops[0].count * b->loops[1].count * b->loops[2].count;
}

/* Which of the slot's places has the slice's box. */
static inline int turn_of(const struct slot *slot, int64_t slice)
{
    return (int)(slice / slot->period % slot->depth);
}

struct range {
    int64_t first, count;
};

struct box {
    struct range rows, columns;
};

/* A slice's part of `length`, which the loop cuts; all of it for NONE. */
struct range range_of(const struct bundle *b, int loop, int64_t slice, int64_t length);
struct box box_of(const struct bundle *b, const struct slot *slot, int64_t slice);

/* `nodes` start with the bundle's first. */
th_value slot_value(const struct slot *slot, const th_node *const *nodes);

/* The element of x's buffer at which its slot starts. The slot of a dense slice holds only that
 * slice; any other holds the whole buffer. */
static inline int64_t slot_start(th_value x)
{
    return th_is_dense(x) ? x->offset : 0;
}

/* Runs the tasks on a clock of their own. `ends` gets when each ends. */
struct clock time_tasks(const struct task *tasks, int count, double *ends);

/* One block in the arena, or null; and back again, false if it is not one. */
void *recipe_pack(const struct recipe *recipe, th_arena *arena, size_t *bytes);
bool recipe_unpack(void *block, size_t bytes, struct recipe *recipe);

/* ---- compile.c. `rows` are the micro-batch's, or 0. The recipe lives in the arena. */

th_status recipe_compile(const struct chip *chip, const th_program *program, int64_t rows,
                         th_arena *arena, struct recipe *recipe, th_error *error);

/* ---- verify.c */

/* Fails unless all is written before it is read, nothing live is overwritten or overlaps, and all
 * lies within its memory. */
th_status recipe_verify(const struct chip *chip, const th_program *program,
                        const struct recipe *recipe, th_error *error);

#endif
