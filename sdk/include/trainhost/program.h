/* What a backend is given: a job of programs over one state. All of it is read-only. */
#ifndef TRAINHOST_PROGRAM_H
#define TRAINHOST_PROGRAM_H

#include <trainhost/initializer.h>
#include <trainhost/ops.h>

/* Every buffer in the input, output and constant blocks starts at a multiple of this. */
#define TH_BLOCK_ALIGNMENT 256

typedef enum th_state_kind {
    TH_STATE_WEIGHT,
    TH_STATE_OPTIMIZER,
    TH_STATE_SCRATCH, /* never saved: summed gradients, a key-value cache */
    TH_STATE_FROZEN   /* a weight that no program assigns */
} th_state_kind;

/* A way to divide a job's processes into equal groups, each of `count` ranks that are `stride`
 * apart. Among 6 processes, {2, 1} means 0 1, 2 3 and 4 5, and {3, 2} means 0 2 4 and 1 3 5. Rank r
 * is member r / stride % count of its group. All zeros means one group of all the processes. */
typedef struct th_subgroup {
    int32_t count, stride;
} th_subgroup;

/* A flag of every collective: it runs within each group of th_subgroup_of, not among all processes.
 */
enum { TH_IN_SUBGROUP = 1 << 0 };

static inline th_subgroup th_subgroup_of(const th_node *collective)
{
    th_subgroup given = {(int32_t)collective->numbers[1], (int32_t)collective->numbers[2]};
    th_subgroup all = {0, 0};
    return collective->flags & TH_IN_SUBGROUP ? given : all;
}

typedef enum th_partition_kind {
    TH_REPLICATED, /* every process has the whole tensor */
    TH_SPLIT,      /* each member of the group has one shard */
    TH_OWNED       /* one member has the whole tensor, and the others' jobs lack the state */
} th_partition_kind;

/* How the processes of a job divide a state among them. Checkpoints hold the whole tensor, whatever
 * its partition. A backend only sees this process's part, and need not read this. */
typedef struct th_partition {
    th_partition_kind kind;
    th_subgroup group;
    int owner; /* TH_OWNED: the member that has it */
    /* TH_SPLIT: the shape of the whole tensor. Its `axis_count` axes from `axis` on are flattened
     * into one, which is cut into equal shards, in the order of the members. If it does not divide
     * evenly, the last shards are padded with zeros. If all axes of a matrix are flattened, a shard
     * is rounded up to whole quantised blocks. */
    th_shape whole;
    int axis, axis_count;
    TH_RESERVED(4); /* room for a second split, as sharding within tensor parallelism needs */
} th_partition;

/* A dense, row-major tensor that outlives a step. Its shape and size are this process's part. */
typedef struct th_state {
    const char *name;
    th_state_kind kind;
    th_type type;
    th_shape shape;
    int64_t bytes;
    th_initializer initializer;
    bool decays; /* weight decay applies */
    th_partition partition;
    TH_RESERVED(4);
} th_state;

typedef enum th_space { TH_TEMPORARY, TH_INPUT, TH_OUTPUT, TH_CONSTANT, TH_STATE } th_space;

/* At most one node writes a buffer. A TH_STATE buffer that a node writes is the state's new value.
 * No later node reads the old one, so both can be the same memory. */
typedef struct th_buffer {
    th_space space;
    int64_t bytes;
    int64_t position; /* the offset in its block, or the number of the state */
    TH_RESERVED(2);
} th_buffer;

typedef enum th_role {
    TH_ROLE_PLAIN,
    /* Inputs that come from the data, with a leading axis of rows. */
    TH_ROLE_FEATURES,
    TH_ROLE_IDS,
    TH_ROLE_WEIGHTS,
    /* An input: 1 over the sum of the `field` in the global batch, or 0 if that is 0. */
    TH_ROLE_SHARE,
    /* Outputs: this micro-batch's part of a mean over the `field`. */
    TH_ROLE_LOSS,
    TH_ROLE_MEAN,
    TH_ROLE_EXP_MEAN /* reported as e to the mean */
} th_role;

/* Who fills an input. */
typedef enum th_port_source {
    TH_FROM_CALLER, /* whoever runs the program: the optimizer, a decoder, an objective's step */
    TH_FROM_DATA,   /* the data processor's field of the port's name */
    TH_FROM_SAMPLE_WEIGHTS,
    TH_FROM_SHARE,
    /* The core makes the rest. Each is an input with a fixed name, such as TH_STARTS_INPUT. */
    TH_FROM_POSITIONS,
    TH_FROM_STARTS,
    TH_FROM_LENGTHS,
    TH_FROM_RANDOM_KEY,
    TH_FROM_RANDOM_ROWS,
    TH_FROM_RANDOM_TOKENS,
    TH_FROM_CONTINUES,
    TH_FROM_BATCH_SUM, /* see th_batch_sum */
    TH_FROM_PREFIXES
} th_port_source;

/* What the leading axes of a field, or of another port with a part for each sample, run over. */
typedef enum th_axis {
    TH_NO_AXIS,
    TH_PER_SAMPLE,      /* [rows, ...] */
    TH_PER_TOKEN,       /* [sequences, length, ...] */
    TH_PER_PACKED_TOKEN /* [tokens, 1, ...]: a port of such a field, with the sequences end to end
                         */
} th_axis;

/* A named, dense part of the input or output block. */
typedef struct th_port {
    const char *name;
    th_role role;
    th_type type;
    th_shape shape;
    int64_t offset, bytes;
    int64_t limit;     /* ids are below this */
    const char *field; /* the weight field of a share, loss or mean */
    th_port_source source;
    th_axis axis;
    TH_RESERVED(4);
} th_port;

/* Run the nodes in order, or in any order that gives the same result. */
typedef struct th_program {
    const char *name;
    int node_count, buffer_count, input_count, output_count;
    const th_node *const *nodes;
    const th_buffer *const *buffers;
    const th_port *const *inputs;
    const th_port *const *outputs;
    int64_t input_bytes, output_bytes, constant_bytes;
    const void *constants;
    TH_RESERVED(8);
} th_program;

/* What a program is for in the run. */
typedef struct th_duty {
    int64_t rows; /* of its micro-batch, packed or not */
    int64_t runs; /* how often it runs in a typical batch of the workload; an update comes last */
    TH_RESERVED(2);
} th_duty;

/* For a backend that models its speed: the training, or else the evaluation. It is all zeros in a
 * job that has neither, such as one that generates. */
typedef struct th_workload {
    int64_t batch_rows; /* over all processes */
    bool trains, recomputes, shards_optimizer;
    const th_duty *duties; /* by program */
    TH_RESERVED(16);
} th_workload;

typedef struct th_job {
    int state_count, program_count;
    const th_state *const *states;
    const th_program *const *programs;
    int copies; /* from the backend's replica plan; 1 without one */
    /* Matmuls, those inside composites too, may keep as few as 8 bits of each operand, as
     * bf16 does, and activations may be stored so: see precision.h. Sums, outputs and state stay
     * fp32. A backend is free to ignore it. */
    bool mixed_precision;
    th_workload workload;
    TH_RESERVED(8);
} th_job;

/* Collectives come in buckets: neighbours with one op and source, which can travel together. */
TH_API bool th_ends_bucket(const th_program *program, int node);

/* Null, or -1, if there is none. */
TH_API const th_port *th_find_input(const th_program *program, const char *name);
TH_API const th_port *th_find_output(const th_program *program, const char *name);
TH_API int th_find_state(const th_job *job, const char *name);

/* The states of all the processes together, as a checkpoint has them: whole, and in the same order
 * on every rank. Each keeps its partition. The result is the job itself if nothing is partitioned,
 * and otherwise has no programs. It belongs to the job, until the next call. Null if memory has run
 * out. */
TH_API const th_job *th_whole_states(th_job *job);

/* A state's name without its group: "block/0/ffn/up/weight". */
TH_API const char *th_scope_of(const th_state *state);

static inline bool th_is_weight(const th_state *state)
{
    return state->kind == TH_STATE_WEIGHT || state->kind == TH_STATE_FROZEN;
}

/* Besides the main model, an objective may hold others, such as a teacher. Their weights lie in
 * this scope, and belong in no checkpoint or export. */
#define TH_OTHER_SCOPE "other/"
TH_API bool th_is_other_weight(const th_state *state);

static inline bool th_is_own_weight(const th_state *state)
{
    return th_is_weight(state) && !th_is_other_weight(state);
}

/* The number of the main model's weights, of those that are not frozen, and the size of all state.
 */
TH_API int64_t th_job_parameters(const th_job *job);
TH_API int64_t th_job_trained_parameters(const th_job *job);
TH_API int64_t th_job_state_bytes(const th_job *job);

#endif
