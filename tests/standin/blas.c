/* cuBLASLt's calls, and what they refuse. An algorithm is good only for the problem and the
 * alignments that the heuristic was asked about. The epilogues are those of cublasLt.h
 * that the backend uses. */
#include "blas.h"

#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_ALIGNMENT = 256, WORKSPACE_NEEDED = 1024 };

struct cublasLtContext {
    int device;
};

struct preference {
    uint64_t workspace_bytes;
    uint32_t reductions, alignments[MATRICES];
};

struct algorithm {
    uint64_t problem, workspace_bytes;
    uint32_t alignments[MATRICES];
};

static void *copy_of(const void *value, size_t bytes)
{
    return memcpy(take(bytes), value, bytes);
}

static cublasStatus_t release(void *handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

/* `member` is null for an attribute that the stand-in lacks. */
static cublasStatus_t set(void *member, size_t bytes, const void *value, size_t given)
{
    BLAS_REQUIRE(member, NOT_SUPPORTED, "an attribute that the stand-in lacks");
    BLAS_REQUIRE(value && given == bytes, INVALID_VALUE, "%zu bytes for an attribute of %zu", given,
                 bytes);
    memcpy(member, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion(void)
{
    return (size_t)setting("STANDIN_CUBLAS", CUBLAS_VERSION);
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED   ? "not supported"
           : status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value"
                                                   : "a failure";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    LOCKED;
    if (usable() != cudaSuccess || outside_captures(__func__, true) != cudaSuccess)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *lightHandle = copy_of(&(struct cublasLtContext){current_device}, sizeof **lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    BLAS_REQUIRE(lightHandle, NOT_INITIALIZED, "no handle");
    cudaDeviceSynchronize();
    return release(lightHandle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    struct operation operation = {computeType, scaleType, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *matmulDesc = copy_of(&operation, sizeof operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return release(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes)
{
    struct operation *operation = (void *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        return set(&operation->bias, sizeof(void *), buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER)
        return set(&operation->auxiliary, sizeof(void *), buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD)
        return set(&operation->auxiliary_leading, sizeof(int64_t), buf, sizeInBytes);
    void *member = attr == CUBLASLT_MATMUL_DESC_TRANSA     ? &operation->transposed[A]
                   : attr == CUBLASLT_MATMUL_DESC_TRANSB   ? &operation->transposed[B]
                   : attr == CUBLASLT_MATMUL_DESC_EPILOGUE ? (void *)&operation->epilogue
                                                           : NULL;
    return set(member, sizeof(int32_t), buf, sizeInBytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld)
{
    struct layout layout = {type, (int64_t)rows, (int64_t)cols, ld, .batches = 1};
    *matLayout = copy_of(&layout, sizeof layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return release(matLayout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes)
{
    struct layout *layout = (void *)matLayout;
    if (attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
        return set(&layout->stride, sizeof(int64_t), buf, sizeInBytes);
    return set(attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? &layout->batches : NULL,
               sizeof(int32_t), buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    struct preference preference = {0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    *pref = copy_of(&preference, sizeof preference);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return release(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes)
{
    struct preference *preference = (void *)pref;
    unsigned matrix = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(&preference->workspace_bytes, sizeof(uint64_t), buf, sizeInBytes);
    void *member = attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK ? &preference->reductions
                   : matrix < MATRICES ? &preference->alignments[matrix]
                                       : NULL;
    return set(member, sizeof(uint32_t), buf, sizeInBytes);
}

static cublasStatus_t check_layout(const struct layout *layout, char name, int32_t batches)
{
    BLAS_REQUIRE(layout->rows > 0 && layout->columns > 0 && layout->leading >= layout->rows,
                 INVALID_VALUE, "%c is %ld by %ld, with a leading dimension of %ld", name,
                 layout->rows, layout->columns, layout->leading);
    BLAS_REQUIRE(layout->batches == batches && batches > 0 && layout->stride >= 0, INVALID_VALUE,
                 "%c has %d batches, %ld apart, and D has %d", name, layout->batches,
                 layout->stride, batches);
    return layout->leading > INT32_MAX || layout->columns > INT32_MAX ? CUBLAS_STATUS_NOT_SUPPORTED
                                                                      : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_epilogue(const struct operation *operation, const struct layout *d)
{
    switch (operation->epilogue) {
    case CUBLASLT_EPILOGUE_DEFAULT:
        return CUBLAS_STATUS_SUCCESS;
    case CUBLASLT_EPILOGUE_GELU_AUX:
    case CUBLASLT_EPILOGUE_GELU_AUX_BIAS:
    case CUBLASLT_EPILOGUE_DGELU:
        BLAS_REQUIRE(operation->auxiliary && operation->auxiliary_leading % 8 == 0 &&
                         operation->auxiliary_leading >= d->rows && d->batches == 1,
                     INVALID_VALUE, "GELU's input is missing, or has a leading dimension of %ld",
                     operation->auxiliary_leading);
        break;
    case CUBLASLT_EPILOGUE_BIAS:
    case CUBLASLT_EPILOGUE_BGRADB:
        break;
    default:
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    return setting("STANDIN_NO_EPILOGUES", 0) ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_problem(const struct product *product)
{
    const struct operation *operation = &product->operation;
    const struct layout *a = product->layouts, *b = a + B, *c = a + C, *d = a + D;
    for (int i = A; i < MATRICES; i++) {
        cublasStatus_t status = check_layout(a + i, (char)('A' + i), d->batches);
        if (status != CUBLAS_STATUS_SUCCESS)
            return status;
    }
    const int32_t *turned = operation->transposed;
    BLAS_REQUIRE((turned[A] ? a->columns : a->rows) == d->rows &&
                     (turned[B] ? b->rows : b->columns) == d->columns &&
                     (turned[A] ? a->rows : a->columns) == (turned[B] ? b->columns : b->rows) &&
                     c->rows == d->rows && c->columns == d->columns,
                 INVALID_VALUE, "the shapes do not agree");
    BLAS_REQUIRE(d->batches == 1 || d->stride, INVALID_VALUE, "the batches of D overlap");
    bool wide = a->type == CUDA_R_32F, narrow = a->type == CUDA_R_16BF;
    BLAS_REQUIRE((wide || narrow) && b->type == a->type && c->type == d->type &&
                     (d->type == a->type || d->type == CUDA_R_32F) &&
                     operation->scale == CUDA_R_32F &&
                     (operation->compute == CUBLAS_COMPUTE_32F ||
                      (wide && operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32)),
                 NOT_SUPPORTED, "no such combination of types");
    return setting("STANDIN_NO_PRODUCTS", 0) ? CUBLAS_STATUS_NOT_SUPPORTED
                                             : check_epilogue(operation, d);
}

static struct product product_of(const void *operation, const void *a, const void *b, const void *c,
                                 const void *d)
{
    const struct layout *each[] = {a, b, c, d};
    return (struct product){*(const struct operation *)operation,
                            {*each[A], *each[B], *each[C], *each[D]}};
}

static uint64_t fingerprint(const struct product *product)
{
    const struct operation *operation = &product->operation;
    int kind =
        (int)operation->compute * 4 + operation->transposed[A] * 2 + operation->transposed[B];
    uint64_t sum = (uint64_t)kind << 32 | operation->epilogue;
    for (const struct layout *each = product->layouts; each < product->layouts + MATRICES; each++) {
        int64_t parts[] = {each->type,    each->rows,    each->columns,
                           each->leading, each->batches, each->stride};
        for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
            sum = sum * 0x100000001B3 + (uint64_t)parts[i];
    }
    return sum;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    BLAS_REQUIRE(lightHandle, NOT_INITIALIZED, "no handle");
    BLAS_REQUIRE(requestedAlgoCount > 0 && preference, INVALID_VALUE, "nothing is asked for");
    LOCKED;
    if (outside_captures(__func__, false)) /* NVIDIA does not promise that it may be in one */
        return CUBLAS_STATUS_INTERNAL_ERROR;
    trace("heuristic");
    struct product product = product_of(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
    cublasStatus_t status = check_problem(&product);
    *returnAlgoCount = status == CUBLAS_STATUS_SUCCESS;
    const struct preference *wanted = (const void *)preference;
    struct algorithm algorithm = {fingerprint(&product)};
    algorithm.workspace_bytes = wanted->workspace_bytes < WORKSPACE_NEEDED ? 0 : WORKSPACE_NEEDED;
    memcpy(algorithm.alignments, wanted->alignments, sizeof algorithm.alignments);
    *heuristicResultsArray = (cublasLtMatmulHeuristicResult_t){
        .workspaceSize = algorithm.workspace_bytes, .state = status};
    memcpy(&heuristicResultsArray->algo, &algorithm, sizeof algorithm);
    return status;
}

static cublasStatus_t check_pointers(const struct product *product, const struct algorithm *chosen)
{
    const struct layout *c = &product->layouts[C], *d = &product->layouts[D];
    for (int i = A; i < MATRICES; i++) {
        uintptr_t address = (uintptr_t)product->data[i];
        BLAS_REQUIRE(chosen->alignments[i] && address % chosen->alignments[i] == 0 &&
                         address % (uintptr_t)element_bytes(&product->layouts[i]) == 0,
                     NOT_SUPPORTED, "%c is not aligned to %u bytes", 'A' + i,
                     chosen->alignments[i]);
    }
    BLAS_REQUIRE(product->data[C] != product->data[D] ||
                     (c->leading == d->leading && c->stride == d->stride),
                 INVALID_VALUE, "C is D, but has another layout");
    BLAS_REQUIRE((uintptr_t)product->workspace % WORKSPACE_ALIGNMENT == 0 &&
                     product->workspace_bytes >= chosen->workspace_bytes,
                 INVALID_VALUE, "the workspace is too small or misaligned");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t Adesc,
                              const void *b, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    LOCKED;
    BLAS_REQUIRE(lightHandle && lightHandle->device == current_device, NOT_INITIALIZED,
                 "no handle of the current device");
    BLAS_REQUIRE(algo, NOT_SUPPORTED, "the stand-in needs an algorithm");
    struct product product = product_of(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
    struct algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    memcpy(product.data, (const void *[]){a, b, c, d}, sizeof product.data);
    product.alpha = *(const float *)alpha;
    product.beta = *(const float *)beta;
    product.workspace = workspace;
    product.workspace_bytes = workspaceSizeInBytes;
    cublasStatus_t status = check_problem(&product);
    if (status != CUBLAS_STATUS_SUCCESS ||
        (status = check_pointers(&product, &chosen)) != CUBLAS_STATUS_SUCCESS)
        return status;
    BLAS_REQUIRE(chosen.problem == fingerprint(&product), NOT_SUPPORTED,
                 "the algorithm was chosen for another problem");
    product.workspace_bytes = chosen.workspace_bytes;
    struct work work = {multiply, &product, sizeof product, .computes = true};
    return usable() || load_kernel(chosen.problem, "library load") || submit(stream, work)
               ? CUBLAS_STATUS_EXECUTION_FAILED
               : CUBLAS_STATUS_SUCCESS;
}
