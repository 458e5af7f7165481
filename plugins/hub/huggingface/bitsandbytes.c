/* Folders that transformers has saved in bitsandbytes' 4-bit form. A weight is then its packed
 * codes under its own name, with its scales ("absmax") and a JSON description in tensors beside it.
 * With double quantisation, the scales are 8-bit codes that have scales of their own. */
#include "huggingface.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

#define DESCRIPTION ".quant_state.bitsandbytes__"
#define REMEDY "use the model that it was made from, with model.quantize: nf4"

enum { BLOCK = TH_QUANTIZED_BLOCK, NESTED_CODES = 256 };

/* ---- config.json */

static void check_method(const th_config *given, th_error *error)
{
    const char *method = th_config_string(given, "quant_method");
    const char *type = th_config_string(given, "bnb_4bit_quant_type");
    bool is_4bit = th_config_bool(given, "load_in_4bit") || th_config_bool(given, "_load_in_4bit");
    bool is_8bit = th_config_bool(given, "load_in_8bit") || th_config_bool(given, "_load_in_8bit");
    const char *other = NULL;
    if (method && strcmp(method, "bitsandbytes") != 0)
        other = method;
    else if (!is_4bit)
        other = is_8bit ? "bitsandbytes' LLM.int8" : "this quantisation";
    else if (!type || strcmp(type, "nf4") != 0)
        other = type ? type : "fp4";
    if (other)
        th_config_fail(error, given, NULL,
                       "%s is not implemented, and only bitsandbytes' nf4 is; " REMEDY, other);
}

/* bitsandbytes takes only nn.Linear layers. Experts that are one parameter, as all are since
 * transformers 5, stay as they were. */
static bool leaves_experts(const th_config *config, const th_family *family)
{
    const char *version = th_config_string(config, "transformers_version");
    bool stacks_all = version && strtol(version, NULL, 10) >= 5;
    for (const th_module *const *table = family->modules; *table; table++)
        for (const th_module *module = *table; module->ours; module++)
            if (module->stacked && (stacks_all || !has_tensor_per_expert(module)))
                return true;
    return false;
}

void import_quantization(const th_config *config, const th_family *family, th_arena *arena,
                         th_config *params, th_error *error)
{
    const th_config *given = th_config_get(config, "quantization_config");
    if (!given)
        return;
    check_method(given, error);
    th_config *skipped = th_config_new(arena, TH_LIST, NULL, NULL);
    const th_config *list = th_config_get(given, "llm_int8_skip_modules");
    for (const th_config *item = th_config_first(list); item; item = th_config_next(list, item)) {
        if (item->type != TH_STRING) {
            th_config_fail(error, list, NULL, "expected modules' names; get the file again");
            return;
        }
        /* A multimodal folder has its layers under another prefix than the family's. */
        const char *name =
            strstr(item->text, "language_model.") ? strstr(item->text, "layers.") : NULL;
        th_config_put(skipped, NULL,
                      th_config_new(arena, TH_STRING, name ? name : item->text, NULL));
    }
    if (leaves_experts(config, family))
        th_config_putf(arena, skipped, NULL, "experts");
    th_config_putf(arena, params, "quantize", "nf4");
    if (th_config_length(skipped) > 0)
        th_config_put(params, "quantize_skip_modules", skipped);
}

/* ---- The tensors */

struct part {
    const th_safetensors *file;
    const th_stored_tensor *tensor; /* null if no shard has it */
};

struct packed {
    struct part scales, nested_scales; /* the second only with double quantisation */
    int64_t nested_block;
    float nested_offset, nested_values[NESTED_CODES];
};

/* Marks it as used. It may lie in another shard than its weight. */
static struct part take_part(const struct shards *shards, const char *weight, const char *suffix)
{
    for (struct shard *shard = shards->items; shard < shards->items + shards->count; shard++) {
        const th_stored_tensor *tensor =
            th_safetensors_find(&shard->file, th_path_of("%s%s", weight, suffix).text);
        if (tensor) {
            shard->used[tensor - shard->file.tensors] = true;
            return (struct part){&shard->file, tensor};
        }
    }
    return (struct part){0};
}

static bool has_elements(struct part part, bool floats, int64_t count)
{
    return part.tensor && th_elements(part.tensor->shape) == count &&
           (floats ? th_holds_floats(part.tensor) : strcmp(part.tensor->type, "U8") == 0);
}

static th_status refuse_damaged(struct part weight, const char *what, th_error *error)
{
    return th_fail(error, TH_BAD_INPUT,
                   "%s: %s is in 4 bits, but its %s is missing or does not fit; get the file again",
                   weight.file->path, weight.tensor->name, what);
}

static th_status read_scales_of(const struct shards *shards, struct part weight, const json_t *json,
                                struct packed *packed, th_error *error)
{
    const char *name = weight.tensor->name;
    int64_t blocks = th_divide_up(th_elements(weight.tensor->shape), BLOCK);
    const json_t *nested = json_object_get(json, "nested_blocksize");
    take_part(shards, name, ".quant_map"); /* bitsandbytes too goes by its own table */
    packed->scales = take_part(shards, name, ".absmax");
    if (!has_elements(packed->scales, !nested, blocks))
        return refuse_damaged(weight, "absmax", error);
    if (!nested)
        return TH_OK;
    const json_t *offset = json_object_get(json, "nested_offset");
    packed->nested_block = json_integer_value(nested);
    if (packed->nested_block < 1 || packed->nested_block > INT32_MAX || !json_is_number(offset))
        return refuse_damaged(weight, "quant_state", error);
    packed->nested_offset = (float)json_number_value(offset);
    packed->nested_scales = take_part(shards, name, ".nested_absmax");
    if (!has_elements(packed->nested_scales, true, th_divide_up(blocks, packed->nested_block)))
        return refuse_damaged(weight, "nested_absmax", error);
    struct part values = take_part(shards, name, ".nested_quant_map");
    if (!has_elements(values, true, NESTED_CODES))
        return refuse_damaged(weight, "nested_quant_map", error);
    return th_safetensors_read_floats(values.file, values.tensor, 0, NESTED_CODES,
                                      packed->nested_values, error);
}

/* Gives the tensor the shape of the matrix that it stands for. Its codes may be padded to a whole
 * element of the type that they are stored as. */
static th_status take_shape(const th_safetensors *file, th_stored_tensor *tensor,
                            const json_t *json, th_error *error)
{
    const json_t *shape = json_object_get(json, "shape");
    int64_t rows = json_integer_value(json_array_get(shape, 0));
    int64_t columns = json_integer_value(json_array_get(shape, 1));
    int64_t block = json_integer_value(json_object_get(json, "blocksize"));
    if (json_array_size(shape) != 2 || th_min(rows, columns) < 1 ||
        th_max(rows, columns) > INT32_MAX || block < 1 ||
        th_divide_up(rows * columns, 2) > tensor->bytes ||
        th_divide_up(rows * columns, 2) + 4 <= tensor->bytes)
        return refuse_damaged((struct part){file, tensor}, "quant_state", error);
    if (block != BLOCK)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: %s has blocks of %lld elements, and only %d is implemented; " REMEDY,
                       file->path, tensor->name, (long long)block, BLOCK);
    tensor->shape = TH_SHAPE(rows, columns);
    return TH_OK;
}

static th_status open_packed(const struct shards *shards, struct shard *shard, int number,
                             th_arena *arena, th_error *error)
{
    th_stored_tensor *tensor = &shard->file.tensors[number];
    struct part description = take_part(shards, tensor->name, DESCRIPTION "nf4");
    if (take_part(shards, tensor->name, DESCRIPTION "fp4").tensor)
        return th_fail(error, TH_BAD_INPUT, "%s: %s is fp4, which is not implemented; " REMEDY,
                       shard->file.path, tensor->name);
    if (!description.tensor)
        return TH_OK;
    char text[1 << 12];
    int64_t bytes = th_min(sizeof text, description.tensor->bytes);
    TH_TRY(th_safetensors_read(description.file, description.tensor, 0, bytes, text, error));
    if (!shard->packed)
        shard->packed = th_arena_alloc(arena, (size_t)shard->file.tensor_count * sizeof(void *));
    struct packed *packed = th_arena_alloc(arena, sizeof *packed);
    if (!shard->packed || !packed)
        return th_out_of_memory(error);
    shard->packed[number] = packed;
    json_t *json = th_json_parse(text, (size_t)bytes, 0, NULL);
    th_status status = take_shape(&shard->file, tensor, json, error);
    if (status == TH_OK)
        status = read_scales_of(shards, (struct part){&shard->file, tensor}, json, packed, error);
    json_decref(json);
    return status;
}

th_status shards_find_packed(const struct shards *shards, th_arena *arena, th_error *error)
{
    for (struct shard *shard = shards->items; shard < shards->items + shards->count; shard++)
        for (int i = 0; i < shard->file.tensor_count; i++)
            TH_TRY(open_packed(shards, shard, i, arena, error));
    return TH_OK;
}

bool is_packed(const struct shard *shard, const th_stored_tensor *tensor)
{
    return shard->packed && shard->packed[tensor - shard->file.tensors];
}

/* ---- Their values. A block holds the code of 1 or -1, so quantising it again gives it back. */

enum { RUN = 512 }; /* blocks */

static th_status read_scales(const struct packed *p, int64_t first, int64_t count, float *scales,
                             th_error *error)
{
    if (!p->nested_scales.tensor)
        return th_safetensors_read_floats(p->scales.file, p->scales.tensor, first, count, scales,
                                          error);
    uint8_t codes[RUN];
    float nested[RUN];
    int64_t start = first / p->nested_block, end = (first + count - 1) / p->nested_block + 1;
    TH_TRY(th_safetensors_read(p->scales.file, p->scales.tensor, first, count, codes, error));
    TH_TRY(th_safetensors_read_floats(p->nested_scales.file, p->nested_scales.tensor, start,
                                      end - start, nested, error));
    for (int64_t i = 0; i < count; i++) {
        scales[i] = p->nested_values[codes[i]] * nested[(first + i) / p->nested_block - start];
        scales[i] += p->nested_offset;
    }
    return TH_OK;
}

th_status shard_read(const struct shard *shard, const th_stored_tensor *tensor, int64_t first,
                     int64_t count, float *values, th_error *error)
{
    if (!is_packed(shard, tensor))
        return th_safetensors_read_floats(&shard->file, tensor, first, count, values, error);
    uint8_t codes[RUN * BLOCK / 2];
    float scales[RUN];
    for (int64_t at = first, end = first + count; at < end;) {
        int64_t start = at - at % BLOCK, length = th_min(RUN * BLOCK, end - start);
        TH_TRY(th_safetensors_read(&shard->file, tensor, start / 2, th_divide_up(length, 2), codes,
                                   error));
        TH_TRY(read_scales(shard->packed[tensor - shard->file.tensors], start / BLOCK,
                           th_divide_up(length, BLOCK), scales, error));
        for (int64_t i = at - start; i < length; i++, at++)
            *values++ = scales[i / BLOCK] * th_nf4_values[codes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    }
    return TH_OK;
}
