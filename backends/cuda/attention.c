/* Attention on cuDNN's fused kernels: which nodes they suit, and a plan for each shape. */
#include "attention_graphs.h"
#include "device.h"

#include <float.h>
#include <math.h>
#include <string.h>

#if HAVE_CUDNN

/* cuDNN takes seconds to compile a kernel, which shorter rows would not win back. */
enum { FEWEST_KEYS = 64 };
enum { SPARE_BYTES = 64 << 10 };
#define MOST_SCORE_BYTES (INT64_C(16) << 30)

struct planned {
    struct shape shape;
    struct graph graph; /* with a failure, if cuDNN has no kernel for the shape */
    struct planned *next;
};

struct fused_attention {
    struct cudnn library;
    cudnnHandle_t handle;
    size_t version;
    struct planned *plans;
};

static struct shape shape_of(const th_node *node)
{
    th_value query = node->inputs[TH_ATTENTION_QUERY], key = node->inputs[TH_ATTENTION_KEY];
    struct shape s = {th_dim(query, 0), th_dim(query, 2), th_dim(key, 2), th_dim(query, 1),
                      th_dim(key, 1),   th_dim(query, 3), node->flags,    node->op};
    for (int i = 0; i < 3; i++) {
        s.token_strides[QUERY + i] = node->inputs[TH_ATTENTION_QUERY + i]->strides[1];
        if (node->op == TH_OP_ATTENTION_GRADIENT && node->outputs[i])
            s.token_strides[QUERY_GRADIENT + i] = node->outputs[i]->strides[1];
    }
    return s;
}

/* Before Blackwell, the gradient that repeats keeps all the scores' gradients. This is for one row
 * of the batch. */
static int64_t score_bytes(const th_device *d, struct shape s)
{
    int64_t length = th_round_up(s.keys, 128);
    return d->gpu.architecture / 10 == 10 ? 0 : s.heads * length * length * 2;
}

/* Its dropout draws other numbers than ours, so that is left to our own kernels too. */
static bool suits(const th_device *d, const th_node *node)
{
    if (!d->choices.cudnn || !is_attention(node) || node->inputs[0]->type != TH_BF16)
        return false;
    struct shape s = shape_of(node);
    if (node->op == TH_OP_ATTENTION_GRADIENT && score_bytes(d, s) > MOST_SCORE_BYTES)
        return false;
    uint32_t options = node->flags & ~(uint32_t)TH_JOINED; /* which only places the outputs */
    return !(options & ~(uint32_t)TH_ATTENTION_CAUSAL) && !node->inputs[TH_ATTENTION_OFFSET] &&
           !node->inputs[TH_ATTENTION_KEY_COUNT] && s.queries == s.keys && s.keys >= FEWEST_KEYS &&
           s.size % 8 == 0 && s.size <= 128;
}

/* dy . y for each query, which the gradient keeps before cuDNN's own workspace. */
static int64_t along_bytes(struct shape s)
{
    return th_round_up(s.batch * s.heads * s.queries * (int64_t)sizeof(float), ALIGNMENT);
}

int64_t fused_attention_workspace(const th_device *d, const th_node *node)
{
    if (!suits(d, node))
        return 0;
    struct shape s = shape_of(node);
    int64_t by_heads = s.groups < s.heads ? 2 * s.heads * s.keys * s.size * 4 : 0;
    int64_t by_row = node->op == TH_OP_ATTENTION ? 0 : score_bytes(d, s) + by_heads;
    return along_bytes(s) + s.batch * by_row + SPARE_BYTES;
}

/* ---- Plans */

/* NVIDIA's front end refuses or works round these, and gives no older gradient but Hopper's as one
 * that repeats. */
static bool has_known_fault(size_t version, int architecture, struct shape s)
{
    if (version == 91000 || version == 91001)
        return true;
    if (s.op == TH_OP_ATTENTION)
        return false;
    bool repeats = architecture / 10 == 9 || version >= 91801;
    return !repeats || (version <= 91500 && s.keys % 128 != 0);
}

/* On sm_100 the heuristic offers only Ampere's kernel for a gradient that repeats, so NVIDIA's
 * front end names Blackwell's engine itself (override_heuristics_query, in its
 * scaled_dot_product_flash_attention.h). These are its numbers. False leaves it to the heuristic.
 */
static bool name_engine(size_t version, int architecture, struct shape s, struct engine *engine)
{
#if CUDNN_VERSION >= 91800
    if (s.op != TH_OP_ATTENTION_GRADIENT || architecture / 10 != 10)
        return false;
    int64_t index = architecture > 103 ? 17 : 5;
    if (version < 92300)
        *engine = (struct engine){
            index, 2, {{CUDNN_KNOB_TYPE_KERNEL_CFG, 31}, {CUDNN_KNOB_TYPE_STAGES, 2}}};
    else
        *engine = (struct engine){index,
                                  6,
                                  {{CUDNN_KNOB_TYPE_TILE_M, 3},
                                   {CUDNN_KNOB_TYPE_TILE_N, 2},
                                   {CUDNN_KNOB_TYPE_KERNEL_CFG, 2},
                                   {CUDNN_KNOB_TYPE_STREAM_K, 0},
                                   {CUDNN_KNOB_TYPE_TILE_CGA_M, 0},
                                   {CUDNN_KNOB_TYPE_STAGES, 2}}};
    return true;
#else
    (void)version, (void)architecture, (void)s, (void)engine;
    return false;
#endif
}

static struct planned *find_plan(const th_device *d, const th_node *node)
{
    struct shape s = shape_of(node);
    struct planned *p = d->fused_attention->plans;
    while (p && memcmp(&p->shape, &s, sizeof s) != 0)
        p = p->next;
    return p;
}

static th_status plan_node(th_device *d, const th_node *node, th_error *error)
{
    struct fused_attention *f = d->fused_attention;
    struct planned *p = th_arena_alloc(&d->compiled, sizeof *p);
    if (!p)
        return th_out_of_memory(error);
    *p = (struct planned){shape_of(node), {&f->library, f->handle}, f->plans};
    f->plans = p;
    if (has_known_fault(f->version, d->gpu.architecture, p->shape))
        p->graph.status = CUDNN_STATUS_NOT_SUPPORTED;
    build_attention(&p->graph, p->shape);
    struct engine engine;
    bool named = name_engine(f->version, d->gpu.architecture, p->shape, &engine);
    if (graph_plan(&p->graph, named ? &engine : NULL) == CUDNN_STATUS_SUCCESS)
        d->needs.workspace =
            th_max(d->needs.workspace, along_bytes(p->shape) + p->graph.workspace_bytes);
    else
        d->host->log(TH_INFO, "cuDNN %zu does not take %s of %s (%s), so our own kernels run it",
                     f->version, th_op_name(node->op), th_shape_text(node->inputs[0]->shape).text,
                     f->library.cudnnGetErrorString(p->graph.status));
    return TH_OK;
}

static th_status start_cudnn(th_device *d, th_error *error)
{
    struct fused_attention *f = d->fused_attention = th_arena_alloc(&d->compiled, sizeof *f);
    if (!f)
        return th_out_of_memory(error);
    TH_TRY(open_cudnn(&f->library, error));
    f->version = f->library.cudnnGetVersion();
    cudnnStatus_t code = f->library.cudnnCreate(&f->handle);
    if (code)
        f->handle = NULL;
    else
        code = f->library.cudnnSetStream(f->handle, d->stream);
    return code ? call_failed(error, "cudnnCreate", f->library.cudnnGetErrorString(code)) : TH_OK;
}

th_status open_fused_attention(th_device *d, th_error *error)
{
    for (const struct routine *r = d->routines; r < d->routines + d->routine_count; r++) {
        for (int n = 0; n < r->program->node_count; n++) {
            const th_node *node = r->program->nodes[n];
            if (!suits(d, node))
                continue;
            if (!d->fused_attention && start_cudnn(d, error) != TH_OK) {
                d->host->log(TH_WARNING, "Attention runs on slower kernels: %s", error->message);
                th_error_clear(error);
                d->choices.cudnn = false;
            } else if (!find_plan(d, node)) {
                TH_TRY(plan_node(d, node, error));
            }
        }
    }
    cudaGetLastError(); /* an engine that did not build may have left one */
    return TH_OK;
}

void close_fused_attention(th_device *d)
{
    struct fused_attention *f = d->fused_attention;
    if (!f || !f->handle)
        return;
    for (struct planned *p = f->plans; p; p = p->next)
        graph_free(&p->graph);
    f->library.cudnnDestroy(f->handle);
}

bool has_fused_attention(const th_device *d, const th_node *node)
{
    return suits(d, node) && find_plan(d, node)->graph.status == CUDNN_STATUS_SUCCESS;
}

th_status queue_fused_attention(const struct call *call, th_error *error)
{
    const th_device *d = call->device;
    const struct planned *p = find_plan(d, call->node);
    const void *const *in = call->at.inputs;
    void *const *out = call->at.outputs;
    bool forward = call->node->op == TH_OP_ATTENTION;
    _Alignas(16) const float scale = call->node->numbers[0], one = 1,
                             hidden = d->fused_attention->version < 91000 ? -FLT_MAX : -INFINITY;
    const void *addresses[SLOTS] = {[QUERY] = in[TH_ATTENTION_QUERY],
                                    [KEY] = in[TH_ATTENTION_KEY],
                                    [VALUE] = in[TH_ATTENTION_VALUE],
                                    [RESULT] = forward ? out[0] : in[TH_ATTENTION_RESULT],
                                    [LOG_SUM] = forward ? out[1] : in[TH_ATTENTION_LOG_SUM],
                                    [RESULT_GRADIENT] = in[TH_ATTENTION_RESULT_GRADIENT],
                                    [QUERY_GRADIENT] = out[0],
                                    [KEY_GRADIENT] = out[1],
                                    [VALUE_GRADIENT] = out[2],
                                    [ALONG] = d->workspace,
                                    [SCALE] = &scale,
                                    [ONE] = &one,
                                    [HIDDEN] = &hidden};
    cudnnStatus_t code =
        graph_run(&p->graph, addresses, (char *)d->workspace + along_bytes(p->shape));
    const char *cause = d->fused_attention->library.cudnnGetErrorString(code);
    return code ? th_fail(error, TH_FAILED, "cuDNN's %s failed: %s; set cuda.cudnn to false",
                          th_op_name(call->node->op), cause)
                : TH_OK;
}

#else

int64_t fused_attention_workspace(const th_device *d, const th_node *node)
{
    (void)d, (void)node;
    return 0;
}

th_status open_fused_attention(th_device *d, th_error *error)
{
    (void)error;
    if (d->choices.cudnn && d->job->mixed_precision)
        d->host->log(TH_INFO, "The backend was built without cuDNN 9, so attention is slower");
    return TH_OK;
}

void close_fused_attention(th_device *d)
{
    (void)d;
}

bool has_fused_attention(const th_device *d, const th_node *node)
{
    (void)d, (void)node;
    return false;
}

th_status queue_fused_attention(const struct call *call, th_error *error)
{
    (void)call;
    return th_fail(error, TH_FAILED, "the backend was built without cuDNN");
}

#endif
