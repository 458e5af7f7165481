/* What PEFT needs to know of an adapter: its base model, the modules that have LoRA, and those
 * that it holds whole. */
#include "sentence/sentence.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/lora.h>

static const char *last_word(const th_module *module)
{
    const char *dot = strrchr(module->theirs, '.');
    return dot ? dot + 1 : module->theirs;
}

bool adapter_saves(const struct adapter *a, struct located at)
{
    const th_job *job = a->request->built.job;
    int number = th_find_state(job, our_name(at.module, at.number, "weight").text);
    /* PEFT cannot save a parameter alone. Those are biases, which start as zeros there too. */
    if (number < 0 || at.module->flags & TH_MODULE_THEIRS_BARE)
        return false;
    const th_state *weight = job->states[number];
    size_t bytes;
    const char *fresh = a->host->asset(TH_FRESH_ASSET, &bytes);
    if (weight->kind != TH_STATE_FROZEN)
        return true;
    if (fresh)
        return strstr(fresh, th_path_of("\n%s\n", weight->name).text);
    /* The checkpoint does not say, so take each linear layer after the blocks. */
    return weight->shape.rank == 2 && !(at.module->flags & TH_MODULE_TABLE) &&
           !strchr(at.module->ours, '#');
}

bool is_listed(const th_config *list, const char *text)
{
    const th_config *item = list->first;
    while (item && !(item->text && strcmp(item->text, text) == 0))
        item = item->next;
    return item;
}

static void list_saved(struct adapter *a, th_config *config)
{
    const th_job *job = a->request->built.job;
    th_config *saved = th_config_putf(a->arena, NULL, NULL, "[]");
    for (int i = 0; saved && i < job->state_count; i++) {
        struct located at = locate(a->family, job->states[i]);
        if (!at.module || !adapter_saves(a, at))
            continue;
        th_path name = their_module(a->family, at.module, at.number);
        if (at.module->flags & TH_MODULE_TASK) /* PEFT wraps a head of several layers as one */
            name.text[strcspn(name.text, ".")] = '\0';
        if (!is_listed(saved, name.text))
            th_config_putf(a->arena, saved, NULL, "%s", name.text);
    }
    if (saved && saved->first)
        th_config_put(config, "modules_to_save", saved);
}

bool adapter_is_multimodal(const th_host *host, const th_family *family)
{
    return family->multimodal_prefix && host->asset(MULTIMODAL_ASSET, &(size_t){0}) &&
           host->asset(TH_BASE_ASSET, &(size_t){0});
}

/* Whether every module whose name ends in this word has an adapter, and PEFT would not take the
 * word for that of experts. */
static bool all_adapted(const struct adapter *a, const char *word)
{
    const th_job *job = a->request->built.job;
    if (adapter_is_multimodal(a->host, a->family))
        return false;
    for (const th_module *const *table = a->family->modules; *table; table++)
        for (const th_module *module = *table; module->ours; module++)
            if ((module->flags & TH_MODULE_UNUSED || module->stacked) &&
                strcmp(last_word(module), word) == 0)
                return false;
    for (int i = 0; i < job->state_count; i++) {
        struct located at = locate(a->family, job->states[i]);
        if (at.module && at.module->part == 0 && strcmp(last_word(at.module), word) == 0 &&
            th_find_state(job, our_name(at.module, at.number, TH_LORA_A).text) < 0)
            return false;
    }
    return true;
}

/* Experts are parameters to PEFT, not modules, and it refuses dropout on those. */
static void list_parameter(struct adapter *a, struct located at, th_config *config)
{
    th_config *targets = th_config_find(config, "target_parameters");
    if (!targets)
        targets = th_config_putf(a->arena, config, "target_parameters", "[]");
    th_module stacked = stacked_module(at.module);
    th_config_putf(a->arena, targets, NULL, "%s",
                   their_module(a->family, &stacked, at.number).text);
    th_config_putf(a->arena, config, "lora_dropout", "0.0");
}

static void list_targets(struct adapter *a, th_config *config)
{
    const th_job *job = a->request->built.job;
    th_config *targets = th_config_putf(a->arena, config, "target_modules", "[]");
    for (int i = 0; targets && i < job->state_count; i++) {
        struct located at = locate(a->family, job->states[i]);
        if (!at.module || strcmp(at.leaf, TH_LORA_A) != 0 || adapter_saves(a, at))
            continue;
        if (at.module->stacked)
            list_parameter(a, at, config);
        else if (!is_listed(targets, last_word(at.module)))
            th_config_putf(a->arena, targets, NULL, "%s",
                           all_adapted(a, last_word(at.module))
                               ? last_word(at.module)
                               : their_module(a->family, at.module, at.number).text);
        if (at.module->flags & TH_MODULE_TRANSPOSED)
            th_config_putf(a->arena, config, "fan_in_fan_out", "true");
    }
}

/* The head is saved with the adapter, and a shorter table of positions is part of theirs. */
static bool may_differ(const char *key, const th_config *ours, const th_config *theirs)
{
    return is_label_key(key) || strcmp(key, "disable_nsp") == 0 ||
           (strcmp(key, "max_position_embeddings") == 0 && ours && theirs &&
            ours->number <= theirs->number);
}

th_status adapter_find_base(struct adapter *a, th_error *error)
{
    const th_built *built = &a->request->built;
    size_t bytes;
    const char *keys = a->host->asset(TH_PRETRAINED_ASSET, &bytes);
    th_config *published;
    a->base = keys && a->host->asset(TH_BASE_ASSET, &bytes)
                  ? th_config_string(built->instance->params, "pretrained")
                  : NULL;
    const char *of_adapter = a->host->asset(ADAPTER_BASE_ASSET, &bytes);
    if (keys && of_adapter)
        a->base = of_adapter;
    if (!a->base) {
        a->host->log(TH_WARNING,
                     "The frozen weights are not those of a model.pretrained, so the adapter names "
                     "no base model; export the checkpoint that it started from for that");
        return TH_OK;
    }
    const char *renamed = a->host->asset(RENAMED_ASSET, &bytes);
    if (renamed)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: transformers does not load its %s, so the adapter would go on a random "
                       "head; leave out --adapter",
                       a->base, renamed);
    TH_TRY(th_config_parse(a->arena, keys, a->base, &published, error));
    for (const th_key *key = built->instance->keys; key->name; key++) {
        const th_config *ours = th_config_get(built->instance->params, key->name),
                        *theirs = th_config_get(published, key->name);
        if (!theirs && key->fallback)
            theirs = th_config_putf(a->arena, NULL, NULL, "%s", key->fallback);
        bool has_grown =
            strcmp(key->name, "vocab_size") == 0 && a->host->asset(TH_NEW_TOKENS_ASSET, &bytes);
        if (key->flags & TH_KEY_IDENTITY && !has_grown && !th_same_identity(key, ours, theirs) &&
            !may_differ(key->name, ours, theirs) && !is_sentence_key(a->family, key->name))
            th_config_fail(error, built->instance->params, key->name,
                           "%s has %s, and an adapter cannot change that; leave out --adapter",
                           a->base, th_config_json(a->arena, theirs));
    }
    return error->status;
}

static void put_base_model(struct adapter *a, th_config *config)
{
    const char *base = a->base;
    bool remote = strncmp(base, "hf://", 5) == 0;
    const char *revision = remote ? strchr(base, '@') : NULL;
    th_path name =
        th_path_of("%.*s", (int)(revision ? (size_t)(revision - base) : strlen(base)), base);
    th_config_put(config, "base_model_name_or_path",
                  th_config_new(a->arena, TH_STRING, name.text + (remote ? 5 : 0), NULL));
    if (revision)
        th_config_put(config, "revision", th_config_new(a->arena, TH_STRING, revision + 1, NULL));
}

static const char *task_type(const th_family *family)
{
    for (const struct peft_task *each = peft_tasks; each->ours; each++)
        if (strcmp(family->task, each->ours) == 0)
            return each->theirs;
    return "null";
}

const th_config *trainable_tokens(const th_built *built, const th_module *module)
{
    bool is_embedding = strcmp(module->ours, TH_EMBEDDING_LAYER) == 0;
    return th_config_get(th_config_get(built->instance->params, "lora_params"),
                         is_embedding ? "trainable_token_indices" : "trainable_output_indices");
}

bool adapter_carries_table(const struct adapter *a, const th_module *module)
{
    const char *added = a->host->asset(TH_NEW_TOKENS_ASSET, &(size_t){0});
    const th_config *ids = trainable_tokens(&a->request->built, module);
    char *rest = NULL;
    int64_t first = added ? strtoll(added, &rest, 10) : 0;
    int64_t count = added ? strtoll(rest, NULL, 10) : 0, trained = 0;
    for (const th_config *id = th_config_first(ids); id; id = th_config_next(ids, id))
        trained += id->integer >= first && id->integer < first + count;
    return trained < count || a->host->asset(OWN_TABLES_ASSET, &(size_t){0});
}

static void list_trainable_tokens(struct adapter *a, th_config *config)
{
    const th_job *job = a->request->built.job;
    th_config *layers = th_config_putf(a->arena, NULL, NULL, "{}");
    for (int i = 0; layers && i < job->state_count; i++) {
        struct located at = locate(a->family, job->states[i]);
        if (!at.module || strcmp(at.leaf, TH_LORA_ROWS) != 0)
            continue;
        const th_config *ids = trainable_tokens(&a->request->built, at.module);
        const char *name =
            th_arena_printf(a->arena, "%s", their_module(a->family, at.module, 0).text);
        th_config_putf(a->arena, layers, name, ids->type == TH_LIST ? "%s" : "[%s]",
                       th_config_json(a->arena, ids));
    }
    if (layers && layers->first)
        th_config_put(config, "trainable_token_indices", layers);
}

th_config *adapter_config(struct adapter *a)
{
    const th_config *lora = th_config_get(a->request->built.instance->params, "lora_params");
    th_config *config =
        th_config_putf(a->arena, NULL, NULL,
                       "{peft_type: LORA, task_type: %s, r: %lld, lora_alpha: %.17g, "
                       "lora_dropout: %#.17g, bias: none, "
                       "fan_in_fan_out: false, inference_mode: true}",
                       task_type(a->family), (long long)th_config_integer(lora, "r"),
                       th_config_number(lora, "alpha"), th_config_number(lora, "dropout"));
    static const char *const switches[] = {"use_dora", "use_rslora"};
    for (int i = 0; i < TH_COUNT(switches); i++)
        if (th_config_bool(lora, switches[i]))
            th_config_putf(a->arena, config, switches[i], "true");
    list_trainable_tokens(a, config);
    if (a->base)
        put_base_model(a, config);
    list_targets(a, config);
    list_saved(a, config);
    return config;
}
