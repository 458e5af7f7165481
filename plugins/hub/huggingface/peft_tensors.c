/* Finding a job's adapters, and the modules that are saved whole, among a PEFT adapter's tensors.
 */
#include "huggingface.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/lora.h>

/* Copies that PEFT saves along with a resized or targeted table. */
#define SPARE_COPIES "*.@(original_module|modules_to_save).@(weight|bias)"

static bool is_leaf(struct located at, const char *leaf)
{
    return strcmp(at.leaf, leaf) == 0;
}

static const th_stored_tensor *find_adapter(const struct peft_folder *peft, const th_family *family,
                                            const th_job *job, struct located at)
{
    th_path module = at.module->stacked ? experts_wrapper(job, at)
                                        : th_module_name(at.module->theirs, at.number);
    const th_stored_tensor *found = peft_find(peft, family, module.text, peft_ending(at));
    return found || !is_leaf(at, TH_LORA_MAGNITUDE)
               ? found
               : peft_find(peft, family, module.text, ".lora_magnitude_vector.weight");
}

/* An adapter on one of two tied layers saves their table under that one's name. */
static const th_stored_tensor *find_table(const struct peft_folder *peft, const th_family *family,
                                          const th_job *job, const th_module *module)
{
    const th_stored_tensor *found = peft_find_table(peft, family, module);
    const th_module *twin = th_find_module(family, module->twin, &(int){0});
    if (found || !twin || th_find_state(job, our_name(twin, 0, "weight").text) >= 0)
        return found;
    return peft_find(peft, family, twin->theirs, PEFT_BASE_TABLE);
}

const th_stored_tensor *peft_find_state(const struct peft_folder *peft, const th_family *family,
                                        const th_job *job, const th_state *state)
{
    struct located at = locate(family, state);
    if (!at.module)
        return NULL;
    if (th_is_adapter(state))
        return find_adapter(peft, family, job, at);
    if (is_token_table(at.module) && is_leaf(at, "weight"))
        return find_table(peft, family, job, at.module);
    return peft_find(peft, family, th_module_name(at.module->theirs, at.number).text,
                     th_path_of(".%s", at.leaf).text);
}

/* The twin of a tied table, which the job holds once. */
static bool is_tied_copy(const struct peft_folder *peft, const th_family *family, const th_job *job,
                         const th_stored_tensor *tensor)
{
    const th_module *output = th_find_module(family, TH_OUTPUT_LAYER, &(int){0});
    return output && th_find_state(job, TH_OUTPUT_WEIGHT) < 0 &&
           tensor == peft_find_table(peft, family, output);
}

th_status peft_check_all_used(const struct peft_folder *peft, const th_family *family,
                              const th_job *job, th_error *error)
{
    const struct shard *shard = peft->weights.items;
    for (int i = 0; i < shard->file.tensor_count; i++) {
        const th_stored_tensor *tensor = &shard->file.tensors[i];
        if (!shard->used[i] && fnmatch(SPARE_COPIES, tensor->name, FNM_EXTMATCH) != 0 &&
            !is_tied_copy(peft, family, job, tensor))
            return th_fail(error, TH_BAD_INPUT,
                           "%s: has %s, which this model has no place for; leave out any "
                           "model.lora_params, or merge the adapter first",
                           shard->file.path, tensor->name);
    }
    return TH_OK;
}

/* ---- Experts. PEFT's A is [experts * r, in], and its B [parts * out, r * experts]. */

th_shape peft_experts_shape(struct located at, th_shape ours)
{
    const int64_t *dims = ours.dims;
    return is_leaf(at, TH_LORA_A)
               ? TH_SHAPE(dims[0] * dims[1], dims[2])
               : TH_SHAPE(th_max(1, at.module->parts) * dims[1], dims[2] * dims[0]);
}

th_status peft_read_experts(const th_safetensors *file, const th_stored_tensor *tensor,
                            struct located at, th_shape shape, float *values, th_error *error)
{
    int64_t count = th_elements(shape), experts = shape.dims[0];
    if (is_leaf(at, TH_LORA_A))
        return th_safetensors_read_floats(file, tensor, 0, count, values, error);
    float *part = malloc((size_t)count * sizeof *part);
    if (!part)
        return th_out_of_memory(error);
    th_status status =
        th_safetensors_read_floats(file, tensor, at.module->part * count, count, part, error);
    if (status == TH_OK)
        transpose((struct matrix){values, experts, count / experts}, part, experts);
    free(part);
    return status;
}
