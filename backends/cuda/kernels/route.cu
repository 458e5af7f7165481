/* Sending tokens to their experts, and bringing the results back. */
#include "experts.h"
#include "sort.cuh"

struct candidate {
    float score;
    int expert;
};

DEVICE bool is_better(candidate a, candidate b)
{
    return a.score > b.score || (a.score == b.score && a.expert < b.expert);
}

/* A warp takes one token. Each round finds the best of those that are worse than the last. */
static __global__ void choose_experts_kernel(route r, uint64_t *keys)
{
    int64_t token = thread_number() / WARP;
    if (token >= r.tokens)
        return;
    int lane = threadIdx.x % WARP;
    candidate last = {INFINITY, -1};
    for (int64_t choice = token * r.top_k; choice < (token + 1) * r.top_k; choice++) {
        candidate best = {-INFINITY, r.experts};
        for (int expert = lane; expert < r.experts; expert += WARP) {
            float score = r.scores[token * r.experts + expert];
            candidate own = {score == score ? score : -INFINITY, expert};
            if (is_better(last, own) && is_better(own, best))
                best = own;
        }
        for (int apart = WARP / 2; apart > 0; apart /= 2) {
            candidate other = {__shfl_xor_sync(ALL_LANES, best.score, apart),
                               __shfl_xor_sync(ALL_LANES, best.expert, apart)};
            if (is_better(other, best))
                best = other;
        }
        if (lane == 0) {
            r.choices[choice] = best.expert;
            keys[choice] = make_key(best.expert, choice);
        }
        last = best;
    }
}

static __global__ void place_choices_kernel(route r, const uint64_t *sorted, int count)
{
    int64_t own = thread_number();
    if (own < count) {
        uint32_t choice = (uint32_t)sorted[own];
        r.rows[choice] = (int32_t)own;
        r.row_tokens[own] = choice / r.top_k;
    }
    if (own < r.experts)
        r.ends[own] = count_below(sorted, count, make_key((uint32_t)own + 1, 0));
}

int64_t route_scratch(int64_t choices)
{
    return 2 * keys_bytes(choices);
}

int route_launches(int64_t choices)
{
    return 2 + sort_launches(choices);
}

void launch_route(queue q, const route *r, void *scratch)
{
    int64_t count = r->tokens * r->top_k;
    uint64_t *keys[] = {(uint64_t *)scratch, (uint64_t *)((char *)scratch + keys_bytes(count))};
    launch_threads(choose_experts_kernel, q, r->tokens * WARP, *r, keys[0]);
    const uint64_t *sorted = keys[launch_sort(q, keys, count)];
    launch_threads(place_choices_kernel, q, th_max(count, r->experts), *r, sorted, (int)count);
}

static __global__ void gather_sum_kernel(gather_sum s)
{
    place p = find_place(s.columns);
    if (p.line >= s.rows)
        return;
    const int32_t *ids = s.ids + p.line * s.terms;
    quad sum = load_quad(s.table, ids[0] * s.columns + p.column, p.count);
    for (int term = 1; term < s.terms; term++) {
        quad row = load_quad(s.table, ids[term] * s.columns + p.column, p.count);
        EACH_OF_FOUR (i)
            sum.v[i] += row.v[i];
    }
    store_quad(s.y, p.line * s.columns + p.column, p.count, sum);
}

void launch_gather_sum(queue q, const gather_sum *s)
{
    launch_threads(gather_sum_kernel, q, s->rows * th_divide_up(s->columns, 4), *s);
}
