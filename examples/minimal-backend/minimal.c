/* A whole backend in one file: the primitives as plain loops, on one thread. The core lowers every
 * other op to these, so it trains every model. Start your own backend from a copy of it.
 *
 *     cc -O2 -shared -fPIC -o backend-minimal.so minimal.c \
 *         $(pkg-config --cflags --libs trainhost) -lm
 *     trainhost --params params.yaml --backend ./backend-minimal.so
 *
 * ops.h says what each op computes, and backend.h what each slot must do. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/backend.h>
#include <trainhost/plan.h>
#include <trainhost/system.h>

/* ---- Reading operands
 *
 * An output is dense, but an input may be transposed or broadcast. So the loops go a line at a
 * time, where a line is a run along the last axis, and its elements are a fixed stride apart. */

struct line {
    const float *first;
    int64_t stride;
};

/* The stride of an axis, where -1 is the last. A scalar has no axes. */
static int64_t stride_of(th_value x, int axis)
{
    return x->shape.rank > 0 ? x->strides[x->shape.rank + axis] : 0;
}

static int64_t line_count(th_value x)
{
    return th_elements(x->shape) / th_dim(x, -1);
}

/* A line of one of the node's fp32 inputs. An input that the op lacks reads as zeros. */
static struct line line_of(const th_node *node, const th_operands *at, int input, int64_t number)
{
    static const float zero = 0;
    th_value x = node->inputs[input];
    if (!x)
        return (struct line){&zero, 0};
    const float *data = at->inputs[input];
    return (struct line){data + th_element_offset(x, number * th_dim(x, -1)), stride_of(x, -1)};
}

static float element(struct line line, int64_t i)
{
    return line.first[i * line.stride];
}

/* Element i of an int32 input that has one axis. */
static int32_t integer(const th_node *node, const th_operands *at, int input, int64_t i)
{
    const int32_t *data = at->inputs[input];
    return data[i * stride_of(node->inputs[input], -1)];
}

/* ---- The primitives */

static float apply(th_op op, float a, float b, float c)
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
    default: /* TH_OP_SELECT */
        return a != 0 ? b : c;
    }
}

/* The output may be an input's memory. That is safe, as each element is read before it is set. */
static void elementwise(const th_node *node, const th_operands *at)
{
    int64_t lines = line_count(node->outputs[0]), length = th_dim(node->outputs[0], -1);
    float *y = at->outputs[0];
    for (int64_t line = 0; line < lines; line++) {
        struct line a = line_of(node, at, 0, line);
        struct line b = line_of(node, at, 1, line);
        struct line c = line_of(node, at, 2, line);
        for (int64_t i = 0; i < length; i++)
            *y++ = apply(node->op, element(a, i), element(b, i), element(c, i));
    }
}

/* A double holds every fp32 and every int32 exactly. This backend is given no other type. */
static double get(th_type type, const void *data, int64_t i)
{
    if (type == TH_I32)
        return ((const int32_t *)data)[i];
    return ((const float *)data)[i];
}

static void put(th_type type, void *data, int64_t i, double value)
{
    if (type == TH_I32)
        ((int32_t *)data)[i] = (int32_t)fmin(fmax(value, INT32_MIN), INT32_MAX);
    else
        ((float *)data)[i] = (float)value;
}

static void copy(const th_node *node, const th_operands *at)
{
    th_value x = node->inputs[0], y = node->outputs[0];
    int64_t count = th_elements(x->shape), length = th_dim(x, -1), stride = stride_of(x, -1);
    for (int64_t done = 0; done < count; done += length) {
        int64_t first = th_element_offset(x, done);
        for (int64_t i = 0; i < length; i++)
            put(y->type, at->outputs[0], done + i, get(x->type, at->inputs[0], first + i * stride));
    }
}

static void gather(const th_node *node, const th_operands *at)
{
    int64_t rows = th_dim(node->inputs[0], 0), width = th_dim(node->inputs[0], 1);
    float *y = at->outputs[0];
    for (int64_t n = 0; n < th_dim(node->inputs[1], 0); n++) {
        int32_t id = integer(node, at, 1, n);
        bool inside = id >= 0 && id < rows;
        struct line row = line_of(node, at, 0, inside ? id : 0);
        for (int64_t i = 0; i < width; i++)
            *y++ = inside ? element(row, i) : 0;
    }
}

static void scatter_add(const th_node *node, const th_operands *at)
{
    int64_t rows = th_dim(node->inputs[0], 0), width = th_dim(node->inputs[0], 1);
    float *y = at->outputs[0];
    if (y != at->inputs[0]) /* the base may be in place already */
        copy(node, at);
    for (int64_t n = 0; n < th_dim(node->inputs[1], 0); n++) {
        int32_t id = integer(node, at, 1, n);
        if (id < 0 || id >= rows)
            continue;
        struct line row = line_of(node, at, 2, n);
        for (int64_t i = 0; i < width; i++)
            y[id * width + i] += element(row, i);
    }
}

/* A sum or a maximum. A long sum in fp32 would lose its small terms. */
static void reduce(const th_node *node, const th_operands *at)
{
    int64_t lines = line_count(node->inputs[0]), length = th_dim(node->inputs[0], -1);
    float *y = at->outputs[0];
    for (int64_t line = 0; line < lines; line++) {
        struct line x = line_of(node, at, 0, line);
        double result = element(x, 0);
        for (int64_t i = 1; i < length; i++) {
            float value = element(x, i);
            if (node->op == TH_OP_SUM)
                result += value;
            else if (value > result || isnan(value))
                result = value;
        }
        y[line] = (float)result;
    }
}

/* A product goes a tile at a time, so that it works within the cache whatever the strides. */
enum { TILE = 32 };

struct matrix {
    const float *first;
    int64_t rows, columns, row_stride, column_stride;
};

static struct matrix matrix_of(const th_node *node, const th_operands *at, int input,
                               int64_t number)
{
    th_value x = node->inputs[input];
    return (struct matrix){line_of(node, at, input, number * th_dim(x, -2)).first, th_dim(x, -2),
                           th_dim(x, -1), stride_of(x, -2), stride_of(x, -1)};
}

/* Copies the tile whose corner is at (row, column). Past the matrix's edges, it has zeros. */
static void read_tile(struct matrix x, int64_t row, int64_t column, double tile[TILE][TILE])
{
    memset(tile, 0, sizeof(double[TILE][TILE]));
    for (int64_t i = 0; i < th_min(TILE, x.rows - row); i++)
        for (int64_t j = 0; j < th_min(TILE, x.columns - column); j++)
            tile[i][j] = x.first[(row + i) * x.row_stride + (column + j) * x.column_stride];
}

/* Computes the tile of y = a b whose corner is at (row, column). */
static void multiply_tile(struct matrix a, struct matrix b, float *y, int64_t row, int64_t column)
{
    int64_t height = th_min(TILE, a.rows - row), width = th_min(TILE, b.columns - column);
    double left[TILE][TILE], right[TILE][TILE], sums[TILE][TILE] = {{0}};
    for (int64_t done = 0; done < a.columns; done += TILE) {
        read_tile(a, row, done, left);
        read_tile(b, done, column, right);
        for (int64_t i = 0; i < height; i++)
            for (int64_t k = 0; k < th_min(TILE, a.columns - done); k++)
                for (int64_t j = 0; j < TILE; j++) /* a fixed count lets the compiler vectorize */
                    sums[i][j] += left[i][k] * right[k][j];
    }
    for (int64_t i = 0; i < height; i++)
        for (int64_t j = 0; j < width; j++)
            y[(row + i) * b.columns + column + j] = (float)sums[i][j];
}

static void matmul(const th_node *node, const th_operands *at)
{
    int64_t rows = th_dim(node->outputs[0], -2), columns = th_dim(node->outputs[0], -1);
    int64_t matrices = line_count(node->outputs[0]) / rows;
    float *y = at->outputs[0];
    for (int64_t n = 0; n < matrices; n++) {
        struct matrix a = matrix_of(node, at, 0, n), b = matrix_of(node, at, 1, n);
        for (int64_t row = 0; row < rows; row += TILE)
            for (int64_t column = 0; column < columns; column += TILE)
                multiply_tile(a, b, y + n * rows * columns, row, column);
    }
}

/* Turns a counter into four random words, in place. random.h defines this and its use below. */
static void philox(uint32_t key0, uint32_t key1, uint32_t words[4])
{
    for (int round = 0; round < 10; round++) {
        uint64_t p = (uint64_t)0xD2511F53 * words[0], q = (uint64_t)0xCD9E8D57 * words[2];
        words[0] = (uint32_t)(q >> 32) ^ words[1] ^ key0;
        words[1] = (uint32_t)q;
        words[2] = (uint32_t)(p >> 32) ^ words[3] ^ key1;
        words[3] = (uint32_t)p;
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
}

/* The output is [rows, a, b, length], where the axes a and b may be absent. */
static void uniform(const th_node *node, const th_operands *at)
{
    th_value output = node->outputs[0];
    int64_t a_count = output->shape.rank > 3 ? th_dim(output, -3) : 1;
    int64_t b_count = output->shape.rank > 2 ? th_dim(output, -2) : 1;
    int64_t lines = line_count(output), length = th_dim(output, -1);
    uint32_t seed = (uint32_t)integer(node, at, 0, 0), step = (uint32_t)integer(node, at, 0, 1);
    float *y = at->outputs[0];
    for (int64_t line = 0; line < lines; line++) {
        uint32_t row = (uint32_t)integer(node, at, 1, line / b_count / a_count);
        uint32_t a = (uint32_t)(line / b_count % a_count), b = (uint32_t)(line % b_count);
        for (int64_t done = 0; done < length; done += 4) {
            uint32_t words[4] = {(uint32_t)(done / 4), b, row, step};
            philox(seed, node->stream ^ (a * 0x9E3779B9), words);
            for (int64_t i = 0; i < th_min(4, length - done); i++)
                *y++ = (float)(words[i] >> 8) * 0x1p-24F;
        }
    }
}

static void (*const kernels[])(const th_node *node, const th_operands *at) = {
    [TH_OP_COPY] = copy,       [TH_OP_GATHER] = gather,    [TH_OP_SCATTER_ADD] = scatter_add,
    [TH_OP_MATMUL] = matmul,   [TH_OP_SUM] = reduce,       [TH_OP_MAX] = reduce,
    [TH_OP_ADD] = elementwise, [TH_OP_MUL] = elementwise,  [TH_OP_DIV] = elementwise,
    [TH_OP_EXP] = elementwise, [TH_OP_LOG] = elementwise,  [TH_OP_SQRT] = elementwise,
    [TH_OP_ERF] = elementwise, [TH_OP_LESS] = elementwise, [TH_OP_SELECT] = elementwise,
    [TH_OP_RANDOM] = uniform,
};

/* ---- The slots, in the order that the core calls them */

#define DEVICE_NAME "plain loops on one thread"

struct th_device {
    /* From compile */
    const th_job *job;
    th_plan *plans; /* for each program, where its temporaries go in the arena */
    int plan_count;
    int64_t arena_bytes; /* programs run one at a time, so they share the arena */

    /* From load */
    char *memory;  /* the arena, and then each state */
    void **states; /* where each starts */
};

static th_status list_devices(th_device_info *devices, int capacity, int *count, th_error *error)
{
    (void)capacity, (void)error;
    devices[0] = (th_device_info){DEVICE_NAME, th_usable_memory()};
    *count = 1;
    return TH_OK;
}

static th_status open_device(const th_host *host, const th_config *params, th_device **device,
                             th_error *error)
{
    (void)host, (void)params;
    *device = calloc(1, sizeof **device);
    return *device ? TH_OK : th_out_of_memory(error);
}

static void free_plans(th_device *device)
{
    while (device->plan_count > 0)
        th_plan_free(&device->plans[--device->plan_count]);
    free(device->plans);
}

static int64_t peak_bytes(const th_device *device)
{
    return device->arena_bytes + th_job_state_bytes(device->job);
}

/* The core may compile several jobs, in search of a micro-batch that fits, before it loads one. */
static th_status compile(th_device *device, const th_job *job, th_compile_report *report,
                         th_error *error)
{
    free_plans(device);
    device->job = job;
    device->arena_bytes = 0;
    device->plans = calloc((size_t)job->program_count, sizeof *device->plans);
    if (!device->plans)
        return th_out_of_memory(error);
    for (int i = 0; i < job->program_count; i++) {
        th_plan *plan = &device->plans[device->plan_count++];
        TH_TRY(th_plan_create(job->programs[i], sizeof(float), plan, error));
        device->arena_bytes = th_max(device->arena_bytes, plan->arena_bytes);
    }
    *report = (th_compile_report){DEVICE_NAME, peak_bytes(device), th_usable_memory()};
    return TH_OK;
}

static th_status load(th_device *device, th_error *error)
{
    const th_job *job = device->job;
    int64_t bytes = peak_bytes(device);
    /* Linux may grant more than it has, and kill the process later. The extra 1 is because a
     * request for nothing may give null. */
    if (bytes <= th_usable_memory())
        device->memory = calloc((size_t)bytes + 1, 1);
    device->states = calloc((size_t)job->state_count + 1, sizeof *device->states);
    if (!device->memory || !device->states)
        return th_fail(error, TH_FAILED,
                       "cannot get %s of memory; lower micro_batch_size or the model's size",
                       th_bytes_text(bytes).text);
    char *next = device->memory + device->arena_bytes;
    for (int i = 0; i < job->state_count; i++) {
        device->states[i] = next;
        next += job->states[i]->bytes;
    }
    return TH_OK;
}

/* This does all the work. A real device would queue it here, and finish it in `wait`. */
static th_status start(th_device *device, int number, const void *inputs, void *outputs,
                       th_ticket *ticket, th_error *error)
{
    (void)error;
    const th_program *program = device->job->programs[number];
    th_memory memory = {.arena = device->memory,
                        .inputs = inputs,
                        .outputs = outputs,
                        .constants = program->constants,
                        .states = device->states};
    for (int n = 0; n < program->node_count; n++) {
        const th_node *node = program->nodes[n];
        th_operands at = th_locate(program, &device->plans[number], &memory, node);
        kernels[node->op](node, &at);
    }
    *ticket = 0;
    return TH_OK;
}

static th_status wait_for(th_device *device, th_ticket ticket, th_error *error)
{
    (void)device, (void)ticket, (void)error;
    return TH_OK;
}

static th_status read_state(th_device *device, int state, int64_t offset, int64_t bytes, void *data,
                            th_error *error)
{
    (void)error;
    memcpy(data, (char *)device->states[state] + offset, (size_t)bytes);
    return TH_OK;
}

static th_status write_state(th_device *device, int state, int64_t offset, int64_t bytes,
                             const void *data, th_error *error)
{
    (void)error;
    memcpy((char *)device->states[state] + offset, data, (size_t)bytes);
    return TH_OK;
}

static void close_device(th_device *device)
{
    free_plans(device);
    free(device->states);
    free(device->memory);
    free(device);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_backend table = {
        {TH_PLUGIN_HEADER(th_backend, TH_PLUGIN_BACKEND), .name = "minimal",
         .summary = "The primitives as plain loops: an example to start from."},
        .devices = list_devices,
        .open = open_device,
        .close = close_device,
        .compile = compile,
        .load = load,
        .start = start,
        .wait = wait_for,
        .read_state = read_state,
        .write_state = write_state,
    };
    return &table.plugin;
}
