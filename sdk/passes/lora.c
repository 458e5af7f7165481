/* LoRA as a pass: choosing the layers to adapt, and adding their adapters. It uses the installed
 * SDK alone. */
#include <math.h>
#include <string.h>
#include <trainhost/experts.h>
#include <trainhost/lora.h>
#include <trainhost/rewrite.h>

#define ALL_LINEAR "all-linear"

const th_key th_lora_keys[] = {
    {"r", TH_INTEGER, TH_KEY_POSITIVE, "8", "The rank.", .maximum = 1 << 16},
    {"alpha", TH_NUMBER, TH_KEY_POSITIVE, "8", .help = "The change is scaled by alpha / r."},
    {"dropout", TH_NUMBER, TH_KEY_BELOW_ONE, "0",
     .help = "On the adapter's input. As in PEFT, those of experts have none."},
    {"target_modules", TH_STRING | TH_LIST, 0, ALL_LINEAR,
     .help = "The ends of layers' names, PEFT's or the checkpoint's. " ALL_LINEAR
             " is all but the output layer and routers."},
    {0},
};

struct adapter {
    th_graph *g;
    th_lora lora;
    const th_config *targets;
    th_rewriter *r;
    bool *matched;     /* by target */
    const char *known; /* ", a, b": the last words of the layers' names */
};

double th_lora_scale(const th_config *params)
{
    return th_config_number(params, "alpha") / th_config_number(params, "r");
}

static bool ends_with_words(const char *name, const char *end)
{
    size_t length = strlen(name), wanted = strlen(end);
    return wanted <= length && strcmp(name + length - wanted, end) == 0 &&
           (wanted == length || strchr("./", name[length - wanted - 1]));
}

bool th_is_adapter(const th_state *state)
{
    return ends_with_words(state->name, TH_LORA_A) || ends_with_words(state->name, TH_LORA_B);
}

/* "block/0/ffn/up/weight" belongs to the layer "block/0/ffn/up". */
static const char *layer_name(th_arena *arena, const char *weight)
{
    size_t length = strlen(weight);
    if (length > strlen("weight") && ends_with_words(weight, "weight"))
        length -= strlen("/weight");
    return th_arena_printf(arena, "%.*s", (int)length, weight);
}

/* All the model's weights are frozen, except those of task heads and the adapters themselves. */
static bool is_base_weight(const th_lora *lora, const th_state *state)
{
    const char *name = th_scope_of(state);
    const char *own = th_within_scope(name, lora->scope);
    if (!th_is_weight(state) || !own || (lora->head && th_within_scope(name, lora->head)) ||
        th_is_adapter(state))
        return false;
    const char *slash = strrchr(own, '/');
    int number;
    const th_module *module = th_find_module(
        lora->family, th_path_of("%.*s", slash ? (int)(slash - own) : 0, own).text, &number);
    return !module || !(module->flags & TH_MODULE_TASK);
}

static void remember_name(struct adapter *adapter, const char *name)
{
    th_arena *arena = th_pass_arena(adapter->r);
    const char *dot = strrchr(name, '.'),
               *word = th_arena_printf(arena, ", %s", dot ? dot + 1 : name);
    if (!strstr(th_arena_printf(arena, "%s,", adapter->known), th_path_of("%s,", word).text))
        adapter->known = th_arena_printf(arena, "%s%s", adapter->known, word);
}

static bool is_target(const struct adapter *adapter, const char *ours, const char *theirs)
{
    bool found = false, *matched = adapter->matched;
    for (const th_config *target = th_config_first(adapter->targets); target;
         target = th_config_next(adapter->targets, target), matched++) {
        bool matches = strcmp(target->text, ALL_LINEAR) == 0 ||
                       ends_with_words(theirs, target->text) || ends_with_words(ours, target->text);
        *matched |= matches;
        found |= matches;
    }
    return found;
}

/* The scope of the layer that holds this one's A, or null if it is not a target. */
static const char *choose(struct adapter *adapter, const char *layer)
{
    const th_family *family = adapter->lora.family;
    const char *ours = th_within_scope(layer, adapter->lora.scope);
    int number;
    const th_module *module = th_find_module(family, ours, &number);
    th_path theirs =
        module ? th_path_of("%s%s", family->prefix, th_module_name(module->theirs, number).text)
               : th_path_of("%s", ours);
    remember_name(adapter, theirs.text);
    bool chosen = is_target(adapter, ours, theirs.text);
    if (module && module->stacked) {
        theirs = th_path_of("%s%s", family->prefix, th_module_name(module->stacked, number).text);
        remember_name(adapter, theirs.text);
        chosen |= is_target(adapter, ours, theirs.text);
    }
    if (!chosen)
        return NULL;
    return module ? th_arena_printf(th_pass_arena(adapter->r), "%.*s%s", (int)(ours - layer), layer,
                                    th_module_name(module[-module->part].ours, number).text)
                  : layer;
}

/* False if x comes from weights alone, as DeBERTa's embeddings of relative positions do. */
/* NOLINTNEXTLINE(misc-no-recursion): the first path back from a hidden state ends at the batch */
static bool depends_on_batch(const th_rewriter *r, th_value x)
{
    const th_node *writer = th_writer_of(r, x);
    if (!writer)
        return th_buffer_of(r, x)->space == TH_INPUT;
    int followed = writer->op == TH_OP_DROPOUT ? 1 : TH_MAX_INPUTS; /* not its random key */
    for (int i = 0; i < followed; i++)
        if (writer->inputs[i] && depends_on_batch(r, writer->inputs[i]))
            return true;
    return false;
}

/* (alpha / r) dropout(x) A' B', built before the layer's node. */
static th_value low_rank_change(const struct adapter *adapter, const th_node *node, th_value x,
                                const char *layer, const char *owner)
{
    const th_config *params = adapter->lora.params;
    int64_t rank = th_config_integer(params, "r"), in = th_dim(x, -1);
    double rate = adapter->lora.training ? th_config_number(params, "dropout") : 0;
    bool shared = rate > 0 && !depends_on_batch(adapter->r, x);
    /* In the owner's scope, layers that share an A share its dropout too. */
    th_graph *g = th_build_before(adapter->r, node, owner);
    th_value a = th_weight(g, TH_LORA_A, TH_SHAPE(rank, in), th_uniform(1 / sqrt((double)in)));
    th_enter(g, shared ? TH_LORA_A "/shared" : TH_LORA_A);
    x = (shared ? th_shared_dropout : th_dropout)(g, x, rate);
    x = th_leave(g, th_scale(g, th_logits(g, x, a, NULL), th_lora_scale(params)));
    th_build_before(adapter->r, node, layer);
    th_shape y = node->outputs[0]->shape;
    th_value b = th_weight(g, TH_LORA_B, TH_SHAPE(y.dims[1], rank), th_filled(0));
    return th_reshape(g, th_logits(g, x, b, NULL), y);
}

/* The same for a grouped linear layer, in which each expert has its own A and B. */
static th_value experts_change(const struct adapter *adapter, const th_node *node, th_value x,
                               const char *layer, const char *owner)
{
    const th_value *sorted = th_writer_of(adapter->r, node->inputs[2])->outputs;
    th_routes routes = {sorted[TH_ROUTE_EXPERTS], sorted[TH_ROUTE_ROWS], sorted[TH_ROUTE_TOKENS],
                        sorted[TH_ROUTE_ENDS]};
    int64_t rank = th_config_integer(adapter->lora.params, "r"), in = th_dim(x, -1);
    int64_t experts = th_dim(routes.ends, 0), out = th_dim(node->outputs[0], 1);
    th_graph *g = th_build_before(adapter->r, node, owner);
    th_value a =
        th_weight(g, TH_LORA_A, TH_SHAPE(experts, rank, in), th_uniform(1 / sqrt((double)in)));
    th_enter(g, TH_LORA_A);
    x = th_grouped_linear(g, routes, x, a);
    x = th_leave(g, th_scale(g, x, th_lora_scale(adapter->lora.params)));
    th_build_before(adapter->r, node, layer);
    th_value b = th_weight(g, TH_LORA_B, TH_SHAPE(experts, out, rank), th_filled(0));
    return th_grouped_linear(g, routes, x, b);
}

/* The layer moves to a new node, and its old one becomes the sum. So its readers need no change. */
static void adapt(struct adapter *adapter, const th_node *node)
{
    th_rewriter *r = adapter->r;
    th_layer layer = th_layer_of(r, node);
    const th_state *weight =
        layer.takes_adapter ? th_weight_behind(adapter->g, node->inputs[1]) : NULL;
    if (!weight || !is_base_weight(&adapter->lora, weight))
        return;
    const char *name = layer_name(th_pass_arena(r), th_scope_of(weight));
    const char *owner = choose(adapter, name);
    if (!owner)
        return;
    th_value y = node->outputs[0];
    th_node base = *node;
    base.outputs[0] = th_new_temporary(r, y->type, y->shape);
    th_set_layer(r, th_insert_before(r, node, base), (th_layer){layer.input});
    th_value change = (node->op == TH_OP_GROUPED_LINEAR ? experts_change : low_rank_change)(
        adapter, node, layer.input, name, owner);
    th_replace_node(
        r, node,
        (th_node){TH_OP_ADD, .inputs = {base.outputs[0], change}, .outputs = {y}, .scope = name});
}

static th_status check_targets(const struct adapter *adapter, th_error *error)
{
    const bool *matched = adapter->matched;
    const th_config *target = th_config_first(adapter->targets);
    if (!target)
        return th_config_fail(error, adapter->targets, NULL, "is empty; try " ALL_LINEAR);
    for (; target; target = th_config_next(adapter->targets, target))
        if (!*matched++)
            return th_config_fail(error, target, NULL,
                                  "no linear layer before the output layer is called %s; the "
                                  "choices are " ALL_LINEAR "%s",
                                  target->text, adapter->known);
    return TH_OK;
}

static th_status add_adapters(th_rewriter *r, void *context, th_error *error)
{
    struct adapter *adapter = context;
    const th_job *job = th_graph_job(adapter->g);
    adapter->r = r;
    adapter->matched =
        th_arena_alloc(th_pass_arena(r), (size_t)th_config_length(adapter->targets) + 1);
    if (!adapter->matched)
        return th_out_of_memory(error);
    for (int i = 0; i < job->state_count; i++)
        if (is_base_weight(&adapter->lora, job->states[i]))
            th_freeze_weight(r, i, true);
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node))
        adapt(adapter, node);
    return th_pass_arena(r)->failed ? th_out_of_memory(error) : check_targets(adapter, error);
}

th_status th_add_adapters(th_graph *g, th_lora lora, th_error *error)
{
    TH_TRY(th_graph_status(g, error));
    struct adapter adapter = {g, lora, th_config_get(lora.params, "target_modules"), .known = ""};
    th_rewrite_graph(g, add_adapters, &adapter);
    return th_graph_status(g, error);
}
