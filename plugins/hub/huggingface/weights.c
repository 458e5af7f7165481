/* Our weights as their tensors: merged with LoRA, folded, joined, and written one at a time. */
#include "sentence/sentence.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/lora.h>

/* One of their tensors. */
struct target {
    struct located from; /* the first of the modules that it joins */
    int64_t rows, columns;
    bool transposed;
    bool zeros, identity; /* we lack it: it is zeros, or with both has ones on the diagonal */
};

struct writer {
    const th_export *request;
    const th_family *family;
    const struct adapter *adapter; /* null for a whole model */
    int dense;
    bool folds;
    const char *type;
    th_safetensors content;
    struct target *targets;
    struct shard_writer output;
};

static const th_state *state_of(const struct writer *w, struct located at, int part,
                                const char *leaf)
{
    const th_job *job = w->request->built.job;
    int number = th_find_state(job, our_name(at.module + part, at.number, leaf).text);
    return number < 0 ? NULL : job->states[number];
}

static th_fold fold_of(const struct writer *w, const th_module *module)
{
    return w->folds ? w->family->fold(w->family, w->request->built.instance->model, module)
                    : (th_fold){1, 1};
}

/* ---- The list of tensors */

static void add_tensor(struct writer *w, const char *name, th_shape shape, struct target target)
{
    th_safetensors *content = &w->content;
    const th_stored_tensor *last =
        content->tensor_count ? &content->tensors[content->tensor_count - 1] : NULL;
    w->targets[content->tensor_count] = target;
    content->tensors[content->tensor_count++] =
        (th_stored_tensor){th_arena_printf(&content->arena, "%s", name), w->type, shape,
                           last ? last->offset + last->bytes : 0,
                           th_elements(shape) * (strcmp(w->type, "F32") == 0 ? 4 : 2)};
}

static void add_target(struct writer *w, struct located at, const char *name, int64_t columns)
{
    struct target target = {at, 0, th_max(1, columns),
                            at.module->flags & TH_MODULE_TRANSPOSED &&
                                strcmp(at.leaf, "weight") == 0};
    for (int part = 0; part < th_max(1, at.module->parts); part++)
        target.rows +=
            state_of(w, at, part, "weight")->shape.dims[0] * fold_of(w, at.module + part).repeats;
    if (strcmp(at.leaf, TH_LORA_A) == 0)
        target.rows = state_of(w, at, 0, TH_LORA_A)->shape.dims[0];
    th_shape shape =
        target.transposed ? TH_SHAPE(columns, target.rows) : TH_SHAPE(target.rows, columns);
    const th_state *own = state_of(w, at, 0, at.leaf);
    if (own && own->shape.rank > 2) /* a convolution's */
        shape = own->shape;
    add_tensor(w, name, columns ? shape : TH_SHAPE(target.rows), target);
}

/* The identity lets a later training of the module start well, where zeros would pass no gradient.
 */
static void list_unused(struct writer *w, const th_module *module)
{
    int64_t size = th_config_integer(w->request->built.instance->params, "hidden_size");
    add_tensor(w, their_name(w->family, module, 0, "weight").text, TH_SHAPE(size, size),
               (struct target){.rows = size, size, .zeros = true, .identity = true});
    add_tensor(w, their_name(w->family, module, 0, "bias").text, TH_SHAPE(size),
               (struct target){.rows = size, 1, .zeros = true});
}

static void list_lacking(struct writer *w)
{
    for (const th_module *const *table = w->family->modules; *table && !w->adapter; table++)
        for (const th_module *module = *table; module->ours; module++) {
            th_shape shape = fold_of(w, module).zeros;
            if (shape.rank > 0)
                add_tensor(w, their_name(w->family, module, 0, "weight").text, shape,
                           (struct target){.rows = th_elements(shape), 1, .zeros = true});
            if (module->flags & TH_MODULE_UNUSED)
                list_unused(w, module);
        }
}

/* The first expert's target has the values of all, since their tensors lie end to end. */
static void list_experts(struct writer *w, struct located at, th_shape shape)
{
    int64_t experts = shape.dims[0], out = shape.dims[1], in = shape.dims[2];
    if (!has_tensor_per_expert(at.module)) {
        out *= th_max(1, at.module->parts);
        if (at.module->part == 0)
            add_tensor(w, their_name(w->family, at.module, at.number, at.leaf).text,
                       TH_SHAPE(experts, out, in), (struct target){at, experts * out, in});
        return;
    }
    for (int expert = 0; expert < experts; expert++) {
        th_path name;
        th_module own = expert_module(at.module, expert, &name);
        add_tensor(w, their_name(w->family, &own, at.number, at.leaf).text, TH_SHAPE(out, in),
                   (struct target){at, expert == 0 ? experts * out : 0, in});
    }
}

static void list_experts_adapter(struct writer *w, struct located at)
{
    static const char *const leaves[] = {TH_LORA_A, TH_LORA_B};
    th_path wrapper = experts_wrapper(w->request->built.job, at);
    const int64_t *dims = state_of(w, at, 0, "weight")->shape.dims;
    th_shape a = state_of(w, at, 0, TH_LORA_A)->shape;
    for (int i = 0; i < TH_COUNT(leaves); i++) {
        at.leaf = leaves[i];
        th_shape shape = peft_experts_shape(at, i == 0 ? a : TH_SHAPE(dims[0], dims[1], a.dims[1]));
        add_tensor(
            w,
            th_path_of(PEFT_PREFIX "%s%s%s", w->family->prefix, wrapper.text, peft_ending(at)).text,
            shape, (struct target){at, shape.dims[0], shape.dims[1]});
    }
}

/* The leaf of a frozen table that is written as it is, with no adapter merged. */
#define UNMERGED "unmerged"

/* A state of the embedding or the output layer, for an adapter that does not hold that whole. */
static void list_of_table(struct writer *w, struct located at, const th_state *state)
{
    const char *ending = ".weight";
    if (th_is_adapter(state))
        ending = peft_ending(at);
    else if (strcmp(at.leaf, "weight") != 0 || !adapter_carries_table(w->adapter, at.module))
        return;
    else if (state_of(w, at, 0, TH_LORA_B))
        ending = PEFT_BASE_TABLE;
    else if (state_of(w, at, 0, TH_LORA_ROWS))
        ending = PEFT_ROWS_BASE_TABLE;
    at.leaf = th_is_adapter(state) ? at.leaf : UNMERGED;
    int64_t rows = state->shape.dims[0], columns = th_elements(state->shape) / rows;
    add_tensor(
        w, th_path_of(PEFT_PREFIX "%s%s", their_module(w->family, at.module, 0).text, ending).text,
        peft_transposes(at) ? TH_SHAPE(columns, rows) : state->shape,
        (struct target){at, rows, columns, peft_transposes(at)});
}

static th_status list_adapter(struct writer *w, struct located at, th_shape a, th_error *error)
{
    static const char *const leaves[] = {TH_LORA_A, TH_LORA_B, TH_LORA_MAGNITUDE};
    const th_config *params = th_config_get(w->request->built.instance->params, "lora_params");
    bool has_magnitudes = th_config_bool(params, "use_dora");
    th_path module = their_module(w->family, at.module, at.number);
    int64_t columns[] = {a.dims[1], a.dims[0], 0};
    for (int part = 0; has_magnitudes && part < at.module->parts; part++)
        if (!state_of(w, at, part, TH_LORA_MAGNITUDE))
            return th_fail(error, TH_BAD_INPUT,
                           "PEFT cannot put DoRA on only a part of %s; leave out --adapter",
                           module.text);
    for (int i = 0; i < 2 + has_magnitudes; i++) {
        at.leaf = leaves[i];
        add_target(w, at, th_path_of(PEFT_PREFIX "%s%s", module.text, peft_ending(at)).text,
                   columns[i]);
    }
    return TH_OK;
}

static bool has_bias(const th_module *module, const th_config *config)
{
    return module->bias && (!*module->bias || th_config_bool(config, module->bias));
}

static th_status list_state(struct writer *w, const th_state *state, const th_config *config,
                            th_error *error)
{
    struct located at = locate(w->family, state);
    if (!at.module || (strcmp(at.leaf, "bias") == 0 && !has_bias(at.module, config)))
        return th_fail(error, TH_BAD_INPUT, "%s has no place for %s", w->family->architecture,
                       state->name);
    if (at.module->stacked) {
        if (w->adapter && strcmp(at.leaf, TH_LORA_A) == 0)
            list_experts_adapter(w, at);
        else if (!w->adapter && strcmp(at.leaf, "weight") == 0)
            list_experts(w, at, state->shape);
        return TH_OK;
    }
    th_path module = their_module(w->family, at.module, at.number);
    const char *outer = w->adapter ? PEFT_PREFIX : "";
    int64_t columns = state->shape.rank > 1 ? th_elements(state->shape) / state->shape.dims[0] : 0;
    bool whole = !w->adapter || adapter_saves(w->adapter, at);
    if (!whole && is_token_table(at.module))
        list_of_table(w, at, state);
    else if (!whole && strcmp(at.leaf, TH_LORA_A) == 0)
        return list_adapter(w, at, state->shape, error);
    if (at.module->part > 0 || strcmp(at.leaf, "weight") != 0 || !whole)
        return TH_OK;
    add_target(
        w, at,
        th_path_of("%s%s", outer, their_name(w->family, at.module, at.number, at.leaf).text).text,
        columns);
    at.leaf = "bias";
    if (has_bias(at.module, config))
        add_target(w, at, th_path_of("%s%s.bias", outer, module.text).text, 0);
    return TH_OK;
}

/* ---- Their values */

/* A bias or an adapter that we lack is zeros. */
static th_status read_state(const struct writer *w, const th_state *state, float *values,
                            th_error *error)
{
    return state ? th_read_merged(w->request, state, values, error) : TH_OK;
}

/* `m` has room for the repeats, which spread from the back. */
static void apply_fold(struct matrix *m, th_fold fold, int64_t head_size)
{
    int64_t each = head_size * m->columns;
    for (int64_t i = 0; (fold.scale != 1 || fold.shift != 0) && i < m->rows * m->columns; i++)
        m->values[i] = (float)(m->values[i] * fold.scale + fold.shift);
    m->rows *= fold.repeats;
    for (int64_t head = fold.repeats > 1 ? m->rows / head_size - 1 : 0; head > 0; head--)
        memcpy(m->values + head * each, m->values + head / fold.repeats * each,
               (size_t)each * sizeof(float));
}

/* m: [experts * out, columns], one of `parts`. Their weight is [experts, parts, out, columns], and
 * PEFT's B is [parts, out, columns, experts]. */
static void place_experts(float *to, struct matrix m, int64_t experts, int part, int parts,
                          bool is_b)
{
    int64_t each = m.rows / experts * m.columns;
    for (int64_t expert = 0; expert < experts && !is_b; expert++)
        memcpy(to + (expert * parts + part) * each, m.values + expert * each,
               (size_t)each * sizeof *to);
    if (is_b)
        transpose((struct matrix){to + part * each * experts, each, experts}, m.values, each);
}

static th_status compose_experts(const struct writer *w, const struct target *target, float *values,
                                 th_error *error)
{
    struct located at = target->from;
    bool is_b = strcmp(at.leaf, TH_LORA_B) == 0;
    int parts = is_b || !has_tensor_per_expert(at.module) ? (int)th_max(1, at.module->parts) : 1;
    const int64_t *dims = state_of(w, at, 0, "weight")->shape.dims;
    struct matrix m = {NULL, dims[0] * dims[1], is_b ? target->columns / dims[0] : dims[2]};
    if (!(m.values = malloc((size_t)(m.rows * m.columns) * sizeof *values)))
        return th_out_of_memory(error);
    th_status status = TH_OK;
    for (int part = 0; part < parts && status == TH_OK; part++) {
        const th_state *state = state_of(w, at, part, at.leaf);
        if (!state)
            continue;
        status = read_state(w, state, m.values, error);
        if (status == TH_OK)
            place_experts(values, m, dims[0], part, parts, is_b);
    }
    free(m.values);
    return status;
}

/* PEFT keeps the trainable rows themselves, and we what is added to them. */
static th_status compose_rows(const struct writer *w, const th_module *module, float *values,
                              th_error *error)
{
    const th_job *job = w->request->built.job;
    const th_state *own = state_of(w, (struct located){module}, 0, "weight");
    th_state table = own ? *own : *job->states[th_find_state(job, TH_EMBEDDING_WEIGHT)];
    int64_t width = table.shape.dims[1];
    float *base = malloc((size_t)th_elements(table.shape) * sizeof *base);
    th_status status =
        base ? w->request->read(w->request->context, &table, base, error) : th_out_of_memory(error);
    const th_config *ids = trainable_tokens(&w->request->built, module);
    for (const th_config *id = th_config_first(ids); base && status == TH_OK && id;
         id = th_config_next(ids, id))
        for (int64_t i = 0; i < width; i++)
            *values++ += base[id->integer * width + i];
    free(base);
    return status;
}

static th_status compose_of_table(const struct writer *w, struct located at, struct matrix m,
                                  th_error *error)
{
    const char *leaf = strcmp(at.leaf, UNMERGED) == 0 ? "weight" : at.leaf;
    TH_TRY(w->request->read(w->request->context, state_of(w, at, 0, leaf), m.values, error));
    if (strcmp(leaf, TH_LORA_ROWS) == 0)
        TH_TRY(compose_rows(w, at.module, m.values, error));
    apply_fold(&m, (th_fold){fold_of(w, at.module).scale, 1}, 1);
    return TH_OK;
}

static th_status compose(const struct writer *w, const struct target *target, float *values,
                         th_error *error)
{
    struct located at = target->from;
    const th_model_info *model = &w->request->built.instance->info;
    struct matrix whole = {values, target->rows, target->columns};
    if (strcmp(at.leaf, TH_LORA_A) == 0)
        return read_state(w, state_of(w, at, 0, at.leaf), values, error);
    if (is_token_table(at.module) && strcmp(at.leaf, "weight") != 0 && strcmp(at.leaf, "bias") != 0)
        return compose_of_table(w, at, whole, error);
    if (at.module->stacked)
        return compose_experts(w, target, values, error);
    for (int part = 0; part < th_max(1, at.module->parts); part++) {
        struct matrix m = {values, state_of(w, at, part, "weight")->shape.dims[0], target->columns};
        TH_TRY(read_state(w, state_of(w, at, part, at.leaf), values, error));
        th_fold fold = fold_of(w, at.module + part);
        fold.shift = strcmp(at.leaf, "weight") == 0 ? fold.shift : 0;
        apply_fold(&m, fold, model->head_size);
        if (at.module[part].flags & TH_MODULE_HALVES)
            TH_TRY(reorder_heads(m, at.module + part, model, false, error));
        values += m.rows * m.columns;
    }
    return at.module->flags & TH_MODULE_INTERLEAVED
               ? interleave_heads(whole, at.module->parts, model->head_size, error)
               : TH_OK;
}

/* In place. False if a value is too large for the type. */
static bool narrow(float *values, int64_t count, const char *type)
{
    bool half = strcmp(type, "F16") == 0, fits = true;
    for (int64_t i = 0; i < count; i++) {
        uint16_t bits = half ? th_float_to_f16(values[i]) : th_float_to_bf16(values[i]);
        fits &= !half || !isinf(th_f16_to_float(bits));
        memcpy((char *)values + 2 * i, &bits, sizeof bits);
    }
    return fits;
}

static th_status write_tensor(struct writer *w, int number, th_error *error)
{
    const struct target *target = &w->targets[number];
    const th_stored_tensor *tensor = &w->content.tensors[number];
    int64_t count = target->rows * target->columns;
    size_t bytes = (size_t)(count * (tensor->bytes / th_elements(tensor->shape)));
    if (count == 0)
        return TH_OK;
    float *values = calloc((size_t)count * (target->transposed ? 2 : 1), sizeof *values);
    if (!values)
        return th_out_of_memory(error);
    float *ours = target->transposed ? values + count : values;
    th_status status = target->zeros ? TH_OK : compose(w, target, ours, error);
    for (int64_t i = 0; target->identity && i < target->rows; i++)
        values[i * target->columns + i] = 1;
    if (target->transposed)
        transpose((struct matrix){values, target->columns, target->rows}, ours, target->columns);
    if (status == TH_OK && bytes < 4 * (size_t)count && !narrow(values, count, w->type))
        status = th_fail(error, TH_BAD_INPUT,
                         "%s has values too large for float16; use --dtype bfloat16", tensor->name);
    if (status == TH_OK)
        status = shards_write(&w->output, values, (int64_t)bytes, error);
    free(values);
    return status;
}

static th_status write_all(struct writer *w, const th_config *config, th_error *error)
{
    const th_job *job = w->request->built.job;
    size_t most = 3 * (size_t)job->state_count; /* each, its bias, and zeros */
    for (int i = 0; i < job->state_count; i++)  /* and one for each expert */
        most += job->states[i]->shape.rank == 3 ? (size_t)job->states[i]->shape.dims[0] : 0;
    w->targets = th_arena_alloc(&w->content.arena, most * sizeof *w->targets);
    w->content.tensors = th_arena_alloc(&w->content.arena, most * sizeof *w->content.tensors);
    for (int i = 0; i < job->state_count && !w->content.arena.failed; i++)
        if (th_is_own_weight(job->states[i]) &&
            (!is_embedder(w->family) || dense_number(job->states[i]) == w->dense))
            TH_TRY(list_state(w, job->states[i], config, error));
    if (w->content.arena.failed)
        return th_out_of_memory(error);
    list_lacking(w);
    if (w->content.arena.failed)
        return th_out_of_memory(error);
    TH_TRY(shards_begin(&w->output, error));
    for (int i = 0; i < w->content.tensor_count; i++)
        TH_TRY(write_tensor(w, i, error));
    return TH_OK;
}

/* PEFT and sentence-transformers read no shards. */
static int64_t shard_bytes(const th_export *request, struct weights_file file)
{
    const int64_t usual = 5000000000;
    return file.adapter || file.dense >= 0 ? INT64_MAX
           : request->shard_bytes          ? request->shard_bytes
                                           : usual;
}

/* The file's metadata has room for two more entries. */
static void note_quantization(const th_config *params, th_safetensors *file)
{
    const char *kind = th_config_string(params, "quantize");
    const th_config *skipped = th_config_get(params, "quantize_skip_modules");
    if (!kind || !th_config_get(params, "lora_params"))
        return;
    file->metadata[file->metadata_count++] = (th_metadata){QUANTIZE_KEY, kind};
    if (skipped)
        file->metadata[file->metadata_count++] =
            (th_metadata){SKIPPED_KEY, th_config_json(&file->arena, skipped)};
}

th_status weights_write(const th_export *request, struct weights_file file, const char *folder,
                        th_error *error)
{
    th_metadata metadata[4] = {{"format", "pt"}, {WRITER_KEY, th_version()}};
    struct writer w = {request,
                       file.family,
                       file.adapter,
                       file.dense,
                       file.family->fold && !(file.adapter && file.adapter->base),
                       strcmp(request->dtype, "float32") == 0   ? "F32"
                       : strcmp(request->dtype, "float16") == 0 ? "F16"
                                                                : "BF16",
                       {.metadata_count = 2, .metadata = metadata}};
    note_quantization(request->built.instance->params, &w.content);
    w.output =
        (struct shard_writer){file.drafts, folder, file.adapter ? ADAPTER_FILE : WEIGHTS_FILE,
                              &w.content, shard_bytes(request, file)};
    th_status status = write_all(&w, file.config, error);
    th_arena_free(&w.content.arena);
    return status;
}
