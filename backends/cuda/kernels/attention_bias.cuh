/* Attention's learned bias, and its gradient. */
#ifndef CUDA_ATTENTION_BIAS_CUH
#define CUDA_ATTENTION_BIAS_CUH

#include "attention_mask.cuh"

/* Whether a block owns queries and steps through keys, or the other way round. */
enum owner { BY_QUERIES, BY_KEYS };

/* Queries and keys count from the tile's corner. */

template <typename Mask>
DEVICE int bucket_of(const attention &a, const Mask &mask, unsigned query, unsigned key)
{
    int reach = a.bias.reach, ahead = (int)mask.ahead(query, key);
    return a.bias.buckets[reach + (ahead < -reach ? -reach : ahead < reach ? ahead : reach)];
}

/* The start of a query's or a key's numbers in [batch, heads, length, buckets]. */
template <owner SIDE> DEVICE int64_t bias_row(const attention &a, corner at, unsigned token)
{
    int64_t line = (int64_t)at.batch * a.heads + at.head;
    int64_t first = SIDE == BY_QUERIES ? line * a.queries + at.query : line * a.keys + at.key;
    return (first + token) * a.bias.count;
}

/* Only for a score that is seen, since a tile may reach past the operands. */
template <typename Mask>
DEVICE float bias_of(const attention &a, const Mask &mask, corner at, unsigned query, unsigned key)
{
    int bucket = bucket_of(a, mask, query, key);
    float bias = a.bias.query[bias_row<BY_QUERIES>(a, at, query) + bucket];
    return a.bias.key ? bias + a.bias.key[bias_row<BY_KEYS>(a, at, key) + bucket] : bias;
}

template <owner OWNER> DEVICE float *bias_gradient_of(const attention &a)
{
    return OWNER == BY_QUERIES ? a.bias.dquery : a.bias.dkey;
}

/* One thread sums the gradient of one query's or key's bias, which starts as zeros. It goes through
 * the other side in order, and a bucket's distances are neighbours, so it needs one sum at a time.
 * That is stored without a read, unless the caller says that the order may start again. */
template <owner OWNER> struct bias_sum {
    float *home = nullptr, sum = 0;

    __device__ __forceinline__ void finish(bool revisits)
    {
        if (home)
            *home = revisits ? *home + sum : sum;
    }

    /* `ds(i)` is the gradient of the thread's score with token i of the other side. */
    template <typename Mask, typename Gradient>
    __device__ __forceinline__ void take(const attention &a, const Mask &mask, corner at,
                                         unsigned others, bool revisits, Gradient ds)
    {
        unsigned own = threadIdx.x;
        float *row = bias_gradient_of<OWNER>(a) + bias_row<OWNER>(a, at, own);
#pragma unroll 4
        for (unsigned i = 0; i < others; i++) {
            unsigned query = OWNER == BY_QUERIES ? own : i, key = OWNER == BY_QUERIES ? i : own;
            if (!mask.sees(query, key))
                continue;
            float *next = row + bucket_of(a, mask, query, key);
            if (next != home) {
                finish(revisits);
                home = next;
                sum = 0;
            }
            sum += ds(i);
        }
    }
};

/* Without a queue, kernels are only being loaded. */
static inline void clear_bias_gradients(queue q, const attention &a)
{
    size_t bytes = (size_t)a.batch * a.heads * a.bias.count * sizeof(float);
    if (q && a.bias.dquery)
        cudaMemsetAsync(a.bias.dquery, 0, bytes * a.queries, q);
    if (q && a.bias.dkey)
        cudaMemsetAsync(a.bias.dkey, 0, bytes * a.keys, q);
}

#endif
