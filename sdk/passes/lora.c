/* Choosing the layers to adapt, and adding their adapters. */
#include "../graph/internal.h"

#include <math.h>
#include <string.h>

#define ALL_LINEAR "all-linear"

const th_key th_lora_keys[] = {
    {"r", TH_INTEGER, TH_KEY_POSITIVE, "8", "The rank.", .maximum = 1 << 16},
    {"alpha", TH_NUMBER, TH_KEY_POSITIVE, "8", .help = "The change is scaled by alpha / r."},
    {"dropout", TH_NUMBER, TH_KEY_BELOW_ONE, "0", .help = "On the adapter's input."},
    {"target_modules", TH_STRING | TH_LIST, 0, ALL_LINEAR,
     .help = "The ends of layers' names, PEFT's or the checkpoint's. " ALL_LINEAR
             " is all but the output layer."},
    {0},
};

struct adapter {
    th_lora lora;
    const th_config *targets;
    bool *matched;     /* by target */
    const char *known; /* ", a, b": the last words of the layers' names */
};

double th_lora_scale(const th_config *params)
{
    return th_config_number(params, "alpha") / th_config_number(params, "r");
}

void th_lora_begin(th_graph *g, th_lora lora)
{
    const th_config *targets = th_config_get(lora.params, "target_modules");
    bool *matched = th_arena_alloc(&g->arena, (size_t)th_config_length(targets) + 1);
    if (matched && (g->adapter = th_arena_alloc(&g->arena, sizeof *g->adapter)))
        *g->adapter = (struct adapter){lora, targets, matched, ""};
}

th_state lora_freeze(const th_graph *g, th_state weight)
{
    int number;
    const th_module *module =
        g->adapter ? th_find_module(g->adapter->lora.family, g->context.scope, &number) : NULL;
    if (g->adapter && !(module && module->flags & TH_MODULE_TASK)) {
        weight.kind = TH_STATE_FROZEN;
        weight.type = weight.shape.rank == 2 ? g->adapter->lora.frozen_type : TH_F32;
    }
    return weight;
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

static void remember_name(th_graph *g, const char *name)
{
    const char *known = g->adapter->known, *dot = strrchr(name, '.');
    const char *word = th_arena_printf(&g->arena, ", %s", dot ? dot + 1 : name);
    if (!strstr(th_arena_printf(&g->arena, "%s,", known), th_path_of("%s,", word).text))
        g->adapter->known = th_arena_printf(&g->arena, "%s%s", known, word);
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

/* The name of the layer that holds this one's A, or null if it is not adapted. */
static const char *choose(th_graph *g, const char *layer)
{
    const th_family *family = g->adapter->lora.family;
    int number;
    const th_module *module = th_find_module(family, layer, &number);
    th_path theirs =
        module ? th_path_of("%s%s", family->prefix, th_module_name(module->theirs, number).text)
               : th_path_of("%s", layer);
    remember_name(g, theirs.text);
    if (!is_target(g->adapter, layer, theirs.text))
        return NULL;
    return module ? th_arena_printf(&g->arena, "%s",
                                    th_module_name(module[-module->part].ours, number).text)
                  : layer;
}

static th_value trained(th_graph *g, const char *name, th_shape shape, th_initializer first)
{
    return graph_state(g, name, (th_state){.shape = shape, .initializer = first, .decays = true});
}

th_value lora_adapt(th_graph *g, th_value x, th_value weight, th_value y)
{
    const th_state *frozen = g->adapter ? graph_frozen(g, weight) : NULL;
    if (!frozen)
        return y;
    const char *name = th_scope_of(frozen), *outer = g->context.scope;
    size_t length = strlen(name);
    length -= length > strlen("weight") && ends_with_words(name, "weight") ? strlen("/weight") : 0;
    const char *layer = th_arena_printf(&g->arena, "%.*s", (int)length, name);
    const char *owner = choose(g, layer);
    if (!owner)
        return y;

    const th_lora *lora = &g->adapter->lora;
    int64_t rank = th_config_integer(lora->params, "r"), in = th_dim(weight, 1);
    g->context.scope = owner; /* so that layers which share an A share its dropout too */
    th_value a = trained(g, TH_LORA_A, TH_SHAPE(rank, in), th_uniform(1 / sqrt((double)in)));
    th_enter(g, TH_LORA_A);
    x = th_dropout(g, x, lora->training ? th_config_number(lora->params, "dropout") : 0);
    x = th_leave(g, th_scale(g, th_linear(g, x, a, NULL), th_lora_scale(lora->params)));
    g->context.scope = layer;
    th_value b = trained(g, TH_LORA_B, TH_SHAPE(th_dim(weight, 0), rank), th_filled(0));
    y = th_add(g, y, th_linear(g, x, b, NULL));
    g->context.scope = outer;
    return y;
}

th_status th_lora_end(th_graph *g, th_error *error)
{
    TH_TRY(th_graph_status(g, error));
    const struct adapter *adapter = g->adapter;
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
