/* Matmuls on cuBLASLt, which adds the bias and the addend as it writes the result. Its
 * matrices are column-major, so it is asked for the transpose: y' = b' a'. The algorithm is always
 * its heuristic's first, never the winner of a timing, so that the bits repeat. It is
 * chosen once for each problem, and kept with the descriptors. */
#include "device.h"
#include "libraries.h"

#include <stdlib.h>
#include <string.h>

/* Some of its kernels put the batch on a grid's last axis. */
enum { LARGEST_BATCH = 65535 };

/* A column-major matrix as it lies in memory, and what turns it into the factor. */
struct stored {
    int64_t rows, columns, pitch, batch_stride;
    int32_t type, operation;
};

enum { FIRST, SECOND, RESULT, MATRICES, ADDEND = MATRICES, BIAS, AUXILIARY, OPERANDS };

/* All that the choice of an algorithm depends on. It is compared as bytes, so it has no padding. */
struct problem {
    struct stored matrices[MATRICES];
    uint32_t alignments[OPERANDS]; /* in bytes; 0 for an absent bias or auxiliary */
    int32_t batch;
    uint32_t epilogue; /* cuBLASLt's, but for the bias; or 0 */
};

/* One matmul, in cuBLASLt's terms. */
struct request {
    struct problem problem;
    const void *first, *second, *bias, *addend;
    void *result;
    const void *auxiliary; /* GELU's input */
    float alpha;
};

struct gemm_plan {
    struct problem problem;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[MATRICES];
    cublasLtMatmulPreference_t preference;
    bool supported;
    cublasLtMatmulAlgo_t algorithm;
    struct gemm_plan *next;
};

struct blas {
    struct cublaslt lt;
    cublasLtHandle_t handle;
    struct gemm_plan *plans;
};

static th_status status_of(const struct cublaslt *lt, cublasStatus_t code, const char *call,
                           th_error *error)
{
    return code ? call_failed(error, call, lt->cublasLtGetStatusString(code)) : TH_OK;
}

#define LT_TRY(call) TH_TRY(status_of(lt, call, #call, error))

th_status open_blas(th_device *d, th_error *error)
{
    if (!(d->blas = calloc(1, sizeof *d->blas)))
        return th_out_of_memory(error);
    struct cublaslt *lt = &d->blas->lt;
    TH_TRY(open_cublaslt(lt, error));
    LT_TRY(lt->cublasLtCreate(&d->blas->handle));
    return TH_OK;
}

static void free_plan(const struct cublaslt *lt, const struct gemm_plan *plan)
{
    if (plan->preference)
        lt->cublasLtMatmulPreferenceDestroy(plan->preference);
    for (int i = 0; i < MATRICES && plan->layouts[i]; i++)
        lt->cublasLtMatrixLayoutDestroy(plan->layouts[i]);
    if (plan->operation)
        lt->cublasLtMatmulDescDestroy(plan->operation);
}

void close_blas(th_device *d)
{
    if (d->blas && d->blas->handle) {
        for (const struct gemm_plan *plan = d->blas->plans; plan; plan = plan->next)
            free_plan(&d->blas->lt, plan);
        d->blas->lt.cublasLtDestroy(d->blas->handle);
    }
    free(d->blas);
}

/* ---- From our matmul to cuBLASLt's */

/* The transpose of x[batch, rows, columns]. False if cuBLASLt has no such layout. */
static bool find_transpose(struct source x, const th_tensor *layout, struct stored *stored)
{
    for (int along = 2; along > 0; along--) {
        int64_t length = layout->shape.dims[along], lines = layout->shape.dims[3 - along];
        int64_t pitch = lines == 1 ? length : layout->strides[3 - along];
        *stored = (struct stored){length,
                                  lines,
                                  pitch,
                                  layout->strides[0],
                                  x.bf16 ? CUDA_R_16BF : CUDA_R_32F,
                                  along == 2 ? CUBLAS_OP_N : CUBLAS_OP_T};
        if ((length == 1 || layout->strides[along] == 1) && pitch >= length)
            return pitch <= INT32_MAX && lines <= INT32_MAX;
    }
    return false;
}

/* Of every column of every matrix of the batch, in bytes. */
static uint32_t alignment_of(const struct stored *m, const void *data)
{
    uint64_t size = m->type == CUDA_R_32F ? 4 : 2;
    uint64_t bits = (uintptr_t)data | (uint64_t)(m->pitch | m->batch_stride) * size | ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

static bool make_request(const struct gemm *p, struct request *r)
{
    int64_t batch = th_dim(&p->a_layout, 0), m = th_dim(&p->a_layout, -2);
    int64_t n = th_dim(&p->b_layout, -1);
    *r = (struct request){{.batch = (int32_t)th_min(batch, LARGEST_BATCH)},
                          p->b.data,
                          p->a.data,
                          p->bias.data,
                          p->addend,
                          p->y.fp32 ? (void *)p->y.fp32 : p->y.bf16,
                          .alpha = p->scale != 0 ? p->scale : 1};
    struct stored *matrices = r->problem.matrices;
    matrices[RESULT] = (struct stored){n, m, n, m * n, p->y.fp32 ? CUDA_R_32F : CUDA_R_16BF};
    if (p->a.bf16 != p->b.bf16 || p->a_layout.shape.rank != 3 || batch > LARGEST_BATCH ||
        !find_transpose(p->b, &p->b_layout, &matrices[FIRST]) ||
        !find_transpose(p->a, &p->a_layout, &matrices[SECOND]))
        return false;
    uint32_t *alignments = r->problem.alignments;
    alignments[FIRST] = alignment_of(&matrices[FIRST], r->first);
    alignments[SECOND] = alignment_of(&matrices[SECOND], r->second);
    alignments[RESULT] = alignment_of(&matrices[RESULT], r->result);
    alignments[ADDEND] = alignment_of(&matrices[RESULT], r->addend ? r->addend : r->result);
    alignments[BIAS] = r->bias ? alignment_of(&(struct stored){0}, r->bias) : 0;
    return true;
}

/* ---- Plans */

static th_status describe_layout(const struct cublaslt *lt, struct gemm_plan *plan, int which,
                                 th_error *error)
{
    const struct stored *m = &plan->problem.matrices[which];
    int32_t batch = plan->problem.batch;
    LT_TRY(lt->cublasLtMatrixLayoutCreate(&plan->layouts[which], (cudaDataType)m->type,
                                          (uint64_t)m->rows, (uint64_t)m->columns, m->pitch));
    if (batch == 1)
        return TH_OK;
    LT_TRY(lt->cublasLtMatrixLayoutSetAttribute(
        plan->layouts[which], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
    LT_TRY(lt->cublasLtMatrixLayoutSetAttribute(plan->layouts[which],
                                                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                &m->batch_stride, sizeof m->batch_stride));
    return TH_OK;
}

static th_status describe_operation(const struct cublaslt *lt, struct gemm_plan *plan, bool tf32,
                                    th_error *error)
{
    const struct stored *m = plan->problem.matrices;
    bool shortens = tf32 && m[FIRST].type == CUDA_R_32F;
    LT_TRY(lt->cublasLtMatmulDescCreate(
        &plan->operation, shortens ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUDA_R_32F));
    LT_TRY(lt->cublasLtMatmulDescSetAttribute(plan->operation, CUBLASLT_MATMUL_DESC_TRANSA,
                                              &m[FIRST].operation, sizeof(int32_t)));
    LT_TRY(lt->cublasLtMatmulDescSetAttribute(plan->operation, CUBLASLT_MATMUL_DESC_TRANSB,
                                              &m[SECOND].operation, sizeof(int32_t)));
    uint32_t epilogue = plan->problem.epilogue;
    if (plan->problem.alignments[BIAS] && epilogue != CUBLASLT_EPILOGUE_BGRADB)
        epilogue |= CUBLASLT_EPILOGUE_BIAS;
    if (epilogue)
        LT_TRY(lt->cublasLtMatmulDescSetAttribute(plan->operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                                                  &epilogue, sizeof epilogue));
    if (plan->problem.alignments[AUXILIARY])
        LT_TRY(lt->cublasLtMatmulDescSetAttribute(plan->operation,
                                                  CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD,
                                                  &m[RESULT].pitch, sizeof(int64_t)));
    return TH_OK;
}

/* The epilogue's are the only addresses that a descriptor holds. */
static th_status set_addresses(const struct cublaslt *lt, const struct gemm_plan *plan,
                               const struct request *r, th_error *error)
{
    if (r->bias)
        LT_TRY(lt->cublasLtMatmulDescSetAttribute(plan->operation,
                                                  CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                  (const void *)&r->bias, sizeof r->bias));
    if (r->auxiliary)
        LT_TRY(lt->cublasLtMatmulDescSetAttribute(
            plan->operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, (const void *)&r->auxiliary,
            sizeof r->auxiliary));
    return TH_OK;
}

static th_status describe_preference(const struct cublaslt *lt, struct gemm_plan *plan,
                                     th_error *error)
{
    const uint32_t *alignments = plan->problem.alignments;
    /* Every way to split a sum has a fixed order, but two keep the parts in the result's type. */
    uint32_t reductions = plan->problem.matrices[RESULT].type == CUDA_R_32F
                              ? CUBLASLT_REDUCTION_SCHEME_MASK
                              : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } wishes[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[FIRST]},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[SECOND]},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[ADDEND]},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[RESULT]},
    };
    uint64_t room = GEMM_WORKSPACE_BYTES;
    LT_TRY(lt->cublasLtMatmulPreferenceCreate(&plan->preference));
    LT_TRY(lt->cublasLtMatmulPreferenceSetAttribute(
        plan->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof room));
    for (int i = 0; i < TH_COUNT(wishes); i++)
        LT_TRY(lt->cublasLtMatmulPreferenceSetAttribute(plan->preference, wishes[i].name,
                                                        &wishes[i].value, sizeof(uint32_t)));
    return TH_OK;
}

/* cuBLAS's release notes say that, in versions up to 12.8, a bias may be wrong in a result of one
 * row or column, as in decoding. The self-test has no such shape. */
static bool has_known_fault(size_t version, const struct problem *p)
{
    const struct stored *y = &p->matrices[RESULT];
    return version < 120900 && p->alignments[BIAS] && (y->rows == 1 || y->columns == 1);
}

/* It is no failure if cuBLASLt has no kernel for the problem. */
static th_status make_plan(const th_device *d, struct gemm_plan *plan, const struct request *r,
                           th_error *error)
{
    const struct cublaslt *lt = &d->blas->lt;
    if (has_known_fault(lt->cublasLtGetVersion(), &plan->problem))
        return TH_OK;
    TH_TRY(describe_operation(lt, plan, d->choices.tf32, error));
    TH_TRY(set_addresses(lt, plan, r, error));
    for (int i = 0; i < MATRICES; i++)
        TH_TRY(describe_layout(lt, plan, i, error));
    TH_TRY(describe_preference(lt, plan, error));

    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    cublasStatus_t code = lt->cublasLtMatmulAlgoGetHeuristic(
        d->blas->handle, plan->operation, plan->layouts[FIRST], plan->layouts[SECOND],
        plan->layouts[RESULT], plan->layouts[RESULT], plan->preference, 1, &best, &found);
    if (code == CUBLAS_STATUS_NOT_SUPPORTED)
        return TH_OK;
    plan->supported = found > 0;
    plan->algorithm = best.algo;
    return status_of(lt, code, "cublasLtMatmulAlgoGetHeuristic", error);
}

static th_status find_plan(th_device *d, const struct request *r, struct gemm_plan **plan,
                           th_error *error)
{
    for (*plan = d->blas->plans; *plan; *plan = (*plan)->next)
        if (memcmp(&(*plan)->problem, &r->problem, sizeof r->problem) == 0)
            return TH_OK;
    if (!(*plan = th_arena_alloc(&d->compiled, sizeof **plan)))
        return th_out_of_memory(error);
    **plan = (struct gemm_plan){r->problem, .next = d->blas->plans};
    d->blas->plans = *plan;
    return make_plan(d, *plan, r, error);
}

/* ---- Running */

/* Queues the request if cuBLASLt has a kernel for it. */
static th_status offer(th_device *d, const struct request *r, bool *taken, th_error *error)
{
    const struct cublaslt *lt = &d->blas->lt;
    struct gemm_plan *plan;
    TH_TRY(find_plan(d, r, &plan, error));
    *taken = plan->supported;
    if (!*taken || is_dry_run(d))
        return TH_OK;
    TH_TRY(set_addresses(lt, plan, r, error));
    float beta = r->addend ? 1 : 0;
    cublasStatus_t code = lt->cublasLtMatmul(
        d->blas->handle, plan->operation, &r->alpha, r->first, plan->layouts[FIRST], r->second,
        plan->layouts[SECOND], &beta, r->addend ? r->addend : r->result, plan->layouts[RESULT],
        r->result, plan->layouts[RESULT], &plan->algorithm, d->gemm_workspace, GEMM_WORKSPACE_BYTES,
        d->stream);
    if (code != CUBLAS_STATUS_NOT_SUPPORTED)
        return status_of(lt, code, "cublasLtMatmul", error);
    *taken = plan->supported = false;
    const struct stored *y = &r->problem.matrices[RESULT];
    d->host->log(TH_WARNING,
                 "cuBLASLt refuses its own algorithm for a matmul that gives %s, so a slower "
                 "kernel runs",
                 th_shape_text(TH_SHAPE(y->columns, y->rows)).text);
    return TH_OK;
}

static void add_bias(const th_device *d, const struct gemm *p, const struct request *r)
{
    const struct stored *y = &r->problem.matrices[RESULT];
    launch_map(d->stream, &(struct map){TH_OP_ADD,
                                        {{r->result, y->type == CUDA_R_16BF}, p->bias},
                                        {matrix(y->columns, y->rows, y->rows, 1),
                                         matrix(y->columns, y->rows, 0, 1)},
                                        p->y});
}

static th_text describe_refusal(const struct gemm *p)
{
    th_text text;
    snprintf(text.text, sizeof text.text, "cuBLASLt has none for %s %.40s times %s %.40s",
             p->a.bf16 ? "bf16" : "fp32", th_shape_text(p->a_layout.shape).text,
             p->b.bf16 ? "bf16" : "fp32", th_shape_text(p->b_layout.shape).text);
    return text;
}

static void merge_batch_axes(struct gemm *p)
{
    th_tensor layouts[] = {p->a_layout, p->b_layout};
    merge_axes(layouts, 2, 2);
    p->a_layout = layouts[0];
    p->b_layout = layouts[1];
}

/* Our a is cuBLASLt's B, and a bias's gradient goes where the bias would be. */
th_status offer_gemm(th_device *d, struct gemm gemm, struct epilogue epilogue, bool *taken,
                     th_error *error)
{
    static const uint32_t names[] = {[GELU_EPILOGUE] = CUBLASLT_EPILOGUE_GELU_AUX,
                                     [GELU_GRADIENT_EPILOGUE] = CUBLASLT_EPILOGUE_DGELU,
                                     [ROW_SUMS_EPILOGUE] = CUBLASLT_EPILOGUE_BGRADB};
    merge_batch_axes(&gemm);
    if (epilogue.row_sums)
        gemm.bias = (struct source){epilogue.row_sums};
    struct request r;
    *taken = false;
    if (make_request(&gemm, &r)) {
        r.problem.epilogue = names[epilogue.kind];
        if ((r.auxiliary = epilogue.gelu_input))
            r.problem.alignments[AUXILIARY] =
                alignment_of(&r.problem.matrices[RESULT], r.auxiliary);
        TH_TRY(offer(d, &r, taken, error));
    }
    if (!*taken && is_dry_run(d))
        snprintf(d->fallbacks.refusal.text, sizeof d->fallbacks.refusal.text,
                 "cuBLASLt cannot fuse its %s; set cuda.epilogues to false",
                 epilogue.row_sums ? "bias's gradient" : "GELU");
    return TH_OK;
}

th_status queue_gemm(th_device *d, struct gemm gemm, th_error *error)
{
    merge_batch_axes(&gemm);
    struct request request;
    bool expressible = make_request(&gemm, &request), taken = false;
    if (expressible)
        TH_TRY(offer(d, &request, &taken, error));
    if (expressible && !taken && request.bias) {
        request.bias = NULL;
        request.problem.alignments[BIAS] = 0;
        TH_TRY(offer(d, &request, &taken, error));
        if (taken)
            add_bias(d, &gemm, &request);
    }
    if (!taken && is_dry_run(d))
        d->fallbacks.refusal = describe_refusal(&gemm);
    if (!taken)
        launch_gemm(d->stream, &gemm);
    return TH_OK;
}
