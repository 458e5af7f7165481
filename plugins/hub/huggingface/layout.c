/* Our tensors' names and layouts, and theirs. */
#include "huggingface.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/lora.h>

struct located locate(const th_family *family, const th_state *state)
{
    const char *name = th_scope_of(state), *slash = strrchr(name, '/');
    struct located found = {.leaf = "weight"};
    if ((found.module = th_find_module(family, name, &found.number)) || !slash)
        return found;
    found.leaf = slash + 1;
    found.module =
        th_find_module(family, th_path_of("%.*s", (int)(slash - name), name).text, &found.number);
    return found;
}

th_path our_name(const th_module *module, int number, const char *leaf)
{
    bool bare = module->flags & TH_MODULE_BARE && strcmp(leaf, "weight") == 0;
    return th_path_of("model/%s%s%s", th_module_name(module->ours, number).text, bare ? "" : "/",
                      bare ? "" : leaf);
}

th_path their_module(const th_family *family, const th_module *module, int number)
{
    return th_path_of("%s%s", module->flags & TH_MODULE_UNPREFIXED ? "" : family->prefix,
                      th_module_name(module->theirs, number).text);
}

th_path their_name(const th_family *family, const th_module *module, int number, const char *leaf)
{
    th_path name = their_module(family, module, number);
    return module->flags & TH_MODULE_THEIRS_BARE ? name : th_path_of("%s.%s", name.text, leaf);
}

bool has_tensor_per_expert(const th_module *module)
{
    return strchr(module->theirs, '@');
}

th_module expert_module(const th_module *module, int expert, th_path *name)
{
    th_module one = *module;
    const char *mark = strchr(module->theirs, '@');
    if (mark) {
        *name = th_path_of("%.*s%d%s", (int)(mark - one.theirs), one.theirs, expert, mark + 1);
        one.theirs = name->text;
    }
    return one;
}

th_module stacked_module(const th_module *module)
{
    return (th_module){module->ours, module->stacked, TH_MODULE_THEIRS_BARE};
}

th_path experts_holder(const th_module *module, int number)
{
    th_path name = th_module_name(module->stacked, number);
    *strrchr(name.text, '.') = '\0';
    return name;
}

/* PEFT wraps the experts' module once for each parameter that it adapts, the last outermost. */
th_path experts_wrapper(const th_job *job, struct located at)
{
    const th_module *first = at.module - at.module->part;
    th_path wrapper = experts_holder(first, at.number);
    for (const th_module *later = first + th_max(1, first->parts); later->stacked; later++)
        if (th_find_state(job, our_name(later, at.number, TH_LORA_A).text) >= 0)
            wrapper = th_path_of("%s.base_layer", wrapper.text);
    return wrapper;
}

static bool is_embedding(const th_module *module)
{
    return strcmp(module->ours, TH_EMBEDDING_LAYER) == 0;
}

bool is_token_table(const th_module *module)
{
    return is_embedding(module) ||
           (strcmp(module->ours, TH_OUTPUT_LAYER) == 0 && module->flags & TH_MODULE_TABLE);
}

bool peft_transposes(struct located at)
{
    return is_embedding(at.module) &&
           (strcmp(at.leaf, TH_LORA_A) == 0 || strcmp(at.leaf, TH_LORA_B) == 0);
}

const char *peft_ending(struct located at)
{
    if (strcmp(at.leaf, TH_LORA_A) == 0)
        return is_embedding(at.module) ? ".lora_embedding_B" : ".lora_A.weight";
    if (strcmp(at.leaf, TH_LORA_B) == 0)
        return is_embedding(at.module) ? ".lora_embedding_A" : ".lora_B.weight";
    return strcmp(at.leaf, TH_LORA_ROWS) == 0 ? ".token_adapter.trainable_tokens_delta"
                                              : ".lora_magnitude_vector";
}

const struct peft_task peft_tasks[] = {{"causal_lm", "CAUSAL_LM"},
                                       {TH_CLASSIFY_TASK, "SEQ_CLS"},
                                       {"qa", "QUESTION_ANS"},
                                       {TH_TAG_TASK, "TOKEN_CLS"},
                                       {"embed", "FEATURE_EXTRACTION"},
                                       {"rerank", "SEQ_CLS"},
                                       {0}};

th_status reorder_heads(struct matrix m, const th_module *module, const th_model_info *model,
                        bool to_pairs, th_error *error)
{
    int64_t head_size = model->head_size,
            turned = model->rotary_size ? model->rotary_size : head_size;
    int64_t step = module->flags & TH_MODULE_GATED ? 2 * head_size : head_size;
    size_t row_bytes = (size_t)m.columns * sizeof(float);
    float *copy = malloc((size_t)head_size * row_bytes);
    if (!copy)
        return th_out_of_memory(error);
    for (int64_t first = 0; first + head_size <= m.rows; first += step) {
        float *head = m.values + first * m.columns;
        memcpy(copy, head, (size_t)head_size * row_bytes);
        for (int64_t paired = 0; paired < turned; paired++) {
            int64_t halved = paired / 2 + paired % 2 * (turned / 2);
            memcpy(head + (to_pairs ? paired : halved) * m.columns,
                   copy + (to_pairs ? halved : paired) * m.columns, row_bytes);
        }
    }
    free(copy);
    return TH_OK;
}

th_status interleave_heads(struct matrix m, int parts, int64_t head_size, th_error *error)
{
    int64_t each = head_size * m.columns, heads = m.rows / head_size / parts;
    float *copy = malloc((size_t)(m.rows * m.columns) * sizeof *copy);
    if (!copy)
        return th_out_of_memory(error);
    memcpy(copy, m.values, (size_t)(m.rows * m.columns) * sizeof *copy);
    for (int64_t i = 0; i < heads * parts; i++)
        memcpy(m.values + i * each, copy + (i % parts * heads + i / parts) * each,
               (size_t)each * sizeof *copy);
    free(copy);
    return TH_OK;
}

void transpose(struct matrix to, const float *from, int64_t stride)
{
    enum { BAND = 16 }; /* a cache line of each row */
    for (int64_t left = 0; left < to.columns; left += BAND)
        for (int64_t row = 0; row < to.rows; row++)
            for (int64_t column = left; column < th_min(left + BAND, to.columns); column++)
                to.values[row * to.columns + column] = from[column * stride + row];
}
