/* A weight with its adapter merged in, for an export of any format. */
#include <stdlib.h>
#include <string.h>
#include <trainhost/format.h>
#include <trainhost/lora.h>

/* "model/X/weight" belongs to the layer "model/X". */
static th_path layer_of(const th_state *weight)
{
    const char *slash = strrchr(weight->name, '/');
    bool has_leaf = slash && strcmp(slash, "/weight") == 0;
    return th_path_of("%.*s", has_leaf ? (int)(slash - weight->name) : (int)strlen(weight->name),
                      weight->name);
}

/* Layers that are one module in the family share the first one's A. */
static th_path owner_of(const th_export *request, const char *layer)
{
    const th_family *family =
        request->family ? request->family : request->built.instance->info.family;
    int number;
    const th_module *module = th_find_module(family, layer + strlen("model/"), &number);
    return module ? th_path_of("model/%s", th_module_name(module[-module->part].ours, number).text)
                  : th_path_of("%s", layer);
}

static const th_state *state_of(const th_export *request, const char *layer, const char *leaf)
{
    const th_job *job = request->built.job;
    int number = th_find_state(job, th_path_of("%s/%s", layer, leaf).text);
    return number < 0 ? NULL : job->states[number];
}

/* sum [rows, columns] += scale * b [rows, rank] a [rank, columns] */
static void add_product(float *restrict sum, const float *restrict b, const float *restrict a,
                        int64_t rows, int64_t rank, int64_t columns, float scale)
{
    for (int64_t row = 0; row < rows; row++, sum += columns)
        for (int64_t k = 0; k < rank; k++) {
            float factor = scale * b[row * rank + k];
            for (int64_t column = 0; column < columns; column++)
                sum[column] += factor * a[k * columns + column];
        }
}

static th_status add_low_rank(const th_export *request, const th_state *a, const th_state *b,
                              float *values, th_error *error)
{
    float *a_values =
        malloc((size_t)(th_elements(a->shape) + th_elements(b->shape)) * sizeof(float));
    if (!a_values)
        return th_out_of_memory(error);
    float *b_values = a_values + th_elements(a->shape);
    th_status status = request->read(request->context, a, a_values, error);
    if (status == TH_OK)
        status = request->read(request->context, b, b_values, error);
    double scale = th_lora_scale(th_config_get(request->built.instance->params, "lora_params"));
    int last = b->shape.rank - 1;
    int64_t rows = b->shape.dims[last - 1], rank = b->shape.dims[last], in = a->shape.dims[last];
    int64_t experts = th_elements(b->shape) / (rows * rank);
    for (int64_t i = 0; status == TH_OK && i < experts; i++)
        add_product(values + i * rows * in, b_values + i * rows * rank, a_values + i * rank * in,
                    rows, rank, in, (float)scale);
    free(a_values);
    return status;
}

th_status th_read_merged(const th_export *request, const th_state *state, float *values,
                         th_error *error)
{
    TH_TRY(request->read(request->context, state, values, error));
    th_path layer = layer_of(state);
    const th_state *b = state_of(request, layer.text, TH_LORA_B);
    if (!b)
        return TH_OK;
    const th_state *a = state_of(request, owner_of(request, layer.text).text, TH_LORA_A);
    return a ? add_low_rank(request, a, b, values, error)
             : th_fail(error, TH_FAILED, "%s has no " TH_LORA_A " to go with it", b->name);
}
