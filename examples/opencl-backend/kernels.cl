/* The kernels, in OpenCL C 1.2. build.c defines SIDE and the TH_ names; nodes.c gives arguments.
 *
 * An operand is a pointer to its block, null if the operand is absent, and either the element at
 * which it starts (x_at) or a view (x_view). Neighbouring items touch neighbouring elements. There
 * are no atomics, and each sum has one order, so results repeat bit for bit. An output may be the
 * memory of an input, so nothing is `restrict`. */

#define GROUP (SIDE * SIDE)
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

long group_number(void)
{
    return (long)get_group_id(1) * get_num_groups(0) + get_group_id(0);
}

long item_number(void)
{
    return group_number() * GROUP + get_local_id(0);
}

/* A GPU divides 32-bit numbers many times faster. */
long divide(long a, long b)
{
    return (a | b) >> 32 ? a / b : (uint)a / (uint)b;
}

/* A strided tensor, with its last axis first. */
struct view {
    long start, rank, dims[TH_MAX_RANK], strides[TH_MAX_RANK];
};

/* Where the element with this row-major index is in its block. */
long locate(const struct view *view, long index)
{
    long at = view->start;
#pragma unroll
    for (int axis = 0; axis < TH_MAX_RANK; axis++) {
        if (axis + 1 == view->rank)
            return at + index * view->strides[axis];
        long rest = divide(index, view->dims[axis]);
        at += (index - rest * view->dims[axis]) * view->strides[axis];
        index = rest;
    }
    return at;
}

/* ---- Elementwise ops. GELU and SiLU are x * gate(x). */

#define GELU_SLOPE (2 * M_2_SQRTPI_F * M_SQRT1_2_F)
#define GELU_CUBIC 0.044715f

float gate(float x, long kind)
{
    if (kind == TH_GELU)
        return 0.5f + 0.5f * erf(x * M_SQRT1_2_F);
    return 1 / (1 + exp(kind == TH_SILU ? -x : -x * GELU_SLOPE * (1 + GELU_CUBIC * x * x)));
}

float activation(float x, long kind)
{
    if (kind == TH_RELU)
        return x < 0 ? 0 : x; /* keeps a NaN */
    return kind == TH_TANH ? tanh(x) : x * gate(x, kind);
}

float activation_gradient(float x, float dy, long kind)
{
    if (kind == TH_RELU)
        return x > 0 ? dy : 0;
    if (kind == TH_TANH)
        return dy * (1 - tanh(x) * tanh(x));
    float open = gate(x, kind), slope = open * (1 - open);
    if (kind == TH_GELU)
        slope = GELU_SLOPE / 4 * exp(-0.5f * x * x);
    else if (kind != TH_SILU)
        slope *= GELU_SLOPE * (1 + 3 * GELU_CUBIC * x * x);
    return dy * (open + x * slope);
}

float apply(long op, long flags, float a, float b, float c)
{
    switch (op) {
    case TH_OP_ADD:
        return a + b;
    case TH_OP_MUL:
        return a * b;
    case TH_OP_DIV:
        return a / b;
    case TH_OP_EXP:
        return exp(a);
    case TH_OP_LOG:
        return log(a);
    case TH_OP_SQRT:
        return sqrt(a);
    case TH_OP_ERF:
        return erf(a);
    case TH_OP_LESS:
        return a < b;
    case TH_OP_SELECT:
        return a != 0 ? b : c;
    case TH_OP_ACTIVATION:
        return activation(a, flags);
    default: /* TH_OP_ACTIVATION_GRADIENT */
        return activation_gradient(a, b, flags);
    }
}

float load(long type, global const void *x, long at)
{
    if (type == TH_BF16)
        return as_float((uint)((global const ushort *)x)[at] << 16);
    return type == TH_F32 ? ((global const float *)x)[at] : ((global const int *)x)[at];
}

void store(long type, global void *y, long at, float value)
{
    uint bits = as_uint(value);
    if (type == TH_F32)
        ((global float *)y)[at] = value;
    else if (type == TH_I32)
        ((global int *)y)[at] = convert_int_sat(value);
    else /* to the nearest, ties to even; rounding could turn a NaN into infinity */
        ((global ushort *)y)[at] =
            isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/* Only a copy has types other than fp32. */
KERNEL map(long op, long flags, long a_type, long y_type, global const float *a, struct view a_view,
           global const float *b, struct view b_view, global const float *c, struct view c_view,
           global float *y, long y_at, long count)
{
    long i = item_number();
    if (i >= count)
        return;
    long a_at = locate(&a_view, i);
    if (op != TH_OP_COPY)
        y[y_at + i] =
            apply(op, flags, a[a_at], b ? b[locate(&b_view, i)] : 0, c ? c[locate(&c_view, i)] : 0);
    else if (a_type == TH_I32 && y_type == TH_I32) /* a float would round it */
        ((global int *)y)[y_at + i] = ((global const int *)a)[a_at];
    else
        store(y_type, y, y_at + i, load(a_type, a, a_at));
}

KERNEL adam(global const float *weight, long weight_at, global const float *gradient,
            long gradient_at, global const float *mean, long mean_at, global const float *variance,
            long variance_at, global const float *scale, long scale_at, global const float *rate,
            long rate_at, global const float *epsilon, long epsilon_at, global const float *decay,
            long decay_at, global const float *l2, long l2_at, global float *new_weight,
            long new_weight_at, global float *new_mean, long new_mean_at,
            global float *new_variance, long new_variance_at, float beta1, float beta2, float rest1,
            float rest2, long count)
{
    long i = item_number();
    if (i >= count)
        return;
    float w = weight[weight_at + i];
    float g = gradient[gradient_at + i] * scale[scale_at] + w * l2[l2_at];
    float m = beta1 * mean[mean_at + i] + rest1 * g;
    float v = beta2 * variance[variance_at + i] + rest2 * (g * g);
    float change = m / (sqrt(v) + epsilon[epsilon_at]) * rate[rate_at];
    new_weight[new_weight_at + i] = w - (change + w * decay[decay_at]);
    new_mean[new_mean_at + i] = m;
    new_variance[new_variance_at + i] = v;
}

/* ---- Rows by id */

KERNEL gather(global const float *table, struct view table_view, global const int *ids,
              struct view ids_view, global float *y, long y_at, long height, long width, long count)
{
    long i = item_number();
    if (i >= count)
        return;
    long row = divide(i, width), column = i - row * width, id = ids[locate(&ids_view, row)];
    y[y_at + i] = id >= 0 && id < height ? table[locate(&table_view, id * width + column)] : 0;
}

/* y starts as the base. An item owns one column of the rows whose ids end in its bits, and goes
 * through all the ids in order. So no two items write one element. */
KERNEL scatter_add(global const int *ids, struct view ids_view, global const float *rows,
                   struct view rows_view, global float *y, long y_at, long id_count, long height,
                   long width, long owner_mask, long count)
{
    long i = item_number();
    if (i >= count)
        return;
    long owner = divide(i, width), column = i - owner * width;
    for (long row = 0; row < id_count; row++) {
        long id = ids[locate(&ids_view, row)];
        if ((id & owner_mask) == owner && id >= 0 && id < height)
            y[y_at + id * width + column] += rows[locate(&rows_view, row * width + column)];
    }
}

/* ---- Matrix products. A group makes a TILE by TILE square of y, and each item 4 by 4 of that. */

#define TILE (4 * SIDE)
#define PITCH (SIDE + 1) /* float4s; the spare one spreads a column over local memory's banks */

/* Copies SIDE steps along k of TILE lines, which are rows of a or columns of b, with zeros past
 * the edges. Neighbouring items go along whichever axis is contiguous. */
void load_tile(local float4 *tile, global const float *x, long line_stride, long k_stride,
               long lines, long steps)
{
#pragma unroll
    for (int part = 0; part < 4; part++) {
        uint i = part * GROUP + get_local_id(0);
        int line = k_stride == 1 ? i / SIDE : i % TILE, step = k_stride == 1 ? i % SIDE : i / TILE;
        ((local float *)(tile + step * PITCH))[line] =
            line < lines && step < steps ? x[line * line_stride + step * k_stride] : 0;
    }
}

/* At each step, every one of four rows times every one of four columns. */
float16 multiply_tiles(local const float4 *a, local const float4 *b)
{
    float16 square = 0;
#pragma unroll
    for (int step = 0; step < SIDE; step++)
        square += a[step * PITCH].s0000111122223333 * b[step * PITCH].s0123012301230123;
    return square;
}

KERNEL matmul(global const float *a, struct view a_view, long a_line, long a_step,
              global const float *b, struct view b_view, long b_line, long b_step,
              global const float *bias, long bias_at, global float *y, long y_at, long batch,
              long m, long k, long n)
{
    local float4 a_tile[SIDE * PITCH], b_tile[SIDE * PITCH];
    long across = (n + TILE - 1) / TILE, down = (m + TILE - 1) / TILE;
    long strip = divide(group_number(), across), matrix = divide(strip, down);
    long top = (strip - matrix * down) * TILE, left = (group_number() - strip * across) * TILE;
    if (matrix >= batch)
        return;
    a += locate(&a_view, (matrix * m + top) * k);
    b += locate(&b_view, matrix * k * n + left);

    int row = get_local_id(0) / SIDE, column = get_local_id(0) % SIDE;
    float16 square = 0;
    for (long done = 0; done < k; done += SIDE) {
        load_tile(a_tile, a + done * a_step, a_line, a_step, m - top, k - done);
        load_tile(b_tile, b + done * b_step, b_line, b_step, n - left, k - done);
        barrier(CLK_LOCAL_MEM_FENCE);
        square += multiply_tiles(a_tile + row, b_tile + column);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    float sums[16];
    vstore16(square, 0, sums);
#pragma unroll
    for (int i = 0; i < 16; i++) {
        long r = top + 4 * row + i / 4, c = left + 4 * column + i % 4;
        if (r < m && c < n)
            y[y_at + (matrix * m + r) * n + c] = sums[i] + (bias ? bias[bias_at + c] : 0);
    }
}

/* ---- Sums along rows */

float combine(bool largest, float a, float b)
{
    return largest ? (b > a || isnan(b) ? b : a) : a + b;
}

/* Combines, as a tree, the values of a team of `lanes` items that are `apart` from each other, and
 * gives each of them the result. All of the group must call it. */
float combine_lanes(local float *shared, bool largest, float value, int lane, int lanes, int apart)
{
    int item = get_local_id(0);
    shared[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = lanes / 2; reach > 0; reach /= 2) {
        if (lane < reach)
            shared[item] = combine(largest, shared[item], shared[item + reach * apart]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = shared[item - lane * apart];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

/* A team of lanes takes each row. Neighbouring items are of one team if the row is contiguous, and
 * of neighbouring rows if not. */
KERNEL reduce(long op, global const float *x, struct view x_view, global float *y, long y_at,
              long rows, long length, long stride, long lanes)
{
    local float shared[GROUP];
    bool largest = op == TH_OP_MAX;
    int item = get_local_id(0), teams = GROUP / (int)lanes, apart = stride == 1 ? 1 : teams;
    int lane = item / apart % (int)lanes, team = stride == 1 ? item / (int)lanes : item % teams;
    long row = group_number() * teams + team;
    float value = largest ? -INFINITY : 0;
    if (row < rows) {
        x += locate(&x_view, row * length);
        for (long i = lane; i < length; i += lanes)
            value = combine(largest, value, x[i * stride]);
    }
    value = combine_lanes(shared, largest, value, lane, lanes, apart);
    if (row < rows && lane == 0)
        y[y_at + row] = value;
}

/* ---- Norms. A group takes a row; a spare group goes along with a row of no elements. */

#define EACH(i, width) for (long i = get_local_id(0); i < (width); i += GROUP)

float group_sum(local float *shared, float value)
{
    return combine_lanes(shared, false, value, get_local_id(0), GROUP, 1);
}

/* What a norm takes off the row, and what it then divides by. */
float2 mean_and_deviation(local float *shared, global const float *x, long width, long flags,
                          float epsilon)
{
    float sum = 0, squares = 0;
    EACH (i, flags & TH_NORM_RMS ? 0 : width)
        sum += x[i];
    float mean = group_sum(shared, sum) / width;
    EACH (i, width)
        squares += (x[i] - mean) * (x[i] - mean);
    return (float2)(mean, sqrt(group_sum(shared, squares) / width + epsilon));
}

KERNEL norm(global float *y, long y_at, global const float *x, long x_at, global const float *gain,
            long gain_at, global const float *bias, long bias_at, long flags, float epsilon,
            long rows, long columns)
{
    local float shared[GROUP];
    long start = group_number() * columns, width = group_number() < rows ? columns : 0;
    x += x_at + start;
    float2 row = mean_and_deviation(shared, x, width, flags, epsilon);
    EACH (i, width)
        y[y_at + start + i] =
            (x[i] - row.s0) / row.s1 * gain[gain_at + i] + (bias ? bias[bias_at + i] : 0);
}

/* The sums of the columns of `terms` are the gain's gradient. */
KERNEL norm_gradient(global float *dx, long dx_at, global float *terms, long terms_at,
                     global const float *x, long x_at, global const float *gain, long gain_at,
                     global const float *dy, long dy_at, long flags, float epsilon, long rows,
                     long columns)
{
    local float shared[GROUP];
    long start = group_number() * columns, width = group_number() < rows ? columns : 0;
    x += x_at + start;
    dy += dy_at + start;
    float2 row = mean_and_deviation(shared, x, width, flags, epsilon);
    float sum = 0, along = 0;
    EACH (i, width) {
        float unit = (x[i] - row.s0) / row.s1, dunit = dy[i] * gain[gain_at + i];
        terms[terms_at + start + i] = dy[i] * unit;
        sum += dunit;
        along += dunit * unit;
    }
    sum = group_sum(shared, flags & TH_NORM_RMS ? 0 : sum) / width;
    along = group_sum(shared, along) / width;
    EACH (i, width) {
        float unit = (x[i] - row.s0) / row.s1;
        dx[dx_at + start + i] = (dy[i] * gain[gain_at + i] - unit * along - sum) / row.s1;
    }
}

/* ---- Random numbers, as <trainhost/random.h> defines them */

uint4 philox(uint4 counter, uint2 key)
{
    const uint2 factors = (uint2)(0xD2511F53, 0xCD9E8D57);
    for (int round = 0; round < 10; round++) {
        uint2 high = mul_hi(factors, counter.even), low = factors * counter.even;
        counter = (uint4)(high.s1 ^ counter.s1 ^ key.s0, low.s1, high.s0 ^ counter.s3 ^ key.s1,
                          low.s0);
        key += (uint2)(0x9E3779B9, 0xBB67AE85);
    }
    return counter;
}

/* y is [rows, as, bs, length], and an item makes four numbers of a line. With an x, it gives x
 * after dropout in their place. */
KERNEL draw(global const float *x, long x_at, global const uint *key, long key_at,
            global const uint *rows, long rows_at, global float *y, long y_at, long stream,
            float rate, float scale, long as, long bs, long length, long count)
{
    long i = item_number();
    if (i >= count)
        return;
    long fours = (length + 3) / 4, line = divide(i, fours), four = i - line * fours;
    long plane = divide(line, bs), b = line - plane * bs;
    long row = divide(plane, as), a = plane - row * as;
    uint4 counter = (uint4)((uint)four, (uint)b, rows[rows_at + row], key[key_at + 1]);
    uint4 words = philox(counter, (uint2)(key[key_at], (uint)stream ^ (uint)a * 0x9E3779B9));
    float numbers[4];
    vstore4(convert_float4(words >> 8) * 0x1p-24f, 0, numbers);
#pragma unroll
    for (int j = 0; j < 4; j++) {
        long at = line * length + 4 * four + j;
        if (4 * four + j < length)
            y[y_at + at] = !x ? numbers[j] : numbers[j] < rate ? 0 : x[x_at + at] * scale;
    }
}
