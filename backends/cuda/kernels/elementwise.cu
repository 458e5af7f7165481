/* Kernels in which a result needs only the operands at its own place. A thread reads all of its
 * quad before it writes, so each may work in place. */
#include "columns.cuh"

/* Few enough that a small batch still fills the GPU. */
constexpr int SUMMED_ROWS = 64;

int64_t column_parts(int64_t rows)
{
    return th_divide_up(rows, SUMMED_ROWS);
}

DEVICE float apply(th_op op, float a, float b, float c)
{
    switch (op) {
    case TH_OP_ADD:
        return a + b;
    case TH_OP_MUL:
        return a * b;
    case TH_OP_DIV:
        return a / b;
    case TH_OP_EXP:
        return expf(a);
    case TH_OP_LOG:
        return logf(a);
    case TH_OP_SQRT:
        return sqrtf(a);
    case TH_OP_ERF:
        return erff(a);
    case TH_OP_LESS:
        return a < b ? 1 : 0;
    case TH_OP_SELECT:
        return a != 0 ? b : c;
    default:
        return a;
    }
}

struct steps {
    int64_t of[3]; /* each input's stride along a line */
};

static __global__ void map_kernel(map m, steps step, int64_t lines, int64_t length)
{
    place p = find_place(length);
    if (p.line >= lines)
        return;
    quad x[3] = {}, y;
#pragma unroll
    for (int i = 0; i < 3; i++)
        if (m.inputs[i].data)
            x[i] =
                load_quad(m.inputs[i], offset_of(m.layouts[i], 1, p.line) + p.column * step.of[i],
                          p.count, step.of[i]);
    EACH_OF_FOUR (i)
        y.v[i] = apply(m.op, x[0].v[i], x[1].v[i], x[2].v[i]);
    store_quad(m.y, p.line * length + p.column, p.count, y);
}

void launch_map(queue q, const map *m)
{
    int last = m->layouts[0].shape.rank - 1;
    int64_t length = m->layouts[0].shape.dims[last];
    int64_t lines = th_elements(m->layouts[0].shape) / length;
    steps step = {
        {m->layouts[0].strides[last], m->layouts[1].strides[last], m->layouts[2].strides[last]}};
    launch_threads(map_kernel, q, lines * th_divide_up(length, 4), *m, step, lines, length);
}

static __global__ void keep_or_clear_kernel(const float *condition, const float *x, float *y,
                                            int64_t count)
{
    bool keeps = *condition != 0;
    if (keeps && x == y)
        return;
    for (int64_t at = 4 * thread_number(); at < count; at += 4 * (int64_t)gridDim.x * blockDim.x) {
        int some = at_most(4, count - at);
        store_quad({y, nullptr}, at, some, load_quad(keeps ? x : nullptr, at, some));
    }
}

/* The grid is small, because most launches have nothing to do. */
void launch_keep_or_clear(queue q, const float *condition, const float *x, float *y, int64_t count)
{
    int64_t threads = th_min(th_divide_up(count, 4), 1024 * BLOCK);
    launch_threads(keep_or_clear_kernel, q, threads, condition, x, y, count);
}

static __global__ void convert_kernel(const void *x, th_tensor layout, void *y, th_type type,
                                      int64_t count)
{
    int64_t to = thread_number();
    if (to >= count)
        return;
    int64_t from = offset_of(layout, 0, to);
    if (layout.type != TH_I32)
        ((int32_t *)y)[to] = __float2int_rz(load({x, layout.type == TH_BF16}, from));
    else if (type == TH_I32)
        ((int32_t *)y)[to] = ((const int32_t *)x)[from];
    else
        store(type == TH_F32 ? target{(float *)y, nullptr} : target{nullptr, (uint16_t *)y}, to,
              (float)((const int32_t *)x)[from]);
}

void launch_convert(queue q, const void *x, th_value layout, void *y, th_type type)
{
    int64_t count = th_elements(layout->shape);
    launch_threads(convert_kernel, q, count, x, *layout, y, type, count);
}

/* ---- Activations. GELU and SiLU are x times a gate. */

constexpr float GELU_SLOPE = 1.5957691216F, GELU_CUBIC = 0.044715F;
constexpr float ROOT_HALF = 0.7071067812F, BELL_HEIGHT = 0.3989422804F;

/* The quick forms are within an ulp of 1, and keep these kernels bound by memory. */
DEVICE float sigmoid(float x)
{
    return __fdividef(1, 1 + __expf(-x));
}

DEVICE float gate(uint32_t kind, float x)
{
    if (kind == TH_GELU)
        return 0.5F + 0.5F * erff(x * ROOT_HALF);
    return sigmoid(kind == TH_SILU ? x : x * (GELU_SLOPE + GELU_SLOPE * GELU_CUBIC * x * x));
}

DEVICE float activated(uint32_t kind, float x)
{
    if (kind == TH_RELU)
        return x < 0 ? 0 : x;
    return kind == TH_TANH ? tanhf(x) : x * gate(kind, x);
}

DEVICE float sloped(uint32_t kind, float x, float dy)
{
    if (kind == TH_RELU)
        return 0 < x ? dy : 0;
    if (kind == TH_TANH)
        return dy * (1 - tanhf(x) * tanhf(x));
    float open = gate(kind, x);
    float slope = kind == TH_GELU ? BELL_HEIGHT * __expf(-0.5F * x * x) : open * (1 - open);
    if (kind == TH_GELU_TANH)
        slope *= GELU_SLOPE + 3 * GELU_SLOPE * GELU_CUBIC * x * x;
    return dy * (open + x * slope);
}

/* Returns the y that it stores. */
template <uint32_t KIND> DEVICE quad activate(const activation &a, place p)
{
    int count = p.count;
    int64_t at = p.line * a.pitches[3] + p.column;
    quad x = load_quad(a.x, p.line * a.pitches[0] + p.column, count), y, dfactor;
    quad factor = a.factor.data ? load_quad(a.factor, p.line * a.pitches[1] + p.column, count)
                                : quad{{1, 1, 1, 1}};
    if (!a.dy.data) {
        EACH_OF_FOUR (i)
            y.v[i] = activated(KIND, x.v[i]) * factor.v[i];
        store_quad(a.y, at, count, y);
        return y;
    }
    quad dy = load_quad(a.dy, p.line * a.pitches[2] + p.column, count);
    EACH_OF_FOUR (i)
        y.v[i] = sloped(KIND, x.v[i], dy.v[i] * factor.v[i]);
    store_quad(a.y, at, count, y);
    if (!a.factor.data)
        return y;
    EACH_OF_FOUR (i)
        dfactor.v[i] = activated(KIND, x.v[i]) * dy.v[i];
    store_quad(a.dfactor, at, count, dfactor);
    return y;
}

template <uint32_t KIND> static __global__ void activation_kernel(activation a)
{
    place p = a.rows > 1
                  ? find_place(a.columns)
                  : place{0, thread_number() * 4, at_most(4, a.columns - thread_number() * 4)};
    if (p.line < a.rows && p.column < a.columns)
        activate<KIND>(a, p);
}

template <uint32_t KIND> static __global__ void summing_activation_kernel(activation a)
{
    reduce_columns<SUMMED_ROWS>(TH_OP_SUM, a.rows, a.columns, a.sum_parts,
                                [&](place p) { return activate<KIND>(a, p); });
}

template <uint32_t KIND> static void launch_kind(queue q, const activation *a)
{
    if (a->sum_parts)
        launch(summing_activation_kernel<KIND>, q, column_blocks(column_parts(a->rows), a->columns),
               BLOCK, *a);
    else
        launch_threads(activation_kernel<KIND>, q, a->rows * th_divide_up(a->columns, 4), *a);
}

void launch_activation(queue q, const activation *a)
{
    auto launcher = a->kind == TH_RELU        ? launch_kind<TH_RELU>
                    : a->kind == TH_GELU      ? launch_kind<TH_GELU>
                    : a->kind == TH_GELU_TANH ? launch_kind<TH_GELU_TANH>
                    : a->kind == TH_SILU      ? launch_kind<TH_SILU>
                                              : launch_kind<TH_TANH>;
    launcher(q, a);
}

/* ---- Dropout and RoPE */

/* y: [rows, as, bs, length] */
struct dropout {
    draw numbers;
    source x;
    target y;
    int64_t lines, as, bs, length;
};

/* Returns the y that it stores. */
DEVICE quad drop(const dropout &d, place p)
{
    int64_t at = p.line * d.length + p.column;
    float rate = d.numbers.rate;
    quad y = random_quad(d.numbers, p.line / d.bs / d.as, (uint32_t)(p.line / d.bs % d.as),
                         (uint32_t)(p.line % d.bs), (uint32_t)(p.column / 4));
    if (d.x.data) {
        quad kept = load_quad(d.x, at, p.count);
        EACH_OF_FOUR (i)
            y.v[i] = y.v[i] < rate ? 0 : kept.v[i] * (1 / (1 - rate));
    }
    store_quad(d.y, at, p.count, y);
    return y;
}

static __global__ void dropout_kernel(dropout d)
{
    place p = find_place(d.length);
    if (p.line < d.lines)
        drop(d, p);
}

static __global__ void summing_dropout_kernel(dropout d, float *sum_parts)
{
    reduce_columns<SUMMED_ROWS>(TH_OP_SUM, d.lines, d.length, sum_parts,
                                [&](place p) { return drop(d, p); });
}

void launch_dropout(queue q, draw numbers, source x, target y, th_shape shape, float *sum_parts)
{
    int64_t length = shape.dims[shape.rank - 1], lines = th_elements(shape) / length;
    int64_t as = shape.rank > 3 ? shape.dims[1] : 1;
    int64_t bs = shape.rank > 2 ? shape.dims[shape.rank - 2] : 1;
    dropout d = {numbers, x, y, lines, as, bs, length};
    if (sum_parts)
        launch(summing_dropout_kernel, q, column_blocks(column_parts(lines), length), BLOCK, d,
               sum_parts);
    else
        launch_threads(dropout_kernel, q, lines * th_divide_up(length, 4), d);
}

static __global__ void rope_kernel(source x, const float *cosines, const float *sines, float turn,
                                   target y, int64_t lines, int64_t positions, int64_t heads,
                                   int64_t turned, int64_t size)
{
    place p = find_place(size);
    if (p.line >= lines)
        return;
    int64_t at = p.line * size + p.column;
    if (turned < heads && p.line % heads >= turned) {
        if (x.data != y.bf16 && x.data != y.fp32)
            store_quad(y, at, p.count, load_quad(x, at, p.count));
        return;
    }
    int64_t angle = (p.line / heads % positions * size + p.column) / 2;
    quad from = load_quad(x, at, p.count);
    quad c = load_quad(cosines, angle, p.count / 2), s = load_quad(sines, angle, p.count / 2);
    float2 low = rotate(from.v[0], from.v[1], c.v[0], turn * s.v[0]);
    float2 high = rotate(from.v[2], from.v[3], c.v[1], turn * s.v[1]);
    store_quad(y, at, p.count, {{low.x, low.y, high.x, high.y}});
}

void launch_rope(queue q, source x, const float *cosines, const float *sines, float turn, target y,
                 th_shape shape, int64_t unturned)
{
    int64_t size = shape.dims[3], lines = th_elements(shape) / size;
    launch_threads(rope_kernel, q, lines * th_divide_up(size, 4), x, cosines, sines, turn, y, lines,
                   shape.dims[1], shape.dims[2], shape.dims[2] - unturned, size);
}
