/* A tensor's values: read, merged with LoRA, folded, and put in llama.cpp's order. */
#include "network.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/blocks.h>

/* Takes `count` items of `size` floats as a matrix of items with `columns` columns, and transposes
 * it. It does so at `times` places, `stride` floats apart. */
struct shuffle {
    int64_t count, columns, size, times, stride;
};

static th_status shuffle(float *values, struct shuffle s, th_error *error)
{
    size_t bytes = (size_t)s.size * sizeof *values;
    float *copy = malloc((size_t)s.count * bytes);
    if (!copy)
        return th_out_of_memory(error);
    int64_t rows = s.count / s.columns;
    for (int64_t time = 0; time < s.times; time++, values += s.stride) {
        memcpy(copy, values, (size_t)s.count * bytes);
        for (int64_t i = 0; i < s.count; i++)
            memcpy(values + (i % s.columns * rows + i / s.columns) * s.size, copy + i * s.size,
                   bytes);
    }
    free(copy);
    return TH_OK;
}

static th_status reorder(const struct network *n, const struct part *part, int64_t columns,
                         float *values, th_error *error)
{
    if (part->flags & ROTATED && has(n, ROPE_HALVES)) {
        int64_t step = n->info->head_size * (part->flags & GATED ? 2 : 1);
        struct shuffle pairs = {n->info->rotary->turned, 2, columns, part->rows / step,
                                step * columns};
        return shuffle(values, pairs, error);
    }
    if (!(part->flags & (VALUE_ROWS | HEAD_ROWS | VALUE_COLUMNS)))
        return TH_OK;
    struct shuffle heads = {n->value_heads, n->value_heads / n->key_heads,
                            part->flags & HEAD_ROWS ? 1 : n->value_size, part->rows, columns};
    if (part->flags & VALUE_COLUMNS)
        return shuffle(values, heads, error);
    heads.size *= columns;
    heads.times = 1;
    return shuffle(values + part->rows * columns - heads.count * heads.size, heads, error);
}

int64_t room_for(const struct tensor *tensor, const struct part *part)
{
    return part->state ? th_elements(part->state->shape) : part->rows * tensor->columns;
}

th_status read_part(const struct network *n, const struct tensor *tensor, const struct part *part,
                    float *values, th_error *error)
{
    int64_t count = part->rows * tensor->columns;
    size_t bytes = (size_t)count * sizeof *values;
    if (!part->state) {
        if (part->values)
            memcpy(values, part->values, bytes);
        else
            memset(values, 0, bytes);
        return TH_OK;
    }
    const th_export *request = n->request;
    TH_TRY(request->adapter ? request->read(request->context, part->state, values, error)
                            : th_read_merged(request, part->state, values, error));
    if (part->flags & POSITIONS)
        memmove(values, values + room_for(tensor, part) - count, bytes);
    for (int64_t i = 0; (part->scale != 1 || part->shift != 0) && i < count; i++)
        values[i] = (float)((values[i] + part->shift) * part->scale);
    for (int64_t i = 0; part->flags & NEGATIVE_EXP && i < count; i++)
        values[i] = -expf(values[i]);
    if (tensor->transposed)
        return shuffle(values, (struct shuffle){count, part->rows, 1, 1}, error);
    return reorder(n, part, tensor->columns, values, error);
}
