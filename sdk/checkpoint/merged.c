/* Adapters on the host: a weight with its own merged in, for an export of any format, and the
 * magnitudes that DoRA starts from. */
#include "../passes/lora_names.h"
#include "internal.h"

#include <math.h>
#include <stdlib.h>
#include <trainhost/private/restore.h>

struct merge {
    const th_export *request;
    const th_config *params; /* model.lora_params */
    th_arena arena;
    th_path layer; /* without "model/" */
    float *values;
    int64_t experts, rows, columns; /* the rows are those of one expert */
};

static const th_state *find(const struct merge *m, const char *layer, const char *leaf)
{
    const th_job *job = m->request->built.job;
    int number = th_find_state(job, th_path_of("model/%s/%s", layer, leaf).text);
    return number < 0 ? NULL : job->states[number];
}

static th_status load(struct merge *m, const th_state *state, float **values, th_error *error)
{
    *values = th_arena_alloc(&m->arena, (size_t)th_elements(state->shape) * sizeof **values);
    return *values ? m->request->read(m->request->context, state, *values, error)
                   : th_out_of_memory(error);
}

static void add_scaled(float *restrict to, const float *restrict from, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i++)
        to[i] += factor * from[i];
}

static th_status add_low_rank(struct merge *m, const th_state *b_state, th_error *error)
{
    const th_family *family =
        m->request->family ? m->request->family : m->request->built.instance->info.family;
    const th_state *a_state = find(m, first_part(family, m->layer.text).text, TH_LORA_A);
    if (!a_state)
        return th_fail(error, TH_FAILED, "%s has no " TH_LORA_A " to go with it", b_state->name);
    float *a, *b, scale = (float)th_lora_scale(m->params);
    TH_TRY(load(m, a_state, &a, error));
    TH_TRY(load(m, b_state, &b, error));
    int64_t rank = b_state->shape.dims[b_state->shape.rank - 1];
    for (int64_t row = 0; row < m->experts * m->rows; row++)
        for (int64_t k = 0; k < rank; k++)
            add_scaled(m->values + row * m->columns, a + (row / m->rows * rank + k) * m->columns,
                       m->columns, scale * b[row * rank + k]);
    return TH_OK;
}

/* The length of each row of a matrix, or of each column. `lengths` starts zeroed. */
static void measure(const float *values, th_shape shape, bool of_columns, double *lengths)
{
    int64_t rows = shape.dims[0], columns = shape.dims[1];
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++, values++)
            lengths[of_columns ? column : row] += (double)*values * *values;
    for (int64_t i = 0; i < (of_columns ? columns : rows); i++)
        lengths[i] = sqrt(lengths[i] + LEAST_SQUARED_LENGTH);
}

static th_status give_magnitudes(struct merge *m, const th_state *state, th_error *error)
{
    bool of_columns = is_embedding(m->layer.text);
    float *magnitudes;
    TH_TRY(load(m, state, &magnitudes, error));
    double *lengths = th_arena_alloc(&m->arena, (size_t)state->shape.dims[0] * sizeof *lengths);
    if (!lengths)
        return th_out_of_memory(error);
    measure(m->values, TH_SHAPE(m->rows, m->columns), of_columns, lengths);
    for (int64_t i = 0; i < state->shape.dims[0]; i++)
        magnitudes[i] = (float)(magnitudes[i] / lengths[i]);
    for (int64_t row = 0; row < m->rows; row++)
        for (int64_t column = 0; column < m->columns; column++)
            m->values[row * m->columns + column] *= magnitudes[of_columns ? column : row];
    return TH_OK;
}

static th_status add_rows(struct merge *m, const th_state *state, th_error *error)
{
    const th_config *ids = th_config_get(m->params, rows_key(m->layer.text));
    float *rows;
    TH_TRY(load(m, state, &rows, error));
    for (const th_config *id = th_config_first(ids); id; id = th_config_next(ids, id)) {
        add_scaled(m->values + id->integer * m->columns, rows, m->columns, 1);
        rows += m->columns;
    }
    return TH_OK;
}

static th_status merge(struct merge *m, th_error *error)
{
    const th_state *state;
    if ((state = find(m, m->layer.text, TH_LORA_B)))
        TH_TRY(add_low_rank(m, state, error));
    if ((state = find(m, m->layer.text, TH_LORA_MAGNITUDE)))
        TH_TRY(give_magnitudes(m, state, error));
    return (state = find(m, m->layer.text, TH_LORA_ROWS)) ? add_rows(m, state, error) : TH_OK;
}

th_status th_read_merged(const th_export *request, const th_state *state, float *values,
                         th_error *error)
{
    const th_config *params = th_config_get(request->built.instance->params, "lora_params");
    th_shape shape = state->shape;
    TH_TRY(request->read(request->context, state, values, error));
    if (!params || shape.rank < 2)
        return TH_OK;
    struct merge m = {request,
                      params,
                      .layer = layer_of_weight(th_scope_of(state)),
                      .values = values,
                      .experts = shape.rank > 2 ? shape.dims[0] : 1,
                      .rows = shape.dims[shape.rank - 2],
                      .columns = shape.dims[shape.rank - 1]};
    th_status status = merge(&m, error);
    th_arena_free(&m.arena);
    return status;
}

/* ---- DoRA's start */

/* A tied output layer has the embedding's. */
static const th_state *weight_of_layer(const th_job *job, const char *layer)
{
    int number = th_find_state(job, th_path_of("%s/weight", layer).text);
    if (number < 0)
        number = th_find_state(job, layer);
    return job->states[number < 0 ? th_find_state(job, TH_EMBEDDING_WEIGHT) : number];
}

static th_status start_magnitude(const struct weights *on_device, int number, th_arena *arena,
                                 th_error *error)
{
    const th_state *state = on_device->job->states[number];
    int64_t count = state->shape.dims[0];
    float *magnitudes = th_arena_alloc(arena, (size_t)count * sizeof *magnitudes);
    double *lengths = th_arena_alloc(arena, (size_t)count * sizeof *lengths);
    if (arena->failed)
        return th_out_of_memory(error);
    TH_TRY(th_weights_read(on_device, state, magnitudes, error));
    for (int64_t i = 0; i < count; i++)
        if (magnitudes[i] != 0)
            return TH_OK;
    th_path layer = th_path_of("%s", state->name);
    *strrchr(layer.text, '/') = '\0';
    const th_state *weight = weight_of_layer(on_device->job, layer.text);
    float *values = th_arena_alloc(arena, (size_t)th_elements(weight->shape) * sizeof *values);
    if (!values)
        return th_out_of_memory(error);
    TH_TRY(th_weights_read(on_device, weight, values, error));
    measure(values, weight->shape, is_embedding(layer.text), lengths);
    for (int64_t i = 0; i < count; i++)
        magnitudes[i] = (float)lengths[i];
    return th_device_write(on_device->device, number, 0, state->bytes, magnitudes, error);
}

th_status start_magnitudes(const struct device *device, const th_job *job, th_error *error)
{
    struct weights on_device = {.device = device, .job = job};
    th_status status = TH_OK;
    for (int i = 0; status == TH_OK && i < job->state_count; i++) {
        const th_state *state = job->states[i];
        th_arena arena = {0};
        if (th_is_own_weight(state) && ends_with_words(state->name, TH_LORA_MAGNITUDE))
            status = start_magnitude(&on_device, i, &arena, error);
        th_arena_free(&arena);
    }
    return status;
}
