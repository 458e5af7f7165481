/* Embeddings, their gradient, writes to a KV cache, and concatenation. */
#include "sort.cuh"

DEVICE quad load_row(const lookup &l, int64_t row, int64_t column, int count)
{
    return load_quad(l.from, row * l.row_stride + column * l.column_stride, count, l.column_stride);
}

static __global__ void gather_kernel(lookup l)
{
    place p = find_place(l.columns);
    if (p.line >= l.count)
        return;
    int64_t id = l.ids[p.line * l.id_stride];
    quad row = id >= 0 && id < l.table_rows ? load_row(l, id, p.column, p.count) : quad{};
    store_quad(l.to, p.line * l.columns + p.column, p.count, row);
}

void launch_gather(queue q, const lookup *l)
{
    launch_threads(gather_kernel, q, l->count * th_divide_up(l->columns, 4), *l);
}

static __global__ void replace_rows_kernel(lookup l)
{
    place p = find_place(l.columns);
    int64_t id = p.line < l.count ? l.ids[p.line * l.id_stride] : -1;
    if (id >= 0 && id < l.table_rows)
        store_quad(l.to, id * l.columns + p.column, p.count,
                   load_row(l, p.line, p.column, p.count));
}

void launch_scatter(queue q, const lookup *l)
{
    launch_threads(replace_rows_kernel, q, l->count * th_divide_up(l->columns, 4), *l);
}

/* ---- The gradient. The rows are sorted by id, and then summed in chunks of a fixed size, so the
 * sums need no atomics, and an id that fills the batch takes no longer than any other. */

constexpr int CHUNK = 32;
constexpr uint32_t NO_ID = UINT32_MAX;

static __global__ void make_keys_kernel(lookup l, uint64_t *keys)
{
    int64_t row = thread_number();
    if (row >= l.count)
        return;
    int id = l.ids[row * l.id_stride];
    keys[row] = make_key(id >= 0 && id < l.table_rows ? (uint32_t)id : NO_ID, row);
}

/* Adding it changes no number, not even the sign of a zero. */
DEVICE quad empty_sum()
{
    return {{-0.0F, -0.0F, -0.0F, -0.0F}};
}

DEVICE void add_to_table(const lookup &l, uint32_t id, place p, quad sum)
{
    if (id == NO_ID)
        return;
    int64_t at = id * l.columns + p.column;
    quad old = load_quad(l.to.fp32, at, p.count);
    EACH_OF_FOUR (i)
        sum.v[i] += old.v[i];
    store_quad(l.to, at, p.count, sum);
}

/* Sums that are not finished, as the sorted rows of the next pass. Both are null in the last. */
struct carry {
    uint64_t *keys;
    float *rows;
};

DEVICE void carry_on(carry next, int64_t row, int64_t columns, uint32_t id, place p, quad sum)
{
    store_quad(target{next.rows, nullptr}, row * columns + p.column, p.count, sum);
    if (p.column == 0)
        next.keys[row] = make_key(id, row);
}

/* A thread sums some columns of one chunk. Its first and last ids may go on in other chunks, so
 * their sums are carried on. Those between are whole, and no other thread has them. */
static __global__ void scatter_add_kernel(lookup l, const uint64_t *keys, carry next)
{
    place p = find_place(l.columns);
    if (p.line * CHUNK >= l.count)
        return;
    keys += p.line * CHUNK;
    int count = at_most(CHUNK, l.count - p.line * CHUNK);
    uint32_t first_id = id_of(keys[0]), last_id = id_of(keys[count - 1]);
    if (next.keys && first_id == last_id)
        carry_on(next, 2 * p.line + 1, l.columns, last_id, p, empty_sum());
    quad sum = empty_sum();
    for (int k = 0; k < count; k++) {
        uint32_t id = id_of(keys[k]);
        quad row = load_row(l, (uint32_t)keys[k], p.column, p.count);
        EACH_OF_FOUR (i)
            sum.v[i] += row.v[i];
        if (k + 1 < count && id_of(keys[k + 1]) == id)
            continue;
        if (next.keys && (id == first_id || id == last_id))
            carry_on(next, 2 * p.line + (id != first_id), l.columns, id, p, sum);
        else
            add_to_table(l, id, p, sum);
        sum = empty_sum();
    }
}

static int64_t carried_rows(int64_t count)
{
    return count > CHUNK ? 2 * th_divide_up(count, CHUNK) : 0;
}

static int64_t rows_bytes(int64_t count, int64_t columns)
{
    return th_round_up(count * columns * (int64_t)sizeof(float), sizeof(quad));
}

/* Two lists of keys, which the passes take in turn, and then the rows that each pass carries on. */
int64_t scatter_add_scratch(int64_t count, int64_t columns)
{
    int64_t bytes = 2 * keys_bytes(count);
    while ((count = carried_rows(count)) > 0)
        bytes += rows_bytes(count, columns);
    return bytes;
}

int scatter_add_launches(int64_t count)
{
    int launches = 1 + sort_launches(count);
    for (; count > 0; count = carried_rows(count))
        launches++;
    return launches;
}

void launch_scatter_add(queue q, const lookup *given, void *scratch)
{
    lookup l = *given;
    char *rows = (char *)scratch + 2 * keys_bytes(l.count);
    uint64_t *keys[] = {(uint64_t *)scratch, (uint64_t *)(rows - keys_bytes(l.count))};
    launch_threads(make_keys_kernel, q, l.count, l, keys[0]);
    for (int now = launch_sort(q, keys, l.count); l.count > 0; now = !now) {
        int64_t carried = carried_rows(l.count);
        launch_threads(scatter_add_kernel, q,
                       th_divide_up(l.count, CHUNK) * th_divide_up(l.columns, 4), l, keys[now],
                       carried ? carry{keys[!now], (float *)rows} : carry{});
        l.count = carried;
        l.from = source{rows, false};
        l.row_stride = l.columns;
        l.column_stride = 1;
        rows += rows_bytes(carried, l.columns);
    }
}

/* ---- Concatenation */

static __global__ void place_columns_kernel(source x, int64_t rows, int64_t columns, target y,
                                            int64_t first, int64_t pitch)
{
    place p = find_place(columns);
    if (p.line < rows)
        store_quad(y, p.line * pitch + first + p.column, p.count,
                   load_quad(x, p.line * columns + p.column, p.count));
}

void launch_place_columns(queue q, source x, th_shape shape, target y, int64_t first, int64_t pitch)
{
    int64_t rows = shape.dims[0], columns = shape.dims[1];
    launch_threads(place_columns_kernel, q, rows * th_divide_up(columns, 4), x, rows, columns, y,
                   first, pitch);
}
