/* Sums and maxima. A pass cuts the terms into chunks and leaves [chunks, results], which the next
 * pass takes in turn, until one chunk is left. */
#include "columns.cuh"

constexpr int LINE_CHUNK = 4096, COLUMN_CHUNK = 256;

struct pass {
    th_op op;
    source x;
    th_tensor layout;
    int64_t results, terms, stride, chunks;
    bool by_columns; /* neighbouring results have neighbouring terms */
    float *y;
};

/* A warp takes one chunk of one result. */
static __global__ void lines_kernel(pass p)
{
    int64_t warp = thread_number() / WARP, first = warp / p.results * LINE_CHUNK;
    if (first >= p.terms)
        return;
    int64_t start = offset_of(p.layout, 1, warp % p.results) + first * p.stride;
    int terms = at_most(LINE_CHUNK, p.terms - first), lane = threadIdx.x % WARP;
    float total = nothing(p.op);
    for (int term = lane * 4; term < terms; term += WARP * 4) {
        int count = at_most(4, terms - term);
        quad x = load_quad(p.x, start + term * p.stride, count, p.stride);
        EACH_OF_FOUR (i)
            if (i < count)
                total = take(p.op, total, x.v[i]);
    }
    total = p.op == TH_OP_MAX ? max_of_lanes(total) : sum_of_lanes(total);
    if (lane == 0)
        p.y[warp] = total;
}

static __global__ void columns_kernel(pass p)
{
    reduce_columns<COLUMN_CHUNK>(p.op, p.terms, p.results, p.y, [&](place at) {
        return load_quad(p.x, at.line * p.stride + at.column, at.count);
    });
}

static pass plan_pass(th_op op, source x, th_tensor layout)
{
    int last = layout.shape.rank - 1;
    int64_t terms = layout.shape.dims[last], results = th_elements(layout.shape) / terms;
    bool by_columns = last == 1 && results > 1 && layout.strides[0] == 1;
    int64_t chunks = th_divide_up(terms, by_columns ? COLUMN_CHUNK : LINE_CHUNK);
    return {op, x, layout, results, terms, layout.strides[last], chunks, by_columns, nullptr};
}

static pass pass_after(const pass &p)
{
    th_tensor parts = {TH_F32, 0, TH_SHAPE(p.results, p.chunks), {1, p.results}};
    return plan_pass(p.op, {p.y, false}, parts);
}

static int64_t room_for(const pass &p)
{
    return th_round_up(p.chunks * p.results, 4);
}

int64_t reduce_scratch(th_tensor layout)
{
    int64_t floats = 0;
    for (pass p = plan_pass(TH_OP_SUM, {}, layout); p.chunks > 1; p = pass_after(p))
        floats += room_for(p);
    return floats;
}

int reduce_launches(th_tensor layout)
{
    int launches = 1;
    for (pass p = plan_pass(TH_OP_SUM, {}, layout); p.chunks > 1; p = pass_after(p))
        launches++;
    return launches;
}

void launch_reduce(queue q, th_op op, source x, th_tensor layout, float *y, float *scratch)
{
    for (pass p = plan_pass(op, x, layout);; p = pass_after(p)) {
        p.y = p.chunks > 1 ? scratch : y;
        if (p.by_columns)
            launch(columns_kernel, q, column_blocks(p.chunks, p.results), BLOCK, p);
        else
            launch_threads(lines_kernel, q, p.chunks * p.results * WARP, p);
        if (p.chunks == 1)
            return;
        scratch += room_for(p);
    }
}
