/* The compiler's passes. Each choice is the fastest that fits, of a set that no figure of the
 * chip's memories changes. So a chip with less of anything is never faster. */
#ifndef BACKENDS_HPU_COMPILER_H
#define BACKENDS_HPU_COMPILER_H

#include "recipe.h"

/* ---- survey.c: what is known of each node and buffer */

/* `repeats` matmuls of one shape. */
struct matmul_work {
    int64_t sides[SIDES];
    int8_t loops[SIDES]; /* that cut them, or NONE */
    int repeats;
};

struct node_facts {
    int64_t rows;          /* of its division */
    int8_t axes[OPERANDS]; /* the same */
    bool cut[OPERANDS];    /* a slice needs only its part of the buffer */
    double vector_bytes;   /* instructions for the TPC, times the bytes that each works on */
    struct matmul_work matmuls[2];
    int matmul_count;
    uint64_t hash; /* nodes in a row with the same hashes compile alike */
};

struct buffer_facts {
    int writer, last_reader; /* or NONE */
    int8_t element_bytes;    /* on the card */
    bool gradient;           /* of a weight */
    int64_t elements;
};

struct survey {
    const struct chip *chip;
    const th_program *program;
    struct node_facts *nodes;
    struct buffer_facts *buffers;
};

/* It reads only some rows of its first input: one for each of its ids. */
static inline bool samples_table(const th_node *node)
{
    return node->op == TH_OP_GATHER || node->op == TH_OP_GATHER_SUM;
}

/* False if memory has run out. */
bool survey_program(struct survey *survey, int64_t rows, th_arena *arena);

/* ---- bundle.c: a run of nodes as a bundle, not yet sliced */

/* In the pipeline, a slice reaches each stage so many beats after its first load. */
struct traffic {
    unsigned readers; /* a bit for each stage */
    int writer;       /* a stage, or NONE */
    int first_beat, last_beat;
    bool sampled; /* a table, of which only some rows are read */
};

struct draft {
    const struct chip *chip;
    struct bundle bundle;
    struct traffic traffic[MAX_SLOTS];
    int beats[STAGES]; /* NONE for a stage with no work */
    double vector_bytes[STAGES], sampled_bytes[STAGES];
    struct matmul_work matmuls[2 * MAX_MEMBERS];
    int matmul_count;
    /* Its node goes through experts or tokens in order, and fetches the next from HBM as it works.
     */
    bool reads_ahead;
};

/* False if the nodes cannot be one bundle. With `sliced`, false too if they cannot be cut alike. */
bool draft_rows(const struct survey *survey, int first, int count, bool sliced,
                struct draft *draft);
/* For a matmul of two plain matrices, with its columns or else its rows as the outer loop. */
bool draft_tiles(const struct survey *survey, int node, bool columns_first, struct draft *draft);

/* ---- schedule.c */

/* Sets the loops' steps, and lays out the slots. Returns whether they fit in SRAM. */
bool slice_draft(struct draft *draft, const int64_t each[LOOPS]);

/* What no order of the tasks can beat: for these slices, and for any. */
double least_seconds(const struct draft *draft);
double least_seconds_unsliced(const struct draft *draft);
/* The matmuls alone, with every multiplier at work. */
double least_multiplying(const struct draft *draft);

struct schedule {
    struct task *tasks;
    double *ends;
    size_t capacity;
};

/* Lists the bundle's tasks, and sets its times. False if memory has run out. */
bool schedule_draft(struct draft *draft, struct schedule *schedule);

/* ---- slice.c */

/* The fastest bundle of these nodes. Its seconds are infinite if there is none. The schedule is
 * room to work in. */
th_status best_bundle(const struct survey *survey, int first, int count, struct schedule *schedule,
                      struct draft *best, th_error *error);

/* ---- place.c */

/* Gives the recipe its places in HBM, and its steps their waits for collectives. */
th_status place_buffers(const struct survey *survey, th_arena *arena, struct recipe *recipe,
                        th_error *error);

#endif
