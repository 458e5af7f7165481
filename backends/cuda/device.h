/* The cuda backend's device, and what its files ask of each other. */
#ifndef CUDA_DEVICE_H
#define CUDA_DEVICE_H

#include "kernels/kernels.h"

#include <cuda_runtime_api.h>
#include <trainhost/backend.h>
#include <trainhost/fuse.h>
#include <trainhost/group.h>
#include <trainhost/precision.h>
#include <trainhost/rewrite.h>

/* What cudaMalloc gives, and what cuBLASLt assumes. */
enum { ALIGNMENT = 256 };
/* cuBLASLt's manual asks for this much from Hopper on. */
enum { GEMM_WORKSPACE_BYTES = 32 << 20 };

/* How the backend works. The params set it, and a failed check takes things away. */
struct choices {
    bool tf32, cudnn, graphs, epilogues, merges;
    bool lowered[TH_OP_END];
    bool no_flash, no_rope_in_flash;
};

struct gpu {
    int number, architecture; /* 90 for sm_90 */
    th_device_info info;
};

/* Nodes that run as one CUDA graph. NCCL's calls are made between stages, and never captured: all
 * ranks would have to launch graphs of the same capture, and they run programs of different shapes.
 */
struct stage {
    int first, end; /* its nodes */
    int sent;       /* how many of the program's collectives have been sent after it */
    int awaited;    /* and how many must finish before the next stage */
    bool computes;  /* it has more than collectives */
    cudaGraphExec_t graph;
};

/* A program, as it is run. */
struct routine {
    const th_program *program; /* rewritten */
    th_plan plan;
    int collectives;
    void *constants;
    bool has_run;
    struct stage *stages;
    int stage_count;
};

/* Flags that our own passes give to nodes. */
enum {
    JOINS_NEXT = 1 << 15,    /* an adam or a sum_squares is launched with the next node */
    PADDED_WEIGHT = 1 << 14, /* zero rows follow an output_loss's weight */
    PADDED_TEACHER_WEIGHT = 1 << 12
};

/* Inputs of an attention that has one of the ROPE flags of kernels/attention.h. */
enum { ROPE_COSINES = TH_MAX_INPUTS - 2, ROPE_SINES };
/* An output that gets the sums of the first one's columns: a bias's gradient. */
enum { COLUMN_SUMS = TH_MAX_OUTPUTS - 2 };
/* numbers[MATMUL_SCALE] of a matmul or a linear multiplies the product, unless it is 0. */
enum { MATMUL_SCALE = 3 };

/* The memory of a state. The job's come first, and then the bf16 copies of its weights, and the
 * stacks that merged matmuls read. */
struct store {
    int64_t bytes;
    int stack;                /* the store that it is a part of, or 0 */
    int64_t offset;           /* in that stack */
    bool is_cast, is_written; /* by some program */
    int copy;                 /* the number of its bf16 copy, or 0 */
};

/* What one ticket holds. */
struct flight {
    void *pinned_inputs, *pinned_outputs, *inputs;
    cudaEvent_t uploaded, done;
    void *outputs; /* the core's */
    int64_t output_bytes;
};

/* Each is the most that any program needs. */
struct needs {
    int64_t arena, workspace, inputs, outputs, piece;
    int nodes, collectives;
};

/* The nodes that miss their fast kernel, by op. */
struct fallbacks {
    int32_t declined[TH_OP_END]; /* since the last compile */
    th_fallback list[TH_OP_END]; /* for the compile report */
    th_text causes[TH_OP_END];   /* beside the list; empty once logged */
    th_text refusal;             /* cuBLASLt's latest, in a dry run */
};

struct th_device {
    const th_host *host;
    const th_config *params;
    struct choices choices;
    int64_t given_memory;

    bool sought;
    struct gpu gpu;
    th_error unusable; /* why there is no GPU, or why it must not be used */

    const th_job *job;
    th_arena compiled;
    struct routine *routines;
    int routine_count;
    struct store *stores;
    int store_count;
    struct needs needs;
    int64_t peak_bytes;
    struct fallbacks fallbacks;
    const th_kernel_cost *costs; /* null for a job without a workload */

    int64_t free_bytes; /* before the job was loaded */
    struct holding *holdings;
    int holding_count;
    cudaStream_t stream, upload_stream;
    cudaEvent_t drained, paces[2];
    int64_t paced_nodes, strides;
    cudaEvent_t *marks; /* under --profile: before and after each node */
    void *arena, *workspace, *gemm_workspace, *inputs, *outputs, **states;
    void *piece; /* pinned, for state on its way in or out */
    struct flight flights[TH_MAX_TICKETS];
    th_ticket next_ticket;

    struct blas *blas;
    struct fused_attention *fused_attention;
    struct replicas *replicas;
};

/* A node about to be queued. */
struct call {
    th_device *device;
    const th_node *node;
    th_operands at;
    const struct routine *routine;
    int number; /* the node's, in that routine */
};

/* See dry_run_job. */
static inline bool is_dry_run(const th_device *d)
{
    return !d->stream;
}

static inline bool is_matmul(const th_node *node)
{
    return node->op == TH_OP_MATMUL || node->op == TH_OP_LINEAR;
}

static inline bool is_attention(const th_node *node)
{
    return node->op == TH_OP_ATTENTION || node->op == TH_OP_ATTENTION_GRADIENT;
}

static inline bool is_grouped(const th_node *node)
{
    return node->op == TH_OP_GROUPED_LINEAR || node->op == TH_OP_GROUPED_LINEAR_GRADIENT;
}

/* In a routine, it is one that reads the blocks directly. */
static inline bool is_quantized_layer(const th_node *node)
{
    return (node->op == TH_OP_LINEAR || node->op == TH_OP_GROUPED_LINEAR) &&
           node->flags & TH_LINEAR_QUANTIZED;
}

static inline bool is_delta_rule(const th_node *node)
{
    return node->op == TH_OP_DELTA_RULE || node->op == TH_OP_DELTA_RULE_GRADIENT;
}

/* ---- gpus.c */

th_status list_gpus(th_device_info *devices, int capacity, int *count, th_error *error);
/* Those that the params and FLAGS_selected_gpus leave for replicas. */
int count_gpus(const th_config *params);
/* This process's GPU, which becomes the thread's current one. */
th_status choose_gpu(const th_config *params, const th_group *group, struct gpu *gpu,
                     th_error *error);

/* Names the call, which is given as source text. */
th_status call_failed(th_error *error, const char *call, const char *cause);
th_status runtime_status(cudaError_t code, const char *call, th_error *error);
#define CUDA_TRY(call) TH_TRY(runtime_status(call, #call, error))

/* ---- compile.c */

th_status plan_job(th_device *d, const th_job *job, th_error *error);
void forget_job(th_device *d);

/* ---- fallbacks.c */

/* Starts the list for the job just planned, with the composites that were lowered for it. */
void list_fallbacks(th_device *d);
/* Counts one node. The first cause for each op is kept. */
void count_fallback(th_device *d, th_op op, const char *cause);
/* Warns of the causes that have not been logged yet. */
void log_fallbacks(th_device *d);

/* ---- costs.c */

struct cost {
    double launches, flops, bytes;
};

struct costs;

/* Makes d->costs for the job just planned. */
th_status list_costs(th_device *d, th_error *error);
/* Under --profile, logs the table. */
void log_costs(const th_device *d);
void add_cost(struct costs *costs, const char *name, struct cost cost);
/* Of one launch that moves the node's operands, and no more. */
struct cost operand_cost(const struct costs *costs, const th_node *node);
void count_clearing(struct costs *costs, th_value sum); /* of launch_keep_or_clear */
/* Of launch_reduce. */
struct cost reduction_cost(th_tensor layout, int64_t term_bytes);

/* ---- precision.c */

/* An output that gets the first one again, in bf16. */
enum { BF16_COPY = TH_MAX_OUTPUTS - 1 };
bool uses_tensor_cores(const th_device *d, const th_node *node);
/* Its context is the device. */
th_bf16_function bf16_operands;

/* ---- fusion.c. Each context is the device. */

th_claim_function has_fused_kernel, has_merged_kernel;
/* The distance between x's rows, each of its `inner` last axes; or 0 if it has no such rows. */
int64_t row_pitch(th_value x, int inner);
/* For a program whose memory is planned: gives TH_JOINED nodes their outputs back, as slices. Null
 * if memory has run out. */
const th_program *split_joined_outputs(const th_program *program, th_arena *arena);

/* ---- Our own fusions, which follow the SDK's passes */

/* fuse_rope.c. `rows` is the program's, packed or not, or 0 if that is unknown. */
void fuse_rope(const th_device *d, th_rewriter *r, int64_t rows);
/* fuse_scales.c */
void fuse_scales(th_rewriter *r);
/* fuse_sums.c */
void fuse_column_sums(th_rewriter *r);

/* Whether x is all of a temporary, in order. */
static inline bool is_whole_temporary(const th_rewriter *r, th_value x)
{
    const th_buffer *buffer = th_buffer_of(r, x);
    return buffer->space == TH_TEMPORARY && th_is_dense(x) &&
           th_bytes_of(x->type, th_elements(x->shape)) == buffer->bytes;
}

/* ---- weights.c */

/* Fills d->stores, from programs that have been through the precision pass. */
th_status plan_states(th_device *d, th_error *error);
void use_weight_copies(const th_device *d, th_rewriter *r);
/* After the host has written that part of a state. */
th_status refresh_weight_copy(th_device *d, int state, int64_t offset, int64_t bytes,
                              th_error *error);

/* ---- optimizer.c */

void batch_optimizer_nodes(th_rewriter *r);
void queue_adam(const struct call *last);
void queue_sum_squares(const struct call *last);

/* ---- memory.c */

th_status load_job(th_device *d, th_error *error);
/* Gives back all that load_job took, however far it got. */
void unload_job(th_device *d);
/* What a request for this much takes of the GPU's memory. */
int64_t allocated_bytes(int64_t bytes);
/* These last until the job is unloaded. */
th_status take_event(th_device *d, unsigned flags, cudaEvent_t *event, th_error *error);
th_status take_stream(th_device *d, bool urgent, cudaStream_t *stream, th_error *error);
th_status read_state(th_device *d, int state, int64_t offset, int64_t bytes, void *data,
                     th_error *error);
th_status write_state(th_device *d, int state, int64_t offset, int64_t bytes, const void *data,
                      th_error *error);

/* ---- stages.c */

th_status plan_stages(struct routine *r, th_arena *arena, th_error *error);

/* ---- steps.c */

/* Queues every node on a null stream, once the job's memory has addresses. Nothing runs, but each
 * matmul gets its algorithm, and our own kernels are loaded. */
th_status dry_run_job(th_device *d, th_error *error);
th_status start_step(th_device *d, int program, const void *inputs, void *outputs,
                     th_ticket *ticket, th_error *error);
bool step_is_ready(th_device *d, th_ticket ticket);
th_status wait_for_step(th_device *d, th_ticket ticket, th_error *error);
/* Waits for all the work queued. */
th_status drain(th_device *d, th_error *error);

/* ---- operands.c */

struct call call_of(th_device *d, const struct routine *r, int node);
struct source source_of(const struct call *call, int input);
struct target target_of(const struct call *call, int output);
/* Joins the axes that all the layouts allow, but for the `inner` last. One at least leads those. */
void merge_axes(th_tensor *layouts, int count, int inner);
th_tensor matrix(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride);
/* The first input, with its leading axes merged, as launch_reduce takes it. */
th_tensor terms_of(const th_node *node);

/* ---- nodes.c */

th_status queue_node(const struct call *call, th_error *error);
int64_t node_workspace(const th_device *d, const th_node *node); /* in bytes */
/* `in_place` says that the first output has the first input's memory. */
void count_node(const th_node *node, bool in_place, struct costs *costs);
void queue_copy(const th_device *d, struct source x, struct target y, int64_t count);

/* ---- gemm.c */

th_status open_blas(th_device *d, th_error *error);
void close_blas(th_device *d);
/* The result has one type, which the bias and the addend have too. */
th_status queue_gemm(th_device *d, struct gemm gemm, th_error *error);

/* What cuBLASLt can do as it writes a matmul's result, besides adding. */
struct epilogue {
    enum { NO_EPILOGUE, GELU_EPILOGUE, GELU_GRADIENT_EPILOGUE, ROW_SUMS_EPILOGUE } kind;
    const void *gelu_input; /* like y. GELU_EPILOGUE writes it, and gives its GELU to y. */
    float *row_sums;        /* of a; y is then fp32 too */
};

/* Queues nothing if cuBLASLt has no such kernel. */
th_status offer_gemm(th_device *d, struct gemm gemm, struct epilogue epilogue, bool *taken,
                     th_error *error);

/* ---- output.c */

th_status queue_output_loss(const struct call *call, th_error *error);
int64_t output_loss_workspace(const th_node *node);
int64_t padded_output_weight_bytes(th_value weight);
void count_output_loss(const th_node *node, struct costs *costs);

/* ---- experts.c */

void queue_route(const struct call *call);
int64_t route_workspace(const th_node *node);
struct cost route_cost(const th_node *node);
void queue_gather_sum(const struct call *call);
void queue_grouped_linear(const struct call *call);
bool grouped_has_few_rows(const th_node *node);
bool grouped_has_tensor_cores(const th_device *d, const th_node *node);
/* Under mixed precision; null if it is not. */
const char *why_grouped_is_slow(const th_device *d, const th_node *node);

/* ---- quantized.c */

/* Gives each quantised layer that does not read the blocks directly a copy of its weight, in bf16
 * if it uses tensor cores. It follows fusion, and its context is the device. */
th_pass expand_quantized_weights;
void queue_quantized_layer(const struct call *call);
/* From or to a quantised type. */
void queue_quantized_copy(const struct call *call);
/* Writes a quantised input into the first output, from that one's element `first` on. */
void queue_expansion(const struct call *call, int input, int64_t first);

/* ---- hybrid.c */

void queue_causal_conv(const struct call *call);
void queue_delta_rule(const struct call *call);
/* False for heads that are too large for a thread's registers. */
bool has_delta_kernel(const th_node *node);
bool delta_has_tensor_cores(const th_device *d, const th_node *node);
/* Under mixed precision; null if it is not. */
const char *why_delta_is_slow(const th_node *node);
/* Of either op, or of its gradient. */
int64_t hybrid_workspace(const th_node *node);
struct cost hybrid_cost(const th_node *node);

/* ---- flash.c: our own attention kernels */

/* Of x[batch, length, heads, size], or 0 for a null x. */
int64_t token_stride(th_value x);
/* False for a node that cuDNN may take, and for any other op. */
bool always_runs_on_flash(const th_device *d, const th_node *node);
bool attention_has_tensor_cores(const th_device *d, const th_node *node);
/* Counts the bf16 nodes that get no tensor cores, from them or from cuDNN, as fallbacks. */
void count_slow_attention(th_device *d);
int64_t own_attention_workspace(const th_node *node);
void queue_own_attention(const struct call *call);

/* ---- attention.c: cuDNN's kernels, for the nodes that they suit */

/* A guess, since only a GPU can tell. 0 for a node that they do not suit. */
int64_t fused_attention_workspace(const th_device *d, const th_node *node);
/* Plans the job's nodes, and raises needs.workspace if it must. */
th_status open_fused_attention(th_device *d, th_error *error);
void close_fused_attention(th_device *d);
bool has_fused_attention(const th_device *d, const th_node *node);
th_status queue_fused_attention(const struct call *call, th_error *error);

/* ---- replicas.c */

th_status open_replicas(th_device *d, th_error *error);
/* Unless the work has `finished`, it is cut short. False if NCCL is stuck: it may then still use
 * the GPU's memory and streams, and freeing them would hang too. */
bool close_replicas(th_device *d, bool finished);
/* Queues what a collective needs of the computing stream, which may be captured. */
th_status prepare_collective(const struct call *call, th_error *error);
/* Sends a stage's collectives together. */
th_status send_collectives(th_device *d, const struct routine *routine, const struct stage *stage,
                           th_error *error);
/* Makes later nodes wait for the program's first `count` collectives, which end a stage. */
th_status await_collectives(th_device *d, int count, th_error *error);
/* Waits for an event that may lie behind a collective, but not for ever. */
th_status watch_event(th_device *d, cudaEvent_t event, th_error *error);

/* ---- check.c */

/* Takes from d->choices whatever gives wrong results on this GPU. Fails if a primitive does. */
th_status check_gpu(th_device *d, th_error *error);

#endif
