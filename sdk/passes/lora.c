/* LoRA as a pass: choosing what is frozen, what is trained whole, and which layers get adapters.
 * It uses the installed SDK alone. */
#include "lora_layers.h"

#include <math.h>

#define ALL_LINEAR "all-linear"

const th_key th_lora_keys[] = {
    {"r", TH_INTEGER, TH_KEY_POSITIVE, "8", "The rank.", .maximum = 1 << 16},
    {"alpha", TH_NUMBER, TH_KEY_POSITIVE, "8", .help = "The change is scaled by alpha / r."},
    {"dropout", TH_NUMBER, TH_KEY_BELOW_ONE, "0",
     .help = "On the adapter's input. As in PEFT, those of experts and embeddings have none."},
    {"target_modules", TH_STRING | TH_LIST, 0, ALL_LINEAR,
     .help = "The ends of layers' names, PEFT's or the checkpoint's. " ALL_LINEAR
             " is all but the embedding, the output layer and routers."},
    {"modules_to_save", TH_STRING | TH_LIST,
     .help = "Modules that are trained whole, named in the same way. As in PEFT, naming a tied "
             "embedding or output layer unties the two."},
    {"use_rslora", TH_BOOL, .help = "Scale the change by alpha / sqrt(r) (rsLoRA)."},
    {"use_dora", TH_BOOL, .help = "Also learn the length of each row of the weight (DoRA)."},
    {"trainable_token_indices", TH_INTEGER | TH_LIST, TH_KEY_NOT_NEGATIVE,
     .help = "Tokens whose rows are trained in the embedding, and in an output layer that is tied "
             "to it. If this and the next key are unset, both are the tokens of the data that the "
             "base never trained."},
    {"trainable_output_indices", TH_INTEGER | TH_LIST, TH_KEY_NOT_NEGATIVE,
     .help = "Tokens whose rows are trained in the output layer alone."},
    {0},
};

/* A key that lists names of modules. */
struct names {
    const th_config *list;
    bool *matched;     /* by item */
    const char *known; /* ", a, b": the last words of the names that it was compared with */
};

/* What the params ask of the embedding, or of the output layer. */
struct table {
    bool saved, adapted;
    const th_config *tokens; /* whose rows are trained; or null */
};

struct adapter {
    th_graph *g;
    th_lora lora;
    th_rewriter *r;
    struct names targets, saved;
    struct table embedding, output;
    const char *embedding_layer, *output_layer; /* with the scope */
    bool tied;
};

double th_lora_scale(const th_config *params)
{
    double rank = th_config_number(params, "r");
    return th_config_number(params, "alpha") /
           (th_config_bool(params, "use_rslora") ? sqrt(rank) : rank);
}

bool th_is_adapter(const th_state *state)
{
    static const char *const leaves[] = {TH_LORA_A, TH_LORA_B, TH_LORA_MAGNITUDE, TH_LORA_ROWS};
    for (int i = 0; i < TH_COUNT(leaves); i++)
        if (ends_with_words(state->name, leaves[i]))
            return true;
    return false;
}

/* ---- Names */

static th_path their_name(const th_family *family, const th_module *module, const char *pattern,
                          int number)
{
    return th_path_of("%s%s", module->flags & TH_MODULE_UNPREFIXED ? "" : family->prefix,
                      th_module_name(pattern, number).text);
}

static void remember_name(struct adapter *adapter, struct names *names, const char *name)
{
    th_arena *arena = th_pass_arena(adapter->r);
    const char *dot = strrchr(name, '.'),
               *word = th_arena_printf(arena, ", %s", dot ? dot + 1 : name);
    if (!strstr(th_arena_printf(arena, "%s,", names->known), th_path_of("%s,", word).text))
        names->known = th_arena_printf(arena, "%s%s", names->known, word);
}

static bool is_listed(const struct names *names, const char *name)
{
    bool found = false, *matched = names->matched;
    for (const th_config *item = th_config_first(names->list); item;
         item = th_config_next(names->list, item), matched++) {
        bool matches = ends_with_words(name, item->text);
        *matched |= matches;
        found |= matches;
    }
    return found;
}

/* `ours` is a layer's name within the scope. */
static bool is_target(struct adapter *adapter, const char *ours)
{
    const th_family *family = adapter->lora.family;
    int number;
    const th_module *module = th_find_module(family, ours, &number);
    th_path theirs =
        module ? their_name(family, module, module->theirs, number) : th_path_of("%s", ours);
    remember_name(adapter, &adapter->targets, theirs.text);
    bool found = is_listed(&adapter->targets, ours);
    found |= is_listed(&adapter->targets, theirs.text);
    if (module && module->stacked) {
        theirs = their_name(family, module, module->stacked, number);
        remember_name(adapter, &adapter->targets, theirs.text);
        found |= is_listed(&adapter->targets, theirs.text);
    }
    return found;
}

/* A module is saved with all that lies inside it. */
static bool is_within_saved(const struct adapter *adapter, th_path name)
{
    bool found = false;
    for (size_t end = strlen(name.text); end > 0; end--)
        if (strchr("./", name.text[end])) {
            name.text[end] = '\0';
            found |= is_listed(&adapter->saved, name.text);
        }
    return found;
}

static bool is_saved(struct adapter *adapter, const char *ours)
{
    if (!adapter->saved.list)
        return false;
    const th_family *family = adapter->lora.family;
    int number;
    const th_module *module = th_find_module(family, ours, &number);
    th_path theirs =
        module ? their_name(family, module, module->theirs, number) : th_path_of("%s", ours);
    remember_name(adapter, &adapter->saved, theirs.text);
    bool found = is_within_saved(adapter, theirs);
    if (!module || !module->parts) /* PEFT cannot save a part of a module */
        found |= is_within_saved(adapter, th_path_of("%s", ours));
    if (found && module && (module->stacked || module->flags & TH_MODULE_THEIRS_BARE))
        th_graph_fail(adapter->g,
                      "model.lora_params.modules_to_save takes in %s, which an adapter cannot "
                      "hold whole; name the modules beside it",
                      theirs.text);
    return found;
}

/* All the model's weights are frozen, except those of task heads and modules_to_save, and the
 * adapters themselves. */
static bool is_base_weight(struct adapter *adapter, const th_state *state)
{
    const th_lora *lora = &adapter->lora;
    const char *name = th_scope_of(state);
    const char *own = th_within_scope(name, lora->scope);
    if (!th_is_weight(state) || !own || th_is_adapter(state))
        return false;
    const char *slash = strrchr(own, '/');
    th_path layer = th_path_of("%.*s", slash ? (int)(slash - own) : 0, own);
    int number;
    const th_module *module = th_find_module(lora->family, layer.text, &number);
    if (th_is_own_weight(state) && is_saved(adapter, module ? layer.text : own))
        return false;
    return !(lora->head && th_within_scope(name, lora->head)) &&
           !(module && module->flags & TH_MODULE_TASK);
}

/* ---- The embedding and the output layer */

static const char *in_scope(const struct adapter *adapter, const char *name)
{
    const char *scope = adapter->lora.scope ? adapter->lora.scope : "";
    return th_arena_printf(th_pass_arena(adapter->r), "%s%s%s", scope, *scope ? "/" : "", name);
}

static const th_state *embedding_weight(const struct adapter *adapter)
{
    const th_job *job = th_graph_job(adapter->g);
    int number = th_find_state(job, th_path_of("model/%s", adapter->embedding_layer).text);
    return number < 0 ? NULL : job->states[number];
}

static struct table plan_table(struct adapter *adapter, const char *layer)
{
    bool saved = is_saved(adapter, layer);
    return (struct table){saved, is_target(adapter, layer) && !saved};
}

static th_status plan_tokens(const struct adapter *adapter, struct table *table, const char *layer,
                             bool exists, th_error *error)
{
    const th_config *list = th_config_get(adapter->lora.params, rows_key(layer));
    const th_state *weight = embedding_weight(adapter);
    if (!th_config_first(list))
        return TH_OK;
    if (!exists || !weight)
        return th_config_fail(error, list, NULL, "this model has no such layer; leave the key out");
    if (table->saved || table->adapted)
        return th_config_fail(error, list, NULL, "%s names that layer too; keep one",
                              table->saved ? "modules_to_save" : "target_modules");
    for (const th_config *id = th_config_first(list); id; id = th_config_next(list, id)) {
        if (id->integer >= weight->shape.dims[0])
            return th_config_fail(error, list, NULL, "has %lld, but the model's ids end at %lld",
                                  (long long)id->integer, (long long)weight->shape.dims[0] - 1);
        for (const th_config *other = th_config_next(list, id); other;
             other = th_config_next(list, other))
            if (other->integer == id->integer)
                return th_config_fail(error, list, NULL, "has %lld twice; remove one",
                                      (long long)id->integer);
    }
    table->tokens = list;
    return TH_OK;
}

static bool is_changed(struct table table)
{
    return table.saved || table.adapted || table.tokens;
}

/* It goes by the names, as a graph that only fills the KV cache lacks the output layer. */
static th_status plan_tables(struct adapter *adapter, th_error *error)
{
    const char *output = adapter->lora.output_weight;
    adapter->embedding_layer = in_scope(adapter, TH_EMBEDDING_LAYER);
    adapter->output_layer = in_scope(adapter, TH_OUTPUT_LAYER);
    adapter->tied = output && strcmp(output, TH_EMBEDDING_WEIGHT) == 0;
    bool has_output = adapter->tied || (output && strcmp(output, TH_OUTPUT_WEIGHT) == 0);
    if (embedding_weight(adapter))
        adapter->embedding = plan_table(adapter, TH_EMBEDDING_LAYER);
    if (has_output)
        adapter->output = plan_table(adapter, TH_OUTPUT_LAYER);
    TH_TRY(plan_tokens(adapter, &adapter->embedding, TH_EMBEDDING_LAYER, true, error));
    TH_TRY(plan_tokens(adapter, &adapter->output, TH_OUTPUT_LAYER, has_output, error));
    if (adapter->tied && adapter->embedding.tokens && is_changed(adapter->output))
        return th_config_fail(error, adapter->embedding.tokens, NULL,
                              "trains those rows in the tied output layer too, so no other key "
                              "may name that layer; keep one");
    return TH_OK;
}

static const th_state *weight_of(const struct adapter *adapter, const th_node *node)
{
    return th_weight_behind(adapter->g, node->inputs[node->op == TH_OP_GATHER ? 0 : 1]);
}

static bool reads_embedding_as_output(const struct adapter *adapter, const th_node *node)
{
    return node->op != TH_OP_GATHER && th_layer_of(adapter->r, node).table_input &&
           weight_of(adapter, node) == embedding_weight(adapter);
}

/* PEFT trains a copy of a module to save, so the other of two tied layers keeps the old table. */
static th_status untie(struct adapter *adapter, th_error *error)
{
    th_rewriter *r = adapter->r;
    if (!is_changed(adapter->embedding) && !adapter->output.saved)
        return TH_OK;
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        if (!reads_embedding_as_output(adapter, node))
            continue;
        if (!adapter->tied && (adapter->embedding.saved || adapter->embedding.adapted))
            return th_config_fail(error, adapter->lora.params, NULL,
                                  "names the embedding, but this model's output layer is tied to "
                                  "it and cannot be adapted apart; leave the embedding out");
        if (!adapter->embedding.saved && !adapter->output.saved)
            continue;
        th_state table = *embedding_weight(adapter);
        th_node with = *node;
        with.inputs[1] = th_weight(th_build_before(r, node, adapter->output_layer), "weight",
                                   table.shape, table.initializer);
        th_replace_node(r, node, with);
    }
    return TH_OK;
}

static void adapt_table(struct adapter *adapter, const th_node *node, const th_state *weight)
{
    bool is_lookup = node->op == TH_OP_GATHER, is_embedding = weight == embedding_weight(adapter);
    bool is_output = strcmp(layer_of_weight(th_scope_of(weight)).text, adapter->output_layer) == 0;
    if (!is_embedding && (is_lookup || !is_output))
        return;
    bool shares_rows = is_embedding && adapter->embedding.tokens;
    struct table table = is_lookup || shares_rows ? adapter->embedding : adapter->output;
    const char *layer = is_lookup ? adapter->embedding_layer : adapter->output_layer;
    struct site site = {adapter->r,
                        &adapter->lora,
                        node,
                        layer,
                        shares_rows ? adapter->embedding_layer : layer,
                        table.tokens != NULL};
    if (!table.adapted && !table.tokens)
        return;
    if (is_lookup)
        adapt_embedding(&site);
    else if (node->op == TH_OP_OUTPUT_LOSS)
        adapt_output_loss(&site);
    else
        adapt_linear(&site);
}

/* ---- The pass */

static th_status adapt_layer(struct adapter *adapter, const th_node *node, const th_state *weight,
                             th_error *error)
{
    th_path layer = layer_of_weight(th_scope_of(weight));
    const char *ours = th_within_scope(layer.text, adapter->lora.scope);
    if (!ours)
        return TH_OK;
    bool is_base = is_base_weight(adapter, weight);
    if (!is_base && !is_saved(adapter, ours))
        return TH_OK;
    bool chosen = is_target(adapter, ours);
    chosen |= is_listed(&adapter->targets, ALL_LINEAR);
    if (!chosen || !is_base)
        return TH_OK;
    struct site site = {adapter->r, &adapter->lora, node, in_scope(adapter, ours),
                        in_scope(adapter, first_part(adapter->lora.family, ours).text)};
    if (node->op == TH_OP_LINEAR)
        adapt_linear(&site);
    else if (th_config_bool(adapter->lora.params, "use_dora"))
        return th_config_fail(error, adapter->lora.params, "use_dora",
                              "does not apply to experts, such as %s, here or in PEFT; set "
                              "target_modules to the attention's layers",
                              ours);
    else
        adapt_experts(&site);
    return TH_OK;
}

static th_status adapt(struct adapter *adapter, const th_node *node, th_error *error)
{
    th_layer layer = th_layer_of(adapter->r, node);
    const th_state *weight = layer.input || layer.table_input ? weight_of(adapter, node) : NULL;
    if (!weight)
        return TH_OK;
    if (!layer.takes_adapter && adapter->saved.list && th_is_own_weight(weight) &&
        th_within_scope(th_scope_of(weight), adapter->lora.scope))
        return th_config_fail(error, adapter->saved.list, NULL,
                              "changes the base model, which this objective also runs as it was; "
                              "leave the key out");
    if (layer.takes_adapter && layer.input)
        return adapt_layer(adapter, node, weight, error);
    if (layer.takes_adapter)
        adapt_table(adapter, node, weight);
    return TH_OK;
}

static th_status check_names(const struct names *names, const char *what, const char *choices,
                             th_error *error)
{
    const bool *matched = names->matched;
    for (const th_config *item = th_config_first(names->list); item;
         item = th_config_next(names->list, item))
        if (!*matched++)
            return th_config_fail(error, item, NULL, "no %s is called %s; the choices are %s", what,
                                  item->text, choices);
    return TH_OK;
}

static struct names names_of(const struct adapter *adapter, const char *key)
{
    const th_config *list = th_config_get(adapter->lora.params, key);
    return (struct names){
        th_config_first(list) ? list : NULL,
        th_arena_alloc(th_pass_arena(adapter->r), (size_t)th_config_length(list) + 1), ""};
}

static th_status add_adapters(th_rewriter *r, void *context, th_error *error)
{
    struct adapter *adapter = context;
    const th_job *job = th_graph_job(adapter->g);
    th_arena *arena = th_pass_arena(r);
    adapter->r = r;
    adapter->targets = names_of(adapter, "target_modules");
    adapter->saved = names_of(adapter, "modules_to_save");
    if (arena->failed)
        return th_out_of_memory(error);
    if (!adapter->targets.list)
        return th_config_fail(error, adapter->lora.params, "target_modules",
                              "is empty; try " ALL_LINEAR);
    TH_TRY(plan_tables(adapter, error));
    TH_TRY(untie(adapter, error));
    for (int i = 0; i < job->state_count; i++)
        if (is_base_weight(adapter, job->states[i]))
            th_freeze_weight(r, i, true);
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node))
        TH_TRY(adapt(adapter, node, error));
    const char *layers = th_arena_printf(arena, ALL_LINEAR "%s", adapter->targets.known);
    if (arena->failed)
        return th_out_of_memory(error);
    TH_TRY(check_names(&adapter->targets, "linear layer or embedding", layers, error));
    return check_names(&adapter->saved, "module",
                       adapter->saved.known + strspn(adapter->saved.known, ", "), error);
}

th_status th_add_adapters(th_graph *g, th_lora lora, th_error *error)
{
    TH_TRY(th_graph_status(g, error));
    th_rewrite_graph(g, add_adapters, &(struct adapter){g, lora});
    return th_graph_status(g, error);
}
