/* The list of a file's tensors, and which of our weights each is made of. */
#include "network.h"

#include <string.h>
#include <trainhost/lora.h>

struct lister {
    struct network *n;
    bool *listed; /* by state */
};

/* The modules that make one tensor, in one layer. */
struct group {
    const struct module *modules;
    int count, layer;
};

const th_state *state_of(const struct network *n, const char *layer, const char *leaf)
{
    const th_job *job = n->request->built.job;
    int number = th_find_state(
        job, th_path_of("model/%s%s%s", layer, leaf ? "/" : "", leaf ? leaf : "").text);
    return number < 0 ? NULL : job->states[number];
}

struct tensor *add_tensor(struct network *n, const char *name, th_shape shape)
{
    struct tensor *tensors = th_arena_grow(n->arena, n->tensors, n->tensor_count, sizeof *tensors);
    if (!tensors)
        return NULL;
    n->tensors = tensors;
    tensors[n->tensor_count] = (struct tensor){th_arena_printf(n->arena, "%s", name), shape,
                                               shape.rank > 1 ? shape.dims[shape.rank - 1] : 1};
    return &tensors[n->tensor_count++];
}

static struct tensor *add_zeros(struct network *n, const char *name, th_shape shape)
{
    struct tensor *tensor = add_tensor(n, name, shape);
    if (tensor)
        tensor->parts[tensor->part_count++] = (struct part){.rows = shape.dims[0]};
    return tensor;
}

static const th_state *member(const struct lister *l, struct group g, int part, const char *leaf)
{
    const struct module *module = &g.modules[part];
    bool bare = module->flags & BARE && strcmp(leaf, "weight") == 0;
    return state_of(l->n, th_module_name(module->ours, g.layer).text, bare ? NULL : leaf);
}

static bool *listed(const struct lister *l, const th_state *state)
{
    return &l->listed[th_find_state(l->n->request->built.job, state->name)];
}

/* The rows of each expert. */
static int64_t rows_of(const th_state *weight, unsigned flags)
{
    return weight->shape.dims[weight->shape.rank == 3 && !(flags & VALUE_ROWS)];
}

/* Adds the tensor that joins one leaf of all the modules. `shape` is that of the first's. A leaf
 * that the model lacks is zeros. */
static struct tensor *join(const struct lister *l, struct group g, const char *leaf,
                           const char *ending, th_shape shape)
{
    struct network *n = l->n;
    bool is_weight = strcmp(leaf, "weight") == 0;
    int64_t experts = shape.rank == 3 ? shape.dims[0] : 1;
    th_path name = th_module_name(g.modules->theirs, g.layer);
    struct tensor *tensor = add_tensor(n, th_path_of("%s%s", name.text, ending).text, shape);
    if (!tensor)
        return NULL;
    int64_t *total = &tensor->shape.dims[shape.rank == 3];
    for (*total = 0; tensor->part_count < g.count; tensor->part_count++) {
        int i = tensor->part_count;
        unsigned flags = g.modules[i].flags & (is_weight ? ~0U : ~(unsigned)VALUE_COLUMNS);
        int64_t rows =
            flags & POSITIONS ? n->info->max_length : rows_of(member(l, g, i, "weight"), flags);
        bool centered =
            is_weight && flags & GAIN && th_config_bool(n->params, "zero_centered_gamma");
        tensor->parts[i] = (struct part){member(l, g, i, leaf), .flags = flags,
                                         .rows = experts * rows, centered, factor_of(n, flags)};
        if (tensor->parts[i].state)
            *listed(l, tensor->parts[i].state) = true;
        *total += rows;
    }
    tensor->exact = g.modules->flags & EXACT;
    return tensor;
}

static void list_weight(const struct lister *l, struct group g, const th_state *weight)
{
    th_shape shape = weight->shape;
    if (shape.rank == 3 && g.modules->flags & VALUE_ROWS) /* a convolution's [channels, 1, taps] */
        shape = TH_SHAPE(shape.dims[0], shape.dims[2]);
    join(l, g, "weight", g.modules->flags & WHOLE_NAME ? "" : ".weight", shape);
    if ((g.modules->bias && has(l->n, NEEDS_BIASES)) || member(l, g, 0, "bias"))
        join(l, g, "bias", ".bias", TH_SHAPE(shape.dims[0]));
}

/* Layers that are one module in the family share the first one's A. */
static const th_state *adapter_input(const struct lister *l, struct group g, int part)
{
    const th_export *request = l->n->request;
    const th_family *family = request->family ? request->family : l->n->info->family;
    const th_state *own = member(l, g, part, TH_LORA_A);
    th_path name = th_module_name(g.modules[part].ours, g.layer);
    const th_module *module = th_find_module(family, name.text, &(int){0});
    if (own || !module)
        return own;
    return state_of(l->n, th_module_name(module[-module->part].ours, g.layer).text, TH_LORA_A);
}

/* B takes the weight's factor and its order of rows, and A its order of columns. For the token
 * table, llama.cpp's A is our B, and its B is the transpose of our A. */
static void list_adapter(const struct lister *l, struct group g)
{
    const th_state *a = NULL, *b = NULL;
    for (int i = 0; i < g.count; i++) {
        if (!member(l, g, i, TH_LORA_B))
            continue;
        b = member(l, g, i, TH_LORA_B);
        if (a && a != adapter_input(l, g, i))
            th_fail(l->n->error, TH_BAD_INPUT,
                    "--adapter: llama.cpp's %s joins %s with other layers, which have adapters of "
                    "their own; leave the flag out",
                    l->n->is->name, th_module_name(g.modules[i].ours, g.layer).text);
        a = adapter_input(l, g, i);
    }
    if (!a)
        return;
    bool is_table = g.modules->flags & EMBEDDING;
    join(l, g, TH_LORA_B, is_table ? ".weight.lora_a" : ".weight.lora_b", b->shape);
    th_path name = th_path_of("%s.weight.lora_%c", th_module_name(g.modules->theirs, g.layer).text,
                              is_table ? 'b' : 'a');
    struct tensor *tensor = add_tensor(
        l->n, name.text, is_table ? TH_SHAPE(a->shape.dims[1], a->shape.dims[0]) : a->shape);
    if (!tensor)
        return;
    tensor->transposed = is_table;
    tensor->parts[tensor->part_count++] =
        (struct part){a, .flags = g.modules->flags & VALUE_COLUMNS,
                      .rows = th_elements(a->shape) / tensor->columns, .scale = 1};
    *listed(l, a) = true;
}

/* llama.cpp wants to know how many there are, and Ollama wants them even if they are zeros. */
static void list_token_types(struct network *n, const th_state *weight)
{
    put_uint32(&n->metadata, "tokenizer.ggml.token_type_count", weight ? weight->shape.dims[0] : 1);
    struct tensor *zeros =
        weight ? NULL : add_zeros(n, "token_types.weight", TH_SHAPE(1, n->hidden));
    if (zeros)
        zeros->exact = true;
}

static void list_group(const struct lister *l, struct group g)
{
    const th_state *weight = member(l, g, 0, "weight");
    if (g.modules->flags & TOKEN_TYPES && !l->n->request->adapter)
        list_token_types(l->n, weight);
    if (!weight || *listed(l, weight))
        return;
    for (int i = 0; i < g.count; i++)
        *listed(l, member(l, g, i, "weight")) = true;
    if (l->n->request->adapter)
        list_adapter(l, g);
    else
        list_weight(l, g, weight);
}

/* A layer of -1 stands for all that lies outside the layers. */
static void list_layer(const struct lister *l, int layer)
{
    for (const struct module *const *table = l->n->is->modules; *table; table++)
        for (struct group g = {*table, 0, layer}; g.modules->ours; g.modules += g.count) {
            for (g.count = 1; g.modules[g.count].flags & JOINED;)
                g.count++;
            if ((strchr(g.modules->ours, '#') != NULL) == (layer >= 0))
                list_group(l, g);
        }
}

/* An adapter on the token table or on a tied head unties them. */
static void plan_head(struct network *n)
{
    bool own_head = state_of(n, TH_OUTPUT_LAYER, "weight");
    bool untied =
        n->generates && th_config_bool(n->params, "share_embedding_weights") &&
        (state_of(n, TH_EMBEDDING_LAYER, TH_LORA_B) || state_of(n, TH_OUTPUT_LAYER, TH_LORA_B));
    n->ties_head = !own_head && !has(n, NEEDS_HEAD);
    if (untied && (n->request->adapter || has(n, TIED_HEAD)))
        th_config_fail(n->error, th_config_get(n->params, "lora_params"), "target_modules",
                       "llama.cpp's %s cannot adapt the embeddings apart from a tied output layer; "
                       "%s",
                       n->is->name,
                       has(n, TIED_HEAD) ? "export to a folder instead" : "leave out --adapter");
    else if (own_head && has(n, TIED_HEAD))
        refuse(n, n->params, "share_embedding_weights", "true");
}

static void copy_head(struct network *n)
{
    const th_state *table = state_of(n, TH_EMBEDDING_LAYER, NULL);
    struct tensor *tensor = add_tensor(n, "output.weight", table->shape);
    if (tensor)
        tensor->parts[tensor->part_count++] =
            (struct part){table, .rows = table->shape.dims[0], .scale = 1};
}

/* With the shapes of the last layer. */
static void list_empty_block(struct network *n)
{
    th_path last = th_path_of("blk.%lld.", (long long)n->layers - 1);
    size_t length = strlen(last.text);
    for (int i = 0, count = n->tensor_count; i < count; i++) {
        struct tensor like = n->tensors[i];
        if (strncmp(like.name, last.text, length) == 0)
            add_zeros(n, th_path_of("blk.%lld.%s", (long long)n->layers, like.name + length).text,
                      like.shape);
    }
}

void list_tensors(struct network *n)
{
    const th_job *job = n->request->built.job;
    bool adapter = n->request->adapter;
    struct lister l = {n, th_arena_alloc(n->arena, (size_t)job->state_count * sizeof(bool))};
    if (!l.listed)
        return;
    plan_head(n);
    for (int layer = -1; layer < n->layers && n->error->status == TH_OK; layer++)
        list_layer(&l, layer);
    if (n->blocks > n->layers && !adapter)
        list_empty_block(n);
    if (!n->ties_head && !state_of(n, TH_OUTPUT_LAYER, "weight") && !adapter)
        copy_head(n);
    for (int i = 0; i < job->state_count && n->error->status == TH_OK && !n->arena->failed; i++)
        if (th_is_own_weight(job->states[i]) && th_is_adapter(job->states[i]) == adapter &&
            !l.listed[i])
            th_fail(n->error, TH_BAD_INPUT, "llama.cpp's %s has no place for %s; %s", n->is->name,
                    job->states[i]->name,
                    adapter ? "leave out --adapter" : "export to a folder instead");
}
