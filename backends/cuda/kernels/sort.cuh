/* A stable sort of rows by their ids, with no atomics. */
#ifndef CUDA_SORT_CUH
#define CUDA_SORT_CUH

#include "common.cuh"

constexpr int MERGED_RUNS = 8;

/* A key holds an id above the number of a row, so no two are equal. */
DEVICE uint64_t make_key(uint32_t id, int64_t row)
{
    return (uint64_t)id << 32 | (uint64_t)row;
}

DEVICE uint32_t id_of(uint64_t key)
{
    return (uint32_t)(key >> 32);
}

DEVICE int count_below(const uint64_t *sorted, int count, uint64_t key)
{
    int low = 0, high = count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (sorted[middle] < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Merges sorted runs of `length` keys. A key's place is the number of smaller keys in those runs.
 */
static __global__ void merge_keys_kernel(const uint64_t *from, uint64_t *to, int64_t count,
                                         int length)
{
    int64_t own = thread_number(), merged = (int64_t)length * MERGED_RUNS;
    if (own >= count)
        return;
    uint64_t key = from[own];
    int64_t first = own - own % merged, place = first;
    for (int64_t run = first; run < first + merged && run < count; run += length)
        place += count_below(from + run, at_most(length, count - run), key);
    to[place] = key;
}

static int64_t keys_bytes(int64_t count)
{
    return th_round_up(count * (int64_t)sizeof(uint64_t), sizeof(quad));
}

static int sort_launches(int64_t count)
{
    int launches = 0;
    for (int64_t length = 1; length < count; length *= MERGED_RUNS)
        launches++;
    return launches;
}

/* Sorts the first list, by way of the second. Returns the number of the one that has the result. */
static int launch_sort(queue q, uint64_t *const (&keys)[2], int64_t count)
{
    int now = 0;
    for (int64_t length = 1; length < count; length *= MERGED_RUNS, now = !now)
        launch_threads(merge_keys_kernel, q, count, keys[now], keys[!now], count, (int)length);
    return now;
}

#endif
